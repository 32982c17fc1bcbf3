"""The `Assignment` of a dense block. What it remembers is explained in `kernels.dense.margins` and `tile_bounds`."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkmeans.blocks.block import ASSIGNMENT_FIXED_BYTES, ASSIGNMENT_ROW_BYTES
from dkmeans.blocks.centres import Centres
from dkmeans.kernels.dense.assign import Workspace, assign, workspace_for
from dkmeans.kernels.dense.margins import LAST_K, LAST_SCALE, fresh_margins
from dkmeans.kernels.dense.rows import view_rows
from dkmeans.kernels.dense.tile_bounds import quantised_row_bytes, tile_bound_bytes, with_tile_bounds
from dkmeans.kernels.jit import Repeated, for_kernels
from dkmeans.kernels.sums.limbs import Sums, zero_sums
from dkmeans.limits import LARGEST_VALUE
from dkmeans.model import Floats, Labels, Space

_EMPTY = np.empty(0)


def kernel_weights(weights: Floats | None) -> Floats:
    """Kernels take an empty array for no weights, so that one compiled version serves both cases."""
    return _EMPTY if weights is None else weights


class DenseAssignment:
    def __init__(
        self, values: NDArray[Any], weights: Floats | None, space: Space, k: int, units: Floats | None, spare: float
    ) -> None:
        self._values, self._weights, self._space, self._most_centres = values, weights, space, k
        self._rows = view_rows(values, space)
        remembered = 0 if units is None else k
        self._margins = fresh_margins(self._rows, remembered)
        self.sums = zero_sums(remembered, self._rows.width, _EMPTY if units is None else units, weights is not None)
        self._assign = Repeated(assign)
        self._workspace: Workspace | None = None
        self._packed_shape = 0, 0  # Of the centres that the workspace has room for.
        for_bounds = tile_bound_bytes(remembered, self._rows.width)
        self._has_tile_bounds = 0 < for_bounds <= spare
        self._keeps_bytes = 0 < quantised_row_bytes(remembered, self._rows.width) <= spare - for_bounds
        self._centres_when_shrunk: Floats | None = None
        self._least_dropped_margin = math.inf

    @property
    def labels(self) -> Labels:
        return self._margins.labels[: self._rows.size]

    def update(self, centres: Centres) -> Sums:
        assert len(centres.values) <= self._most_centres, "Kernels do not check their indices."
        # Tiles are made of rows in order of label, so they wait for the second update.
        if self._has_tile_bounds and self._margins.last[LAST_K] and not len(self._margins.order):
            self._margins = with_tile_bounds(self._margins, self.labels, self._keeps_bytes)
        packed = centres.packed(self._rows)
        if (shape := (len(packed.negated), len(packed.quantised))) != self._packed_shape:
            self._workspace, self._packed_shape = None, shape
        workspace = self._workspace or workspace_for(self._rows, packed, self._has_tile_bounds)
        weights, values = kernel_weights(self._weights), for_kernels(centres.values, np.float64)
        self._assign(self._rows, weights, values, packed, self._margins, self.sums, workspace)
        is_kept = self._centres_when_shrunk is None and workspace.floats.nbytes <= ASSIGNMENT_FIXED_BYTES // 2
        self._workspace = workspace if is_kept else None
        return self.sums

    def met_bad_values(self) -> bool:
        # A row with such a value has no margin. Nor has one that lies on a boundary.
        margins = self._margins.values[: self._rows.size]
        if margins.min() > 0:
            return False
        return bool(np.isnan(margins).any() or np.abs(self._values[margins <= 0], dtype=float).max() > LARGEST_VALUE)

    def shrink(self, allowance: float) -> bool:
        whole = self._margins
        count = int(allowance // (self._rows.row_bytes + ASSIGNMENT_ROW_BYTES + 8 * (self._weights is not None)))
        # A skipped row's margin is NaN, which sorts last and is below no cut.
        cut = np.partition(whole.values, count)[count] if count < len(whole.values) else math.nan
        cut = math.inf if math.isnan(cut) else cut
        if cut <= 0:
            return False
        kept = np.flatnonzero(whole.values < cut)
        self._values = self._values.take(kept, axis=0)
        self._weights = None if self._weights is None else self._weights[kept]
        self._rows = view_rows(self._values, self._space)
        self._margins = fresh_margins(self._rows, 0)._replace(
            clusters=whole.clusters, centres=whole.centres, last=whole.last
        )
        self._margins.labels[: len(kept)], self._margins.values[: len(kept)] = whole.labels[kept], whole.values[kept]
        self._workspace, self._has_tile_bounds = None, False
        self._centres_when_shrunk = whole.centres.copy()
        self._least_dropped_margin = float(cut) / whole.last[LAST_SCALE]
        return True

    def can_update(self, centres: Centres) -> bool:
        if self._centres_when_shrunk is None:
            return True
        # A margin loses at most the drift of the row's own centre and of one other. Rounding counts against it.
        moves = (centres.values - self._centres_when_shrunk)[:, : self._rows.width] * self._space.factors
        drifts = np.sort(np.sqrt(np.einsum("kf,kf->k", moves, moves)))
        return bool(drifts[-2:].sum() * (1 + 2.0**-20) + 2.0**-500 < self._least_dropped_margin)
