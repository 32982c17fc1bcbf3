"""Ward's tree over weighted centres: each merge joins the two clusters whose union adds least to the inertia.

Two clusters that are each other's cheapest partner are joined sooner or later, so all such pairs are joined in one
round. Only the new clusters, and those that have lost their partner, then look for another. No table of all pairs is
kept.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkmeans.blocks.centres import part_way, stack_centres
from dkmeans.blocks.sparse_rows import SparseRows, dense_width
from dkmeans.fit.starts.merging import cheapest_partners
from dkmeans.model import Floats
from dkmeans.threads import default_threads

_LEAST_DUE = 64
_NO_WEIGHT = 2.0**-60
"""An empty cluster counts as this share of the lightest, so that it joins the centre nearest to it."""


class Merges(NamedTuple):
    """Cheapest first. A cluster goes by the position of one of its centres, which a union takes from `kept`."""

    kept: NDArray[np.intp]
    joined: NDArray[np.intp]
    costs: Floats


def ward_merges(centres: Any, masses: Floats, factors: Floats, count: int) -> Merges:
    """The `count` cheapest merges of `centres`, which are an array with no padding or `SparseRows`."""
    names, threads = np.arange(len(centres)), default_threads()
    masses = np.where(masses > 0, masses, _NO_WEIGHT * masses[masses > 0].min(initial=1))
    partners, costs, last_costs = np.zeros_like(names), np.zeros(len(names)), np.zeros(len(names))
    is_stale, found = np.ones(len(names), bool), Merges(names[:0], names[:0], costs[:0])
    while len(names) > 1:
        places = np.arange(len(names))
        if len(due := _due(costs, is_stale)):
            partners[due], costs[due] = cheapest_partners(centres, masses, factors, due, threads)
            is_stale[due] = False
        if len(found.costs) >= count and costs.min() >= np.sort(found.costs)[:count].max(initial=0):
            break
        if not is_stale[cheapest := costs.argmin()]:  # Rounding may leave no pair mutual, but this one is always right.
            other = partners[cheapest]
            partners[other], costs[other], is_stale[other] = cheapest, costs[cheapest], False
        a = np.flatnonzero((partners[partners] == places) & (places < partners) & ~is_stale & ~is_stale[partners])
        if len(known := np.append(found.costs, costs[a])) > count:  # Dearer merges than these will not be wanted.
            a = a[costs[a] <= np.sort(known)[count - 1]]
        b = partners[a]
        last_costs[a] = np.maximum.reduce([costs[a], last_costs[a], last_costs[b]])  # Rounding must not reorder them.
        kept, joined = np.append(found.kept, names[a]), np.append(found.joined, names[b])
        found = Merges(kept, joined, np.append(found.costs, last_costs[a]))
        masses[a] += masses[b]
        unions, origins = part_way(centres[a], centres[b], masses[b] / masses[a]), places.copy()
        origins[a] = len(places) + np.arange(len(a))
        is_left, is_changed = np.ones(len(names), bool), np.zeros(len(names), bool)
        is_left[b], is_changed[a], is_changed[b] = False, True, True
        is_stale |= is_changed[partners]
        is_stale, partners = is_stale[is_left], (np.cumsum(is_left) - 1).clip(0)[partners[is_left]]
        centres, names, masses = stack_centres([centres, unions])[origins[is_left]], names[is_left], masses[is_left]
        costs, last_costs = costs[is_left], last_costs[is_left]
    order = np.argsort(found.costs, kind="stable")[:count]
    return Merges(found.kept[order], found.joined[order], found.costs[order])


def _due(costs: Floats, is_stale: NDArray[np.bool_]) -> NDArray[np.intp]:
    """Which of the clusters that have lost their partner to search for now.

    A merge never makes a partner cheaper, so their old costs are lower bounds, and the dear ones can wait. In many
    dimensions most clusters want the same few partners, and would otherwise search again in every round.
    """
    rank = min(len(costs) - 1, _LEAST_DUE + len(costs) // 16)
    return np.flatnonzero(is_stale & (costs <= np.partition(costs, rank)[rank]))


def linkage_matrix(centres: Floats, masses: Floats, factors: Floats) -> Floats:
    """The whole tree in SciPy's form, where a merge's height is the root of twice its cost."""
    k, features = centres.shape
    is_sparse = dense_width(int(np.count_nonzero(centres)), k) < features
    held = SparseRows.of_dense(centres, features) if is_sparse else centres
    nodes, leaves, lines = list(range(k)), [1] * k, []
    kept, joined, costs = ward_merges(held, masses, factors, k - 1)
    for a, b, height in zip(kept.tolist(), joined.tolist(), np.sqrt(2 * costs).tolist(), strict=True):
        leaves[a] += leaves[b]
        lines.append((*sorted((nodes[a], nodes[b])), height, leaves[a]))
        nodes[a] = k + len(lines) - 1
    return np.array(lines, float).reshape(-1, 4)
