"""The pack step: a tile of rows, rescaled in float32 and transposed, so that each vector lane holds one row."""

from typing import Any, NamedTuple

import numpy as np

from dkmeans.kernels.dense.rows import FLOAT32, FLOAT64, RowView, read_floats
from dkmeans.kernels.dense.screens.centres import REST, SHIFT, TIMES, UNCHANGED, PackedCentres, rounding
from dkmeans.kernels.jit import helper
from dkmeans.kernels.simd.arithmetic import convert, multiply_add, root, splat
from dkmeans.kernels.simd.lanes import bits, lane_numbers, where
from dkmeans.kernels.simd.memory import load, pointer, pointer_at, prefetch, store
from dkmeans.kernels.simd.segments import load_quads, repeat, store_rows, sum_of, transpose
from dkmeans.kernels.target import REGISTER

TILE = 64
"""Rows screened together, one in each lane."""
SQUARE, NORM = 0, TILE
"""The first of a tile's `results`: upper bounds on each row's square and length."""
_QUAD_LANES = 4 * REGISTER


class FloatRows(NamedTuple):
    """A tile's rows in float32. Each may be read up to the stride, whatever lies past its width."""

    values: Any
    starts: Any  # The index of each row's first value, as int64. A tile that is not full repeats its first row.
    rescaling: Any  # What remains to be done to them: rows SHIFT, TIMES and REST.
    width: int
    stride: int


@helper
def float_rows(rows: RowView, which: Any, count: int, packed: PackedCentres, starts: Any, buffer: Any) -> FloatRows:
    """The rows where they are stored if that will do, and otherwise a copy in `buffer`."""
    lanes, values = lane_numbers(TILE), pointer_at(rows.address, np.float32)
    firsts = convert(where(lanes < count, load(which, 0, TILE), which[0]), np.int64) * np.int32(rows.width)
    is_near_end = bits(firsts > rows.size * rows.width - rows.stride) != 0  # Reading a stride would leave the block.
    if rows.form != FLOAT32 or is_near_end:
        read_floats(rows, which, count, pointer(packed.rescaling, 0), buffer)
        values, firsts = buffer, convert(where(lanes < count, lanes, 0) * rows.stride, np.int64)
    store(starts, 0, firsts)
    rescaling = pointer(packed.rescaling32, (rows.form >= FLOAT64) * UNCHANGED * rows.stride)
    return FloatRows(values, starts, rescaling, rows.width, rows.stride)


def rescaler(lanes: int, copies: int) -> Any:
    """A helper for vectors of this shape, which must be known when it is compiled."""

    @helper
    def rescale(x: Any, rows: FloatRows, f: int) -> Any:
        """`x` holds `lanes` columns from `f` on, of each of `copies` rows. Those past the width become zero."""
        table, stride = pointer(rows.rescaling, f), rows.stride
        shift, times = repeat(load(table, SHIFT * stride, lanes), copies), load(table, TIMES * stride, lanes)
        x = multiply_add(x - shift, repeat(times, copies), repeat(load(table, REST * stride, lanes), copies))
        return where(repeat(lane_numbers(lanes), copies) < rows.width - f, x, 0)

    return rescale


_rescale_quads = rescaler(4, REGISTER)


@helper
def list_prefetches(rows: RowView, which: Any, count: int, lines: Any) -> int:
    """Write an address in each cache line of the next tile's rows, and return how many.

    The steps on this tile fetch a few of them in each turn of their inner loops. In bursts, most would be dropped.
    """
    count = max(0, count)
    each = (rows.row_bytes + 63) // 64 + (rows.row_bytes > 16 and (rows.row_bytes | rows.address) % 64 != 0)
    span = (which[count - 1] - which[0] + 1) * rows.row_bytes if count else 0
    if 0 < span < 64 * (count * each - 1):  # The rows lie so close that they share lines: fetch them as one.
        count, each = 1, span // 64 + 2
    if count > 1 and each < 8:
        firsts = convert(load(which, 0, TILE), np.int64) * np.int32(rows.row_bytes) + rows.address
        for line in range(each):
            store(lines, line * count, firsts + min(64 * line, rows.row_bytes - 1))
    else:  # Memory is quicker to give one row after another.
        offsets = convert(lane_numbers(8) << 6, np.int64)
        for r in range(count):
            for line in range(0, each, 8):
                store(lines, r * each + line, offsets + (rows.address + which[r] * rows.row_bytes + 64 * line))
    for i in range(count * each, count * each + rows.width + 4, 8):  # Loops may go so far past the end.
        store(lines, i, splat(rows.address, 8))
    return count * each


@helper
def pack(rows: FloatRows, tile: Any, prefetches: Any, results: Any) -> None:
    """Fill `tile`, column by row, and the first `results`."""
    (lines, wanted), fetched, goal = prefetches, 0, 0
    pace = -(-wanted // (TILE // REGISTER * -(-rows.width // 4)))
    for r in range(0, TILE, REGISTER):
        squares = splat(np.float32(0), _QUAD_LANES)
        for f in range(0, rows.width, 4):
            goal = min(wanted, goal + pace)
            while fetched < goal:
                for i in range(4):
                    prefetch(lines[fetched + i])
                fetched += 4
            columns = transpose(_rescale_quads(load_quads(pointer(rows.values, f), pointer(rows.starts, r)), rows, f))
            store_rows(pointer(tile, f * TILE + r), TILE, columns, 4)
            squares = multiply_add(columns, columns, squares)
        square = multiply_add(sum_of(squares, 4), 1 + rounding(rows.width), 2.0**-90)  # The floor: see `screen`.
        store(results, SQUARE + r, square)
        store(results, NORM + r, root(square))
