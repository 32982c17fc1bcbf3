"""A block whose rows are a NumPy array, of any type that kernels read as it is stored."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from dkmeans.blocks.block import Assignment, Block, ColumnSummary, Distances
from dkmeans.blocks.centres import Centres
from dkmeans.blocks.dense_assignment import DenseAssignment, kernel_weights
from dkmeans.blocks.exact import ONE, Exact, Extent, Moments
from dkmeans.kernels.dense import scans
from dkmeans.kernels.dense.assign import workspace_for
from dkmeans.kernels.dense.distance_table import distance_table
from dkmeans.kernels.dense.moves import add_rows
from dkmeans.kernels.dense.nearest import SHARD, Nearest, find_nearest
from dkmeans.kernels.dense.rows import RowView, as_stored, points_buffer, view_rows
from dkmeans.kernels.jit import aligned
from dkmeans.kernels.space import DOUBLES
from dkmeans.kernels.sums.limbs import Sums, limb_units, zero_sums
from dkmeans.limits import LARGEST_VALUE, SMALLEST_SPREAD
from dkmeans.model import Floats, Space

_SLAB_VALUES = 2**18
"""NumPy works on so many values at a time, so that its temporary arrays stay at a few megabytes."""


def as_block(values: Any, weights: Any = None, truth: Any = None, start: int = 0) -> Block:
    """The block for rows as a reader gives them."""
    weights = None if weights is None else np.require(weights, np.float64, ["C", "W"])
    return DenseBlock(as_stored(values), weights, truth, start)


def _buffers(rows: RowView) -> tuple[NDArray[np.int32], Floats]:
    return np.empty(scans.BATCH, np.int32), points_buffer(rows)


class DenseBlock(Block):
    def survey(self, space: Space) -> ColumnSummary:
        rows = view_rows(self.values, space)
        table = np.zeros((6, rows.stride))
        table[scans.MINIMUM :] = [[math.inf], [-math.inf], [math.inf]]
        usable = scans.survey(rows, table, *_buffers(rows))
        pivot, total, squares, minimum, maximum, finest = table[:, : rows.width]
        offset = total / max(usable, 1)
        extent = Extent(float(max(0.0, -minimum.min(), maximum.max())), float(finest.min()))
        with np.errstate(over="ignore", invalid="ignore"):  # The extent shows the caller that values are too large.
            squares = np.maximum(squares - offset * total, 0)
        return ColumnSummary(usable, pivot + offset, squares, minimum, maximum, extent)

    def moments(self, space: Space, summary: ColumnSummary) -> Moments:
        rows, is_weighted = view_rows(self.values, space), self.weights is not None
        products = summary.extent.including(ONE).times(ONE if self.weights is None else Extent.of(self.weights))
        terms = 4 * rows.size  # A weighted square is added in four parts, none of them rounded.
        plain = zero_sums(1, rows.width, limb_units(*products, terms), is_weighted)
        squares = zero_sums(1, rows.width, limb_units(*products.times(summary.extent), terms), False)
        scans.add_moments(rows, kernel_weights(self.weights), plain, squares, *_buffers(rows))
        exponent, totals = Exact.of(plain)
        weight = totals[-DOUBLES] if is_weighted else summary.rows << -exponent
        return Moments(Exact(exponent, [*totals[: rows.width], weight]), Exact.of(squares))

    def present_totals(self) -> tuple[Exact, Exact]:
        nan_as_zero = Space(np.ones(self.features), np.zeros(self.features))
        summary, is_present = self.survey(nan_as_zero), replace(self, values=self.values == self.values)
        weights = is_present.moments(nan_as_zero, summary._replace(extent=ONE))
        return self.moments(nan_as_zero, summary).sums, weights.sums

    def usable(self, space: Space) -> NDArray[np.bool_]:
        flags = (np.isfinite(self.points(space, slab)).all(axis=1) for slab in self._slabs())
        return np.concatenate([np.empty(0, bool), *flags])

    def first_bad_value(self, allows_nan: bool, cosine: bool) -> tuple[int, int, float] | None:
        if self.values.dtype.kind != "f":
            return None
        largest = min(LARGEST_VALUE, float(np.finfo(self.values.dtype).max))
        for slab in self._slabs():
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

    def move_rows(self, sums: Sums, space: Space, new: NDArray[Any], old: NDArray[Any] | None = None) -> Sums:
        rows, which = view_rows(self.values, space), np.flatnonzero(new >= 0).astype(np.int32)
        old = np.full(len(which), -1, np.int32) if old is None else old[which].astype(np.int32)
        add_rows(rows, kernel_weights(self.weights), which, new[which].astype(np.int32), old, sums, points_buffer(rows))
        return sums

    def distances(self, space: Space, centres: Floats, labels: NDArray[Any]) -> Distances:
        rows, labels = view_rows(self.values, space), np.require(labels, np.int32, ["C", "W"])
        squared, errors = np.empty(rows.size), np.zeros(len(centres))
        total = scans.measure(rows, kernel_weights(self.weights), labels, centres, squared, errors, *_buffers(rows))
        return Distances(squared, errors, total)

    def distance_table(self, space: Space, centres: Centres, out: NDArray[Any]) -> bool:
        rows = view_rows(self.values, space)
        return not distance_table(rows, centres.packed(rows), out) < LARGEST_VALUE

    def nearest_few(self, space: Space, centres: Centres, count: int) -> Nearest:
        rows, k = view_rows(self.values, space), len(centres.values)
        found = Nearest(np.full((rows.size, count), -1, np.int32), np.full((rows.size, count), math.inf))
        for first in range(0, k, SHARD):
            packed = centres.shard(rows, first)
            workspace = workspace_for(rows, packed, keeps_scores=True)
            find_nearest(rows, centres.values, first, min(SHARD, k - first), packed, found, workspace)
        return found

    def points(self, space: Space, positions: NDArray[Any] | slice = slice(None)) -> Floats:
        rows = view_rows(values := self._rows_at(positions), space)
        points = aligned((len(values), rows.stride), np.float64)
        scans.copy_points(rows, np.arange(rows.size, dtype=np.int32), points)
        return points[:, : rows.width]

    def take(self, positions: NDArray[Any] | slice) -> Self:
        weights, truth = (None if column is None else column[positions] for column in (self.weights, self.truth))
        if self.sampled is None and isinstance(positions, np.ndarray):
            index = positions + self.start  # Without listing every row first.
        else:
            index = self.index[positions]
        return type(self)(self._rows_at(positions), weights, truth, sampled=index)

    @classmethod
    def _stack(cls, values: Sequence[Any]) -> Any:
        return np.concatenate(values)

    def _rows_at(self, positions: NDArray[Any] | slice) -> Any:
        if isinstance(positions, slice):
            return np.ascontiguousarray(self.values[positions])
        return self.values.take(positions, axis=0)  # Several times as fast as indexing, for narrow rows.

    def _slabs(self) -> list[slice]:
        length = max(1, _SLAB_VALUES // (self.features + 16))
        return [slice(first, first + length) for first in range(0, self.size, length)]
