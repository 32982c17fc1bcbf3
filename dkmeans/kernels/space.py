"""Points and centres as kernels hold them: float64 rows of `width` columns, padded with zeros to `stride`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkmeans.kernels.jit import aligned, helper, padded
from dkmeans.kernels.simd.arithmetic import multiply_add, splat
from dkmeans.kernels.simd.lanes import total
from dkmeans.kernels.simd.memory import load
from dkmeans.model import Space

SINGLES = 16
"""Lanes in a float32 vector."""
DOUBLES = 8
"""Lanes in a float64 vector."""
FILL, FACTOR = range(2)
"""The rows of `space_table`: what stands for a missing value, and what a column's differences are multiplied by."""


def stride_of(width: int) -> int:
    return padded(width, SINGLES)


def pad_rows(values: NDArray[Any]) -> NDArray[np.float64]:
    result = aligned((len(values), stride_of(values.shape[1])), np.float64)
    result[:, : values.shape[1]] = values
    return result


def as_padded(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """`pad_rows` that makes no copy of a large array which needs no padding."""
    is_ready = values.nbytes > 2**20 and not values.shape[1] % SINGLES and values.flags.c_contiguous
    return values if is_ready and values.flags.writeable and values.dtype == np.float64 else pad_rows(values)


def space_table(space: Space) -> NDArray[np.float64]:
    table = np.zeros((2, stride_of(len(space.factors))))
    table[FILL, : len(space.fill)], table[FACTOR, : len(space.factors)] = space.fill, space.factors
    return table


@helper
def normaliser(square: float) -> Any:
    """What makes a row of this squared length a unit vector; NaN if it is zero, or too long or short to square."""
    return 1 / np.sqrt(square) if 2.0**-900 < square < 2.0**900 else np.nan


@helper
def add_square(squares: Any, difference: Any) -> Any:
    return multiply_add(difference, difference, squares)


@helper
def squared_distance(a: Any, b: Any, factors: Any, width: int) -> Any:
    """Between padded points. The order of the sum is fixed, but is not the reference's."""
    squares = splat(0.0, DOUBLES)
    for f in range(0, width, DOUBLES):
        difference = (load(a, f, DOUBLES) - load(b, f, DOUBLES)) * load(factors, f, DOUBLES)
        squares += difference * difference
    return total(squares)
