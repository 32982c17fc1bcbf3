"""Points and centres as kernels hold them: float64 rows, padded with zeros to whole vectors."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkmeans.kernels.jit import aligned, helper, padded
from dkmeans.kernels.simd.operations import load, splat, total
from dkmeans.model import Space

SINGLES = 16
"""Lanes in a float32 vector."""
DOUBLES = 8
"""Lanes in a float64 vector."""
# The rows of a frame. `RowView.space` has the first two. The float32 copy of a frame has FILL already staged,
# and in REST what rounding took from ORIGIN.
FILL, FACTOR, ORIGIN, STRETCH, REST = range(5)


def stride_of(width: int) -> int:
    return padded(width, SINGLES)


def pad_rows(values: NDArray[Any]) -> NDArray[np.float64]:
    result = aligned((len(values), stride_of(values.shape[1])), np.float64)
    result[:, : values.shape[1]] = values
    return result


def space_table(space: Space) -> NDArray[np.float64]:
    table = np.zeros((2, stride_of(len(space.factors))))
    table[:, : len(space.factors)] = space.fill, space.factors
    return table


@helper
def squared_distance(a: Any, b: Any, factors: Any, width: int) -> Any:
    """Between padded points. The order of the sum is fixed, but is not the reference's."""
    squares = splat(0.0, DOUBLES)
    for f in range(0, width, DOUBLES):
        difference = (load(a, f, DOUBLES) - load(b, f, DOUBLES)) * load(factors, f, DOUBLES)
        squares += difference * difference
    return total(squares)
