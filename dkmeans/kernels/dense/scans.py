"""Kernels that visit every row of a block once, outside the assignment step.

They read a batch at a time into `points`, a `points_buffer`, through `which`, room for BATCH int32 indices.
"""

import math
from typing import Any

import numpy as np

from dkmeans.kernels.dense.rows import RowView, read_points
from dkmeans.kernels.jit import helper, kernel
from dkmeans.kernels.simd.arithmetic import greater, lesser, magnitude, splat, view
from dkmeans.kernels.simd.lanes import bits, where
from dkmeans.kernels.simd.memory import load, pointer, prefetch, store
from dkmeans.kernels.space import DOUBLES, FACTOR, squared_distance
from dkmeans.kernels.sums.limbs import Sums, add_with_error, product_error, transfer

BATCH = 64
"""The most rows that a `points_buffer` holds."""
# The rows of `survey`'s table. SUM and SQUARES are about PIVOT; FINEST is at most the lowest bit set in any value.
PIVOT, SUM, SQUARES, MINIMUM, MAXIMUM, FINEST = range(6)


@helper
def read_batch(rows: RowView, first: int, which: Any, points: Any) -> int:
    """Fill `points` from row `first` on, and return how many were read."""
    count, indices = min(len(points), rows.size - first), pointer(which, 0)
    for r in range(count):
        indices[r] = first + r
    read_points(rows, indices, count, pointer(points, 0))
    return count


@helper
def _is_finite(points: Any, first: int, last: int, rows: RowView) -> bool:
    carries = splat(0, DOUBLES)
    for f in range(0, rows.width, DOUBLES):
        for r in range(first, last):
            # One more in the exponent reaches the sign bit only from infinity or NaN.
            carries |= (view(load(points, r * rows.stride + f, DOUBLES), np.int64) & 2047 << 52) + (1 << 52)
    return bool(bits(carries < 0) == 0)


@kernel
def survey(rows: RowView, table: Any, which: Any, points: Any) -> int:
    """Count the finite points, and fill `table`, 6 by stride. Its sums start at 0, and its extremes infinite."""
    stride, usable, step = rows.stride, 0, -(-rows.row_bytes // -(-rows.width // DOUBLES))
    for first in range(0, rows.size, len(points)):
        count = read_batch(rows, first, which, points)
        ahead = rows.address + (first + 2 * count) * rows.row_bytes
        if not _is_finite(points, np.intp(0), count, rows):
            read, count = count, 0
            for r in range(read):
                for f in range(0, rows.width, DOUBLES):
                    store(points, count * stride + f, load(points, r * stride + f, DOUBLES))
                count += _is_finite(points, r, r + 1, rows)
        for f in range(0, rows.width if count else 0, DOUBLES):
            column = pointer(table, f)
            pivot = load(column, PIVOT * stride, DOUBLES) if usable else load(points, f, DOUBLES)
            plain, squares = load(column, SUM * stride, DOUBLES), load(column, SQUARES * stride, DOUBLES)
            least, most = load(column, MINIMUM * stride, DOUBLES), load(column, MAXIMUM * stride, DOUBLES)
            finest = load(column, FINEST * stride, DOUBLES)
            for r in range(count):
                prefetch(ahead)
                x, ahead = load(points, r * stride + f, DOUBLES), ahead + step
                offset, pattern = x - pivot, view(magnitude(x), np.int64)
                plain, squares = plain + offset, squares + offset * offset
                least, most = lesser(x, least), greater(x, most)
                # Clearing the lowest bit takes that bit off, or from a power of two at least half of it.
                lowest = magnitude(x) - view(pattern & (pattern - 1), np.float64)
                finest = where(x != 0, lesser(lowest, finest), finest)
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
    depth = len(sums.units)
    transfer(value, pointer(sums.limbs, 0), pointer(sums.units, 0), depth, f * depth, -1)


@kernel
def add_moments(rows: RowView, weights: Any, plain: Sums, squares: Sums, which: Any, points: Any) -> None:
    """Sum w x and w x^2 over the finite points, with what rounding lost, each in the `Sums` of one cluster."""
    for first in range(0, rows.size, len(points)):
        for r in range(read_batch(rows, first, which, points)):
            if not _is_finite(points, r, r + 1, rows):
                continue
            weight = weights[first + r] if plain.weighted else 1.0
            for f in range(0, rows.width, DOUBLES):
                x = load(points, r * rows.stride + f, DOUBLES)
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
def measure(
    rows: RowView, weights: Any, labels: Any, centres: Any, squared: Any, errors: Any, which: Any, points: Any
) -> tuple[float, float]:
    """Write each row's squared distance to the centre of its label, and add it, weighted, to that label's error.

    A label of -1 gets NaN, and empty `weights` are all 1. Returns the total in two parts, good to about 100 bits.
    """
    stride, factors, out = rows.stride, pointer(rows.space, FACTOR * rows.stride), pointer(squared, 0)
    high = low = 0.0
    for first in range(0, rows.size, len(points)):
        for r in range(read_batch(rows, first, which, points)):
            label = pointer(labels, first)[r]
            for offset in range(0, min(rows.row_bytes - 48, 1024), 64):  # Two batches ahead, up to 1 kB a row.
                prefetch(rows.address + (first + r + 2 * len(points)) * rows.row_bytes + offset)
            if label < 0:
                out[first + r] = math.nan
                continue
            point, centre = pointer(points, r * stride), pointer(centres, label * stride)
            square = squared_distance(point, centre, factors, rows.width)
            out[first + r] = square
            error = square * pointer(weights, first)[r] if len(weights) else square
            pointer(errors, 0)[label] += error
            high, lost = add_with_error(high, error)
            low += lost
    return high, low


@kernel
def copy_points(rows: RowView, which: Any, out: Any) -> None:
    """Write the points of the rows `which` to `out`, `len(which)` by stride."""
    for first in range(0, len(which), BATCH):
        read_points(rows, pointer(which, first), min(BATCH, len(which) - first), pointer(out, first * rows.stride))
