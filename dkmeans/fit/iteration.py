"""Lloyd's algorithm on all rows: its assignment step as a pass, its empty clusters and its checkpoints."""

import threading
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from dkmeans.blocks.block import Block
from dkmeans.blocks.centres import Centres, unpadded
from dkmeans.blocks.exact import AnySums, add_sums, means_of
from dkmeans.blocks.sparse_rows import SparseRows
from dkmeans.engine.context import Progress
from dkmeans.engine.tasks import BlockHandle
from dkmeans.fit.labelling import Labelled, Labeller
from dkmeans.fit.lloyd import FarRows, LloydState, UpdateStep, lloyd, noise
from dkmeans.fit.measure import measure
from dkmeans.fit.planning.caching import CachePolicy, ModelKey, keys_for
from dkmeans.fit.planning.sampling import EFFORTS
from dkmeans.fit.problem import Problem
from dkmeans.fit.sizes.balancing import Balancing
from dkmeans.fit.starts.balanced import following
from dkmeans.fit.starts.search import Start
from dkmeans.kernels.jit import for_kernels
from dkmeans.kernels.space import as_padded
from dkmeans.model import Floats, Labels, Space

_LARGEST_TRAIL = 20_000
"""Centres of more values than this are not remembered for each iteration: a model would grow by megabytes."""
_LEAST_GAIN = 0.05
"""After a search, an iteration must gain this many times `tol` of the inertia. Going on gains about 0.01% in all."""

_adding = threading.Lock()


class Solution(NamedTuple):
    """Where Lloyd's algorithm ended. The fields are those of `Model`."""

    centers: Floats
    converged: bool
    shifts: Floats
    trail: Floats
    tolerance: float
    means: Floats | None = None
    """On request: of the rows that `centers` label. They are not normalised, and zero for an empty cluster."""
    balancing: Balancing | None = None
    """With bounds on the sizes: prices that nearly keep them."""


def iterate(
    problem: Problem, starts: Sequence[Start], name: str, with_means: bool, balancings: Sequence[Balancing] = ()
) -> list[Solution]:
    """Run Lloyd's algorithm from each start, resuming from the checkpoints that begin with `name`.

    Under bounds on the sizes, each start has one of the `balancings`.
    """
    iteration = _Iteration(problem, starts, name, with_means, balancings)
    lloyd(list(iteration.keys), iteration.assign, problem.space, iteration.find_farthest, iteration.record)
    return iteration.solutions()


