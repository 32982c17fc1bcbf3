"""The pack step: centres laid out by feature, so that each stored value of a row reads its centres side by side.

A feature that many centres have gets a *run*, with a number for every centre. Any other gets a *list* of the centres
that have it. So the layout takes time and memory by the values that the centres store, and not K x features.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from dkmeans.kernels.jit import aligned, kernel, padded
from dkmeans.kernels.simd.arithmetic import splat
from dkmeans.kernels.simd.lanes import lane, total
from dkmeans.kernels.simd.memory import load_first, pointer
from dkmeans.kernels.simd.segments import gather
from dkmeans.kernels.space import DOUBLES, SINGLES
from dkmeans.kernels.sparse.rows import Points, point_at
from dkmeans.kernels.sums.limbs import add_with_error

RUN_SHARE = 32
"""A feature gets a run if one centre in so many has it: a run then takes no longer to read than a list."""
_FILLED_BYTES = 2**18
"""Runs are filled so many bytes at a time, which stay in cache while each centre in turn writes to them."""


class Lengths(NamedTuple):
    squares: NDArray[np.float64]
    """Centre by 2: the squared length in the scaled space, as a leading and a trailing part."""
    longest: int
    """The most values in a centre."""


class ByFeature(NamedTuple):
    """The centres' values, times their factors and `scale`, in float32 or float64."""

    places: NDArray[np.int32]  # Feature by 2: where its list begins and ends; or twice minus its run.
    runs: NDArray[Any]  # Run by centre, padded to whole vectors. The first is zeros, for unused features.
    owners: NDArray[np.int32]  # The centre of each value in the lists, which begin at 1.
    listed: NDArray[Any]
    scale: float


def measure_lengths(centres: Points, factors: NDArray[np.float64]) -> Lengths:
    squares = np.empty((len(centres.starts) - 1, 2))
    _square(centres, factors, squares)
    return Lengths(squares, int(np.diff(centres.starts).max(initial=0)))


@kernel
def _square(centres: Points, factors: Any, squares: Any) -> None:
    for j in range(len(squares)):
        centre, highs, lows = point_at(centres, j), splat(0.0, DOUBLES), splat(0.0, DOUBLES)
        for p in range(0, centre.size, DOUBLES):
            left = min(centre.size - p, DOUBLES)
            columns = load_first(centre.columns, p, left, DOUBLES)
            scaled = load_first(centre.values, p, left, DOUBLES) * gather(factors, columns, 1, 1)
            highs, losses = add_with_error(highs, scaled * scaled)
            lows += losses
        high, low = 0.0, total(lows)
        for q in range(DOUBLES):
            high, lost = add_with_error(high, lane(highs, q))
            low += lost
        squares[j, 0], squares[j, 1] = add_with_error(high, low) if high < math.inf else (high, 0.0)


def pack_centres(centres: Points, factors: NDArray[np.float64], scale: float, dtype: DTypeLike) -> ByFeature:
    pitch, places = padded(len(centres.starts) - 1, SINGLES), np.zeros((len(factors), 2), np.int32)
    runs, listed = _place(centres, -(-pitch // RUN_SHARE), places)
    lists = np.empty(listed, np.int32), np.empty(listed, dtype)
    packed = ByFeature(places, aligned((runs, pitch), dtype), *lists, scale)
    _fill(centres, factors, 1 + packed.runs.nbytes // _FILLED_BYTES, centres.starts.copy(), packed)
    return packed


@kernel
def _place(centres: Points, least: int, places: Any) -> tuple[int, int]:
    """Give each feature a run if `least` centres have it, or else a list. Returns the room that each kind takes."""
    counts, columns, runs, listed = pointer(places, 1), pointer(centres.columns, 0), 1, 1
    for p in range(len(centres.columns)):
        counts[2 * columns[p]] += 1
    for f in range(len(places)):
        count = int(counts[2 * f])
        is_run, is_list = count >= least, (count > 0) & (count < least)
        pointer(places, 2 * f)[0] = counts[2 * f] = listed * is_list - runs * is_run
        runs, listed = runs + is_run, listed + count * is_list
    return runs, listed


@kernel
def _fill(centres: Points, factors: Any, parts: int, cursors: Any, packed: ByFeature) -> None:
    """The features are taken in so many `parts`. Each list's end moves on from its beginning as it is filled."""
    values, columns, places = pointer(centres.values, 0), pointer(centres.columns, 0), pointer(packed.places, 0)
    for part in range(parts):
        limit = (part + 1) * len(factors) // parts
        for j in range(len(cursors) - 1):
            p, last = cursors[j], centres.starts[j + 1]
            while p < last and columns[p] < limit:
                end, value = places[2 * columns[p] + 1], values[p] * pointer(factors, 0)[columns[p]] * packed.scale
                if end < 0:
                    pointer(packed.runs, -end * packed.runs.shape[1])[j] = value
                else:
                    pointer(packed.owners, 0)[end], pointer(packed.listed, 0)[end] = j, value
                    places[2 * columns[p] + 1] = end + 1
                p += 1
            cursors[j] = p
