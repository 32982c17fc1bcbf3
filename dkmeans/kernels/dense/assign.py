"""Bring a block's labels and sums up to date with new centres: list the rows due, screen, certify, settle, move."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkmeans.kernels import target
from dkmeans.kernels.dense.byte_screen import ByteWorkspace, byte_workspace, rescoring_error, screen_bytes
from dkmeans.kernels.dense.centres import GROUP, SETTLED, PackedCentres, rounding
from dkmeans.kernels.dense.margins import (
    LARGEST_MARGIN,
    REACH,
    Margins,
    charge_drift,
    charge_rows,
    list_due,
    tracks_neighbours,
)
from dkmeans.kernels.dense.moves import move_rows
from dkmeans.kernels.dense.reference import settle
from dkmeans.kernels.dense.rows import LOOKAHEAD, RowView, points_buffer, read_points, read_staged
from dkmeans.kernels.dense.screen import (
    LANES_SIZE,
    LEADER,
    MARGIN,
    RADIUS,
    SQUARE,
    TILE,
    UPPER,
    certify,
    list_lines,
    pack,
    screen_floats,
)
from dkmeans.kernels.dense.tile_bounds import choose_centres, renew_gaps
from dkmeans.kernels.jit import aligned, helper, kernel
from dkmeans.kernels.simd.operations import bits, lane_numbers, load, lowest_bit, pointer, recast, splat, store
from dkmeans.kernels.space import SINGLES
from dkmeans.kernels.sums.limbs import Sums

_STRETCH = 1024
"""Rows whose margins are charged in one go."""
_PATIENCE = 32
"""Tiles to screen in float32 after the byte screen has left too many candidates."""
_FLOAT_OVERHEAD, _BYTE_OVERHEAD = 24, 96
"""What it costs to stage a row, as a number of centres screened."""
_MOVED, _NEW, _OLD, _DUE = range(0, 8 * TILE, 2 * TILE)


class Workspace(NamedTuple):
    floats: NDArray[np.float32]
    """A tile's lanes, its staged rows, their transpose, and its scores."""
    lists: NDArray[np.int32]
    chosen: NDArray[np.int32]
    """Every centre's number, a cell's choice of them, and the groups that settle a row."""
    lines: NDArray[np.int64]
    points: NDArray[np.float64]
    for_bytes: ByteWorkspace


