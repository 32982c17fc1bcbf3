"""An estimate of the silhouette of many rows, from each cluster's exact moments and a sample.

The moments give a guess of any row's mean distance to any cluster, and so of its silhouette, with no pairs of rows.
The guesses are averaged over the whole sample. What they miss is small and nearly constant, so a few rounds of true
distances between a few hundred rows measure it. Neither step assumes that the guess is good: a poor one costs
rounds, and widens the error bar.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkmeans.algorithms.points import Floats
from dkmeans.algorithms.silhouette import Silhouette, coefficients
from dkmeans.kernels.pairs import distance_moments, distances

Indices = NDArray[np.intp]

_NEIGHBOURS = 4
"""Other clusters, the nearest by the guess, to which a row's true mean distance is measured."""
_ROUNDS = 12
_EFFORTS = (1, 2, 6, 24)
"""The rounds are done again with so many times the partners, until their error is small `_ENOUGH` or their
number of operations would pass `_MOST_WORK`."""
_ENOUGH, _MOST_WORK = 0.0007, 4e9
_COVERAGE = 2.58


class Moments(NamedTuple):
    """Of each cluster, over all its rows, in the fitted space."""

    masses: Floats
    means: Floats
    variances: Floats
    """The mean squared distance to the mean."""
    radii: Floats
    """The mean distance to the mean."""


class Draw(NamedTuple):
    """A sample that holds rows of every cluster, as positions in an array of points."""

    which: Indices
    labels: NDArray[np.int32]
    weights: Floats
    chances: Floats
    """The probability that each row had of being drawn."""


