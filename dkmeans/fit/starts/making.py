"""The starts of a fit: given, seeded, or searched for on the sample and checked against what the sample missed."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from dkmeans.blocks.block import Block, join
from dkmeans.blocks.centres import unpadded
from dkmeans.blocks.dense import as_block
from dkmeans.blocks.sparse_checks import as_sparse_rows
from dkmeans.engine.budget import row_cost
from dkmeans.engine.context import Progress
from dkmeans.errors import OptionError
from dkmeans.fit.labelling import Labelled, Labeller
from dkmeans.fit.lloyd import FarRows
from dkmeans.fit.measure import measure
from dkmeans.fit.planning.sampling import (
    EFFORTS,
    SPARSE_OVERHEAD,
    fewest_searched,
    search_effort,
    search_patience,
    search_rows,
    thinned,
    thinned_by_error,
)
from dkmeans.fit.problem import Problem
from dkmeans.fit.starts.many import grown_starts
from dkmeans.fit.starts.merging import merge_costs
from dkmeans.fit.starts.search import FAR_ERROR, SampleLloyd, Start, search
from dkmeans.fit.starts.seeding import plus_plus, random_rows, seeds_to_search
from dkmeans.kernels.draws import uniform_at
from dkmeans.limits import LARGEST_VALUE
from dkmeans.model import Floats, Model, Space
from dkmeans.readers.rows import is_in_memory, read_rows

_POLISH_GAIN = 2e-6
"""Iterations on the sample cost far less than on all rows, so they go on until they gain as little as this."""
_SPARSE_POLISH_GAIN = 1e-4
"""On sparse rows they cost nearly as much, and soon gain only by fitting the sample's own rare columns."""
_POLISH_OVERHEAD = 3
"""The sample must be this many times smaller than the input, or its own minimum is not worth reaching first."""
_THINNED_EFFORT, _UNNOTICED, _LEAST_ITERATIONS = 0.25, 4e7, 80
"""A search of rows thinned by error needs only this share of its effort. But it may always take 40 ms of that, or
so many iterations: with 40, Fashion-MNIST with K=10 ended 0.09% higher on average."""
_REMAKE_PATIENCE = 3
"""From centres that were searched before, little is left to find but the far groups, which the first swaps try."""


def make_starts(problem: Problem, ks: Sequence[int]) -> list[Start]:
    """`restarts` of them for each K, in order."""
    settings = problem.settings
    if callable(settings.init):
        rows, random = _rows_to_show(problem), np.random.RandomState(settings.seed % 2**32)
        called = [(settings.init(rows, k, random_state=random), k) for k in ks for _ in range(settings.restarts)]
        return [Start(_given_centres(problem, *each)) for each in called]
    if settings.has_centres:
        given = [_given_centres(problem, settings.init, k) for k in ks]
        return [refit(problem, centres) if isinstance(settings.init, Model) else Start(centres) for centres in given]
    many = [k for k in ks if problem.grows_to(k)]
    starts = grown_starts(problem, many) if many else []
    others = [k for k in ks if all(len(start.centres) != k for start in starts)]
    if ungrown := set(many) & set(others):
        problem.give_up_growth(ungrown, ks)
    starts += _starts_on_sample(problem, others) if others else []
    return sorted(starts, key=lambda start: ks.index(len(start.centres)))


