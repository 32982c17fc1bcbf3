"""The dot products of a tile of rows with every centre. None is fused, so every processor gives the same bits.

A row is short, so a loop over its values ends in a mispredicted branch, behind which each miss of the cache would wait
its turn. So with many centres the tile's values are first looked up in one long loop, which also fetches what they will
need. With few, the misses are too few to repay that.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkmeans.kernels.jit import aligned, helper
from dkmeans.kernels.simd.arithmetic import splat
from dkmeans.kernels.simd.memory import load, load_first, pointer, prefetch, store
from dkmeans.kernels.simd.opaque import opaque
from dkmeans.kernels.space import SINGLES
from dkmeans.kernels.sparse.centres import RUN_SHARE, ByFeature
from dkmeans.kernels.sparse.rows import STEP, Point, RowView, factors_of, point_buffer, prefetch_rows, read_point

TILE = 32
"""The most rows in a tile."""
_TILE_VALUES, _TILE_PRODUCTS = 512, 2048
"""A tile takes no more rows once it has so many values or products, so that it stays in the nearest caches."""
_WEIGHED = 4096
"""The skip step weighs so many values at a time, in the nearest cache."""
_FETCHED_LINES = 16
"""Of each run. The processor follows a longer one by itself."""
LENGTH, SQUARE = range(2)


class Workspace(NamedTuple):
    point: NDArray[np.float64]
    totals: NDArray[np.float64]  # For the skip step.
    products: NDArray[Any]  # Row by centre, in the type of the packed ones.
    squares: NDArray[np.float64]  # For each row: its LENGTH from `read_point`, and its SQUARE in the packed units.
    ends: NDArray[np.int64]  # Where each row's values end.
    values: NDArray[np.float64]
    columns: NDArray[np.int32]  # Two rows: each value's column and its row.
    rescaled: NDArray[Any]  # Two rows: the values that meet a run, and those that meet a list.
    places: NDArray[np.int64]  # Five rows: see `_multiply_tile`.


def workspace_for(rows: RowView, packed: ByFeature) -> Workspace:
    dtype, pitch, room = packed.runs.dtype, packed.runs.shape[1], _TILE_VALUES + rows.longest + STEP
    products = aligned((max(1, min(TILE, _TILE_PRODUCTS // pitch)), pitch), dtype)
    for_rows: Any = np.empty((TILE, 2)), np.empty(TILE, np.int64)
    for_values: Any = (
        np.empty(room),
        np.empty((2, room), np.int32),
        np.empty((2, room), dtype),
        np.empty((5, room), np.int64),
    )
    return Workspace(point_buffer(rows), np.empty(max(_WEIGHED, rows.longest) + 1), products, *for_rows, *for_values)


def _run_adder(lanes: int) -> Any:
    @helper
    def add_runs(runs: Any, places: Any, values: Any, count: int, products: Any, at: int) -> None:
        """The products of `lanes` centres are added up in registers."""
        sums = splat(products.dtype.type(0), lanes)
        for q in range(count):
            sums += load(runs, places[opaque(q)], lanes) * values[q]
        store(products, at, sums)

    return add_runs


_add_one, _add_two, _add_four = (_run_adder(vectors * SINGLES) for vectors in (1, 2, 4))


@helper
def _read_row(rows: RowView, which: Any, r: int, waiting: int, scale: float, values: Any, scratch: Workspace) -> Any:
    """The tile's row `r` as a scaled point in `values`. Its squares are noted."""
    prefetch_rows(rows, which, r, waiting)
    point, length = read_point(rows, which[r], values)
    square = length
    if rows.is_scaled and length == length:
        square = 0.0
        for q in range(point.size):
            point.values[q] *= factors_of(rows)[point.columns[opaque(q)]]
            square += point.values[q] * point.values[q]
    squares = pointer(scratch.squares, 2 * r)
    squares[LENGTH], squares[SQUARE] = length, square * scale * scale
    return point


