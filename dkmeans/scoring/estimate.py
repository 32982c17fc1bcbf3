"""An estimate of the silhouette of many rows, from each cluster's exact moments and a sample.

The moments give a guess of any row's mean distance to any cluster, and so of its silhouette, with no pairs of rows.
The guesses are averaged over the whole sample. What they miss is small and nearly constant, so a few rounds of true
distances between a few hundred rows measure it. Neither step assumes that the guess is good: a poor one costs
rounds, and widens the error bar.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from dkmeans.blocks.block import MOST_UNSHARDED
from dkmeans.blocks.centres import Centres
from dkmeans.blocks.dense import as_block
from dkmeans.blocks.pairs import pairs_of
from dkmeans.kernels.space import as_padded
from dkmeans.model import Floats, Space
from dkmeans.scoring.silhouette import Silhouette, coefficients
from dkmeans.threads import map_directly

Indices = NDArray[np.intp]
T = TypeVar("T")

_NEIGHBOURS = 4
"""Other clusters, the nearest by the guess, to which a row's true mean distance is measured."""
_ROUNDS = 12
"""Independent repeats, whose spread gives the error bar."""
_EFFORTS = (1, 2, 6, 24)
"""The rounds are done again with so many times the partners, until their standard error is `_SMALL_ERROR` or
their number of operations would pass `_MOST_WORK`."""
_SMALL_ERROR, _MOST_WORK = 0.0007, 2e9
_COVERAGE = 2.58
"""Standard deviations in half of a normal 99% interval."""


class ClusterMoments(NamedTuple):
    """Of each cluster, over all its rows, in the fitted space."""

    masses: Floats
    means: Floats
    variances: Floats
    """The mean squared distance to the mean."""
    radii: Floats
    """The mean distance to the mean."""


class WeightedSample(NamedTuple):
    """A sample that holds rows of every cluster, as positions in an array of points."""

    which: Indices
    labels: NDArray[np.int32]
    weights: Floats
    chances: Floats
    """The probability that each row had of being drawn."""


class _Misses(NamedTuple):
    """How far true silhouettes exceed their guesses."""

    mean: float
    variance: float
    bias: float
    """Of that mean."""
    reuse: float
    """Partners picked for each row's worth of sample. By that factor, the sample's own noise exceeds the rounds'."""
    by_cluster: Floats


