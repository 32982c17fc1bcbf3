"""Screen a tile of rows against every centre in float32, and certify the labels that rounding cannot have changed.

In the frame, with exact row X and centre C, the nearest centre has the least score S = |C|^2 / 2 - X.C, and the
distance is sqrt(|X|^2 + 2 S). With u = 2^-24:

- Staging rounds each coordinate of X at most eight times, and each of C once: that moves S by at most 9u |X||C|.
- A chain of n multiply-adds, fused or not, errs by at most (n + 1) u (|C|^2 / 2 + |X||C|) to first order.
- The stored half square and lengths, the bounds' own arithmetic and the byte screen's scaling add under 16u of
  the same, and the higher orders add under 10% while n is at most 2^20.

So |computed - S| <= g (|C|^2 / 2 + |X||C|), with g = `rounding(n)`. The bound is each centre's own, so a far centre
costs the others nothing, and |X|^2, which all scores share, is not in it. Underflow adds under 2^-100, which a floor
of 2^-45 on |X| and TINY cover. A screen ranks the lower ends of these intervals. If the leader's upper end is below
every other lower end, then the difference of their distances, the margin, is positive; it only falls as |X|^2 grows,
so an upper bound serves for that. Taking 2^-21 of the larger distance off covers the roots, and the reference's own
rounding (n 2^-53). Anything not finite fails the test, and the row goes to the reference.
"""

from typing import Any

import numpy as np

from dkmeans.kernels.dense.centres import FAR, GROUP, HALF_SQUARE, LENGTH, PackedCentres, rounding
from dkmeans.kernels.dense.rows import RowView
from dkmeans.kernels.jit import helper
from dkmeans.kernels.simd.operations import (
    convert,
    greater,
    lane_numbers,
    lesser,
    load,
    lookup,
    multiply_add,
    pointer,
    prefetch,
    root,
    splat,
    store,
    transpose,
    view,
    where,
)
from dkmeans.kernels.target import REGISTER, SPAN

TILE = 64
"""Rows screened together, one in each lane."""
TINY = 2.0**-96

# Where a tile's results are in its float32 `lanes`. LEADER holds the bits of an int32.
SQUARE, NORM, BEST, SECOND, LEADER, UPPER, MARGIN, RADIUS, ROW_STEP, ROW_BLUR = range(0, 10 * TILE, TILE)
LANES_SIZE = 10 * TILE


@helper
def pack(staged: Any, stride: int, width: int, tile: Any, lanes: Any) -> None:
    """Transpose staged rows into `tile`, and bound their squares and lengths from above."""
    for r in range(0, TILE, REGISTER):
        even = odd = splat(np.float32(2.0**-91), REGISTER)
        for f in range(0, width, 4):
            column = pointer(tile, f * TILE + r)
            transpose(pointer(staged, r * stride + f), stride, column, TILE)
            a, b = load(column, 0, REGISTER), load(column, TILE, REGISTER)
            c, d = load(column, 2 * TILE, REGISTER), load(column, 3 * TILE, REGISTER)
            even, odd = multiply_add(c, c, multiply_add(a, a, even)), multiply_add(d, d, multiply_add(b, b, odd))
        square = (even + odd) * (1 + rounding(width))
        store(lanes, SQUARE + r, square)
        store(lanes, NORM + r, root(square))


@helper
def list_lines(rows: RowView, which: Any, count: int, lines: Any) -> int:
    """The addresses of the next tile's rows, one in each cache line.

    The screens prefetch one in each step of their inner loops. That is about the rate that memory sustains: in
    bursts, most prefetches are dropped.
    """
    each, offsets = (rows.row_bytes + 111) // 64, convert(lane_numbers(8) << 6, np.int64)
    for r in range(count):
        line = 0
        while line < each:
            store(lines, r * each + line, offsets + (rows.address + which[r] * rows.row_bytes + 64 * line))
            line += 8
    for f in range(0, rows.width if count else 0, 8):
        store(lines, count * each + f, splat(rows.address, 8))
    return count * each


