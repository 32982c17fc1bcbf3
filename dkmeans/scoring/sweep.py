"""A sweep: fit many Ks on shared reads, score them, and choose one."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from dkmeans.engine.context import Progress
from dkmeans.errors import OptionError
from dkmeans.fit.driver import build_model, solve
from dkmeans.fit.iteration import Solution, iterate
from dkmeans.fit.labelling import Collector, Labeller
from dkmeans.fit.measure import Measured, measure
from dkmeans.fit.problem import Problem
from dkmeans.fit.starts.making import refit
from dkmeans.model import Floats, Model
from dkmeans.scoring import choice, scores
from dkmeans.scoring.sample import SilhouetteSample
from dkmeans.scoring.silhouette import Silhouette
from dkmeans.scoring.statistics import ClusterStatistics, PartialStatistics, StatisticsCollector, even_sample
from dkmeans.scoring.structure import Noise, Standing

AUTO_KS = range(2, 21)
AUTO_LIMIT = 200
"""The K past which an automatic sweep is not widened."""


@dataclass(frozen=True)
class SweepResult:
    models: dict[int, Model]
    table: list[dict[str, Any]]
    """A row of JSON values for each K, in order; None stands for a score that is not defined."""
    solution: Solution
    """That of the best K."""
    best_k: int
    runners_up: list[int]
    elbow_k: int | None
    structure: str
    noise: float | None
    """The silhouette of matched noise at `best_k`."""
    measured: dict[int, Measured] = field(default_factory=dict)
    """For each K, with what the caller's collectors gathered."""

    @property
    def verdict(self) -> str:
        if max(self.models) == 1:
            return "Only K = 1 was tried, so there is no sign of clusters."
        return {
            "clear": f"The data has {self.best_k:,} clear clusters.",
            "weak": f"The data has weak structure, best described by {self.best_k:,} clusters.",
            "none": f"The data shows no clusters: even the best K, {self.best_k:,}, does no better than noise.",
        }[self.structure]


class _Scored(NamedTuple):
    solution: Solution
    measured: Measured
    statistics: ClusterStatistics


