"""Scores that follow from each cluster's weight, mean and spread. The named indices need the means as pivots."""

import math

import numpy as np
from numpy.typing import NDArray

from dkmeans.blocks.block import MOST_UNSHARDED
from dkmeans.blocks.centres import Centres
from dkmeans.blocks.dense import as_block
from dkmeans.kernels.dense.pairs import distances
from dkmeans.kernels.space import as_padded
from dkmeans.model import Floats, Space
from dkmeans.scoring.statistics import ClusterStatistics

_NEIGHBOURS = 32
"""Enough that, in a few dimensions, hardly any cluster beyond them can be a worse rival."""


def overall_mean(statistics: ClusterStatistics) -> Floats:
    heaviest = statistics.means[statistics.masses.argmax()]
    return np.asarray(heaviest + np.average(statistics.means - heaviest, axis=0, weights=statistics.masses))


def between_clusters(statistics: ClusterStatistics, factors: Floats) -> float:
    """The inertia of all rows about their mean, less that about their clusters' means."""
    return float(
        (statistics.masses * (((statistics.means - overall_mean(statistics)) * factors) ** 2).sum(axis=1)).sum()
    )


def explained(statistics: ClusterStatistics, factors: Floats) -> float:
    """The share of the variance that lies between the clusters, whatever the pivots."""
    between = between_clusters(statistics, factors)
    aside = (statistics.masses * (((statistics.means - statistics.pivots) * factors) ** 2).sum(axis=1)).sum()
    return between / (between + float(max(0, statistics.errors.sum() - aside))) if between else 0.0


def calinski_harabasz(statistics: ClusterStatistics, factors: Floats) -> float:
    """A row counts as its weight in rows, unless weights average below one. No spread gives 1, as in scikit-learn."""
    k, within = np.count_nonzero(statistics.masses), statistics.errors.sum()
    rows = max(statistics.masses.sum(), statistics.counts.sum())
    if k < 2:
        return math.nan
    return float(between_clusters(statistics, factors) / within * ((rows - k) / (k - 1))) if within else 1.0


def davies_bouldin(statistics: ClusterStatistics, factors: Floats) -> float:
    used = statistics.masses > 0
    if used.sum() < 2:
        return math.nan
    means = (statistics.means[used] - statistics.means[statistics.masses.argmax()]) * factors
    radii = statistics.distances[used] / statistics.masses[used]
    order = np.argsort(-radii, kind="stable")
    means, radii, step = means[order], radii[order], 32 * max(1, 4096 // len(means))  # A table takes about 1 MB.
    worst, rivals = _among_neighbours(means, radii)
    waiting = np.argsort(rivals, kind="stable")[np.count_nonzero(rivals == 0) :]
    for first in range(0, len(waiting), step):
        some = waiting[first : first + step]
        count = rivals[some[-1]]
        apart = distances(means, some, means[:count], np.zeros(count))
        apart[apart == 0] = np.inf
        worst[some] = np.maximum(worst[some], np.divide(radii[:count, None] + radii[some], apart, out=apart).max(0))
    return float(worst.mean())


def _among_neighbours(means: Floats, radii: Floats) -> tuple[Floats, NDArray[np.intp]]:
    """Each cluster's worst ratio with those nearest it, and how many clusters are wide enough to give a worse one.

    `radii` are falling, so those clusters come first. A few clusters are simply all compared.
    """
    worst, rivals = np.zeros(len(means)), np.full(len(means), len(means))
    if len(means) > MOST_UNSHARDED:
        space, centres = Space.plain(means.shape[1]), Centres(as_padded(means))
        for some in np.array_split(np.arange(len(means)), len(means) // MOST_UNSHARDED):
            near, squared = as_block(means[some]).nearest_few(space, centres, _NEIGHBOURS)
            apart = np.sqrt(squared)
            worst[some] = ((radii[some, None] + radii[near]) / np.where(apart > 0, apart, np.inf)).max(axis=1)
            rivals[some] = np.searchsorted(-radii, radii[some] - worst[some] * apart[:, -1])
    return worst, rivals
