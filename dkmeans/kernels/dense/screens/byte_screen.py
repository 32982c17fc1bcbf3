"""The screen step for many wide centres: score in bytes, then rescore the few candidates in float32.

Quantising splits a row into x = x' + e and a centre into c = c' + h, where x' and c' are whole numbers of steps.
Their dot product is exact in int32, and x.c - x'.c' = e.c + x'.h, which by Cauchy-Schwarz is at most
|e||c| + (|x| + |e|)|h|. The residuals |e| and |h| are measured. The float32 arithmetic errs by a few roundings of
|c|^2 / 2 + (|x| + |e|)(|c| + |h|), so each of those terms is widened by `rescoring_error` (see `screen`).

1. Score: keep the lower end of every score's interval. A row's provisional winner is a centre whose lower end is about
   the least; any other would be as sound.
2. List the rivals: the centres whose lower end is not above the winner's upper end. A row that has one is contested.
3. Rescore in float32 the contested rows' winners, and then the rivals that are still in reach. Other rows are not read.

So the results mix the ends of wide and narrow intervals, each of which holds the exact score.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import typeof, types
from numpy.typing import NDArray

from dkmeans.kernels.dense.rows import RowView
from dkmeans.kernels.dense.screens import centres
from dkmeans.kernels.dense.screens.centres import BYTE_ROUNDER, FAR, GROUP, HALF_SQUARE, LENGTH, PackedCentres, rounding
from dkmeans.kernels.dense.screens.rescoring import ROOM, list_rivals, rescore_contested, rescoring_error
from dkmeans.kernels.dense.screens.screen import (
    BEST,
    LABEL,
    PER_LENGTH,
    PER_RESIDUAL,
    ROW_STEP,
    UPPER,
    Shortlist,
    prefetch_slowness,
    upper_end,
)
from dkmeans.kernels.dense.screens.tiles import NORM, TILE, FloatRows, float_rows
from dkmeans.kernels.jit import aligned, helper, routine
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
from dkmeans.kernels.simd.lanes import lowest_bit, where
from dkmeans.kernels.simd.memory import load, lookup, on_stack, pointer, prefetch, recast, routine_caller, store
from dkmeans.kernels.target import REGISTER, SPAN

_WORDS = BEST
"""A tile in bytes is the `results` up to here, which describe its rows, and then four columns in each int32 lane.
Until it is filled its first NORM is zero, or minus the number of times that it is still to be screened in float32."""


def quantised_tile_size(stride: int) -> int:
    """In float32."""
    return _WORDS + stride // 4 * TILE


class ByteWorkspace(NamedTuple):
    quantised: NDArray[np.float32]
    """A tile that is not kept."""
    rivals: NDArray[np.int64]
    """For each centre that might beat a row's winner: its place in the shortlist, and the bits of those rows."""
    routine: int
    """The address of `_screen_bytes`, which is compiled only for centres that have bytes."""


def byte_workspace(packed: PackedCentres) -> ByteWorkspace:
    k, stride = packed.quantised.shape
    quantised = aligned(quantised_tile_size(stride) if k else NORM + 1, np.float32, np.empty)
    quantised[NORM] = 0
    address = routine(_screen_bytes, _SIGNATURE).address if k else 0
    return ByteWorkspace(quantised, np.empty(2 * k + 2, np.int64), address)


_FLOATS, _INDICES = types.CPointer(types.float32), types.CPointer(types.int32)
_SIGNATURE = types.boolean(
    typeof(RowView(*[0] * (len(RowView._fields) - 1), np.empty((0, 0)))),  # type: ignore[call-arg, arg-type]
    _INDICES,
    types.int64,
    _FLOATS,
    _FLOATS,
    types.NamedTuple([_INDICES, types.int64, types.boolean, _FLOATS], Shortlist),
    typeof(centres.empty_packed(0, 1)),
    types.CPointer(types.int64),
    types.Tuple([types.CPointer(types.int64), types.int64]),
    _FLOATS,
)
screen_bytes = routine_caller(_SIGNATURE)


@helper
def unquantised(scratch: ByteWorkspace) -> Any:
    """Room for a tile in bytes that is not kept."""
    scratch.quantised[NORM] = scratch.quantised[NORM] if scratch.quantised[NORM] < 0 else 0
    return pointer(scratch.quantised, 0)


@helper
def is_quantised(tile: Any) -> bool:
    return bool(tile[NORM] > 0)


@helper
def _quantise_tile(tile: Any, width: int, words: Any, results: Any) -> None:
    """Round each row to whole numbers of its own ROW_STEP, and give the error for each unit of |c| and of |h|."""
    error = rescoring_error(width)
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
        norm, residual = load(results, NORM + r, SPAN), root(lost) / steps * (1 + rounding(width))
        store(results, ROW_STEP + r, 1 / steps)
        store(results, PER_LENGTH + r, multiply_add(norm, error, residual) * -1)
        store(results, PER_RESIDUAL + r, (norm + residual) * -(1 + error))


