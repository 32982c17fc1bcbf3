"""The assignment step under bounds on the clusters' sizes: the search for prices at which the bounds hold.

It goes in *rounds*. One pass counts the clusters at the prices so far, and draws *candidates*: the rows nearest a
boundary, and a sample of the others that stands for them all. The transport problem is solved on those, which gives
better prices. A round that finds nothing to move has proved that the assignment is the cheapest within the bounds.

How many candidates there are depends on the rows and K alone, so blocks, threads and memory cannot change a result.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkmeans.blocks.centres import Centres
from dkmeans.blocks.prices import Pricing
from dkmeans.fit.sizes.bounds import FEWEST_LISTED, Bounds, most_listed, wanted_candidates
from dkmeans.fit.sizes.candidates import EARLIER, PINNED, SPREAD, CandidatePass, Candidates, Chances
from dkmeans.kernels.sizes.transport import Balance, Choices, settle
from dkmeans.model import Floats, Space

_TIED = 2.0**-46
"""A pinned row keeps its label while that costs at most this share more than its cheapest: the prices' rounding."""
_NEARLY = 0.05
"""Within the iterations, prices will do once a round has moved no more than this share of the rows."""
_MOST_ROUNDS, _MOST_NEARLY = 500, 8
"""For the final labels, and within an iteration."""


class Balancing(NamedTuple):
    """What one round hands to the next. It is a fit's checkpoint too."""

    pricing: Pricing
    earlier: Floats
    """The prices before."""
    band: float = 0
    """The margin up to which every row is a candidate."""
    moved: float = 1
    """The share of the rows that the last round moved, or could not place."""
    rounds: int = 0
    listed: int = FEWEST_LISTED

    @classmethod
    def of(cls, prices: Floats, typical: float) -> "Balancing":
        return cls(Pricing(prices, typical), prices)

    def for_more_rows(self, share: float) -> "Balancing":
        """To go on from a sample that was this `share` of them. Candidates grow as the rows to the power of 2/3."""
        return self._replace(
            band=self.band * share ** (1 / 3), pricing=self.pricing if share == 1 else self.pricing.unpinned()
        )


