"""One step of Lloyd's algorithm on a block that is seen only once, as a batch of `partial_fit` is.

On a few thousand narrow rows the kernels take tens of microseconds, and allocating their buffers takes longer. So each
thread keeps the buffers of its last step. They hold nothing that the next step reads.
"""

import math
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkmeans.blocks.block import MOST_UNSHARDED, Block
from dkmeans.blocks.centres import Centres
from dkmeans.blocks.dense_assignment import kernel_weights
from dkmeans.blocks.exact import AnySums, Extent
from dkmeans.blocks.sparse_rows import SparseRows
from dkmeans.kernels.dense import scans
from dkmeans.kernels.dense.assign import assign, workspace_for
from dkmeans.kernels.dense.margins import fresh_margins
from dkmeans.kernels.dense.rows import RowView, view_rows
from dkmeans.kernels.dense.screens.centres import empty_packed, pack_centres
from dkmeans.kernels.jit import Repeated, aligned
from dkmeans.kernels.space import pad_rows
from dkmeans.kernels.sums.pooling import scan_extent
from dkmeans.model import Floats, Space

Step = Callable[[Block], tuple[AnySums, tuple[float, float]]]
"""Gives the exact sums of each centre's nearest rows, and their inertia in two parts."""

_MOST_KEPT = 2**17
"""Buffers are kept for up to so many rows, and values in the centres: a few megabytes for each thread."""
_kept = threading.local()


def stored_extent(block: Block) -> Extent:
    """Of the values as they are stored. Its `largest` is infinite if any is not finite, or if it cannot tell."""
    values = block.values.values if isinstance(block.values, SparseRows) else block.values.reshape(-1)
    if values.dtype.char in "e?":  # Numba has no arrays of float16, and no vectors of booleans.
        return Extent(math.inf, 0.0)
    return Extent(*scan_extent(values))


def step_for(space: Space, centres: Floats | SparseRows, units: Floats) -> Step:
    """For any thread. Dense `centres`, which are not padded, are for dense blocks, and sparse ones for sparse."""
    if isinstance(centres, np.ndarray) and len(centres) <= MOST_UNSHARDED:
        return lambda block: _buffers_for(block.values, space, len(centres)).step(block, centres, units)
    held = Centres(centres if isinstance(centres, SparseRows) else pad_rows(centres))

    def step(block: Block) -> tuple[AnySums, tuple[float, float]]:
        labels = block.labels(space, held)[0]
        sums = block.move_rows(block.zero_sums(len(centres), units), space, labels)
        return sums, block.distances(space, held, labels).total

    return step


class _Buffers:
    """What the dense kernels need for rows of one shape and type, in one space, and for `k` centres."""

    def __init__(self, values: NDArray[Any], space: Space, k: int) -> None:
        rows = view_rows(values, space)
        self.space, self.layout, self._view = space, (values.shape, values.dtype, k), rows[1:]
        self._centres, self._packed = aligned((k, rows.stride), np.float64), empty_packed(k, rows.width)
        self._margins, self._workspace = fresh_margins(rows, 0), workspace_for(rows, self._packed)
        self._distances = np.empty(rows.size), self._workspace.points
        self._pack, self._assign, self._measure = map(Repeated, (pack_centres, assign, scans.measure))

    def step(self, block: Block, centres: Floats, units: Floats) -> tuple[AnySums, tuple[float, float]]:
        rows, weights = RowView(block.values.ctypes.data, *self._view), kernel_weights(block.weights)
        sums, margins = block.zero_sums(len(centres), units), self._margins
        self._centres[:, : rows.width], margins.values[: rows.size] = centres, 0  # With no margin, a row is screened.
        self._pack(self._centres, rows.space, rows.width, self._packed)
        self._assign(rows, weights, self._centres, self._packed, margins, sums, self._workspace)
        return sums, self._measure(rows, weights, margins.labels, self._centres, *self._distances)


def _buffers_for(values: NDArray[Any], space: Space, k: int) -> _Buffers:
    buffers: _Buffers | None = getattr(_kept, "buffers", None)
    if buffers is None or buffers.space is not space or buffers.layout != (values.shape, values.dtype, k):
        buffers = _Buffers(values, space, k)
        _kept.buffers = buffers if max(len(values), k * (values.shape[1] + 16)) <= _MOST_KEPT else None
    return buffers
