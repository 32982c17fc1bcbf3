"""A fit's way into and out of the iterations under bounds: a start with its prices, and the exact prices at the end."""

import math
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkmeans.blocks.block import Block
from dkmeans.blocks.centres import Centres, part_way, stack_centres, unpadded
from dkmeans.blocks.exact import AnySums, add_sums
from dkmeans.blocks.prices import Pricing
from dkmeans.engine.context import Progress
from dkmeans.fit.lloyd import LloydState, lloyd, noise
from dkmeans.fit.planning.sampling import EFFORTS, thinned
from dkmeans.fit.problem import Problem
from dkmeans.fit.sizes.balancing import Balancer, Balancing
from dkmeans.fit.sizes.bounds import Bounds
from dkmeans.fit.sizes.solving import balance_of
from dkmeans.fit.starts.search import SampleLloyd, Start, thread_parts
from dkmeans.kernels.space import as_padded
from dkmeans.model import Floats, Labels, Space
from dkmeans.threads import map_directly, raise_if_cancelled

_TRIAL_GAIN, _FINAL_GAIN = 1e-3, 3e-5
"""The share of the error that an iteration must still gain: in judging a swap, and at the end."""
_FEWEST_ROWS, _ROWS_A_CENTRE = 4096, 50
"""Swaps are tried on so many."""
_SWAPS = 4
"""At the default effort."""
_EVENINGS = 8
"""Each can halve the largest clusters."""
_TYPICAL_ROWS = 1024
"""Enough for a median that need only be of the right order."""
_LEAST_TYPICAL = 1e-200
"""For a sample whose rows are all the same. Ties must still be broken, and any other rows' costs not be drowned."""


def balancer_of(problem: Problem) -> Balancer:
    """For all rows."""
    rows, settings = problem.survey.rows, problem.settings
    bounds = Bounds.of(settings, rows, problem.ks[0])
    return Balancer(
        lambda step: problem.read("measure", None, step.visit, step.merge),
        problem.space,
        rows,
        bounds,
        settings.seed,
        partial(_typical_cost, problem),
    )


def balanced_start(problem: Problem, start: Start, restart: int) -> tuple[Start, Balancing]:
    """A start that was searched for without the bounds is searched again on the sample, with them."""
    k, settings, journal = len(start.centres), problem.settings, problem.context.journal
    sample = replace(problem.survey.sample, truth=None)
    balancing = Balancing.of(np.zeros(k), _typical_cost(problem, Centres(sample.hold_centres(start.centres))))
    if not settings.has_auto_init or start.is_grown:
        return start, balancing
    if not (found := journal and journal.recall(f"balance-{restart}")):
        problem.context.observe(Progress("search"))
        found = _search(problem, sample, start, balancing, np.random.default_rng([settings.seed, k, restart, 2]))
        if journal:
            journal.record(f"balance-{restart}", found)
    return found[0], found[1]


def exact_pricing(problem: Problem, centres: Floats, balancing: Balancing, order: NDArray[Any]) -> Pricing:
    """For the final `centres`, which are the iterations' in this `order`."""
    journal, pricing = problem.context.journal, balancing.pricing
    pricing = pricing._replace(prices=pricing.prices[order], labels=np.argsort(order).astype(np.int32)[pricing.labels])
    held = Centres(as_padded(centres))
    if not (state := journal and journal.recall("prices")):
        state = balancing._replace(pricing=pricing, earlier=balancing.earlier[order])
        state = state.lowered_to(_typical_cost(problem, held))
    save = (lambda state: journal.record("prices", state)) if journal else lambda state: None
    return balancer_of(problem).finish(held, state, save)


def _typical_cost(problem: Problem, centres: Centres) -> float:
    """A median, which far rows leave alone. Where the rows lie on their centres, it is that to the first centre."""
    sample, space = thinned(problem.survey.sample, _TYPICAL_ROWS, 0), problem.space
    nearest = sample.labels(space, centres)[0]
    for labels in nearest, np.zeros_like(nearest):
        squared = sample.distances(space, centres, labels).squared
        if (is_off_centre := squared > noise(space)).any():
            return max(_LEAST_TYPICAL, float(np.median((squared * sample.weights_or_ones)[is_off_centre])))
    return _LEAST_TYPICAL


class _Outcome(NamedTuple):
    centres: Any
    balancing: Balancing
    error: float
    labels: Labels