def workspace_for(rows: RowView, packed: PackedCentres, has_tile_bounds: bool = False) -> Workspace:
    k = len(packed.negated) + GROUP
    scores = k if has_tile_bounds or len(packed.octets) else 0
    floats, lists = (
        aligned(LANES_SIZE + TILE * (2 * rows.stride + scores), np.float32),
        np.empty(_DUE + _STRETCH + 4 * TILE + LOOKAHEAD, np.int32),
    )
    lines = np.empty(TILE * (rows.row_bytes // 64 + 2) + rows.width + 8, np.int64)
    return Workspace(
        floats, lists, np.empty((3, k + SINGLES), np.int32), lines, points_buffer(rows), byte_workspace(packed)
    )


@helper
def _settle_uncertain(
    rows: RowView, which: Any, count: int, k: int, choice: Any, packed: PackedCentres, scratch: Workspace
) -> None:
    chosen, listed, has_scores, scores = choice
    groups = pointer(scratch.chosen, 2 * scratch.chosen.shape[1])
    lanes, point = pointer(scratch.floats, 0), pointer(scratch.points, 0)
    uncertain = ~bits(load(lanes, MARGIN, TILE) > 0) & bits(lane_numbers(TILE) < count)
    while uncertain:
        r, uncertain = lowest_bit(uncertain), uncertain & (uncertain - 1)
        read_points(rows, pointer(which, r), np.intp(1), point)
        # Where the screen has kept sound scores, only groups with a centre that might win are measured.
        is_partial, found, last = has_scores and lanes[SQUARE + r] < 2.0**60, np.intp(0), -1
        for p in range(listed if is_partial else -(-k // SETTLED)):
            if not is_partial or (scores[p * TILE + r] <= lanes[UPPER + r] and chosen[p] // SETTLED != last):
                last = groups[found] = chosen[p] // SETTLED if is_partial else p
                found += 1
        label, near, other = settle(point, rows, groups, found, packed)
        margin = 0.0 if is_partial else (other * (1 - 2.0**-20) - near) * packed.scale[0] - 2.0**-100
        recast(lanes, np.int32)[LEADER + r], lanes[RADIUS + r] = label, near * packed.scale[0] + 2.0**-100
        lanes[MARGIN + r] = math.nan if label < 0 else min(margin, LARGEST_MARGIN) if margin > 0 else 0.0


@helper
def _screen(
    rows: RowView,
    which: Any,
    count: int,
    k: int,
    choice: Any,
    cap: Any,
    packed: PackedCentres,
    scratch: Workspace,
    coming: Any,
    tries_bytes: bool,
) -> bool:
    """Leave certified labels and margins in the tile's lanes. Says whether the byte screen did it."""
    lanes, staged = pointer(scratch.floats, 0), pointer(scratch.floats, LANES_SIZE)
    tile = pointer(staged, TILE * rows.stride)
    read_staged(rows, which, count, pointer(packed.frame, 0), pointer(packed.rough_frame, 0), staged)
    pack(staged, rows.stride, rows.width, tile, lanes)
    by_bytes = tries_bytes and screen_bytes(
        staged, tile, rows.width, k, choice, packed, scratch.for_bytes, coming, lanes
    )
    if not by_bytes:
        screen_floats(tile, rows.width, choice, packed, coming, lanes)
    certify(lanes, k, packed, rescoring_error(rows.width) if by_bytes else rounding(rows.width), cap)
    return by_bytes


@helper
def _adopt(which: Any, count: int, margins: Margins, tracked: bool, lanes: Any, lists: Any, moved: int) -> int:
    """Store a tile's results, and append the rows that change cluster to the `moved` in `lists`."""
    labels, values, leaders = (
        pointer(margins.labels, 0),
        pointer(margins.values, 0),
        pointer(recast(lanes, np.int32), LEADER),
    )
    for r in range(count):
        i, new = which[r], leaders[r]
        old = labels[i]
        labels[i], values[i] = new, lanes[MARGIN + r]
        lists[_MOVED + moved], lists[_NEW + moved], lists[_OLD + moved] = i, new, old
        moved += new != old
    reaches = pointer(margins.ledger, REACH * margins.ledger.shape[1])
    for r in range(count if tracked else 0):
        if leaders[r] >= 0 and lanes[RADIUS + r] > reaches[leaders[r]]:
            reaches[leaders[r]] = lanes[RADIUS + r]
    return moved


@kernel
def assign(
    rows: RowView, weights: Any, centres: Any, packed: PackedCentres, margins: Margins, sums: Sums, scratch: Workspace
) -> int:
    """`packed` is laid out from `centres`. With no room in `sums`, it only labels. Returns the scores computed."""
    k, known, cells = len(centres), int(margins.last[0]), len(margins.gaps)
    lists, lanes, due = pointer(scratch.lists, 0), pointer(scratch.floats, 0), pointer(scratch.lists, _DUE)
    everyone, scores = pointer(scratch.chosen, 0), pointer(lanes, LANES_SIZE + 2 * TILE * rows.stride)
    lines = pointer(scratch.lines, 0)
    for f in range(rows.width):
        lines[f] = rows.address
    for j in range(k + GROUP):
        everyone[j] = min(j, k)
    remembers = len(margins.centres) > 0
    ratio = charge_drift(rows, centres, packed, margins) if remembers else np.float32(1)
    tracked = remembers and tracks_neighbours(rows, k)
    has_bytes, worth_fetching = target.AVX2 and len(packed.octets) > 0, TILE * (rows.row_bytes > 32)
    zero = k - k  # A plain 0 has a type of its own, for which every helper would be compiled once more.
    cell = charged = seen = head = tail = moved = work = floats_left = zero
    while True:
        # Cells need every row charged first. Otherwise a stretch is charged as it is reached, while it is in cache.
        wanted = rows.size if cells else min(rows.size, seen + _STRETCH)
        if known and charged < wanted:
            charge_rows(margins, charged, wanted, max(k, known), ratio, tracked)
            charged = wanted
        is_cell = cell < cells
        if is_cell:
            chosen = pointer(scratch.chosen, scratch.chosen.shape[1])
            listed, cap = choose_centres(
                margins, cell, k, ratio, _BYTE_OVERHEAD if has_bytes else _FLOAT_OVERHEAD, chosen
            )
            which, waiting, cell = pointer(margins.order, cell * TILE), len(margins.order) - cell * TILE, cell + 1
            if not listed:
                continue
        elif tail - head < 2 * TILE and seen < rows.size:
            for r in range(tail - head):
                due[r] = due[head + r]
            stop = min(rows.size, seen + _STRETCH)
            for i in range(seen, seen if known else stop, SINGLES):
                store(margins.labels, i, splat(np.int32(-1), SINGLES))
            head, tail, seen = 0, list_due(margins, seen, stop, due, tail - head), stop
            continue
        else:
            chosen, listed, cap = everyone, k, np.float32(math.inf)
            which, waiting, head = pointer(due, head), tail - head, min(tail, head + TILE)
        count = min(TILE, waiting)
        if count:
            coming = lines, list_lines(rows, pointer(which, TILE), min(worth_fetching, waiting - count), lines)
            tries_bytes = has_bytes and floats_left <= 0 and listed * (rows.width - 16) >= 32 * rows.width
            by_bytes = _screen(
                rows, which, count, k, (chosen, listed, is_cell, scores), cap, packed, scratch, coming, tries_bytes
            )
            floats_left, work = _PATIENCE if tries_bytes and not by_bytes else floats_left - 1, work + count * listed
            if is_cell:
                renew_gaps(margins, cell - 1, chosen, listed, scores, lanes)
            _settle_uncertain(rows, which, count, k, (chosen, listed, is_cell or by_bytes, scores), packed, scratch)
            moved = _adopt(which, count, margins, tracked, lanes, lists, moved)
        if moved >= TILE or moved * rows.row_bytes >= 4096 or not count:
            if len(sums.counts):
                move_rows(
                    rows,
                    pointer(weights, 0),
                    lists,
                    pointer(lists, _NEW),
                    pointer(lists, _OLD),
                    moved,
                    sums,
                    scratch.points,
                )
            moved = 0
        if not count:
            return work
