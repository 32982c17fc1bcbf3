"""A fit's way into and out of the iterations under bounds: a start with its prices, and the exact prices at the end."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkmeans.blocks.block import Block
from dkmeans.blocks.centres import Centres, CentreValues, part_way, stack_centres, unpadded
from dkmeans.blocks.exact import AnySums
from dkmeans.blocks.prices import Pricing
from dkmeans.engine.context import Progress
from dkmeans.fit.lloyd import LloydState, lloyd, noise
from dkmeans.fit.planning.sampling import EFFORTS, thinned
from dkmeans.fit.problem import Problem
from dkmeans.fit.sizes.balancing import Balancer, Balancing
from dkmeans.fit.sizes.bounds import Bounds, fits_table
from dkmeans.fit.sizes.solving import balance_of
from dkmeans.fit.starts.making import make_starts
from dkmeans.fit.starts.search import SampleLloyd, Start, search, thread_parts
from dkmeans.kernels.draws import one_in_each
from dkmeans.kernels.space import as_padded
from dkmeans.model import Floats, Labels, Space
from dkmeans.threads import map_directly

_TRIAL_GAIN, _FINAL_GAIN = 2e-3, 3e-5
"""The share of the error that an iteration must still gain: in judging a swap, and at the end."""
_TIGHT = 0.75
"""Where every cluster needs this share of the mean size, a long search without the bounds is of little use."""
_STRATA, _MOST_STRATA = 10, 512
"""For each centre, and in all. An error in a group's share of the rows would change how many centres it earns."""
_SWAPS = 4
"""At the default effort."""
_EVENINGS = 8
"""Each can halve the largest clusters."""
_TYPICAL_ROWS = 1024
"""Enough for a median that need only be of the right order."""
_LEAST_TYPICAL = 1e-200
"""For a sample whose rows are all the same. Ties must still be broken, and any other rows' costs not be drowned."""


def _balancer_of(problem: Problem) -> Balancer:
    """For all rows."""
    rows, settings = problem.survey.rows, problem.settings
    bounds = Bounds.of(settings, rows, problem.ks[0])
    return Balancer(
        lambda step: problem.read("measure", None, step.visit, step.merge), problem.space, rows, bounds, settings.seed
    )


def following(problem: Problem, centres: Centres, balancing: Balancing) -> Balancing:
    """Prices that nearly keep the bounds on all rows, for centres that have moved."""
    typical = max(_typical_cost(problem, centres), float(np.median(np.abs(balancing.pricing.prices))))
    return _balancer_of(problem).follow(centres, balancing.lowered_to(typical))


def balanced_starts(problem: Problem) -> tuple[list[Start], list[Balancing]]:
    """One for each restart. A start that is searched for without the bounds is searched again, with them."""
    k, settings, journal = problem.ks[0], problem.settings, problem.context.journal
    free = [None] * settings.restarts if _has_tight_bounds(problem) else make_starts(problem, [k])
    starts, balancings = [], []
    for restart, start in enumerate(free):
        found: Any
        if start and (start.is_grown or not settings.has_auto_init):
            found = start, _unpriced(problem, problem.survey.sample.hold_centres(start.centres))
        elif not (found := journal and journal.recall(f"balance-{restart}")):
            problem.context.observe(Progress("search"))
            found = _search(problem, start, np.random.default_rng([settings.seed, k, restart, 2]))
            if journal:
                journal.record(f"balance-{restart}", found)
        starts.append(found[0])
        balancings.append(found[1])
    return starts, balancings


