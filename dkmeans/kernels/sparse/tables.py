"""Distances from sparse rows to all of some points, in float64: for `transform`, `nearest`, seeding and scores.

A squared distance is |X|^2 + |C|^2 - 2 X.C unless that would cancel, and is then measured from differences. So it is
good to 2^-44 for each value that the row stores, at any offset.
"""

import math
from typing import Any

import numpy as np

from dkmeans.kernels.dense.nearest import Nearest
from dkmeans.kernels.jit import helper, kernel
from dkmeans.kernels.simd.memory import pointer
from dkmeans.kernels.sparse.centres import ByFeature, Lengths
from dkmeans.kernels.sparse.products import SQUARE, Workspace, multiply
from dkmeans.kernels.sparse.reference import admit, is_short, measure, reference, tie_slack
from dkmeans.kernels.sparse.rows import Points, RowView, factors_of, point_at, read_point

_CANCELS = 2.0**-8
_UNDERFLOWS = 2.0**-900


@helper
def _from_products(square: float, products: Any, lengths: Lengths, out: Any) -> bool:
    """Write the squared distances to `out`, or -1 for one that is in doubt. Says whether any is."""
    doubtful = 0
    for j in range(len(lengths.squares)):
        both = square + pointer(lengths.squares, 0)[2 * j]
        found = both - 2 * products[j]
        is_sound = (found > both * _CANCELS + _UNDERFLOWS) & (both < math.inf)
        out[j], doubtful = found if is_sound else -1.0, doubtful + (not is_sound)
    return doubtful > 0


@kernel
def fill_table(
    rows: RowView, which: Any, centres: Points, lengths: Lengths, packed: ByFeature, out: Any, scratch: Workspace
) -> None:
    """Write the squared distances to `out`, the rows `which` by the centres; NaN for a row that is not usable."""
    first, k = 0, out.shape[1]
    while first < len(which):
        count = multiply(rows, pointer(which, first), len(which) - first, packed, scratch)
        for r in range(count):
            squares, line = pointer(scratch.squares, 2 * r), pointer(out, (first + r) * k)
            if _from_products(squares[SQUARE], pointer(scratch.products, r * packed.runs.shape[1]), lengths, line):
                point, length = read_point(rows, which[first + r], scratch.point)
                for j in range(k):
                    if line[j] < 0:
                        line[j] = (
                            measure(point, centres, lengths, j, factors_of(rows)) if length == length else math.nan
                        )
        first += count


@kernel
def find_nearest(rows: RowView, squared: Any, centres: Points, lengths: Lengths, out: Nearest, buffer: Any) -> None:
    """From the table that `fill_table` gives, each row's nearest centres in the reference's order."""
    count, factors = out.labels.shape[1], factors_of(rows)
    for i in range(rows.size):
        point, length = read_point(rows, i, buffer)
        squares, slack = pointer(out.squared, i * count), tie_slack(point, lengths)
        nearest = pointer(out.labels, i * count), squares, count
        for j in range(squared.shape[1] if length == length else 0):
            square = pointer(squared, i * squared.shape[1])[j]
            if square * (1 - slack) <= squares[count - 1]:
                centre = point_at(centres, j)
                square = reference(point, centre, factors) if is_short(centre, point) else square
                admit(point, centres, j, square, slack, factors, nearest)


@kernel
def distance_moments(
    points: Points, factors: Any, which: Any, begins: Any, ends: Any, others: Any, weights: Any, out: Any
) -> None:
    """As `dense.pairs.distance_moments`."""
    for i in range(len(which)):
        point = point_at(points, which[i])
        mass = first = second = 0.0
        for j in range(begins[i], ends[i]):
            squared = reference(point, point_at(points, others[j]), pointer(factors, 0))
            weight = weights[j] * (others[j] != which[i])
            mass, first, second = mass + weight, first + weight * np.sqrt(squared), second + weight * squared
        out[0, i], out[1, i], out[2, i] = mass, first, second
