"""Centres as sparse rows meet them. A mean of sparse rows is sparse too, so no step need cost K x features."""

import copy
import threading
from typing import NamedTuple

import numpy as np

from dkmeans.blocks.sparse_rows import SparseRows
from dkmeans.kernels.jit import for_kernels
from dkmeans.kernels.sparse.assignment import Screen, screen_for
from dkmeans.kernels.sparse.blending import blend
from dkmeans.kernels.sparse.centres import ByFeature, Lengths, measure_lengths, pack_centres
from dkmeans.kernels.sparse.drift import Drift, drift_between, squared_moves
from dkmeans.kernels.sparse.means import sparse_means
from dkmeans.kernels.sparse.products import workspace_for
from dkmeans.kernels.sparse.rows import Points, RowView
from dkmeans.kernels.sparse.sums import SparseSums
from dkmeans.kernels.sparse.tables import fill_table
from dkmeans.kernels.sparse.threaded import map_spans
from dkmeans.model import Floats, Space


def as_points(rows: SparseRows) -> Points:
    return Points(for_kernels(rows.values, np.float64), for_kernels(rows.columns), for_kernels(rows.starts))


def zero_points(count: int) -> Points:
    return Points(np.empty(0), np.empty(0, np.int32), np.zeros(count + 1, np.int64))


def sparse_part_way(centres: SparseRows, targets: SparseRows, shares: Floats) -> SparseRows:
    return SparseRows(*blend(as_points(centres), as_points(targets), shares), centres.features)


def lengths_of(points: SparseRows) -> Floats:
    """With the bits that the dense kernels give."""
    return np.sqrt(squared_moves(as_points(points), zero_points(len(points)), np.ones(points.features)))


def move_sparse_centres(centres: SparseRows, sums: SparseSums, space: Space) -> tuple[SparseRows, Floats, Floats]:
    """The clusters' means, their masses, and each centre's squared movement. An empty cluster keeps its centre."""
    points = as_points(centres)

    def move(first: int, last: int) -> tuple[SparseRows, Floats, Floats]:
        before = points._replace(starts=points.starts[first : last + 1])
        means, masses = sparse_means(sums.part(first, last), centres.features, space.cosine, before)
        return SparseRows(*means, centres.features), masses, squared_moves(means, before, space.factors)

    means, masses, squares = zip(*map_spans(move, sums.starts[: len(centres) + 1]), strict=True)
    return SparseRows.stack(means), np.concatenate(masses), np.concatenate(squares)


class ViewedRows:
    """Sparse rows in a space: the `view` that kernels take, and the arrays to which it points."""

    def __init__(self, rows: SparseRows, space: Space) -> None:
        assert rows.features == len(space.factors) == len(space.fill), "Kernels do not check their indices."
        self.rows, self._space = rows, [np.ascontiguousarray(each, np.float64) for each in (space.factors, space.fill)]
        addresses = (array.ctypes.data for array in (rows.values, rows.columns, rows.starts, *self._space))
        kind = rows.dtype == np.float32, bool((space.factors != 1).any()), bool(space.cosine)
        self.view = RowView(*addresses, *rows.shape, int(rows.lengths.max(initial=0)), *kind)  # type: ignore[call-arg, arg-type]

    def part(self, first: int, last: int) -> "ViewedRows":
        """Those rows, for kernels alone: `rows` stays the whole."""
        part = copy.copy(self)
        part.view = self.view._replace(starts=self.view.starts + 8 * first, size=last - first)
        return part


class Position(NamedTuple):
    """Where some centres were, without their layouts."""

    points: Points
    lengths: Lengths


class SparseCentres:
    """Each of their layouts is made on first use, once for all the threads."""

    def __init__(self, rows: SparseRows, factors: Floats) -> None:
        self.rows, self.points, self._factors = rows, as_points(rows), for_kernels(factors, np.float64)
        self.lengths = measure_lengths(self.points, self._factors)
        self.position = Position(self.points, self.lengths)
        self._screen: Screen | None = None
        self._in_doubles: ByFeature | None = None
        self._last_drift: tuple[Position, Drift] | None = None
        self._packing, self._measuring = threading.Lock(), threading.Lock()

    def screen(self, before: Position | None) -> Screen:
        """A thread that would wait for another to pack them measures the drift from `before` meanwhile."""
        if before is not None and self._packing.locked():
            self.drift(before)
        with self._packing:
            self._screen = self._screen or screen_for(self.points, self.lengths, self._factors)
            return self._screen

    def drift(self, before: Position) -> Drift:
        with self._measuring:
            if self._last_drift is None or self._last_drift[0] is not before:
                self._last_drift = before, drift_between(*before, *self.position, self._factors)
            return self._last_drift[1]

    def squared_table(self, rows: ViewedRows) -> Floats:
        """Rows by centres, with NaN for a row that is not usable."""
        with self._packing:
            packed = self._in_doubles = self._in_doubles or pack_centres(self.points, self._factors, 1.0, np.float64)
        table, which = np.empty((rows.view.size, len(self.rows))), np.arange(rows.view.size, dtype=np.int32)
        fill_table(rows.view, which, self.points, self.lengths, packed, table, workspace_for(rows.view, packed))
        return table
