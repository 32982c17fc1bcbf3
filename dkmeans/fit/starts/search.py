"""The swap search, which takes Lloyd's algorithm on a sample out of its local minima.

It seeds more centres than K, and merges them down. A swap then adds centres to the clusters with the most error,
iterates, merges the pairs that cost least to join, and iterates again. It is kept if the error has fallen.
"""

import math
from functools import partial
from itertools import pairwise
from operator import call
from typing import Any, NamedTuple

import numpy as np

from dkmeans.blocks.block import Block
from dkmeans.blocks.centres import Centres, part_way, stack_centres
from dkmeans.blocks.exact import UNIT_VECTORS, AnySums, Extent, add_sums, units_for
from dkmeans.blocks.sparse_rows import SparseRows
from dkmeans.engine.budget import WORK_FOR_A_THREAD, row_cost
from dkmeans.fit.lloyd import LloydState, lloyd, noise
from dkmeans.fit.planning.sampling import SPARSE_OVERHEAD, search_patience, seeds_wanted
from dkmeans.fit.starts.merging import merge_down
from dkmeans.fit.starts.seeding import seeds_to_search
from dkmeans.kernels.dense.screens.centres import empty_packed
from dkmeans.model import Floats, Labels, Space
from dkmeans.threads import map_directly, raise_if_cancelled

_CALL_COST = 30_000
"""What an iteration costs however few the rows, in `row_cost`'s nanoseconds. It holds Python's lock meanwhile."""
_TRIAL_GAIN, _FINAL_GAIN = 3e-4, 2e-5
"""The share of the error that an iteration must still gain, for Lloyd to go on: in judging a swap, and at the end."""
_WORTHWHILE = 3
"""A swap that gains less than this many such iterations has only gone on converging, and counts as a failure."""
_FEW = 12
"""So few centres are often better seeded afresh than swapped, and take turns at each."""
_MOST_RESEEDED_WITH_SURPLUS = 10_000
"""Rows. On more, fresh seeds that are merged down keep ending in the layout that the first ones found."""
_MOST_AT_ONCE = 3
"""Swaps that are tried at once, each on a thread. About one in three succeeds, which wastes those after it."""


class Partition(NamedTuple):
    """Centres as the sample holds them, and how they divide it."""

    centres: Any
    masses: Floats
    errors: Floats
    labels: Labels
    squared: Floats

    @property
    def error(self) -> float:
        return math.fsum(self.errors.tolist())


