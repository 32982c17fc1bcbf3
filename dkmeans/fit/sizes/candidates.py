"""The pass that finds how far some prices are from keeping the bounds, and which rows might move to mend that."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkmeans.blocks.block import Block
from dkmeans.blocks.centres import Centres
from dkmeans.blocks.prices import Pricing
from dkmeans.fit.sizes.solving import Transport
from dkmeans.kernels.draws import uniform_at
from dkmeans.model import Floats, Labels, Space

PINNED, EARLIER, SPREAD = range(-3, 0)
"""A candidate's first choices are its cheapest. Then come the label that it is pinned to, that which it had under the
earlier prices, and one from its position, which gives every cluster some way to every other."""


class Chances(NamedTuple):
    """A row is a candidate with the greatest of the chances that apply to it, and for certain if it is pinned."""

    even: float
    band: float
    """Over a row's margin, which is how much more its second choice costs, with prices."""
    changed: float
    """For a row that had another label under the earlier prices: the right ones are likely to lie between."""


class Candidates(NamedTuple):
    sizes: NDArray[np.int64]
    """Of the clusters, when every row, candidate or not, takes its cheapest centre."""
    rows: NDArray[np.int64]
    labels: Labels
    costs: Floats
    """Those two are row by choice."""
    chances: Floats
    draws: Floats
    """A row is drawn when this is below its chance times `cut`."""
    cut: float = 1

    @property
    def stands_for(self) -> NDArray[np.int64]:
        return np.rint(1 / np.clip(self.chances * self.cut, 2.0**-30, 1)).astype(np.int64)  # Flows are int32.

    def transport(self) -> Transport:
        counts = self.stands_for
        others = self.sizes - np.bincount(self.labels[:, 0], counts, len(self.sizes)).astype(np.int64)
        return Transport(self.rows, self.labels, self.costs, self.labels[:, PINNED], counts, others)


class TablePass(NamedTuple):
    """For few rows and centres: every row is a candidate, and every centre is its choice."""

    centres: Centres
    space: Space
    pricing: Pricing

    def visit(self, block: Block, _: object = None) -> Transport:
        index, table = block.index, self.pricing.table(block, self.space, self.centres)
        found = Transport(index, *table, self.pricing.pinned(index), np.ones(block.size, np.int64))
        is_usable = table.costs[:, 0] < math.inf
        return found if is_usable.all() else found.take(is_usable)

    def merge(self, parts: Sequence[Transport]) -> Transport:
        *columns, _ = zip(*parts, strict=True)
        return parts[0] if len(parts) == 1 else Transport(*map(np.concatenate, columns))


class CandidatePass(NamedTuple):
    centres: Centres
    space: Space
    pricing: Pricing
    earlier: Floats
    chances: Chances
    most: int
    """Candidates. Past this many, every chance is cut by one factor."""
    listed: int
    """Cheapest centres, for each candidate."""
    spread_period: int
    """One row in so many has a choice from its position."""
    seed: int

    def visit(self, block: Block, _: object = None) -> Candidates:
        k, index = len(self.earlier), block.index
        draws, earlier = uniform_at(self.seed, index), np.full(block.size, -1, np.int32)
        pinned = self.pricing.pinned(index)
        chances = np.where(pinned < 0, float(self.chances.even), math.inf)
        firsts = self._raise_chances(block, draws, chances, earlier) if self.chances.even < 1 else None
        drawn = np.flatnonzero(draws < chances)
        part = block if len(drawn) == block.size else block.take(drawn)
        labels, costs = np.empty(shape := (len(drawn), self.listed + 3), np.int32), np.empty(shape)
        labels[:, :PINNED], costs[:, :PINNED] = self.pricing.cheapest(part, self.space, self.centres, self.listed)
        turns, spread = np.divmod(index[drawn] + self.seed % k, k)
        spread = np.where(turns % self.spread_period, -1, spread).astype(np.int32)
        for choice, named in (PINNED, pinned[drawn]), (EARLIER, earlier[drawn]), (SPREAD, spread):
            labels[:, choice] = named
            is_new = (labels[:, :choice] != named[:, None]).all(axis=1) & (labels[:, 0] >= 0)
            costs[:, choice] = self.pricing.costs(part, self.space, self.centres, np.where(is_new, named, -1))
        sizes = np.bincount((labels[:, 0] if firsts is None else firsts) + 1, None, k + 1)[1:]
        found = Candidates(sizes, index[drawn], labels, costs, chances[drawn], draws[drawn])
        return self.merge([_taken(found, np.flatnonzero(labels[:, 0] >= 0))])

    def merge(self, parts: Sequence[Candidates]) -> Candidates:
        sizes, *columns, cuts = zip(*parts, strict=True)
        found = parts[0] if len(parts) == 1 else Candidates(np.sum(sizes, axis=0), *map(np.concatenate, columns))  # type: ignore[arg-type]
        keys = found.draws / found.chances
        cut = min(*cuts, np.partition(keys, self.most)[self.most] if len(keys) > self.most else 1)
        return _taken(found, np.flatnonzero(keys < cut))._replace(cut=float(cut))

    def _raise_chances(self, block: Block, draws: Floats, chances: Floats, earlier: Labels) -> Labels:
        """For rows near a boundary, and rows that have changed, whose `earlier` labels it writes. Gives all labels."""
        prices, (_, band, changed) = self.pricing.prices, self.chances
        falls = self.earlier - prices
        labels, costs = self.pricing.cheapest(
            block, self.space, self.centres, 2, np.maximum(band / draws, np.ptp(falls))
        )
        near = np.flatnonzero(labels[:, 1] >= 0)
        own, costs = labels[near, 0], costs[near]
        margins = (costs[:, 1] + prices[labels[near, 1]]) - (costs[:, 0] + prices[own])
        with np.errstate(divide="ignore", invalid="ignore"):
            chances[near] = np.fmax(chances[near], np.minimum(1, band / margins))
        doubtful = near[margins < (falls - falls.min())[own]]
        before = self.pricing._replace(prices=self.earlier).cheapest(block.take(doubtful), self.space, self.centres, 1)
        is_changed = before.labels[:, 0] != labels[doubtful, 0]
        earlier[doubtful[is_changed]] = before.labels[is_changed, 0]
        chances[doubtful[is_changed]] = np.maximum(chances[doubtful[is_changed]], changed)
        return labels[:, 0]


def _taken(found: Candidates, positions: NDArray[Any]) -> Candidates:
    if len(positions) == len(found.rows):
        return found
    return Candidates(found.sizes, *(column[positions] for column in found[1:-1]), found.cut)  # type: ignore[call-arg]
