"""Reading stored sparse rows as points. Only this module knows the stored type.

A row's columns ascend, and none is repeated. Its point has the bits that `dense.rows` gives the same row.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkmeans.kernels.jit import helper
from dkmeans.kernels.simd.arithmetic import convert, splat
from dkmeans.kernels.simd.lanes import lane_numbers, total, where
from dkmeans.kernels.simd.memory import load, load_first, pointer, pointer_at, prefetch, store
from dkmeans.kernels.simd.opaque import opaque
from dkmeans.kernels.space import DOUBLES, normaliser

STEP = 4 * DOUBLES
"""Values that are read at once. A buffer for a point has so many places to spare."""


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
def add_in_lane(sums: Any, column: int, term: float) -> Any:
    """Add a column's term where the dense kernels add it, so that the total has their bits."""
    return where(lane_numbers(DOUBLES) == np.int32(column & DOUBLES - 1), sums + term, sums)


@helper
def squared_length(point: Point) -> Any:
    squares = splat(0.0, DOUBLES)
    for q in range(point.size):
        squares = add_in_lane(squares, point.columns[opaque(q)], point.values[q] * point.values[q])
    return total(squares)


@helper
def prefetch_rows(rows: RowView, which: Any, at: int, count: int) -> None:
    """For a visit to the `count` rows `which`, now `at` one of them. `~i` stands for row `i` too."""
    starts, near, far = pointer_at(rows.starts, np.int64), which[min(at + 8, count - 1)], which[min(at + 16, count - 1)]
    prefetch(pointer(starts, max(far, ~far)))
    prefetch_values(rows, starts[max(near, ~near)])


@helper
def prefetch_values(rows: RowView, start: int) -> None:
    """A short row's worth from `start` on, with their columns."""
    values, columns = rows.values + start * (4 if rows.is_single else 8), rows.columns + start * 4
    for address in values, values + 64, values + 128, columns, columns + 64:
        prefetch(address)


@helper
def _load_values(rows: RowView, start: int, stop: int) -> Any:
    """Up to `STEP` of the stored values, in float64."""
    left = min(stop - start, STEP)
    if rows.is_single:
        return convert(load_first(pointer_at(rows.values, np.float32), start, left, STEP), np.float64)
    return load_first(pointer_at(rows.values, np.float64), start, left, STEP)


@helper
def read_point(rows: RowView, i: int, buffer: Any) -> tuple[Point, float]:
    """Row `i`, in a `point_buffer`, and its squared length before scaling, which is NaN unless it is usable."""
    starts, values = pointer_at(rows.starts, np.int64), pointer(buffer, 0)
    start, size = starts[i], starts[i + 1] - starts[i]
    point, squares = Point(values, pointer(pointer_at(rows.columns, np.int32), start), size), splat(0.0, STEP)
    for q in range(0, size, STEP):
        x = _load_values(rows, start + opaque(q), start + size)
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
        unit = normaliser(squared_length(point))
        for q in range(0, size, STEP):
            store(values, q, load(values, opaque(q), STEP) * unit)
        square = 1.0 if unit == unit else math.nan
    return point, square


@helper
def weigh_magnitudes(rows: RowView, start: int, stop: int, weights: Any, totals: Any) -> None:
    """Running `totals`, from 0, of the magnitudes of some stored values, each times its column's weight.

    One loop takes the values of many rows, since the end of a loop over each short row would be mispredicted.
    """
    singles, doubles = pointer_at(rows.values, np.float32), pointer_at(rows.values, np.float64)
    columns, running = pointer_at(rows.columns, np.int32), 0.0
    totals[0] = running
    for p in range(start, stop):
        x = np.float64(singles[p]) if rows.is_single else doubles[p]
        if x != x:
            x = pointer_at(rows.fill, np.float64)[columns[p]]
            x = x if x == x else 0.0  # The row is skipped.
        running += abs(x) * weights[columns[p]]
        totals[p - start + 1] = running


@helper
def unit_of(rows: RowView, i: int) -> Any:
    """About what row `i`'s values are multiplied by under cosine. NaN if one is missing."""
    starts, squares = pointer_at(rows.starts, np.int64), splat(0.0, STEP)
    for p in range(starts[i], starts[i + 1], STEP):
        x = _load_values(rows, opaque(p), starts[i + 1])
        squares += x * x
    return normaliser(total(squares))
