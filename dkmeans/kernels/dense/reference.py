"""The reference that defines every label: squared differences summed in column order, in float64."""

import math
from typing import Any

import numpy as np

from dkmeans.kernels.dense.centres import SETTLED, PackedCentres
from dkmeans.kernels.dense.rows import RowView
from dkmeans.kernels.dense.screen import rank
from dkmeans.kernels.jit import helper
from dkmeans.kernels.simd.operations import convert, lane, lane_numbers, load, pointer, splat
from dkmeans.kernels.space import FACTOR


@helper
def measure_group(point: Any, rows: RowView, packed: PackedCentres, first: int) -> Any:
    """The squared distances from a point to the centres from `first` on, one in each lane."""
    squares, factors = splat(0.0, SETTLED), pointer(rows.space, FACTOR * rows.stride)
    for f in range(rows.width):
        difference = (point[f] - load(packed.columns, first * rows.width + f * SETTLED, SETTLED)) * factors[f]
        squares += difference * difference
    return squares


@helper
def settle(point: Any, rows: RowView, groups: Any, count: int, packed: PackedCentres) -> tuple[int, float, float]:
    """Among ascending `groups`: the label, a tie going to the lower, and the two least distances. -1 if not finite."""
    for f in range(rows.width):
        if not abs(point[f]) < math.inf:
            return -1, math.nan, math.nan
    top = splat(math.inf, SETTLED), splat(math.inf, SETTLED), splat(0.0, SETTLED)
    numbers = convert(lane_numbers(SETTLED), np.float64)
    for g in range(count):
        j = groups[g] * SETTLED
        top = rank(top, measure_group(point, rows, packed, j), numbers + j)
    best, second, leader = math.inf, math.inf, 0.0
    for i in range(SETTLED):
        square, label = lane(top[0], i), lane(top[2], i)
        if square < best or (square == best and label < leader):
            leader = label
        best, second = min(best, square), min(second, lane(top[1], i), max(best, square))
    return int(leader), np.sqrt(best), np.sqrt(second)
