"""The reference that defines every label: squared differences summed in column order, in float64."""

import math
from typing import Any

import numpy as np

from dkmeans.kernels.jit import helper
from dkmeans.kernels.panel import SETTLED, Panel
from dkmeans.kernels.rows import FACTOR, Rows
from dkmeans.kernels.screen import rank
from dkmeans.kernels.simd import convert, lane, lane_numbers, load, pointer, splat


@helper
def measure_group(point: Any, rows: Rows, panel: Panel, first: int) -> Any:
    """The squared distances from a point to the centres from `first` on, one in each lane."""
    squares, factors = splat(0.0, SETTLED), pointer(rows.space, FACTOR * rows.stride)
    for f in range(rows.width):
        difference = (point[f] - load(panel.columns, first * rows.width + f * SETTLED, SETTLED)) * factors[f]
        squares += difference * difference
    return squares


@helper
def settle(point: Any, rows: Rows, groups: Any, count: int, panel: Panel) -> tuple[int, float, float]:
    """Among ascending `groups`: the label, a tie going to the lower, and the two least distances. -1 if not finite."""
    for f in range(rows.width):
        if not abs(point[f]) < math.inf:
            return -1, math.nan, math.nan
    top = splat(math.inf, SETTLED), splat(math.inf, SETTLED), splat(0.0, SETTLED)
    numbers = convert(lane_numbers(SETTLED), np.float64)
    for g in range(count):
        j = groups[g] * SETTLED
        top = rank(top, measure_group(point, rows, panel, j), numbers + j)
    best, second, leader = math.inf, math.inf, 0.0
    for i in range(SETTLED):
        square, label = lane(top[0], i), lane(top[2], i)
        if square < best or (square == best and label < leader):
            leader = label
        best, second = min(best, square), min(second, lane(top[1], i), max(best, square))
    return int(leader), np.sqrt(best), np.sqrt(second)
