"""The skip step for centres: with many of them, most are nowhere near a given tile, if its rows are near each other.

Once rows have labels they are put in order of label, and cut into tiles. A tile keeps an Elkan-style lower bound for
each centre: how much farther that centre is than the nearest, at least, from any of its rows. Bounds shrink with drift
as margins do, and the tile is screened only against the centres whose bound has expired.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkmeans.kernels.dense.margins import DOWN, DRIFT, LAST_K, UP, Margins
from dkmeans.kernels.dense.rows import LOOKAHEAD, ORIGIN, STRETCH
from dkmeans.kernels.dense.screens.byte_screen import quantised_tile_size
from dkmeans.kernels.dense.screens.centres import GROUP, PackedCentres, uses_bytes
from dkmeans.kernels.dense.screens.screen import DISTANCE, LARGEST_SQUARE, UPPER
from dkmeans.kernels.dense.screens.tiles import NORM, SQUARE, TILE
from dkmeans.kernels.jit import aligned, helper
from dkmeans.kernels.simd.arithmetic import greater, lesser, multiply_add, root, splat
from dkmeans.kernels.simd.lanes import append_lanes, bits, count_bits, lane, lane_numbers, least, where
from dkmeans.kernels.simd.memory import load, pointer, store
from dkmeans.kernels.simd.segments import least_of_each, repeat
from dkmeans.kernels.space import SINGLES, stride_of

_GROUP_SCORES = GROUP * TILE


def tile_bound_bytes(k: int, width: int) -> float:
    """For each row: its place in the order, and its share of a tile's padded bounds. 0 where they would not pay."""
    # They cost a sort and scattered reads, so screening a row against every centre must be dear.
    return 4 + 4 * (k + 32) / TILE if k >= 128 and k * (width + 8) >= 6000 else 0


def quantised_row_bytes(k: int, width: int) -> float:
    """For each row, to keep its tile in bytes as well."""
    can_keep = tile_bound_bytes(k, width) and uses_bytes(k, width)
    return 4 * quantised_tile_size(stride_of(width)) / TILE if can_keep else 0


def _kd_tree_places(centres: NDArray[np.float64]) -> NDArray[np.intp]:
    """Each centre's place in an order that keeps neighbours together: that of the leaves of a k-d tree."""
    k, spans = len(centres), np.ptp(centres, axis=0)
    levels, places = k.bit_length() - 1, np.zeros(k, np.intp)
    widest = np.argsort(-spans)[: max(1, min(levels, np.count_nonzero(spans)))]
    ranks = centres.T[widest].argsort().argsort()
    for level in range(levels):  # Each halves every part, by the next of the widest columns.
        places[np.argsort((places << level) // k * k + ranks[level % len(ranks)])] = np.arange(k)
    return places


def with_tile_bounds(margins: Margins, labels: NDArray[np.int32], keeps_bytes: bool) -> Margins:
    k, skipped = int(margins.last[LAST_K]), np.count_nonzero(labels < 0)
    # Where a tile holds several clusters, they should be neighbours. Rows with no label sort first: drop them.
    places = _kd_tree_places(margins.centres[:k]) if len(labels) < 2 * TILE * k else np.arange(k)
    keys = np.append(places + 1, 0).astype(np.min_scalar_type(k))[labels]
    order = np.zeros(len(labels) + LOOKAHEAD, np.int32)[: len(labels) - skipped]
    order[:] = np.argsort(keys, kind="stable")[skipped:]
    bounds = aligned((-(-len(order) // TILE), margins.clusters.shape[1]), np.float32)
    stride = margins.centres.shape[1] * keeps_bytes
    tiles = aligned((len(bounds) * keeps_bytes, quantised_tile_size(stride)), np.float32)
    return margins._replace(
        order=order, tile_bounds=bounds, quantised_tiles=tiles, rescaling=np.zeros((STRETCH + 1, stride))
    )


@helper
def forget_stale_tiles(margins: Margins, packed: PackedCentres) -> None:
    """Tiles in bytes hold only for as long as the rescaling does."""
    kept, new, has_changed = pointer(margins.rescaling, 0), pointer(packed.rescaling, 0), False
    for i in range(ORIGIN * margins.rescaling.shape[1], margins.rescaling.size):
        has_changed |= kept[i] != new[i]
        kept[i] = new[i]
    for tile in range(len(margins.quantised_tiles) if has_changed else 0):
        margins.quantised_tiles[tile, NORM] = 0


@helper
def shortlist_centres(margins: Margins, tile: int, k: int, ratio: Any, overhead: int, chosen: Any) -> tuple[int, Any]:
    """Shrink the tile's bounds, and list the centres to screen. Returns how many, and the least of the rest.

    None are listed if screening its expired rows against every centre is cheaper. `overhead` is a row's, in centres.
    """
    slots = margins.tile_bounds.shape[1]
    bounds, drifts = pointer(margins.tile_bounds, tile * slots), pointer(margins.clusters, DRIFT * slots)
    rows = pointer(margins.order, tile * TILE)
    own, expired_rows = np.float32(0), 0
    for r in range(min(TILE, len(margins.order) - tile * TILE)):
        own = max(own, drifts[pointer(margins.labels, 0)[rows[r]]])
        expired_rows += pointer(margins.values, 0)[rows[r]] <= 0
    # Also screening the centres that would expire within 8 such steps, if they are few, leaves margins that last.
    soon, expired, nearly = own * np.float32(8), 0, 0
    for j in range(0, k, SINGLES):
        bound = load(bounds, j, SINGLES) * ratio - (load(drifts, j, SINGLES) + own) * UP
        store(bounds, j, greater(bound, 0))  # Minus infinity, times a ratio that underflows, would be NaN.
        is_centre = lane_numbers(SINGLES) < k - j
        expired += count_bits(bits(is_centre & (bound <= 0)))
        nearly += count_bits(bits(is_centre & (bound <= soon)))
    # The cost of the tile is counted as at most a quarter of the centres, since screening it also renews its bounds.
    if expired_rows * (overhead + k) <= TILE * (overhead + min(expired, k // 4)):
        return 0, own
    threshold = soon if nearly <= expired + overhead // 3 else np.float32(0)
    listed, rest = 0, splat(np.float32(math.inf), SINGLES)
    for j in range(0, k, SINGLES):
        bound = where(lane_numbers(SINGLES) < k - j, load(bounds, j, SINGLES), math.nan)
        listed = append_lanes(chosen, listed, j, bound <= threshold)
        rest = where(bound > threshold, lesser(bound, rest), rest)
    store(chosen, listed, splat(np.int32(k), GROUP))
    return listed, least(rest)


@helper
def renew_tile_bounds(margins: Margins, tile: int, chosen: Any, listed: int, scores: Any, results: Any) -> None:
    """From the scores just certified. A lead in score is worth least to the row that is farthest from its centre."""
    bounds, upper = pointer(margins.tile_bounds, tile * margins.tile_bounds.shape[1]), load(results, UPPER, TILE)
    is_sound = bits(load(results, SQUARE, TILE) < LARGEST_SQUARE) == -1
    radius = -least(load(results, DISTANCE, TILE) * -1)
    for p in range(0, listed, GROUP):
        leads = greater(least_of_each(load(scores, p * TILE, _GROUP_SCORES) - repeat(upper, GROUP), GROUP), 0)
        renewed = multiply_add(root(multiply_add(leads, 2, radius * radius)), DOWN, -radius)
        renewed = greater(renewed, 0) if is_sound else splat(np.float32(0), GROUP)
        for i in range(min(GROUP, listed - p)):
            bounds[chosen[p + i]] = lane(renewed, i)
