"""Bring a block's labels and sums up to date with new centres: list the rows due, screen, certify, settle, move."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkmeans.kernels import target
from dkmeans.kernels.byte_screen import ByteScratch, byte_scratch, rescoring_error, screen_bytes
from dkmeans.kernels.jit import aligned, helper, kernel
from dkmeans.kernels.margins import LARGEST_MARGIN, REACH, Margins, charge_drift, list_due, tracks_neighbours
from dkmeans.kernels.panel import Panel, rounding
from dkmeans.kernels.reference import settle
from dkmeans.kernels.rows import SINGLES, Rows, read_points, read_staged
from dkmeans.kernels.screen import LANES_SIZE, LEADER, MARGIN, RADIUS, TILE, certify, pack, screen_floats
from dkmeans.kernels.simd import bits, lane_numbers, load, lowest_bit, pointer, recast, store
from dkmeans.kernels.sums import Sums, move_rows, points_scratch

_STRETCH = 1024
"""Rows whose margins are charged in one go."""
_PATIENCE = 32
"""Tiles to screen in float32 after the byte screen has left too many candidates."""
_MOVED, _NEW, _OLD, _DUE = range(0, 8 * TILE, 2 * TILE)


class Scratch(NamedTuple):
    staged: NDArray[np.float32]
    tile: NDArray[np.float32]
    lanes: NDArray[np.float32]
    lists: NDArray[np.int32]
    points: NDArray[np.float64]
    for_bytes: ByteScratch


def scratch_for(rows: Rows, panel: Panel) -> Scratch:
    size = TILE * rows.stride
    floats, lists = aligned(2 * size + LANES_SIZE, np.float32), np.empty(_DUE + _STRETCH + 4 * TILE, np.int32)
    return Scratch(
        floats[:size], floats[size : 2 * size], floats[2 * size :], lists, points_scratch(rows), byte_scratch(panel)
    )


@helper
def _settle_uncertain(rows: Rows, which: Any, count: int, k: int, panel: Panel, scratch: Scratch) -> None:
    lanes, point = pointer(scratch.lanes, 0), pointer(scratch.points, 0)
    uncertain = ~bits(load(lanes, MARGIN, TILE) > 0) & bits(lane_numbers(TILE) < count)
    while uncertain:
        r, uncertain = lowest_bit(uncertain), uncertain & (uncertain - 1)
        read_points(rows, pointer(which, r), 1, point)
        label, near, other = settle(point, rows, k, panel)
        margin = (other * (1 - 2.0**-20) - near) * panel.scale[0] - 2.0**-100
        recast(lanes, np.int32)[LEADER + r], lanes[RADIUS + r] = label, near * panel.scale[0] + 2.0**-100
        lanes[MARGIN + r] = math.nan if label < 0 else min(margin, LARGEST_MARGIN) if margin > 0 else 0.0


@kernel
def assign(rows: Rows, weights: Any, centres: Any, panel: Panel, margins: Margins, sums: Sums, scratch: Scratch) -> int:
    """`panel` is laid out from `centres`. With no room in `sums`, only labels are made. Returns the rows screened."""
    k, known, width = len(centres), int(margins.last[0]), rows.width
    lists, lanes, staged, tile = (
        pointer(scratch.lists, 0),
        pointer(scratch.lanes, 0),
        pointer(scratch.staged, 0),
        pointer(scratch.tile, 0),
    )
    labels, values, due = pointer(margins.labels, 0), pointer(margins.values, 0), pointer(lists, _DUE)
    leaders, reaches = (
        pointer(recast(lanes, np.int32), LEADER),
        pointer(margins.ledger, REACH * margins.ledger.shape[1]),
    )
    ratio, tracked = charge_drift(rows, centres, panel, margins), tracks_neighbours(rows, k)
    for i in range(rows.size, len(margins.values)):
        values[i] = math.nan
    listed = head = tail = moved = screened = floats_left = 0
    while True:
        if tail - head < 2 * TILE and listed < rows.size:
            for r in range(tail - head):
                due[r] = due[head + r]
            head, tail = 0, tail - head
            stop = min(rows.size, listed + _STRETCH)
            if known:
                tail = list_due(margins, listed, stop, max(k, known), ratio, tracked, due, tail)
            else:
                for i in range(listed, stop, SINGLES):
                    store(due, tail + i - listed, lane_numbers(SINGLES) + i)
                    store(labels, i, lane_numbers(SINGLES) | -1)
                tail += stop - listed
            listed = stop
            continue
        count, which = min(TILE, tail - head), pointer(due, head)
        head, screened = head + count, screened + count
        if count:
            coming = rows.address, rows.row_bytes, pointer(due, head), min(TILE, tail - head)
            read_staged(rows, which, count, pointer(panel.frame, 0), pointer(panel.rough_frame, 0), staged)
            pack(staged, rows.stride, width, tile, lanes)
            error, done = rescoring_error(width), False
            if target.AVX2 and len(panel.octets) and floats_left <= 0:
                done = screen_bytes(staged, tile, width, k, panel, scratch.for_bytes, coming, lanes)
                floats_left = 0 if done else _PATIENCE
            if not done:
                screen_floats(tile, width, k, panel, coming, lanes)
                error, floats_left = rounding(width), floats_left - 1
            certify(lanes, k, panel, error)
            _settle_uncertain(rows, which, count, k, panel, scratch)
        for r in range(count):
            i, new = which[r], leaders[r]
            old = labels[i]
            labels[i], values[i] = new, lanes[MARGIN + r]
            lists[_MOVED + moved], lists[_NEW + moved], lists[_OLD + moved] = i, new, old
            moved += new != old
        for r in range(count if tracked else 0):
            if leaders[r] >= 0 and lanes[RADIUS + r] > reaches[leaders[r]]:
                reaches[leaders[r]] = lanes[RADIUS + r]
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
            return screened
