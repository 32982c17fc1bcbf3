"""The assignment step under bounds on the clusters' sizes: the search for prices at which the bounds hold.

It goes in *rounds*. One pass counts the clusters at the prices so far, and draws *candidates*: the rows nearest a
boundary, and a sample of the others that stands for them all. The transport problem is solved on those, which gives
better prices. A round that finds nothing to move has proved that the assignment is the cheapest within the bounds.
Where a table of all rows' costs at all centres is small, that is the problem, and one round solves it.

How many candidates there are depends on the rows and K alone, so blocks, threads and memory cannot change a result.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkmeans.blocks.centres import Centres
from dkmeans.blocks.prices import Pricing
from dkmeans.errors import DataError
from dkmeans.fit.sizes.bounds import FEWEST_LISTED, Bounds, fits_table, most_listed, wanted_candidates
from dkmeans.fit.sizes.candidates import EARLIER, PINNED, SPREAD, CandidatePass, Candidates, Chances, TablePass
from dkmeans.fit.sizes.solving import Solved, margins_of, solve
from dkmeans.kernels.sizes.transport import TIED, Tactics
from dkmeans.model import Floats, Space

_SPREAD = 2.0**-12
"""Of a typical cost: how far prices move away from ties, so that `predict` gives the fitted rows their labels."""
_FAR_SHARE = 0.02
"""Of the rows that move, those that may be stranded before lists are made longer."""
_NEARLY = 0.05
"""Within the iterations, prices will do once a round has moved no more than this share of the rows."""
_MOST_ROUNDS, _MOST_NEARLY = 100, 8
"""For the final labels, and within an iteration."""
_USUAL_CHECKS = 6
"""Past so many rounds for the final labels, rows are likely to be tied among more centres than their lists hold."""
_TABLE_REACHES = 1 / 16, 1 / 4, 1, math.inf
"""See `Tactics`. With many centres a short reach lets prices overshoot along chains of clusters, so lists have none."""
_SPREAD_ROWS = 16
"""Where all rows are listed, about so many in a cluster get a choice from their position. Those are seldom taken, and
for all rows they made two thirds of the solver's arcs; with under one a cluster, some were cut off."""
_OUTDATED = 4
"""A typical cost is replaced once it is this many times too large. A new one divides every tie anew."""
_FAINTEST = 2.0**-10
"""Of a price: the least typical cost whose tie-breaks stand out from that price's rounding."""


class Balancing(NamedTuple):
    """What one round hands to the next. It is a fit's checkpoint too."""

    pricing: Pricing
    earlier: Floats
    """The prices before."""
    band: float = 0
    """The margin up to which every row is a candidate."""
    moved: float = 1
    """The share of the rows that the last round moved, or could not place. It is 0 once they are proved cheapest."""
    rounds: int = 0
    listed: int = FEWEST_LISTED
    """How many of its cheapest centres a candidate may choose among."""
    is_stuck: bool = False
    """The lists have proved too short, so every candidate gets a choice from its position."""
    checks: int = 0
    """The rounds so far that were for the final labels."""

    @classmethod
    def of(cls, prices: Floats, typical: float) -> "Balancing":
        return cls(Pricing(prices, typical), prices)

    def lowered_to(self, typical: float) -> "Balancing":
        """Costs fall as the centres improve, and tie-breaks made for a poor start would come to outweigh them."""
        is_outdated = self.pricing.typical > _OUTDATED * typical
        return self._replace(pricing=self.pricing._replace(typical=typical)) if is_outdated else self

    def for_more_rows(self, share: float) -> "Balancing":
        """To go on from a sample that was this `share` of them. Candidates grow as the rows to the power of 2/3."""
        return self._replace(
            band=self.band * share ** (1 / 3), pricing=self.pricing if share == 1 else self.pricing.unpinned()
        )