def _has_tight_bounds(problem: Problem) -> bool:
    """Rows that weigh nothing go anywhere at no cost, and so loosen any."""
    settings, rows, k = problem.settings, problem.survey.rows, problem.ks[0]
    if not settings.has_auto_init or problem.grows_to(k) or problem.survey.weighted_rows < rows:
        return False
    return Bounds.of(settings, rows, k).least >= _TIGHT * (rows // k)


def _unpriced(problem: Problem, centres: CentreValues) -> Balancing:
    return Balancing.of(np.zeros(len(centres)), _typical_cost(problem, Centres(centres)))


def exact_pricing(problem: Problem, centres: Floats, balancing: Balancing, order: NDArray[Any], name: str) -> Pricing:
    """For the final `centres`, which are the iterations' in this `order`. Its checkpoint has this `name`."""
    journal, pricing = problem.context.journal, balancing.pricing
    pricing = pricing._replace(prices=pricing.prices[order], labels=np.argsort(order).astype(np.int32)[pricing.labels])
    held = Centres(as_padded(centres))
    if not (state := journal and journal.recall(name)):
        state = balancing._replace(pricing=pricing, earlier=balancing.earlier[order])
        state = state.lowered_to(_typical_cost(problem, held))
    save = (lambda state: journal.record(name, state)) if journal else lambda state: None
    return _balancer_of(problem).finish(held, state, save)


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
        self.sample, self._space, self._units, whole = sample, problem.space, problem.units, _balancer_of(problem)
        self._parts = [sample] if fits_table(sample.size, k) else thread_parts(sample, k, problem.plan.threads)
        # The sample has no rows that weigh nothing. Those go anywhere at no cost, so they make up any shortfall.
        weighted = problem.survey.weighted_rows
        least = max(0, whole.bounds.least - (whole.rows - weighted))
        self.bounds = Bounds(least, whole.bounds.most).scaled(sample.size, weighted)
        self._balancer = whole._replace(
            read=lambda step: step.merge(map_directly(step.visit, self._parts, len(self._parts))),
            rows=sample.size,
            bounds=self.bounds,
        )

    def run(
        self, centres: Any, balancing: Balancing, tolerance: float, max_iter: int, is_last: bool = False
    ) -> _Outcome:
        """The error includes what the prices say it would take to keep the bounds exactly."""
        sample, space = self.sample, self._space
        labels, sums = np.full(sample.size, -1, np.int32), sample.zero_sums(len(centres), self._units)

        def assign(states: list[LloydState]) -> list[tuple[LloydState, AnySums]]:
            nonlocal balancing, labels, sums
            held = Centres(state.centres)
            balancing = self._balancer.follow(held, balancing)
            label = balancing.pricing.label
            new = np.concatenate(map_directly(lambda part: label(part, space, held)[0], self._parts, len(self._parts)))
            sums, labels = sample.move_rows(sums, space, np.where(new == labels, -1, new), labels), new
            return [(state, sums)]

        state = LloydState(centres, max(tolerance, noise(self._space) * len(centres)), max_iter)
        state.has_momentum = is_last and isinstance(centres, np.ndarray)  # A swap's few steps gain nothing by it.
        lloyd([state], assign, self._space)
        error, pricing = sample.distances(space, state.centres, labels).total[0], balancing.pricing
        balance = balance_of(pricing, np.bincount(labels, None, len(centres)), self.bounds)
        owed = (pricing.prices - pricing.level) * balance.excess[:-1]
        return _Outcome(state.centres, balancing, math.fsum([error, *owed]), labels)


def _search(problem: Problem, start: Start | None, random: np.random.Generator) -> tuple[Start, Balancing]:
    """Swaps move centres from where rows are scarce, and prices low, to where they crowd."""
    k, space, time = problem.ks[0], problem.space, EFFORTS[problem.settings.effort].time
    sample = replace(problem.survey.sample, truth=None)
    # A part overfits few rows for each centre, the more so in many dimensions.
    wanted = max(1024, 50 * k, min(4096, k * (50 + 12 * sample.width)))
    part = _stratified(sample, space, wanted, min(_STRATA * k, _MOST_STRATA), problem.settings.seed)
    if start:
        centres, spread = part.hold_centres(start.centres), start.spread
    else:
        free = search(part, space, k, 0, random, problem.plan.threads)
        centres, spread = free.centres, free.error / part.total_weight
    runs, balancing = _SampleRuns(problem, part, k), _unpriced(problem, centres)
    best = runs.run(_evened(part, space, centres, runs.bounds, random), balancing, _TRIAL_GAIN * k * spread, 30)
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
        balancing = best.balancing._replace(pricing=best.balancing.pricing.unpinned()._replace(prices=prices))
        trial = runs.run(centres, balancing, _TRIAL_GAIN * k * best.error / part.total_weight, 12)
        best, count = (trial, count) if trial.error < best.error else (best, max(1, count // 3))
    tolerance = _FINAL_GAIN * k * max(0, best.error) / part.total_weight
    balancing = best.balancing.for_more_rows(part.size / sample.size)
    best = _SampleRuns(problem, sample, k).run(best.centres, balancing, tolerance, 50, is_last=True)
    found = Start(unpadded(best.centres, sample.features), max(0, best.error / sample.total_weight))
    return found, best.balancing.for_more_rows(sample.size / problem.survey.rows)


def _stratified(sample: Block, space: Space, size: int, strata: int, seed: int) -> Block:
    """As `thinned`, but evenly from among the rows nearest to each of some random ones."""
    if (period := sample.size // size) <= 1:
        return sample
    pivots = Centres(thinned(sample, strata, seed).held_points(space))
    order = np.argsort(sample.labels(space, pivots)[0].astype(np.int16), kind="stable")
    return sample.take(np.sort(order[one_in_each(seed + 1, period, 0, sample.size)]))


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
