"""The pack step: centres laid out by feature, so that each stored value of a row reads its centres side by side.

A feature that many centres have gets a *run*, with a number for every centre. Any other gets a *list* of the centres
that have it. So the layout takes time and memory by the values that the centres store, and not K x features.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from dkmeans.kernels.jit import aligned, kernel, padded
from dkmeans.kernels.simd.memory import pointer
from dkmeans.kernels.space import SINGLES
from dkmeans.kernels.sparse.rows import Points, point_at
from dkmeans.kernels.sums.limbs import add_with_error

RUN_SHARE = 32
"""A feature gets a run if one centre in so many has it: a run then takes no longer to read than a list."""


class Lengths(NamedTuple):
    squares: NDArray[np.float64]
    """Centre by 2: the squared length in the scaled space, as a leading and a trailing part."""
    longest: int
    """The most values in a centre."""


class ByFeature(NamedTuple):
    """The centres' values, times their factors and `scale`, in float32 or float64."""

    places: NDArray[np.int32]  # Feature by 2: where its list begins and ends; or twice the complement of its run.
    runs: NDArray[Any]  # Run by centre, padded to whole vectors.
    owners: NDArray[np.int32]  # The centre of each value in the lists.
    listed: NDArray[Any]
    scale: float


def measure_lengths(centres: Points, factors: NDArray[np.float64]) -> Lengths:
    squares = np.empty((len(centres.starts) - 1, 2))
    _square(centres, factors, squares)
    return Lengths(squares, int(np.diff(centres.starts).max(initial=0)))


@kernel
def _square(centres: Points, factors: Any, squares: Any) -> None:
    for j in range(len(squares)):
        centre, high, low = point_at(centres, j), 0.0, 0.0
        for p in range(centre.size):
            value = centre.values[p] * pointer(factors, 0)[centre.columns[p]]
            high, lost = add_with_error(high, value * value)
            low += lost
        squares[j, 0], squares[j, 1] = add_with_error(high, low) if high < math.inf else (high, 0.0)


def pack_centres(centres: Points, factors: NDArray[np.float64], scale: float, dtype: DTypeLike) -> ByFeature:
    pitch, places = padded(len(centres.starts) - 1, SINGLES), np.zeros((len(factors), 2), np.int32)
    least = -(-pitch // RUN_SHARE)
    runs, listed = _count(centres, least, places)
    lists = np.empty(listed + 1, np.int32), np.empty(listed + 1, dtype)
    packed = ByFeature(places, aligned((runs, pitch), dtype), *lists, scale)
    _fill(centres, factors, least, packed)
    return packed


@kernel
def _count(centres: Points, least: int, places: Any) -> tuple[int, int]:
    """Count each feature's centres in the second of its `places`. Returns the runs, and the values left for lists."""
    counts, columns, runs, listed = pointer(places, 1), pointer(centres.columns, 0), 0, 0
    for p in range(len(centres.columns)):
        count = counts[2 * columns[p]] = counts[2 * columns[p]] + 1
        runs, listed = runs + (count == least), listed + (count <= least)
    return runs, listed - runs * least


@kernel
def _fill(centres: Points, factors: Any, least: int, packed: ByFeature) -> None:
    """A feature gets its place when it is first met. Until then that is 0, at which no list begins."""
    runs, listed, pitch = 0, 1, packed.runs.shape[1]
    for j in range(len(centres.starts) - 1):
        centre = point_at(centres, j)
        for p in range(centre.size):
            place = pointer(packed.places, 2 * centre.columns[p])
            begin, end = int(place[0]), int(place[1])
            is_run, is_list = (begin == 0) & (end >= least), (begin == 0) & (end < least)
            begin = ~runs if is_run else listed if is_list else begin
            runs, listed, end = runs + is_run, listed + end * is_list, begin if is_run | is_list else end
            value = centre.values[p] * pointer(factors, 0)[centre.columns[p]] * packed.scale
            if begin < 0:
                pointer(packed.runs, ~begin * pitch)[j] = value
            else:
                pointer(packed.owners, 0)[end], pointer(packed.listed, 0)[end] = j, value
            place[0], place[1] = begin, end + (begin > 0)