class _Iteration:
    def __init__(
        self, problem: Problem, starts: Sequence[Start], name: str, with_means: bool, balancings: Sequence[Balancing]
    ) -> None:
        self._problem, self._name, self._with_means = problem, name, with_means
        self.keys: dict[LloydState, ModelKey] = {}
        self._trails: dict[LloydState, list[Floats]] = {}
        self._means: dict[LloydState, Floats] = {}
        self._balancings: dict[LloydState, Balancing] = {}
        self._starts: dict[LloydState, Start] = {}
        labelled: dict[LloydState, Labels] = {}
        for key, start in zip(keys_for([len(start.centres) for start in starts]), starts, strict=True):
            balancing = balancings[key[1]] if balancings else None
            # A search under the bounds that saw every row has left its centres at their means.
            is_rough = len(balancing.pricing.rows) < problem.survey.rows if balancing else start.labels is None
            first_trail = [start.centres.copy()] if start.centres.size <= _LARGEST_TRAIL else []
            saved = problem.context.journal and problem.context.journal.take(f"{name}-{key}")
            centres, last_means, shifts, trail, balancing = saved or (start.centres, None, [], first_trail, balancing)
            if start.is_grown:  # Its array is this run's own, and may be large.
                start.centres[:] = centres
                centres = as_padded(start.centres)
            elif not isinstance(centres, SparseRows):
                centres = problem.survey.sample.hold_centres(centres)
            state = LloydState(centres, _tolerance(problem, start, balancing), problem.settings.max_iter)
            state.stops_on_gain = _stops_on_gain(problem, start)
            state.has_momentum = problem.settings.has_auto_init and not state.stops_on_gain
            state.last_means = None if last_means is None else for_kernels(last_means)
            state.is_rough = is_rough and (state.stops_on_gain if balancing else start.is_grown)
            if balancing:
                self._balancings[state], self._starts[state] = balancing, start
            if start.labels is not None and not saved:
                labelled[state] = start.labels
            state.shifts, self.keys[state], self._trails[state] = list(map(float, shifts)), key, list(trail)
        if labelled:
            self._move_to_means(labelled)
        self._centres = {key: Centres(state.centres) for state, key in self.keys.items()}

    def _move_to_means(self, labelled: Mapping[LloydState, Labels]) -> None:
        """Start from the exact means under these labels, which takes a read but no distance."""
        problem, keys = self._problem, self.keys
        models = {keys[state]: _GivenLabels(len(state.centres), labels) for state, labels in labelled.items()}
        sums = _share_sums(problem, models, Progress("measure"))
        for state in labelled:
            UpdateStep(problem.space).in_place(state, sums[keys[state]])  # type: ignore[arg-type]
            if trail := self._trails[state]:
                trail[0][:] = state.centres[:, : problem.source.features]

    def assign(self, running: list[LloydState]) -> list[tuple[LloydState, AnySums]]:
        # The means of a finished model take one more assignment, which costs no read while its last one is cached.
        finished = self._lacking_means()
        states = {self.keys[state]: state for state in self.keys if state in running or state in finished}
        slowest = max(states.values(), key=lambda state: state.shifts[-1:])
        shift = slowest.shifts[-1] if slowest.shifts else None
        progress = Progress("iterate", iteration=len(slowest.shifts) + 1, shift=shift, tolerance=slowest.tolerance)
        self._centres = {key: self._centres[key].moved_to(state.centres) for key, state in states.items()}
        if self._balancings:
            sums_by_key = _share_sums(self._problem, {key: self._priced(states[key]) for key in states}, progress)
        else:
            sums_by_key = sum_clusters(self._problem, self._centres, progress)
        found = [(states[key], sums) for key, sums in sums_by_key.items()]
        self._means |= {state: means_of(sums, self._problem.space)[0] for state, sums in found if state in finished}
        return [(state, sums) for state, sums in found if state not in finished]

    def _priced(self, state: LloydState) -> Labeller:
        """Bring a state's prices up to date with its centres."""
        problem, centres = self._problem, self._centres[self.keys[state]]
        self._balancings[state] = balancing = following(problem, centres, self._balancings[state])
        state.tolerance = _tolerance(problem, self._starts[state], balancing)
        return Labeller(centres, problem.space, pricing=balancing.pricing)

    def find_farthest(self, state: LloydState, count: int) -> FarRows:
        pricing = self._balancings[state].pricing if self._balancings else None
        labeller = Labeller(Centres(state.centres), self._problem.space, pricing=pricing)
        [measured] = measure(self._problem, [labeller], [_FarthestRows(count)], None, keys=[self.keys[state]])
        return measured.find(FarRows)

    def record(self, state: LloydState) -> None:
        features, trail = self._problem.source.features, self._trails[state]
        if trail:
            trail.append(unpadded(state.centres, features).copy())
        if journal := self._problem.context.journal:
            centres = state.centres if isinstance(state.centres, SparseRows) else state.centres[:, :features]
            save = journal.offer if state.stops_on_gain else journal.record
            values = centres, state.last_means, np.array(state.shifts), np.array(trail), self._balancings.get(state)
            save(f"{self._name}-{self.keys[state]}", values)

    def solutions(self) -> list[Solution]:
        while self._lacking_means():
            self.assign([])
        solutions = []
        for state, trail in self._trails.items():
            centres = np.ascontiguousarray(unpadded(state.centres, self._problem.source.features))
            history = np.array(state.shifts), np.reshape(trail, (-1, *centres.shape))
            more = self._means.get(state), self._balancings.get(state)
            solutions.append(Solution(centres, state.converged, *history, state.tolerance, *more))
        return solutions

    def _lacking_means(self) -> set[LloydState]:
        return {state for state in self.keys if self._with_means and state.is_done and state not in self._means}


