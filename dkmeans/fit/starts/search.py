"""The swap search, which takes Lloyd's algorithm on a sample out of its local minima.

A swap adds centres to the clusters with the most error, iterates, merges the pairs that cost least to join, and
iterates again. It is kept if the error has fallen.
"""

import math
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkmeans.blocks.block import Block
from dkmeans.blocks.centres import Centres, part_way, stack_centres
from dkmeans.blocks.dense import as_block
from dkmeans.blocks.exact import UNIT_VECTORS, AnySums, Extent, add_sums, units_for
from dkmeans.blocks.sparse_rows import SparseRows
from dkmeans.engine.budget import WORK_FOR_A_THREAD, row_cost
from dkmeans.fit.lloyd import LloydState, lloyd, noise
from dkmeans.fit.planning.sampling import SPARSE_OVERHEAD
from dkmeans.fit.starts.seeding import plus_plus
from dkmeans.kernels.dense.centres import empty_packed
from dkmeans.kernels.dense.placing import cheapest_merges
from dkmeans.kernels.space import FACTOR, space_table
from dkmeans.model import Floats, Labels, Space
from dkmeans.threads import map_directly, raise_if_cancelled

_CALL_COST = 30_000
"""What an iteration costs however few the rows, in `row_cost`'s nanoseconds."""
_TRIAL_GAIN, _FINAL_GAIN = 3e-4, 2e-5
"""The share of the error that an iteration must still gain, for Lloyd to go on: in judging a swap, and at the end."""
_WORTHWHILE = 1e-4
"""A swap that gains a smaller share than this has only gone on converging, and counts as a failure."""
_FEW = 12
"""So few centres are often better seeded afresh than swapped, and take turns at each."""
_PAIRS_AT_ONCE = 2**17
"""Of sparse centres, whose table of costs then takes a megabyte."""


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
        self._parts = [part.assignment(space, most, units, math.inf) for part in thread_parts(sample, most, threads)]

    def run(self, centres: Any, tolerance: float, max_iter: int) -> Partition:
        """An empty cluster is left for the search to move."""
        state = LloydState(centres, max(tolerance, noise(self.space) * len(centres)), max_iter)
        lloyd([state], self._assign, self.space)
        self.iterations += len(state.shifts)
        labels = np.concatenate([part.labels for part in self._parts])
        squared, errors, _ = self.sample.distances(self.space, state.centres, labels)
        return Partition(state.centres, state.masses, errors, labels, squared)

    def tolerance(self, partition: Partition, gain: float) -> float:
        """The shift that gains this share of the error: moving K equal clusters' centres by s each gains s^2 a row."""
        return gain * len(partition.centres) * partition.error / self.weight

    def _assign(self, states: list[LloydState]) -> list[tuple[LloydState, AnySums]]:
        centres = Centres(states[0].centres, self._buffer)
        if len(self._parts) == 1:  # Then the sample is small, and every call counts.
            raise_if_cancelled()
            return [(states[0], self._parts[0].update(centres))]
        return [(states[0], add_sums(map_directly(lambda part: part.update(centres), self._parts, len(self._parts))))]


def search(
    sample: Block, space: Space, start: Floats | int, effort: float, random: np.random.Generator, threads: int = 1
) -> Partition:
    """From given centres, or from k-means++ for a given K, swap until that stops helping or has cost `effort`."""
    centres = sample.hold_centres(start if isinstance(start, np.ndarray) else plus_plus(sample, space, start, random))
    k, width = len(centres), sample.width
    depth = min(k, max(3, k // 8))  # How many centres a swap adds and removes. It falls as swaps fail.
    runs = SampleLloyd(sample, space, k + depth, threads)
    # In few dimensions a swap disturbs only the rows near it, but bounds between all pairs of centres are kept.
    cost = _CALL_COST + sample.size * row_cost(width, min(k, 4 << min(width, 20))) + k * k * (width <= 8) / 4
    cost *= SPARSE_OVERHEAD if isinstance(centres, SparseRows) else 1
    most_iterations = max(40, effort / cost)
    best = runs.run(centres, 0, 1)
    best = runs.run(best.centres, runs.tolerance(best, _TRIAL_GAIN), 20)
    # More rows and more centres hide more improvements, and earn more failures in a row before the search ends.
    failures, patience = 0, min(k + 1 + sample.size // 2000, 7) + min(k, 32) // 10
    while k > 1 and best.error > 0 and failures < patience and runs.iterations < most_iterations:
        tolerance = runs.tolerance(best, _TRIAL_GAIN * min(0.3, 8 * depth / k))
        if failures % 2 and k <= _FEW:
            centres = sample.hold_centres(plus_plus(sample, space, k, random))
        else:
            # After a failure the next try differs: in how many it adds, where, for how long, and which it joins.
            count = depth - (failures // 2 if k <= _FEW else failures) % depth
            grown = runs.run(_split(sample, space, best, count, 1 + failures, random), tolerance, 4 + failures)
            centres = _merge(grown.centres, grown.masses * (1 + failures * random.random(len(grown.masses))), k, space)
        trial = runs.run(centres, tolerance, 20)
        if trial.error > best.error * (1 - _WORTHWHILE):
            depth, failures = (depth * 3 // 4, 0) if depth > 3 else (depth, failures + 1)
        else:
            failures = 0
        best = trial if trial.error < best.error else best
    return runs.run(best.centres, runs.tolerance(best, _FINAL_GAIN), 30)


def merge_costs(centres: Any, masses: Floats, space: Space) -> tuple[Floats, NDArray[np.int64]]:
    """For each cluster, the least rise in error from joining it to another, and that other."""
    costs, partners = np.full(len(centres), math.inf), np.zeros(len(centres), np.int64)
    if not isinstance(centres, SparseRows):
        cheapest_merges(centres, space_table(space)[FACTOR], len(space.factors), masses, costs, partners)
        return costs, partners
    packed, step = Centres(centres), 1 + _PAIRS_AT_ONCE // len(centres)
    for first in range(0, len(centres), step):
        some = slice(first, first + step)
        own, apart = masses[some, None], np.empty((len(masses[some]), len(centres)))
        as_block(centres[some]).distance_table(replace(space, cosine=False), packed, apart)
        rises = apart**2 * (own * masses / np.where(own + masses > 0, own + masses, 1))
        np.fill_diagonal(rises[:, first:], math.inf)
        costs[some], partners[some] = rises.min(axis=1), rises.argmin(axis=1)
    return costs, partners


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


def _merge(centres: Any, masses: Floats, k: int, space: Space) -> Any:
    """Join the cheapest pairs until `k` centres are left. The others keep their places, and so their margins."""
    while len(centres) > k:
        costs, partners = merge_costs(centres, masses, space)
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
        means = part_way(centres[np.array(joined)], centres[np.array(dropped)], shares)
        origins = np.arange(len(centres))  # Of each centre, among the present ones and then the means.
        origins[joined] = np.where(shares == 1, dropped, len(centres) + np.arange(len(joined)))
        left = len(centres) - len(dropped)
        holes, last = [j for j in dropped if j < left], sorted(set(range(left, len(centres))) - set(dropped))
        origins[holes], masses[holes] = origins[last], masses[last]
        centres, masses = stack_centres([centres, means])[origins[:left]], masses[:left]
    return centres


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
