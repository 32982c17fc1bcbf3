"""Sums with no rounding, so that no mean, variance or inertia depends on how the rows were cut into blocks."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from dkmeans.blocks.sparse_centres import zero_points
from dkmeans.blocks.sparse_rows import SparseRows
from dkmeans.kernels.space import space_table
from dkmeans.kernels.sparse.means import sparse_means
from dkmeans.kernels.sparse.sums import SparseSums, add_sparse_sums
from dkmeans.kernels.sums.limbs import Sums, add_dense_sums, limb_units
from dkmeans.kernels.sums.means import move_centres
from dkmeans.model import Floats, Space

AnySums: TypeAlias = Sums | SparseSums
"""Each cluster's exact sums, as the kind of block that they come from keeps them."""


class Extent(NamedTuple):
    """The bits that some values span: the largest magnitude, and a number no greater than the lowest bit set."""

    largest: float
    finest: float

    @classmethod
    def of(cls, weights: Floats) -> "Extent":
        fractions, exponents = np.frexp(weights[weights > 0])
        digits = np.ldexp(fractions, 53).astype(np.int64)
        lowest_bits = np.ldexp(digits & -digits, exponents - 53)
        return cls(float(weights.max(initial=0)), float(lowest_bits.min(initial=math.inf)))

    def times(self, other: "Extent") -> "Extent":
        """Of the products' exact values, and so of their roundings."""
        return Extent(self.largest * other.largest, _power_below(self.finest) * _power_below(other.finest))

    def including(self, other: "Extent") -> "Extent":
        return Extent(max(self.largest, other.largest), min(self.finest, other.finest))


ONE = Extent(1.0, 1.0)
UNIT_VECTORS = Extent(1.0, 2.0**-62)
"""Normalised rows are rounded already, so a grid far below their precision serves."""


def _power_below(value: float) -> float:
    return math.ldexp(0.5, math.frexp(value)[1]) if 0 < value < math.inf else value and 1.0


def units_for(points: Extent, weights: Extent | None, rows: int) -> Floats:
    """The units of limbs in which sums of weighted points, and of the weights, are exact."""
    return limb_units(*(points if weights is None else points.including(ONE).times(weights)), rows)


def add_sums(parts: Sequence[Any]) -> AnySums:
    """Of parts that are all of one kind."""
    if not isinstance(parts[0], SparseSums):
        return add_dense_sums(parts)
    half = len(parts) // 2
    return add_sparse_sums(add_sums(parts[:half]), add_sums(parts[half:])) if half else parts[0]  # type: ignore[arg-type]


def means_of(sums: AnySums, space: Space) -> tuple[Floats, Floats]:
    """Each cluster's mean, not normalised and zero if it is empty, and its weight."""
    means, masses = held_means_of(sums, space)
    return means.to_dense() if isinstance(means, SparseRows) else means, masses


def held_means_of(sums: AnySums, space: Space) -> tuple[Any, Floats]:
    """The same, but the means of sparse sums are `SparseRows`."""
    if isinstance(sums, SparseSums):
        points, weights = sparse_means(sums, len(space.factors), False, zero_points(len(sums.counts)))
        return SparseRows(*points, len(space.factors)), weights
    table, k = space_table(space), len(sums.counts)
    means, masses = np.zeros((k, table.shape[1])), np.empty(k + table.shape[1])
    if not (sums.limbs.flags.writeable and sums.counts.flags.writeable and sums.units.flags.writeable):
        sums = sums.copy()._replace(units=sums.units.copy())  # Kernels would compile again for read-only arrays.
    move_centres(sums, table, len(space.factors), False, means, means, masses)
    return means[:, : len(space.factors)], masses[:k]


def add_totals(totals: Sequence[Sequence[float]]) -> tuple[float, float]:
    """The sum of numbers that each have a leading and a trailing part, in two parts again."""
    terms = [term for total in totals for term in total]
    leading = math.fsum(terms)
    return leading, math.fsum([*terms, -leading]) if math.isfinite(leading) else 0.0


class Exact(NamedTuple):
    """A row of numbers, each a whole multiple of `2 ** exponent`."""

    exponent: int
    multiples: list[int]

    @classmethod
    def of(cls, sums: Sums) -> "Exact":
        """Every lane of the first cluster's sums."""
        exponents = np.frexp(sums.units)[1] - 1
        multiples = sums.limbs[0].astype(object) << (exponents - exponents[-1]).astype(object)[:, None]
        return cls(int(exponents[-1]), multiples.sum(axis=1).ravel().tolist())

    @classmethod
    def add(cls, parts: Sequence["Exact"]) -> "Exact":
        lowest = min(part.exponent for part in parts)
        shifted = [np.array(part.multiples, object) << (part.exponent - lowest) for part in parts]
        return cls(lowest, np.sum(shifted, axis=0).tolist())

    def fractions(self) -> list[Fraction]:
        return [multiple * Fraction(2) ** self.exponent for multiple in self.multiples]


class Moments(NamedTuple):
    sums: Exact
    """Of w x for each column, and last of w."""
    squares: Exact
    """Of w x^2."""

    def variances(self) -> Floats:
        """Each is rounded once. The sums' exponent cancels, but for its difference from that of the squares."""
        (*sums, weight), rise = self.sums.multiples, self.squares.exponent - self.sums.exponent
        up, down = max(rise, 0), max(-rise, 0)
        pairs, divisor = zip(sums, self.squares.multiples, strict=False), weight * weight << down
        return np.array(
            [max(0, (square * weight << up) - (total * total << down)) / divisor for total, square in pairs]
        )
