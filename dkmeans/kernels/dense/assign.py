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
from dkmeans.kernels.dense.margins import DOWN, LAST_K, RADIUS, RUN, UNDERFLOW, Margins
from dkmeans.kernels.dense.moves import move_rows
from dkmeans.kernels.dense.reference import are_equal, is_finite, settle, settle_among
from dkmeans.kernels.dense.rows import LOOKAHEAD, RowView, points_buffer, read_points
from dkmeans.kernels.dense.screens import screen
from dkmeans.kernels.dense.screens.byte_screen import (
    ByteWorkspace,
    byte_workspace,
    is_quantised,
    screen_bytes,
    unquantised,
)
from dkmeans.kernels.dense.screens.centres import GROUP, PackedCentres
from dkmeans.kernels.dense.screens.screen import DISTANCE, LABEL, MARGIN, RESULTS_SIZE, UPPER, Shortlist
from dkmeans.kernels.dense.screens.tiles import NORM, SQUARE, TILE, float_rows, list_prefetches, pack
from dkmeans.kernels.dense.tile_bounds import forget_stale_tiles, renew_tile_bounds, shortlist_centres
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
_REFERENCE_ERROR = 2.0**-30
"""Over the relative error of a squared distance in float64, which is about 2^-53 for each of up to 2^20 columns."""
_MOVED, _NEW, _OLD, _QUEUE = range(0, 8 * TILE, 2 * TILE)
_EVERYONE, _SHORTLIST, _CANDIDATES = range(3)


class Workspace(NamedTuple):
    """For packed centres of one shape. It starts uninitialised."""

    floats: NDArray[np.float32]  # A tile's results, its rescaled rows, their transpose, and its scores.
    lists: NDArray[np.int32]  # The rows that _MOVED, their _NEW and _OLD labels, and the _QUEUE of rows to screen.
    chosen: NDArray[np.int32]  # Lists of centres: _EVERYONE, a tile's _SHORTLIST, and a row's _CANDIDATES.
    lines: NDArray[np.int64]  # Addresses to prefetch.
    points: NDArray[np.float64]
    for_bytes: ByteWorkspace


