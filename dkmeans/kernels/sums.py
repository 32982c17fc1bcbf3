"""Sums that do not depend on order: each value is cut into limbs on a fixed grid, and limbs add as integers.

The grid reaches from the largest magnitude down to the lowest bit set in any value, so nothing is rounded away.
A row can then be subtracted again, and chunking, workers and caching cannot change a bit of a mean.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkmeans.kernels.jit import aligned, helper, kernel
from dkmeans.kernels.rows import DOUBLES, FACTOR, Rows, read_points
from dkmeans.kernels.simd import convert, fused_multiply_add, lane, load, pointer, splat, store, total, view

_ROUNDER = 1.5 * 2.0**52
"""Adding this many units rounds a value to whole units, and leaves their number in the low bits of the sum."""


class Sums(NamedTuple):
    limbs: NDArray[np.int64]
    """Cluster by vector of columns by limb by lane. With weights, one more vector holds the weight."""
    counts: NDArray[np.int64]
    units: NDArray[np.float64]
    """What 1 is worth in each limb, largest first."""
    weighted: bool

    def copy(self) -> "Sums":
        return self._replace(limbs=self.limbs.copy(), counts=self.counts.copy())


def add_sums(parts: Sequence[Sums]) -> Sums:
    if len(parts) == 1:
        return parts[0]
    first, second, *others = parts
    limbs, counts = first.limbs + second.limbs, first.counts + second.counts
    for part in others:
        limbs += part.limbs
        counts += part.counts
    return Sums(limbs, counts, first.units, first.weighted)


def grid(largest: float, finest: float, rows: int) -> NDArray[np.float64]:
    """The limbs' units for `rows` multiples of the power of two `finest`, none above `largest`."""
    width = min(50, 62 - rows.bit_length())
    top = math.frexp(largest)[1]
    bottom = max(math.frexp(finest)[1] - 1, -1074) if 0 < finest < math.inf else -1074 if largest else top - 1
    count = max(1, -((bottom - top) // width))
    return np.ldexp(1.0, np.maximum(top - width * np.arange(1, count + 1), -1074))


def sums_shape(k: int, width: int, limbs: int, weighted: bool) -> tuple[int, ...]:
    return k, -(-width // DOUBLES) + weighted, limbs, DOUBLES


def zero_sums(k: int, width: int, units: NDArray[np.float64], weighted: bool) -> Sums:
    return Sums(aligned(sums_shape(k, width, len(units), weighted), np.int64), np.zeros(k, np.int64), units, weighted)


def points_scratch(rows: Rows) -> NDArray[np.float64]:
    """Room for as many points as stay in the first-level cache, or for a few wide ones in the second."""
    return aligned((max(1, min(64, max(2048 // rows.stride, min(8, 2**15 // rows.stride)))), rows.stride), np.float64)


@helper
def add_with_error(a: Any, b: Any) -> tuple[Any, Any]:
    """The rounded sum, and exactly what rounding took from it."""
    rounded = a + b
    taken = rounded - a
    return rounded, (a - (rounded - taken)) + (b - taken)


@helper
def product_error(a: Any, b: Any) -> Any:
    """Exactly what rounding takes from `a * b`."""
    return fused_multiply_add(a, b, a * b * -1)


@helper
def _cut(value: Any, unit: float) -> tuple[Any, Any]:
    """The nearest whole number of units, and what is left."""
    rounder = splat(_ROUNDER * unit, DOUBLES)
    rounded = value + rounder
    return view(rounded, np.int64) - view(rounder, np.int64), value - (rounded - rounder)


@helper
def _transfer_limb(value: Any, limbs: Any, unit: float, to: int, away: int) -> Any:
    whole, rest = _cut(value, unit)
    store(limbs, to, load(limbs, to, DOUBLES) + whole)
    if away >= 0:
        store(limbs, away, load(limbs, away, DOUBLES) - whole)
    return rest


@helper
def transfer(value: Any, limbs: Any, units: Any, count: int, to: int, away: int) -> None:
    """Add a vector to the limbs at `to`, and take it from those at `away` unless that is negative."""
    if count == 2:  # The usual number, for which a loop would cost as much as the work.
        _transfer_limb(_transfer_limb(value, limbs, units[0], to, away), pointer(limbs, DOUBLES), units[1], to, away)
        return
    for limb in range(count):
        value = _transfer_limb(value, pointer(limbs, limb * DOUBLES), units[limb], to, away)


@helper
def move_rows(rows: Rows, weights: Any, which: Any, new: Any, old: Any, count: int, sums: Sums, points: Any) -> None:
    """Move rows from their `old` cluster, or from none if that is -1, to their `new` one."""
    limbs, counts, units, depth = (
        pointer(sums.limbs, 0),
        pointer(sums.counts, 0),
        pointer(sums.units, 0),
        len(sums.units),
    )
    pitch = sums.limbs.shape[1] * depth * DOUBLES
    for first in range(0, count, len(points)):
        last = min(count, first + len(points))
        read_points(rows, pointer(which, first), last - first, pointer(points, 0))
        for r in range(first, last):
            point, to, away = pointer(points, (r - first) * rows.stride), new[r] * pitch, old[r] * pitch
            if not sums.weighted:
                for f in range(0, rows.width, DOUBLES):
                    transfer(load(point, f, DOUBLES), limbs, units, depth, to + f * depth, away + f * depth)
            for f in range(0, pitch // depth if sums.weighted else 0, DOUBLES):
                x, weight = load(point, f, DOUBLES) if f < rows.width else splat(1.0, DOUBLES), weights[which[r]]
                for part in range(2):
                    term = product_error(x, weight) if part else x * weight
                    transfer(term, limbs, units, depth, to + f * depth, away + f * depth)
            counts[new[r]] += 1
            if away >= 0:
                counts[old[r]] -= 1


@helper
def _value(sums: Sums, at: int) -> tuple[Any, Any]:
    """The sum in two parts, which together are good to about 100 bits."""
    high = low = splat(0.0, DOUBLES)
    for half in range(2 * len(sums.units) - 1, -1, -1):
        limb = load(sums.limbs, at + (half >> 1) * DOUBLES, DOUBLES)
        term = convert(limb & (1023 if half & 1 else -1024), np.float64) * pointer(sums.units, 0)[half >> 1]
        high, lost = add_with_error(high, term)
        low += lost
    return add_with_error(high, low)  # type: ignore[no-any-return]


@helper
def squared_distance(a: Any, b: Any, factors: Any, width: int) -> Any:
    """Between padded points. The order of the sum is fixed, but is not the reference's."""
    squares = splat(0.0, DOUBLES)
    for f in range(0, width, DOUBLES):
        difference = (load(a, f, DOUBLES) - load(b, f, DOUBLES)) * load(factors, f, DOUBLES)
        squares += difference * difference
    return total(squares)


@kernel
def move_centres(
    sums: Sums, space: Any, width: int, cosine: bool, centres: Any, means: Any, masses: Any
) -> tuple[float, int]:
    """Write each cluster's mean and weight, and return the summed squared shift and how many, being empty, stay."""
    stride, depth = centres.shape[1], len(sums.units)
    pitch, shift, empty = sums.limbs.shape[1] * depth * DOUBLES, 0.0, 0
    for j in range(len(centres)):
        centre, mean, count = pointer(centres, j * stride), pointer(means, j * stride), sums.counts[j]
        mass, mass_rest = float(count), 0.0
        if sums.weighted:
            parts = _value(sums, (j + 1) * pitch - depth * DOUBLES)
            mass, mass_rest = lane(parts[0], 0), lane(parts[1], 0)
        masses[j], squares = mass, splat(0.0, DOUBLES)
        for f in range(0, width, DOUBLES):
            high, low = _value(sums, j * pitch + f * depth)
            # Undo the rounding of the sums, so that the mean of equal rows is that row.
            x = high / mass
            x += (fused_multiply_add(x, -mass, high) + (low - x * mass_rest)) / mass
            store(mean, f, x)
            squares += x * x
        length = np.sqrt(total(squares)) if cosine else 1.0
        for f in range(0, width, DOUBLES):
            store(mean, f, load(mean, f, DOUBLES) / length if mass > 0 and length > 0 else load(centre, f, DOUBLES))
        shift += squared_distance(mean, centre, pointer(space, FACTOR * stride), width)
        empty += not mass > 0
    return shift, empty
