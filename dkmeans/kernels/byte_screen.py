"""The cheaper screen for many wide centres: score in bytes, then rescore the few candidates in float32.

Rounding splits a staged row into x = x' + e and a centre into c = c' + h, where x' and c' are whole numbers of steps.
Their dot product is exact in int32, and x.c - x'.c' = e.c + x'.h, which by Cauchy-Schwarz is at most
|e||c| + (|x| + |e|)|h|. Both |e| and |h| are measured, and `screen`'s bound covers the float32 arithmetic around them.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkmeans.kernels.jit import aligned, helper
from dkmeans.kernels.panel import BIAS, BLUR, BYTE_ROUNDER, FAR, GROUP, HALF_SQUARE, LENGTH, STEP, Panel, rounding
from dkmeans.kernels.rows import SINGLES
from dkmeans.kernels.screen import BEST, LEADER, NORM, ROW_BLUR, ROW_STEP, SECOND, TILE, fetch_ahead, upper_end
from dkmeans.kernels.simd import (
    BYTE_LEVELS,
    bits,
    convert,
    count_bits,
    dot_bytes,
    fused_multiply_add,
    greater,
    lesser,
    load,
    lowest_bit,
    magnitude,
    multiply_add,
    pointer,
    recast,
    root,
    splat,
    store,
    total,
    view,
    where,
)
from dkmeans.kernels.target import REGISTER, SPAN

_OFFSET = BYTE_LEVELS + 1
"""Added to a row's bytes, since the instruction takes them unsigned."""


class ByteScratch(NamedTuple):
    words: NDArray[np.int32]
    """The tile, with four columns in each lane."""
    scores: NDArray[np.float32]
    """Centre by row: lower ends."""
    candidates: NDArray[np.int64]
    """Pairs of a centre and the bits of the rows that it might be nearest to."""


