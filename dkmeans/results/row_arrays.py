"""Zarr arrays with an entry for each row of the input, on the input's own grid, which many workers write at once."""

import math
import uuid
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from dkmeans import storage
from dkmeans.errors import DataError
from dkmeans.readers import npy
from dkmeans.readers.boxes import boxes, boxes_of, run_edges
from dkmeans.readers.zarr.chunks import ArrayHandle
from dkmeans.threads import for_each

Columns: TypeAlias = Callable[[int, int], Sequence[NDArray[Any]]]
"""From a first row and an end to those rows of each array."""


class RowArrays:
    """Arrays of one shape and chunks. They take blocks of rows in any order, from any worker, any number of times.

    Two writers must never share a chunk. So a block writes the chunks that lie wholly within it, and leaves the
    rows at its two ends in small files under `leftovers`, which `close` puts in place.
    """

    def __init__(self, arrays: Mapping[str, ArrayHandle], grid: Sequence[int], location: str, leftovers: str) -> None:
        self._arrays, self._grid, self._location, self._leftovers = arrays, grid, location, leftovers
        self._first = next(iter(arrays.values()))
        self._row_shape = self._first.shape[len(grid) :]
        self._within_row = tuple(slice(0, size) for size in self._row_shape)

    @property
    def names(self) -> list[str]:
        return list(self._arrays)

    @property
    def row_bytes(self) -> int:
        return math.prod(self._row_shape) * sum(array.dtype.itemsize for array in self._arrays.values())

    def _edges(self) -> list[int]:
        return run_edges(self._grid, self._first.chunks[: len(self._grid)])

    def write(self, start: int, stop: int, columns: Columns) -> None:
        """`columns` is asked for no more than a chunk at a time."""
        edges = self._edges()
        inner = edges[bisect_left(edges, start) : bisect_right(edges, stop)]
        whole = set(pairwise(inner))
        for span in pairwise(sorted({start, *inner, stop})):
            (self._put if span in whole else self._leave)(span[0], columns(*span))

    def read(self, start: int, stop: int) -> list[NDArray[Any]]:
        parts = [(*box, *self._within_row) for box in boxes(start, stop, self._grid)]
        return [
            np.concatenate([array.read(box).reshape(-1, *self._row_shape) for box in parts])
            for array in self._arrays.values()
        ]

    def close(self) -> None:
        edges = self._edges()
        by_chunk: dict[int, list[tuple[int, str]]] = {}
        for file in storage.files(self._leftovers):
            if file.location.endswith(".npy"):
                start = int(file.location.rpartition("/")[2].partition("-")[0])
                by_chunk.setdefault(bisect_right(edges, start) - 1, []).append((start, file.location))
        for_each(self._merge, by_chunk.values())
        storage.remove(self._leftovers)
        for name in self._arrays:
            self._check_whole(name, len(edges) - 1 if edges[-1] else 0)

    def _put(self, start: int, columns: Sequence[NDArray[Any]]) -> None:
        for array, column in zip(self._arrays.values(), columns, strict=True):
            for box, values in boxes_of(column, start, self._grid):
                array.write((*box, *self._within_row), values)

    def _leave(self, start: int, columns: Sequence[NDArray[Any]]) -> None:
        self._first.check_visible()
        fields = [(name, array.dtype, self._row_shape) for name, array in self._arrays.items()]
        rows = np.empty(len(columns[0]), fields)
        for name, column in zip(self._arrays, columns, strict=True):
            rows[name] = column
        location = storage.join(self._leftovers, f"{start}-{len(rows)}.npy")
        if storage.is_url(location):
            npy.save(location, rows)
        else:
            Path(npy.save(f"{location}.{uuid.uuid4().hex}.partial", rows).location).replace(location)

    def _merge(self, leftovers: list[tuple[int, str]]) -> None:
        """Write one chunk's leftovers, each unbroken run of them at once."""
        runs: list[tuple[int, NDArray[Any]]] = []
        for start, location in sorted(leftovers):
            rows = storage.parse_file(location, np.load)
            if runs and runs[-1][0] + len(runs[-1][1]) == start:
                start, earlier = runs.pop()
                rows = np.concatenate([earlier, rows])
            runs.append((start, rows))
        for start, rows in runs:
            self._put(start, [rows[name] for name in self._arrays])

    def _check_whole(self, name: str, chunks: int) -> None:
        files = storage.files(storage.join(self._location, name, "c"))
        written = sum(not file.location.endswith(".partial") for file in files)
        if written < chunks:
            raise DataError(
                f"Only {written:,} of the {chunks:,} chunks of {name} reached {storage.display(self._location)}; "
                "every worker must see the result folder at the same path or URL."
            )