def _stops_on_gain(problem: Problem, start: Start) -> bool:
    """After a search, where an iteration is dear, or where `tol` of one sparse column's variance is next to nothing."""
    settings = problem.settings
    return start.is_grown or (settings.has_auto_init and (problem.source.sparsity is not None or settings.is_bounded))


def _tolerance(problem: Problem, start: Start, balancing: Balancing | None) -> float:
    """The shift at which to stop. With `_stops_on_gain` it is that which gains a share of the inertia.

    One far row inflates the variance, so from a good start it counts as at most ten times that within clusters.
    """
    variance = float(np.mean(problem.survey.variance * problem.space.factors**2))
    if _stops_on_gain(problem, start):
        gain, spread = problem.settings.tol * EFFORTS[problem.settings.effort].slack, start.spread
        if problem.source.sparsity:  # Clusters of texts explain a few percent of the variance, and only that can grow.
            spread = float(np.clip(variance * problem.source.features - spread, spread / 100, spread))
        if balancing:  # A far row that the sample missed shows in a price, and its centre moves with every rough count.
            sample = problem.survey.sample
            spread = max(spread, np.abs(balancing.pricing.prices).mean() * sample.size / sample.total_weight / 16)
        return max(gain * spread, noise(problem.space)) * len(start.centres)
    tolerance = float(problem.settings.tol * min(variance, 10 * start.spread / problem.source.features))
    if problem.settings.has_auto_init:  # With many centres or features, that alone would ask for a gain of 1e-8.
        tolerance = max(tolerance, _LEAST_GAIN * problem.settings.tol * start.spread * len(start.centres))
    return max(tolerance, noise(problem.space) * len(start.centres))


def sum_clusters(problem: Problem, models: Mapping[ModelKey, Centres], progress: Progress) -> dict[ModelKey, AnySums]:
    """The assignment step: each cluster's sums over all rows, for at least one of the models.

    The input is read only when no model can go on from its cached assignments, so that models share their reads.
    """
    problem.follow_cluster()
    plan, passes = problem.plan, problem.passes
    if plan.shares_sums:
        labellers = {key: Labeller(centres, problem.space) for key, centres in models.items()}
        digests = {key: centres.digest for key, centres in models.items()} if plan.assignment_bytes else None
        return _share_sums(problem, labellers, progress, digests)
    step = _AssignPass(models, problem.space, CachePolicy.of(plan, problem.units, len(models)), bool(passes.client))
    readable = set() if plan.keeps_rows or plan.assignment_bytes else set(range(plan.blocks))
    while not (result := passes.run(step.visit, step.merge, readable, problem.counter(progress))).value:
        readable.update(result.unread)
    return result.value  # type: ignore[no-any-return]


class _AssignPass(NamedTuple):
    models: Mapping[ModelKey, Centres]
    space: Space
    policy: CachePolicy
    is_remote: bool

    def visit(self, handle: BlockHandle) -> dict[ModelKey, AnySums]:
        """The block's sums for each model whose cached assignment will do, and for all if the block can be read."""
        cached = handle.cached.assignments
        usable = {key for key, centres in self.models.items() if key in cached and cached[key].can_update(centres)}
        block = handle.load() if len(usable) < len(self.models) else None
        if block:  # The allowance is shared among these models alone.
            for key in cached.keys() - self.models.keys():
                del cached[key]
        if block and not self.policy.rows_are_kept:
            # The read is paid for: renew every assignment, in the room that finished models have left too.
            usable.clear()
            cached.clear()
        sums = {}
        for key, centres in self.models.items():
            if key in usable:
                sums[key] = cached[key].update(centres)
            elif block:
                assignment = self.policy.new(block, self.space, len(centres.values))
                sums[key] = assignment.update(centres)
                self.policy.keep(handle, key, assignment)
        # On a cluster a result may be read long after its assignment has moved on.
        return {key: part.copy() for key, part in sums.items()} if self.is_remote else sums

    @staticmethod
    def merge(parts: Sequence[dict[ModelKey, AnySums]]) -> dict[ModelKey, AnySums]:
        return {key: add_sums([part[key] for part in parts]) for key in parts[0] if all(key in part for part in parts)}


