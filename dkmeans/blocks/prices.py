"""Prices that keep clusters within bounds on their size. A row goes to the centre of least cost plus price."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkmeans.blocks.block import Block
from dkmeans.blocks.centres import Centres
from dkmeans.blocks.dense import DenseBlock
from dkmeans.kernels.dense.assign import workspace_for
from dkmeans.kernels.dense.nearest import SHARD
from dkmeans.kernels.dense.rows import points_buffer, view_rows
from dkmeans.kernels.dense.scans import BATCH
from dkmeans.kernels.dense.screens.tiles import TILE
from dkmeans.kernels.jit import Repeated, aligned, for_kernels, padded
from dkmeans.kernels.sizes.cheapest import (
    BOUNDS_SIZE,
    Cheapest,
    Costing,
    find_cheapest,
    rank_distances,
    tabulate_costs,
    to_costs,
)
from dkmeans.kernels.space import DOUBLES
from dkmeans.limits import LARGEST_VALUE
from dkmeans.model import Floats, Labels, Space

_TABLE_VALUES = 2**17
"""Rows that have no screen are measured against every centre, a megabyte of distances at a time."""
_HIGHEST_LEVEL = 2.0**32
"""In typical costs. Prices of that size are still good to a millionth of one."""
_tabulate_costs = Repeated(tabulate_costs)


class Pricing(NamedTuple):
    """With prices alone it is for new rows, which all weigh 1 and whose ties go to the lower label."""

    prices: Floats
    typical: float = 0
    """A typical cost, which sets the size of the tie-breaks."""
    rows: NDArray[np.int64] = np.empty(0, np.int64)
    labels: Labels = np.empty(0, np.int32)
    """The *pinned* rows, ascending, and their labels, which hold whatever the prices say. Some lie on a tie."""
    level: float = 0
    """The price of a cluster that is at neither bound. It may be huge, so that the other prices need not be."""

    def pinned(self, index: NDArray[np.int64]) -> Labels:
        """The label to which each row of an ascending `index` is pinned, or -1."""
        within = slice(*np.searchsorted(self.rows, [index[0], index[-1] + 1]) if len(index) else [0])
        rows, labels = self.rows[within], self.labels[within]
        if np.array_equal(rows, index):
            return labels.copy()
        places, pinned = np.searchsorted(index, rows), np.full(len(index), -1, np.int32)
        is_there = index[places] == rows
        pinned[places[is_there]] = labels[is_there]
        return pinned

    def unpinned(self) -> "Pricing":
        return Pricing(self.prices, self.typical, level=self.level)

    def for_new_rows(self) -> Floats:
        """The prices less their level, unless that would drown their differences."""
        return self.prices - self.level if abs(self.level) <= _HIGHEST_LEVEL * self.typical else self.prices

    def label(self, block: Block, space: Space, centres: Centres) -> tuple[Labels, Callable[[], bool]]:
        """As `Block.labels`."""
        pinned = self.pinned(block.index)
        if pinned.min(initial=0) >= 0:
            return pinned, lambda: False
        labels, costs = self.cheapest(block, space, centres, 1)
        return np.where(pinned < 0, labels[:, 0], pinned), lambda: not costs.max() < LARGEST_VALUE

    def cheapest(
        self, block: Block, space: Space, centres: Centres, count: int, reach: Floats | None = None
    ) -> Cheapest:
        """Each row's `count` centres of least cost plus price, less perhaps those over `reach` above its least."""
        found = Cheapest(np.full((block.size, count), -1, np.int32), np.full((block.size, count), math.inf))
        costing, k, prices = self._costing(block), len(self.prices), for_kernels(self.prices)
        if isinstance(block, DenseBlock):
            rows, reach = view_rows(block.values, space), np.full(block.size, math.inf) if reach is None else reach
            buffers = aligned((TILE, rows.stride), np.float64), aligned(BOUNDS_SIZE, np.float64)
            for first in range(0, k if block.size else 0, SHARD):
                packed, shard = centres.shard(rows, first), (first, min(SHARD, k - first))
                workspace = workspace_for(rows, packed, keeps_scores=True)
                find_cheapest(rows, costing, centres.values, prices, *shard, packed, reach, found, workspace, *buffers)
            return found
        length = 1 + _TABLE_VALUES // k
        for start in range(0, block.size, length):
            part = block.take(slice(start, start + length))
            part.distance_table(space, centres, table := np.empty((part.size, k)))
            rank_distances(table, start, costing, prices, found)
        return found

    def table(self, block: Block, space: Space, centres: Centres) -> Cheapest:
        """Each row's cost at every centre, in the centres' order; NaN for a skipped row."""
        k, costing = len(self.prices), self._costing(block)
        table = Cheapest(np.empty((block.size, k), np.int32), np.empty((block.size, k)))
        if isinstance(block, DenseBlock):
            rows, columns = view_rows(block.values, space), np.zeros((block.features, padded(k, DOUBLES)))
            columns[:, :k] = centres.values[:, : block.features].T
            buffers = np.empty(columns.shape[1], np.int64), np.empty(BATCH, np.int32), points_buffer(rows)
            _tabulate_costs(rows, costing, columns, table, *buffers)
        else:
            table.labels[:] = np.arange(k)
            block.distance_table(space, centres, table.costs)
            to_costs(np.square(table.costs, out=table.costs), table.labels, costing)
        return table

    def costs(self, block: Block, space: Space, centres: Centres, labels: Labels) -> Floats:
        """Each row's cost at the centre of its label, without the price; infinite for the label -1."""
        if labels.max(initial=-1) < 0:
            return np.full(block.size, math.inf)
        squared = block.distances(space, centres, labels).squared
        to_costs(squared.reshape(-1, 1), labels.reshape(-1, 1), self._costing(block))
        return squared

    def _costing(self, block: Block) -> Costing:
        weights = block.weights_or_ones if self.typical else np.ones(block.size)
        return Costing(weights, for_kernels(block.index), float(self.typical))
