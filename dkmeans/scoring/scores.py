"""Scores that follow from each cluster's weight, mean and spread. The named indices need the means as pivots."""

import math

import numpy as np

from dkmeans.kernels.dense.pairs import distances
from dkmeans.model import Floats
from dkmeans.scoring.statistics import ClusterStatistics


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
    worst, step = [], 32 * max(1, 4096 // len(means))  # Clusters whose table takes about 1 MB, or else a tile of them.
    for some in np.split(np.arange(len(means)), range(step, len(means), step)):
        apart = distances(means, some, means, np.zeros(len(means)))
        apart[apart == 0] = np.inf
        worst.append(np.divide(radii[:, None] + radii[some], apart, out=apart).max(axis=0))
    return float(np.concatenate(worst).mean())
