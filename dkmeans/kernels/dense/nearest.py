"""The few nearest centres of each row, in the reference's order, among any number of centres.

Centres are screened a shard at a time, so that the packed centres and their scores stay in cache whatever K is. Each
row carries its nearest so far from shard to shard. The farthest of those sets a limit on the score, and only centres
whose score may be under it are measured in float64.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkmeans.kernels import target
from dkmeans.kernels.dense.assign import Workspace, list_everyone, room_for_scores, screen_tile
from dkmeans.kernels.dense.reference import is_nearer
from dkmeans.kernels.dense.rows import LOOKAHEAD, RowView, read_points
from dkmeans.kernels.dense.screens import screen
from dkmeans.kernels.dense.screens.byte_screen import unquantised
from dkmeans.kernels.dense.screens.centres import PackedCentres, rounding
from dkmeans.kernels.dense.screens.screen import LABEL, MARGIN, SECOND, UPPER, Shortlist
from dkmeans.kernels.dense.screens.tiles import SQUARE, TILE, list_prefetches
from dkmeans.kernels.jit import helper, kernel
from dkmeans.kernels.simd.arithmetic import lesser, splat, view
from dkmeans.kernels.simd.lanes import bits, lowest_bit, where
from dkmeans.kernels.simd.memory import load, pointer, recast, store
from dkmeans.kernels.space import FACTOR, squared_distance

SHARD = 2048
"""Centres that are screened together. Their scores for a tile take half a megabyte."""


class Nearest(NamedTuple):
    """Row by rank. They start as -1 and infinity, and a skipped row's stay so."""

    labels: NDArray[np.int32]
    squared: NDArray[np.float64]


@helper
def _admit(rows: RowView, point: Any, centres: Any, j: int, labels: Any, squares: Any, count: int) -> None:
    """Put centre `j` in its place among one row's nearest, if it has one."""
    factors, centre = pointer(rows.space, FACTOR * rows.stride), pointer(centres, j * rows.stride)
    square, place = squared_distance(point, centre, factors, rows.width), count
    while place and square < math.inf:
        rival = np.intp(labels[place - 1])
        if rival == j:
            return
        if not is_nearer(rows, point, centres, j, square, rival, squares[place - 1]):
            break
        place -= 1
    for at in range(count - 1, place - 1, -1):
        labels[at], squares[at] = (j, square) if at == place else (labels[at - 1], squares[at - 1])


@helper
def least_square(square: float, width: int) -> Any:
    """A lower bound on a rescaled row's square, from the screen's upper one."""
    return square * (1 - 4 * rounding(width)) - 2.0**-80


@helper
def prepare_tiles(rows: RowView, k: int, scratch: Workspace) -> Any:
    """For `score_tile`. Returns where it leaves the scores' lower ends, centre by row."""
    list_everyone(k, scratch)
    return room_for_scores(rows, scratch)


@helper
def score_tile(rows: RowView, start: int, k: int, packed: PackedCentres, scores: Any, scratch: Workspace) -> int:
    """Screen the tile of rows from `start` on against every centre. Returns its number of rows."""
    which, lines, count = pointer(scratch.lists, 0), pointer(scratch.lines, 0), min(TILE, rows.size - start)
    for r in range(2 * TILE + LOOKAHEAD):
        which[r] = min(start + r, rows.size - 1)
    prefetches = lines, list_prefetches(rows, pointer(which, TILE), count, lines)
    has_bytes = target.BYTE_PRODUCTS and len(packed.quantised) > 0
    shortlist = Shortlist(pointer(scratch.chosen, 0), k, k > 0, scores)  # A plain True has a type of its own.
    quantised, cap = unquantised(scratch.for_bytes), np.float32(math.inf)
    screen_tile(rows, which, count, quantised, shortlist, cap, packed, scratch, prefetches, has_bytes)
    return count


@helper
def _limit(farthest: float, square: float, scale: float, width: int) -> float:
    """Above the score of any centre that is as near as `farthest`, for a rescaled row of at most this `square`."""
    limit = (farthest * scale * scale * (1 + 2.0**-20) - least_square(square, width)) / 2
    return limit if square < screen.LARGEST_SQUARE else math.inf


@helper
def _least_scores(scores: Any, first: int, k: int, step: int, results: Any) -> None:
    """Write as each row's LABEL the centre of least score among every `step`th from `first`."""
    best, winner = splat(np.float32(math.inf), TILE), splat(np.int32(first), TILE)
    for j in range(first, k, step):
        score = load(scores, j * TILE, TILE)
        best, winner = lesser(score, best), where(score < best, j, winner)
    store(results, LABEL, view(winner, np.float32))


@kernel
def find_nearest(
    rows: RowView, centres: Any, first: int, k: int, packed: PackedCentres, out: Nearest, scratch: Workspace
) -> None:
    """Update `out` with the `k` padded `centres` from `first` on, from which `packed` is laid out."""
    results, which, scores = pointer(scratch.floats, 0), pointer(scratch.lists, 0), prepare_tiles(rows, k, scratch)
    point, winners = pointer(scratch.points, 0), pointer(recast(results, np.int32), LABEL)
    wanted = out.labels.shape[1]
    for start in range(0, rows.size, TILE):
        count = score_tile(rows, start, k, packed, scores, scratch)
        # UPPER is each row's limit. It is NaN, which no score is under, for a row that needs no more.
        unsound = 0
        for r in range(TILE):
            farthest = pointer(out.squared, (which[r] + 1) * wanted - 1)[0]
            limit = _limit(farthest, results[SQUARE + r], packed.scale[0], rows.width)
            is_done = r >= count or (wanted == 1 and results[MARGIN + r] > 0 and results[screen.BEST + r] > limit)
            results[UPPER + r] = math.nan if is_done else limit
            unsound |= (r < count and not results[SQUARE + r] < screen.LARGEST_SQUARE) << r
        # The best of each of `wanted` stripes come first, which lowers the limits before every centre is looked at.
        stripes = min(wanted, k)
        for turn in range(stripes + k):
            if turn < stripes:
                if wanted > 1 or unsound:
                    _least_scores(scores, turn, k, stripes, results)
                waiting = bits(load(results, UPPER, TILE) > -math.inf)
            elif turn == stripes and not bits(load(results, UPPER, TILE) > -math.inf):
                break
            else:
                waiting = bits(load(scores, (turn - stripes) * TILE, TILE) <= load(results, UPPER, TILE)) | unsound
            while waiting:
                r, waiting = lowest_bit(waiting), waiting & (waiting - 1)
                labels, squares = pointer(out.labels, which[r] * wanted), pointer(out.squared, which[r] * wanted)
                read_points(rows, pointer(which, r), np.intp(1), point)
                j = first + (winners[r] if turn < stripes else turn - stripes)
                _admit(rows, point, centres, j, labels, squares, wanted)
                limit = _limit(squares[wanted - 1], results[SQUARE + r], packed.scale[0], rows.width)
                is_skipped = labels[0] < 0  # Its point is not finite.
                is_done = is_skipped or (wanted == 1 and not unsound and results[SECOND + r] > limit)
                results[UPPER + r] = math.nan if is_done else limit
                unsound &= ~(is_skipped << r)