class _GivenLabels(NamedTuple):
    k: int
    labels: Labels
    """Of all rows."""

    def assign(self, block: Block) -> Labels:
        return self.labels[block.start : block.start + block.size].copy()


def _share_sums(
    problem: Problem,
    models: Mapping[ModelKey, Labeller | _GivenLabels],
    progress: Progress,
    digests: Mapping[ModelKey, bytes] | None = None,
) -> dict[ModelKey, AnySums]:
    plan, passes = problem.plan, problem.passes
    step = _SharedSumsPass(models, problem.space, problem.units, digests, None if passes.client else {})
    return passes.run(step.visit, step.merge, range(plan.blocks), problem.counter(progress)).value  # type: ignore[no-any-return]


class _SharedSumsPass(NamedTuple):
    """The assignment step where sums are too large for each block to have its own.

    Blocks add their rows to one set of sums: that of `totals` or, on a cluster, where tasks may run twice, the task's.
    """

    models: Mapping[ModelKey, Labeller | _GivenLabels]
    space: Space
    units: Floats
    digests: Mapping[ModelKey, bytes] | None
    """Of the models' centres, where there is room to cache the labels under them."""
    totals: dict[ModelKey, AnySums] | None

    def visit(self, handle: BlockHandle) -> dict[ModelKey, AnySums]:
        block, totals = handle.load(), handle.of_task if self.totals is None else self.totals
        assert block
        for key, model in self.models.items():
            labels = model.assign(block)
            if self.digests:
                handle.cached.labels[key] = self.digests[key], labels
            with _adding:
                sums = totals.get(key) or block.zero_sums(model.k, self.units)
                totals[key] = block.move_rows(sums, self.space, labels)
        return totals

    def merge(self, parts: Sequence[dict[ModelKey, AnySums]]) -> dict[ModelKey, AnySums]:
        # Blocks that share their sums return the same dict, and so must a merge of them, to be known again.
        distinct = list({id(part): part for part in parts}.values())
        return distinct[0] if len(distinct) == 1 else _AssignPass.merge(distinct)


class _FarthestRows(NamedTuple):
    wanted: int

    def collect(self, labelled: Labelled) -> FarRows:
        block, labels, squared = labelled.block, labelled.labels, labelled.squared
        counts = labels >= 0 if block.weights is None else (labels >= 0) & (block.weights > 0)
        least = self._cut(np.where(counts, squared, -1))
        squared = block.remeasure(labelled.labeller.space, labelled.labeller.centres, labels, squared, least)
        cut = self._cut(keys := np.where(counts, squared, -1))
        chosen = np.union1d(np.flatnonzero(keys > cut), np.flatnonzero(counts & (keys == cut))[: self.wanted])
        return self.merge([FarRows(block.take(chosen), labels[chosen], squared[chosen])])

    def merge(self, parts: Sequence[FarRows]) -> FarRows:
        rows, labels, squared = FarRows.join(parts)
        order = np.argsort(-squared, kind="stable")[: self.wanted]
        return FarRows(rows.take(order), labels[order], squared[order])

    def _cut(self, keys: Floats) -> float:
        return float(np.partition(keys, -self.wanted)[-self.wanted]) if self.wanted < len(keys) else -1
