"""Rows in .npy files and memory maps. They are read, not mapped: mapped pages count as resident memory."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkmeans import storage
from dkmeans.errors import DataError

_UNIT_BYTES = 1 << 20


class Shard(NamedTuple):
    location: str
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    by_column: bool = False


def inspect(location: str) -> Shard:
    def read_header() -> Shard:
        with storage.open_file(location, block_size=1 << 16) as file:
            major, _ = np.lib.format.read_magic(file)
            read = np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
            shape, by_column, dtype = read(file)
            return Shard(location, file.tell(), shape, dtype, by_column)

    return storage.fetch(read_header, location)


def save(location: str, *runs: NDArray[Any]) -> Shard:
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

    return Shard(location, storage.retry(write, location), shape, dtype)


def even_edges(shape: tuple[int, ...], dtype: np.dtype[Any]) -> list[int]:
    """Plain rows can be cut anywhere. Multiples of a power of two let the blocks' labels fill whole chunks."""
    step = 1 << max(0, (_UNIT_BYTES // max(1, math.prod(shape[1:]) * dtype.itemsize)).bit_length() - 1)
    return [*range(0, max(1, shape[0]), step), shape[0]]


def spans(edges: Sequence[int], start: int, stop: int) -> Iterator[tuple[int, int, int]]:
    """For each part between `edges` that holds some of these rows: its index, and those rows within it."""
    index = bisect_right(edges, start) - 1
    while start < stop:
        end = min(stop, edges[index + 1])
        if end > start:
            yield index, start - edges[index], end - edges[index]
        start, index = end, index + 1


@dataclass(frozen=True)
class NpyReader:
    shards: tuple[Shard, ...]
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    owner: object = None
    """What the files last as long as."""

    @classmethod
    def of(cls, shards: Sequence[Shard], row_shape: tuple[int, ...] | None = None, owner: object = None) -> NpyReader:
        dtype = np.result_type(*{shard.dtype.newbyteorder("=") for shard in shards})
        rows = sum(shard.shape[0] for shard in shards)
        return cls(tuple(shards), (rows, *(shards[0].shape[1:] if row_shape is None else row_shape)), dtype, owner)

    @cached_property
    def starts(self) -> list[int]:
        return [0, *accumulate(shard.shape[0] for shard in self.shards)]

    @property
    def edges(self) -> Sequence[int]:
        return even_edges(self.shape, self.dtype)

    @property
    def reserve(self) -> int:
        return 0

    @property
    def overhead(self) -> float:
        direct = all(s.dtype == self.dtype and not s.by_column and not storage.is_url(s.location) for s in self.shards)
        return 1.0 if direct else 3.0

    def read(self, start: int, stop: int) -> NDArray[Any]:
        out = np.empty((stop - start, math.prod(self.shape[1:])), self.dtype)
        for index, low, high in spans(self.starts, start, stop):
            shard, at = self.shards[index], self.starts[index] + low - start
            read_into(out[at : at + high - low], shard, low)
        return out.reshape(len(out), *self.shape[1:])


def read_into(out: NDArray[Any], shard: Shard, low: int) -> None:
    """Fill rows by features from row `low` of a shard on."""
    storage.fetch(partial(_read_rows, shard, low, out), shard.location)


def as_bytes(values: NDArray[Any]) -> memoryview:
    return np.ascontiguousarray(values).reshape(-1).view(np.uint8).data


def _read_rows(shard: Shard, low: int, out: NDArray[Any]) -> None:
    rows, features = out.shape
    if shard.by_column:
        columns = np.empty((features, rows), shard.dtype)
        _read_runs(shard, [(feature * shard.shape[0] + low, column) for feature, column in enumerate(columns)])
        out[:] = columns.T
    else:
        stored = out if shard.dtype == out.dtype else np.empty(out.shape, shard.dtype)
        _read_runs(shard, [(low * features, stored.reshape(-1))])
        if stored is not out:
            out[:] = stored


def _read_runs(shard: Shard, runs: list[tuple[int, NDArray[Any]]]) -> None:
    """Fill each flat array from the element at which it starts."""
    targets = [(shard.offset + first * shard.dtype.itemsize, into.view(np.uint8)) for first, into in runs]
    cut_short = DataError(f"{storage.display(shard.location)} is cut short: it ends before its last row.")
    if storage.is_url(shard.location):
        fs, path = storage.filesystem(shard.location)
        for at, into in targets:
            data = fs.cat_file(path, start=at, end=at + len(into))
            if len(data) < len(into):
                raise cut_short
            into[:] = np.frombuffer(data, np.uint8)
        return
    with Path(shard.location).open("rb") as file:
        for at, into in targets:
            file.seek(at)
            if file.readinto(into.data) < len(into):
                raise cut_short
