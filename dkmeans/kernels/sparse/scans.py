"""Kernels that visit every sparse row once, outside the assignment step. `buffer` is a `point_buffer`."""

import math
from typing import Any

import numpy as np

from dkmeans.kernels.jit import helper, kernel
from dkmeans.kernels.simd.arithmetic import splat
from dkmeans.kernels.simd.lanes import lane
from dkmeans.kernels.simd.memory import pointer, pointer_at
from dkmeans.kernels.simd.opaque import opaque
from dkmeans.kernels.space import DOUBLES
from dkmeans.kernels.sparse.centres import Lengths
from dkmeans.kernels.sparse.reference import squared_distance
from dkmeans.kernels.sparse.rows import Points, RowView, factors_of, point_at, prefetch_rows, read_point
from dkmeans.kernels.sums.limbs import Sums, add_product, add_with_error, finer, scalar_product_error

# What `survey` keeps for each column, of its stored values. SUM and SQUARES are about PIVOT.
COUNT, PIVOT, SUM, SQUARES, MINIMUM, MAXIMUM, FIELDS = range(7)


@kernel
def survey(rows: RowView, table: Any, summary: Any, buffer: Any) -> tuple[int, float]:
    """Count the usable points, and find a number no greater than the lowest bit set in any.

    `table` is column by FIELDS, and starts as zeros. So does `summary`, which gets each column's mean, summed squared
    deviations, minimum and maximum.
    """
    usable, finest = 0, splat(math.inf, 2)
    for i in range(rows.size):
        point, length = read_point(rows, i, buffer)
        usable += length == length
        for q in range(point.size if length == length else 0):
            column, x = pointer(table, point.columns[opaque(q)] * FIELDS), point.values[q]
            if column[COUNT] == 0:
                column[PIVOT] = column[MINIMUM] = column[MAXIMUM] = x
            offset, finest = x - column[PIVOT], finer(finest, splat(x, 2))
            column[COUNT] += 1
            column[SUM] += offset
            column[SQUARES] += offset * offset
            column[MINIMUM], column[MAXIMUM] = min(x, column[MINIMUM]), max(x, column[MAXIMUM])
    for f in range(rows.width):
        column = pointer(table, f * FIELDS)
        stored = column[COUNT]
        if stored > 0:  # Chan's update joins the stored values with the zeros.
            offset, zeros = column[SUM] / stored, usable - stored
            mean, squares = column[PIVOT] + offset, max(0.0, column[SQUARES] - offset * column[SUM])
            summary[0, f], summary[1, f] = mean * (stored / usable), squares + mean * mean * (stored * zeros / usable)
            least, most = column[MINIMUM], column[MAXIMUM]
            if zeros > 0:
                least, most = min(least, 0.0), max(most, 0.0)
            summary[2, f], summary[3, f] = least, most
    return usable, lane(finest, 0)


@helper
def _add(a: float, b: float, sums: Sums, column: int) -> None:
    depth = len(sums.units)
    limbs = pointer(sums.limbs, (column & -DOUBLES) * depth + (column & DOUBLES - 1))
    add_product(a, b, depth > 0, 1, limbs, DOUBLES, pointer(sums.units, 0), depth)


@kernel
def add_moments(rows: RowView, weights: Any, plain: Sums, squares: Sums, buffer: Any) -> None:
    """Sum w x and w x^2 over the usable points, with what rounding lost, each in the dense `Sums` of one cluster."""
    for i in range(rows.size):
        point, length = read_point(rows, i, buffer)
        if length != length:
            continue
        weight = weights[i] if plain.weighted else 1.0
        for q in range(point.size):
            column, x = np.intp(point.columns[q]), point.values[q]
            _add(x, weight, plain, column)
            for part in range(1 + plain.weighted):
                _add(scalar_product_error(x, weight) if part else x * weight, x, squares, column)
        if plain.weighted:
            _add(1.0, weight, plain, rows.width + -rows.width % DOUBLES)


@kernel
def copy_points(rows: RowView, out: Any, is_usable: Any, buffer: Any) -> None:
    """Write the points' values to `out`, in the places that the stored values have."""
    for i in range(rows.size):
        point, length = read_point(rows, i, buffer)
        is_usable[i] = length == length
        for q in range(point.size):
            pointer(out, pointer_at(rows.starts, np.int64)[i])[q] = point.values[q]


@kernel
def measure(
    rows: RowView, order: Any, labels: Any, centres: Points, lengths: Lengths, squared: Any, spread: Any, buffer: Any
) -> None:
    """Write each row's squared distance to the centre of its label; NaN for -1.

    `order` lists the rows by label, so that each centre is written once into `spread`, a dense row of zeros.
    """
    current, values = -1, pointer(spread, 0)
    for turn, i in enumerate(order):
        prefetch_rows(rows, pointer(order, 0), turn, len(order))
        label = labels[i]
        if label < 0:
            squared[i] = math.nan
            continue
        centre = point_at(centres, label)
        if label != current:
            last = point_at(centres, max(current, 0))
            for p in range(last.size):
                values[last.columns[p]] = 0.0
            for p in range(centre.size):
                values[centre.columns[p]] = centre.values[p]
            current = label
        point, length = read_point(rows, i, buffer)[0], pointer(lengths.squares, 2 * label)
        squared[i] = squared_distance(point, centre, length, factors_of(rows), values, label >= 0)


@kernel
def total_error(weights: Any, labels: Any, squared: Any) -> tuple[float, float]:
    """The weighted sum of the labelled rows' squares, in two parts, good to about 100 bits."""
    high = low = 0.0
    for i in range(len(labels)):
        if labels[i] >= 0:
            error = squared[i] * weights[i] if len(weights) else squared[i]
            high, lost = add_with_error(high, error)
            low += lost
    return high, low
