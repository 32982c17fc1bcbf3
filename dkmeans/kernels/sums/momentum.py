"""Nesterov's acceleration of Lloyd's algorithm. No multiply-add is fused, so every processor takes the same step."""

from typing import Any

import numpy as np

from dkmeans.kernels.jit import kernel
from dkmeans.kernels.simd.arithmetic import splat
from dkmeans.kernels.simd.lanes import total
from dkmeans.kernels.simd.memory import load, pointer, store
from dkmeans.kernels.space import DOUBLES, FACTOR

_MOMENTUM = 0.8
"""On pictures, tables and mixtures, 0.7 to 0.85 reached in 16 iterations about what plain steps did in 64."""


@kernel
def overshoot(centres: Any, means: Any, last_means: Any, masses: Any, space: Any, cosine: bool, out: Any) -> Any:
    """Write to `out` the means, carried on by a share of their last move. All four are padded alike.

    Says whether the plain step, from `centres` to `means`, goes the way of that move. `space` is a `space_table`.
    """
    stride, onward = means.shape[1], splat(0.0, DOUBLES)
    for j in range(len(means)):
        at, mass, squares = j * stride, pointer(masses, 0)[j], splat(0.0, DOUBLES)
        for f in range(0, stride, DOUBLES):
            mean, factor = load(means, at + f, DOUBLES), load(space, FACTOR * stride + f, DOUBLES)
            move = mean - load(last_means, at + f, DOUBLES)
            onward += move * factor * ((mean - load(centres, at + f, DOUBLES)) * factor) * mass
            beyond = mean + move * _MOMENTUM
            store(out, at + f, beyond)
            squares += beyond * beyond
        length = np.sqrt(total(squares))
        for f in range(0, stride if cosine and length > 0 else 0, DOUBLES):
            store(out, at + f, load(out, at + f, DOUBLES) / length)
    return total(onward) > 0
