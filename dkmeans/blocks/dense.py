"""What the mathematics does with rows in memory, whatever their stored type."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkmeans.kernels.dense import scans
from dkmeans.kernels.dense.moves import add_rows
from dkmeans.kernels.dense.rows import RowView, as_stored, points_buffer, view_rows
from dkmeans.kernels.jit import aligned
from dkmeans.kernels.space import pad_rows, space_table
from dkmeans.kernels.sums.limbs import Sums, zero_sums
from dkmeans.kernels.sums.means import move_centres
from dkmeans.model import Space

Floats = NDArray[np.float64]
NO_WEIGHTS = np.empty(0)


class Extent(NamedTuple):
    """Of some values: the largest magnitude, and a number no greater than the lowest bit set in any."""

    largest: float
    finest: float

    def times(self, other: "Extent") -> "Extent":
        """Of the products' exact values, and so of their roundings."""
        return Extent(self.largest * other.largest, _power_below(self.finest) * _power_below(other.finest))

    def including(self, other: "Extent") -> "Extent":
        return Extent(max(self.largest, other.largest), min(self.finest, other.finest))


ONE = Extent(1.0, 1.0)


def _power_below(value: float) -> float:
    return math.ldexp(0.5, math.frexp(value)[1]) if 0 < value < math.inf else value and 1.0


def batch_scratch(rows: RowView) -> tuple[NDArray[np.int32], Floats]:
    return np.empty(scans.BATCH, np.int32), points_buffer(rows)


def column_table(values: NDArray[Any], space: Space) -> tuple[int, Floats]:
    """How many rows have a finite point, and `scans.survey`'s statistics of those."""
    rows = view_rows(values, space)
    table = np.zeros((6, rows.stride))
    table[scans.MINIMUM :] = [[math.inf], [-math.inf], [math.inf]]
    return scans.survey(rows, table, *batch_scratch(rows)), table[:, : rows.width]


def extent_of(table: Floats) -> Extent:
    largest = max(0.0, -table[scans.MINIMUM].min(), table[scans.MAXIMUM].max())
    return Extent(float(largest), float(table[scans.FINEST].min()))


def weights_extent(weights: Floats) -> Extent:
    fractions, exponents = np.frexp(weights[weights > 0])
    digits = np.ldexp(fractions, 53).astype(np.int64)
    return Extent(
        float(weights.max(initial=0)), float(np.ldexp(digits & -digits, exponents - 53).min(initial=math.inf))
    )


def to_points(values: NDArray[Any], space: Space) -> Floats:
    """Stored rows in float64, filled in and normalised, but not scaled."""
    values = as_stored(values)
    rows = view_rows(values, space)
    points = aligned((rows.size, rows.stride), np.float64)
    scans.copy_points(rows, np.arange(rows.size, dtype=np.int32), points)
    return points[:, : rows.width]


class Distances(NamedTuple):
    squared: Floats
    """For each row; NaN where the label is -1."""
    errors: Floats
    """The weighted sum for each label."""
    total: tuple[float, float]
    """The weighted sum over all rows, as a leading and a trailing part."""


def distances_to(rows: RowView, weights: Floats | None, labels: NDArray[np.int32], padded_centres: Floats) -> Distances:
    squared, errors = np.empty(rows.size), np.zeros(len(padded_centres))
    weights = NO_WEIGHTS if weights is None else weights
    total = scans.measure(rows, weights, labels, padded_centres, squared, errors, *batch_scratch(rows))
    return Distances(squared, errors, total)


def labelled_distances(
    values: NDArray[Any], weights: Floats | None, labels: NDArray[Any], targets: Floats, space: Space
) -> Distances:
    """From each row to `targets[label]`, for any labels."""
    values, labels = as_stored(values), np.require(labels, np.int32, ["C", "W"])
    return distances_to(view_rows(values, space), weights, labels, pad_rows(targets))


def move_between(sums: Sums, values: NDArray[Any], weights: Floats | None, space: Space, new: Any, old: Any) -> None:
    """Add the rows whose `new` label is not -1 to those sums, and take them from the `old` ones that are not -1."""
    values, which = as_stored(values), np.flatnonzero(new >= 0).astype(np.int32)
    rows, new, old = view_rows(values, space), new[which].astype(np.int32), old[which].astype(np.int32)
    add_rows(rows, NO_WEIGHTS if weights is None else weights, which, new, old, sums, points_buffer(rows))


def labelled_sums(
    values: NDArray[Any], weights: Floats | None, labels: NDArray[Any], k: int, space: Space, units: Floats
) -> Sums:
    """Exact sums for any labels below `k`; `add_sums` merges them."""
    sums = zero_sums(k, values.shape[1], units, weights is not None)
    move_between(sums, values, weights, space, labels, np.full(len(labels), -1))
    return sums


def means_of(sums: Sums, space: Space) -> tuple[Floats, Floats]:
    """Each cluster's mean, not normalised and zero if it is empty, and its weight."""
    table, k = space_table(space), len(sums.counts)
    means, masses = np.zeros((k, table.shape[1])), np.empty(k)
    move_centres(sums, table, len(space.factors), False, means.copy(), means, masses)
    return means[:, : len(space.factors)], masses


def add_exactly(parts: Sequence[Sequence[float]]) -> tuple[float, float]:
    """The sum of numbers in two parts, in two parts again."""
    terms = [term for part in parts for term in part]
    leading = math.fsum(terms)
    return leading, math.fsum([*terms, -leading]) if math.isfinite(leading) else 0.0