class _Sweeper:
    def __init__(self, problem: Problem, collectors: Sequence[Collector[Any]]) -> None:
        if not isinstance(problem.settings.init, str):
            raise OptionError(
                "Given centres suit one K only: in a sweep, --init takes 'auto', 'k-means++' or 'random'."
            )
        self.problem, self.even, self._collectors = problem, even_sample(problem), collectors
        self.fits: dict[int, _Scored] = {}
        self.silhouettes: dict[int, Silhouette] = {}
        self._names = (f"sweep-{number}" for number in count())

    def add(self, ks: Sequence[int]) -> None:
        """Fit and score more Ks. Any that comes out worse than a smaller K is fitted again, from that one's centres."""
        self._measure(solve(self.problem, ks, with_means=True))
        while better := self._worse_than_smaller():
            starts = {k: self._grow(fit.solution.centers, k) for k, fit in better.items()}
            self.problem.make_room(list(starts))
            refits = [refit(self.problem, centres) for centres in starts.values()]
            self._measure(dict(zip(starts, iterate(self.problem, refits, next(self._names), True), strict=True)))
            # Momentum can climb, and so can rounding at an inertia of nearly zero. The start itself cannot be worse.
            if stuck := {
                k: fit.solution._replace(centers=starts[k], trail=starts[k][None][:0], means=None)
                for k, fit in better.items()
                if self.fits[k].measured.inertia > fit.measured.inertia
            }:
                self._measure(stuck)
        if unscored := [k for k in self.fits if k not in self.silhouettes]:
            self.problem.context.observe(Progress("score"))
            found = SilhouetteSample(self.problem, self.even, [self.fits[k].statistics for k in unscored]).silhouettes()
            self.silhouettes.update(zip(unscored, found, strict=True))

    def _measure(self, solutions: Mapping[int, Solution]) -> None:
        means = {k: one.centers if one.means is None else one.means for k, one in solutions.items()}
        collector = StatisticsCollector.plan(self.problem, self.even, means)
        labellers = [Labeller.of(solution.centers, self.problem.space) for solution in solutions.values()]
        found = measure(self.problem, labellers, [collector, *self._collectors], next(self._names))
        for (k, solution), measured in zip(solutions.items(), found, strict=True):
            statistics = collector.conclude(measured.find(PartialStatistics), solution.centers)
            self.fits[k] = _Scored(solution, measured._replace(collected=measured.collected[1:]), statistics)
            self.silhouettes.pop(k, None)

    def _worse_than_smaller(self) -> dict[int, _Scored]:
        """Each K whose inertia is above that of a smaller K, with the best fit of those."""
        better, best = {}, self.fits[min(self.fits)]
        for k in sorted(self.fits):
            if self.fits[k].measured.inertia > best.measured.inertia:
                better[k] = best
            else:
                best = self.fits[k]
        return better

    def _grow(self, centres: Floats, k: int) -> Floats:
        """The same centres and more, drawn from the sample by their error, so that the inertia can only be lower."""
        sample, space = self.problem.sample(4 * k + 1024), self.problem.space
        waits = np.random.default_rng([self.problem.settings.seed, k]).standard_exponential(sample.size)
        order = np.argsort(-sample.nearest(space, centres)[1] * sample.weights_or_ones / waits, kind="stable")
        return np.vstack([centres, sample.points(space, np.resize(order, k - len(centres)))])

    def result(self) -> SweepResult:
        ks, factors = sorted(self.fits), self.problem.space.factors
        columns = {
            "inertia": [self.fits[k].measured.inertia for k in ks],
            "silhouette": [self.silhouettes[k].score for k in ks],
            "silhouette_error": [self.silhouettes[k].error for k in ks],
            "calinski_harabasz": [scores.calinski_harabasz(self.fits[k].statistics, factors) for k in ks],
            "davies_bouldin": [scores.davies_bouldin(self.fits[k].statistics, factors) for k in ks],
        }
        sharpness = choice.sharpness(ks, np.array(columns["inertia"]), self._inertia_of_one())
        # A K with an empty cluster only repeats a smaller one.
        if (is_full := np.array([self.fits[k].statistics.masses.all() for k in ks])).any():
            sharpness[~is_full] = np.nan
        standings = self._standings(choice.finalists(ks, np.array(columns["silhouette"]), sharpness))
        best, *others = choice.ranking(standings, dict(zip(ks, sharpness.tolist(), strict=True))) or ks[:1]
        verdict = standings[best][:2] if standings else ("none", None)
        table = [
            {"k": k, **{name: None if math.isnan(values[i]) else values[i] for name, values in columns.items()}}
            for i, k in enumerate(ks)
        ]
        return SweepResult({}, table, self.fits[best].solution, best, others[:2], choice.elbow(ks, sharpness), *verdict)

    def _inertia_of_one(self) -> float:
        statistics = self.fits[min(self.fits)].statistics
        if self.problem.space.cosine:
            return float(
                2 * statistics.masses.sum() * max(0, 1 - np.sqrt((scores.overall_mean(statistics) ** 2).sum()))
            )
        return float(statistics.errors.sum()) + scores.between_clusters(statistics, self.problem.space.factors)

    def _standings(self, ks: Sequence[int]) -> dict[int, Standing]:
        if not ks:
            return {}
        space, statistics = self.problem.space, self.fits[ks[0]].statistics
        sample = SilhouetteSample(self.problem, self.even, [statistics])
        origin = -sample.origin if space.cosine else None
        noise = Noise(sample.points, sample.draw(statistics), origin, self.problem.settings.seed, sample.threads)
        return noise.compare(
            {k: (self.silhouettes[k], scores.explained(self.fits[k].statistics, space.factors)) for k in ks}
        )

    def points_further(self, result: SweepResult) -> bool:
        """Whether the best K, or the best silhouette, lies in the last fifth of the range and beats noise."""
        edge = 0.8 * max(self.fits)
        if result.best_k > edge and result.structure != "none":
            return True
        peak = max(sorted(self.fits), key=lambda k: np.nan_to_num(self.silhouettes[k].score, nan=-1))
        return peak > edge and self._standings([peak])[peak].structure != "none"

    def conclude(self, result: SweepResult) -> SweepResult:
        warnings, known = self.problem.warnings, len(self.problem.warnings)
        models = {k: build_model(self.problem, *self.fits[k][:2]) for k in sorted(self.fits)}
        del warnings[known + 1 :]  # Every larger K lacks rows for the same reason.
        if unconverged := [str(k) for k, model in models.items() if not model.converged]:
            warnings.append(f"The iterations ran out before K = {', '.join(unconverged)} converged; raise --max-iter.")
        ends = {max(models): "larger", min(models): "smaller"}
        if len(models) > 2 and result.best_k > 2 and result.best_k in ends and result.structure != "none":
            warnings.append(f"The best K, {result.best_k}, ends the range: a {ends[result.best_k]} one may be better.")
        return replace(result, models=models, measured={k: self.fits[k].measured for k in models})


def first_auto_ks(rows: int) -> list[int]:
    return [k for k in AUTO_KS if k <= rows] or [1]


def run_sweep(problem: Problem, is_auto: bool = False, collectors: Sequence[Collector[Any]] = ()) -> SweepResult:
    """Sweep the problem's Ks. An automatic sweep goes half as far again for as long as the scores point to its end."""
    sweeper, limit = _Sweeper(problem, collectors), min(AUTO_LIMIT, problem.survey.rows)
    sweeper.add(first_auto_ks(limit) if is_auto else sorted(set(problem.ks)))
    while True:
        result, top = sweeper.result(), max(sweeper.fits)
        if not is_auto or top >= limit or not sweeper.points_further(result):
            return sweeper.conclude(result)
        sweeper.add(range(top + 1, min(limit, top * 3 // 2) + 1))
