"""Sums that do not depend on order: each value is cut into limbs on a fixed grid, and limbs add as integers.

The grid reaches from the largest magnitude down to the lowest bit set in any value, so nothing is rounded away.
A row can then be subtracted again, and chunking, workers and caching cannot change a bit of a mean.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkmeans.kernels.jit import aligned, helper
from dkmeans.kernels.simd.arithmetic import fused_multiply_add, lesser, magnitude, splat, view
from dkmeans.kernels.simd.lanes import lane, where
from dkmeans.kernels.simd.memory import load, pointer, store
from dkmeans.kernels.space import DOUBLES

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


def add_dense_sums(parts: Sequence[Sums]) -> Sums:
    if len(parts) == 1:
        return parts[0]
    first, second, *others = parts
    limbs, counts = first.limbs + second.limbs, first.counts + second.counts
    for part in others:
        limbs += part.limbs
        counts += part.counts
    return Sums(limbs, counts, first.units, first.weighted)


def limb_units(largest: float, finest: float, rows: int) -> NDArray[np.float64]:
    """The limbs' units for `rows` multiples of the power of two `finest`, none above `largest`."""
    width = min(50, 62 - rows.bit_length())  # Bits in a limb: _ROUNDER can cut it, and `rows` of them fit int64.
    top = math.frexp(largest)[1]  # Exponents; -1074 is that of the least float64.
    bottom = max(math.frexp(finest)[1] - 1, -1074) if 0 < finest < math.inf else -1074 if largest else top - 1
    count = max(1, -((bottom - top) // width))
    return np.array([math.ldexp(1.0, max(top - width * limb, -1074)) for limb in range(1, count + 1)])


def sums_shape(k: int, width: int, limbs: int, weighted: bool) -> tuple[int, ...]:
    return k, -(-width // DOUBLES) + weighted, limbs, DOUBLES


def zero_sums(k: int, width: int, units: NDArray[np.float64], weighted: bool) -> Sums:
    return Sums(aligned(sums_shape(k, width, len(units), weighted), np.int64), np.zeros(k, np.int64), units, weighted)


@helper
def finer(finest: Any, x: Any) -> Any:
    """Lower each lane of `finest` to at most the lowest bit that is set in that of `x`, if any is."""
    size = magnitude(x)
    pattern = view(size, np.int64)
    # Clearing the lowest bit takes that bit off, or from a power of two at least half of it.
    return lesser(where(x != 0, size - view(pattern & (pattern - 1), np.float64), math.inf), finest)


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
def scalar_product_error(a: float, b: float) -> Any:
    return lane(product_error(splat(a, 1), b), 0)


@helper
def _cut(value: Any, rounder: Any) -> tuple[Any, Any]:
    """The nearest whole number of units, and what is left. `rounder` is a vector of `_ROUNDER` units."""
    rounded = value + rounder
    return view(rounded, np.int64) - view(rounder, np.int64), value - (rounded - rounder)


@helper
def add_product(a: float, b: float, may_round: bool, sign: int, limbs: Any, step: int, units: Any, count: int) -> None:
    """Add `sign` times one exact product to `count` limbs that lie `step` apart."""
    for part in range(1 + may_round):  # The rounded product, then what rounding lost.
        value = splat(scalar_product_error(a, b) if part else a * b, 1)
        for limb in range(count):
            whole, value = _cut(value, splat(_ROUNDER * units[limb], 1))
            limbs[limb * step] += sign * lane(whole, 0)


@helper
def grid_of(units: Any) -> Any:
    """For `transfer`. The first two limbs, which are usually all, get their rounders here, outside any loop."""
    first, second = _ROUNDER * units[0], _ROUNDER * units[min(1, len(units) - 1)]
    return splat(first, DOUBLES), splat(second, DOUBLES), pointer(units, 0), len(units)


@helper
def _transfer_limb(value: Any, rounder: Any, limbs: Any, to: int, away: int) -> Any:
    """Transfer the nearest whole number of units, and return what is left of `value`."""
    whole, rest = _cut(value, rounder)
    store(limbs, to, load(limbs, to, DOUBLES) + whole)
    if away >= 0:
        store(limbs, away, load(limbs, away, DOUBLES) - whole)
    return rest


@helper
def transfer(value: Any, grid: Any, limbs: Any, to: int, away: int) -> None:
    """Add a vector to the limbs at `to`, and take it from those at `away` unless that is negative."""
    first, second, units, count = grid
    value = _transfer_limb(value, first, limbs, to, away)
    if count > 1:
        value = _transfer_limb(value, second, pointer(limbs, DOUBLES), to, away)
        for limb in range(2, count):
            rounder = splat(_ROUNDER * units[limb], DOUBLES)
            value = _transfer_limb(value, rounder, pointer(limbs, limb * DOUBLES), to, away)
