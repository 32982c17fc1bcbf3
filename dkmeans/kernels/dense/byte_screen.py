"""The cheaper screen for many wide centres: score in bytes, then rescore the few candidates in float32.

Rounding splits a staged row into x = x' + e and a centre into c = c' + h, where x' and c' are whole numbers of steps.
Their dot product is exact in int32, and x.c - x'.c' = e.c + x'.h, which by Cauchy-Schwarz is at most
|e||c| + (|x| + |e|)|h|. Both |e| and |h| are measured, and `screen`'s bound covers the float32 arithmetic around them.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkmeans.kernels.dense.centres import (
    BIAS,
    BLUR,
    BYTE_ROUNDER,
    FAR,
    GROUP,
    HALF_SQUARE,
    LENGTH,
    STEP,
    PackedCentres,
    rounding,
)
from dkmeans.kernels.dense.screen import BEST, LEADER, NORM, ROW_BLUR, ROW_STEP, SECOND, TILE, UPPER, upper_end
from dkmeans.kernels.jit import aligned, helper
from dkmeans.kernels.simd.byte_products import BYTE_LEVELS, dot_bytes
from dkmeans.kernels.simd.operations import (
    bits,
    convert,
    count_bits,
    fused_multiply_add,
    greater,
    lesser,
    load,
    lowest_bit,
    magnitude,
    multiply_add,
    pointer,
    prefetch,
    recast,
    root,
    splat,
    store,
    total,
    view,
    where,
)
from dkmeans.kernels.space import SINGLES
from dkmeans.kernels.target import REGISTER, SPAN

_OFFSET = BYTE_LEVELS + 1
"""Added to a row's bytes, since the instruction takes them unsigned."""


class ByteWorkspace(NamedTuple):
    words: NDArray[np.int32]
    """The tile, with four columns in each lane."""
    candidates: NDArray[np.int64]
    """Pairs of a place in the list of centres and the bits of the rows that it might be nearest to."""


