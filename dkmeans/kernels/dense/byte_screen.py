"""The screen step for many wide centres: score in bytes, then rescore the few candidates in float32.

Quantising splits a row into x = x' + e and a centre into c = c' + h, where x' and c' are whole numbers of steps.
Their dot product is exact in int32, and x.c - x'.c' = e.c + x'.h, which by Cauchy-Schwarz is at most
|e||c| + (|x| + |e|)|h|. The residuals |e| and |h| are measured, and `screen` bounds the float32 arithmetic.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkmeans.kernels.dense import centres
from dkmeans.kernels.dense.centres import BYTE_ROUNDER, FAR, GROUP, HALF_SQUARE, LENGTH, PackedCentres, rounding
from dkmeans.kernels.dense.screen import BEST, LABEL, NORM, ROW_RESIDUAL, ROW_STEP, SECOND, TILE, UPPER, upper_end
from dkmeans.kernels.jit import aligned, helper
from dkmeans.kernels.simd.arithmetic import (
    convert,
    fused_multiply_add,
    greater,
    lesser,
    magnitude,
    multiply_add,
    root,
    splat,
    view,
)
from dkmeans.kernels.simd.byte_products import BYTE_LEVELS, BYTE_OFFSET, dot_bytes
from dkmeans.kernels.simd.lanes import bits, count_bits, lowest_bit, total, where
from dkmeans.kernels.simd.memory import load, pointer, prefetch, recast, store
from dkmeans.kernels.space import SINGLES
from dkmeans.kernels.target import REGISTER, SPAN


class ByteWorkspace(NamedTuple):
    words: NDArray[np.int32]
    """The tile, with four columns in each lane."""
    candidates: NDArray[np.int64]
    """Pairs of a place in the list of centres and the bits of the rows that it might be nearest to."""


def byte_workspace(packed: PackedCentres) -> ByteWorkspace:
    k, stride = packed.quantised.shape
    return ByteWorkspace(aligned(stride // 4 * TILE * bool(k), np.int32), np.empty(2 * k + 2, np.int64))


@helper
def rescoring_error(width: int) -> Any:
    return rounding(width // SINGLES + 5)  # Each lane's chain, then four halvings and the half square.


@helper
def _quantise_tile(tile: Any, width: int, words: Any, results: Any) -> None:
    """Round each row to bytes, in whole numbers of its own ROW_STEP, and bound what that loses in ROW_RESIDUAL."""
    for r in range(0, TILE, SPAN):
        peak = splat(np.float32(2.0**-60), SPAN)  # Not zero, which would be divided by.
        for f in range(width):
            peak = greater(magnitude(load(tile, f * TILE + r, SPAN)), peak)
        steps, lost = BYTE_LEVELS / peak, splat(np.float32(0), SPAN)
        for first in range(0, width, 4):
            word = splat(np.int32(0), SPAN)
            for f in range(4):
                x = load(tile, (first + f) * TILE + r, SPAN)
                rounded = fused_multiply_add(x, steps, BYTE_ROUNDER + BYTE_OFFSET)
                difference = fused_multiply_add(x, steps, BYTE_ROUNDER + BYTE_OFFSET - rounded)
                lost = multiply_add(difference, difference, lost)
                word |= (view(rounded, np.int32) & 255) << 8 * f
            store(words, first // 4 * TILE + r, word)
        store(results, ROW_STEP + r, 1 / steps)
        store(results, ROW_RESIDUAL + r, root(lost) / steps * (1 + rounding(width)))


@helper
def _record(ranking: Any, dots: Any, p: int, j: int, row: Any, out: Any) -> tuple[Any, Any]:
    """Store the lower ends for centre `j`, the `p`th listed. `ranking` is the least of them so far, and its `p`."""
    step, per_length, per_residual = row  # The row's step, and its error for each unit of |c| and of |h|.
    scalars, slots, keep, scores = out
    score = multiply_add(per_length, scalars[LENGTH * slots + j], scalars[HALF_SQUARE * slots + j] * keep)
    score = multiply_add(per_residual, scalars[centres.RESIDUAL * slots + j], score)
    score = multiply_add(convert(dots, np.float32) * scalars[centres.STEP * slots + j], step, score)
    store(scores, p * TILE, score)
    return lesser(score, ranking[0]), where(score < ranking[0], p, ranking[1])


@helper
def _score(words: Any, width: int, shortlist: Any, packed: PackedCentres, prefetches: Any, results: Any) -> None:
    """Keep every score's lower end, and as LABEL the place in the list of the least."""
    chosen, listed, _, scores = shortlist
    pitch, slots, scalars = packed.quantised.shape[1] // 4, packed.scalars.shape[1], pointer(packed.scalars, 0)
    error, quads = rescoring_error(width), recast(packed.quantised, np.int32)
    biases = pointer(scalars, centres.BIAS * slots)  # Starting from these cancels BYTE_OFFSET.
    (lines, wanted), fetched, steps = prefetches, 0, (width + 3) // 4
    for r in range(0, TILE, SPAN):
        norm, residual = load(results, NORM + r, SPAN), load(results, ROW_RESIDUAL + r, SPAN)
        step = load(results, ROW_STEP + r, SPAN)
        row = step, multiply_add(norm, error, residual) * -1, (norm + residual) * -(1 + error)
        ranking = splat(np.float32(FAR), SPAN), splat(np.int32(0), SPAN)
        out = scalars, slots, np.float32(1) - error, pointer(scores, r)
        for p in range(0, listed, GROUP):
            ahead, fetched = pointer(lines, fetched), min(wanted, fetched + steps)
            i, j, k, m = chosen[p], chosen[p + 1], chosen[p + 2], chosen[p + 3]
            a, b = splat(np.int32(biases[i] * BYTE_OFFSET), SPAN), splat(np.int32(biases[j] * BYTE_OFFSET), SPAN)
            c, d = splat(np.int32(biases[k] * BYTE_OFFSET), SPAN), splat(np.int32(biases[m] * BYTE_OFFSET), SPAN)
            for f in range(steps):
                prefetch(ahead[f])
                x = load(words, f * TILE + r, SPAN)
                a, b = dot_bytes(x, quads[i * pitch + f], a), dot_bytes(x, quads[j * pitch + f], b)
                c, d = dot_bytes(x, quads[k * pitch + f], c), dot_bytes(x, quads[m * pitch + f], d)
            ranking = _record(_record(ranking, a, p, i, row, out), b, p + 1, j, row, out)
            ranking = _record(_record(ranking, c, p + 2, k, row, out), d, p + 3, m, row, out)
        store(results, LABEL + r, view(ranking[1], np.float32))


