"""A sweep: fit many Ks on shared reads, score them, and choose one."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from dkmeans.blocks.dense import Floats, to_points
from dkmeans.errors import OptionError
from dkmeans.fit.driver import Solution, build_model, finish, solve
from dkmeans.fit.measure import Measured, measure
from dkmeans.fit.problem import Problem
from dkmeans.kernels.dense.pairs import distances
from dkmeans.model import Model
from dkmeans.scoring import choice, scores
from dkmeans.scoring.sample import SilhouetteSample
from dkmeans.scoring.silhouette import Silhouette
from dkmeans.scoring.statistics import ClusterStatistics, StatisticsProbe, even_sample, weights_of
from dkmeans.scoring.structure import Noise, Standing

AUTO_KS = range(2, 21)
AUTO_LIMIT = 200
"""The K past which an automatic sweep is not widened."""


@dataclass(frozen=True)
class SweepResult:
    models: dict[int, Model]
    table: list[dict[str, Any]]
    """A row of JSON values for each K, in order; None stands for a score that is not defined."""
    best_k: int
    runners_up: list[int]
    elbow_k: int | None
    structure: str
    noise: float | None
    """The silhouette of matched noise at `best_k`."""

    @property
    def verdict(self) -> str:
        if max(self.models) == 1:
            return "Only K = 1 was tried, so there is no sign of clusters."
        return {
            "clear": f"The data has {self.best_k:,} clear clusters.",
            "weak": f"The data has weak structure, best described by {self.best_k:,} clusters.",
            "none": f"The data shows no clusters: even the best K, {self.best_k:,}, does no better than noise.",
        }[self.structure]


class _Fit(NamedTuple):
    solution: Solution
    measured: Measured
    tally: ClusterStatistics


class _Sweeper:
    def __init__(self, data: Problem) -> None:
        if not isinstance(data.settings.init, str):
            raise OptionError(
                'Given centres suit one K only: in a sweep, init must be "auto", "k-means++" or "random".'
            )
        self.data, self.even = data, even_sample(data)
        self.fits: dict[int, _Fit] = {}
        self.silhouettes: dict[int, Silhouette] = {}
        self._names = (f"sweep-{number}" for number in count())

    def add(self, ks: Sequence[int]) -> None:
        self._measure(solve(self.data, ks, with_means=True))
        while donors := self._offenders():
            starts = {k: self._grow(self.fits[donor].solution.centers, k) for k, donor in donors.items()}
            ceilings = {k: self.fits[donor] for k, donor in donors.items()}
            self._measure(finish(self.data, starts, next(self._names), with_means=True))
            # Lloyd never climbs, but at an inertia of nearly zero its rounding can. The start itself cannot be worse.
            stuck = [k for k, donor in ceilings.items() if self.fits[k].measured.inertia > donor.measured.inertia]
            if stuck:
                self._measure(
                    {
                        k: replace(ceilings[k].solution, centers=starts[k], trail=starts[k][None][:0], means=None)
                        for k in stuck
                    }
                )
        if unscored := [k for k in self.fits if k not in self.silhouettes]:
            found = SilhouetteSample(self.data, self.even, [self.fits[k].tally for k in unscored]).silhouettes()
            self.silhouettes.update(zip(unscored, found, strict=True))

    def _measure(self, solutions: Mapping[int, Solution]) -> None:
        centres = {k: solution.centers for k, solution in solutions.items()}
        means = {k: one.centers if one.means is None else one.means for k, one in solutions.items()}
        probe = StatisticsProbe.plan(self.data, self.even, means)
        for k, measured in zip(
            centres, measure(self.data, list(centres.values()), [probe], next(self._names)), strict=True
        ):
            self.fits[k] = _Fit(
                solutions[k], replace(measured, probed=[]), probe.conclude(measured.probed[0], centres[k])
            )
            self.silhouettes.pop(k, None)

    def _offenders(self) -> dict[int, int]:
        """Each K whose inertia is above that of a smaller K, with the best of those."""
        donors, best = {}, min(self.fits)
        for k in sorted(self.fits):
            if self.fits[k].measured.inertia > self.fits[best].measured.inertia:
                donors[k] = best
            else:
                best = k
        return donors

    def _grow(self, centres: Floats, k: int) -> Floats:
        """The same centres and more, drawn from the sample by their error, so that the inertia can only be lower."""
        sample, space = self.data.sample(4 * k + 1024), self.data.space
        points = to_points(sample.rows, space)
        scaled, targets, errors = (points - centres[0]) * space.factors, (centres - centres[0]) * space.factors, []
        for some in np.array_split(np.arange(len(points)), 1 + len(points) // 256):
            errors.append(
                distances(np.ascontiguousarray(scaled), some, targets, np.zeros(len(targets))).min(axis=0) ** 2
            )
        waits = np.random.default_rng([self.data.settings.seed, k]).standard_exponential(len(points))
        order = np.argsort(-np.concatenate(errors) * weights_of(sample) / waits, kind="stable")
        return np.vstack([centres, points[np.resize(order, k - len(centres))]])

    def result(self) -> SweepResult:
        ks, factors = sorted(self.fits), self.data.space.factors
        columns = {
            "inertia": [self.fits[k].measured.inertia for k in ks],
            "silhouette": [self.silhouettes[k].score for k in ks],
            "silhouette_error": [self.silhouettes[k].error for k in ks],
            "calinski_harabasz": [scores.calinski_harabasz(self.fits[k].tally, factors) for k in ks],
            "davies_bouldin": [scores.davies_bouldin(self.fits[k].tally, factors) for k in ks],
        }
        sharpness = choice.sharpness(ks, np.array(columns["inertia"]), self._inertia_of_one())
        # A K with an empty cluster only repeats a smaller one.
        if (is_full := np.array([self.fits[k].tally.masses.all() for k in ks])).any():
            sharpness[~is_full] = np.nan
        standings = self._standings(choice.finalists(ks, np.array(columns["silhouette"]), sharpness))
        best, *others = choice.ranking(standings, dict(zip(ks, sharpness.tolist(), strict=True))) or ks[:1]
        verdict = standings[best][:2] if standings else ("none", None)
        table = [
            {"k": k, **{name: None if math.isnan(values[i]) else values[i] for name, values in columns.items()}}
            for i, k in enumerate(ks)
        ]
        return SweepResult({}, table, best, others[:2], choice.elbow(ks, sharpness), *verdict)

    def _inertia_of_one(self) -> float:
        tally = self.fits[min(self.fits)].tally
        if self.data.space.cosine:
            return float(2 * tally.masses.sum() * max(0, 1 - np.sqrt((scores.overall_mean(tally) ** 2).sum())))
        return float(tally.errors.sum()) + scores.between_clusters(tally, self.data.space.factors)

    def _standings(self, ks: Sequence[int]) -> dict[int, Standing]:
        if not ks:
            return {}
        space, tally = self.data.space, self.fits[ks[0]].tally
        pool = SilhouetteSample(self.data, self.even, [tally])
        origin = -pool.project.middle if space.cosine else None
        noise = Noise(pool.points, pool.draw(tally), origin, self.data.settings.seed, pool.threads)
        return noise.compare(
            {k: (self.silhouettes[k], scores.explained(self.fits[k].tally, space.factors)) for k in ks}
        )

    def points_further(self, result: SweepResult) -> bool:
        """Whether the best K, or the best silhouette, lies in the last fifth of the range and beats noise."""
        edge = 0.8 * max(self.fits)
        if result.best_k > edge and result.structure != "none":
            return True
        peak = max(sorted(self.fits), key=lambda k: np.nan_to_num(self.silhouettes[k].score, nan=-1))
        return peak > edge and self._standings([peak])[peak].structure != "none"

    def conclude(self, result: SweepResult) -> SweepResult:
        warnings, known = self.data.warnings, len(self.data.warnings)
        models = {k: build_model(self.data, *self.fits[k][:2]) for k in sorted(self.fits)}
        del warnings[known + 1 :]  # Every larger K lacks rows for the same reason.
        if unconverged := [str(k) for k, model in models.items() if not model.converged]:
            warnings.append(f"The iterations ran out before K = {', '.join(unconverged)} converged; raise max_iter.")
        ends = {max(models): "larger", min(models): "smaller"}
        if len(models) > 2 and result.best_k > 2 and result.best_k in ends and result.structure != "none":
            warnings.append(f"The best K, {result.best_k}, ends the range: a {ends[result.best_k]} one may be better.")
        return replace(result, models=models)


def run_sweep(data: Problem, ks: Sequence[int]) -> SweepResult:
    sweeper = _Sweeper(data)
    sweeper.add(sorted({int(k) for k in ks}))
    return sweeper.conclude(sweeper.result())


def first_auto_ks(rows: int) -> list[int]:
    return [k for k in AUTO_KS if k <= rows] or [1]


def auto_sweep(data: Problem) -> SweepResult:
    """Sweep `AUTO_KS`, and then half as far again for as long as the scores point to the end of the range."""
    sweeper, limit = _Sweeper(data), min(AUTO_LIMIT, data.survey.rows)
    sweeper.add(first_auto_ks(limit))
    while True:
        result, top = sweeper.result(), max(sweeper.fits)
        if top >= limit or not sweeper.points_further(result):
            return sweeper.conclude(result)
        sweeper.add(range(top + 1, min(limit, top * 3 // 2) + 1))
