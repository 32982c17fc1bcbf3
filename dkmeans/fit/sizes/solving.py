"""Better prices, from the transport problem on a round's candidates."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkmeans.fit.sizes.bounds import Bounds
from dkmeans.fit.sizes.candidates import PINNED, SPREAD, Candidates
from dkmeans.kernels.draws import uniform_at
from dkmeans.kernels.sizes.transport import Balance, Choices, settle
from dkmeans.model import Floats

TIED = 2.0**-46
"""A pinned row keeps its label while that costs at most this share more than its cheapest: the prices' rounding."""
_FEW = 12
"""The solver takes a search for each row of the largest excess. So a problem is scaled down until that is about this,
as far as leaves a cluster this many rows."""
_MOST_LEVELS = 4


class Solved(NamedTuple):
    prices: Floats
    choices: NDArray[Any]
    """Where most of each candidate is."""
    moved: int
    """Rows that have moved, or that could not be placed. With none, the prices were right."""
    stranded: int = 0
    """Those of them that had no way among their cheapest centres, a sign that too few of these were listed."""


def balance_of(prices: Floats, sizes: NDArray[np.int64], bounds: Bounds) -> Balance:
    """A cluster with a price must lie at one of its bounds; one without may have any size between them."""
    least, most = bounds
    quotas = np.where(prices > 0, most, np.where(prices < 0, least, sizes.clip(least, most)))
    excess = np.append(sizes - quotas, quotas.sum() - sizes.sum())
    return Balance(np.append(prices, 0), np.append(quotas, 0), excess, least, most)


def solve(found: Candidates, prices: Floats, bounds: Bounds, spread: float) -> Solved:
    """`found` was drawn at these `prices`. See `settle` for `spread`."""
    k, counts, each = len(prices), found.stands_for, np.arange(len(found.rows))
    labels, firsts = np.where(found.costs < math.inf, found.labels, -1), _starting_choices(found, prices)

    def sizes_with(choices: NDArray[Any], weights: NDArray[np.int64] | None) -> NDArray[np.int64]:
        return np.bincount(labels[each, choices], weights, k).astype(np.int64)

    def settled(rows: Any, starts: NDArray[Any], counts: NDArray[np.int64], balance: Balance) -> NDArray[np.int64]:
        flows = np.zeros((len(starts), labels.shape[1]), np.int64)
        flows[np.arange(len(starts)), starts] = counts
        settle(Choices(labels[rows], found.costs[rows], flows), balance, spread)
        return flows

    sizes = found.sizes + sizes_with(firsts, None) - np.bincount(labels[:, 0], None, k)
    balance, starts = balance_of(prices, sizes, bounds), firsts
    if not balance.excess.any():
        return Solved(prices, firsts, 0)
    others = sizes - sizes_with(firsts, counts)
    for level in range(_MOST_LEVELS):  # Rough prices first, from a problem in which `unit` rows count as one.
        unit = int(min(np.abs(balance.excess[:k]).max(), sizes.sum() // k)) // _FEW
        if unit < 3:
            break
        units = (counts / unit + uniform_at(level, found.rows)).astype(np.int64)
        coarse, some = balance_of(prices, (sizes + unit // 2) // unit, bounds.scaled(1, unit)), np.flatnonzero(units)
        settled(some, starts[some], units[some], coarse)
        prices = coarse.prices[:k]
        starts = (found.costs + prices[labels]).argmin(axis=1)
        balance = balance_of(prices, sizes := others + sizes_with(starts, counts), bounds)
    flows = settled(slice(None), starts, counts, balance)
    moved, unplaced = int((counts - flows[each, firsts]).sum()), int(np.abs(balance.excess).sum())
    stranded = unplaced + int(flows[:, SPREAD].sum())
    return Solved(balance.prices[:k], flows.argmax(axis=1), max(1, moved + unplaced), stranded)


def _starting_choices(found: Candidates, prices: Floats) -> NDArray[Any]:
    """Each row's cheapest, unless it is pinned to one that is tied with that."""
    starts, rows = np.zeros(len(found.rows), np.intp), np.flatnonzero(found.labels[:, PINNED] >= 0)
    labels = found.labels[rows]
    choices = (labels == labels[:, PINNED, None]).argmax(axis=1)
    cost, price = found.costs[rows, choices], prices[labels[:, PINNED]]
    least, its_price = found.costs[rows, 0], prices[labels[:, 0]]
    is_tied = (cost + price) - (least + its_price) <= TIED * (least + abs(price) + abs(its_price))
    starts[rows[is_tied]] = choices[is_tied]
    return starts