def _makers(problem: Problem, ks: Sequence[int], restarts: int) -> list["_StartMaker"]:
    settings, plan, rows = problem.settings, problem.plan, problem.survey.weighted_rows
    threads = max(1, plan.threads // math.ceil(len(ks) * restarts / plan.workers))
    common = str(settings.init), problem.space, rows, settings.seed, threads, EFFORTS[settings.effort].time
    width, is_sparse = problem.source.width, problem.source.sparsity is not None
    return [_StartMaker(k, restart, width, is_sparse, *common) for k in ks for restart in range(restarts)]


def _starts_on_sample(problem: Problem, ks: Sequence[int]) -> list[Start]:
    sample, makers = replace(problem.survey.sample, truth=None), _makers(problem, ks, problem.settings.restarts)
    calls = [(_StartMaker.make, maker, sample) for maker in makers]
    starts = _run(problem, calls, [f"search-{maker.k}-{maker.restart}" for maker in makers])
    saw_everything = sample.size == problem.survey.weighted_rows and all(sample.size < 2 * one.size for one in makers)
    if problem.settings.init != "auto" or saw_everything:
        return starts
    return _with_far_groups(problem, sample, makers, starts)


def refit(problem: Problem, centres: Floats) -> Start:
    """A start from centres that were fitted before, and so tell how tight the clusters are."""
    sample = problem.sample(16 * len(centres) + 4096)
    weight = sample.total_weight
    return Start(centres, float(_errors(sample, centres, problem.space).sum() / weight) if weight else math.inf)


def _rows_to_show(problem: Problem) -> Any:
    """To a function that chooses centres: all rows if they are at hand and whole, or else the sample."""
    source, survey = problem.source, problem.survey
    is_whole = is_in_memory(source.data) and survey.rows == source.rows and problem.context.memory is None
    if problem.settings.missing == "mean":
        rows: Any = survey.sample.held_points(problem.space)
    else:
        rows = read_rows(source.data, 0, source.rows) if is_whole else survey.sample.values
    return (rows.to_scipy() if source.sparsity else rows[:, : source.features]).copy()


def _given_centres(problem: Problem, init: Any, k: int) -> Floats:
    shape = k, problem.source.features
    if hasattr(init, "toarray"):
        init = as_sparse_rows(init, "init").to_dense()
    try:
        centres = np.array(init.centers if isinstance(init, Model) else init, np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise OptionError(f"init must be a method's name, an array of centres or a fitted model: {error}") from None
    if centres.shape != shape:
        raise OptionError(f"The shape of the initial centers, {centres.shape}, does not match {shape}.")
    if problem.space.cosine:
        centres = as_block(centres).points(Space.plain(shape[1], cosine=True))
    if not -LARGEST_VALUE <= centres.min() <= centres.max() <= LARGEST_VALUE:
        raise OptionError("The initial centers must be finite and below 1e+130, and not zero under the cosine metric.")
    return centres


def _errors(sample: Block, centres: Floats, space: Space) -> Floats:
    return sample.nearest(space, centres)[1] * sample.weights_or_ones


class _FarLevels(NamedTuple):
    """The error above which a row is far, and that at which it is certain to be drawn."""

    far: float
    certain: float


class _StartMaker(NamedTuple):
    """All that a task needs, beside the sample, to make one start."""

    k: int
    restart: int
    width: int
    is_sparse: bool
    init: str
    space: Space
    rows: int
    seed: int
    threads: int
    time: float

    @property
    def size(self) -> int:
        return search_rows(self.rows, self.width, self.k, self.is_sparse)

    def searched_part(self, sample: Block) -> Block:
        return thinned(sample, self.size, self.seed + 2 + self.restart)

    def make(self, sample: Block) -> Start:
        part = self.searched_part(sample)
        if self.init != "auto":
            seed = random_rows if self.init == "random" else plus_plus
            return Start(seed(part, self.space, self.k, self._random(0)))
        random = self._random(0)
        seeds = seeds_to_search(part, self.space, self.k, random)
        start = self._search(part, seeds, random)
        is_cheaper = sample.size * (SPARSE_OVERHEAD if self.is_sparse else _POLISH_OVERHEAD) < self.rows
        return self._polish(sample, start) if is_cheaper and (part is not sample or self._thins(part)) else start

    def missed_a_group(self, sample: Block, start: Start, drawn: FarRows, levels: _FarLevels) -> bool:
        """Whether the `drawn` rows hold enough error to earn a centre, beyond what the search saw of it."""
        cheapest = start.cheapest * sample.total_weight / sample.size * self.rows
        # The search saw rows that are not much farther than `far` about as often as this draw does.
        error = np.maximum(drawn.errors, levels.certain)[drawn.errors > 4 * levels.far].sum()
        if not cheapest / 2 < error <= cheapest:
            return bool(error > cheapest)
        errors = _errors(self.searched_part(sample), start.centres, self.space)
        seen = errors[errors > 4 * levels.far].sum() * self.rows / len(errors)
        return bool(error > (cheapest + seen) / 2)

    def remake(self, sample: Block, start: Start, drawn: FarRows, levels: _FarLevels) -> Start:
        """Search again, with the drawn rows standing for all far rows, and the sample for the others."""

        def with_far_rows(even: Block) -> Block:
            near = even.take(np.flatnonzero(_errors(even, start.centres, self.space) <= levels.far))
            stands_for = np.append([self.rows / even.size] * near.size, np.maximum(1, levels.certain / drawn.errors))
            both = join([near, drawn.rows])
            return replace(both, weights=stands_for.round(1) * both.weights_or_ones)

        part = with_far_rows(self.searched_part(sample))
        searched = self._search(part, start.centres, self._random(1), _REMAKE_PATIENCE)
        return self._polish(with_far_rows(sample), searched)

    def _random(self, stream: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, self.k, self.restart, stream])

    def _thins(self, part: Block) -> bool:
        return not self.is_sparse and part.size > 1.5 * fewest_searched(self.width, self.k)

    def _search(self, part: Block, seeds: Floats, random: np.random.Generator, patience: int | None = None) -> Start:
        effort = self.time * search_effort(self.rows, self.width, self.k)
        if self._thins(part):
            fewest = fewest_searched(self.width, self.k)
            part = thinned_by_error(part, *part.nearest(self.space, seeds), fewest, random.random())
            least = self.time * max(_UNNOTICED, _LEAST_ITERATIONS * part.size * row_cost(self.width, self.k))
            effort = max(_THINNED_EFFORT * effort, min(effort, least))
        patience = patience or search_patience(self.rows, part.size, self.k)
        found = search(part, self.space, self.k, effort, random, self.threads, seeds, patience)
        cheapest, weight = merge_costs(found.centres, found.masses, self.space)[1].min(), found.masses.sum()
        return Start(unpadded(found.centres, part.features), found.error / weight, cheapest / weight)

    def _polish(self, sample: Block, start: Start) -> Start:
        runs = SampleLloyd(sample, self.space, self.k, self.threads)
        gain = _SPARSE_POLISH_GAIN if self.is_sparse else _POLISH_GAIN
        found = runs.run(sample.hold_centres(start.centres), gain * self.k * start.spread, 100)
        return start._replace(centres=unpadded(found.centres, sample.features), spread=found.error / runs.weight)


class _FarRowsCollector(NamedTuple):
    """Draws far rows, each with a chance in proportion to its error, and so finds small groups that a sample missed."""

    seed: int
    levels: Mapping[int, _FarLevels]

    def collect(self, labelled: Labelled) -> FarRows:
        block, (far, certain) = labelled.block, self.levels[labelled.position]
        errors = labelled.squared if block.weights is None else labelled.squared * block.weights
        positions = np.flatnonzero(errors > far)
        positions = positions[uniform_at(self.seed, positions + block.start) * certain < errors[positions]]
        return FarRows(replace(block, truth=None).take(positions), labelled.labels[positions], errors[positions])

    def merge(self, parts: Sequence[FarRows]) -> FarRows:
        return FarRows.join(parts)


def _with_far_groups(problem: Problem, sample: Block, makers: list[_StartMaker], starts: list[Start]) -> list[Start]:
    """Read all rows for far ones, and search again where they hold enough error to earn a centre."""
    mean_weight, levels, calls = sample.total_weight / sample.size, {}, {}
    for position, (maker, start) in enumerate(zip(makers, starts, strict=True)):
        far = FAR_ERROR * start.spread * mean_weight
        levels[position] = _FarLevels(far, far * maker.rows / maker.searched_part(sample).size)
    collector = _FarRowsCollector(problem.settings.seed + 2**32, levels)
    labellers = [Labeller.of(start.centres, problem.space) for start in starts]
    measured = measure(problem, labellers, [collector], f"far-{makers[0].k}-{len(makers)}", problem.units)
    for position, (maker, start) in enumerate(zip(makers, starts, strict=True)):
        drawn = measured[position].find(FarRows)
        if maker.missed_a_group(sample, start, drawn, levels[position]):
            calls[position] = (_StartMaker.remake, maker, sample, start, drawn, levels[position])
    remade = dict(zip(calls, _run(problem, list(calls.values())), strict=True))
    return [remade.get(position, start) for position, start in enumerate(starts)]


def _run(problem: Problem, calls: Sequence[tuple[Any, ...]], names: Sequence[str] = ()) -> list[Start]:
    """Make the calls as parallel tasks. Named results are checkpointed, a few rounds of tasks at a time."""
    journal = problem.context.journal
    done = {position: start for position, name in enumerate(names) if journal and (start := journal.recall(name))}
    # The largest K takes longest: begin with it.
    waiting = [position for position in reversed(range(len(calls))) if position not in done]
    length = 8 * problem.plan.threads * problem.plan.workers if journal else len(waiting) + 1
    for first in range(0, len(waiting), length):
        problem.context.observe(Progress("search", len(done), len(calls)))
        batch = waiting[first : first + length]
        done.update(zip(batch, problem.passes.run_tasks([calls[position] for position in batch]), strict=True))
        if journal and names:
            for position in batch:
                journal.record(names[position], done[position])
    return [done[position] for position in range(len(calls))]