@helper
def rank(top: Any, score: Any, label: Any) -> tuple[Any, Any, Any]:
    """Keep the least score, the next, and the first label that had the least."""
    best, second, leader = top
    return lesser(score, best), lesser(greater(score, best), second), where(score < best, label, leader)


@helper
def screen_floats(tile: Any, width: int, choice: Any, packed: PackedCentres, coming: Any, lanes: Any) -> None:
    """`choice` is the centres' numbers, how many they are, whether to keep the scores' lower ends, and where."""
    chosen, listed, keeps_scores, scores = choice
    stride, slots = packed.negated.shape[1], packed.facts.shape[1]
    halves, lengths = pointer(packed.facts, HALF_SQUARE * slots), pointer(packed.facts, LENGTH * slots)
    error, centres = rounding(width), pointer(packed.negated, 0)
    keep, (lines, wanted), fetched = np.float32(1) - error, coming, 0
    for r in range(0, TILE, SPAN):
        slack, far = load(lanes, NORM + r, SPAN) * -error, splat(np.float32(FAR), SPAN)
        top = far, far, splat(np.int32(0), SPAN)
        for p in range(0, listed, GROUP):
            ahead, fetched = pointer(lines, fetched), min(wanted, fetched + width)
            i, j, k, m = chosen[p], chosen[p + 1], chosen[p + 2], chosen[p + 3]
            a, b = multiply_add(slack, lengths[i], halves[i] * keep), multiply_add(slack, lengths[j], halves[j] * keep)
            c, d = multiply_add(slack, lengths[k], halves[k] * keep), multiply_add(slack, lengths[m], halves[m] * keep)
            for f in range(width):
                prefetch(ahead[f])
                x = load(tile, f * TILE + r, SPAN)
                a, b = multiply_add(x, centres[i * stride + f], a), multiply_add(x, centres[j * stride + f], b)
                c, d = multiply_add(x, centres[k * stride + f], c), multiply_add(x, centres[m * stride + f], d)
            top = rank(rank(rank(rank(top, a, i), b, j), c, k), d, m)
            if keeps_scores:
                store(scores, p * TILE + r, a)
                store(scores, (p + 1) * TILE + r, b)
                store(scores, (p + 2) * TILE + r, c)
                store(scores, (p + 3) * TILE + r, d)
        store(lanes, BEST + r, top[0])
        store(lanes, SECOND + r, top[1])
        store(lanes, LEADER + r, view(top[2], np.float32))


@helper
def upper_end(lanes: Any, r: int, k: int, packed: PackedCentres, error: Any) -> Any:
    """Of the leaders' scores, from their lower ends."""
    leaders = view(load(lanes, LEADER + r, REGISTER), np.int32)
    length = lookup(pointer(packed.facts, LENGTH * packed.facts.shape[1]), k, leaders)
    width = length * multiply_add(load(lanes, NORM + r, REGISTER), 2, length)
    return multiply_add(width, error, load(lanes, BEST + r, REGISTER)) + TINY


@helper
def certify(lanes: Any, k: int, packed: PackedCentres, error: Any, cap: Any) -> None:
    """Write each row's margin, at most `cap` and positive only if its label is certain, and a bound on its distance."""
    for r in range(0, TILE, REGISTER):
        square, upper = load(lanes, SQUARE + r, REGISTER), upper_end(lanes, r, k, packed, error)
        near = root(multiply_add(upper, 2, square))
        other = root(multiply_add(load(lanes, SECOND + r, REGISTER), 2, square))
        margin = lesser(cap, multiply_add(other, 1 - 2.0**-21, near * -1))
        store(lanes, MARGIN + r, where(square < 2.0**60, margin, 0))
        store(lanes, RADIUS + r, near)
        store(lanes, UPPER + r, upper)
