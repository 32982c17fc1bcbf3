"""The skip step. A row's margin is a Hamerly-style bound: how much nearer its centre is than any other, at least.

While the margin is positive the label holds; then it has expired, and the row is screened. When centres move, a row
of cluster a loses at most a's drift plus the largest drift among the others. In few dimensions most of those are too
far away to matter: if no row of a is farther than R from its centre, a centre D away leaves every row a margin of
D - 2R, however it moved. So a cluster has a loss for the near centres and a cap for the far ones.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkmeans.kernels.dense.reference import measure_group
from dkmeans.kernels.dense.rows import RowView
from dkmeans.kernels.dense.screens.centres import SETTLE_GROUP, PackedCentres
from dkmeans.kernels.jit import aligned, helper, padded
from dkmeans.kernels.simd.arithmetic import convert, greater, lesser, multiply_add, root, splat
from dkmeans.kernels.simd.lanes import append_lanes, lane_numbers, where
from dkmeans.kernels.simd.memory import load, lookup, pointer, prefetch, store
from dkmeans.kernels.space import FACTOR, SINGLES, squared_distance

UP, DOWN = 1 + 2.0**-20, 1 - 2.0**-20
"""Every step rounds against the margin: these cover 16 float32 roundings, and UNDERFLOW what is too small for them."""
UNDERFLOW = 2.0**-100
RUN = 512
"""Rows whose margins are shrunk and searched in one go, while they are in cache and the next are on their way."""

# The rows of the table of clusters. GROWTH is the part of RADIUS, the R above, that came from drift.
LOSS, CAP, RADIUS, GROWTH, DRIFT = range(5)
# Of the last step: how many centres it had (0 at first), their packed `scale`, and whether it `tracks_neighbours`.
LAST_K, LAST_SCALE, LAST_TRACKED = range(3)


class Margins(NamedTuple):
    """What a block remembers of its last assignment. Distances are in the rescaled units of that step."""

    labels: NDArray[np.int32]  # -1 for a row that is not finite.
    values: NDArray[np.float32]  # NaN for such a row, and for the padding.
    clusters: NDArray[np.float32]  # The table of clusters, with a column for each.
    centres: NDArray[np.float64]
    last: NDArray[np.float64]  # By LAST_K and the two after it.
    order: NDArray[np.int32] = np.empty(0, np.int32)  # The rows, tile by tile, once there are tile bounds.
    tile_bounds: NDArray[np.float32] = np.empty((0, 0), np.float32)  # Tile by centre.
    quantised_tiles: NDArray[np.float32] = np.empty((0, 0), np.float32)  # Each tile in bytes, if there is room.
    rescaling: NDArray[np.float64] = np.empty((0, 0))  # The one that they were packed with.


def fresh_margins(rows: RowView, k: int) -> Margins:
    """With `k` at 0 they remember no centres, and every step starts afresh."""
    size = padded(rows.size, SINGLES)
    both = aligned((2, size), np.int32)
    labels, values = both[0], both[1].view(np.float32)
    values[rows.size :] = math.nan
    clusters = aligned((5, padded(k, 2 * SETTLE_GROUP)), np.float32)
    return Margins(labels, values, clusters, aligned((k, rows.stride), np.float64), np.zeros(3))


@helper
def tracks_neighbours(rows: RowView, k: int, margins: Margins) -> bool:
    """Whether far centres are likely enough to be worth measuring all pairs for. Tile bounds find them anyway."""
    # Few centres in many dimensions are all neighbours. The k^2 pairs may cost a twelfth of screening every row.
    return rows.width <= 8 and 8 * rows.width <= 3 * k and 12 * k <= rows.size and not len(margins.tile_bounds)


@helper
def _bound_far_centres(rows: RowView, centres: Any, packed: PackedCentres, clusters: Any, slots: int) -> None:
    """Give each cluster a LOSS from the near centres that moved, and a CAP from the far ones."""
    k, scale = len(centres), packed.scale[0]
    for a in range(0, k, SETTLE_GROUP):
        own = load(clusters, DRIFT * slots + a, SETTLE_GROUP)
        radius = (load(clusters, RADIUS * slots + a, SETTLE_GROUP) + own) * UP
        growth = load(clusters, GROWTH * slots + a, SETTLE_GROUP) + own
        loss, cap = splat(np.float32(0), SETTLE_GROUP), splat(np.float32(math.inf), SETTLE_GROUP)
        for j in range(k):
            drift = clusters[DRIFT * slots + j]
            if drift > 0:
                squares = measure_group(pointer(centres, j * rows.stride), rows, packed, a)
                apart = root(convert(lesser(squares * (scale * scale), 2.0**100), np.float32))  # Kept finite.
                spare = multiply_add(apart, DOWN, radius * -2)
                is_far = spare > radius * 0.25  # A lower cap would expire too many margins.
                cap = where(is_far, lesser(spare, cap), cap)
                loss = where(is_far | (lane_numbers(SETTLE_GROUP) + a == j), loss, greater(drift, loss))
        # A radius only grows. Once drift has made a third of it, screen the whole cluster and measure it again.
        is_fresh = growth * 3 < radius
        store(clusters, LOSS * slots + a, where(is_fresh, (loss + own) * UP, math.inf))
        store(clusters, CAP * slots + a, cap)
        store(clusters, RADIUS * slots + a, where(is_fresh, radius, 0))
        store(clusters, GROWTH * slots + a, where(is_fresh, growth, 0))


@helper
def measure_drift(rows: RowView, centres: Any, packed: PackedCentres, margins: Margins) -> Any:
    """Work out each cluster's LOSS and CAP for the move to `centres`. Returns the factor from old units to new."""
    (k, stride), known, scale = centres.shape, int(margins.last[LAST_K]), packed.scale[0]
    clusters, slots = pointer(margins.clusters, 0), margins.clusters.shape[1]
    factors = pointer(rows.space, FACTOR * stride)
    largest = runner_up = 0.0
    for j in range(k):
        centre, before = pointer(centres, j * stride), pointer(margins.centres, j * stride)
        square = squared_distance(centre, before, factors, rows.width) if j < known else math.inf
        moved = False
        for f in range(rows.width):
            moved |= centre[f] != before[f]
            before[f] = centre[f]
        drift = np.sqrt(square) * scale * UP + (UNDERFLOW if moved else 0.0)
        clusters[DRIFT * slots + j] = drift
        largest, runner_up = max(largest, drift), max(runner_up, min(largest, drift))
    ratio = scale / margins.last[LAST_SCALE] if known else 1.0
    was_tracked = margins.last[LAST_TRACKED] > 0 and 2.0**-20 < ratio < 2.0**20  # Or radii might leave float32.
    for j in range(slots):
        own = clusters[DRIFT * slots + j] = clusters[DRIFT * slots + j] if j < k else math.inf
        clusters[LOSS * slots + j] = (own + (runner_up if own >= largest else largest)) * UP if j < k else math.inf
        for row in RADIUS, GROWTH:
            clusters[row * slots + j] = clusters[row * slots + j] * ratio if was_tracked else 0
    is_tracked = tracks_neighbours(rows, k, margins)
    if is_tracked and was_tracked:
        _bound_far_centres(rows, centres, packed, clusters, slots)
    for j in range(k if was_tracked else 0, slots if is_tracked else 0):  # With no radii yet, screen every row.
        clusters[LOSS * slots + j] = math.inf
    margins.last[LAST_K], margins.last[LAST_SCALE], margins.last[LAST_TRACKED] = k, scale, is_tracked
    return np.float32(min(ratio, 1.0) * (1 - 2.0**-22))


@helper
def shrink_margins(margins: Margins, start: int, stop: int, k: int, ratio: Any, capped: bool) -> None:
    """Take from the margins of the rows from `start` to `stop` what `measure_drift` found."""
    losses, caps = pointer(margins.clusters, 0), pointer(margins.clusters, CAP * margins.clusters.shape[1])
    for i in range(start, stop, SINGLES):
        prefetch(pointer(margins.labels, i + RUN))
        prefetch(pointer(margins.values, i + RUN))
        labels = load(margins.labels, i, SINGLES)
        labels = where(labels < 0, 0, labels)
        margin = load(margins.values, i, SINGLES) * ratio - lookup(losses, k, labels)
        store(margins.values, i, lesser(lookup(caps, k, labels), margin) if capped else margin)


@helper
def list_expired(margins: Margins, start: int, stop: int, queue: Any, count: int) -> int:
    """Append the rows whose margin has expired to the `count` in `queue`, and return the new count."""
    for i in range(start, stop, SINGLES):
        count = append_lanes(queue, count, i, load(margins.values, i, SINGLES) <= 0)
    return count
