"""The rows from which silhouettes are computed, for one clustering or for several of the same input."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from dkmeans.blocks.block import Block, join
from dkmeans.blocks.pairs import pairs_of
from dkmeans.fit.problem import Problem
from dkmeans.model import Floats
from dkmeans.scoring.estimate import ClusterMoments, WeightedSample, estimate_silhouette
from dkmeans.scoring.memory import THREADS_UNDER_A_CAP
from dkmeans.scoring.silhouette import UNDEFINED, Silhouette, row_silhouettes
from dkmeans.scoring.statistics import ClusterStatistics, middle_of
from dkmeans.threads import default_threads, map_directly

EXACT_ROWS = 10_000
"""Up to this many rows, all pairs are measured."""


class SilhouetteSample:
    """`points` holds the even sample, then the `extra` rows that only some clustering's strata have.

    They are in the fitted space, about `origin`: a dense array, or a SciPy CSR array for sparse rows.
    """

    def __init__(self, problem: Problem, even: Block, clusterings: Sequence[ClusterStatistics]) -> None:
        self._problem, self.even, self._clusterings = problem, even, clusterings
        self.threads = problem.plan.threads if problem.passes.client is None else default_threads()
        if problem.context.memory is not None:
            self.threads = min(self.threads, THREADS_UNDER_A_CAP)
        strata = join([statistics.strata for statistics in clusterings])
        firsts = np.unique(strata.index, return_index=True)[1]
        self.extra = strata.take(firsts[~np.isin(strata.index[firsts], even.index)])
        self.origin = middle_of(even, problem.space)
        self.points = (join([even, self.extra]) if self.extra.size else even).scaled_points(problem.space, self.origin)

    def draw(self, statistics: ClusterStatistics) -> WeightedSample:
        """The even sample and the clustering's own strata, less the rows that have no label or no weight."""
        even, space = self.even, self._problem.space
        unseen = np.flatnonzero(~np.isin(statistics.strata.index, even.index, assume_unique=True, kind="sort"))
        samples = even, statistics.strata.take(unseen)
        labels = statistics.even_labels, statistics.strata_labels[unseen]
        which = np.arange(even.size), even.size + np.searchsorted(self.extra.index, samples[1].index)
        pivots = even.hold_centres(statistics.pivots)
        squared = [rows.distances(space, pivots, own).squared for rows, own in zip(samples, labels, strict=True)]
        pairs: Any = which, labels, [rows.weights_or_ones for rows in samples], squared
        columns = [np.concatenate(pair) for pair in pairs]
        counted = (columns[1] >= 0) & (columns[2] > 0)
        positions, clusters, weights, squares = (column[counted] for column in columns)
        with np.errstate(divide="ignore", invalid="ignore"):
            claims = np.fmax(
                weights / statistics.refused[clusters, 0], weights * squares / statistics.refused[clusters, 1]
            )
        missed = (1 - even.size / self._problem.survey.weighted_rows) * (1 - np.minimum(claims, 1))
        return WeightedSample(positions, clusters, weights, 1 - missed)

    def place(self, centres: Floats) -> Floats:
        """Points, centres or means, in the terms of `points`."""
        return np.ascontiguousarray((centres - self.origin) * self._problem.space.factors)

    def silhouettes(self, keep_values: bool = False, exact_rows: float = EXACT_ROWS) -> list[Silhouette]:
        """One for each clustering: exact if the sample holds every row and they are few, and otherwise estimated."""
        defined = [i for i, statistics in enumerate(self._clusterings) if np.count_nonzero(statistics.masses) > 1]
        clusterings = [self._clusterings[i] for i in defined]
        if (
            clusterings
            and clusterings[0].counts.sum() <= exact_rows
            and self.even.size == self._problem.survey.weighted_rows
        ):
            found = self._exact(clusterings)
        else:
            found = map_directly(partial(self._estimate, keep_values), clusterings, self.threads)
        by_position = dict(zip(defined, found, strict=True))
        return [by_position.get(i, UNDEFINED) for i in range(len(self._clusterings))]

    def _exact(self, clusterings: Sequence[ClusterStatistics]) -> list[Silhouette]:
        counted = (clusterings[0].even_labels >= 0) & (self.even.weights_or_ones > 0)
        points, weights = self.points if counted.all() else self.points[counted], self.even.weights_or_ones[counted]
        labellings = np.array([statistics.even_labels[counted] for statistics in clusterings])
        pieces = np.array_split(np.arange(len(weights)), 1 + len(weights) // 1024)
        values = np.hstack(
            map_directly(partial(row_silhouettes, pairs_of(points), weights, labellings), pieces, self.threads)
        )
        return [
            Silhouette(float(np.average(row, weights=weights)), 0.0, row, labels, weights)
            for row, labels in zip(values, labellings, strict=True)
        ]

    def _estimate(self, keep_values: bool, statistics: ClusterStatistics) -> Silhouette:
        threads = self.threads if len(self._clusterings) == 1 else 1
        masses, means = np.where(statistics.masses > 0, statistics.masses, 1), self.place(statistics.means)
        variances = np.maximum(
            0, statistics.errors / masses - ((means - self.place(statistics.pivots)) ** 2).sum(axis=1)
        )
        moments = ClusterMoments(statistics.masses, means, variances, statistics.distances / masses)
        found = estimate_silhouette(self.points, self.draw(statistics), moments, self._problem.settings.seed, threads)
        return found if keep_values else UNDEFINED._replace(score=found.score, error=found.error)
