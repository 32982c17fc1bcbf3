"""The .fvecs, .bvecs and .ivecs files of nearest-neighbour search: each row is its length, then its values."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkmeans import storage
from dkmeans.errors import DataError
from dkmeans.options.reading import CUBE_OPTIONS, TABLE_OPTIONS, ReadOptions
from dkmeans.readers import npy
from dkmeans.readers.source import Records, Source
from dkmeans.threads import in_order

_TYPES: dict[str, np.dtype[Any]] = {"f": np.dtype("<f4"), "b": np.dtype("u1"), "i": np.dtype("<i4")}
_LENGTH = np.dtype("<i4")


class VecsReader:
    def __init__(self, files: Sequence[npy.ArrayFile], name: str) -> None:
        self.stored, self.name = npy.NpyReader(files), name
        self.dtype, self.edges, self.overhead, self.reserve = self.stored.dtype, self.stored.edges, 4.0, 0
        self.skipped = _LENGTH.itemsize // self.dtype.itemsize
        self.shape = (self.stored.shape[0], self.stored.shape[1] - self.skipped)

    def read(self, start: int, stop: int) -> NDArray[Any]:
        rows = self.stored.read(start, stop)
        is_odd = np.ascontiguousarray(rows[:, : self.skipped]).view(_LENGTH)[:, 0] != self.shape[1]
        if is_odd.any():
            raise DataError(f"Row {start + is_odd.argmax()} of {self.name} is not of length {self.shape[1]:,}.")
        return np.ascontiguousarray(rows[:, self.skipped :])


def _inspect(location: str) -> npy.ArrayFile:
    shown = storage.display(location)
    dtype = _TYPES[shown[-len("fvecs")].lower()]
    start, size = storage.parse_file(location, lambda file: (file.read(_LENGTH.itemsize), file.seek(0, 2)))
    length = int.from_bytes(start, "little", signed=True)
    row_bytes = _LENGTH.itemsize + length * dtype.itemsize
    if length < 1 or size % row_bytes:
        raise DataError(f"{shown} is cut short or damaged: its {size:,} bytes are not whole rows of {length:,} values.")
    return npy.ArrayFile(location, 0, (size // row_bytes, row_bytes // dtype.itemsize), dtype)


def open_vecs(locations: Sequence[str], name: str, options: ReadOptions) -> Source:
    options.refuse(TABLE_OPTIONS + CUBE_OPTIONS, "a file of vectors")
    files = list(in_order(_inspect, locations))
    if len({(file.shape[1], file.dtype) for file in files}) > 1:
        raise DataError(f"The files of {name} differ in the length or the type of their vectors.")
    records = Records(parquet=True, file_rows=tuple(file.shape[0] for file in files))
    return Source(VecsReader(files, name), name=name, records=records if len(files) > 1 else None)