class Balancer(NamedTuple):
    read: Callable[[Any], Any]
    """Makes a `CandidatePass` or a `TablePass` over the rows."""
    space: Space
    rows: int
    bounds: Bounds
    seed: int

    def follow(self, centres: Centres, state: Balancing) -> Balancing:
        """Prices that nearly keep the bounds, for centres that have moved. That is enough for Lloyd's next step."""
        # While every row is a candidate, each can still go where it was, so that a step never raises the inertia.
        pricing = state.pricing if len(state.pricing.rows) == self.rows else state.pricing.unpinned()
        state = state._replace(pricing=pricing, earlier=pricing.prices)
        for _ in range(_MOST_NEARLY):
            state = self._round(centres, state, is_final=False)
            if state.moved <= _NEARLY:
                break
        return state

    def finish(self, centres: Centres, state: Balancing, after_round: Callable[[Balancing], None]) -> Pricing:
        """The prices and pinned rows of the cheapest assignment that keeps the bounds."""
        for _ in range(_MOST_ROUNDS):
            state = self._round(centres, state, is_final=True)._replace(checks=state.checks + 1)
            if not state.moved:
                return state.pricing
            after_round(state)
        raise DataError(
            f"No prices that keep the bounds on the sizes were found in {_MOST_ROUNDS} rounds. Some rows may lie so "
            "far from the others that float64 cannot tell those apart; if they are missing values, declare them."
        )

    def _round(self, centres: Centres, state: Balancing, is_final: bool) -> Balancing:
        spread = min(state.pricing.typical * _SPREAD, state.band or math.inf)
        if fits_table(self.rows, k := len(state.earlier)):
            return self._round_on_table(centres, state, spread, is_final)
        # Spreading the prices would favour a centre that is tied but not listed, and the next round would undo that.
        if state.checks >= _USUAL_CHECKS and self.rows <= 2 * wanted_candidates(self.rows, k, most_listed(k)):
            state, spread = state._replace(listed=most_listed(k)), 0
        return self._round_on_lists(centres, state, spread, is_final)

    def _round_on_table(self, centres: Centres, state: Balancing, spread: float, is_final: bool) -> Balancing:
        """Every row starts where it was, and is pinned where it ends."""
        pricing, exactness = state.pricing, (0, spread) if is_final else (_NEARLY * self.rows, 0)
        table = self.read(TablePass(centres, self.space, pricing))
        solved = solve(table, pricing, self.bounds, Tactics(_TABLE_REACHES, True, *exactness))
        after = solved.pricing._replace(rows=table.rows, labels=solved.choices.assigned)
        return Balancing(after, pricing.prices, moved=0 if solved.is_exact else (1 + solved.unplaced) / self.rows)

    def _round_on_lists(self, centres: Centres, state: Balancing, spread: float, is_final: bool) -> Balancing:
        pricing, k, rounds = state.pricing, len(state.earlier), state.rounds + 1
        found = self.read(self._pass(centres, state))
        solved = solve(found.transport(), pricing, self.bounds, Tactics(spread=spread))

        # Prices that had to pay for a detour can do more harm than good. But longer lists may mean fewer candidates.
        wanted, longer = wanted_candidates(self.rows, k), min(4 * state.listed, most_listed(k))
        is_free = wanted_candidates(self.rows, k, longer) == wanted
        stranded = solved.unplaced + int(solved.choices.flows[:, SPREAD].sum())
        is_cramped = stranded > _FAR_SHARE * (solved.moved if is_free else self.rows / 4)
        is_stuck = is_cramped or (is_final and (state.is_stuck or solved.unplaced > 0))
        # Among small clusters one detour can set a price that draws in every row.
        is_cheap = self.rows <= min(_SPREAD_ROWS * k, 2 * wanted_candidates(self.rows, k, longer))
        if (is_cramped or (is_cheap and stranded)) and longer > state.listed:
            return state._replace(listed=longer, rounds=rounds, moved=max(state.moved, 2 * _NEARLY), is_stuck=True)

        moved, assigned = solved.moved / self.rows, solved.choices.assigned
        listed = state.listed if is_cramped or moved > 0.25 else max(FEWEST_LISTED, state.listed // 2)
        if len(found.rows) == self.rows:  # Once pinned they keep the bounds, however many have moved.
            after = solved.pricing._replace(rows=found.rows, labels=assigned)
            moved = moved if is_cramped else min(moved, _NEARLY)
            return Balancing(after, pricing.prices, 0, moved, rounds, listed, is_stuck)

        margins, typical = margins_of(solved.choices, solved.pricing.prices), pricing.typical
        if not solved.moved:  # Only rows on a tie are not at their first choice.
            pinned = np.flatnonzero(assigned != found.labels[:, 0])
        else:
            pinned = _most_in_doubt(found, solved, margins, wanted // 2)
            typical = _raised_typical(found, pricing, solved.pricing.prices, most_tied=wanted // 4)
        after = solved.pricing._replace(typical=typical, rows=found.rows[pinned], labels=assigned[pinned])
        band = _band(margins, found.stands_for, wanted / 2)
        return Balancing(after, pricing.prices, band, moved, rounds, listed, is_stuck)

    def _pass(self, centres: Centres, state: Balancing) -> CandidatePass:
        """A quarter of the candidates are drawn evenly, half by their margins, and up to half for having changed."""
        k, pricing = len(state.earlier), state.pricing
        wanted = wanted_candidates(self.rows, k, state.listed)
        even = 1 if self.rows <= 2 * wanted else wanted / self.rows / (4 if state.band else 1)
        pricing = pricing.unpinned() if even < 1 and len(pricing.rows) > wanted // 2 else pricing
        band = state.band * wanted / wanted_candidates(self.rows, k)
        changed = min(1, wanted / 2 / (state.moved * self.rows + 1))
        chances, seed = Chances(even, band, changed), self.seed + 2**33 + state.rounds
        period = 1 if state.is_stuck or even < 1 else max(1, self.rows // k // _SPREAD_ROWS)
        return CandidatePass(
            centres, self.space, pricing, state.earlier, chances, 2 * wanted, min(k, state.listed), period, seed
        )


def _most_in_doubt(found: Candidates, solved: Solved, margins: Floats, most: int) -> NDArray[np.intp]:
    """Candidates that have moved, now or before. Once pinned they stay candidates, so rounds cannot go in circles."""
    has_moved = (solved.choices.assigned != found.labels[:, 0]) | (found.labels[:, [PINNED, EARLIER]] >= 0).any(axis=1)
    places = np.flatnonzero(has_moved & (found.stands_for == 1))
    return np.sort(places[np.argsort(margins[places], kind="stable")[:most]])


def _raised_typical(found: Candidates, pricing: Pricing, next_prices: Floats, most_tied: int) -> float:
    """The typical cost for the next round: greater, if the prices' rounding hides the tie-breaks of many rows.

    No price can divide such rows, and only so many can be pinned. Rows that all but repeat each other cause this.
    """
    labels = found.labels[:, :2]
    first, second = (found.costs[:, :2] + pricing.prices[labels]).T
    magnitudes = np.abs(next_prices)[labels].sum(axis=1)
    is_tied = second - first < TIED * magnitudes
    if found.stands_for[is_tied].sum() <= most_tied:
        return pricing.typical
    price = float(np.median(magnitudes[is_tied]))
    raised = max(16 * pricing.typical, _FAINTEST * price)  # By steps, as larger tie-breaks blur the real costs.
    return max(pricing.typical, min(raised, price))


def _band(margins: Floats, counts: NDArray[np.int64], wanted: float) -> float:
    """The band at which about `wanted` rows are drawn, if these rows stand for them all."""
    order = np.flatnonzero((margins > 0) & (margins < math.inf))
    order = order[np.argsort(margins[order], kind="stable")]
    margins, counts = margins[order], counts[order]
    drawn = np.cumsum(counts) - counts + margins * np.cumsum((counts / margins)[::-1])[::-1]
    return float(np.interp(wanted, np.append(0, drawn), np.append(0, margins)))