@helper
def _record(dots: Any, p: int, j: int, out: Any) -> Any:
    """Store the lower ends for centre `j`, the `p`th listed. Returns them with `p` in place of their lowest bits."""
    row, scalars, slots, keep, scores, high_bits = out
    half, length = scalars[HALF_SQUARE * slots + j], scalars[LENGTH * slots + j]
    step, residual = scalars[centres.STEP * slots + j], scalars[centres.RESIDUAL * slots + j]
    # The rows' values are loaded anew each time: held in registers, they would push the dot products out.
    score = multiply_add(load(row, PER_LENGTH, SPAN), length, half * keep)
    score = multiply_add(load(row, PER_RESIDUAL, SPAN), residual, score)
    score = multiply_add(convert(dots, np.float32) * step, load(row, ROW_STEP, SPAN), score)
    store(scores, p * TILE, score)
    return view(view(score, np.int32) & high_bits | p, np.float32)


@helper
def _score(words: Any, width: int, shortlist: Any, packed: PackedCentres, prefetches: Any, results: Any) -> None:
    """Keep every score's lower end, and as LABEL the place in the list of one that is about the least."""
    chosen, listed, _, scores = shortlist
    pitch, slots, scalars = packed.quantised.shape[1] // 4, packed.scalars.shape[1], pointer(packed.scalars, 0)
    keep, quads = np.float32(1) - rescoring_error(width), recast(packed.quantised, np.int32)
    biases = pointer(recast(scalars, np.int32), centres.BIAS * slots)  # Starting from these cancels BYTE_OFFSET.
    (lines, wanted), fetched, steps = prefetches, 0, (width + 3) // 4
    slowness = prefetch_slowness(wanted, listed, steps)
    places = GROUP  # The least power of two that is above every place in the list.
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
def _bound_winners(shortlist: Any, packed: PackedCentres, width: int, places: Any, results: Any) -> None:
    """Turn LABEL into centres' numbers, and move their scores from their `places` to BEST, with UPPER beside them."""
    (chosen, listed, _, scores), slots = shortlist, packed.scalars.shape[1]
    winners, scalars = pointer(recast(results, np.int32), LABEL), pointer(packed.scalars, 0)
    for r in range(TILE):
        places[r], winners[r] = winners[r] * TILE + r, chosen[winners[r]]
        results[BEST + r], scores[places[r]] = scores[places[r]], FAR
    for r in range(0, TILE, REGISTER):
        winner, k = load(winners, r, REGISTER), chosen[listed - 1] + 1
        length = lookup(pointer(scalars, LENGTH * slots), k, winner)
        lost = lookup(pointer(scalars, centres.RESIDUAL * slots), k, winner) * load(results, PER_RESIDUAL + r, REGISTER)
        below = multiply_add(length, load(results, PER_LENGTH + r, REGISTER), lost)  # What `_record` took off.
        best, norm = load(results, BEST + r, REGISTER), load(results, NORM + r, REGISTER)
        store(results, UPPER + r, upper_end(multiply_add(below, -2, best), length, norm, rescoring_error(width)))


def _screen_bytes(
    rows: RowView,
    which: Any,
    count: int,
    buffer: Any,
    quantised: Any,
    shortlist: Any,
    packed: PackedCentres,
    rivals: Any,
    prefetches: Any,
    results: Any,
) -> bool:
    """Fill `results` as `screen_floats` does, and say whether it did.

    `buffer` is room for a tile's rows. Unless the tile is `quantised` already, its packed form must follow them there.
    """
    words, scores = recast(pointer(quantised, _WORDS), np.int32), shortlist.scores
    source, copy = (quantised, results) if is_quantised(quantised) else (results, quantised)
    if not is_quantised(quantised):
        _quantise_tile(pointer(buffer, TILE * rows.stride), rows.width, words, results)
    for r in range(0, _WORDS, TILE):
        store(copy, r, load(source, r, TILE))
    _score(words, rows.width, shortlist, packed, prefetches, results)
    winning, places = on_stack(TILE, np.int32), on_stack(ROOM, np.int32)
    _bound_winners(shortlist, packed, rows.width, winning, results)
    pairs, contested = list_rivals(shortlist, rivals, results)
    # A pair costs as much as 160 more columns, and `screen_floats` as much as 16 pairs a centre, or 12 centres to pack.
    if pairs * (rows.width + 160) > 16 * (shortlist.size + 12) * rows.width:
        return False
    for r in range(TILE):
        scores[winning[r]] = results[BEST + r]
    if not contested:
        return True
    picked, listed = on_stack(ROOM, np.int32), np.intp(0)
    while contested:
        r, contested = lowest_bit(contested), contested & (contested - 1)
        picked[listed], places[listed] = which[r if r < count else 0], winning[r]
        results[BEST + r] = math.inf
        listed += 1
    by_pick, by_lane = on_stack(TILE, np.int64), on_stack(TILE, np.int64)
    floats = float_rows(rows, picked, listed, packed, by_pick, buffer)
    for i in range(listed):
        by_lane[places[i] % TILE] = by_pick[i]
    floats = FloatRows(floats.values, by_lane, floats.rescaling, floats.width, floats.stride)
    rescore_contested(floats, places, listed, rivals, pairs, shortlist, packed, results)
    return True
