"""Bring a block's labels and sums up to date with new centres. Every label is the reference's, in five steps:

1. Skip the rows whose margin shows that their label holds (`margins`), and centres far from a tile (`tile_bounds`).
2. Pack the other rows into tiles: rescaled, in float32, one row in each vector lane (`tiles`).
3. Screen each tile: score it against the centres, quickly and inexactly (`screen`, `byte_screen`).
4. Certify the labels whose score leads by more than its error can be (`screen.certify`).
5. Settle the rest in float64 (`reference`). Rows whose label changed are then moved between the sums (`moves`).
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkmeans.kernels import target
from dkmeans.kernels.dense import margins as skip
from dkmeans.kernels.dense import screen
from dkmeans.kernels.dense.byte_screen import (
    ByteWorkspace,
    byte_workspace,
    is_quantised,
    screen_bytes,
    unquantised,
)
from dkmeans.kernels.dense.centres import GROUP, PackedCentres
from dkmeans.kernels.dense.margins import DOWN, LAST_K, RADIUS, RUN, UNDERFLOW, Margins
from dkmeans.kernels.dense.moves import move_rows
from dkmeans.kernels.dense.reference import are_equal, is_finite, settle, settle_among
from dkmeans.kernels.dense.rows import LOOKAHEAD, RowView, points_buffer, read_points
from dkmeans.kernels.dense.screen import DISTANCE, LABEL, MARGIN, RESULTS_SIZE, UPPER, Shortlist
from dkmeans.kernels.dense.tile_bounds import forget_stale_tiles, renew_tile_bounds, shortlist_centres
from dkmeans.kernels.dense.tiles import NORM, SQUARE, TILE, float_rows, list_prefetches, pack
from dkmeans.kernels.jit import aligned, helper, kernel
from dkmeans.kernels.simd.arithmetic import splat
from dkmeans.kernels.simd.lanes import bits, lane_numbers, lowest_bit, where
from dkmeans.kernels.simd.memory import load, lookup, on_stack, pointer, recast, store
from dkmeans.kernels.space import SINGLES
from dkmeans.kernels.sums.limbs import Sums

_PATIENCE = 32
"""Times to screen in float32 after the byte screen has left too many candidates."""
_FLOAT_OVERHEAD, _BYTE_OVERHEAD = 24, 96
"""What it costs to pack a row, as a number of centres screened."""
_LARGEST_MARGIN = 2.0**38
"""About the most that a screen gives, sqrt(2 FAR). A lone centre's margin would be infinite."""
_MOVED, _NEW, _OLD, _QUEUE = range(0, 8 * TILE, 2 * TILE)


class Workspace(NamedTuple):
    floats: NDArray[np.float32]  # A tile's results, its rescaled rows, their transpose, and its scores.
    lists: NDArray[np.int32]  # The rows that _MOVED, their _NEW and _OLD labels, and the _QUEUE of rows to screen.
    chosen: NDArray[np.int32]  # Three lists: every centre, a tile's shortlist, and the candidates that settle a row.
    lines: NDArray[np.int64]  # Addresses to prefetch.
    points: NDArray[np.float64]
    for_bytes: ByteWorkspace


