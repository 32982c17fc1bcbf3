"""The screen step for many wide centres: score in bytes, then rescore the few candidates in float32.

Quantising splits a row into x = x' + e and a centre into c = c' + h, where x' and c' are whole numbers of steps.
Their dot product is exact in int32, and x.c - x'.c' = e.c + x'.h, which by Cauchy-Schwarz is at most
|e||c| + (|x| + |e|)|h|. The residuals |e| and |h| are measured, and `screen` bounds the float32 arithmetic.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import typeof, types
from numpy.typing import NDArray

from dkmeans.kernels.dense import centres
from dkmeans.kernels.dense.centres import BYTE_ROUNDER, FAR, GROUP, HALF_SQUARE, LENGTH, PackedCentres, rounding
from dkmeans.kernels.dense.screen import (
    BEST,
    LABEL,
    MARGIN,
    PER_LENGTH,
    PER_RESIDUAL,
    ROW_STEP,
    SECOND,
    UPPER,
    Shortlist,
    prefetch_slowness,
    upper_end,
)
from dkmeans.kernels.dense.tiles import NORM, PEAK, TILE, FloatRows, rescaler
from dkmeans.kernels.jit import aligned, helper, routine
from dkmeans.kernels.simd.arithmetic import (
    convert,
    fused_multiply_add,
    greater,
    lesser,
    multiply_add,
    root,
    splat,
    view,
)
from dkmeans.kernels.simd.byte_products import BYTE_LEVELS, BYTE_OFFSET, dot_bytes
from dkmeans.kernels.simd.lanes import (
    bits,
    count_bits,
    lowest_bit,
    total_of_each,
    where,
)
from dkmeans.kernels.simd.memory import (
    load,
    load_rows,
    lookup,
    pointer,
    prefetch,
    recast,
    routine_caller,
    store,
)
from dkmeans.kernels.space import SINGLES
from dkmeans.kernels.target import REGISTER, SPAN

_PAIRS_AT_ONCE = 4
"""Rescored together, so that they share the loads of the rescaling and their sums overlap."""
_PAIRS_LANES = _PAIRS_AT_ONCE * SINGLES
_rescale = rescaler(SINGLES, _PAIRS_AT_ONCE)
# The parts of `ByteWorkspace.lists`. Each of a tile's worth of pairs has a row's start, a centre's, and a place among
# the scores. Each centre that might win has its place in the shortlist, and the bits of the rows that it might win.
_PAIR_ROWS, _PAIR_CENTRES, _PAIR_PLACES, _CANDIDATES = range(0, 4 * TILE, TILE)


class ByteWorkspace(NamedTuple):
    words: NDArray[np.int32]
    """The tile, with four columns in each lane."""
    lists: NDArray[np.int64]
    routine: int
    """The address of `_screen_bytes`, which is compiled only for centres that have bytes."""


def byte_workspace(packed: PackedCentres) -> ByteWorkspace:
    k, stride = packed.quantised.shape
    words = aligned(stride // 4 * TILE * bool(k), np.int32, np.empty)
    lists = np.empty((_CANDIDATES + 2 * k + 2) * bool(k), np.int64)
    return ByteWorkspace(words, lists, routine(_screen_bytes, _SIGNATURE).address if k else 0)


_FLOATS, _INTEGERS = types.CPointer(types.float32), types.CPointer(types.int64)
_SIGNATURE = types.boolean(
    types.NamedTuple([_FLOATS, _INTEGERS, _FLOATS, types.int64, types.int64], FloatRows),
    _FLOATS,
    types.int64,
    types.NamedTuple([types.CPointer(types.int32), types.int64, types.boolean, _FLOATS], Shortlist),
    typeof(_no_centres := centres.empty_packed(0, 1)),
    typeof(byte_workspace(_no_centres)),
    types.Tuple([_INTEGERS, types.int64]),
    _FLOATS,
)
screen_bytes = routine_caller(_SIGNATURE)


@helper
def rescoring_error(width: int) -> Any:
    return rounding(width // SINGLES + 5)  # Each lane's chain, then four halvings and the half square.


@helper
def _quantise_tile(tile: Any, width: int, words: Any, results: Any) -> None:
    """Round each row to whole numbers of its own ROW_STEP, and give the error for each unit of |c| and of |h|."""
    error = rescoring_error(width)
    for r in range(0, TILE, SPAN):
        peak = greater(load(results, PEAK + r, SPAN), 2.0**-60)  # Not zero, which would be divided by.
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
        norm, residual = load(results, NORM + r, SPAN), root(lost) / steps * (1 + rounding(width))
        store(results, ROW_STEP + r, 1 / steps)
        store(results, PER_LENGTH + r, multiply_add(norm, error, residual) * -1)
        store(results, PER_RESIDUAL + r, (norm + residual) * -(1 + error))


@helper
def _record(dots: Any, p: int, j: int, out: Any) -> Any:
    """Store the lower ends for centre `j`, the `p`th listed. Returns them with `p` in place of their lowest bits."""
    row, scalars, slots, keep, scores, high_bits = out
    # The rows' values are loaded anew each time: held in registers, they would push the dot products out.
    score = multiply_add(
        load(row, PER_LENGTH, SPAN), scalars[LENGTH * slots + j], scalars[HALF_SQUARE * slots + j] * keep
    )
    score = multiply_add(load(row, PER_RESIDUAL, SPAN), scalars[centres.RESIDUAL * slots + j], score)
    score = multiply_add(
        convert(dots, np.float32) * scalars[centres.STEP * slots + j], load(row, ROW_STEP, SPAN), score
    )
    store(scores, p * TILE, score)
    return view(view(score, np.int32) & high_bits | p, np.float32)


@helper
def _score(words: Any, width: int, shortlist: Any, packed: PackedCentres, prefetches: Any, results: Any) -> None:
    """Keep every score's lower end, and as LABEL the place in the list of one that is about the least."""
    chosen, listed, _, scores = shortlist
    pitch, slots, scalars = packed.quantised.shape[1] // 4, packed.scalars.shape[1], pointer(packed.scalars, 0)
    keep, quads = np.float32(1) - rescoring_error(width), recast(packed.quantised, np.int32)
    biases = pointer(recast(scalars, np.int32), centres.BIAS * slots)  # Starting from these cancels BYTE_OFFSET.
    (lines, wanted), fetched, steps, places = prefetches, 0, (width + 3) // 4, GROUP
    slowness = prefetch_slowness(wanted, listed, steps)
    while places < listed:
        places *= 2
    for r in range(0, TILE, SPAN):
        best = splat(np.float32(math.inf), SPAN)
        out = pointer(results, r), scalars, slots, keep, pointer(scores, r), -places
        for p in range(0, listed, GROUP):
            ahead, fetched = pointer(lines, fetched), min(wanted, fetched + (steps >> slowness))
            i, j, k, m = chosen[p], chosen[p + 1], chosen[p + 2], chosen[p + 3]
            a, b, c, d = splat(biases[i], SPAN), splat(biases[j], SPAN), splat(biases[k], SPAN), splat(biases[m], SPAN)
            for f in range(steps):
                prefetch(ahead[f >> slowness])
                x = load(words, f * TILE + r, SPAN)
                a, b = dot_bytes(x, quads[i * pitch + f], a), dot_bytes(x, quads[j * pitch + f], b)
                c, d = dot_bytes(x, quads[k * pitch + f], c), dot_bytes(x, quads[m * pitch + f], d)
            best = lesser(_record(a, p, i, out), best)
            best = lesser(_record(b, p + 1, j, out), best)
            best = lesser(_record(c, p + 2, k, out), best)
            best = lesser(_record(d, p + 3, m, out), best)
        place = view(best, np.int32) & places - 1
        store(results, LABEL + r, view(where(place < listed, place, 0), np.float32))