def byte_workspace(packed: PackedCentres) -> ByteWorkspace:
    k, stride = packed.octets.shape
    return ByteWorkspace(aligned(stride // 4 * TILE * bool(k), np.int32), np.empty(2 * k + 2, np.int64))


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
def _record(top: Any, dots: Any, p: int, j: int, row: Any, out: Any) -> tuple[Any, Any]:
    step, per_length, per_blur = row
    facts, slots, keep, scores = out
    score = multiply_add(per_length, facts[LENGTH * slots + j], facts[HALF_SQUARE * slots + j] * keep)
    score = multiply_add(per_blur, facts[BLUR * slots + j], score)
    score = multiply_add(convert(dots, np.float32) * facts[STEP * slots + j], step, score)
    store(scores, p * TILE, score)
    return lesser(score, top[0]), where(score < top[0], p, top[1])


@helper
def _score(words: Any, width: int, choice: Any, packed: PackedCentres, coming: Any, lanes: Any) -> None:
    """Keep every score's lower end, and as LEADER the place in the list of the least."""
    chosen, listed, _, scores = choice
    pitch, slots, facts = packed.octets.shape[1] // 4, packed.facts.shape[1], pointer(packed.facts, 0)
    error, centres, biases = rescoring_error(width), recast(packed.octets, np.int32), pointer(facts, BIAS * slots)
    (lines, wanted), fetched, steps = coming, 0, (width + 3) // 4
    for r in range(0, TILE, SPAN):
        norm, blur = load(lanes, NORM + r, SPAN), load(lanes, ROW_BLUR + r, SPAN)
        row = load(lanes, ROW_STEP + r, SPAN), multiply_add(norm, error, blur) * -1, (norm + blur) * -(1 + error)
        top = splat(np.float32(FAR), SPAN), splat(np.int32(0), SPAN)
        out = facts, slots, np.float32(1) - error, pointer(scores, r)
        for p in range(0, listed, GROUP):
            ahead, fetched = pointer(lines, fetched), min(wanted, fetched + steps)
            i, j, k, m = chosen[p], chosen[p + 1], chosen[p + 2], chosen[p + 3]
            a, b = splat(np.int32(biases[i] * _OFFSET), SPAN), splat(np.int32(biases[j] * _OFFSET), SPAN)
            c, d = splat(np.int32(biases[k] * _OFFSET), SPAN), splat(np.int32(biases[m] * _OFFSET), SPAN)
            for f in range(steps):
                prefetch(ahead[f])
                x = load(words, f * TILE + r, SPAN)
                a, b = dot_bytes(x, centres[i * pitch + f], a), dot_bytes(x, centres[j * pitch + f], b)
                c, d = dot_bytes(x, centres[k * pitch + f], c), dot_bytes(x, centres[m * pitch + f], d)
            top = _record(_record(top, a, p, i, row, out), b, p + 1, j, row, out)
            top = _record(_record(top, c, p + 2, k, row, out), d, p + 3, m, row, out)
        store(lanes, LEADER + r, view(top[1], np.float32))


@helper
def _rescore(staged: Any, r: int, j: int, packed: PackedCentres, lanes: Any, error: Any) -> Any:
    """The lower end of one row's float32 score for one centre."""
    stride, slots, facts = packed.negated.shape[1], packed.facts.shape[1], pointer(packed.facts, 0)
    dots = splat(np.float32(0), SINGLES)
    for f in range(0, stride, SINGLES):
        dots = multiply_add(load(staged, r * stride + f, SINGLES), load(packed.negated, j * stride + f, SINGLES), dots)
    half = facts[HALF_SQUARE * slots + j]
    return total(dots) + (half - error * (half + facts[LENGTH * slots + j] * lanes[NORM + r]))


@helper
def screen_bytes(
    staged: Any,
    tile: Any,
    width: int,
    k: int,
    choice: Any,
    packed: PackedCentres,
    scratch: Any,
    coming: Any,
    lanes: Any,
) -> bool:
    """Fill `lanes` as `screen_floats` does, unless there are so many candidates that it would be quicker."""
    chosen, listed, _, scores = choice
    _round_tile(tile, width, pointer(scratch.words, 0), lanes)
    _score(pointer(scratch.words, 0), width, choice, packed, coming, lanes)
    candidates, error = pointer(scratch.candidates, 0), rescoring_error(width)
    leaders, places = pointer(recast(lanes, np.int32), LEADER), pointer(recast(lanes, np.int32), ROW_STEP)
    for r in range(TILE):
        places[r], leaders[r] = leaders[r], chosen[leaders[r]]
        lanes[BEST + r], scores[places[r] * TILE + r] = _rescore(staged, r, leaders[r], packed, lanes, error), FAR
    for r in range(0, TILE, REGISTER):
        store(lanes, UPPER + r, upper_end(lanes, r, k, packed, error))
    to_beat, rest, found, pairs = load(lanes, UPPER, TILE), splat(np.float32(FAR), TILE), 0, 0
    for p in range(listed):
        score = load(scores, p * TILE, TILE)
        might_win = score <= to_beat
        rest, rows = where(might_win, rest, lesser(score, rest)), bits(might_win)
        candidates[found], candidates[found + 1] = p, rows
        found, pairs = found + 2 * (rows != 0), pairs + count_bits(rows)
    if pairs > TILE * listed // 8:
        return False
    store(lanes, SECOND, rest)
    for r in range(TILE):
        scores[places[r] * TILE + r] = lanes[BEST + r]
    at = 0
    for _ in range(pairs):
        p, rows = candidates[at], candidates[at + 1]
        r, others = lowest_bit(rows), rows & (rows - 1)
        candidates[at + 1], at = others, at + 2 * (others == 0)
        score, best = _rescore(staged, r, chosen[p], packed, lanes, error), lanes[BEST + r]
        lanes[BEST + r], lanes[SECOND + r] = min(score, best), min(max(score, best), lanes[SECOND + r])
        leaders[r] += (chosen[p] - leaders[r]) * (score < best)
    return True
