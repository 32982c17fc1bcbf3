"""Labels and distances, written by the workers into labels.zarr on the input's own grid."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import zarr
from numpy.typing import NDArray

from dkmeans import storage
from dkmeans.readers.boxes import run_edges, run_shape
from dkmeans.readers.source import Source
from dkmeans.readers.zarr.chunks import ArrayHandle, open_array
from dkmeans.results import stores
from dkmeans.results.row_arrays import Columns, RowArrays
from dkmeans.storage.result_names import LABELS

_ARRAYS = {
    "labels": {"labels": (np.int32, -1), "distances": (np.float64, np.nan)},
    "nearest": {"nearest": (np.int32, -1), "nearest_distances": (np.float64, np.nan)},
}
"""The arrays that are written together, each with its type and fill value."""
_LARGEST_CHUNK = 1 << 20  # Rows: 4 MiB of labels, like the chunks of our other stores.
_MOST_NEAREST = 1 << 17  # Values in a chunk of the nearest centres, which is what a thread finds and holds at once.
_PER_NEAREST = 48  # Bytes: a label and a distance, their copy as a leftover or a chunk, and that encoded.


def nearest_bytes(count: int) -> int:
    """What each thread takes to write the `count` nearest centres of its rows."""
    return _PER_NEAREST * max(count, _MOST_NEAREST)


class LabelWriter:
    """Takes blocks of labels, and of each row's `nearest` centres if that is not 0, as `RowArrays` do."""

    def __init__(self, source: Source, folder: storage.PathLike, edges: Sequence[int], nearest: int = 0) -> None:
        self._source, self.nearest = source, nearest
        self._folder = storage.resolve(folder)
        self._location = storage.join(self._folder, LABELS)
        self._shape = source.grid.shape if source.grid else (source.rows,)
        self._kinds = ["labels", "nearest"] if nearest else ["labels"]
        arrays = self._reopen() or storage.retry(lambda: self._create(edges), self._location)
        self._arrays = {
            kind: RowArrays(
                {name: arrays[name] for name in _ARRAYS[kind]}, self._shape, self._location, self._leftovers(kind)
            )
            for kind in self._kinds
        }

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_source"}

    def _leftovers(self, kind: str) -> str:
        return storage.join(self._folder, f"{kind}.leftovers")

    def _reopen(self) -> dict[str, ArrayHandle]:
        if stores.kind_of(self._location) != "labels":
            return {}
        names = (name for kind in self._kinds for name in _ARRAYS[kind])
        arrays = {name: _open_array(self._location, name, writable=True) for name in names}
        return arrays if arrays["labels"].shape == self._shape else {}

    def _create(self, edges: Sequence[int]) -> dict[str, ArrayHandle]:
        for location in self._location, *map(self._leftovers, self._kinds):
            storage.remove(location)
        grid = self._source.grid
        attributes = stores.write_coordinates(grid, self._location) if grid else {}
        group = zarr.open_group(storage.store(self._location, writable=True), mode="a", zarr_format=3)
        arrays = {}
        for kind in self._kinds:
            shape, chunks, dims = self._shape, _chunk_shape(self._shape, edges), grid.dims if grid else ("row",)
            if kind == "nearest":
                chunks = (*_halved(shape, chunks, _MOST_NEAREST // self.nearest), self.nearest)
                shape, dims = (*shape, self.nearest), (*dims, "nearest_rank")
            for name, (dtype, fill) in _ARRAYS[kind].items():
                array = stores.create_array(group, name, shape, dtype, chunks, dims, fill=fill, attributes=attributes)
                arrays[name] = ArrayHandle.of(array, self._location)
        # Marked last, so that a store whose making was cut short is made anew.
        stores.create_group(self._location, "labels")
        return arrays

    def write(self, start: int, labels: NDArray[np.int32], distances: NDArray[np.floating[Any]]) -> None:
        def columns(first: int, last: int) -> list[NDArray[Any]]:
            return [column[first - start : last - start] for column in (labels, distances)]

        self._arrays["labels"].write(start, start + len(labels), columns)

    def write_nearest(self, start: int, stop: int, find: Columns) -> None:
        """`find` gives the labels and distances of a few rows at a time, since all would be far larger than a block."""
        self._arrays["nearest"].write(start, stop, find)

    def read(self, start: int, stop: int) -> NDArray[np.int32]:
        """The labels of these rows, after `close`."""
        return self._arrays["labels"].read(start, stop)[0]

    def close(self, write_tables: Callable[[Sequence[RowArrays]], None] | None = None) -> None:
        """Complete the labels, and for a table write them beside its ids, as one file or else by `write_tables`."""
        for arrays in self._arrays.values():
            arrays.close()
        for file in storage.files(self._location):
            if file.location.endswith(".partial"):  # Left by a writer that was killed.
                storage.remove(file.location)
        stores.consolidate(self._location)
        if write_tables:
            write_tables(list(self._arrays.values()))
        elif self._source.records:
            from dkmeans.results.label_tables import write_label_tables

            write_label_tables(self._source, list(self._arrays.values()), self._folder)


def _halved(shape: Sequence[int], chunks: Sequence[int], most_rows: int) -> tuple[int, ...]:
    """A chunk of at most so many rows, by halving, so that it tends to divide the same blocks."""
    rows = math.prod(chunks)
    while rows > max(1, most_rows):
        rows = -(-rows // 2)
    return run_shape(shape, rows)


def _chunk_shape(shape: Sequence[int], edges: Sequence[int]) -> tuple[int, ...]:
    """One that divides every block, if there is a sensible one; otherwise one that leaves little over.

    The lower bounds keep the files few. At a quarter of a block, most chunks lie wholly within one.
    """
    typical = max(1, int(edges[-1]) // max(1, len(edges) - 1))
    common = math.gcd(*map(int, edges[:-1])) or typical
    while common > _LARGEST_CHUNK and common % 2 == 0:
        common //= 2
    if min(typical, 1 << 14) <= common <= 4 * _LARGEST_CHUNK:
        dividing = run_shape(shape, common)
        if set(map(int, edges)) <= set(run_edges(shape, dividing)):
            return dividing
    return run_shape(shape, min(_LARGEST_CHUNK, max(1 << 16, typical // 4)))


def _open_array(location: str, name: str, *, writable: bool = False) -> ArrayHandle:
    return ArrayHandle.of(open_array(storage.store(location, writable=writable), name, location), location)


def open_labels(folder: storage.PathLike) -> ArrayHandle:
    return _open_array(storage.join(storage.resolve(folder), LABELS), "labels")


def label_map(source: Source, folder: storage.PathLike, longest: int = 600) -> NDArray[np.int32] | None:
    """A cube's labels over its last two dimensions, thinned to at most `longest` a side, with north up.

    Of the first few such planes it is the one with the fewest skipped cells. Call it after `LabelWriter.close`.
    """
    if source.grid is None or len(source.grid.shape) < 2 or not source.rows:
        return None
    labels = open_labels(folder)
    *leading, height, width = labels.shape
    step = -(-max(height, width) // longest)
    band = step * max(1, _LARGEST_CHUNK // (step * width))

    def plane(index: int) -> NDArray[np.int32]:
        fixed = [slice(int(at), int(at) + 1) for at in np.unravel_index(index, leading)] if leading else []
        bands = (
            labels.read((*fixed, slice(top, min(top + band, height)), slice(0, width)))
            for top in range(0, height, band)
        )
        return np.concatenate([rows.reshape(-1, width)[::step, ::step].copy() for rows in bands])

    # Enough planes to get past an empty start, yet no more cells than a moment's reading.
    planes = min(math.prod(leading), max(1, min(16, (1 << 24) // (height * width))))
    picture = max(map(plane, range(planes)), key=lambda cells: int((cells >= 0).sum()))
    vertical = source.grid.coordinates().indexes.get(source.grid.dims[-2])
    is_northing = source.grid.dims[-2].lower() in ("lat", "latitude", "northing") or source.grid.mapping
    return picture[::-1] if is_northing and vertical is not None and vertical.is_monotonic_increasing else picture
