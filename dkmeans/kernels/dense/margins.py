"""Margins: how much nearer a row is to its centre than to any other, at least. While one is positive, its label holds.

When centres move, a row of cluster a loses at most a's drift plus the largest drift among the others. In few
dimensions most of those are too far away to matter: if no row of a is farther than R from its centre, a centre D away
leaves every row a margin of D - 2R, however it moved. So a cluster has a charge for the near centres and a cap for
the far ones. Every step here rounds against the margin.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkmeans.kernels.dense.centres import SETTLED, PackedCentres
from dkmeans.kernels.dense.reference import measure_group
from dkmeans.kernels.dense.rows import RowView
from dkmeans.kernels.jit import aligned, helper, padded
from dkmeans.kernels.simd.operations import (
    bits,
    compress,
    convert,
    count_bits,
    greater,
    lane_numbers,
    lesser,
    load,
    lookup,
    multiply_add,
    pointer,
    root,
    splat,
    store,
    where,
)
from dkmeans.kernels.space import FACTOR, SINGLES, squared_distance

_UP, _DOWN = 1 + 2.0**-20, 1 - 2.0**-20
LARGEST_MARGIN = 2.0**38

# The rows of `Margins.ledger`, which has a column for each cluster. GROWTH is the part of REACH that came from drift.
CHARGE, CAP, REACH, GROWTH, DRIFT = range(5)


class Margins(NamedTuple):
    labels: NDArray[np.int32]
    values: NDArray[np.float32]
    """In the frame of the last centres. It is NaN for a skipped row, and for the padding."""
    ledger: NDArray[np.float32]
    centres: NDArray[np.float64]
    last: NDArray[np.float64]
    """The number of those centres, and the scale of their frame."""
    order: NDArray[np.int32] = np.empty(0, np.int32)
    gaps: NDArray[np.float32] = np.empty((0, 0), np.float32)
    """These two are for `cells`."""


def fresh_margins(rows: RowView, k: int) -> Margins:
    """With `k` at 0 they remember no centres, and every step starts afresh."""
    size = padded(rows.size, SINGLES)
    both = aligned((2, size), np.int32)
    labels, values = both[0], both[1].view(np.float32)
    values[rows.size :] = math.nan
    ledger, centres = aligned((5, padded(k, 2 * SETTLED)), np.float32), aligned((k, rows.stride), np.float64)
    return Margins(labels, values, ledger, centres, np.zeros(2))


@helper
def tracks_neighbours(rows: RowView, k: int) -> bool:
    """Whether far centres are likely enough to be worth measuring all pairs of centres for."""
    return rows.width <= 8 and 8 * rows.width <= 3 * k and 12 * k <= rows.size


@helper
def _charge_neighbours(rows: RowView, centres: Any, packed: PackedCentres, ledger: Any, slots: int) -> None:
    k, scale = len(centres), packed.scale[0]
    for a in range(0, k, SETTLED):
        own = load(ledger, DRIFT * slots + a, SETTLED)
        reach, growth = (
            (load(ledger, REACH * slots + a, SETTLED) + own) * _UP,
            load(ledger, GROWTH * slots + a, SETTLED) + own,
        )
        charge, cap = splat(np.float32(0), SETTLED), splat(np.float32(math.inf), SETTLED)
        for j in range(k):
            drift = ledger[DRIFT * slots + j]
            if drift > 0:
                squares = measure_group(pointer(centres, j * rows.stride), rows, packed, a)
                apart = root(convert(lesser(squares * (scale * scale), 2.0**100), np.float32))
                spare = multiply_add(apart, _DOWN, reach * -2)
                is_far = spare > reach * 0.25
                cap = where(is_far, lesser(spare, cap), cap)
                charge = where(is_far | (lane_numbers(SETTLED) + a == j), charge, greater(drift, charge))
        # A reach only grows. Once drift has made much of it, screen the whole cluster and measure it again.
        is_fresh = growth * 3 < reach
        store(ledger, CHARGE * slots + a, where(is_fresh, (charge + own) * _UP, math.inf))
        store(ledger, CAP * slots + a, cap)
        store(ledger, REACH * slots + a, where(is_fresh, reach, 0))
        store(ledger, GROWTH * slots + a, where(is_fresh, growth, 0))


@helper
def charge_drift(rows: RowView, centres: Any, packed: PackedCentres, margins: Margins) -> Any:
    """Enter in the ledger what the move to `centres` costs each cluster. Returns what margins are multiplied by."""
    (k, stride), known, scale = centres.shape, int(margins.last[0]), packed.scale[0]
    ledger, slots, factors = pointer(margins.ledger, 0), margins.ledger.shape[1], pointer(rows.space, FACTOR * stride)
    largest = runner_up = 0.0
    for j in range(k):
        centre, before = pointer(centres, j * stride), pointer(margins.centres, j * stride)
        square = squared_distance(centre, before, factors, rows.width) if j < known else math.inf
        moved = False
        for f in range(rows.width):
            moved |= centre[f] != before[f]
            before[f] = centre[f]
        drift = np.sqrt(square) * scale * _UP + (2.0**-100 if moved else 0.0)
        ledger[DRIFT * slots + j], largest, runner_up = drift, max(largest, drift), max(runner_up, min(largest, drift))
    ratio = scale / margins.last[1] if known else 1.0
    was_tracked = tracks_neighbours(rows, known) and 2.0**-20 < ratio < 2.0**20
    for j in range(slots):
        own = ledger[DRIFT * slots + j] = ledger[DRIFT * slots + j] if j < k else math.inf
        ledger[CHARGE * slots + j] = (own + (runner_up if own >= largest else largest)) * _UP if j < k else math.inf
        for row in REACH, GROWTH:
            ledger[row * slots + j] = ledger[row * slots + j] * ratio if was_tracked else 0
    if tracks_neighbours(rows, k):
        _charge_neighbours(rows, centres, packed, ledger, slots)
        for j in range(k if was_tracked else 0, slots):
            ledger[CHARGE * slots + j] = math.inf
    margins.last[0], margins.last[1] = k, scale
    return np.float32(min(ratio, 1.0) * (1 - 2.0**-22))


@helper
def charge_rows(margins: Margins, start: int, stop: int, k: int, ratio: Any, capped: bool) -> None:
    charges, caps = pointer(margins.ledger, 0), pointer(margins.ledger, CAP * margins.ledger.shape[1])
    for i in range(start, stop, SINGLES):
        labels = load(margins.labels, i, SINGLES)
        labels = where(labels < 0, 0, labels)
        margin = load(margins.values, i, SINGLES) * ratio - lookup(charges, k, labels)
        store(margins.values, i, lesser(lookup(caps, k, labels), margin) if capped else margin)


@helper
def list_due(margins: Margins, start: int, stop: int, due: Any, count: int) -> int:
    """Append the rows whose margin is used up to the `count` in `due`."""
    for i in range(start, stop, SINGLES):
        is_due = load(margins.values, i, SINGLES) <= 0
        store(due, count, compress(lane_numbers(SINGLES) + i, is_due))
        count += count_bits(bits(is_due))
    return count
