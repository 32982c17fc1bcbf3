"""The settle step, and the reference for every label: squared differences summed in column order, in float64."""

import math
from typing import Any

import numpy as np

from dkmeans.kernels.dense.centres import SETTLE_GROUP, PackedCentres
from dkmeans.kernels.dense.rows import RowView
from dkmeans.kernels.dense.screen import rank
from dkmeans.kernels.jit import helper
from dkmeans.kernels.simd.arithmetic import convert, splat
from dkmeans.kernels.simd.lanes import lane, lane_numbers
from dkmeans.kernels.simd.memory import load, pointer
from dkmeans.kernels.space import FACTOR


@helper
def measure_group(point: Any, rows: RowView, packed: PackedCentres, first: int) -> Any:
    """The squared distances from a point to the centres from `first` on, one in each lane."""
    squares, factors = splat(0.0, SETTLE_GROUP), pointer(rows.space, FACTOR * rows.stride)
    for f in range(rows.width):
        difference = (point[f] - load(packed.columns, first * rows.width + f * SETTLE_GROUP, SETTLE_GROUP)) * factors[f]
        squares += difference * difference
    return squares


@helper
def settle(point: Any, rows: RowView, groups: Any, count: int, packed: PackedCentres) -> tuple[int, float, float]:
    """Among ascending `groups`: the label, a tie going to the lower, and the two least distances. -1 if not finite."""
    for f in range(rows.width):
        if not abs(point[f]) < math.inf:
            return -1, math.nan, math.nan
    ranking = splat(math.inf, SETTLE_GROUP), splat(math.inf, SETTLE_GROUP), splat(0.0, SETTLE_GROUP)
    numbers = convert(lane_numbers(SETTLE_GROUP), np.float64)
    for g in range(count):
        j = groups[g] * SETTLE_GROUP
        ranking = rank(ranking, measure_group(point, rows, packed, j), numbers + j)
    bests, seconds, labels = ranking
    best, second, winner = math.inf, math.inf, 0.0
    for i in range(SETTLE_GROUP):
        square, label = lane(bests, i), lane(labels, i)
        if square < best or (square == best and label < winner):
            winner = label
        best, second = min(best, square), min(second, lane(seconds, i), max(best, square))
    return int(winner), np.sqrt(best), np.sqrt(second)