class _Estimator:
    def __init__(self, points: Floats, draw: Draw, moments: Moments, seed: int) -> None:
        order = np.argsort(draw.labels.astype(np.min_scalar_type(len(moments.masses))), kind="stable")
        self.which, self.labels, self.weights, self.chances = (column[order] for column in draw)
        self.points, self.moments, self.random = points, moments, np.random.default_rng(seed)
        self.shares = moments.masses / moments.masses.sum()
        self.parts = self._within_clusters(self.weights / self.chances)
        self.guesses, to_own = self._guess()
        # Far rows decide a cluster's variance, so as partners they are picked more often and count for less.
        far = self._within_clusters(self.parts * (to_own**2 + np.finfo(float).smallest_normal ** 0.5))
        self.partner_odds = (self.parts + far) / 2

    def _within_clusters(self, values: Floats) -> Floats:
        return values / np.bincount(self.labels, values)[self.labels]

    def _guessed_distances(self, rows: Indices) -> Iterator[tuple[Floats, Floats]]:
        """For a piece of `rows` at a time: the guess for its own cluster, and a table of those for the others."""
        step = max(32, (1 << 17) // len(self.shares))
        for first in range(0, len(rows), step):
            piece = rows[first : first + step]
            table = distances(self.points, self.which[piece], self.moments.means, self.moments.radii**2)
            homes = self.labels[piece], np.arange(len(piece))
            own, table[homes] = table[homes], np.inf
            yield own, table

    def _coefficients(self, rows: Indices, own: Floats, nearest: Floats) -> Floats:
        return coefficients(own, nearest, self.weights[rows], self.moments.masses[self.labels[rows]])

    def _guess(self) -> tuple[Floats, Floats]:
        rows = np.arange(len(self.labels))
        own, nearest = np.hstack([(own, others.min(axis=0)) for own, others in self._guessed_distances(rows)])
        return self._coefficients(rows, own, nearest), own

    def _pick(self, odds: Floats, counts: Indices) -> Indices:
        """Rounds by rows: `counts[c]` picks from each cluster c, in order. `odds` add up to one in each cluster."""
        clusters = np.repeat(np.arange(len(counts)), counts)
        ranks = np.arange(len(clusters)) - (counts.cumsum() - counts)[clusters]
        places = clusters + (ranks + self.random.random((_ROUNDS, len(ranks)))) / counts[clusters]
        edges = np.searchsorted(self.labels, np.arange(len(counts) + 1, dtype=self.labels.dtype))
        return np.searchsorted(odds.cumsum(), places).clip(edges[clusters], edges[clusters + 1] - 1)

    def _candidates(self, rows: Indices) -> tuple[Indices, Floats]:
        """For each row, its own cluster and then its neighbours, with the guess of the mean distance to each."""
        count = min(_NEIGHBOURS, len(self.shares) - 1)
        clusters, guesses = [], []
        for own, others in self._guessed_distances(rows):
            clusters.append(np.argpartition(others.T, count - 1)[:, :count].copy())
            guesses.append(np.column_stack([own, np.take_along_axis(others.T, clusters[-1], 1)]))
        return np.column_stack([self.labels[rows], np.vstack(clusters)]), np.vstack(guesses)

    def _mean_distances(self, rows: Indices, clusters: Indices, guesses: Floats, counts: Indices) -> Floats:
        """From each of rounds by rows to its candidates, measured against partners picked anew for each round."""
        partners = self._pick(self.partner_odds, counts).ravel()
        weights = self.parts[partners] / self.partner_odds[partners] / counts[self.labels[partners]]
        ends = counts.cumsum()[clusters] + np.repeat(np.arange(_ROUNDS) * counts.sum(), rows.shape[1])[:, None]
        sums = np.empty((3, clusters.size))
        which = np.repeat(self.which[rows], clusters.shape[1])
        spans = (ends - counts[clusters]).ravel(), ends.ravel()
        distance_moments(self.points, which, *spans, self.which[partners], weights, sums)
        mass, first, second = sums.reshape(3, *clusters.shape)
        mass[:, 0] += self.weights[rows.ravel()] / self.moments.masses[clusters[:, 0]]
        # The mean squared distance is known exactly. Where the partners overstate it, they overstate the mean
        # distance too, by the slope of the square root; less so in a cluster whose variance lies in a long tail.
        radii, variances = self.moments.radii[clusters] ** 2, self.moments.variances[clusters]
        squared = guesses**2 - radii + variances
        slopes = np.divide(
            np.minimum(1, 2 * guesses**2 / squared) / 2, np.sqrt(squared), where=squared > 0, out=0 * mass
        )
        return np.maximum(0, guesses + (first - mass * guesses) - slopes * (second - mass * squared))

    def _misses(self, counts: Indices, partners: Indices) -> tuple[Floats, float]:
        """Rounds by clusters: how far the silhouettes exceed the guesses. Also a bound on the bias of their mean.

        The least of several noisy distances is too small, and the one that other partners find least is too large.
        """
        rows = self._pick(self.parts, counts)
        candidates = self._candidates(rows.ravel())
        one, two = (self._mean_distances(rows, *candidates, partners) for _ in range(2))
        both, each = (one + two) / 2, np.arange(rows.size)
        crossed = (one[each, 1 + two[:, 1:].argmin(axis=1)] + two[each, 1 + one[:, 1:].argmin(axis=1)]) / 2

        def misses(nearest: Floats) -> Floats:
            values = self._coefficients(rows.ravel(), both[:, 0], nearest).reshape(rows.shape)
            return np.add.reduceat(values - self.guesses[rows], counts.cumsum() - counts, axis=1) / counts

        low, high = misses(both[:, 1:].min(axis=1)), misses(crossed)
        return (low + high) / 2, float(((high - low) * self.shares).sum() / (2 * _ROUNDS))

    def run(self) -> Silhouette:
        for effort in _EFFORTS:
            counts = np.ceil(128 * min(effort, 6) * self.shares).astype(np.intp).clip(1)
            partners = effort * np.maximum(16, 128 * self.shares).astype(np.intp)
            pairs = 2 * _ROUNDS * counts.sum() * np.sort(partners)[-1 - _NEIGHBOURS :].sum()
            if effort == 1 or pairs * self.points.shape[1] <= _MOST_WORK:
                misses, bias = self._misses(counts, partners)
                variance = (misses * self.shares).sum(axis=1).var(ddof=1) / _ROUNDS
            if np.sqrt(variance) + bias / _COVERAGE <= _ENOUGH:
                break
        weights = self.parts * self.shares[self.labels]
        deviations = self.guesses - np.bincount(self.labels, self.parts * self.guesses)[self.labels]
        variance += ((1 - self.chances) * (weights * deviations) ** 2).sum()
        values = self.guesses + misses.mean(axis=0)[self.labels]
        score = float((weights * values).sum().clip(-1, 1))
        return Silhouette(score, bias + _COVERAGE * float(np.sqrt(variance)), values.clip(-1, 1), self.labels, weights)


def estimate_silhouette(points: Floats, draw: Draw, moments: Moments, seed: int) -> Silhouette:
    """Two clusters or more have weight, and so has every drawn row."""
    used = np.flatnonzero(moments.masses > 0).astype(np.int32)
    draw = draw._replace(labels=(np.cumsum(moments.masses > 0, dtype=np.int32) - 1)[draw.labels])
    with np.errstate(invalid="ignore"):
        found = _Estimator(points, draw, Moments(*(column[used] for column in moments)), seed).run()
    return found._replace(labels=used[found.labels])
