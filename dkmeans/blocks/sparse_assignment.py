"""The `Assignment` of a sparse block."""

import math

import numpy as np

from dkmeans.blocks.block import ASSIGNMENT_ROW_BYTES
from dkmeans.blocks.centres import Centres
from dkmeans.blocks.dense_assignment import kernel_weights
from dkmeans.blocks.sparse_centres import Position, ViewedRows
from dkmeans.blocks.sparse_rows import SparseRows
from dkmeans.kernels.jit import Repeated
from dkmeans.kernels.sparse.assignment import LEAD_BYTES, Margins, assign
from dkmeans.kernels.sparse.drift import NO_DRIFT
from dkmeans.kernels.sparse.products import workspace_for
from dkmeans.kernels.sparse.sums import SparseSums, add_sparse_sums, empty_sums, sum_moves
from dkmeans.model import Floats, Labels, Space


class SparseAssignment:
    def __init__(
        self, rows: SparseRows, weights: Floats | None, space: Space, k: int, units: Floats | None, spare: float
    ) -> None:
        self._rows, self._weights, self._space, self._most_centres = ViewedRows(rows, space), weights, space, k
        leads = np.zeros(len(rows) if units is not None and spare >= LEAD_BYTES else 0, np.float32)
        self._margins = Margins(np.full(len(rows), -1, np.int32), np.zeros(len(rows), np.float32), leads)
        self._assign = Repeated(assign)
        self.sums = empty_sums(0 if units is None else k, np.empty(0) if units is None else units, weights is not None)
        self._last_centres: Position | None = None
        self._centres_when_shrunk: Position | None = None
        self._least_dropped_margin = math.inf
        self._is_suspect = False

    @property
    def labels(self) -> Labels:
        return self._margins.labels

    def update(self, centres: Centres) -> SparseSums:
        assert len(centres.values) <= self._most_centres, "Kernels do not check their indices."
        rows, sparse, last = self._rows.view, centres.sparse(self._space), self._last_centres
        screen, moves = sparse.screen(last), np.empty((2, rows.size), np.int32)
        drift = NO_DRIFT if last is None else sparse.drift(last)
        scratch = workspace_for(rows, screen.packed)
        moved, is_suspect = self._assign(rows, *sparse.position, screen, drift, self._margins, moves, scratch)
        self._last_centres, self._is_suspect = sparse.position, self._is_suspect or is_suspect
        if moved and len(self.sums.counts):
            which, old = moves[:, :moved]
            gains = sum_moves(rows, kernel_weights(self._weights), which, self.labels[which], old, self.sums)
            self.sums = add_sparse_sums(self.sums, gains)
        return self.sums

    def met_bad_values(self) -> bool:
        return self._is_suspect

    def shrink(self, allowance: float) -> bool:
        rows, margins = self._rows.rows, self._margins.values
        order = np.argsort(margins)  # A skipped row's margin is NaN, which sorts last and is below no cut.
        fixed = ASSIGNMENT_ROW_BYTES + 8 + 8 * (self._weights is not None)
        count = np.searchsorted(np.cumsum(rows.lengths[order] * (rows.dtype.itemsize + 4) + fixed), allowance, "right")
        cut = float(margins[order[count]]) if count < len(order) else math.nan
        cut = math.inf if math.isnan(cut) else cut
        if cut <= 0:
            return False
        kept = np.flatnonzero(margins < cut)
        self._rows = ViewedRows(rows[kept], self._space)
        self._weights = None if self._weights is None else self._weights[kept]
        self._margins = Margins(self.labels[kept], margins[kept], np.empty(0, np.float32))
        self._centres_when_shrunk, self._least_dropped_margin = self._last_centres, cut
        return True

    def can_update(self, centres: Centres) -> bool:
        if (before := self._centres_when_shrunk) is None:
            return True
        losses = centres.sparse(self._space).drift(before).margin_losses
        return bool(losses.max() < self._least_dropped_margin)
