"""Choosing the few clusters, features or values that a figure has room for."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def largest(values: NDArray[Any], count: int | None = None) -> NDArray[np.intp]:
    """The positions of the `count` largest values, or of all: largest first, and of equals the earliest."""
    return np.argsort(-values, kind="stable")[:count]


def largest_in_order(values: NDArray[Any], count: int) -> NDArray[np.intp]:
    """The same positions, in the order in which they stand."""
    return np.sort(largest(values, count))