@helper
def _rescore(rescaled: Any, r: int, j: int, packed: PackedCentres, results: Any, error: Any) -> Any:
    """The lower end of one row's float32 score for one centre."""
    stride, slots, scalars = packed.negated.shape[1], packed.scalars.shape[1], pointer(packed.scalars, 0)
    dots = splat(np.float32(0), SINGLES)
    for f in range(0, stride, SINGLES):
        x = load(rescaled, r * stride + f, SINGLES)
        dots = multiply_add(x, load(packed.negated, j * stride + f, SINGLES), dots)
    half = scalars[HALF_SQUARE * slots + j]
    return total(dots) + (half - error * (half + scalars[LENGTH * slots + j] * results[NORM + r]))


@helper
def screen_bytes(
    rows: Any, tile: Any, width: int, k: int, shortlist: Any, packed: Any, scratch: Any, prefetches: Any, results: Any
) -> bool:
    """Fill `results` as `screen_floats` does, from rescaled `rows` and their `tile`. Says whether it did."""
    chosen, listed, _, scores = shortlist
    _quantise_tile(tile, width, pointer(scratch.words, 0), results)
    _score(pointer(scratch.words, 0), width, shortlist, packed, prefetches, results)
    candidates, error = pointer(scratch.candidates, 0), rescoring_error(width)
    # Rescore each row's winner. Any other centre whose lower end is under the winner's upper end is a candidate.
    winners, places = pointer(recast(results, np.int32), LABEL), pointer(recast(results, np.int32), ROW_STEP)
    for r in range(TILE):
        places[r], winners[r] = winners[r], chosen[winners[r]]
        results[BEST + r] = _rescore(rows, r, winners[r], packed, results, error)
        scores[places[r] * TILE + r] = FAR
    for r in range(0, TILE, REGISTER):
        store(results, UPPER + r, upper_end(results, r, k, packed, error))
    to_beat, rest, found, pairs = load(results, UPPER, TILE), splat(np.float32(FAR), TILE), 0, 0
    for p in range(listed):
        score = load(scores, p * TILE, TILE)
        might_win = score <= to_beat
        rest, mask = where(might_win, rest, lesser(score, rest)), bits(might_win)
        candidates[found], candidates[found + 1] = p, mask
        found, pairs = found + 2 * (mask != 0), pairs + count_bits(mask)
    if pairs > TILE * listed // 8:  # Rescoring so many, one at a time, would be slower than `screen_floats`.
        return False
    store(results, SECOND, rest)
    for r in range(TILE):
        scores[places[r] * TILE + r] = results[BEST + r]
    at = 0
    for _ in range(pairs):
        p, mask = candidates[at], candidates[at + 1]
        r, others = lowest_bit(mask), mask & (mask - 1)
        candidates[at + 1], at = others, at + 2 * (others == 0)
        score, best = _rescore(rows, r, chosen[p], packed, results, error), results[BEST + r]
        results[BEST + r], results[SECOND + r] = min(score, best), min(max(score, best), results[SECOND + r])
        winners[r] += (chosen[p] - winners[r]) * (score < best)
    return True
