"""The settle step, and the reference for every label: squared differences summed in column order, in float64."""

import math
from typing import Any

import numpy as np

from dkmeans.kernels.dense.rows import RowView
from dkmeans.kernels.dense.screens.centres import SETTLE_GROUP, PackedCentres
from dkmeans.kernels.dense.screens.screen import rank
from dkmeans.kernels.jit import helper
from dkmeans.kernels.simd.arithmetic import convert, splat
from dkmeans.kernels.simd.lanes import bits, lane, lane_numbers, total
from dkmeans.kernels.simd.memory import load, pointer
from dkmeans.kernels.space import DOUBLES, FACTOR, squared_distance


@helper
def measure_group(point: Any, rows: RowView, packed: PackedCentres, first: int) -> Any:
    """The squared distances from a point to the centres from `first` on, one in each lane."""
    squares, factors = splat(0.0, SETTLE_GROUP), pointer(rows.space, FACTOR * rows.stride)
    for f in range(rows.width):
        difference = (point[f] - load(packed.columns, first * rows.width + f * SETTLE_GROUP, SETTLE_GROUP)) * factors[f]
        squares += difference * difference
    return squares


@helper
def _measure_one(point: Any, centre: Any, factors: Any, width: int) -> float:
    square = 0.0
    for f in range(width):
        difference = (point[f] - centre[f]) * factors[f]
        square += difference * difference
    return square


@helper
def is_nearer(rows: RowView, point: Any, centres: Any, j: int, square: float, rival: int, theirs: float) -> bool:
    """Whether the reference ranks centre `j` before its `rival`, given the `squared_distance` of each."""
    # The reference adds the same terms in another order, which matters only in a near tie.
    if abs(square - theirs) <= square * 2.0**-30:
        factors = pointer(rows.space, FACTOR * rows.stride)
        square = _measure_one(point, pointer(centres, j * rows.stride), factors, rows.width)
        theirs = _measure_one(point, pointer(centres, rival * rows.stride), factors, rows.width)
    return square < theirs or (square == theirs and j < rival)


@helper
def is_finite(point: Any, width: int) -> bool:
    zeros = splat(0.0, DOUBLES)
    for f in range(0, width, DOUBLES):
        zeros += load(point, f, DOUBLES) * 0
    return bool(total(zeros) == 0)


@helper
def are_equal(point: Any, other: Any, width: int) -> bool:
    differences = 0
    for f in range(0, width, DOUBLES):
        differences |= bits(load(point, f, DOUBLES) != load(other, f, DOUBLES))
    return not differences


@helper
def settle_among(point: Any, rows: RowView, centres: Any, candidates: Any, count: int) -> tuple[int, float, float]:
    """The nearest of some centres, its squared distance, and the least of the others'."""
    factors = pointer(rows.space, FACTOR * rows.stride)
    winner, best, second = np.intp(candidates[0]), math.inf, math.inf
    for i in range(count):
        j = np.intp(candidates[i])
        square = squared_distance(point, pointer(centres, j * rows.stride), factors, rows.width)
        if is_nearer(rows, point, centres, j, square, winner, best):
            winner, best, square = j, square, best
        second = min(second, square)
    return int(winner), best, second


@helper
def settle(point: Any, rows: RowView, k: int, packed: PackedCentres) -> tuple[int, float, float]:
    """The same among all centres, if they are packed in `columns`, which is quicker for narrow rows."""
    ranking = splat(math.inf, SETTLE_GROUP), splat(math.inf, SETTLE_GROUP), splat(0.0, SETTLE_GROUP)
    numbers = convert(lane_numbers(SETTLE_GROUP), np.float64)
    for j in range(0, k, SETTLE_GROUP):
        ranking = rank(ranking, measure_group(point, rows, packed, j), numbers + j)
    bests, seconds, labels = ranking
    best, second, winner = math.inf, math.inf, 0.0
    for i in range(SETTLE_GROUP):
        square, label = lane(bests, i), lane(labels, i)
        if square < best or (square == best and label < winner):
            winner = label
        best, second = min(best, square), min(second, lane(seconds, i), max(best, square))
    return int(winner), best, second