def byte_scratch(panel: Panel) -> ByteScratch:
    k, stride = panel.octets.shape
    return ByteScratch(
        aligned(stride // 4 * TILE * bool(k), np.int32), aligned(k * TILE, np.float32), np.empty(2 * k + 2, np.int64)
    )


@helper
def rescoring_error(width: int) -> Any:
    return rounding(width // SINGLES + 5)


@helper
def _round_tile(tile: Any, width: int, words: Any, lanes: Any) -> None:
    for r in range(0, TILE, SPAN):
        peak = splat(np.float32(2.0**-60), SPAN)
        for f in range(width):
            peak = greater(magnitude(load(tile, f * TILE + r, SPAN)), peak)
        steps, lost = BYTE_LEVELS / peak, splat(np.float32(0), SPAN)
        for first in range(0, width, 4):
            word = splat(np.int32(0), SPAN)
            for f in range(4):
                x = load(tile, (first + f) * TILE + r, SPAN)
                rounded = fused_multiply_add(x, steps, BYTE_ROUNDER + _OFFSET)
                difference = fused_multiply_add(x, steps, BYTE_ROUNDER + _OFFSET - rounded)
                lost = multiply_add(difference, difference, lost)
                word |= (view(rounded, np.int32) & 255) << 8 * f
            store(words, first // 4 * TILE + r, word)
        store(lanes, ROW_STEP + r, 1 / steps)
        store(lanes, ROW_BLUR + r, root(lost) / steps * (1 + rounding(width)))


@helper
def _record(top: Any, dots: Any, j: int, facts: Any, slots: int, row: Any, keep: Any, scores: Any) -> tuple[Any, Any]:
    step, per_length, per_blur = row
    score = multiply_add(per_length, facts[LENGTH * slots + j], facts[HALF_SQUARE * slots + j] * keep)
    score = multiply_add(per_blur, facts[BLUR * slots + j], score)
    score = multiply_add(convert(dots, np.float32) * facts[STEP * slots + j], step, score)
    store(scores, j * TILE, score)
    return lesser(score, top[0]), where(score < top[0], j, top[1])


@helper
def _score(width: int, k: int, panel: Panel, scratch: ByteScratch, coming: Any, lanes: Any) -> None:
    pitch, slots, facts = panel.octets.shape[1] // 4, panel.facts.shape[1], pointer(panel.facts, 0)
    error = rescoring_error(width)
    keep, fetched, share = np.float32(1) - error, 0, GROUP * SPAN // k + 1
    for r in range(0, TILE, SPAN):
        norm, blur = load(lanes, NORM + r, SPAN), load(lanes, ROW_BLUR + r, SPAN)
        row = load(lanes, ROW_STEP + r, SPAN), multiply_add(norm, error, blur) * -1, (norm + blur) * -(1 + error)
        top, scores = (splat(np.float32(FAR), SPAN), splat(np.int32(0), SPAN)), pointer(scratch.scores, r)
        for j in range(0, k, GROUP):
            fetch_ahead(coming, fetched, share)
            fetched += share
            bias, centre = pointer(facts, BIAS * slots + j), pointer(recast(panel.octets, np.int32), j * pitch)
            a, b = splat(np.int32(bias[0] * _OFFSET), SPAN), splat(np.int32(bias[1] * _OFFSET), SPAN)
            c, d = splat(np.int32(bias[2] * _OFFSET), SPAN), splat(np.int32(bias[3] * _OFFSET), SPAN)
            for f in range((width + 3) // 4):
                x = load(scratch.words, f * TILE + r, SPAN)
                a, b = dot_bytes(x, centre[f], a), dot_bytes(x, centre[pitch + f], b)
                c, d = dot_bytes(x, centre[2 * pitch + f], c), dot_bytes(x, centre[3 * pitch + f], d)
            top = _record(top, a, j, facts, slots, row, keep, scores)
            top = _record(top, b, j + 1, facts, slots, row, keep, scores)
            top = _record(top, c, j + 2, facts, slots, row, keep, scores)
            top = _record(top, d, j + 3, facts, slots, row, keep, scores)
        store(lanes, LEADER + r, view(top[1], np.float32))


@helper
def _rescore(staged: Any, r: int, j: int, panel: Panel, lanes: Any, error: Any) -> Any:
    """The lower end of one row's float32 score for one centre."""
    stride, slots, facts = panel.negated.shape[1], panel.facts.shape[1], pointer(panel.facts, 0)
    dots = splat(np.float32(0), SINGLES)
    for f in range(0, stride, SINGLES):
        dots = multiply_add(load(staged, r * stride + f, SINGLES), load(panel.negated, j * stride + f, SINGLES), dots)
    half = facts[HALF_SQUARE * slots + j]
    return total(dots) + (half - error * (half + facts[LENGTH * slots + j] * lanes[NORM + r]))


@helper
def screen_bytes(
    staged: Any, tile: Any, width: int, k: int, panel: Panel, scratch: Any, coming: Any, lanes: Any
) -> bool:
    """Fill `lanes` as `screen_floats` does, unless there are so many candidates that it would be quicker."""
    _round_tile(tile, width, scratch.words, lanes)
    _score(width, k, panel, scratch, coming, lanes)
    scores, candidates = pointer(scratch.scores, 0), pointer(scratch.candidates, 0)
    leaders, error = pointer(recast(lanes, np.int32), LEADER), rescoring_error(width)
    for r in range(TILE):
        lanes[BEST + r] = _rescore(staged, r, leaders[r], panel, lanes, error)
        scores[leaders[r] * TILE + r] = FAR
    for r in range(0, TILE, REGISTER):
        store(lanes, SECOND + r, upper_end(lanes, r, k, panel, error))
    to_beat, rest, listed, pairs = load(lanes, SECOND, TILE), splat(np.float32(FAR), TILE), 0, 0
    for j in range(k):
        score = load(scores, j * TILE, TILE)
        might_win = score <= to_beat
        rest, rows = where(might_win, rest, lesser(score, rest)), bits(might_win)
        candidates[listed], candidates[listed + 1] = j, rows
        listed, pairs = listed + 2 * (rows != 0), pairs + count_bits(rows)
    if pairs > TILE * k // 8:
        return False
    store(lanes, SECOND, rest)
    at = 0
    for _ in range(pairs):
        j, rows = candidates[at], candidates[at + 1]
        r, others = lowest_bit(rows), rows & (rows - 1)
        candidates[at + 1], at = others, at + 2 * (others == 0)
        score, best = _rescore(staged, r, j, panel, lanes, error), lanes[BEST + r]
        lanes[BEST + r], lanes[SECOND + r] = min(score, best), min(max(score, best), lanes[SECOND + r])
        leaders[r] += (j - leaders[r]) * (score < best)
    return True
