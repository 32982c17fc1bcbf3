"""How well clusters agree with known classes, from a contingency table that is counted block by block."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkmeans.fit.labelling import Labelled


def is_known(truth: NDArray[Any], is_coded: bool = True) -> NDArray[np.bool_]:
    """Which rows have a class. NaN marks none, and so does a negative code; a class of the user's may be -1."""
    return np.asarray(truth >= 0 if is_coded else truth == truth)


class Contingency(NamedTuple):
    """The pairs of a cluster and a class that have rows, so that a table of many classes is no larger than its rows."""

    clusters: NDArray[np.int64]
    classes: NDArray[Any]
    counts: NDArray[np.int64]

    @classmethod
    def of(cls, clusters: NDArray[Any], classes: NDArray[Any], counts: NDArray[Any] | None = None) -> "Contingency":
        names, columns = np.unique(classes, return_inverse=True)
        pairs, places = np.unique(clusters.astype(np.int64) * len(names) + columns, return_inverse=True)
        cluster, column = np.divmod(pairs, max(len(names), 1))
        return cls(cluster, names[column], np.bincount(places, counts, len(pairs)).astype(np.int64))


class ContingencyCollector(NamedTuple):
    """Skipped rows and rows of no known class are left out."""

    is_coded: bool = True

    def collect(self, labelled: Labelled) -> Contingency:
        truth = np.asarray(labelled.block.truth)
        counted = (labelled.labels >= 0) & is_known(truth, self.is_coded)
        return Contingency.of(labelled.labels[counted], truth[counted])

    def merge(self, parts: Sequence[Contingency]) -> Contingency:
        return Contingency.of(*map(np.concatenate, zip(*parts, strict=True)))


def _pairs(counts: NDArray[np.int64]) -> int:
    # Python's integers: the products of these counts overflow 64 bits at some 80,000 rows.
    return sum(count * (count - 1) // 2 for count in counts.tolist())


def _entropy(counts: NDArray[np.int64]) -> float:
    shares = counts / counts.sum()
    return float(-(shares * np.log(shares)).sum())


def agreement(table: Contingency) -> dict[str, float | None]:
    """The adjusted Rand index and the normalised mutual information; None where no row has a known class."""
    counts = table.counts
    if not len(counts):
        return {"adjusted_rand": None, "nmi": None}
    clusters, classes = (
        np.bincount(np.unique(side, return_inverse=True)[1], counts).astype(np.int64) for side in table[:2]
    )
    if len(counts) == len(clusters) == len(classes):
        return {"adjusted_rand": 1.0, "nmi": 1.0}
    both, by_cluster, by_class, every = map(_pairs, (counts, clusters, classes, counts.sum(keepdims=True)))
    chance = by_cluster * by_class
    entropies = _entropy(clusters) + _entropy(classes)
    return {
        "adjusted_rand": 2 * (both * every - chance) / ((by_cluster + by_class) * every - 2 * chance),
        "nmi": max(0.0, 2 * (entropies - _entropy(counts)) / entropies),
    }
