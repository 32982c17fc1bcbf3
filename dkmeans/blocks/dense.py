"""A block whose rows are a NumPy array, of any type that kernels read as it is stored."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkmeans.blocks.block import MOST_UNSHARDED, Assignment, Block, ColumnSummary, Distances
from dkmeans.blocks.centres import Centres, CentreValues
from dkmeans.blocks.dense_assignment import DenseAssignment, kernel_weights
from dkmeans.blocks.exact import ONE, Exact, Extent
from dkmeans.blocks.sparse import SparseBlock
from dkmeans.blocks.sparse_rows import SparseRows
from dkmeans.kernels.dense import scans
from dkmeans.kernels.dense.assign import workspace_for
from dkmeans.kernels.dense.distance_table import distance_table
from dkmeans.kernels.dense.moves import add_rows
from dkmeans.kernels.dense.nearest import SHARD, Nearest, find_nearest
from dkmeans.kernels.dense.rows import as_stored, points_buffer, view_rows
from dkmeans.kernels.jit import aligned, for_kernels
from dkmeans.kernels.space import pad_rows
from dkmeans.kernels.sums.limbs import Sums, zero_sums
from dkmeans.limits import LARGEST_VALUE, SMALLEST_SPREAD
from dkmeans.model import Floats, Labels, Space

_SLAB_VALUES = 2**18
"""NumPy works on so many values at a time, so that its temporary arrays stay at a few megabytes."""


def as_block(values: Any, weights: Any = None, truth: Any = None, start: int = 0) -> Block:
    """The block for rows as a reader gives them."""
    weights = None if weights is None else for_kernels(weights, np.float64)
    if isinstance(values, SparseRows):
        return SparseBlock(values, weights, truth, start)
    return DenseBlock(as_stored(values), weights, truth, start)


class DenseBlock(Block):
    def survey(self, space: Space) -> ColumnSummary:
        rows = view_rows(self.values, space)
        for skips in False, True:  # Looking for rows to skip takes a third longer, and most blocks have none.
            table = np.zeros((6, rows.stride))
            table[scans.MINIMUM :] = [[math.inf], [-math.inf], [math.inf]]
            usable = scans.survey(rows, table, skips, points_buffer(rows))
            if table[scans.SQUARES].max() < math.inf:
                break
        pivot, total, squares, minimum, maximum, finest = table[:, : rows.width]
        offset = total / max(usable, 1)
        extent = Extent(float(max(0.0, -minimum.min(), maximum.max())), float(finest.min()))
        with np.errstate(over="ignore", invalid="ignore"):  # The extent shows the caller that values are too large.
            squares = np.maximum(squares - offset * total, 0)
        return ColumnSummary(usable, pivot + offset, squares, minimum, maximum, extent)

    def _add_moments(self, space: Space, plain: Sums, squares: Sums) -> None:
        rows = view_rows(self.values, space)
        scans.add_moments(rows, kernel_weights(self.weights), plain, squares, points_buffer(rows))

    def _present_weights(self, space: Space, summary: ColumnSummary) -> Exact:
        return replace(self, values=self.values == self.values).moments(space, summary._replace(extent=ONE)).sums

    def count_missing(self, positions: NDArray[Any]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        by_row, by_column = np.empty(len(positions), np.int64), np.zeros(self.features, np.int64)
        for slab in self._slabs(len(positions)):
            is_missing = np.isnan(self._rows_at(positions[slab]))
            by_row[slab] = is_missing.sum(axis=1)
            by_column += is_missing.sum(axis=0)
        return by_row, by_column

    def usable(self, space: Space) -> NDArray[np.bool_]:
        flags = (np.isfinite(self.points(space, slab)).all(axis=1) for slab in self._slabs(self.size))
        return np.concatenate([np.empty(0, bool), *flags])

    def first_bad_value(self, allows_nan: bool, cosine: bool) -> tuple[int, int, float] | None:
        if self.values.dtype.kind != "f":
            return None
        largest = min(LARGEST_VALUE, float(np.finfo(self.values.dtype).max))
        for slab in self._slabs(self.size):
            magnitudes = np.abs(self.values[slab])
            is_bad = magnitudes > largest if allows_nan else ~(magnitudes <= largest)
            if cosine and self.values.dtype == np.float64:
                is_bad |= (magnitudes > 0) & (magnitudes.max(axis=1, keepdims=True) < SMALLEST_SPREAD)
            if is_bad.any():
                row, column = divmod(int(is_bad.argmax()), self.features)
                return slab.start + row, column, float(self.values[slab.start + row, column])
        return None

    def assignment(self, space: Space, k: int, units: Floats | None = None, spare_bytes: float = 0) -> Assignment:
        return DenseAssignment(self.values, self.weights, space, k, units, spare_bytes)

    def labels(self, space: Space, centres: Centres) -> tuple[Labels, Callable[[], bool]]:
        if len(centres.values) <= MOST_UNSHARDED:
            return super().labels(space, centres)
        labels, squared = self.nearest_few(space, centres, 1)
        return labels[:, 0], lambda: not squared.max(initial=0) < LARGEST_VALUE

    def zero_sums(self, k: int, units: Floats) -> Sums:
        return zero_sums(k, self.features, units, self.weights is not None)

    def move_rows(self, sums: Sums, space: Space, new: NDArray[Any], old: NDArray[Any] | None = None) -> Sums:
        rows, which = view_rows(self.values, space), np.flatnonzero(new >= 0).astype(np.int32)
        old = np.full(len(which), -1, np.int32) if old is None else old[which].astype(np.int32)
        add_rows(rows, kernel_weights(self.weights), which, new[which].astype(np.int32), old, sums, points_buffer(rows))
        return sums

    def hold_centres(self, centres: Floats) -> Floats:
        return pad_rows(centres)

    def distances(self, space: Space, centres: CentreValues | Centres, labels: NDArray[Any]) -> Distances:
        centres = centres.values if isinstance(centres, Centres) else centres
        rows, labels = view_rows(self.values, space), for_kernels(labels, np.int32)
        squared = np.empty(rows.size)
        total = scans.measure(rows, kernel_weights(self.weights), labels, centres, squared, points_buffer(rows))
        return Distances(squared, total)

    def distance_table(self, space: Space, centres: Centres, out: NDArray[Any]) -> bool:
        rows = view_rows(self.values, space)
        return not distance_table(rows, centres.columns(rows), out) < LARGEST_VALUE

    def nearest_few(self, space: Space, centres: Centres, count: int) -> Nearest:
        rows, k = view_rows(self.values, space), len(centres.values)
        found = Nearest(np.full((rows.size, count), -1, np.int32), np.full((rows.size, count), math.inf))
        for first in range(0, k, SHARD):
            packed = centres.shard(rows, first)
            workspace = workspace_for(rows, packed, keeps_scores=True)
            find_nearest(rows, centres.values, first, min(SHARD, k - first), packed, found, workspace)
        return found

    def points(self, space: Space, positions: NDArray[Any] | slice = slice(None)) -> Floats:
        return self.held_points(space, positions)[:, : self.features]

    def held_points(self, space: Space, positions: NDArray[Any] | slice = slice(None)) -> Floats:
        rows = view_rows(values := self._rows_at(positions), space)
        points = aligned((len(values), rows.stride), np.float64)
        scans.copy_points(rows, np.arange(rows.size, dtype=np.int32), points)
        points[:, rows.width :] = 0
        return points

    def medians(self, space: Space) -> Floats:
        return np.asarray(np.median(self.points(space), axis=0))

    def scaled_points(self, space: Space, origin: Floats) -> Floats:
        out = np.empty((self.size, self.features))
        for slab in self._slabs(self.size):
            out[slab] = (self.points(space, slab) - origin) * space.factors
        return out

    @classmethod
    def _stack(cls, values: Sequence[Any]) -> Any:
        return np.concatenate(values)

    def _rows_at(self, positions: NDArray[Any] | slice) -> Any:
        if isinstance(positions, slice):
            return np.ascontiguousarray(self.values[positions])
        return self.values.take(positions, axis=0)  # Several times as fast as indexing, for narrow rows.

    def _slabs(self, rows: int) -> list[slice]:
        length = max(1, _SLAB_VALUES // (self.features + 16))
        return [slice(first, first + length) for first in range(0, rows, length)]
