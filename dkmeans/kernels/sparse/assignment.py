"""Bring sparse rows' labels up to date with new centres, in the five steps of `dense.assign`:

1. Skip the rows whose margin or lead shows that their label holds (`drift`).
2. Pack the centres by feature, in float32 (`centres`).
3. Screen a row: its score for each centre, |C|^2 / 2 - X.C, takes only its stored values (`products`).
4. Certify the label if its score leads by more than the error can be. The bound is that of `dense.screens`, for a chain
   of as many terms as the row stores.
5. Settle any other row among the centres that might win (`reference`).
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkmeans.kernels.dense.margins import UNDERFLOW, UP
from dkmeans.kernels.dense.screens.centres import FAR, rounding
from dkmeans.kernels.dense.screens.screen import LARGEST_SQUARE, TINY, rank
from dkmeans.kernels.jit import aligned, helper, kernel, padded
from dkmeans.kernels.simd.arithmetic import multiply_add, splat
from dkmeans.kernels.simd.lanes import bits, lane, lane_numbers, least, lowest_bit, where
from dkmeans.kernels.simd.memory import load, pointer, pointer_at, store
from dkmeans.kernels.simd.opaque import opaque
from dkmeans.kernels.space import SINGLES
from dkmeans.kernels.sparse.centres import ByFeature, Lengths, pack_centres
from dkmeans.kernels.sparse.drift import Drift
from dkmeans.kernels.sparse.products import LENGTH, SQUARE, Workspace, multiply
from dkmeans.kernels.sparse.reference import admit, measure, tie_slack
from dkmeans.kernels.sparse.rows import (
    Point,
    Points,
    RowView,
    factors_of,
    prefetch_values,
    read_point,
    unit_of,
    weigh_magnitudes,
)
from dkmeans.limits import LARGEST_VALUE

LEAD_BYTES = 4
"""For each row."""
_MOST_TERMS = 2**20
"""The error bound holds for rows of up to so many values."""
_LARGEST_MARGIN = 2.0**120
"""Margins are float32, in the units of the scaled space. Rows that are farther apart only lose their skipping."""
_TOTALS_SLACK = 2.0**-28
"""Of the last running total: it covers the rounding of two of them, over the most values that a row can have."""
_SUSPECT_SQUARE = LARGEST_VALUE**2


class Screen(NamedTuple):
    """Centres as the screen takes them, rescaled so that the longest is about 1 long."""

    packed: ByFeature
    halves: NDArray[np.float32]  # Half of each squared length, and FAR for the padding.
    lengths: NDArray[np.float32]
    is_sound: bool  # Or else the centres are too large for float32, and every row is settled.


class Margins(NamedTuple):
    labels: NDArray[np.int32]  # -1 for a row that is not finite, or not yet assigned.
    values: NDArray[np.float32]  # NaN for the former, and 0 for the latter.
    leads: NDArray[np.float32]  # Empty where there is no room for them.


def screen_for(centres: Points, lengths: Lengths, factors: NDArray[np.float64]) -> Screen:
    squares = lengths.squares[:, 0]
    largest = float(squares.max())
    scale = math.ldexp(1.0, min(400, -(math.frexp(largest)[1] // 2)))  # Held so that its square stays finite.
    halves, roots = aligned((2, padded(len(squares), SINGLES)), np.float32)
    halves[:] = FAR
    if is_sound := largest < math.inf:
        rescaled = squares * scale * scale
        halves[: len(squares)], roots[: len(squares)] = rescaled / 2, np.sqrt(rescaled)
    return Screen(pack_centres(centres, factors, scale, np.float32), halves, roots, is_sound)


@helper
def _rounded_down(bound: float) -> float:
    """So that it is still a bound in float32."""
    return min(bound, _LARGEST_MARGIN) * (1 - 2.0**-22) - UNDERFLOW


@helper
def _skip(rows: RowView, first: int, drift: Drift, margins: Margins, queue: Any, totals: Any) -> tuple[int, int]:
    """Take the drift from the bounds of some rows from `first` on, and put those that have none left in the `queue`.

    Returns how many those are, and the next row. With leads it takes only the rows whose values fit in `totals`, so
    that they are still in cache for the screen.
    """
    labels, values, leads = pointer(margins.labels, 0), pointer(margins.values, 0), pointer(margins.leads, 0)
    starts, last, waiting = pointer_at(rows.starts, np.int64), rows.size, 0
    if uses_leads := len(drift.margin_losses) > 0 and len(margins.leads) > 0:
        last, start = first + 1, starts[first]
        while last < rows.size and starts[last + 1] - start < len(totals):
            last += 1
        weigh_magnitudes(rows, start, starts[last], pointer(drift.ranges, 0), pointer(totals, 0))
        before = pointer(totals, -start)
        slack = before[starts[last]] * _TOTALS_SLACK
        for i in range(first, last):
            prefetch_values(rows, starts[i] + len(totals))  # Those of the next call.
            own = (before[starts[i + 1]] - before[starts[i]] + slack) * (unit_of(rows, i) if rows.cosine else 1.0)
            leads[i] = (leads[i] - (pointer(drift.lead_losses, 0)[max(labels[i], 0)] + own) * UP) * (1 - 2.0**-22)
    for i in range(first, last if len(drift.margin_losses) else 0):
        values[i] = (values[i] - pointer(drift.margin_losses, 0)[max(labels[i], 0)]) * (1 - 2.0**-22)
    for i in range(first, last):
        queue[waiting] = i
        waiting += (values[i] <= 0) & (not (leads[i] > 0 if uses_leads else False))
    return waiting, last


@helper
def _screen(screen: Screen, scores: Any, norm: Any, error: Any) -> tuple[int, float, float]:
    """Turn the products into the lower ends of the scores. Returns the centre that has the least, and the two least."""
    far, numbers = splat(np.float32(math.inf), SINGLES), lane_numbers(SINGLES)
    ranking, keep, slack = (far, far, numbers), np.float32(1) - error, norm * -error
    for j in range(0, len(screen.halves), SINGLES):
        lowest = multiply_add(load(screen.lengths, j, SINGLES), slack, load(screen.halves, j, SINGLES) * keep)
        score = lowest - load(scores, opaque(j), SINGLES)
        store(scores, j, score)
        ranking = rank(ranking, score, numbers + j)
    bests, seconds, labels = ranking
    best = least(bests)
    winner = lowest_bit(bits(bests == best) | 1 << SINGLES - 1)
    return lane(labels, winner), best, least(where(numbers == winner, seconds, bests))


@helper
def _settle(rows: RowView, point: Point, centres: Points, lengths: Lengths, scores: Any, upper: Any, best: Any) -> None:
    """Write to `best` the nearest of the centres whose score is not above `upper`; of them all if that is NaN."""
    best[0][0], slack = -1, tie_slack(point, lengths)
    for j in range(len(lengths.squares)):
        if not scores[j] > upper:
            square = measure(point, centres, lengths, j, factors_of(rows))
            admit(point, centres, j, square, slack, factors_of(rows), best)


@kernel
def assign(
    rows: RowView,
    centres: Points,
    lengths: Lengths,
    screen: Screen,
    drift: Drift,
    margins: Margins,
    moves: Any,
    scratch: Workspace,
) -> tuple[int, bool]:
    """Update `margins`. Returns how many rows changed label, and whether any may hold a bad value.

    `moves` is 2 by rows, and gets those rows and their old labels.
    """
    labels, values = pointer(margins.labels, 0), pointer(margins.values, 0)
    starts, pitch = pointer_at(rows.starts, np.int64), len(screen.halves)
    queue, old_labels = pointer(moves, 0), pointer(moves, rows.size)
    moved, is_suspect, unit = 0, False, 1 / screen.packed.scale
    turn = waiting = unseen = rows.size - rows.size  # A plain 0 would have `_skip` compiled once more.
    while turn < waiting or unseen < rows.size:
        if turn == waiting:  # The queue goes on after the rows that have moved, which are listed in its place.
            queued, unseen = _skip(rows, unseen, drift, margins, pointer(queue, moved), scratch.totals)
            turn, waiting = moved, moved + queued
            continue
        count = multiply(rows, pointer(queue, turn), waiting - turn, screen.packed, scratch)
        for r in range(count):
            i, squares, scores = queue[turn + r], pointer(scratch.squares, 2 * r), pointer(scratch.products, r * pitch)
            old, size, square = labels[i], starts[i + 1] - starts[i], squares[SQUARE] * (1 + 2.0**-28) + 2.0**-90
            norm, error = np.sqrt(np.float32(square)), rounding(size)
            new, best, second = _screen(screen, scores, norm, error)
            own = np.float64(pointer(screen.lengths, 0)[new])
            upper = best + own * (2 * norm + own) * error + TINY
            if not (screen.is_sound and square < LARGEST_SQUARE and size <= _MOST_TERMS):
                upper = math.nan
            near, far = np.sqrt(square + 2 * upper), np.sqrt(square + 2 * np.float64(second)) * (1 - 2.0**-21)
            margin, lead = (far - near) * unit, 0.0
            is_suspect |= not squares[LENGTH] < _SUSPECT_SQUARE
            if squares[LENGTH] != squares[LENGTH]:
                new, margin = -1, math.nan
            elif margin > 0:
                margin, lead = _rounded_down(margin), _rounded_down(margin * ((far + near) / 2 * unit))
            else:
                point = read_point(rows, i, scratch.point)[0]
                nearest = pointer(labels, i), pointer(scratch.point, size), np.intp(1)
                # The reference's own rounding may put first a centre that is a little farther.
                _settle(rows, point, centres, lengths, scores, upper + near * near * 2.0**-26, nearest)
                new, margin = labels[i], 0.0
            labels[i], values[i] = new, margin
            if len(margins.leads):
                pointer(margins.leads, 0)[i] = lead
            queue[moved], old_labels[moved] = i, old
            moved += new != old
        turn += count
    return moved, is_suspect
