"""Centres, laid out for the screens.

The screens work in a frame: `(point - origin) * stretch`, with the origin amid the centres and their typical
distance from it near 1. No result depends on the frame, only how many rows the screens can certify.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkmeans.kernels import target
from dkmeans.kernels.jit import aligned, helper, kernel, padded
from dkmeans.kernels.simd.operations import (
    convert,
    greater,
    lane,
    least,
    load,
    magnitude,
    pointer,
    splat,
    store,
    total,
    view,
)
from dkmeans.kernels.space import DOUBLES, FACTOR, FILL, ORIGIN, REST, SINGLES, STRETCH, squared_distance, stride_of

GROUP = 4
"""Centres that a screen scores at once."""
SETTLED = 16
"""Centres that the reference measures at once."""
FAR = 2.0**76
"""The score of padding, and a lower bound on that of a centre over 2^40 from the origin for a row within 2^30."""
BYTE_ROUNDER = 1.5 * 2.0**23

# The rows of `PackedCentres.facts`.
HALF_SQUARE, LENGTH, STEP, BLUR, BIAS = range(5)


class PackedCentres(NamedTuple):
    columns: NDArray[np.float64]
    """The centres for the reference: group by column by centre."""
    negated: NDArray[np.float32]
    """Minus each centre, in the frame."""
    octets: NDArray[np.int8]
    """The same as whole numbers of each centre's STEP. It is empty where the byte screen would not pay."""
    facts: NDArray[np.float32]
    frame: NDArray[np.float64]
    rough_frame: NDArray[np.float32]
    scale: NDArray[np.float64]
    """One value: the power of two that STRETCH is of FACTOR."""


def uses_bytes(k: int, width: int) -> bool:
    """Whether the byte screen saves more than rounding the rows and checking its candidates cost."""
    pays = k >= 32 and width >= 24 and k * width >= (3_000 if target.VNNI else 12_000)
    return target.AVX2 and pays and width <= 2**15 and k <= 2**16