@helper
def multiply(rows: RowView, which: Any, waiting: int, packed: ByFeature, scratch: Workspace) -> int:
    """Fill `scratch.products` and `scratch.squares` for a tile from the `waiting` rows `which`. Returns its rows."""
    columns, owners, count, end = pointer(scratch.columns, 0), pointer(scratch.columns, len(scratch.values)), 0, 0
    are_few = packed.runs.shape[1] <= RUN_SHARE
    while count < min(waiting, len(scratch.products)) and end < _TILE_VALUES:
        point = _read_row(rows, which, count, waiting, packed.scale, pointer(scratch.values, end), scratch)
        if are_few:
            _multiply_row(point, packed, pointer(scratch.products, count * packed.runs.shape[1]))
        else:
            for q in range(0, point.size, STEP):
                store(columns, end + opaque(q), load_first(point.columns, q, min(point.size - q, STEP), STEP))
                store(owners, end + q, splat(np.int32(count), STEP))
            end = pointer(scratch.ends, 0)[count] = end + point.size
        count += 1
    if not are_few:
        _multiply_tile(count, packed, scratch)
    return count


@helper
def _multiply_row(point: Point, packed: ByFeature, products: Any) -> None:
    """For up to `RUN_SHARE` centres, which are one vector or two, and have no lists."""
    pitch, places, kind = packed.runs.shape[1], pointer(packed.places, 0), packed.runs.dtype.type
    first = last = splat(kind(0), SINGLES)
    for q in range(point.size):
        run = pointer(packed.runs, -places[2 * point.columns[opaque(q)]] * pitch)
        value = kind(point.values[q] * packed.scale)
        first += load(run, 0, SINGLES) * value
        last += load(run, pitch - SINGLES, SINGLES) * value
    store(products, 0, first)
    store(products, pitch - SINGLES, last)


@helper
def _multiply_tile(count: int, packed: ByFeature, scratch: Workspace) -> None:
    """For `count` rows whose values, columns and ends are in `scratch`."""
    room, pitch, ends = len(scratch.values), packed.runs.shape[1], pointer(scratch.ends, 0)
    columns, owners, values = pointer(scratch.columns, 0), pointer(scratch.columns, room), pointer(scratch.values, 0)
    for_runs, for_lists = pointer(scratch.rescaled, 0), pointer(scratch.rescaled, room)
    run_starts, runs_before = pointer(scratch.places, 0), pointer(scratch.places, room)
    list_starts, list_ends, list_rows = (
        pointer(runs_before, room),
        pointer(runs_before, 2 * room),
        pointer(runs_before, 3 * room),
    )
    runs = lists = runs_before[0] = 0
    line_values = 64 // packed.runs.itemsize
    for q in range(ends[count - 1]):  # Sorted into the two kinds with no branch.
        place, value = pointer(packed.places, 2 * columns[q]), values[q] * packed.scale
        begin, end = int(place[0]), int(place[1])
        run_starts[runs], for_runs[runs] = -begin * pitch, value
        list_starts[lists], list_ends[lists], list_rows[lists], for_lists[lists] = begin, end, owners[q] * pitch, value
        runs, lists = runs + (begin < 0), lists + (begin > 0)
        runs_before[q + 1] = runs
    for line in range(0, min(pitch, _FETCHED_LINES * line_values), line_values):
        for q in range(runs):
            prefetch(pointer(packed.runs, run_starts[q] + line))
    for q in range(lists):
        prefetch(pointer(packed.owners, list_starts[q]))
        prefetch(pointer(packed.listed, list_starts[q]))
    first = 0
    for r in range(count):
        last, j = runs_before[ends[r]], 0
        starts, factors = pointer(run_starts, first), pointer(for_runs, first)
        while j < pitch:
            table, at = pointer(packed.runs, j), r * pitch + j
            if pitch - j >= 4 * SINGLES:
                _add_four(table, starts, factors, last - first, scratch.products, at)
                j += 4 * SINGLES
            elif pitch - j >= 2 * SINGLES:
                _add_two(table, starts, factors, last - first, scratch.products, at)
                j += 2 * SINGLES
            else:
                _add_one(table, starts, factors, last - first, scratch.products, at)
                j += SINGLES
        first = last
    for q in range(lists):
        products = pointer(scratch.products, list_rows[q])
        for p in range(list_starts[q], list_ends[q]):
            products[pointer(packed.owners, 0)[opaque(p)]] += pointer(packed.listed, 0)[p] * for_lists[q]
