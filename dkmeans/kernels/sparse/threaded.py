"""Work on compressed rows, or on sparse centres or sums, divided among the threads by the values that they store."""

from collections.abc import Callable
from itertools import pairwise
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from dkmeans.threads import default_threads, map_directly

R = TypeVar("R")

_VALUES_FOR_A_THREAD = 2**16
"""A step takes a few nanoseconds a value, and waking a thread about a tenth of a millisecond."""


def map_spans(function: Callable[[int, int], R], starts: NDArray[np.int64]) -> list[R]:
    """`function(first, last)` for consecutive spans that cover the rows which begin at `starts`."""
    values, rows = int(starts[-1]), len(starts) - 1
    if (count := values // _VALUES_FOR_A_THREAD) < 2:
        return [function(0, rows)]
    count = min(count, default_threads())
    edges = sorted({0, *np.searchsorted(starts, np.arange(1, count) * values // count).tolist(), rows})
    return map_directly(lambda span: function(*span), list(pairwise(edges)), count)
