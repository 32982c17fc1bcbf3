"""Anchors: what a block remembers of its last assignment, so that the next screens few rows and may need no read."""

import math
import threading
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkmeans.blocks.dense import NO_WEIGHTS, Distances, Floats, distances_to
from dkmeans.engine.budget import ANCHOR_PER_ROW, KEPT_SCRATCH
from dkmeans.engine.loading import Slot
from dkmeans.fit.checks import LARGEST_VALUE
from dkmeans.kernels.dense.assign import Workspace, assign, workspace_for
from dkmeans.kernels.dense.centres import PackedCentres, empty_packed, pack_centres
from dkmeans.kernels.dense.margins import fresh_margins
from dkmeans.kernels.dense.rows import RowView, as_stored, view_rows
from dkmeans.kernels.dense.tile_bounds import tile_bound_bytes, with_tile_bounds
from dkmeans.kernels.space import pad_rows
from dkmeans.kernels.sums.limbs import Sums, zero_sums
from dkmeans.model import Space


class Centres:
    """Padded centres. Each process lays them out for its own processor, once."""

    def __init__(self, values: Floats, room: PackedCentres | None = None) -> None:
        self.values, self._room = values, room
        self._packed: PackedCentres | None = None
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return _copied, (self.values,)

    def moved_to(self, values: Floats) -> "Centres":
        """The next centres of a run, which take over the room of these."""
        return self if values is self.values else Centres(values, self._packed or self._room)

    def packed(self, rows: RowView) -> PackedCentres:
        with self._lock:
            if self._packed is None:
                packed = self._room or empty_packed(len(self.values), rows.width)
                pack_centres(self.values, rows.space, rows.width, packed)
                self._packed = packed
            return self._packed


def _copied(values: Floats) -> Centres:
    return Centres(values.copy())  # What arrives over a network is read-only, for which kernels would compile again.


class Assignment:
    """The labels, margins and sums of some rows, for up to `k` centres. Without `units`, it only labels, once."""

    def __init__(
        self,
        values: NDArray[Any],
        weights: Floats | None,
        space: Space,
        k: int,
        units: Floats | None,
        has_tile_bounds: bool = False,
    ) -> None:
        self._values, self.weights, self._space = values, weights, space
        self.rows = view_rows(values, space)
        self._most, k = k, 0 if units is None else k
        self._margins = fresh_margins(self.rows, k)
        self.sums = zero_sums(k, self.rows.width, NO_WEIGHTS if units is None else units, weights is not None)
        self._scratch: Workspace | None = None
        self._has_tile_bounds = has_tile_bounds and tile_bound_bytes(k, self.rows.width) > 0
        self._set_aside_at: Floats | None = None
        self._leeway = math.inf

    @property
    def labels(self) -> NDArray[np.int32]:
        return self._margins.labels[: self.rows.size]

    @property
    def margins(self) -> Floats:
        """In the units of distances."""
        margins: Floats = self._margins.values[: self.rows.size] / self._margins.last[1]
        return margins

    def step(self, centres: Centres) -> Sums:
        assert len(centres.values) <= self._most, "Kernels do not check their indices."
        if self._has_tile_bounds and self._margins.last[0] and not len(self._margins.order):
            self._margins = with_tile_bounds(self._margins, self.labels)
        packed, weights = centres.packed(self.rows), NO_WEIGHTS if self.weights is None else self.weights
        scratch = self._scratch or workspace_for(self.rows, packed, self._has_tile_bounds)
        assign(self.rows, weights, centres.values, packed, self._margins, self.sums, scratch)
        self._scratch = scratch if scratch.floats.nbytes <= KEPT_SCRATCH // 2 else None
        return self.sums

    def is_doubtful(self) -> bool:
        """Whether a row may be NaN, infinite or huge: such a row has no margin."""
        margins = self._margins.values[: self.rows.size]
        if margins.min() > 0:
            return False
        return bool(np.isnan(margins).any() or np.abs(self._values[margins <= 0], dtype=float).max() > LARGEST_VALUE)

    def distances(self, centres: Centres) -> Distances:
        return distances_to(self.rows, self.weights, self.labels, centres.values)

    def serves(self, centres: Centres) -> bool:
        """Whether no row that was set aside can have another label under `centres`."""
        if self._set_aside_at is None:
            return True
        moves = (centres.values - self._set_aside_at)[:, : self.rows.width] * self._space.factors
        drifts = np.sort(np.sqrt(np.einsum("kf,kf->k", moves, moves)))
        return bool(drifts[-2:].sum() * (1 + 2.0**-20) + 2.0**-500 < self._leeway)

    def shrink(self, allowance: float) -> bool:
        """Keep only as many rows as fit in `allowance` bytes: those nearest a boundary. Says whether that helps."""
        labels, values, ledger, centres, last, *_ = self._margins
        count = int(allowance // (self.rows.row_bytes + ANCHOR_PER_ROW + 8 * (self.weights is not None)))
        # A skipped row's margin is NaN, which sorts last and is below no cut.
        cut = np.partition(values, count)[count] if count < len(values) else math.nan
        cut = math.inf if math.isnan(cut) else cut
        if cut <= 0:
            return False
        kept = np.flatnonzero(values < cut)
        self._values, self.weights = (
            self._values.take(kept, axis=0),
            None if self.weights is None else self.weights[kept],
        )
        self.rows = view_rows(self._values, self._space)
        self._margins = fresh_margins(self.rows, 0)._replace(ledger=ledger, centres=centres, last=last)
        self._margins.labels[: len(kept)], self._margins.values[: len(kept)] = labels[kept], values[kept]
        self._scratch, self._has_tile_bounds = None, False
        self._set_aside_at, self._leeway = centres.copy(), float(cut) / last[1]
        return True


def nearest(values: NDArray[Any], centres: Floats, space: Space) -> tuple[NDArray[np.int32], Floats]:
    """Each row's label and squared distance, on this thread."""
    anchor, laid_out = Assignment(as_stored(values), None, space, len(centres), None), Centres(pad_rows(centres))
    anchor.step(laid_out)
    return anchor.labels, anchor.distances(laid_out).squared


def keep(slot: Slot, name: Any, anchor: Assignment, rows_are_kept: bool, bytes_per_row: float) -> None:
    """Shelve as much of a stepped, whole anchor as its allowance holds."""
    slot.kept.pop(name, None)
    if slot.can_keep and bytes_per_row > 0:
        fits = bytes_per_row >= ANCHOR_PER_ROW if rows_are_kept else anchor.shrink(bytes_per_row * slot.size)
        if fits:
            slot.kept[name] = anchor
