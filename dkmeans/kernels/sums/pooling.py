"""Running means: the kernels that only `partial_fit` needs, to scan a batch and to pool its means with the centres."""

import math
from typing import Any

import numpy as np

from dkmeans.kernels.jit import helper, kernel
from dkmeans.kernels.simd.arithmetic import convert, greater, lesser, magnitude, splat
from dkmeans.kernels.simd.lanes import least, total
from dkmeans.kernels.simd.memory import load, load_first, pointer, store_first
from dkmeans.kernels.space import DOUBLES, SINGLES
from dkmeans.kernels.sums.limbs import finer


@helper
def _widen(largest: Any, finest: Any, stored: Any) -> tuple[Any, Any]:
    x = convert(stored, np.float64)
    return greater(lesser(magnitude(x), math.inf), largest), finer(finest, x)


@kernel
def scan_extent(values: Any) -> tuple[float, float]:
    """Of a flat array: the largest magnitude, which a NaN makes infinite, and at most the lowest bit that is set."""
    largest, finest, whole = splat(0.0, SINGLES), splat(math.inf, SINGLES), len(values) & -SINGLES
    for at in range(0, whole, SINGLES):
        largest, finest = _widen(largest, finest, load(values, at, SINGLES))
    largest, finest = _widen(largest, finest, load_first(values, whole, len(values) - whole, SINGLES))
    return -least(largest * -1), least(finest)


@kernel
def pool_means(
    old: Any, added: Any, factors: Any, cosine: bool, means: Any, masses: Any, lengths: Any
) -> tuple[float, float]:
    """Turn a batch's `means`, which have the weights `added`, into the new centres. No array is padded.

    A cluster's mean is its centre times its length, which is 1 except under cosine. `masses` include the batch, and
    `lengths` are brought up to date. Returns the summed squared movement of the centres, and what that takes off their
    rows' inertia.
    """
    width, shift, gain = old.shape[1], 0.0, 0.0
    for j in range(len(old)):
        centre, mean, length = pointer(old, j * width), pointer(means, j * width), lengths[j]
        share, squares = added[j] / masses[j] if masses[j] > 0 else 0.0, splat(0.0, DOUBLES)
        for f in range(0, width, DOUBLES):
            x, before = load_first(mean, f, width - f, DOUBLES), load_first(centre, f, width - f, DOUBLES) * length
            if share < 1:  # A first mean keeps no trace of a start that lay far away.
                x = before + (x - before) * share
            store_first(mean, f, width - f, x)
            term = x if cosine else (x - before) * load_first(factors, f, width - f, DOUBLES)
            squares += term * term
        if cosine:  # The squares were those of the mean's length. The centre is its direction.
            length = lengths[j] = np.sqrt(total(squares)) if share > 0 else length
            squares = splat(0.0, DOUBLES)
            for f in range(0, width, DOUBLES):
                x, before = load_first(mean, f, width - f, DOUBLES), load_first(centre, f, width - f, DOUBLES)
                x = x / length if share > 0 and length > 0 else before
                store_first(mean, f, width - f, x)
                step = (x - before) * load_first(factors, f, width - f, DOUBLES)
                squares += step * step
        shift, gain = shift + total(squares), gain + total(squares) * masses[j] * length
    return shift, gain