def workspace_for(rows: RowView, packed: PackedCentres, keeps_scores: bool = False) -> Workspace:
    k = len(packed.negated) + GROUP
    scores = k if keeps_scores or len(packed.quantised) else 0
    floats = aligned(RESULTS_SIZE + TILE * (2 * rows.stride + scores), np.float32, np.empty)
    lists, chosen = np.empty(_QUEUE + RUN + 5 * TILE + LOOKAHEAD, np.int32), np.empty((3, k + SINGLES), np.int32)
    lines = np.empty(TILE * (rows.row_bytes // 64 + 3) + rows.width + 16, np.int64)
    return Workspace(floats, lists, chosen, lines, points_buffer(rows), byte_workspace(packed))


@helper
def _settle_uncertain(
    rows: RowView, which: Any, count: int, centres: Any, shortlist: Shortlist, packed: PackedCentres, scratch: Workspace
) -> None:
    """Replace the results of the tile's rows that have no positive margin by the reference's."""
    (chosen, listed, has_scores, scores), k, scale = shortlist, len(centres), packed.scale[0]
    everyone, candidates = pointer(scratch.chosen, 0), pointer(scratch.chosen, 2 * scratch.chosen.shape[1])
    results, point, last_point = (
        pointer(scratch.floats, 0),
        pointer(scratch.points, 0),
        pointer(scratch.points, rows.stride),
    )
    winners, last = pointer(recast(results, np.int32), LABEL), -1
    uncertain = ~bits(load(results, MARGIN, TILE) > 0) & bits(lane_numbers(TILE) < count)
    while uncertain:
        r, uncertain = lowest_bit(uncertain), uncertain & (uncertain - 1)
        point, last_point = last_point, point
        read_points(rows, pointer(which, r), np.intp(1), point)
        if last >= 0 and are_equal(point, last_point, rows.width):  # Ties are commonest where rows repeat.
            winners[r], results[MARGIN + r], results[DISTANCE + r] = (
                winners[last],
                results[MARGIN + last],
                results[DISTANCE + last],
            )
            continue
        last = r
        if not is_finite(point, rows.width):
            winners[r], results[MARGIN + r], results[DISTANCE + r] = -1, math.nan, math.nan
            continue
        # Where the screen has kept sound scores, only the centres that might win are measured.
        is_partial, found = has_scores and results[SQUARE + r] < screen.LARGEST_SQUARE, np.intp(0)
        for p in range(listed if is_partial else 0):
            candidates[found] = chosen[p]
            found += scores[p * TILE + r] <= results[UPPER + r]
        if found or not len(packed.columns):
            label, near, other = settle_among(point, rows, centres, candidates if found else everyone, found or k)
        else:
            label, near, other = settle(point, rows, k, packed)
        margin = 0.0 if found else (np.sqrt(other) * DOWN - np.sqrt(near)) * scale - UNDERFLOW
        winners[r], results[DISTANCE + r] = label, np.sqrt(near) * scale + UNDERFLOW
        results[MARGIN + r] = min(margin, _LARGEST_MARGIN) if margin > 0 else 0.0


@helper
def screen_tile(
    rows: RowView,
    which: Any,
    count: int,
    quantised: Any,
    shortlist: Shortlist,
    cap: Any,
    packed: PackedCentres,
    scratch: Workspace,
    prefetches: Any,
    suits_bytes: bool,
) -> bool:
    """Pack, screen and certify a tile. Says whether the byte screen did it, which finds or leaves it `quantised`."""
    results, buffer = pointer(scratch.floats, 0), pointer(scratch.floats, RESULTS_SIZE)
    tries_bytes = suits_bytes and not quantised[NORM] < 0
    steps = (rows.width + 3) // 4 if tries_bytes else rows.width
    early, late = screen.share_prefetches(prefetches, shortlist.size, steps)
    for_bytes = (
        rows,
        which,
        count,
        buffer,
        quantised,
        shortlist,
        packed,
        pointer(scratch.for_bytes.rivals, 0),
        late,
        results,
    )
    was_quantised = tries_bytes and is_quantised(quantised)
    by_bytes = was_quantised and screen_bytes(scratch.for_bytes.routine, for_bytes)
    if not by_bytes:
        tile = pointer(buffer, TILE * rows.stride)
        pack(float_rows(rows, which, count, packed, on_stack(TILE, np.int64), buffer), tile, early, results)
        by_bytes = tries_bytes and not was_quantised and screen_bytes(scratch.for_bytes.routine, for_bytes)
        if not by_bytes:
            screen.screen_floats(tile, rows.width, shortlist, packed, late, results)
    if suits_bytes and not by_bytes:
        quantised[NORM] = -_PATIENCE if tries_bytes else quantised[NORM] + 1
    screen.certify(results, cap)
    return by_bytes


@helper
def _keep_results(
    which: Any, count: int, margins: Margins, tracked: bool, sums: bool, results: Any, lists: Any, moved: int
) -> int:
    """Store a tile's results. If there are `sums`, append the rows that change cluster to the `moved` in `lists`."""
    labels, values = pointer(margins.labels, 0), pointer(margins.values, 0)
    winners = pointer(recast(results, np.int32), LABEL)
    lanes, olds = lane_numbers(TILE), pointer(lists, _OLD + moved)
    if count == TILE and bits(load(which, 0, TILE) - lanes == which[0]) == -1:  # Consecutive rows.
        store(olds, 0, load(labels, which[0], TILE))
        store(labels, which[0], load(winners, 0, TILE))
        store(values, which[0], load(results, MARGIN, TILE))
    else:
        for r in range(count):
            i = which[r]
            olds[r], labels[i], values[i] = labels[i], winners[r], results[MARGIN + r]
    changed = bits(load(olds, 0, TILE) != load(winners, 0, TILE)) & bits(lanes < count) if sums else 0
    while changed:
        r, changed = lowest_bit(changed), changed & (changed - 1)
        lists[_MOVED + moved], lists[_NEW + moved], lists[_OLD + moved] = which[r], winners[r], olds[r]
        moved += 1
    radii, slots = pointer(margins.clusters, RADIUS * margins.clusters.shape[1]), margins.clusters.shape[1]
    for first in range(0, count if tracked else 0, SINGLES):
        winner = load(winners, first, SINGLES)
        beyond = bits(load(results, DISTANCE + first, SINGLES) > lookup(radii, slots, where(winner < 0, 0, winner)))
        for r in range(first, min(count, first + SINGLES) if beyond else first):
            if winners[r] >= 0 and results[DISTANCE + r] > radii[winners[r]]:
                radii[winners[r]] = results[DISTANCE + r]
    return moved


@kernel
def assign(
    rows: RowView, weights: Any, centres: Any, packed: PackedCentres, margins: Margins, sums: Sums, scratch: Workspace
) -> int:
    """Update `margins` and `sums` in place, and return the number of scores computed.

    `centres` is k by stride, and `packed` is laid out from it. `weights` is read only if the sums are weighted. Sums of
    no clusters mean labels only. One loop serves both kinds of tile, so that the steps are inlined only once.
    """
    k, known, tiles = len(centres), int(margins.last[LAST_K]), len(margins.tile_bounds)
    lists, results, queue = pointer(scratch.lists, 0), pointer(scratch.floats, 0), pointer(scratch.lists, _QUEUE)
    everyone, scores = pointer(scratch.chosen, 0), pointer(results, RESULTS_SIZE + 2 * TILE * rows.stride)
    lines = pointer(scratch.lines, 0)
    for j in range(k + GROUP):
        everyone[j] = min(j, k)
    remembers = len(margins.centres) > 0
    ratio = skip.measure_drift(rows, centres, packed, margins) if remembers else np.float32(1)
    tracked = remembers and skip.tracks_neighbours(rows, k)
    forget_stale_tiles(margins, packed)
    has_bytes = target.BYTE_PRODUCTS and len(packed.quantised) > 0
    lead = 2 * TILE if rows.row_bytes <= 128 else TILE  # A tile of narrow rows is done before memory can answer.
    zero = k - k  # A plain 0 has a type of its own, for which every helper would be compiled once more.
    tile = shrunk = seen = head = tail = moved = work = zero
    while True:
        # Tile bounds need every margin shrunk first. Otherwise a run is shrunk as it is reached.
        wanted = rows.size if tiles else min(rows.size, seen + RUN)
        if known and shrunk < wanted:
            skip.shrink_margins(margins, shrunk, wanted, max(k, known), ratio, tracked)
            shrunk = wanted
        has_bounds = tile < tiles
        if has_bounds:  # First the tiles that have bounds, each against its own shortlist.
            chosen = pointer(scratch.chosen, scratch.chosen.shape[1])
            overhead = _BYTE_OVERHEAD if has_bytes else _FLOAT_OVERHEAD
            listed, cap = shortlist_centres(margins, tile, k, ratio, overhead, chosen)
            which, waiting, tile = pointer(margins.order, tile * TILE), len(margins.order) - tile * TILE, tile + 1
            if not listed:
                continue
        elif tail - head < TILE + lead and seen < rows.size:  # Then queue expired rows: a tile, and those to prefetch.
            for r in range(tail - head):
                queue[r] = queue[head + r]
            stop = min(rows.size, seen + RUN)
            for i in range(seen, seen if known else stop, SINGLES):
                store(margins.labels, i, splat(np.int32(-1), SINGLES))
            head, tail, seen = 0, skip.list_expired(margins, seen, stop, queue, tail - head), stop
            continue
        else:  # Take a tile from the queue, against every centre.
            chosen, listed, cap = everyone, k, np.float32(math.inf)
            which, waiting, head = pointer(queue, head), tail - head, min(tail, head + TILE)
        count = min(TILE, waiting)
        if count:
            is_kept = has_bounds and margins.quantised_tiles.size > 0
            kept = pointer(margins.quantised_tiles, (tile - 1) * margins.quantised_tiles.shape[1])
            quantised = kept if is_kept else unquantised(scratch.for_bytes)
            # Bytes must save, on each centre's columns beyond 16, what quantising costs: about 16 centres' worth.
            suits_bytes = has_bytes and (is_kept or listed * (rows.width - 16) >= 16 * rows.width)
            ahead = 0 if suits_bytes and is_quantised(quantised) else min(TILE, waiting - lead)
            prefetches = lines, list_prefetches(rows, pointer(which, lead), ahead, lines)
            shortlist = Shortlist(chosen, listed, has_bounds, scores)
            by_bytes = screen_tile(
                rows, which, count, quantised, shortlist, cap, packed, scratch, prefetches, suits_bytes
            )
            work += count * listed
            if has_bounds:
                renew_tile_bounds(margins, tile - 1, chosen, listed, scores, results)
            shortlist = Shortlist(chosen, listed, has_bounds or by_bytes, scores)
            _settle_uncertain(rows, which, count, centres, shortlist, packed, scratch)
            moved = _keep_results(which, count, margins, tracked, len(sums.counts) > 0, results, lists, moved)
        if moved >= TILE or moved * rows.row_bytes >= 4096 or not count:  # In batches, while the rows are in cache.
            if moved:
                new, old = pointer(lists, _NEW), pointer(lists, _OLD)
                move_rows(rows, pointer(weights, 0), lists, new, old, moved, sums, scratch.points)
            moved = 0
        if not count:
            return work
