"""A fit's way into and out of the iterations under bounds: a start with its prices, and the exact prices at the end."""

import math
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkmeans.blocks.block import Block
from dkmeans.blocks.centres import Centres, part_way, stack_centres, unpadded
from dkmeans.blocks.exact import AnySums, add_sums
from dkmeans.blocks.prices import Pricing
from dkmeans.engine.budget import WORK_FOR_A_THREAD, row_cost
from dkmeans.engine.context import Progress
from dkmeans.fit.lloyd import LloydState, lloyd, noise
from dkmeans.fit.problem import Problem
from dkmeans.fit.sampling import EFFORTS, thinned
from dkmeans.fit.sizes.balancing import Balancer, Balancing
from dkmeans.fit.sizes.bounds import Bounds
from dkmeans.fit.sizes.solving import balance_of
from dkmeans.fit.starts.search import Start
from dkmeans.kernels.space import as_padded
from dkmeans.model import Floats
from dkmeans.threads import map_directly, raise_if_cancelled

_TRIAL_GAIN, _FINAL_GAIN = 1e-3, 3e-5
"""The share of the error that an iteration must still gain: in judging a swap, and at the end."""
_ROWS_A_CENTRE = 100
"""Swaps are tried on so many."""
_PATIENCE = 2
"""Swaps that may fail in a row, at the default effort."""


def balancer_of(problem: Problem) -> Balancer:
    """For all rows."""
    rows, settings = problem.survey.rows, problem.settings
    bounds = Bounds.of(settings, rows, problem.ks[0])
    return Balancer(
        lambda step: problem.read("measure", None, step.visit, step.merge), problem.space, rows, bounds, settings.seed
    )


def balanced_start(problem: Problem, start: Start, restart: int) -> tuple[Start, Balancing]:
    """A start that was searched for without the bounds is searched again on the sample, with them."""
    k, settings, journal = len(start.centres), problem.settings, problem.context.journal
    sample = replace(problem.survey.sample, truth=None)
    balancing = Balancing.of(np.zeros(k), _typical_cost(problem, thinned(sample, 1024, 0), start.centres))
    if not isinstance(settings.init, str) or settings.init != "auto" or start.is_grown:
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
    state = (journal and journal.recall("prices")) or balancing._replace(
        pricing=pricing, earlier=balancing.earlier[order]
    )
    save = (lambda state: journal.record("prices", state)) if journal else lambda state: None
    return balancer_of(problem).finish(Centres(as_padded(centres)), state, save)


def _typical_cost(problem: Problem, sample: Block, centres: Floats) -> float:
    """A median, which far rows leave alone. Where the rows lie on their centres, it is that to the first centre."""
    for some in centres, centres[:1]:
        costs = sample.nearest(problem.space, some)[1] * sample.weights_or_ones
        if (costs > noise(problem.space)).any():
            return float(np.median(costs[costs > noise(problem.space)]))
    return 1e-200  # The sample's rows are all the same, and any others' costs must not be drowned.


class _Outcome(NamedTuple):
    centres: Any
    balancing: Balancing
    error: float
    squared: Floats
    labels: NDArray[np.int32]


class _SampleRuns:
    """Lloyd's algorithm on a sample, with the bounds scaled to its size."""

    def __init__(self, problem: Problem, sample: Block, k: int) -> None:
        self.sample, self._space, self._units, whole = sample, problem.space, problem.units, balancer_of(problem)
        count = int(max(1, min(problem.plan.threads, 4 * sample.size * row_cost(sample.width, k) // WORK_FOR_A_THREAD)))
        self._parts = [
            sample.take(slice(*span)) for span in pairwise(sample.size * i // count for i in range(count + 1))
        ]
        self._balancer = whole._replace(
            read=lambda step: step.merge(map_directly(step.visit, self._parts, count)),
            rows=sample.size,
            bounds=whole.bounds.scaled(sample.size, whole.rows),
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
        squared, errors, _ = self.sample.distances(self._space, state.centres, own)
        excess = balance_of(prices, np.bincount(own, None, len(prices)), self._balancer.bounds).excess[:-1]
        return _Outcome(state.centres, balancing, math.fsum([*errors, *(prices * excess)]), squared, own)


def _search(
    problem: Problem, sample: Block, start: Start, balancing: Balancing, random: np.random.Generator
) -> tuple[Start, Balancing]:
    """Swaps move centres from where rows are scarce, and prices low, to where they crowd."""
    k, effort = len(start.centres), EFFORTS[problem.settings.effort]
    runs = _SampleRuns(problem, part := thinned(sample, max(4096, _ROWS_A_CENTRE * k), problem.settings.seed + 1), k)
    best = runs.run(part.hold_centres(start.centres), balancing, _TRIAL_GAIN * k * start.spread, 30)
    failures, count = 0, max(1, k // 10)
    while k > 1 and failures < _PATIENCE * effort.time and best.error > 0 and np.ptp(best.balancing.pricing.prices):
        tolerance = _TRIAL_GAIN * k * best.error / part.total_weight
        trial = runs.run(*_swapped(part, problem, best, count, failures, random), tolerance, 12)
        has_gained = trial.error < best.error * (1 - _TRIAL_GAIN)
        failures, count = (0, count) if has_gained else (failures + (count == 1), max(1, count // 3))
        best = trial if trial.error < best.error else best
    spread = max(0, best.error / part.total_weight)
    best = _SampleRuns(problem, sample, k).run(
        best.centres, best.balancing.for_more_rows(part.size / sample.size), _FINAL_GAIN * k * spread, 50
    )
    found = Start(unpadded(best.centres, sample.features), max(0, best.error / sample.total_weight))
    return found, best.balancing.for_more_rows(sample.size / problem.survey.rows)


def _swapped(
    sample: Block, problem: Problem, best: _Outcome, count: int, skipped: int, random: np.random.Generator
) -> tuple[Any, Balancing]:
    """The `count` centres of lowest price, after some that are `skipped`, move to beside those of highest price."""
    prices = best.balancing.pricing.prices.copy()
    masses = np.bincount(best.labels, None, len(prices))
    order = np.lexsort((masses, prices))
    skipped = min(skipped, len(prices) // 2 - count)
    movers, crowded = order[skipped : skipped + count], order[::-1][skipped : skipped + count]
    rows = [random.choice(np.flatnonzero(best.labels == j)) if masses[j] else 0 for j in crowded]
    targets = sample.held_points(problem.space, np.array(rows))
    beside = part_way(best.centres[crowded], targets, np.full(count, 0.1), problem.space.cosine)
    places = np.arange(len(prices))
    places[movers], prices[movers] = len(prices) + np.arange(count), prices[crowded]
    return stack_centres([best.centres, beside])[places], best.balancing._replace(
        pricing=Pricing(prices, best.balancing.pricing.typical)
    )
