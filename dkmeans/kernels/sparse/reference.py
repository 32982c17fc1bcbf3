"""The settle step: distances from differences in float64, and the reference where even those are too close to tell.

The reference adds a term for every column, in order. Where the row and the centre are both zero the term is zero, and
changes no bit, so it is enough to walk through the columns that either stores. That costs by the centre's values.
"""

import math
from typing import Any

from dkmeans.kernels.jit import helper
from dkmeans.kernels.simd.memory import pointer
from dkmeans.kernels.simd.opaque import opaque
from dkmeans.kernels.sparse.centres import Lengths
from dkmeans.kernels.sparse.rows import Point, Points, point_at
from dkmeans.kernels.sums.limbs import add_with_error


@helper
def reference(point: Point, centre: Point, factors: Any) -> float:
    square, p = 0.0, 0
    for q in range(point.size + 1):
        column = point.columns[q] if q < point.size else 2**31
        while p < centre.size and centre.columns[p] < column:
            difference = centre.values[p] * factors[centre.columns[p]]
            square, p = square + difference * difference, p + 1
        if q < point.size:
            is_shared = p < centre.size and centre.columns[p] == column
            difference = (point.values[q] - (centre.values[p] if is_shared else 0.0)) * factors[column]
            square, p = square + difference * difference, p + is_shared
    return square


@helper
def is_short(centre: Point, point: Point) -> bool:
    """Whether the reference is no slower than a search of the centre for each of the point's columns."""
    return centre.size <= 8 * point.size + 32


@helper
def _value_at(centre: Point, column: int) -> float:
    """By bisection, in a centre that is not empty."""
    low, length = 0, centre.size
    while length > 1:
        half = length >> 1
        low, length = low + half * (centre.columns[low + half] <= column), length - half
    return centre.values[low] if centre.columns[low] == column else 0.0


@helper
def squared_distance(point: Point, centre: Point, length: Any, factors: Any, spread: Any, is_spread: bool) -> float:
    """Right at any offset, and by the point's values: the other columns add what is left of the centre's `length`.

    If the centre `is_spread`, then `spread` has a value for each of its columns. Otherwise they are searched for.
    """
    square, high, low = 0.0, length[0], length[1]
    for q in range(point.size):
        column = point.columns[opaque(q)]
        value = spread[column] if is_spread else _value_at(centre, column)
        difference, scaled = (point.values[q] - value) * factors[column], value * factors[column]
        high, lost = add_with_error(high, -(scaled * scaled))
        square, low = square + difference * difference, low + lost
    square += high + low
    # The two parts lose 2^-106 of the length for each value squared, at the very worst.
    is_sound = length[0] * (2.0**-56 * (centre.size + point.size) ** 2) < square < math.inf
    return square if is_sound else reference(point, centre, factors)  # type: ignore[no-any-return]


@helper
def measure(point: Point, centres: Points, lengths: Lengths, j: int, factors: Any) -> float:
    """The squared distance to centre `j`, which is the reference's if that `is_short`."""
    centre = point_at(centres, j)
    if is_short(centre, point):
        return reference(point, centre, factors)  # type: ignore[no-any-return]
    return squared_distance(point, centre, pointer(lengths.squares, 2 * j), factors, factors, centre.size < 0)  # type: ignore[no-any-return]


@helper
def tie_slack(point: Point, lengths: Lengths) -> float:
    """Squared distances that differ by a larger share are in the reference's order.

    It covers the reference's own rounding, and that of `measure` or of a row of `tables`.
    """
    return 2.0**-51 * lengths.longest + 2.0**-42 * (point.size + 8)


@helper
def admit(point: Point, centres: Points, j: int, square: float, slack: float, factors: Any, nearest: Any) -> None:
    """Put centre `j` in its place among a row's `nearest`, if it has one. Centres must come in ascending order.

    `nearest` is the labels, which start as -1, their squares, and how many those are.
    Every square is the reference's if its centre `is_short`.
    """
    labels, squares, count = nearest
    place, own, is_exact = count, square, is_short(point_at(centres, j), point)
    while place:
        rival, theirs = labels[place - 1], squares[place - 1]
        is_nearer = rival < 0 or square < theirs
        if rival >= 0 and not abs(square - theirs) > square * slack:
            for turn in range(2):  # A loop, so that the reference is inlined once.
                centre = point_at(centres, rival if turn else j)
                if not (is_short(centre, point) if turn else is_exact):
                    exact = reference(point, centre, factors)
                    own, theirs = (own, exact) if turn else (exact, theirs)
            is_nearer, is_exact = own < theirs, True
        if not is_nearer:
            break
        place -= 1
    for at in range(count - 1, place - 1, -1):
        labels[at], squares[at] = (j, square) if at == place else (labels[at - 1], squares[at - 1])
