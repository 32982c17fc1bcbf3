"""The skip step: how far the centres have moved, and what that can have cost a row's bounds.

A row has a *margin*, as in `dense.margins`, which loses the whole length of the centres' moves. But a sparse row meets
only the part of a move that lies in its own columns. So it also has a *lead*: by how much, at least, its centre's
score |C|^2 / 2 - X.C is below any other's. A move D changes a score by the change in |C|^2 / 2, less X.D. So the lead
loses at most the rise of its own centre's |C|^2 / 2 over the least rise of any, and for each of its values |x| times
the range of the centres' moves in that column. A row is skipped while either bound is positive.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkmeans.kernels.dense.margins import UNDERFLOW, UP
from dkmeans.kernels.jit import for_kernels, helper, kernel
from dkmeans.kernels.simd.arithmetic import splat
from dkmeans.kernels.simd.lanes import total
from dkmeans.kernels.simd.memory import pointer
from dkmeans.kernels.space import DOUBLES
from dkmeans.kernels.sparse.centres import Lengths
from dkmeans.kernels.sparse.rows import Point, Points, add_in_lane, point_at

_LEAST_NORMAL = 2.0**-126
"""Of float32. It is added to a move, so that none is rounded to zero."""
_LENGTH_SLACK = 2.0**-24
"""Of the largest squared length: it covers the lengths' rounding, and the reference's as the distances grow."""


class Drift(NamedTuple):
    margin_losses: NDArray[np.float64]
    """For a row of each earlier cluster: its centre's drift, and the largest among the others."""
    lead_losses: NDArray[np.float64]
    """For such a row, from the centres' lengths."""
    ranges: NDArray[np.float32]
    """For each feature: the largest rise of any centre plus the largest fall, times the square of its factor."""


_NO_EXTREMES = np.empty((0, 2), np.float32)
NO_DRIFT = Drift(np.empty(0), np.empty(0), np.empty(0, np.float32))
"""For the first assignment."""


def drift_between(before: Points, old: Lengths, centres: Points, new: Lengths, factors: NDArray[np.float64]) -> Drift:
    """A row loses its bounds if its centre has gone. All do if one has come."""
    known, extremes = len(old.squares), np.zeros((len(factors), 2), np.float32)
    drift = Drift(np.full(known, math.inf), np.full(known, math.inf), np.zeros(len(factors), np.float32))
    if len(new.squares) <= known:
        _fill_losses(squared_moves(centres, before, factors, extremes=extremes), extremes, old, new, drift)
    return drift


@kernel
def _fill_losses(squares: Any, extremes: Any, old: Lengths, new: Lengths, drift: Drift) -> None:
    for f in range(len(extremes)):
        drift.ranges[f] = extremes[f, 0] + extremes[f, 1]
    largest = runner_up = longest = 0.0
    least_rise = math.inf
    for j in range(len(squares)):
        move = np.sqrt(squares[j])
        largest, runner_up = max(largest, move), max(runner_up, min(largest, move))
        least_rise = min(least_rise, new.squares[j, 0] - old.squares[j, 0])
        longest = max(longest, max(new.squares[j, 0], old.squares[j, 0]))
    for j in range(len(squares)):
        move, rise = np.sqrt(squares[j]), new.squares[j, 0] - old.squares[j, 0]
        drift.margin_losses[j] = (move + (runner_up if move >= largest else largest)) * UP + UNDERFLOW
        drift.lead_losses[j] = (rise - least_rise) / 2 + longest * _LENGTH_SLACK + UNDERFLOW


def squared_moves(
    centres: Points, before: Points, factors: Any, origins: Any = None, extremes: Any = _NO_EXTREMES
) -> NDArray[np.float64]:
    """For each centre, from the one `before` that has its position or that `origins` name.

    `extremes`, which is feature by 2 and starts as zeros, gets the two parts of each of a `Drift`'s `ranges`.
    """
    squares = np.empty(len(centres.starts) - 1)
    assert origins is not None or len(centres.starts) <= len(before.starts), "Kernels do not check their indices."
    origins = for_kernels(np.arange(len(squares)) if origins is None else origins, np.int64)
    _measure_moves(centres, before, origins, for_kernels(factors, np.float64), squares, extremes)
    return squares


@kernel
def _measure_moves(centres: Points, before: Points, origins: Any, factors: Any, squares: Any, extremes: Any) -> None:
    for j in range(len(origins)):
        squares[j] = _squared_move(point_at(centres, j), point_at(before, origins[j]), pointer(factors, 0), extremes)


@helper
def _squared_move(a: Point, b: Point, factors: Any, extremes: Any) -> Any:
    """From `b` to `a`, with the bits of `space.squared_distance`."""
    squares, q = splat(0.0, DOUBLES), 0
    for p in range(a.size):
        column, difference = a.columns[p], a.values[p]
        while q < b.size and b.columns[q] < column:
            squares, q = _with_move(squares, b.columns[q], -b.values[q], factors, extremes), q + 1
        if q < b.size and b.columns[q] == column:
            difference, q = difference - b.values[q], q + 1
        squares = _with_move(squares, column, difference, factors, extremes)
    for rest in range(q, b.size):
        squares = _with_move(squares, b.columns[rest], -b.values[rest], factors, extremes)
    return total(squares)


@helper
def _with_move(squares: Any, column: int, difference: float, factors: Any, extremes: Any) -> Any:
    scaled = difference * factors[column]
    if len(extremes):
        extreme = pointer(extremes, 2 * column + (difference < 0))
        extreme[0] = max(extreme[0], np.float32(abs(scaled * factors[column]) + _LEAST_NORMAL))
    return add_in_lane(squares, column, scaled * scaled)
