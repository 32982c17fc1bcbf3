"""What a report is about, as plain arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkmeans.blocks.block import Block
from dkmeans.fit.labelling import Collector
from dkmeans.fit.measure import Measured
from dkmeans.fit.problem import Problem
from dkmeans.model import Floats, Model
from dkmeans.readers.source import Source
from dkmeans.reports.spreads import Spreads, SpreadsCollector, split_variance
from dkmeans.scoring import scores
from dkmeans.scoring.memory import silhouette_bytes
from dkmeans.scoring.sample import EXACT_ROWS, SilhouetteSample
from dkmeans.scoring.silhouette import UNDEFINED, Silhouette
from dkmeans.scoring.statistics import PartialStatistics, StatisticsCollector, even_sample, middle_of

CROWD = 40
"""More clusters than this cannot each be numbered in a chart."""
MANY = 1000
"""From this many clusters on, a report summarises them, and lists only a few."""
_DRAWN_ROWS, _DRAWN_VALUES, _LEAST_DRAWN = 5000, 2**21, 3
_PER_DRAWN_VALUE, _PER_CLUSTER, _PAGE_BYTES = 32, 40, 8 * 2**20
"""A summary's memory: a drawn row's copies; a cluster's error, in a few results at once; and the page itself."""
_PER_SPARSE_FEATURE = 400
"""Some five arrays of the ten directions among which the principal components are found."""
_WORK, _MOST_WORK = 6e9, 2.5e10
"""Operations on the silhouette: the sample shrinks to keep near the first, and past the second it is left out."""


@dataclass(frozen=True)
class Subject:
    model: Model
    masses: Floats
    errors: Floats
    """Each cluster's weight and inertia."""
    means: Floats
    """Of each cluster. Where they are many, the centres stand for them."""
    explained: float
    """The share of the variance that lies between the clusters."""
    mean: Floats
    variance: Floats
    between: Floats
    """Of each feature over all rows, in the input's units; and the part of that variance between the clusters."""
    silhouette: Silhouette
    origin: Floats
    points: Any
    """The rows to draw, in the fitted space about `origin`: `typical` even ones, then some of each small cluster.
    An array, or a SciPy CSR array if the rows are sparse."""
    typical: int
    labels: NDArray[np.int32]
    truth: NDArray[Any] | None
    truth_names: Sequence[str] | None

    @cached_property
    def ids(self) -> NDArray[np.int32]:
        return self.model.cluster_ids

    @cached_property
    def radii(self) -> Floats:
        """Each cluster's root mean square distance to its centre."""
        return np.sqrt(self.errors / np.where(self.masses > 0, self.masses, np.inf))

    @property
    def is_many(self) -> bool:
        return len(self.masses) >= MANY

    @property
    def is_sparse(self) -> bool:
        return not isinstance(self.points, np.ndarray)

    @property
    def rows(self) -> int:
        return int(self.model.sizes.sum())

    def class_name(self, value: float) -> str:
        return self.truth_names[int(value)] if self.truth_names else f"{value:.15g}"


def _most_drawn(width: int) -> int:
    return max(64, min(_DRAWN_ROWS, _DRAWN_VALUES // width))


def report_bytes(source: Source, k: int) -> int:
    """What a report on `k` clusters takes beside the passes."""
    projection = source.features * _PER_SPARSE_FEATURE * bool(source.sparsity)
    if k < MANY:
        return silhouette_bytes(source, [k]) + projection
    drawn = min(source.rows, _most_drawn(source.width)) * source.width
    return drawn * _PER_DRAWN_VALUE + k * _PER_CLUSTER + _PAGE_BYTES + projection


def _drawn_evenly(problem: Problem) -> Block:
    sample = problem.survey.sample
    count = min(sample.size, _most_drawn(problem.source.width))
    return sample.take(np.sort(np.random.default_rng(0).choice(sample.size, count, replace=False)))


def collector_for(problem: Problem, k: int) -> Collector[Any]:
    if k >= MANY:
        return SpreadsCollector(_drawn_evenly(problem).index)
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


def _weighted_variance(points: Any, shares: Floats) -> Floats:
    is_dense = isinstance(points, np.ndarray)
    squares = np.einsum("r,rf,rf->f", shares, points, points) if is_dense else shares @ points**2
    return np.asarray(np.maximum(0, squares - (shares @ points) ** 2))


def gather(problem: Problem, model: Model, measured: Measured) -> Subject:
    if len(model.centers) >= MANY:
        return _of_many(problem, model, measured.masses, measured.find(Spreads))
    return _of_few(problem, model, measured.find(PartialStatistics))


def _of_many(problem: Problem, model: Model, masses: Floats, spreads: Spreads) -> Subject:
    drawn, space = _drawn_evenly(problem), problem.space
    origin, variance = middle_of(drawn, space), problem.survey.variance
    points = drawn.scaled_points(space, origin)
    if drawn.weights is not None:
        variance = _weighted_variance(points, drawn.weights / drawn.total_weight) / space.factors**2
    mean, between, explained = split_variance(model, masses, spreads.errors)
    return Subject(
        model=model,
        masses=masses,
        errors=spreads.errors,
        means=model.centers,
        explained=explained,
        mean=mean,
        variance=variance,
        between=between,
        silhouette=UNDEFINED,
        origin=origin,
        points=points,
        typical=drawn.size,
        labels=spreads.labels,
        truth=drawn.truth,
        truth_names=problem.source.truth_names,
    )


def _of_few(problem: Problem, model: Model, collected: PartialStatistics) -> Subject:
    even, factors, k = even_sample(problem), problem.space.factors, len(model.centers)
    statistics = StatisticsCollector.plan(problem, even, {}).conclude(collected, model.centers)
    width = problem.source.width
    row_work = k * (width + 32)
    affordable = max(1000, int(_WORK / row_work))
    if affordable < even.size < problem.survey.weighted_rows:
        kept = np.sort(np.random.default_rng(0).choice(even.size, affordable, replace=False))
        even, statistics = even.take(kept), statistics._replace(even_labels=statistics.even_labels[kept])
    sample = SilhouetteSample(problem, even, [statistics])
    exact_rows = min(EXACT_ROWS, np.sqrt(2 * _WORK / width))
    draw, mean, variance = sample.draw(statistics), scores.overall_mean(statistics), problem.survey.variance
    if problem.source.weights is not None:
        weights = draw.weights / draw.chances
        shares = np.bincount(draw.which, weights / weights.sum(), sample.points.shape[0])
        variance = _weighted_variance(sample.points, np.asarray(shares, float)) / factors**2
    means, most = np.where(statistics.masses[:, None] > 0, statistics.means, model.centers), _most_drawn(width)
    drawn, typical = _to_draw(draw.labels, int((draw.which < even.size).sum()) or len(draw.which), most, k)
    which = draw.which[drawn]
    is_affordable = sample.points.shape[0] * row_work <= _MOST_WORK
    return Subject(
        model=model,
        masses=statistics.masses,
        errors=statistics.errors,
        means=means,
        explained=scores.explained(statistics, factors),
        mean=mean,
        variance=variance,
        between=np.average((means - mean) ** 2, axis=0, weights=statistics.masses),
        silhouette=sample.silhouettes(True, exact_rows)[0] if is_affordable else UNDEFINED,
        origin=sample.origin,
        points=sample.points[which],
        typical=typical,
        labels=draw.labels[drawn],
        truth=None if even.truth is None else np.append(even.truth, np.asarray(sample.extra.truth))[which],
        truth_names=problem.source.truth_names,
    )