def workspace_for(rows: RowView, packed: PackedCentres, keeps_scores: bool = False) -> Workspace:
    k = len(packed.negated) + GROUP
    scores = k if keeps_scores or len(packed.quantised) else 0
    floats = aligned(RESULTS_SIZE + TILE * (2 * rows.stride + scores), np.float32, np.empty)
    # Vector loads and stores go past the end of each list, and the queue takes a RUN when up to three tiles wait.
    lists = np.empty(_QUEUE + RUN + 5 * TILE + LOOKAHEAD, np.int32)
    chosen = np.empty((3, k + SINGLES), np.int32)
    lines = np.empty(TILE * (rows.row_bytes // 64 + 3) + rows.width + 16, np.int64)
    return Workspace(floats, lists, chosen, lines, points_buffer(rows), byte_workspace(packed))


@helper
def _centre_list(scratch: Workspace, row: int) -> Any:
    return pointer(scratch.chosen, row * scratch.chosen.shape[1])


@helper
def list_everyone(k: int, scratch: Workspace) -> Any:
    """Every centre, as a `Shortlist` lists them."""
    everyone = _centre_list(scratch, _EVERYONE)
    for j in range(k + GROUP):
        everyone[j] = min(j, k)
    return everyone


@helper
def room_for_scores(rows: RowView, scratch: Workspace) -> Any:
    return pointer(scratch.floats, RESULTS_SIZE + 2 * TILE * rows.stride)


@helper
def _list_candidates(shortlist: Shortlist, results: Any, r: int, candidates: Any) -> int:
    """The centres that the reference might choose for the tile's row `r`. None, unless sound scores were kept."""
    found = np.intp(0)
    if shortlist.keeps_scores and results[SQUARE + r] < screen.LARGEST_SQUARE:
        # Near the origin, scores can be finer than the reference's distances, whose rounding then decides.
        distance = np.float64(results[DISTANCE + r])
        limit = results[UPPER + r] + distance * distance * _REFERENCE_ERROR
        for p in range(shortlist.size):
            candidates[found] = shortlist.centres[p]
            found += shortlist.scores[p * TILE + r] <= limit
    return int(found)


@helper
def _settle_uncertain(
    rows: RowView, which: Any, count: int, centres: Any, shortlist: Shortlist, packed: PackedCentres, scratch: Workspace
) -> None:
    """Replace the results of the tile's rows that have no positive margin by the reference's."""
    k, scale, results = len(centres), packed.scale[0], pointer(scratch.floats, 0)
    everyone, candidates = _centre_list(scratch, _EVERYONE), _centre_list(scratch, _CANDIDATES)
    point, last_point = pointer(scratch.points, 0), pointer(scratch.points, rows.stride)
    winners, last = pointer(recast(results, np.int32), LABEL), -1
    margins, distances = pointer(results, MARGIN), pointer(results, DISTANCE)
    uncertain = ~bits(load(margins, 0, TILE) > 0) & bits(lane_numbers(TILE) < count)
    while uncertain:
        r, uncertain = lowest_bit(uncertain), uncertain & (uncertain - 1)
        point, last_point = last_point, point
        read_points(rows, pointer(which, r), np.intp(1), point)
        if last >= 0 and are_equal(point, last_point, rows.width):  # Ties are commonest where rows repeat.
            winners[r], margins[r], distances[r] = winners[last], margins[last], distances[last]
            continue
        last = r
        if not is_finite(point, rows.width):
            winners[r], margins[r], distances[r] = -1, math.nan, math.nan
            continue
        found = _list_candidates(shortlist, results, r, candidates)
        if found or not len(packed.columns):
            label, near, other = settle_among(point, rows, centres, candidates if found else everyone, found or k)
        else:
            label, near, other = settle(point, rows, k, packed)
        # A margin needs the distance to every other centre.
        margin = 0.0 if found else (np.sqrt(other) * DOWN - np.sqrt(near)) * scale - UNDERFLOW
        winners[r], distances[r] = label, np.sqrt(near) * scale + UNDERFLOW
        margins[r] = min(margin, _LARGEST_MARGIN) if margin > 0 else 0.0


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
    tries_bytes = suits_bytes and not quantised[NORM] < 0  # A negative NORM counts off the _PATIENCE.
    steps = (rows.width + 3) // 4 if tries_bytes else rows.width
    early, late = screen.share_prefetches(prefetches, shortlist.size, steps)
    routine, rivals = scratch.for_bytes.routine, pointer(scratch.for_bytes.rivals, 0)
    arguments = rows, which, count, buffer, quantised, shortlist, packed, rivals, late, results
    was_quantised = tries_bytes and is_quantised(quantised)
    by_bytes = was_quantised and screen_bytes(routine, arguments)
    if not by_bytes:
        tile = pointer(buffer, TILE * rows.stride)
        pack(float_rows(rows, which, count, packed, on_stack(TILE, np.int64), buffer), tile, early, results)
        by_bytes = tries_bytes and not was_quantised and screen_bytes(routine, arguments)
        if not by_bytes:
            screen.screen_floats(tile, rows.width, shortlist, packed, late, results)
    if suits_bytes and not by_bytes:
        quantised[NORM] = -_PATIENCE if tries_bytes else quantised[NORM] + 1
    screen.certify(results, cap)
    return by_bytes


@helper
def _keep_results(which: Any, count: int, margins: Margins, sums: bool, results: Any, lists: Any, moved: int) -> int:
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
    return moved


@helper
def _widen_radii(count: int, margins: Margins, results: Any) -> None:
    """Make each cluster's RADIUS reach the tile's rows that it has won."""
    winners, slots = pointer(recast(results, np.int32), LABEL), margins.clusters.shape[1]
    radii = pointer(margins.clusters, RADIUS * slots)
    for first in range(0, count, SINGLES):
        winner = load(winners, first, SINGLES)
        beyond = bits(load(results, DISTANCE + first, SINGLES) > lookup(radii, slots, where(winner < 0, 0, winner)))
        for r in range(first, min(count, first + SINGLES) if beyond else first):
            if winners[r] >= 0 and results[DISTANCE + r] > radii[winners[r]]:
                radii[winners[r]] = results[DISTANCE + r]


@helper
def _refill_queue(margins: Margins, start: int, stop: int, has_labels: bool, queue: Any, head: int, tail: int) -> int:
    """Move the waiting rows to the front, and append the expired ones from `start` to `stop`. Returns the new tail."""
    for r in range(tail - head):
        queue[r] = queue[head + r]
    if not has_labels:
        for i in range(start, stop, SINGLES):
            store(margins.labels, i, splat(np.int32(-1), SINGLES))
    return int(skip.list_expired(margins, start, stop, queue, tail - head))


@helper
def _room_for_bytes(margins: Margins, tile: int, is_kept: bool, scratch: Workspace) -> Any:
    kept = pointer(margins.quantised_tiles, tile * margins.quantised_tiles.shape[1])
    return kept if is_kept else unquantised(scratch.for_bytes)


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
    everyone, scores, lines = list_everyone(k, scratch), room_for_scores(rows, scratch), pointer(scratch.lines, 0)
    remembers = len(margins.centres) > 0
    ratio = skip.measure_drift(rows, centres, packed, margins) if remembers else np.float32(1)
    tracked = remembers and skip.tracks_neighbours(rows, k, margins)
    forget_stale_tiles(margins, packed)
    has_bytes = target.BYTE_PRODUCTS and len(packed.quantised) > 0
    # Rows are fetched so far ahead. A tile of narrow rows is done before memory can answer.
    lead = 2 * TILE if rows.row_bytes <= 128 else TILE
    zero = k - k  # A plain 0 has a type of its own, for which every helper would be compiled once more.
    shrunk = seen = zero  # The rows whose margins have been shrunk, and searched for those that have expired.
    tile = head = tail = moved = work = zero
    while True:
        # Tile bounds need every margin shrunk first. Otherwise a run is shrunk as it is reached.
        wanted = rows.size if tiles else min(rows.size, seen + RUN)
        if known and shrunk < wanted:
            skip.shrink_margins(margins, shrunk, wanted, max(k, known), ratio, tracked)
            shrunk = wanted
        has_bounds = tile < tiles
        if has_bounds:  # First the tiles that have bounds, each against its own shortlist.
            chosen = _centre_list(scratch, _SHORTLIST)
            overhead = _BYTE_OVERHEAD if has_bytes else _FLOAT_OVERHEAD
            listed, cap = shortlist_centres(margins, tile, k, ratio, overhead, chosen)
            which, waiting = pointer(margins.order, tile * TILE), len(margins.order) - tile * TILE
            tile += 1
            if not listed:
                continue
        elif tail - head < TILE + lead and seen < rows.size:  # Then queue expired rows: a tile, and those to prefetch.
            stop = min(rows.size, seen + RUN)
            tail = _refill_queue(margins, seen, stop, known > 0, queue, head, tail)
            head, seen = zero, stop
            continue
        else:  # Take a tile from the queue, against every centre.
            chosen, listed, cap = everyone, k, np.float32(math.inf)
            which, waiting = pointer(queue, head), tail - head
            head = min(tail, head + TILE)
        count = min(TILE, waiting)
        if count:
            is_kept = has_bounds and margins.quantised_tiles.size > 0
            quantised = _room_for_bytes(margins, tile - 1, is_kept, scratch)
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
            moved = _keep_results(which, count, margins, len(sums.counts) > 0, results, lists, moved)
            if tracked:
                _widen_radii(count, margins, results)
        if moved >= TILE or moved * rows.row_bytes >= 4096 or not count:  # In batches, while the rows are in cache.
            if moved:
                new, old = pointer(lists, _NEW), pointer(lists, _OLD)
                move_rows(rows, pointer(weights, 0), lists, new, old, moved, sums, scratch.points)
            moved = 0
        if not count:
            return work