def thread_parts(sample: Block, k: int, threads: int) -> list[Block]:
    """Equal runs of the sample's rows: one for each thread that an iteration with `k` centres would keep busy."""
    count = int(max(1, min(threads, sample.size * row_cost(sample.width, k) // WORK_FOR_A_THREAD)))
    return [sample.take(slice(*span)) for span in pairwise(sample.size * i // count for i in range(count + 1))]


class SampleLloyd:
    """Lloyd's algorithm on a sample, from one start after another, each of up to `most` centres.

    The assignments last from run to run, so a start that differs in a few centres looks only at the rows near them.
    """

    def __init__(self, sample: Block, space: Space, most: int, threads: int = 1) -> None:
        self.sample, self.space, self.weight, self.iterations = sample, space, sample.total_weight, 0
        extent = sample.survey(space).extent
        extent = extent._replace(finest=max(extent.finest, UNIT_VECTORS.finest * space.cosine))
        units = units_for(extent, None if sample.weights is None else Extent.of(sample.weights), sample.size)
        self._buffer = None if isinstance(sample.values, SparseRows) else empty_packed(most, sample.features)
        self._parts = thread_parts(sample, most, threads)
        self._assignments = [part.assignment(space, most, units, math.inf) for part in self._parts]
        self.threads = len(self._parts)

    def iterate(self, centres: Any, tolerance: float, max_iter: int) -> LloydState:
        """An empty cluster is left for the search to move."""
        state = LloydState(centres, max(tolerance, noise(self.space) * len(centres)), max_iter)
        state.has_momentum = not isinstance(centres, SparseRows)
        lloyd([state], self._assign, self.space)
        self.iterations += len(state.shifts)
        return state

    def run(self, centres: Any, tolerance: float, max_iter: int) -> Partition:
        """Iterate, and measure the outcome."""
        state = self.iterate(centres, tolerance, max_iter)
        found = Centres(state.centres)

        def measure(part: int) -> Floats:
            return self._parts[part].distances(self.space, found, self._assignments[part].labels).squared

        squared = np.concatenate(map_directly(measure, range(self.threads), self.threads))
        labels, weights = np.concatenate([each.labels for each in self._assignments]), self.sample.weights
        errors: Any = np.bincount(labels, squared if weights is None else squared * weights, len(centres))
        return Partition(state.centres, state.masses, errors, labels, squared)

    def tolerance(self, partition: Partition, gain: float) -> float:
        """The shift that gains this share of the error: moving K equal clusters' centres by s each gains s^2 a row."""
        return gain * len(partition.centres) * partition.error / self.weight

    def _assign(self, states: list[LloydState]) -> list[tuple[LloydState, AnySums]]:
        centres = Centres(states[0].centres, self._buffer)
        if self.threads == 1:  # Then the sample is small, and every call counts.
            raise_if_cancelled()
            return [(states[0], self._assignments[0].update(centres))]
        sums = map_directly(lambda each: each.update(centres), self._assignments, self.threads)
        return [(states[0], add_sums(sums))]


class _Swap(NamedTuple):
    """One try at improving on the best centres. What it finds depends on those and on this alone."""

    seed: int
    depth: int
    """How many centres it adds and removes. That falls as swaps fail, down to 3."""
    failures: int = 0
    """In a row, at the least depth."""

    def after_success(self) -> "_Swap":
        return _Swap(self.seed + 1, self.depth)

    def after_failure(self) -> "_Swap":
        if self.depth > 3:
            return _Swap(self.seed + 1, self.depth * 3 // 4)
        return _Swap(self.seed + 1, self.depth, self.failures + 1)

    def make(self, runs: SampleLloyd, best: Partition) -> tuple[Partition | None, int]:
        """The outcome if it is a success, and the iterations that it took."""
        sample, space, before, (_, depth, failures) = runs.sample, runs.space, runs.iterations, self
        k, random = len(best.centres), np.random.default_rng(self.seed)
        gain = _TRIAL_GAIN * min(0.3, 8 * depth / k)
        tolerance = runs.tolerance(best, gain)
        if failures % 2 and k <= _FEW:
            seeds = seeds_to_search(sample, space, k, random, surplus=sample.size <= _MOST_RESEEDED_WITH_SURPLUS)
            centres = _merged_seeds(runs, seeds, k)
        else:
            # After a failure the next try differs: in how many it adds, where, for how long, and which it joins.
            count = depth - (failures // 2 if k <= _FEW else failures) % depth
            grown = runs.iterate(_split(sample, space, best, count, 1 + failures, random), tolerance, 4 + failures)
            masses = grown.masses * (1 + failures * random.random(len(grown.masses)))
            centres = merge_down(grown.centres, masses, k, space)
        trial = runs.run(centres, tolerance, 20)
        return trial if trial.error < best.error * (1 - _WORTHWHILE * gain) else None, runs.iterations - before


def search(
    sample: Block,
    space: Space,
    k: int,
    effort: float,
    random: np.random.Generator,
    threads: int = 1,
    seeds: Floats | None = None,
    patience: int | None = None,
) -> Partition:
    """From `k` or more `seeds`, swap until `patience` swaps in a row have failed, or they have cost `effort`."""
    seeds = seeds_to_search(sample, space, k, random) if seeds is None else seeds
    patience = patience or search_patience(sample.size, sample.size, k)
    overhead = SPARSE_OVERHEAD if isinstance(sample.values, SparseRows) else 1
    swap, cost = _Swap(int(random.integers(2**62)), min(k, max(3, k // 8))), _iteration_cost(sample, k) * overhead
    most = max(seeds_wanted(k, isinstance(sample.values, SparseRows)), k + swap.depth)
    runs = SampleLloyd(sample, space, most, threads)
    # Where an iteration is too short to divide, the swaps that would follow a failure are tried at the same time.
    # Calls hold the GIL, so the kernels must outweigh them, even where few dimensions let margins spare most rows.
    worth_a_thread = (3 if sample.width > 4 else 8) * _CALL_COST * overhead
    at_once = min(threads // runs.threads, _MOST_AT_ONCE, math.ceil(cost / worth_a_thread))
    runners = [runs, *(SampleLloyd(sample, space, most, runs.threads) for _ in range(at_once - 1))]
    best = runs.run(_merged_seeds(runs, seeds, k), 0, 1)
    best = runs.run(best.centres, runs.tolerance(best, _TRIAL_GAIN), 20)
    iterations_left = max(40, effort / cost) - runs.iterations
    outcomes: list[tuple[Partition | None, int]] = []
    while k > 1 and best.error > 0 and swap.failures < patience and iterations_left > 0:
        outcomes = outcomes or _try_swaps(swap, patience, runners, best)
        found, iterations = outcomes.pop(0)
        iterations_left -= iterations
        if found:
            best, swap, outcomes = found, swap.after_success(), []
        else:
            swap = swap.after_failure()
    return runs.run(best.centres, runs.tolerance(best, _FINAL_GAIN), 30)


def _try_swaps(
    swap: _Swap, patience: int, runners: list[SampleLloyd], best: Partition
) -> list[tuple[Partition | None, int]]:
    """Make `swap`, and those that follow if it fails, one on each of the runners."""
    calls = []
    for runs in runners:
        if swap.failures < patience:
            calls.append(partial(swap.make, runs, best))
        swap = swap.after_failure()
    return map_directly(call, calls, len(calls))


def _iteration_cost(sample: Block, k: int) -> float:
    # In few dimensions a swap disturbs only the rows near it, but bounds between all pairs of centres are kept.
    width = sample.width
    return _CALL_COST + sample.size * row_cost(width, min(k, 4 << min(width, 20))) + k * k * (width <= 8) / 4


def _merged_seeds(runs: SampleLloyd, seeds: Floats, k: int) -> Any:
    """Take turns at a few iterations and at merging most of the surplus, until `k` centres are left."""
    centres = runs.sample.hold_centres(seeds)
    while len(centres) > k:
        state, surplus = runs.iterate(centres, 0, 3), (len(centres) - k) * 2 // 5
        is_last = surplus < max(3, k // 16)
        centres = merge_down(state.centres, state.masses, k if is_last else k + surplus, runs.space)
    return centres


def _split(sample: Block, space: Space, now: Partition, count: int, jitter: float, random: np.random.Generator) -> Any:
    """Add a centre to each of the clusters with most error, an eighth of the way to a row drawn by its error."""
    claims = now.errors * (1 + jitter * random.random(len(now.errors)))
    is_chosen = np.zeros(len(claims), bool)
    is_chosen[np.argsort(-claims, kind="stable")[:count]] = True
    members = np.flatnonzero(is_chosen[now.labels])
    shares = now.squared[members] * (1 if sample.weights is None else sample.weights[members])
    # The largest of shares over exponential waits is a draw in proportion to the shares.
    draws, labels = shares / random.standard_exponential(len(members)), now.labels[members]
    highest = np.zeros(len(claims))
    np.maximum.at(highest, labels, draws)
    winners = members[(draws == highest[labels]) & (draws > 0)][:count]
    own, eighths = now.centres[now.labels[winners]], np.full(len(winners), 1 / 8)
    return stack_centres([now.centres, part_way(own, sample.held_points(space, winners), eighths, space.cosine)])


FAR_ERROR = 8
"""A row is far when its error is this many times the mean. Few rows of a Gaussian cluster are."""


class Start(NamedTuple):
    centres: Floats
    spread: float = math.inf
    """An estimate of the mean squared distance to a centre; infinite where the stopping rule does not use it."""
    cheapest: float = math.inf
    """What doing without one centre would add to that, at least."""
    is_grown: bool = False
    """Whether it is from the search for many centres, whose centres are only the means of rounded rows."""
    labels: Labels | None = None
    """What that search gave every row of the input, if it saw them all. Their exact means are the true start."""