class _SampleRuns:
    """Lloyd's algorithm on a sample, with the bounds scaled to its size."""

    def __init__(self, problem: Problem, sample: Block, k: int) -> None:
        self.sample, self._space, self._units, whole = sample, problem.space, problem.units, balancer_of(problem)
        self._parts = thread_parts(sample, k, problem.plan.threads)
        # The sample has no rows that weigh nothing. Those go anywhere at no cost, so they make up any shortfall.
        weighted = problem.survey.weighted_rows
        least = max(0, whole.bounds.least - (whole.rows - weighted))
        self.bounds = Bounds(least, whole.bounds.most).scaled(sample.size, weighted)
        self._balancer = whole._replace(
            read=lambda step: step.merge(map_directly(step.visit, self._parts, len(self._parts))),
            rows=sample.size,
            bounds=self.bounds,
            typical_cost=lambda centres: math.inf,  # That of the start holds, which was searched for.
        )

    def run(self, centres: Any, balancing: Balancing, tolerance: float, max_iter: int) -> _Outcome:
        """The error includes what the prices say it would take to keep the bounds exactly."""
        labels: list[Any] = []

        def assign(states: list[LloydState]) -> list[tuple[LloydState, AnySums]]:
            nonlocal balancing
            raise_if_cancelled()
            held = Centres(state.centres)
            balancing = self._balancer.follow(held, balancing)

            def add_up(part: Block) -> tuple[Any, AnySums]:
                own = balancing.pricing.label(part, self._space, held)[0]
                return own, part.move_rows(part.zero_sums(len(centres), self._units), self._space, own)

            labels[:], sums = zip(*map_directly(add_up, self._parts, len(self._parts)), strict=True)
            return [(state, add_sums(sums))]

        state = LloydState(centres, max(tolerance, noise(self._space) * len(centres)), max_iter)
        lloyd([state], assign, self._space)
        own, prices = np.concatenate(labels), balancing.pricing.prices
        errors = self.sample.distances(self._space, state.centres, own).errors
        excess = balance_of(prices, np.bincount(own, None, len(prices)), self.bounds).excess[:-1]
        return _Outcome(state.centres, balancing, math.fsum([*errors, *(prices * excess)]), own)


def _search(
    problem: Problem, sample: Block, start: Start, balancing: Balancing, random: np.random.Generator
) -> tuple[Start, Balancing]:
    """Swaps move centres from where rows are scarce, and prices low, to where they crowd."""
    k, space, time = len(start.centres), problem.space, EFFORTS[problem.settings.effort].time
    part = thinned(sample, max(_FEWEST_ROWS, _ROWS_A_CENTRE * k), problem.settings.seed + 1)
    runs = _SampleRuns(problem, part, k)
    centres = _evened(part, space, part.hold_centres(start.centres), runs.bounds, random)
    best = runs.run(centres, balancing, _TRIAL_GAIN * k * start.spread, 30)
    count = max(1, k // 10)
    for trials in range(round(_SWAPS * time) if k > 1 else 0):
        prices = best.balancing.pricing.prices.copy()
        if best.error <= 0 or not np.ptp(prices):
            break
        # Clusters of one price are in order of size. Each trial draws from a few more than it needs.
        order, choice = np.lexsort((np.bincount(best.labels, None, k), prices)), min(k // 2, count + trials)
        movers, crowded = (random.choice(ends[:choice], min(count, choice), False) for ends in (order, order[::-1]))
        prices[movers] = prices[crowded]
        centres = _moved_beside(part, space, best.centres, best.labels, movers, crowded, random)
        balancing = best.balancing._replace(pricing=Pricing(prices, balancing.pricing.typical))
        trial = runs.run(centres, balancing, _TRIAL_GAIN * k * best.error / part.total_weight, 12)
        best, count = (trial, count) if trial.error < best.error else (best, max(1, count // 3))
    tolerance = _FINAL_GAIN * k * max(0, best.error) / part.total_weight
    balancing = best.balancing.for_more_rows(part.size / sample.size)
    best = _SampleRuns(problem, sample, k).run(best.centres, balancing, tolerance, 50)
    found = Start(unpadded(best.centres, sample.features), max(0, best.error / sample.total_weight))
    return found, best.balancing.for_more_rows(sample.size / problem.survey.rows)


def _evened(sample: Block, space: Space, centres: Any, bounds: Bounds, random: np.random.Generator) -> Any:
    """Before any price is sought, centres go from the smallest clusters to the largest, where sizes are far out."""
    k, runs = len(centres), SampleLloyd(sample, space, len(centres))
    for _ in range(_EVENINGS):
        found = runs.run(centres, 0, 2)
        sizes = np.bincount(found.labels, None, k)
        order = np.argsort(sizes, kind="stable")
        small, large = order[: k // 4 + 1], order[::-1][: k // 4 + 1]
        is_far_out = (sizes[large] > 1.7 * bounds.most) | (1.7 * sizes[small] < bounds.least)
        if not (pairs := is_far_out & (sizes[large] > 3 * sizes[small])).any():
            break
        centres = _moved_beside(sample, space, found.centres, found.labels, small[pairs], large[pairs], random)
    return centres


def _moved_beside(
    sample: Block, space: Space, centres: Any, labels: Labels, movers: Any, crowded: Any, random: np.random.Generator
) -> Any:
    """Each of the `movers` goes a little way from a `crowded` centre towards one of its rows."""
    rows = [random.choice(own) if len(own := np.flatnonzero(labels == j)) else 0 for j in crowded]
    targets = sample.held_points(space, np.array(rows))
    beside, places = part_way(centres[crowded], targets, np.full(len(rows), 0.1), space.cosine), np.arange(len(centres))
    places[movers] = len(centres) + np.arange(len(rows))
    return stack_centres([centres, beside])[places]
