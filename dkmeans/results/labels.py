"""Labels and distances, written by the workers into labels.zarr on the input's own grid."""

import math
import uuid
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from numpy.typing import NDArray

from dkmeans import storage
from dkmeans.errors import DataError
from dkmeans.readers import npy
from dkmeans.readers.boxes import boxes, boxes_of, run_edges, run_shape, tiles, within
from dkmeans.readers.source import Source
from dkmeans.readers.zarr.chunks import ArrayHandle, open_array
from dkmeans.results import stores
from dkmeans.threads import for_each

_ARRAYS = {"labels": (np.int32, -1), "distances": (np.float64, np.nan)}
_LEFTOVER = np.dtype([(name, dtype) for name, (dtype, _) in _ARRAYS.items()])
_LARGEST_CHUNK = 1 << 20  # Rows: 4 MiB of labels, like the chunks of our other stores.


class LabelWriter:
    """Takes blocks of labels in any order, from any worker, any number of times.

    Two writers must never share a chunk. So a block writes the chunks that lie wholly within it, and leaves the
    rows at its two ends in small files, which `close` puts in place.
    """

    def __init__(self, source: Source, folder: storage.PathLike, edges: Sequence[int]) -> None:
        self._source = source
        self._folder = storage.resolve(folder)
        self._location = storage.join(self._folder, "labels.zarr")
        self._leftovers = storage.join(self._folder, "labels.leftovers")
        self._shape = source.grid.shape if source.grid else (source.rows,)
        self._arrays = self._reopen() or storage.retry(lambda: self._create(edges), self._location)

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_source"}

    def _reopen(self) -> list[ArrayHandle]:
        if stores.kind_of(self._location) != "labels":
            return []
        arrays = [_open_array(self._location, name, writable=True) for name in _ARRAYS]
        return arrays if arrays[0].shape == self._shape else []

    def _create(self, edges: Sequence[int]) -> list[ArrayHandle]:
        storage.remove(self._location)
        storage.remove(self._leftovers)
        grid = self._source.grid
        attributes = stores.write_coordinates(grid, self._location) if grid else {}
        group = zarr.open_group(storage.store(self._location, writable=True), mode="a", zarr_format=3)
        chunks = _chunk_shape(self._shape, edges)
        dims = grid.dims if grid else ("row",)
        arrays = [
            stores.create_array(group, name, self._shape, dtype, chunks, dims, fill=fill, attributes=attributes)
            for name, (dtype, fill) in _ARRAYS.items()
        ]
        # Marked last, so that a store whose making was cut short is made anew.
        stores.create_group(self._location, "labels")
        return [ArrayHandle.of(array, self._location) for array in arrays]

    def write(self, start: int, labels: NDArray[np.int32], distances: NDArray[np.floating[Any]]) -> None:
        stop = start + len(labels)
        edges = run_edges(self._shape, self._arrays[0].chunks)
        low = min(edges[bisect_left(edges, start)], stop)
        high = max(edges[bisect_right(edges, stop) - 1], low)
        self._put(low, labels[low - start : high - start], distances[low - start : high - start])
        for first, last in ((start, low), (high, stop)):
            if first < last:
                rows = np.empty(last - first, _LEFTOVER)
                rows["labels"], rows["distances"] = (a[first - start : last - start] for a in (labels, distances))
                self._leave(first, rows)

    def _leave(self, start: int, rows: NDArray[Any]) -> None:
        self._arrays[0].check_visible()
        location = storage.join(self._leftovers, f"{start}-{len(rows)}.npy")
        if storage.is_url(location):
            npy.save(location, rows)
        else:
            Path(npy.save(f"{location}.{uuid.uuid4().hex}.partial", rows).location).replace(location)

    def _put(self, start: int, *columns: NDArray[Any]) -> None:
        for array, column in zip(self._arrays, columns, strict=True):
            for box, values in boxes_of(column, start, self._shape):
                # Chunk by chunk: zarr-python holds several copies of all that it is given at once.
                for tile in tiles(box, array.chunks):
                    array.write(tile, values[within(tile, box)])

    def _get(self, start: int, stop: int) -> list[NDArray[Any]]:
        parts = list(boxes(start, stop, self._shape))
        return [np.concatenate([array.read(box).reshape(-1) for box in parts]) for array in self._arrays]

    def close(self) -> None:
        """Complete the labels, and for a table write them beside its ids."""
        edges = run_edges(self._shape, self._arrays[0].chunks)
        by_chunk: dict[int, list[tuple[int, str]]] = {}
        for file in storage.files(self._leftovers):
            if file.location.endswith(".npy"):
                start = int(file.location.rpartition("/")[2].partition("-")[0])
                by_chunk.setdefault(bisect_right(edges, start) - 1, []).append((start, file.location))
        for_each(self._merge, by_chunk.values())
        storage.remove(self._leftovers)
        for file in storage.files(self._location):
            if file.location.endswith(".partial"):  # Left by a writer that was killed.
                storage.remove(file.location)
        self._check_whole(len(edges) - 1)
        stores.consolidate(self._location)
        if self._source.records:
            from dkmeans.results.label_tables import write_label_tables

            write_label_tables(self._source, self._get, self._folder)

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
            self._put(start, rows["labels"], rows["distances"])

    def _check_whole(self, chunks: int) -> None:
        for name in _ARRAYS:
            written = len(storage.files(storage.join(self._location, name, "c")))
            if written < chunks and self._source.rows:
                raise DataError(
                    f"Only {written:,} of the {chunks:,} chunks of {name} reached {storage.display(self._location)}; "
                    "every worker must see the result folder at the same path or URL."
                )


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


def label_map(source: Source, folder: storage.PathLike, longest: int = 600) -> NDArray[np.int32] | None:
    """A cube's labels over its last two dimensions, thinned to at most `longest` a side, with north up.

    Of the first few such planes it is the one with the fewest skipped cells. Call it after `LabelWriter.close`.
    """
    if source.grid is None or len(source.grid.shape) < 2 or not source.rows:
        return None
    labels = _open_array(storage.join(storage.resolve(folder), "labels.zarr"), "labels")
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
