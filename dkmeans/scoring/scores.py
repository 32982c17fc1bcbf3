"""Scores that follow from each cluster's weight, mean and spread. The named indices need the means as pivots."""

import math

import numpy as np

from dkmeans.blocks.dense import Floats
from dkmeans.kernels.dense.pairs import distances
from dkmeans.scoring.statistics import ClusterStatistics


def overall_mean(tally: ClusterStatistics) -> Floats:
    heaviest = tally.means[tally.masses.argmax()]
    return np.asarray(heaviest + np.average(tally.means - heaviest, axis=0, weights=tally.masses))


def between_clusters(tally: ClusterStatistics, factors: Floats) -> float:
    """The inertia of all rows about their mean, less that about their clusters' means."""
    return float((tally.masses * (((tally.means - overall_mean(tally)) * factors) ** 2).sum(axis=1)).sum())


def explained(tally: ClusterStatistics, factors: Floats) -> float:
    """The share of the variance that lies between the clusters, whatever the pivots."""
    between = between_clusters(tally, factors)
    aside = (tally.masses * (((tally.means - tally.pivots) * factors) ** 2).sum(axis=1)).sum()
    return between / (between + float(max(0, tally.errors.sum() - aside))) if between else 0.0


def calinski_harabasz(tally: ClusterStatistics, factors: Floats) -> float:
    """A row counts as its weight in rows, unless weights average below one. No spread gives 1, as in scikit-learn."""
    k, rows, within = np.count_nonzero(tally.masses), max(tally.masses.sum(), tally.counts.sum()), tally.errors.sum()
    if k < 2:
        return math.nan
    return float(between_clusters(tally, factors) / within * ((rows - k) / (k - 1))) if within else 1.0


def davies_bouldin(tally: ClusterStatistics, factors: Floats) -> float:
    used = tally.masses > 0
    if used.sum() < 2:
        return math.nan
    means, radii = (
        (tally.means[used] - tally.means[tally.masses.argmax()]) * factors,
        tally.distances[used] / tally.masses[used],
    )
    worst = []
    for some in np.array_split(np.arange(len(means)), 1 + len(means) // 256):
        apart = distances(means, some, means, np.zeros(len(means)))
        worst.append(((radii[:, None] + radii[some]) / np.where(apart > 0, apart, np.inf)).max(axis=0))
    return float(np.concatenate(worst).mean())
