"""The sampled rows of one or more tallies as one array of points, and the silhouettes that they give."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkmeans.blocks.dense import Floats, labelled_distances
from dkmeans.fit.problem import Problem, Projection
from dkmeans.fit.sampling import Sample, join
from dkmeans.scoring.estimate import Draw, Moments, estimate_silhouette
from dkmeans.scoring.silhouette import UNDEFINED, Silhouette, row_silhouettes
from dkmeans.scoring.statistics import ClusterStatistics, middle_of, weights_of
from dkmeans.threads import default_threads, map_directly

EXACT_ROWS = 10_000


class SilhouetteSample:
    """`points` holds the even sample, then each row that only some tally's strata have."""

    def __init__(self, data: Problem, even: Sample, tallies: Sequence[ClusterStatistics]) -> None:
        self._data, self.even, self._tallies = data, even, tallies
        self.threads = data.plan.threads if data.passes.client is None else default_threads()
        strata = Sample.from_arrays(join([tally.strata.arrays() for tally in tallies]))
        firsts = np.unique(strata.index, return_index=True)[1]
        self.extra = strata.take(firsts[~np.isin(strata.index[firsts], even.index)])
        self.project = Projection(data.space, middle_of(even, data.space))
        self.points = np.empty((len(even.index) + len(self.extra.index), data.source.features))
        step = 1 + 2**18 // (data.source.features + 16)
        for rows, out in (even.rows, self.points), (self.extra.rows, self.points[len(even.index) :]):
            for first in range(0, len(rows), step):
                piece = rows[first : first + step]
                out[first : first + len(piece)] = self.project(piece)

    def draw(self, tally: ClusterStatistics) -> Draw:
        """The even sample and the tally's own strata, less the rows that have no label or no weight."""
        even, space = self.even, self._data.space
        unseen = np.flatnonzero(~np.isin(tally.strata.index, even.index, assume_unique=True, kind="sort"))
        samples = even, tally.strata.take(unseen)
        labels = tally.even_labels, tally.strata_labels[unseen]
        which = np.arange(len(even.index)), len(even.index) + np.searchsorted(self.extra.index, samples[1].index)
        squared = [
            labelled_distances(s.rows, None, own, tally.pivots, space).squared
            for s, own in zip(samples, labels, strict=True)
        ]
        columns: list[NDArray[Any]] = [
            np.concatenate(pair) for pair in (which, labels, [*map(weights_of, samples)], squared)
        ]
        counted = (columns[1] >= 0) & (columns[2] > 0)
        positions, clusters, weights, squares = (column[counted] for column in columns)
        with np.errstate(divide="ignore", invalid="ignore"):
            claims = np.fmax(weights / tally.refused[clusters, 0], weights * squares / tally.refused[clusters, 1])
        missed = (1 - len(even.index) / self._data.survey.weighty_rows) * (1 - np.minimum(claims, 1))
        return Draw(positions, clusters, weights, 1 - missed)

    def place(self, centres: Floats) -> Floats:
        """Centres or means among the points; unlike rows, they are not normalised."""
        return np.ascontiguousarray((centres - self.project.middle) * self._data.space.factors)

    def silhouettes(self, keep_values: bool = False, exact_rows: float = EXACT_ROWS) -> list[Silhouette]:
        """One for each tally: exact if the pool holds every row and they are few, and otherwise estimated."""
        defined = [i for i, tally in enumerate(self._tallies) if np.count_nonzero(tally.masses) > 1]
        tallies = [self._tallies[i] for i in defined]
        if tallies and tallies[0].counts.sum() <= exact_rows and len(self.even.index) == self._data.survey.weighty_rows:
            found = self._exact(tallies)
        else:
            found = map_directly(partial(self._estimate, keep_values), tallies, self.threads)
        by_position = dict(zip(defined, found, strict=True))
        return [by_position.get(i, UNDEFINED) for i in range(len(self._tallies))]

    def _exact(self, tallies: Sequence[ClusterStatistics]) -> list[Silhouette]:
        counted = (tallies[0].even_labels >= 0) & (weights_of(self.even) > 0)
        points, weights = self.points if counted.all() else self.points[counted], weights_of(self.even)[counted]
        labellings = np.array([tally.even_labels[counted] for tally in tallies])
        pieces = np.array_split(np.arange(len(points)), 1 + len(points) // 1024)
        values = np.hstack(map_directly(partial(row_silhouettes, points, weights, labellings), pieces, self.threads))
        return [
            Silhouette(float(np.average(row, weights=weights)), 0.0, row, labels, weights)
            for row, labels in zip(values, labellings, strict=True)
        ]

    def _estimate(self, keep_values: bool, tally: ClusterStatistics) -> Silhouette:
        threads = self.threads if len(self._tallies) == 1 else 1
        masses, means = np.where(tally.masses > 0, tally.masses, 1), self.place(tally.means)
        variances = np.maximum(0, tally.errors / masses - ((means - self.place(tally.pivots)) ** 2).sum(axis=1))
        moments = Moments(tally.masses, means, variances, tally.distances / masses)
        found = estimate_silhouette(self.points, self.draw(tally), moments, self._data.settings.seed, threads)
        return found if keep_values else UNDEFINED._replace(score=found.score, error=found.error)
