"""Cells: with many centres, most are nowhere near a given tile, if the tile's rows are near each other.

Once rows have labels they are put in order of label, and each run of TILE rows is a cell. A cell keeps a gap for each
centre: how much farther that centre is than the nearest, at least, from any of its rows. Gaps shrink with drift as
margins do, and the cell is screened only against the centres whose gap is used up.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkmeans.kernels.dense.centres import GROUP
from dkmeans.kernels.dense.margins import DRIFT, Margins
from dkmeans.kernels.dense.rows import LOOKAHEAD
from dkmeans.kernels.dense.screen import RADIUS, SQUARE, TILE, UPPER
from dkmeans.kernels.jit import aligned, helper
from dkmeans.kernels.simd.operations import (
    bits,
    compress,
    count_bits,
    lane_numbers,
    least,
    lesser,
    load,
    pointer,
    splat,
    store,
    where,
)
from dkmeans.kernels.space import SINGLES


def tile_bound_bytes(k: int, width: int) -> float:
    """For each row; 0 where cells would not pay."""
    return 4 + 4 * (k + 32) / TILE if k >= 128 and k * (width + 8) >= 6000 else 0


def _along_a_curve(centres: NDArray[np.float64]) -> NDArray[np.intp]:
    """Each centre's place in an order that keeps neighbours together: that of the leaves of a k-d tree."""
    k, columns = len(centres), np.argsort(-np.ptp(centres, axis=0))[:16]
    columns, places = columns[: max(1, np.count_nonzero(np.ptp(centres[:, columns], axis=0)))], np.zeros(k, np.intp)
    for level in range(k.bit_length() - 1):
        places[np.lexsort((centres[:, columns[level % len(columns)]], (places << level) // k))] = np.arange(k)
    return places


def with_tile_bounds(margins: Margins, labels: NDArray[np.int32]) -> Margins:
    k, skipped = int(margins.last[0]), np.count_nonzero(labels < 0)
    # Where a cell holds several clusters, they should be neighbours. Skipped rows come first, and are left out.
    places = _along_a_curve(margins.centres[:k]) if len(labels) < 2 * TILE * k else np.arange(k)
    keys = np.append(places + 1, 0).astype(np.min_scalar_type(k))[labels]
    order = np.zeros(len(labels) + LOOKAHEAD, np.int32)[: len(labels) - skipped]
    order[:] = np.argsort(keys, kind="stable")[skipped:]
    return margins._replace(order=order, gaps=aligned((-(-len(order) // TILE), margins.ledger.shape[1]), np.float32))


@helper
def choose_centres(margins: Margins, cell: int, k: int, ratio: Any, overhead: int, chosen: Any) -> tuple[int, Any]:
    """Charge the cell's gaps, and list the centres to screen it against. Returns how many, and the others' least gap.

    None are listed if screening its due rows against every centre is cheaper; a row's `overhead` is counted in centres.
    """
    slots = margins.gaps.shape[1]
    gaps, drifts, rows = (
        pointer(margins.gaps, cell * slots),
        pointer(margins.ledger, DRIFT * slots),
        pointer(margins.order, cell * TILE),
    )
    own, due = np.float32(0), 0
    for r in range(min(TILE, len(margins.order) - cell * TILE)):
        own = max(own, drifts[pointer(margins.labels, 0)[rows[r]]])
        due += pointer(margins.values, 0)[rows[r]] <= 0
    # Rescreening centres that will soon be due leaves the rows a margin that lasts, if they are few.
    soon, used_up, nearly = own * np.float32(8), 0, 0
    for j in range(0, k, SINGLES):
        gap = load(gaps, j, SINGLES) * ratio - (load(drifts, j, SINGLES) + own) * (1 + 2.0**-20)
        store(gaps, j, gap)
        is_centre = lane_numbers(SINGLES) < k - j
        used_up, nearly = (
            used_up + count_bits(bits(is_centre & (gap <= 0))),
            nearly + count_bits(bits(is_centre & (gap <= soon))),
        )
    if due * (overhead + k) <= TILE * (overhead + min(used_up, k // 4)):
        return 0, own
    threshold, listed, rest = (
        soon if nearly <= used_up + overhead // 3 else np.float32(0),
        0,
        splat(np.float32(math.inf), SINGLES),
    )
    for j in range(0, k, SINGLES):
        gap = where(lane_numbers(SINGLES) < k - j, load(gaps, j, SINGLES), math.nan)
        store(chosen, listed, compress(lane_numbers(SINGLES) + j, gap <= threshold))
        listed, rest = listed + count_bits(bits(gap <= threshold)), where(gap > threshold, lesser(gap, rest), rest)
    store(chosen, listed, splat(np.int32(k), GROUP))
    return listed, least(rest)


@helper
def renew_gaps(margins: Margins, cell: int, chosen: Any, listed: int, scores: Any, lanes: Any) -> None:
    """From certified scores. A lead in score is worth least to the row that is farthest from its centre."""
    gaps, upper = pointer(margins.gaps, cell * margins.gaps.shape[1]), load(lanes, UPPER, TILE)
    is_sound = bits(load(lanes, SQUARE, TILE) < 2.0**60) == -1
    radius = -least(load(lanes, RADIUS, TILE) * -1)
    for p in range(listed):
        lead = max(least(load(scores, p * TILE, TILE) - upper), np.float32(0))
        gap = np.sqrt(radius * radius + lead + lead) * np.float32(1 - 2.0**-20) - radius
        gaps[chosen[p]] = gap if is_sound and gap > 0 else np.float32(0)
