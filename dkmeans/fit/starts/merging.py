"""Merging clusters by Ward's cost, which is what their union adds to the error. It needs no pass over the rows."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkmeans.blocks.centres import Centres, part_way, stack_centres
from dkmeans.blocks.dense import as_block
from dkmeans.blocks.sparse_rows import SparseRows
from dkmeans.kernels.dense.placing import cheapest_merges
from dkmeans.kernels.space import FACTOR, pad_rows, space_table
from dkmeans.model import Floats, Space
from dkmeans.threads import map_directly

_SLAB_PAIRS, _LEAST_SLAB = 2**17, 16
"""A thread holds the costs of so many pairs, a megabyte; or of so many clusters, which the kernel takes at once."""


def merge_costs(centres: Any, masses: Floats, space: Space) -> tuple[NDArray[Any], Floats]:
    """Each cluster's cheapest partner, and the cost of joining it. They have the same bits on every processor."""
    if isinstance(centres, SparseRows):
        return cheapest_partners(centres, masses, space.factors, np.arange(len(centres)))
    costs, partners = np.full(len(centres), math.inf), np.zeros(len(centres), np.int64)
    cheapest_merges(centres, space_table(space)[FACTOR], len(space.factors), masses, costs, partners)
    return partners, costs


def cheapest_partners(
    centres: Any, masses: Floats, factors: Floats, wanted: NDArray[np.intp], threads: int = 1
) -> tuple[NDArray[Any], Floats]:
    """The same for the `wanted` clusters, from a table of distances. Dense `centres` are not padded."""
    inverses, space = 1 / np.maximum(masses, 1e-300), Space(factors, fill=factors)  # Centres have nothing to fill.
    held = Centres(centres if isinstance(centres, SparseRows) else pad_rows(centres))

    def search(own: NDArray[np.intp]) -> tuple[NDArray[Any], Floats]:
        costs, lines = np.empty((len(own), len(masses))), np.arange(len(own))
        as_block(centres[own]).distance_table(space, held, costs)
        np.square(costs, out=costs)
        costs /= inverses[own, None] + inverses
        costs[lines, own] = np.inf
        least = costs.min(axis=1)
        # Equal centres would all choose the first, and join it one a round. This order of ties pairs them up.
        tied_lines, tied = np.divmod(np.flatnonzero(costs == least[:, None]), len(masses))
        return own ^ np.minimum.reduceat(own[tied_lines] ^ tied, np.searchsorted(tied_lines, lines)), least

    length = _LEAST_SLAB * max(1, _SLAB_PAIRS // _LEAST_SLAB // len(masses))
    slabs = [wanted[first : first + length] for first in range(0, len(wanted), length)]
    partners, costs = zip(*map_directly(search, slabs, threads), strict=True)
    return np.concatenate(partners), np.concatenate(costs)


def merge_down(centres: Any, masses: Floats, k: int, space: Space) -> Any:
    """Join cheap pairs until `k` centres are left. The others keep their places, and so their margins.

    A round joins each centre at most once, so it may take a dearer pair than `ward_merges` would. Swaps undo that.
    """
    while len(centres) > k:
        partners, costs = merge_costs(centres, masses, space)
        touched: set[int] = set()
        joined: list[int] = []
        dropped: list[int] = []
        for a in np.argsort(costs, kind="stable")[: 2 * (len(centres) - k)].tolist():
            kept, gone = sorted((a, int(partners[a])))
            if len(dropped) < len(centres) - k and not touched & {kept, gone}:
                touched |= {kept, gone}
                joined.append(kept)
                dropped.append(gone)
        masses[joined] += masses[dropped]
        shares = masses[dropped] / np.where(masses[joined], masses[joined], 1)
        if space.cosine:  # Halfway between opposite unit vectors there is no direction.
            shares[shares == 0.5] -= 2.0**-20
        means = part_way(centres[np.array(joined)], centres[np.array(dropped)], shares, space.cosine)
        origins = np.arange(len(centres))  # Of each centre, among the present ones and then the means.
        origins[joined] = np.where(shares == 1, dropped, len(centres) + np.arange(len(joined)))
        left = len(centres) - len(dropped)
        holes, last = [j for j in dropped if j < left], sorted(set(range(left, len(centres))) - set(dropped))
        origins[holes], masses[holes] = origins[last], masses[last]
        centres, masses = stack_centres([centres, means])[origins[:left]], masses[:left]
    return centres
