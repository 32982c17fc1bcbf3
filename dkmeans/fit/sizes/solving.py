"""Better prices, from the transport problem on a round's candidates."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkmeans.blocks.prices import Pricing
from dkmeans.fit.sizes.bounds import Bounds
from dkmeans.kernels.draws import uniform_at
from dkmeans.kernels.jit import Repeated, for_kernels
from dkmeans.kernels.sizes.transport import TIED, Balance, Choices, Tactics, place, settle
from dkmeans.model import Floats, Labels

_FEW = 12
"""The solver takes a search for each row of the largest excess. So a problem is scaled down until that is about this,
as far as leaves a cluster this many rows."""
_MOST_LEVELS = 4
_CROWDED, _MOST_RAISES = 2, 16
"""A cluster whose excess is over so many times the mean size has its price raised outright, up to so many times. One
price that is far too low draws in every row, and the solver would need a search for every few of them."""
_place = Repeated(place)


class Transport(NamedTuple):
    """Some rows, and the clusters that they may go to."""

    rows: NDArray[np.int64]
    labels: Labels
    costs: Floats
    """Those two are row by choice."""
    pinned: Labels
    counts: NDArray[np.int64]
    """Of the rows that each stands for."""
    others: NDArray[np.int64] | int = 0
    """What each cluster's size has beside those."""

    def take(self, positions: NDArray[Any]) -> "Transport":
        columns: list[Any] = [*self[:-1]]
        return Transport(*(column[positions] for column in columns))


class Solved(NamedTuple):
    pricing: Pricing
    """With no row pinned."""
    choices: Choices
    moved: int
    """About how many rows have moved, or could not be placed. With none, the prices were right."""
    unplaced: int
    is_exact: bool
    """The bounds hold, and no other way to keep them among these choices is cheaper."""


def balance_of(pricing: Pricing, sizes: NDArray[np.int64], bounds: Bounds) -> Balance:
    """A cluster whose price is at the level may have any size between the bounds. Any other must lie at one."""
    (least, most), prices, level = bounds, pricing.prices, pricing.level
    quotas = np.where(prices > level, most, np.where(prices < level, least, sizes.clip(least, most)))
    excess = np.append(sizes - quotas, quotas.sum() - sizes.sum())
    return Balance(np.append(prices, level), np.append(quotas, 0), excess, least, most)


def solve(problem: Transport, pricing: Pricing, bounds: Bounds, tactics: Tactics) -> Solved:
    """From these prices. A row starts where it is pinned if the `tactics` are gradual, or if that is on a tie."""
    k = len(pricing.prices)
    choices, sizes = _placed(problem, pricing.prices, math.inf if tactics.is_gradual else TIED)
    balance, before = balance_of(pricing, sizes, bounds), choices.assigned.copy()
    had_excess = bool(balance.excess.any())
    if not tactics.is_gradual and not had_excess:
        return Solved(pricing.unpinned(), choices, 0, 0, True)
    lists_every_row = not tactics.is_gradual and len(problem.rows) == sizes.sum()
    for _ in range(_MOST_RAISES if lists_every_row else 0):
        crowded = np.flatnonzero(balance.excess[:k] > _CROWDED * len(problem.rows) / k)
        if not len(crowded):
            break
        pricing = _raised(pricing, choices, sizes, balance, crowded)
        choices, sizes = _placed(problem, pricing.prices, 0)
        balance = balance_of(pricing, sizes, bounds)
    for turn in range(_MOST_LEVELS):  # Rough prices first, from a problem in which `unit` rows count as one.
        unit = int(min(np.abs(balance.excess[:k]).max(), sizes.sum() // k)) // _FEW
        if unit < 3:
            break
        units = (problem.counts / unit + uniform_at(turn, problem.rows)).astype(np.int64)
        coarse, some = balance_of(pricing, (sizes + unit // 2) // unit, bounds.scaled(1, unit)), np.flatnonzero(units)
        fewer = problem._replace(pinned=choices.assigned, counts=units).take(some)
        settle(_placed(fewer, pricing.prices, math.inf)[0], coarse, Tactics(tactics.reaches[-2:]))
        pricing = _repriced(pricing, coarse)
        choices, sizes = _placed(problem, pricing.prices, 0)
        balance = balance_of(pricing, sizes, bounds)
    has_moved, is_exact = settle(choices, balance, tactics)
    unplaced = int(np.abs(balance.excess).sum())
    moved = max(int(problem.counts[choices.assigned != before].sum()) + unplaced, int(has_moved or had_excess))
    return Solved(_repriced(pricing, balance), choices, moved, unplaced, is_exact)


def margins_of(choices: Choices, prices: Floats) -> Floats:
    """How much more each row's next best choice costs than its own, with prices."""
    priced = choices.costs + prices[choices.labels]
    own = np.arange(len(priced)), choices.flows.argmax(axis=1)
    paid = priced[own]
    priced[own] = math.inf
    return np.maximum(priced.min(axis=1) - paid, 0)  # type: ignore[no-any-return]


def _raised(
    pricing: Pricing, choices: Choices, sizes: NDArray[np.int64], balance: Balance, crowded: NDArray[np.intp]
) -> Pricing:
    """Each `crowded` cluster's price goes up until its excess would leave, or to the level, where its quota changes."""
    margins, prices = margins_of(choices, pricing.prices), pricing.prices.copy()
    order = np.lexsort((margins, choices.assigned))
    last_to_leave = order[(np.cumsum(sizes) - balance.quotas[:-1] - 1)[crowded]]
    ceilings = np.where(prices[crowded] < pricing.level, pricing.level, math.inf)
    rises = np.nan_to_num(margins[last_to_leave], posinf=0)  # A row may have no other choice.
    prices[crowded] = np.minimum(prices[crowded] + rises, ceilings)
    return pricing._replace(prices=prices)


def _repriced(pricing: Pricing, balance: Balance) -> Pricing:
    return Pricing(balance.prices[:-1], pricing.typical, level=float(balance.prices[-1]))


def _placed(problem: Transport, prices: Floats, slack: float) -> tuple[Choices, NDArray[np.int64]]:
    labels, costs, sizes = for_kernels(problem.labels), for_kernels(problem.costs), np.zeros(len(prices), np.int64)
    flows = np.zeros(labels.shape, np.int32)
    choices = Choices(labels, costs, flows, problem.pinned.copy(), for_kernels(problem.counts))
    _place(choices, for_kernels(prices), float(slack), sizes)
    return choices, sizes + problem.others
