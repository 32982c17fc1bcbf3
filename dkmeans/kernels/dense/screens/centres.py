"""Centres, laid out once an iteration for the screen and settle steps.

The screens work on rescaled coordinates, `(point - origin) * stretch`, with the origin amid the centres and their
typical distance from it near 1, where float32 loses least. No result depends on that, only how many rows are certified.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkmeans.kernels import target
from dkmeans.kernels.dense.rows import ORIGIN, STRETCH
from dkmeans.kernels.jit import aligned, helper, kernel, padded
from dkmeans.kernels.simd.arithmetic import convert, greater, magnitude, splat, view
from dkmeans.kernels.simd.byte_products import BYTE_OFFSET
from dkmeans.kernels.simd.lanes import lane, least, total
from dkmeans.kernels.simd.memory import load, pointer, recast, store
from dkmeans.kernels.space import DOUBLES, FACTOR, FILL, SINGLES, squared_distance, stride_of

GROUP = 4
"""Centres that a screen scores at once."""
SETTLE_GROUP = 16
"""Centres that the reference measures at once."""
FAR = 2.0**76
"""The score of padding, and a lower bound on that of a centre over 2^40 from the origin for a row within 2^30."""
BYTE_ROUNDER = 1.5 * 2.0**23
"""Adding this rounds a float32 to a whole number, which is left in its low bits."""

# The rows of `PackedCentres.scalars`. The last three are for the byte screen: see `_quantise`. BIAS is int32.
HALF_SQUARE, LENGTH, STEP, RESIDUAL, BIAS = range(5)
# The rows of `PackedCentres.rescaling32`: (x - SHIFT) * TIMES + REST, where REST makes up for the rounding of SHIFT.
# From UNCHANGED on, three more leave x as it is.
SHIFT, TIMES, REST, UNCHANGED = range(4)


class PackedCentres(NamedTuple):
    columns: NDArray[np.float64]  # Of narrow rows, for the reference: group by column by centre; padding is infinite.
    negated: NDArray[np.float32]  # Minus each rescaled centre.
    quantised: NDArray[np.int8]  # The same in whole numbers of each centre's STEP; empty unless `uses_bytes`.
    scalars: NDArray[np.float32]  # A column for each rescaled centre.
    rescaling: NDArray[np.float64]  # Rows FILL, ORIGIN and STRETCH, and two to work in.
    rescaling32: NDArray[np.float32]
    scale: NDArray[np.float64]  # One value: the power of two that STRETCH is of FACTOR.


def uses_bytes(k: int, width: int) -> bool:
    """Whether the byte screen saves more than quantising the rows and rescoring its candidates cost."""
    # It saves in proportion to k * width, and less with AVX2 alone, where one instruction becomes three.
    pays = k >= 32 and width >= 24 and k * width >= (3_000 if target.BYTE_DOTS else 5_000)
    # Within these limits a dot product of bytes fits in int32, and a tile's scores in 16 MB.
    return target.BYTE_PRODUCTS and pays and width <= 2**15 and k <= 2**16


def empty_packed(k: int, width: int, with_columns: bool = True) -> PackedCentres:
    """Room for up to `k` centres, and after them one that is FAR, to fill a group with."""
    stride, slots = stride_of(width), padded(k + 1, 2 * SETTLE_GROUP)
    return PackedCentres(
        aligned((-(-k // SETTLE_GROUP) * (with_columns and width <= 32), width, SETTLE_GROUP), np.float64),
        aligned((padded(k + 1, GROUP), stride), np.float32),
        aligned((padded(k + 1, GROUP) * uses_bytes(k, width), stride), np.int8),
        aligned((5, slots), np.float32),
        aligned((5, stride), np.float64),
        aligned((2 * UNCHANGED, stride), np.float32),
        np.zeros(1),
    )


@helper
def rounding(terms: int) -> Any:
    """The relative error of a score whose dot product adds `terms` values in a chain; derived in `screen`."""
    return np.float32(1.1 * (terms + 32) * 2.0**-24)


@helper
def _power_of_two(biased_exponent: int) -> Any:
    return lane(view(splat(biased_exponent << 52, 2), np.float64), 0)


@helper
def _choose_rescaling(centres: Any, space: Any, width: int, packed: PackedCentres) -> None:
    k, stride = centres.shape
    rescaling, rescaling32, values = pointer(packed.rescaling, 0), pointer(packed.rescaling32, 0), pointer(centres, 0)
    origin, factors = pointer(rescaling, ORIGIN * stride), pointer(space, FACTOR * stride)
    pivot, mean = pointer(rescaling, (STRETCH + 1) * stride), pointer(rescaling, (STRETCH + 2) * stride)
    # The origin is the mean of the centres within 32 typical distances of a median of three, so no far one drags it.
    for f in range(width):
        a, b, c = values[f], values[k // 2 * stride + f], values[(k - 1) * stride + f]
        pivot[f], mean[f] = max(min(a, b), min(max(a, b), c)), 0.0
    exponents, apart = 0, 0
    for j in range(k):
        square = squared_distance(pointer(values, j * stride), pivot, factors, width)
        exponents += lane(view(splat(square, 2), np.int64), 0) >> 52
        apart += square > 0
    typical = _power_of_two(exponents // max(apart, 1))  # About the geometric mean of the squares.
    near = 0
    for j in range(k):
        if squared_distance(pointer(values, j * stride), pivot, factors, width) <= 1024 * typical:
            near += 1
            for f in range(0, width, DOUBLES):
                store(mean, f, load(mean, f, DOUBLES) + load(values, j * stride + f, DOUBLES))
    for f in range(width):
        mean[f] /= max(near, 1)
    # One over the typical distance, held to 2^400 so that its square stays finite.
    scale = _power_of_two(1023 + min(400, (1023 - exponents // apart) // 2)) if apart else 1.0
    # The buffer's last rescaling stays while it is nearly as good, so that tiles which were packed with it can be kept.
    stays = scale / 4 <= packed.scale[0] <= 4 * scale and 16 * squared_distance(mean, origin, factors, width) <= typical
    scale = packed.scale[0] = packed.scale[0] if stays else scale
    for f in range(width):
        origin[f] = origin[f] if stays else mean[f]
        fill, stretch, high = pointer(space, FILL * stride)[f], factors[f] * scale, np.float32(origin[f])
        rescaling[FILL * stride + f], rescaling[STRETCH * stride + f] = fill, stretch
        rescaling32[SHIFT * stride + f], rescaling32[REST * stride + f] = high, (high - origin[f]) * stretch
        rescaling32[(UNCHANGED + TIMES) * stride + f] = 1
        # A stretch that float32 cannot hold well becomes NaN, which sends every row to the reference.
        rescaling32[TIMES * stride + f] = stretch if 2.0**-120 < stretch < 2.0**120 else math.nan


@helper
def _quantise(negated: Any, quantised: Any, stride: int) -> tuple[Any, Any, Any]:
    """Returns the step, the length of the quantisation error, and what cancels the BYTE_OFFSET of a row."""
    peaks = splat(np.float32(2.0**-60), SINGLES)  # Not zero, which would be divided by.
    for f in range(0, stride, SINGLES):
        peaks = greater(peaks, magnitude(load(negated, f, SINGLES)))
    peak = -least(peaks * -1)
    step, lost, bias = np.float32(peak / 127), splat(0.0, SINGLES), splat(0.0, SINGLES)
    for f in range(0, stride, SINGLES):
        x = load(negated, f, SINGLES)
        rounded = x / step + BYTE_ROUNDER
        store(quantised, f, convert(view(rounded, np.int32), np.int8))
        whole = convert(rounded - BYTE_ROUNDER, np.float64)
        difference = convert(x, np.float64) - whole * step
        lost, bias = lost + difference * difference, bias - whole
    return step, np.sqrt(total(lost)), total(bias) * BYTE_OFFSET


@kernel
def pack_centres(centres: Any, space: Any, width: int, packed: PackedCentres) -> None:
    """Fill `packed` from `centres`, k by stride. `space` is a `space_table`."""
    k, stride = centres.shape
    _choose_rescaling(centres, space, width, packed)
    scalars, slots, columns = pointer(packed.scalars, 0), packed.scalars.shape[1], pointer(packed.columns, 0)
    for j in range(k + -k % SETTLE_GROUP if len(packed.columns) else 0):
        for f in range(width):
            value = pointer(centres, j * stride)[f] if j < k else math.inf
            columns[((j // SETTLE_GROUP) * width + f) * SETTLE_GROUP + j % SETTLE_GROUP] = value
    for j in range(k + 1):
        negated, squares = pointer(packed.negated, j * stride), splat(0.0, DOUBLES)
        for f in range(0, width, DOUBLES):
            origin = load(packed.rescaling, ORIGIN * stride + f, DOUBLES)
            x = origin - load(centres, min(j, k - 1) * stride + f, DOUBLES)
            x *= load(packed.rescaling, STRETCH * stride + f, DOUBLES)
            store(negated, f, convert(x, np.float32))
            squares += x * x
        square = total(squares)
        scalars[HALF_SQUARE * slots + j], scalars[LENGTH * slots + j] = square / 2, np.sqrt(square)
        if not (j < k and square <= 2.0**80):  # See FAR.
            scalars[HALF_SQUARE * slots + j], scalars[LENGTH * slots + j] = FAR, 0
            for f in range(0, width, DOUBLES):
                store(negated, f, splat(np.float32(0), DOUBLES))
        if len(packed.quantised):
            step, residual, bias = _quantise(negated, pointer(packed.quantised, j * stride), stride)
            scalars[STEP * slots + j], scalars[RESIDUAL * slots + j] = step, residual
            recast(scalars, np.int32)[BIAS * slots + j] = bias