def empty_packed(k: int, width: int) -> PackedCentres:
    """Room for up to `k` centres, and after them one that is FAR, to fill a group with."""
    stride, slots = stride_of(width), padded(k + 1, 2 * SETTLED)
    return PackedCentres(
        aligned((-(-k // SETTLED), width, SETTLED), np.float64),
        aligned((padded(k + 1, GROUP), stride), np.float32),
        aligned((padded(k + 1, GROUP) * uses_bytes(k, width), stride), np.int8),
        aligned((5, slots), np.float32),
        aligned((5, stride), np.float64),
        aligned((5, stride), np.float32),
        np.ones(1),
    )


@helper
def rounding(terms: int) -> Any:
    """The relative error of a score whose dot product adds `terms` values in a chain; derived in `screen`."""
    return np.float32(1.1 * (terms + 32) * 2.0**-24)


@helper
def _power_of_two(biased_exponent: int) -> Any:
    return lane(view(splat(biased_exponent << 52, 2), np.float64), 0)


@helper
def _choose_frame(centres: Any, space: Any, width: int, packed: PackedCentres) -> None:
    k, stride = centres.shape
    frame, rough, values = pointer(packed.frame, 0), pointer(packed.rough_frame, 0), pointer(centres, 0)
    origin, pivot, factors = (
        pointer(frame, ORIGIN * stride),
        pointer(frame, REST * stride),
        pointer(space, FACTOR * stride),
    )
    # The mean of the centres that are not far from a median of three: one far centre must not drag the origin.
    for f in range(width):
        a, b, c = values[f], values[k // 2 * stride + f], values[(k - 1) * stride + f]
        pivot[f], origin[f] = max(min(a, b), min(max(a, b), c)), 0.0
    exponents, apart = 0, 0
    for j in range(k):
        square = squared_distance(pointer(values, j * stride), pivot, factors, width)
        exponents += lane(view(splat(square, 2), np.int64), 0) >> 52
        apart += square > 0
    typical = _power_of_two(exponents // max(apart, 1))
    near = 0
    for j in range(k):
        if squared_distance(pointer(values, j * stride), pivot, factors, width) <= 1024 * typical:
            near += 1
            for f in range(0, width, DOUBLES):
                store(origin, f, load(origin, f, DOUBLES) + load(values, j * stride + f, DOUBLES))
    scale = _power_of_two(1023 + min(400, (1023 - exponents // apart) // 2)) if apart else 1.0
    packed.scale[0] = scale
    for f in range(width):
        origin[f] /= max(near, 1)
        fill, stretch, high = pointer(space, FILL * stride)[f], factors[f] * scale, np.float32(origin[f])
        frame[FILL * stride + f], frame[STRETCH * stride + f] = fill, stretch
        rough[FILL * stride + f], rough[ORIGIN * stride + f] = (fill - origin[f]) * stretch, high
        rough[REST * stride + f] = (high - origin[f]) * stretch
        # A stretch that float32 cannot hold well becomes NaN, which sends every row to the reference.
        rough[STRETCH * stride + f] = stretch if 2.0**-120 < stretch < 2.0**120 else math.nan


@helper
def _round_to_bytes(negated: Any, octets: Any, stride: int) -> tuple[Any, Any, Any]:
    """Returns the step, a bound on the length of what rounding lost, and minus the sum of the bytes."""
    peaks = splat(np.float32(2.0**-60), SINGLES)
    for f in range(0, stride, SINGLES):
        peaks = greater(peaks, magnitude(load(negated, f, SINGLES)))
    peak = -least(peaks * -1)
    step, lost, bias = np.float32(peak / 127), splat(0.0, SINGLES), splat(0.0, SINGLES)
    for f in range(0, stride, SINGLES):
        x = load(negated, f, SINGLES)
        rounded = x / step + BYTE_ROUNDER
        store(octets, f, convert(view(rounded, np.int32), np.int8))
        whole = convert(rounded - BYTE_ROUNDER, np.float64)
        difference = convert(x, np.float64) - whole * step
        lost, bias = lost + difference * difference, bias - whole
    return step, np.sqrt(total(lost)), total(bias)


@kernel
def pack_centres(centres: Any, space: Any, width: int, packed: PackedCentres) -> None:
    """Fill `packed` from padded centres."""
    k, stride = centres.shape
    _choose_frame(centres, space, width, packed)
    facts, slots, columns = pointer(packed.facts, 0), packed.facts.shape[1], pointer(packed.columns, 0)
    for j in range(k + -k % SETTLED):
        for f in range(width):
            value = pointer(centres, j * stride)[f] if j < k else math.inf
            columns[((j // SETTLED) * width + f) * SETTLED + j % SETTLED] = value
    for j in range(k + 1):
        negated, squares = pointer(packed.negated, j * stride), splat(0.0, DOUBLES)
        for f in range(0, width, DOUBLES):
            x = load(packed.frame, ORIGIN * stride + f, DOUBLES) - load(centres, min(j, k - 1) * stride + f, DOUBLES)
            x *= load(packed.frame, STRETCH * stride + f, DOUBLES)
            store(negated, f, convert(x, np.float32))
            squares += x * x
        square = total(squares)
        facts[HALF_SQUARE * slots + j], facts[LENGTH * slots + j] = square / 2, np.sqrt(square)
        if not (j < k and square <= 2.0**80):
            facts[HALF_SQUARE * slots + j], facts[LENGTH * slots + j] = FAR, 0
            for f in range(0, width, DOUBLES):
                store(negated, f, splat(np.float32(0), DOUBLES))
        if len(packed.octets):
            step, blur, bias = _round_to_bytes(negated, pointer(packed.octets, j * stride), stride)
            facts[STEP * slots + j], facts[BLUR * slots + j], facts[BIAS * slots + j] = step, blur, bias
