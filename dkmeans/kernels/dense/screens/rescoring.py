"""Rescoring in float32 the rows whose winner the byte screen leaves in doubt."""

from typing import Any

import numpy as np

from dkmeans.kernels.dense.screens.centres import FAR, HALF_SQUARE, LENGTH, PackedCentres, rounding
from dkmeans.kernels.dense.screens.screen import BEST, LABEL, SECOND, UPPER, upper_end
from dkmeans.kernels.dense.screens.tiles import NORM, TILE, FloatRows, rescaler
from dkmeans.kernels.jit import helper
from dkmeans.kernels.simd.arithmetic import lesser, multiply_add, splat
from dkmeans.kernels.simd.lanes import bits, count_bits, lowest_bit, where
from dkmeans.kernels.simd.memory import load, on_stack, pointer, recast, store
from dkmeans.kernels.simd.segments import load_rows, total_of_each
from dkmeans.kernels.space import SINGLES

_PAIRS_AT_ONCE = 4
"""Rescored together, so that they share the loads of the rescaling and their sums overlap."""
_PAIRS_LANES = _PAIRS_AT_ONCE * SINGLES
_rescale = rescaler(SINGLES, _PAIRS_AT_ONCE)
ROOM = 3 * TILE
"""For a list of up to a tile's worth, with what reading and appending touch past its end."""


@helper
def rescoring_error(width: int) -> Any:
    return rounding(width // SINGLES + 5)  # Each lane's chain, then four halvings and the half square.


@helper
def list_rivals(shortlist: Any, rivals: Any, results: Any) -> tuple[int, int]:
    """Those whose lower end is under a winner's upper end. Returns how many pairs that makes, and their rows' bits.

    SECOND becomes the least of the other lower ends.
    """
    to_beat, rest = load(results, UPPER, TILE), splat(np.float32(FAR), TILE)
    found = pairs = contested = 0
    for p in range(shortlist.size):
        score = load(shortlist.scores, p * TILE, TILE)
        might_win = score <= to_beat
        rest, mask = where(might_win, rest, lesser(score, rest)), bits(might_win)
        rivals[found], rivals[found + 1] = p, mask
        found += 2 * (mask != 0)
        pairs, contested = pairs + count_bits(mask), contested | mask
    store(results, SECOND, rest)
    return pairs, contested


@helper
def _rescore(floats: FloatRows, places: Any, count: int, shortlist: Any, packed: PackedCentres, results: Any) -> None:
    """Score in float32 the pairs at these `places` among the scores, and rank them. `floats.starts` goes by lane."""
    starts, centre_starts, dots = on_stack(ROOM, np.int64), on_stack(ROOM, np.int64), on_stack(ROOM, np.float32)
    for i in range(count + -count % _PAIRS_AT_ONCE):
        place = places[min(i, count - 1)]
        starts[i], centre_starts[i] = floats.starts[place % TILE], shortlist.centres[place // TILE] * floats.stride
    for i in range(0, count, _PAIRS_AT_ONCE):
        sums = splat(np.float32(0), _PAIRS_LANES)
        for f in range(0, floats.width, SINGLES):
            x = load_rows(pointer(floats.values, f), pointer(starts, i), _PAIRS_AT_ONCE, SINGLES)
            centre = load_rows(pointer(packed.negated, f), pointer(centre_starts, i), _PAIRS_AT_ONCE, SINGLES)
            sums = multiply_add(_rescale(x, floats, f), centre, sums)
        store(dots, i, total_of_each(sums, _PAIRS_AT_ONCE))
    winners, scalars = pointer(recast(results, np.int32), LABEL), pointer(packed.scalars, 0)
    slots, error = packed.scalars.shape[1], rescoring_error(floats.width)
    for i in range(count):
        j, r = shortlist.centres[places[i] // TILE], places[i] % TILE
        half, length, norm = scalars[HALF_SQUARE * slots + j], scalars[LENGTH * slots + j], results[NORM + r]
        score, best = dots[i] + (half - (half + length * norm) * error), results[BEST + r]
        shortlist.scores[places[i]] = score
        results[BEST + r], results[SECOND + r] = min(score, best), min(max(score, best), results[SECOND + r])
        upper = upper_end(score, length, norm, error)
        winners[r], results[UPPER + r] = (j, upper) if score < best else (winners[r], results[UPPER + r])


@helper
def rescore_contested(
    floats: FloatRows, places: Any, count: int, rivals: Any, pairs: int, shortlist: Any, packed: Any, results: Any
) -> None:
    """First the `count` winners at `places`, which rules out about half of the `pairs` in `rivals`; then the rest."""
    at = 0
    while count:
        _rescore(floats, places, count, shortlist, packed, results)
        count = 0
        while pairs and count < TILE:
            p, mask = rivals[at], rivals[at + 1]
            r, others = lowest_bit(mask), mask & (mask - 1)
            rivals[at + 1] = others
            at, pairs = at + 2 * (others == 0), pairs - 1
            score, places[count] = shortlist.scores[p * TILE + r], p * TILE + r
            might_win = score <= results[UPPER + r]
            results[SECOND + r] = min(results[SECOND + r], np.float32(FAR) if might_win else score)
            count += might_win
