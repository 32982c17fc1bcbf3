"""Kernels that visit every row of a block once, outside the assignment step.

They take as many rows at a time as `points`, a `points_buffer`, has room for.
"""

import math
from typing import Any

import numpy as np

from dkmeans.kernels.dense.rows import PointBatch, RowView, point_batch, point_start, point_values, read_points
from dkmeans.kernels.jit import helper, kernel
from dkmeans.kernels.simd.arithmetic import greater, lesser, splat, view
from dkmeans.kernels.simd.lanes import bits, lane, lane_numbers, total, where
from dkmeans.kernels.simd.memory import load, load_first, on_stack, pointer, prefetch, store, store_first
from dkmeans.kernels.simd.segments import total_of_each
from dkmeans.kernels.space import DOUBLES, FACTOR, SINGLES
from dkmeans.kernels.sums.limbs import Sums, add_with_error, finer, grid_of, product_error, transfer

BATCH = 64
"""The most rows that a `points_buffer` holds."""
_PREFETCH_BYTES = 4096
"""How far ahead rows are fetched: about what memory gives one core while it answers one request."""
_PARTIALS, _VECTOR_OF_ROWS = BATCH * DOUBLES, DOUBLES * DOUBLES
# The rows of `survey`'s table. SUM and SQUARES are about PIVOT; FINEST is at most the lowest bit set in any value.
PIVOT, SUM, SQUARES, MINIMUM, MAXIMUM, FINEST = range(6)


@helper
def list_rows(rows: RowView, first: int, which: Any, points: Any) -> int:
    """Write the indices of the batch from row `first` on, and return how many they are."""
    for r in range(0, BATCH, SINGLES):
        store(which, r, lane_numbers(SINGLES) + (first + r))
    return min(len(points), rows.size - first)


@helper
def _is_finite(batch: PointBatch, start: int, width: int) -> bool:
    carries = splat(0, DOUBLES)
    for f in range(0, width, DOUBLES):
        # One more in the exponent reaches the sign bit only from infinity or NaN.
        carries |= (view(point_values(batch, start, f), np.int64) & 2047 << 52) + (1 << 52)
    return bool(bits(carries < 0) == 0)


