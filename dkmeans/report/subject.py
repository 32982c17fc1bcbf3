"""What a report is about, as plain arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkmeans.fit.problem import Problem
from dkmeans.model import Floats, Model
from dkmeans.scoring import scores
from dkmeans.scoring.sample import EXACT_ROWS, SilhouetteSample
from dkmeans.scoring.silhouette import UNDEFINED, Silhouette
from dkmeans.scoring.statistics import PartialStatistics, StatisticsCollector, even_sample

CROWD = 40
"""More clusters than this cannot each be numbered in a chart."""
_DRAWN_ROWS, _DRAWN_VALUES, _LEAST_DRAWN = 5000, 2**21, 3
_WORK, _MOST_WORK = 6e9, 2.5e10
"""Operations on the silhouette: the sample shrinks to keep near the first, and past the second it is left out."""


@dataclass(frozen=True)
class Subject:
    model: Model
    masses: Floats
    errors: Floats
    means: Floats
    """Each cluster's weight, inertia and mean."""
    explained: float
    """The share of the variance that lies between the clusters."""
    mean: Floats
    variance: Floats
    """Of each feature over all rows, in the input's units."""
    silhouette: Silhouette
    origin: Floats
    points: Floats
    """The rows to draw, in the fitted space about `origin`: `typical` even ones, then some of each small cluster."""
    typical: int
    labels: NDArray[np.int32]
    truth: NDArray[Any] | None
    truth_names: Sequence[str] | None

    @cached_property
    def ids(self) -> list[int]:
        return list(map(int, self.model.cluster_ids))

    @property
    def rows(self) -> int:
        return int(self.model.sizes.sum())

    def feature(self, position: int) -> str:
        names = self.model.feature_names
        return names[position] if names else f"Feature {position + 1}"

    def class_name(self, value: float) -> str:
        return self.truth_names[int(value)] if self.truth_names else f"{value:.15g}"


def collector_for(problem: Problem) -> StatisticsCollector:
    return StatisticsCollector.plan(problem, even_sample(problem), {})


def _to_draw(labels: NDArray[np.int32], even: int, most: int, k: int) -> tuple[NDArray[np.intp], int]:
    """Some of the first `even` rows, then enough others to show every cluster; and how many the former are."""
    order = np.random.default_rng(0).permutation(len(labels))
    typical = order[order < even][:most]
    lacking = (_LEAST_DRAWN - np.bincount(labels[typical], minlength=k)) * (k <= most // _LEAST_DRAWN)
    others = order[~np.isin(order, typical)]
    others = others[np.argsort(labels[others], kind="stable")]
    ranks = np.arange(len(others)) - np.searchsorted(labels[others], labels[others])
    return np.concatenate([typical, others[ranks < lacking[labels[others]]]]), len(typical)


def gather(problem: Problem, model: Model, collected: PartialStatistics) -> Subject:
    even, factors, k = even_sample(problem), problem.space.factors, len(model.centers)
    statistics = StatisticsCollector.plan(problem, even, {}).conclude(collected, model.centers)
    row_work = k * (len(factors) + 32)
    affordable = max(1000, int(_WORK / row_work))
    if affordable < even.size < problem.survey.weighted_rows:
        kept = np.sort(np.random.default_rng(0).choice(even.size, affordable, replace=False))
        even, statistics = even.take(kept), statistics._replace(even_labels=statistics.even_labels[kept])
    sample = SilhouetteSample(problem, even, [statistics])
    exact_rows = min(EXACT_ROWS, np.sqrt(2 * _WORK / len(factors)))
    draw, mean, variance = sample.draw(statistics), scores.overall_mean(statistics), problem.survey.variance
    if problem.source.weights is not None:
        weights = draw.weights / draw.chances
        shares = np.bincount(draw.which, weights / weights.sum(), len(sample.points))
        offset = shares @ sample.points
        variance = np.maximum(0, np.einsum("r,rf,rf->f", shares, sample.points, sample.points) - offset**2) / factors**2
    most = max(64, min(_DRAWN_ROWS, _DRAWN_VALUES // len(factors)))
    drawn, typical = _to_draw(draw.labels, int((draw.which < even.size).sum()) or len(draw.which), most, k)
    which = draw.which[drawn]
    return Subject(
        model=model,
        masses=statistics.masses,
        errors=statistics.errors,
        means=np.where(statistics.masses[:, None] > 0, statistics.means, model.centers),
        explained=scores.explained(statistics, factors),
        mean=mean,
        variance=variance,
        silhouette=sample.silhouettes(True, exact_rows)[0]
        if len(sample.points) * row_work <= _MOST_WORK
        else UNDEFINED,
        origin=sample.origin,
        points=sample.points[which],
        typical=typical,
        labels=draw.labels[drawn],
        truth=None if even.truth is None else np.append(even.truth, np.asarray(sample.extra.truth))[which],
        truth_names=problem.source.truth_names,
    )
