"""A block whose rows are `SparseRows`. All that it does costs by the values stored, except what gives dense points."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkmeans.blocks.block import Assignment, Block, ColumnSummary, Distances
from dkmeans.blocks.centres import Centres, CentreValues
from dkmeans.blocks.dense_assignment import kernel_weights
from dkmeans.blocks.exact import ONE, AnySums, Exact, Extent
from dkmeans.blocks.sparse_assignment import SparseAssignment
from dkmeans.blocks.sparse_centres import SparseCentres, ViewedRows, as_points
from dkmeans.blocks.sparse_rows import SparseRows, dense_width
from dkmeans.kernels.dense.nearest import Nearest
from dkmeans.kernels.jit import for_kernels
from dkmeans.kernels.space import DOUBLES
from dkmeans.kernels.sparse import scans
from dkmeans.kernels.sparse.drift import squared_moves
from dkmeans.kernels.sparse.rows import point_buffer
from dkmeans.kernels.sparse.sums import SparseSums, add_sparse_sums, empty_sums, sum_moves
from dkmeans.kernels.sparse.tables import find_nearest
from dkmeans.kernels.sums.limbs import Sums
from dkmeans.limits import LARGEST_VALUE, SMALLEST_SPREAD
from dkmeans.model import Floats, Labels, Space

_TABLE_VALUES = 2**17
"""Distances are tabulated so many at a time, which stay in cache."""


class SparseBlock(Block):
    values: SparseRows

    @property
    def width(self) -> int:
        return dense_width(len(self.values.values), self.size)

    def survey(self, space: Space) -> ColumnSummary:
        rows = ViewedRows(self.values, space)
        table, summary = np.zeros((self.features, scans.FIELDS)), np.zeros((4, self.features))
        usable, finest = scans.survey(rows.view, table, summary, point_buffer(rows.view))
        mean, squares, minimum, maximum = summary
        if not usable:
            minimum[:], maximum[:] = math.inf, -math.inf
        extent = Extent(float(max(0.0, -minimum.min(), maximum.max())), finest)
        return ColumnSummary(usable, mean, squares, minimum, maximum, extent)

    def _add_moments(self, space: Space, plain: Sums, squares: Sums) -> None:
        rows = ViewedRows(self.values, space)
        scans.add_moments(rows.view, kernel_weights(self.weights), plain, squares, point_buffer(rows.view))

    def _present_weights(self, space: Space, summary: ColumnSummary) -> Exact:
        is_missing = replace(self, values=self.values.with_values(np.isnan(self.values.values).astype(np.float32)))
        exponent, (*missing, weight) = is_missing.moments(space, summary._replace(extent=ONE)).sums
        return Exact(exponent, [*(weight - lacking for lacking in missing), weight])

    def usable(self, space: Space) -> NDArray[np.bool_]:
        return self._points(space)[1]

    def first_bad_value(self, allows_nan: bool, cosine: bool) -> tuple[int, int, float] | None:
        rows = self.values
        magnitudes, largest = np.abs(rows.values), min(LARGEST_VALUE, float(np.finfo(rows.dtype).max))
        is_bad = magnitudes > largest if allows_nan else ~(magnitudes <= largest)
        if cosine and rows.dtype == np.float64 and (is_tiny := (magnitudes > 0) & (magnitudes < SMALLEST_SPREAD)).any():
            owners = rows.owners
            is_bad |= is_tiny & ~np.isin(owners, owners[~(magnitudes < SMALLEST_SPREAD)])
        if not is_bad.any():
            return None
        at = int(is_bad.argmax())
        return int(np.searchsorted(rows.starts, at, "right")) - 1, int(rows.columns[at]), float(rows.values[at])

    def count_missing(self, positions: NDArray[Any]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        rows = self.values[positions]
        is_missing = np.isnan(rows.values)
        by_row = np.bincount(rows.owners[is_missing], minlength=len(rows))
        return by_row, np.bincount(rows.columns[is_missing], minlength=self.features)

    def assignment(self, space: Space, k: int, units: Floats | None = None, spare_bytes: float = 0) -> Assignment:
        return SparseAssignment(self.values, self.weights, space, k, units, spare_bytes)

    def zero_sums(self, k: int, units: Floats) -> SparseSums:
        return empty_sums(k, units, self.weights is not None)

    def move_rows(self, sums: AnySums, space: Space, new: NDArray[Any], old: NDArray[Any] | None = None) -> AnySums:
        rows, which = ViewedRows(self.values, space), np.flatnonzero(new >= 0)
        old = np.full(len(which), -1) if old is None else old[which]
        gains = sum_moves(rows.view, kernel_weights(self.weights), which, new[which], old, sums)
        if isinstance(sums, SparseSums):
            return add_sparse_sums(sums, gains)
        clusters, is_weight = (
            np.repeat(np.arange(len(sums.counts)), np.diff(gains.starts)),
            gains.columns == self.features,
        )
        vectors, lanes = np.divmod(gains.columns[~is_weight], DOUBLES)
        sums.limbs[clusters[~is_weight], vectors, :, lanes] += gains.limbs[~is_weight]
        sums.limbs[clusters[is_weight], -1] += gains.limbs[is_weight, :, None]
        sums.counts[:] += gains.counts
        return sums

    def hold_centres(self, centres: Floats) -> SparseRows:
        return SparseRows.of_dense(centres, self.features)

    def distances(self, space: Space, centres: CentreValues | Centres, labels: NDArray[Any]) -> Distances:
        rows, labels = ViewedRows(self.values, space), for_kernels(labels, np.int32)
        sparse = (centres if isinstance(centres, Centres) else Centres(centres)).sparse(space)
        order = np.argsort((labels + 1).astype(np.min_scalar_type(len(sparse.rows))), kind="stable")  # By radix.
        squared, spread = np.empty(self.size), np.zeros(self.features)
        scans.measure(rows.view, order, labels, sparse.points, sparse.lengths, squared, spread, point_buffer(rows.view))
        return Distances(squared, scans.total_error(kernel_weights(self.weights), labels, squared))

    def remeasure(self, space: Space, centres: Centres, labels: Labels, squared: Floats, least: float) -> Floats:
        rows, squared = np.flatnonzero(squared >= least * (1 - 2.0**-30)), squared.copy()
        points = as_points(self.held_points(space, rows))
        squared[rows] = squared_moves(points, centres.sparse(space).points, space.factors, labels[rows])
        return squared

    def distance_table(self, space: Space, centres: Centres, out: NDArray[Any]) -> bool:
        is_suspect = False
        for slab, _, squared in self._tables(space, centres.sparse(space)):
            is_suspect |= not squared[:, 0].max() < LARGEST_VALUE
            with np.errstate(over="ignore"):
                np.sqrt(squared, out=out[slab], casting="same_kind")
        return is_suspect

    def nearest_few(self, space: Space, centres: Centres, count: int) -> Nearest:
        found = Nearest(np.full((self.size, count), -1, np.int32), np.full((self.size, count), math.inf))
        sparse = centres.sparse(space)
        for slab, rows, squared in self._tables(space, sparse):
            out = Nearest(found.labels[slab], found.squared[slab])
            find_nearest(rows.view, squared, sparse.points, sparse.lengths, out, point_buffer(rows.view))
        return found

    def points(self, space: Space, positions: NDArray[Any] | slice = slice(None)) -> Floats:
        return self.held_points(space, positions).to_dense()

    def held_points(self, space: Space, positions: NDArray[Any] | slice = slice(None)) -> SparseRows:
        return SparseBlock(self._rows_at(positions))._points(space)[0]

    def medians(self, space: Space) -> Floats:
        points, medians = self.held_points(space), np.zeros(self.features)
        # Any other column is mostly zeros.
        common = np.flatnonzero(2 * np.bincount(points.columns, minlength=self.features) >= self.size)
        medians[common] = np.median(points.to_scipy()[:, common].toarray(), axis=0)
        return medians

    def scaled_points(self, space: Space, origin: Floats) -> Any:
        origins = SparseRows.of_dense(origin[None], self.features)[np.zeros(self.size, np.intp)]
        points = self.held_points(space).to_scipy() - origins.to_scipy()
        points.data *= space.factors[points.indices]
        return points

    @classmethod
    def _stack(cls, values: Sequence[Any]) -> Any:
        return SparseRows.stack(values)

    def _rows_at(self, positions: NDArray[Any] | slice) -> Any:
        return self.values[positions]

    def _points(self, space: Space) -> tuple[SparseRows, NDArray[np.bool_]]:
        rows, points = ViewedRows(self.values, space), np.empty(len(self.values.values))
        scans.copy_points(rows.view, points, is_usable := np.empty(self.size, bool), point_buffer(rows.view))
        return self.values.with_values(points), is_usable

    def _tables(self, space: Space, centres: SparseCentres) -> Iterator[tuple[slice, ViewedRows, Floats]]:
        """Slab by slab, the squared distances to all the centres."""
        whole, length = ViewedRows(self.values, space), max(1, _TABLE_VALUES // len(centres.rows))
        for first in range(0, self.size, length):
            rows = whole.part(first, min(first + length, self.size))
            yield slice(first, first + length), rows, centres.squared_table(rows)