@kernel
def survey(rows: RowView, table: Any, skips: bool, points: Any) -> int:
    """Fill `table`, 6 by stride, whose sums start at 0 and extremes infinite. Returns how many points it took.

    If it `skips`, it leaves out the points that are not finite. Otherwise they show in the SQUARES.
    """
    which, starts = on_stack(BATCH, np.int32), on_stack(BATCH, np.int64)
    stride, usable, vectors = rows.stride, 0, -(-rows.width // DOUBLES)
    step = -(-rows.row_bytes // vectors)  # Bytes to prefetch for each vector that is read.
    for first in range(0, rows.size, len(points)):
        read, count = list_rows(rows, first, which, points), 0
        batch = point_batch(rows, which, read, points)
        ahead = rows.address + (first + read) * rows.row_bytes + _PREFETCH_BYTES
        for r in range(read):
            starts[count] = point_start(batch, r)
            count += not skips or _is_finite(batch, starts[count], rows.width)
        for f in range(0, rows.width if count else 0, DOUBLES):
            column = pointer(table, f)
            pivot = load(column, PIVOT * stride, DOUBLES) if usable else point_values(batch, starts[0], f)
            plain, squares = load(column, SUM * stride, DOUBLES), load(column, SQUARES * stride, DOUBLES)
            least, most = load(column, MINIMUM * stride, DOUBLES), load(column, MAXIMUM * stride, DOUBLES)
            finest = load(column, FINEST * stride, DOUBLES)
            for r in range(count):
                prefetch(ahead)
                x, ahead = point_values(batch, starts[r], f), ahead + step
                offset = x - pivot
                plain, squares = plain + offset, squares + offset * offset
                least, most, finest = lesser(x, least), greater(x, most), finer(finest, x)
            store(column, PIVOT * stride, pivot)
            store(column, SUM * stride, plain)
            store(column, SQUARES * stride, squares)
            store(column, MINIMUM * stride, least)
            store(column, MAXIMUM * stride, most)
            store(column, FINEST * stride, finest)
        usable += count
    return usable


@helper
def _add(value: Any, sums: Sums, f: int) -> None:
    transfer(value, grid_of(sums.units), pointer(sums.limbs, 0), f * len(sums.units), -1)


@kernel
def add_moments(rows: RowView, weights: Any, plain: Sums, squares: Sums, points: Any) -> None:
    """Sum w x and w x^2 over the finite points, with what rounding lost, each in the `Sums` of one cluster."""
    which = on_stack(BATCH, np.int32)
    for first in range(0, rows.size, len(points)):
        count = list_rows(rows, first, which, points)
        batch = point_batch(rows, which, count, points)
        for r in range(count):
            if not _is_finite(batch, point_start(batch, r), rows.width):
                continue
            weight = weights[first + r] if plain.weighted else 1.0
            for f in range(0, rows.width, DOUBLES):
                x = point_values(batch, point_start(batch, r), f)
                product = x * weight
                _add(product, plain, f)
                _add(product * x, squares, f)
                _add(product_error(product, x), squares, f)
                if plain.weighted:
                    lost = product_error(x, weight)
                    _add(lost, plain, f)
                    _add(lost * x, squares, f)
                    _add(product_error(lost, x), squares, f)
            if plain.weighted:
                _add(splat(weight, DOUBLES), plain, rows.width + -rows.width % DOUBLES)


@kernel
def measure(rows: RowView, weights: Any, labels: Any, centres: Any, squared: Any, points: Any) -> tuple[float, float]:
    """Write each row's squared distance to the centre of its label, or NaN where that is -1.

    Returns their weighted sum in two parts, good to about 100 bits. Empty `weights` are all 1.
    """
    which, partials = on_stack(BATCH, np.int32), on_stack(_PARTIALS, np.float64)
    stride, factors, itemsize = rows.stride, pointer(rows.space, FACTOR * rows.stride), rows.row_bytes // rows.width
    high = low = splat(0.0, DOUBLES)
    for first in range(0, rows.size, len(points)):
        count, label, out = list_rows(rows, first, which, points), pointer(labels, first), pointer(squared, first)
        batch = point_batch(rows, which, count, points)
        ahead = rows.address + (first + count * batch.is_copy) * rows.row_bytes + _PREFETCH_BYTES
        for r in range(count):  # As `squared_distance`, less its last step, which is then taken for many rows at once.
            start, centre = point_start(batch, r), pointer(centres, max(label[r], 0) * stride)
            squares = splat(0.0, DOUBLES)
            for f in range(0, rows.width, DOUBLES):
                prefetch(ahead + r * rows.row_bytes + f * itemsize)
                difference = (point_values(batch, start, f) - load(centre, f, DOUBLES)) * load(factors, f, DOUBLES)
                squares += difference * difference
            store(partials, r * DOUBLES, squares)
        for r in range(0, count, DOUBLES):
            squares = total_of_each(load(partials, r * DOUBLES, _VECTOR_OF_ROWS), DOUBLES)
            has_label = where(lane_numbers(DOUBLES) < count - r, load_first(label, r, count - r, DOUBLES), -1) > -1
            store_first(out, r, count - r, where(has_label, squares, math.nan))
            if len(weights):
                squares *= load_first(weights, first + r, count - r, DOUBLES)
            high, lost = add_with_error(high, where(has_label, squares, 0))
            low += lost
    leading, trailing = 0.0, total(low)
    for i in range(DOUBLES):
        leading, rest = add_with_error(leading, lane(high, i))
        trailing += rest
    return leading, trailing


@kernel
def copy_points(rows: RowView, which: Any, out: Any) -> None:
    """Write the points of the rows `which` to `out`, `len(which)` by stride."""
    for first in range(0, len(which), BATCH):
        read_points(rows, pointer(which, first), min(BATCH, len(which) - first), pointer(out, first * rows.stride))
