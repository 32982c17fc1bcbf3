"""Reading stored sparse rows as points. Only this module knows the stored type.

A row's columns ascend, and none is repeated. Its point has the bits that `dense.rows` gives the same row.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkmeans.kernels.jit import helper
from dkmeans.kernels.simd.arithmetic import convert, magnitude, splat
from dkmeans.kernels.simd.lanes import total
from dkmeans.kernels.simd.memory import load, load_first, lookup, pointer, pointer_at, prefetch, store
from dkmeans.kernels.space import DOUBLES, SINGLES, normaliser

STEP = 4 * DOUBLES
"""Values that are read at once. A buffer for a point has so many places to spare."""
_UNPERMUTED = 33
"""Told that a table is so long, `lookup` reads only the entries that it is asked for."""


class RowView(NamedTuple):
    """Sparse rows and their space as kernels see them. It holds only addresses: keep the arrays alive."""

    values: int
    columns: int
    starts: int
    factors: int
    fill: int
    size: int
    width: int
    longest: int
    """The most values in a row."""
    is_single: bool
    """Whether the values are float32, and not float64."""
    is_scaled: bool
    cosine: bool


class Point(NamedTuple):
    """Pointers to one row's or one centre's values in float64 and to their columns, and how many those are."""

    values: Any
    columns: Any
    size: int


class Points(NamedTuple):
    """Centres, or other points that are kept in float64. Point `j` is from `starts[j]` to `starts[j + 1]`."""

    values: NDArray[np.float64]
    columns: NDArray[np.int32]
    starts: NDArray[np.int64]


def point_buffer(rows: RowView) -> NDArray[np.float64]:
    return np.empty(rows.longest + STEP)


@helper
def point_at(points: Points, j: int) -> Point:
    start, stop = pointer(points.starts, j)[0], pointer(points.starts, j)[1]
    return Point(pointer(points.values, start), pointer(points.columns, start), stop - start)


@helper
def factors_of(rows: RowView) -> Any:
    return pointer_at(rows.factors, np.float64)


@helper
def lane_total(point: Point, lanes: Any) -> Any:
    """The sum of the squares, added in the order of the dense kernels. `lanes` is room for a vector."""
    store(lanes, 0, splat(0.0, DOUBLES))
    for q in range(point.size):
        lanes[point.columns[q] & DOUBLES - 1] += point.values[q] * point.values[q]
    return total(load(lanes, 0, DOUBLES))


@helper
def prefetch_rows(rows: RowView, which: Any, at: int, count: int) -> None:
    """For a visit to the `count` rows `which`, now `at` one of them. `~i` stands for row `i` too."""
    starts, near, far = pointer_at(rows.starts, np.int64), which[min(at + 8, count - 1)], which[min(at + 16, count - 1)]
    prefetch(pointer(starts, max(far, ~far)))
    start = starts[max(near, ~near)]
    values, columns = rows.values + start * (4 if rows.is_single else 8), rows.columns + start * 4
    for address in values, values + 64, values + 128, columns, columns + 64:
        prefetch(address)


@helper
def read_point(rows: RowView, i: int, buffer: Any) -> tuple[Point, float]:
    """Row `i`, in a `point_buffer`, and its squared length before scaling, which is NaN unless it is usable."""
    starts, values = pointer_at(rows.starts, np.int64), pointer(buffer, 0)
    start, size = starts[i], starts[i + 1] - starts[i]
    point, squares = Point(values, pointer(pointer_at(rows.columns, np.int32), start), size), splat(0.0, STEP)
    for q in range(0, size, STEP):
        left = min(size - q, STEP)
        if rows.is_single:
            x = convert(load_first(pointer_at(rows.values, np.float32), start + q, left, STEP), np.float64)
        else:
            x = load_first(pointer_at(rows.values, np.float64), start + q, left, STEP)
        store(values, q, x)
        squares += x * x
    square = total(squares)
    if not square < math.inf:
        square = 0.0
        for q in range(size):
            if values[q] != values[q]:
                values[q] = pointer_at(rows.fill, np.float64)[point.columns[q]]
            square += values[q] * values[q] if abs(values[q]) < math.inf else math.nan
    if rows.cosine:
        unit = normaliser(lane_total(point, pointer(values, size)))
        for q in range(size):
            values[q] *= unit
        square = 1.0 if unit == unit else math.nan
    return point, square


@helper
def weigh_magnitudes(rows: RowView, i: int, weights: Any) -> Any:
    """Add up the magnitudes of row `i`'s point, each times its column's float32 weight. NaN if a value is missing."""
    starts, weighed, squares = pointer_at(rows.starts, np.int64), splat(0.0, SINGLES), splat(0.0, SINGLES)
    for p in range(starts[i], starts[i + 1], SINGLES):
        left = min(starts[i + 1] - p, SINGLES)
        if rows.is_single:
            x = convert(load_first(pointer_at(rows.values, np.float32), p, left, SINGLES), np.float64)
        else:
            x = load_first(pointer_at(rows.values, np.float64), p, left, SINGLES)
        columns = load_first(pointer_at(rows.columns, np.int32), p, left, SINGLES)
        weighed += magnitude(x) * convert(lookup(weights, max(rows.width, _UNPERMUTED), columns), np.float64)
        squares += x * x
    return total(weighed) * normaliser(total(squares)) if rows.cosine else total(weighed)
