"""Running means: the update step of `partial_fit`, in one visit to each centre."""

from typing import Any

import numpy as np

from dkmeans.kernels.jit import kernel
from dkmeans.kernels.simd.arithmetic import splat
from dkmeans.kernels.simd.lanes import total
from dkmeans.kernels.simd.memory import load_first, pointer, store_first
from dkmeans.kernels.space import DOUBLES


@kernel
def pool_means(old: Any, shares: Any, factors: Any, cosine: bool, means: Any, lengths: Any, moves: Any) -> None:
    """Turn a batch's `means`, which have these `shares` of their clusters' weights, into the new centres.

    A cluster's mean is its centre times its length, which is 1 except under cosine; `lengths` are brought up to date.
    `moves` get each centre's squared movement. No array is padded.
    """
    width = old.shape[1]
    for j in range(len(old)):
        centre, mean, share = pointer(old, j * width), pointer(means, j * width), shares[j]
        squares = steps = splat(0.0, DOUBLES)
        for f in range(0, width if share < 1 or cosine else 0, DOUBLES):
            x, before = load_first(mean, f, width - f, DOUBLES), load_first(centre, f, width - f, DOUBLES) * lengths[j]
            if share < 1:  # A first mean keeps no trace of a start that lay far away.
                x = before + (x - before) * share
            store_first(mean, f, width - f, x)
            squares += x * x
        if cosine and share > 0:
            lengths[j] = np.sqrt(total(squares))
        for f in range(0, width, DOUBLES):
            x, before = load_first(mean, f, width - f, DOUBLES), load_first(centre, f, width - f, DOUBLES)
            if cosine:
                x = x / lengths[j] if share > 0 and lengths[j] > 0 else before
                store_first(mean, f, width - f, x)
            step = (x - before) * load_first(factors, f, width - f, DOUBLES)
            steps += step * step
        moves[j] = total(steps)