class Balancer(NamedTuple):
    read: Callable[[CandidatePass], Candidates]
    space: Space
    rows: int
    bounds: Bounds
    seed: int

    def follow(self, centres: Centres, state: Balancing) -> Balancing:
        """Prices that nearly keep the bounds, for centres that have moved. That is enough for Lloyd's next step."""
        # While every row is a candidate, each can still go where it was, so that a step never raises the inertia.
        pricing = (
            state.pricing
            if self._even_chance(wanted_candidates(self.rows, len(state.earlier))) == 1
            else state.pricing.unpinned()
        )
        state = state._replace(pricing=pricing, earlier=pricing.prices)
        for _ in range(_MOST_NEARLY):
            state = self._round(centres, state)
            if state.moved <= _NEARLY:
                break
        return state

    def finish(self, centres: Centres, state: Balancing, after_round: Callable[[Balancing], None]) -> Pricing:
        """The prices and pinned rows of the cheapest assignment that keeps the bounds."""
        for _ in range(_MOST_ROUNDS):
            state = self._round(centres, state)
            if not state.moved:
                return state.pricing
            after_round(state)
        raise RuntimeError(f"No prices that keep the bounds on the sizes were found in {_MOST_ROUNDS} rounds.")

    def _even_chance(self, wanted: int) -> float:
        return 1 if self.rows <= 2 * wanted else wanted / 4 / self.rows

    def _round(self, centres: Centres, state: Balancing) -> Balancing:
        pricing, k = state.pricing, len(state.earlier)
        wanted = wanted_candidates(self.rows, k, state.listed)
        even, fewer = self._even_chance(wanted), wanted / wanted_candidates(self.rows, k)
        pricing = pricing.unpinned() if even < 1 and len(pricing.rows) > wanted // 2 else pricing
        # With no band yet, all of the candidates are drawn evenly.
        even = even if state.band or even == 1 else 4 * even
        chances = Chances(even, state.band * fewer, min(1, wanted / 2 / max(1, state.moved * self.rows)))
        seed = self.seed + 2**33 + state.rounds
        found = self.read(
            CandidatePass(centres, self.space, pricing, state.earlier, chances, 2 * wanted, min(k, state.listed), seed)
        )
        counts, each = found.stands_for, np.arange(len(found.rows))
        starts = _starting_choices(found, pricing.prices)
        choices = Choices(
            np.where(found.costs < math.inf, found.labels, -1), found.costs, np.zeros(found.costs.shape, np.int64)
        )
        choices.flows[each, starts] = counts
        sizes = (
            found.sizes + np.bincount(found.labels[each, starts], None, k) - np.bincount(found.labels[:, 0], None, k)
        )
        balance = self.balance(pricing.prices, sizes)
        if not balance.excess.any():
            tied = starts > 0
            pricing = pricing._replace(rows=found.rows[tied], labels=found.labels[tied, starts[tied]])
            return Balancing(pricing, pricing.prices, state.band, 0, state.rounds + 1)

        settle(choices, balance, min(pricing.typical * 2.0**-12, state.band or math.inf))
        is_cramped = choices.flows[:, SPREAD].any() or balance.excess.any()
        if is_cramped and state.listed < most_listed(k):
            return state._replace(
                listed=min(4 * state.listed, most_listed(k)),
                rounds=state.rounds + 1,
                moved=max(state.moved, 2 * _NEARLY),
            )
        prices, ends = balance.prices[:k], choices.flows.argmax(axis=1)
        moved = (counts - choices.flows[each, starts]).sum() + np.abs(balance.excess).sum()
        priced = found.costs + prices[found.labels]
        own, priced[each, ends] = priced[each, ends], math.inf
        margins = np.maximum(priced.min(axis=1) - own, 0)
        pinned = each
        if even < 1:
            # Rows that have been in doubt stay candidates, so that later rounds cannot undo and redo their moves.
            in_doubt = (ends > 0) | (found.labels[:, PINNED] >= 0) | (found.labels[:, EARLIER] >= 0)
            pinned = np.flatnonzero(in_doubt & (counts == 1))
            pinned = np.sort(pinned[np.argsort(margins[pinned], kind="stable")[: wanted // 2]])
        after = Pricing(prices, pricing.typical, found.rows[pinned], found.labels[pinned, ends[pinned]])
        band = _band(margins, counts, wanted / fewer / 2)
        return Balancing(
            after,
            pricing.prices,
            band,
            max(moved, 1) / self.rows,
            state.rounds + 1,
            state.listed if is_cramped or moved > self.rows / 4 else max(FEWEST_LISTED, state.listed // 2),
        )

    def balance(self, prices: Floats, sizes: NDArray[np.int64]) -> Balance:
        least, most = self.bounds
        quotas = np.where(prices > 0, most, np.where(prices < 0, least, sizes.clip(least, most)))
        excess = np.append(sizes - quotas, quotas.sum() - sizes.sum())
        return Balance(np.append(prices, 0), np.append(quotas, 0), excess, least, most)


def _starting_choices(found: Candidates, prices: Floats) -> NDArray[Any]:
    """Each row's cheapest, unless it is pinned to one that is tied with that."""
    each, choices = np.arange(len(found.rows)), (found.labels == found.labels[:, PINNED, None]).argmax(axis=1)
    cost, price = found.costs[each, choices], prices[found.labels[each, choices]]
    least, its_price = found.costs[:, 0], prices[found.labels[:, 0]]
    is_tied = (cost + price) - (least + its_price) <= _TIED * (least + abs(price) + abs(its_price))
    return np.where(is_tied, choices, 0)


def _band(margins: Floats, counts: NDArray[np.int64], wanted: float) -> float:
    """The band at which about `wanted` rows are drawn, if these rows stand for them all."""
    order = np.flatnonzero((margins > 0) & (margins < math.inf))
    order = order[np.argsort(margins[order], kind="stable")]
    margins, counts = margins[order], counts[order]
    drawn = np.cumsum(counts) - counts + margins * np.cumsum((counts / margins)[::-1])[::-1]
    return float(np.interp(wanted, np.append(0, drawn), np.append(0, margins)))