@helper
def _dot_products(rows: FloatRows, packed: PackedCentres, lists: Any, count: int, out: Any) -> None:
    """In float32, of the first `count` pairs of a row and a negated centre, and of a few more."""
    for i in range(0, count, _PAIRS_AT_ONCE):
        dots = splat(np.float32(0), _PAIRS_LANES)
        for f in range(0, rows.width, SINGLES):
            x = load_rows(pointer(rows.values, f), pointer(lists, _PAIR_ROWS + i), _PAIRS_AT_ONCE, SINGLES)
            centre = load_rows(pointer(packed.negated, f), pointer(lists, _PAIR_CENTRES + i), _PAIRS_AT_ONCE, SINGLES)
            dots = multiply_add(_rescale(x, rows, f), centre, dots)
        store(out, i, total_of_each(dots, _PAIRS_AT_ONCE))


@helper
def _lower_end(dot: Any, half_square: Any, length: Any, norm: Any, error: Any) -> Any:
    return dot + (half_square - (half_square + length * norm) * error)


def _screen_bytes(
    rows: FloatRows, tile: Any, k: int, shortlist: Any, packed: Any, scratch: Any, prefetches: Any, results: Any
) -> bool:
    """Fill `results` as `screen_floats` does, from the `rows` and their packed `tile`. Says whether it did."""
    (chosen, listed, _, scores), lists, error = shortlist, pointer(scratch.lists, 0), rescoring_error(rows.width)
    halves = pointer(packed.scalars, HALF_SQUARE * packed.scalars.shape[1])
    lengths = pointer(packed.scalars, LENGTH * packed.scalars.shape[1])
    dots = pointer(results, MARGIN)
    _quantise_tile(tile, rows.width, pointer(scratch.words, 0), results)
    _score(pointer(scratch.words, 0), rows.width, shortlist, packed, prefetches, results)
    # Rescore each row's winner. Any other centre whose lower end is under the winner's upper end is a candidate.
    winners, places = pointer(recast(results, np.int32), LABEL), pointer(recast(results, np.int32), ROW_STEP)
    for r in range(TILE):
        places[r], winners[r] = winners[r] * TILE + r, chosen[winners[r]]
        scores[places[r]] = FAR
    store(lists, _PAIR_ROWS, load(rows.starts, 0, TILE))
    store(lists, _PAIR_CENTRES, convert(load(winners, 0, TILE), np.int64) * np.int32(rows.stride))
    _dot_products(rows, packed, lists, np.intp(TILE), dots)
    for r in range(0, TILE, REGISTER):
        winner, dot, norm = load(winners, r, REGISTER), load(dots, r, REGISTER), load(results, NORM + r, REGISTER)
        store(results, BEST + r, _lower_end(dot, lookup(halves, k, winner), lookup(lengths, k, winner), norm, error))
        store(results, UPPER + r, upper_end(results, r, k, packed, error))
    to_beat, rest, found, pairs = load(results, UPPER, TILE), splat(np.float32(FAR), TILE), _CANDIDATES, 0
    for p in range(listed):
        score = load(scores, p * TILE, TILE)
        might_win = score <= to_beat
        rest, mask = where(might_win, rest, lesser(score, rest)), bits(might_win)
        lists[found], lists[found + 1] = p, mask
        found, pairs = found + 2 * (mask != 0), pairs + count_bits(mask)
    if pairs > TILE * listed // 8:  # Rescoring so many would be slower than `screen_floats`.
        return False
    store(results, SECOND, rest)
    for r in range(TILE):
        scores[places[r]] = results[BEST + r]
    at = _CANDIDATES
    for done in range(0, pairs, TILE):
        count = min(TILE, pairs - done)
        for i in range(count):
            p, mask = lists[at], lists[at + 1]
            r, others = lowest_bit(mask), mask & (mask - 1)
            lists[at + 1], at = others, at + 2 * (others == 0)
            lists[_PAIR_ROWS + i], lists[_PAIR_CENTRES + i] = rows.starts[r], chosen[p] * rows.stride
            lists[_PAIR_PLACES + i] = p * TILE + r
        _dot_products(rows, packed, lists, count, dots)  # Pairs past `count` are earlier ones.
        for i in range(count):
            j, r = chosen[lists[_PAIR_PLACES + i] // TILE], lists[_PAIR_PLACES + i] % TILE
            score, best = _lower_end(dots[i], halves[j], lengths[j], results[NORM + r], error), results[BEST + r]
            results[BEST + r], results[SECOND + r] = min(score, best), min(max(score, best), results[SECOND + r])
            winners[r] += (j - winners[r]) * (score < best)
    return True
