"""Rows in .npy files and memory maps. They are read, not mapped: mapped pages count as resident memory."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import accumulate
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkmeans import storage
from dkmeans.errors import DataError

EDGE_BYTES = 1 << 20
"""About how far apart edges lie: small against any block, so that blocks can have nearly any size."""
BAD_HEADER = (ValueError, TypeError, SyntaxError, TokenError)
"""NumPy evaluates a header as a Python literal."""


class ArrayFile(NamedTuple):
    """An uncompressed array that begins `offset` bytes into a file."""

    location: str
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    by_column: bool = False


def read_header(location: str, file: IO[bytes]) -> ArrayFile:
    major, _ = np.lib.format.read_magic(file)
    read = np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
    shape, by_column, dtype = read(file)
    return ArrayFile(location, file.tell(), shape, dtype, by_column)


def inspect(location: str) -> ArrayFile:
    return storage.parse_file(location, partial(read_header, location), BAD_HEADER)


def save(location: str, *runs: NDArray[Any]) -> ArrayFile:
    """Write runs of rows of one type as one file."""
    shape, dtype = (sum(map(len, runs)), *runs[0].shape[1:]), runs[0].dtype
    header = {"descr": np.lib.format.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}

    def write() -> int:
        with storage.open_file(location, "wb") as file:
            np.lib.format.write_array_header_1_0(file, header)
            offset = file.tell()
            for run in runs:
                file.write(as_bytes(run))
        return offset

    return ArrayFile(location, storage.retry(write, location), shape, dtype)


def rows_within(size: int, row_bytes: int) -> int:
    """The largest power of two of rows that fit in `size` bytes; at least one."""
    return 1 << max(0, (size // max(1, row_bytes)).bit_length() - 1)


def even_edges(shape: tuple[int, ...], dtype: np.dtype[Any]) -> list[int]:
    """Plain rows can be cut anywhere. Multiples of a power of two let the blocks' labels fill whole chunks."""
    step = rows_within(EDGE_BYTES, math.prod(shape[1:]) * dtype.itemsize)
    return [*range(0, max(1, shape[0]), step), shape[0]]


def spans(edges: Sequence[int], start: int, out: NDArray[Any]) -> Iterator[tuple[int, int, NDArray[Any]]]:
    """Split `out`, which is for the rows from `start` on, at `edges`.

    Gives each part's index, the first row that is wanted within it, and its share of `out`.
    """
    for index in range(bisect_right(edges, start) - 1, bisect_left(edges, start + len(out))):
        if len(share := out[max(0, edges[index] - start) : edges[index + 1] - start]):
            yield index, max(0, start - edges[index]), share


class NpyReader:
    """The rows of one or more files, one file after another. It keeps their scratch folder, the `owner`, alive."""

    def __init__(self, files: Sequence[ArrayFile], row_shape: tuple[int, ...] | None = None, owner: object = None):
        self.files, self.owner = tuple(files), owner
        self.starts = [0, *accumulate(file.shape[0] for file in files)]
        self.shape = (self.starts[-1], *(files[0].shape[1:] if row_shape is None else row_shape))
        self.dtype = np.result_type(*{file.dtype.newbyteorder("=") for file in files})
        is_direct = all(f.dtype == self.dtype and not f.by_column and not storage.is_url(f.location) for f in files)
        self.overhead = 1.0 if is_direct else 3.0  # As downloaded, as stored and as returned.
        self.reserve = 0

    @property
    def edges(self) -> Sequence[int]:
        return even_edges(self.shape, self.dtype)

    def read(self, start: int, stop: int) -> NDArray[Any]:
        out = np.empty((stop - start, math.prod(self.shape[1:])), self.dtype)
        for index, low, share in spans(self.starts, start, out):
            read_into(share, self.files[index], low)
        return out.reshape(len(out), *self.shape[1:])


def as_bytes(values: NDArray[Any]) -> memoryview:
    return np.ascontiguousarray(values).reshape(-1).view(np.uint8).data


def read_into(out: NDArray[Any], array: ArrayFile, low: int) -> None:
    """Fill rows by features from row `low` of a file on."""
    rows, features = out.shape
    if array.by_column:
        stored = np.empty((features, rows), array.dtype).T
        runs = [(feature * array.shape[0] + low, column) for feature, column in enumerate(stored.T)]
    else:
        stored = out if array.dtype == out.dtype else np.empty(out.shape, array.dtype)
        runs = [(low * features, stored.reshape(-1))]
    storage.fetch(partial(_read_runs, array, runs), array.location)
    if stored is not out:
        out[:] = stored


def _read_runs(array: ArrayFile, runs: list[tuple[int, NDArray[Any]]]) -> None:
    """Fill each flat array from the element at which it starts."""
    targets = [(array.offset + first * array.dtype.itemsize, into.view(np.uint8)) for first, into in runs]
    cut_short = DataError(f"{storage.display(array.location)} is cut short: it ends before its last row.")
    if storage.is_url(array.location):
        fs, path = storage.filesystem(array.location)
        for at, into in targets:
            data = fs.cat_file(path, start=at, end=at + len(into))
            if len(data) < len(into):
                raise cut_short
            if len(data) > len(into):
                shown = storage.display(array.location)
                raise DataError(f"The server of {shown} ignores range requests; download the file.")
            into[:] = np.frombuffer(data, np.uint8)
        return
    with Path(array.location).open("rb") as file:
        for at, into in targets:
            file.seek(at)
            if file.readinto(into.data) < len(into):
                raise cut_short
