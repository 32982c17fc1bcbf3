"""Distances between the points of a sample, for the silhouette. They are a dense array or a SciPy CSR array."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkmeans.blocks.sparse_centres import SparseCentres, ViewedRows, as_points
from dkmeans.blocks.sparse_rows import SparseRows, dense_width
from dkmeans.kernels.dense import pairs
from dkmeans.kernels.sparse import tables
from dkmeans.model import Floats, Space

Indices = NDArray[np.intp]
_TABLE_VALUES = 2**17
"""Distances between sparse points are tabulated so many at a time, which stay in cache."""


class DensePairs:
    """The arguments are those of the functions in `kernels.dense.pairs`."""

    def __init__(self, points: Floats) -> None:
        self.points, self.width = points, points.shape[1]

    def distances_to(self, others: Floats, floors: Floats) -> Callable[[Indices], Floats]:
        """A function that gives a table of `others` by some of the points."""
        return partial(pairs.distances, self.points, others=others, floors=floors)

    def distance_sums(self, which: Indices, floor: float, weights: Floats, slots: Any, size: int) -> Floats:
        """To all the points."""
        floors = np.full(len(self.points), floor)
        return pairs.distance_sums(self.points, which, self.points, floors, weights, slots, size)

    def distance_moments(self, *arguments: Any) -> None:
        pairs.distance_moments(self.points, *arguments)


class SparsePairs:
    def __init__(self, points: Any) -> None:
        self.points, self._space = SparseRows.of_scipy(points), Space.plain(points.shape[1])
        self.width = dense_width(points.nnz, points.shape[0])

    def distances_to(self, others: Floats, floors: Floats) -> Callable[[Indices], Floats]:
        centres = SparseCentres(SparseRows.of_dense(others, self.points.features), self._space.factors)
        return lambda which: np.sqrt(centres.squared_table(ViewedRows(self.points[which], self._space)) + floors).T

    def distance_sums(self, which: Indices, floor: float, weights: Floats, slots: Any, size: int) -> Floats:
        from scipy.sparse import csc_array

        count, each = slots.shape
        members = csc_array((np.repeat(weights, each), slots.ravel(), np.arange(count + 1) * each), (size, count))
        rows, step = ViewedRows(self.points[which], self._space), 16 + _TABLE_VALUES // count
        parts = (rows.part(first, min(first + step, len(which))) for first in range(0, len(which), step))
        return np.hstack([members @ np.sqrt(self._packed.squared_table(part).T + floor) for part in parts])

    def distance_moments(self, *arguments: Any) -> None:
        tables.distance_moments(as_points(self.points), self._space.factors, *arguments)

    @cached_property
    def _packed(self) -> SparseCentres:
        return SparseCentres(self.points, self._space.factors)


Pairs = DensePairs | SparsePairs


def pairs_of(points: Any) -> Pairs:
    return DensePairs(points) if isinstance(points, np.ndarray) else SparsePairs(points)
