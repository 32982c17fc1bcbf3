"""From exact sums to means: the update step of Lloyd's algorithm."""

from typing import Any

import numpy as np

from dkmeans.kernels.jit import helper, kernel
from dkmeans.kernels.simd.arithmetic import convert, fused_multiply_add, splat
from dkmeans.kernels.simd.lanes import lane, total
from dkmeans.kernels.simd.memory import load, pointer, store
from dkmeans.kernels.space import DOUBLES, FACTOR, squared_distance
from dkmeans.kernels.sums.limbs import Sums, add_with_error


@helper
def _value(sums: Sums, at: int) -> tuple[Any, Any]:
    """The sum in two parts, which together are good to about 100 bits."""
    high = low = splat(0.0, DOUBLES)
    # Smallest first, and each limb in two parts that float64 holds exactly: its low 10 bits, and the other 53.
    for half in range(2 * len(sums.units) - 1, -1, -1):
        limb = load(sums.limbs, at + (half >> 1) * DOUBLES, DOUBLES)
        term = convert(limb & (1023 if half & 1 else -1024), np.float64) * pointer(sums.units, 0)[half >> 1]
        high, lost = add_with_error(high, term)
        low += lost
    return add_with_error(high, low)  # type: ignore[no-any-return]


@helper
def mass_at(sums: Sums, at: int) -> tuple[float, float]:
    """The weight whose limbs begin at `at`, in two parts."""
    high, low = _value(sums, at)
    return lane(high, 0), lane(low, 0)


@helper
def mean_at(sums: Sums, at: int, mass: float, mass_rest: float) -> Any:
    """Of the vector of columns whose limbs begin at `at`."""
    high, low = _value(sums, at)
    # Undo the rounding of the sums, so that the mean of equal rows is that row.
    x = high / mass
    return x + (fused_multiply_add(x, -mass, high) + (low - x * mass_rest)) / mass


@kernel
def move_centres(sums: Sums, space: Any, width: int, cosine: bool, centres: Any, means: Any, masses: Any) -> Any:
    """Write `means`, which is padded like `centres` and may be the same array, and each cluster's weight in `masses`.

    With no rows in `means`, it only measures. An empty cluster keeps its centre. `masses` has a padded row to spare.
    Returns the summed squared shift, the same sum weighted by mass, and the number of empty clusters.
    """
    stride, depth = centres.shape[1], len(sums.units)
    pitch, mean = sums.limbs.shape[1] * depth * DOUBLES, pointer(masses, len(centres))
    shift, gain, empty = 0.0, 0.0, 0
    for j in range(len(centres)):
        centre, count = pointer(centres, j * stride), sums.counts[j]
        mass, mass_rest = float(count), 0.0
        if sums.weighted:
            mass, mass_rest = mass_at(sums, (j + 1) * pitch - depth * DOUBLES)
        masses[j], squares = mass, splat(0.0, DOUBLES)
        for f in range(0, width, DOUBLES):
            x = mean_at(sums, j * pitch + f * depth, mass, mass_rest)
            store(mean, f, x)
            squares += x * x
        length = np.sqrt(total(squares)) if cosine else 1.0
        for f in range(0, width, DOUBLES):
            store(mean, f, load(mean, f, DOUBLES) / length if mass > 0 and length > 0 else load(centre, f, DOUBLES))
        moved = squared_distance(mean, centre, pointer(space, FACTOR * stride), width)
        shift, gain, empty = shift + moved, gain + moved * mass, empty + (not mass > 0)
        for f in range(0, width if len(means) else 0, DOUBLES):
            store(means, j * stride + f, load(mean, f, DOUBLES))
    return shift, gain, empty