class _Estimator:
    def __init__(self, points: Any, draw: WeightedSample, moments: ClusterMoments, seed: int, threads: int) -> None:
        order = np.argsort(draw.labels.astype(np.min_scalar_type(len(moments.masses))), kind="stable")
        self.which, self.labels = draw.which[order], draw.labels[order]
        self.weights, self.chances = draw.weights[order], draw.chances[order]
        self.points, self.moments, self.random = points, moments, np.random.default_rng(seed)
        self.pairs, self.threads = pairs_of(points), threads
        self._to_means = self.pairs.distances_to(moments.means, moments.radii**2)
        self.shares = moments.masses / moments.masses.sum()
        self.parts = self._within_clusters(self.weights / self.chances)
        self.guesses, to_own = self._guess()
        # Far rows decide a cluster's variance, so as partners they are picked more often and count for less.
        far = self._within_clusters(self.parts * (to_own**2 + (moments.radii == 0)[self.labels]))
        self.partner_odds = (self.parts + far) / 2

    def _within_clusters(self, values: Floats) -> Floats:
        return values / np.bincount(self.labels, values)[self.labels]

    def _from_guesses(self, rows: Indices, use: Callable[[Floats, Floats], T]) -> list[T]:
        """Piece by piece, `use` gets each row's guess for its own cluster, and a table of those for the others."""

        def visit(piece: Indices) -> T:
            table = self._to_means(self.which[piece])
            homes = self.labels[piece], np.arange(len(piece))
            own, table[homes] = table[homes], np.inf
            return use(own, table)

        step = 32 * max(1, 4096 // len(self.shares))  # Rows whose table takes about 1 MB.
        return map_directly(visit, np.split(rows, range(step, len(rows), step)), self.threads)

    def _coefficients(self, rows: Indices, own: Floats, nearest: Floats) -> Floats:
        return coefficients(own, nearest, self.weights[rows], self.moments.masses[self.labels[rows]])

    def _guess(self) -> tuple[Floats, Floats]:
        rows = np.arange(len(self.labels))
        if len(self.shares) > MOST_UNSHARDED and isinstance(self.points, np.ndarray):
            own, nearest = self._screened_guesses(rows)
        else:
            own, nearest = np.hstack(self._from_guesses(rows, lambda own, others: (own, others.min(axis=0))))
        return self._coefficients(rows, own, nearest), own

    def _screened_guesses(self, rows: Indices) -> Floats:
        """Each row's guess for its own cluster, and the least of the others, without a table of all.

        A guess is the distance to a mean that is lifted by its radius into one more dimension, where the rows are at 0.
        """
        lifted = np.column_stack([self.moments.means, self.moments.radii])
        space, centres = Space.plain(lifted.shape[1]), Centres(as_padded(lifted))

        def visit(piece: Indices) -> Floats:
            points, homes = np.pad(self.points[self.which[piece]], [(0, 0), (0, 1)]), self.labels[piece]
            labels, squared = as_block(points).nearest_few(space, centres, 2)
            others = np.where(labels[:, 0] == homes, squared[:, 1], squared[:, 0])
            return np.sqrt([((points - lifted[homes]) ** 2).sum(axis=1), others])

        step = 64 + 2**17 // (lifted.shape[1] + 16)  # Rows that take about 1 MB.
        return np.hstack(map_directly(visit, np.split(rows, range(step, len(rows), step)), self.threads))

    def _pick(self, odds: Floats, counts: Indices) -> Indices:
        """Round after round, `counts[round, c]` rows, evenly spread, from the c-th run whose `odds` add up to one."""
        flat = counts.ravel()
        runs = np.repeat(np.arange(len(flat)), flat)
        ranks = np.arange(len(runs)) - (flat.cumsum() - flat)[runs]
        places = runs % counts.shape[1] + (ranks + self.random.random(len(ranks))) / flat[runs]
        return np.asarray(np.searchsorted(odds.cumsum(), places).clip(0, len(odds) - 1))

    def _candidates(self, rows: Indices) -> tuple[Indices, Floats]:
        """For each row, its own cluster and then its neighbours, with the guess of the mean distance to each."""
        count = min(_NEIGHBOURS, len(self.shares) - 1)

        def nearest(own: Floats, others: Floats) -> tuple[Indices, Floats]:
            clusters = np.argpartition(others.T, count - 1)[:, :count].copy()
            return clusters, np.column_stack([own, np.take_along_axis(others.T, clusters, 1)])

        clusters, guesses = zip(*self._from_guesses(rows, nearest), strict=True)
        return np.column_stack([self.labels[rows], np.vstack(clusters)]), np.vstack(guesses)

    def _mean_distances(self, rows: Indices, clusters: Indices, guesses: Floats, counts: Indices) -> Floats:
        """From each of rounds by rows to its candidates, measured against partners picked anew for each round."""
        # Only a round's candidates get partners, which among many clusters are few.
        slots = np.repeat(np.arange(_ROUNDS), rows.shape[1])[:, None], clusters
        wanted = np.zeros((_ROUNDS, len(counts)), np.intp)
        wanted[slots] = counts[clusters]
        partners = self._pick(self.partner_odds, wanted)
        weights = self.parts[partners] / self.partner_odds[partners] / counts[self.labels[partners]]
        ends = wanted.cumsum().reshape(wanted.shape)[slots]
        sums = np.empty((3, clusters.size))
        which = np.repeat(self.which[rows], clusters.shape[1])
        spans = (ends - counts[clusters]).ravel(), ends.ravel()
        self.pairs.distance_moments(which, *spans, self.which[partners], weights, sums)
        mass, first, second = sums.reshape(3, *clusters.shape)
        mass[:, 0] += self.weights[rows.ravel()] / self.moments.masses[clusters[:, 0]]
        # The mean squared distance is known exactly. Where the partners overstate it, they overstate the mean
        # distance too, by the slope of the square root; less so in a cluster whose variance lies in a long tail.
        radii, variances = self.moments.radii[clusters] ** 2, self.moments.variances[clusters]
        squared = guesses**2 - radii + variances
        divisors = np.where(squared > 0, squared, np.inf)
        slopes = np.minimum(1, 2 * guesses**2 / divisors) / (2 * np.sqrt(divisors))
        return np.asarray(guesses + (first - mass * guesses) - slopes * (second - mass * squared)).clip(0)

    def _misses(self, count: int, partners: Indices) -> _Misses:
        """Of `count` rows a round, most in proportion to the clusters' weights and some equally from each cluster.

        The least of several noisy distances is too small, and the one that other partners find least is too large.
        The miss is taken halfway, and half of the gap bounds its bias.
        """
        odds = 0.8 * self.shares + 0.2 / len(self.shares)
        rows = self._pick(self.parts * odds[self.labels], np.full((_ROUNDS, 1), count)).reshape(_ROUNDS, count)
        candidates = self._candidates(rows.ravel())
        one, two = (self._mean_distances(rows, *candidates, partners) for _ in range(2))
        both, each = (one + two) / 2, np.arange(rows.size)
        crossed = (one[each, 1 + two[:, 1:].argmin(axis=1)] + two[each, 1 + one[:, 1:].argmin(axis=1)]) / 2
        low, high = (self._coefficients(rows.ravel(), both[:, 0], b) for b in (both[:, 1:].min(axis=1), crossed))
        misses, labels = (low + high) / 2 - self.guesses[rows.ravel()], self.labels[rows.ravel()]
        weights = (self.shares / odds)[labels]
        rounds = (weights * misses).reshape(rows.shape).mean(axis=1)
        totals, counts = (np.bincount(labels, values, len(odds)) for values in (misses, None))
        bias = (weights * (high - low)).mean() / 2
        noise = np.bincount(self.labels, (1 - self.chances) * self.parts**2)
        reuse = (weights * (2 * _ROUNDS * partners * noise)[candidates[0]].max(axis=1)).mean()
        by_cluster = (totals + rounds.mean()) / (counts + 1)
        return _Misses(rounds.mean(), rounds.var(ddof=1) / _ROUNDS, bias, reuse, by_cluster)

    def run(self) -> Silhouette:
        width = self.pairs.width
        size = int(np.clip(4096 / np.sqrt(width), 32, 128))  # The work goes as size^2 * width.
        for effort in _EFFORTS:
            count, partners = size * min(effort, 6), effort * np.maximum(16, size * self.shares).astype(np.intp)
            pairs = 2 * _ROUNDS * count * np.sort(partners)[-1 - _NEIGHBOURS :].sum()
            if effort == 1 or (pairs + _ROUNDS * count * len(partners)) * width <= _MOST_WORK:
                misses = self._misses(count, partners)
            # A few rows of many small clusters can miss those that the guess suits worst, and so seem to agree.
            is_enough = _ROUNDS * count >= len(partners)
            if is_enough and np.sqrt(misses.variance) + misses.bias / _COVERAGE <= _SMALL_ERROR:
                break
        weights = self.parts * self.shares[self.labels]
        deviations = self.guesses - np.bincount(self.labels, self.parts * self.guesses)[self.labels]
        variance = misses.variance * (1 + misses.reuse) + ((1 - self.chances) * (weights * deviations) ** 2).sum()
        score = np.clip((weights * self.guesses).sum() + misses.mean, -1, 1)
        values = (self.guesses + misses.by_cluster[self.labels]).clip(-1, 1)
        return Silhouette(
            float(score), float(misses.bias + _COVERAGE * np.sqrt(variance)), values, self.labels, weights
        )


def estimate_silhouette(
    points: Any, draw: WeightedSample, moments: ClusterMoments, seed: int, threads: int
) -> Silhouette:
    """Two clusters or more have weight, and so has every drawn row."""
    used = np.flatnonzero(moments.masses > 0).astype(np.int32)
    draw = draw._replace(labels=(np.cumsum(moments.masses > 0, dtype=np.int32) - 1)[draw.labels])
    found = _Estimator(points, draw, ClusterMoments(*(column[used] for column in moments)), seed, threads).run()
    return found._replace(labels=used[found.labels])
