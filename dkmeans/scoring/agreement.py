"""How well clusters agree with known classes, from a contingency table that is counted block by block."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from dkmeans.engine.context import Arrays
    from dkmeans.engine.loading import Block


def is_known(truth: NDArray[Any], is_coded: bool = True) -> NDArray[np.bool_]:
    """Which rows have a class. NaN marks none, and so does a negative code; a class of the user's may be -1."""
    return np.asarray(truth >= 0 if is_coded else truth == truth)


def _table(clusters: NDArray[Any], classes: NDArray[Any], counts: NDArray[np.int64] | None = None) -> Arrays:
    """The cells that are not empty, so that a table of many classes is no larger than its rows."""
    names, columns = np.unique(classes, return_inverse=True)
    cells, places = np.unique(clusters.astype(np.int64) * len(names) + columns, return_inverse=True)
    totals = np.bincount(places, counts, len(cells)).astype(np.int64)
    cluster, column = np.divmod(cells, max(len(names), 1))
    return {"cell_cluster": cluster, "cell_class": names[column], "cell_count": totals}


class ContingencyProbe:
    """Counts the rows of each cluster and class. Skipped rows and rows of no known class are left out."""

    def __init__(self, is_coded: bool = True) -> None:
        self._is_coded = is_coded

    def take(
        self, block: Block, centres: NDArray[np.float64], labels: NDArray[np.int32], squared: NDArray[np.float64]
    ) -> Arrays:
        assert block.truth is not None
        counted = (labels >= 0) & is_known(block.truth, self._is_coded)
        return _table(labels[counted], block.truth[counted])

    def merge(self, parts: Sequence[Arrays]) -> Arrays:
        clusters, classes, counts = (
            np.concatenate([part[name] for part in parts]) for name in ("cell_cluster", "cell_class", "cell_count")
        )
        return _table(clusters, classes, counts)


def _pairs(counts: NDArray[np.int64]) -> int:
    # Python's integers: the products of these counts overflow 64 bits at some 80,000 rows.
    return sum(count * (count - 1) // 2 for count in counts.tolist())


def _entropy(counts: NDArray[np.int64]) -> float:
    shares = counts / counts.sum()
    return float(-(shares * np.log(shares)).sum())


def agreement(table: Arrays) -> dict[str, float | None]:
    """The adjusted Rand index and the normalised mutual information; None where no row has a known class."""
    cells = table["cell_count"]
    if not len(cells):
        return {"adjusted_rand": None, "nmi": None}
    clusters, classes = (
        np.bincount(np.unique(table[side], return_inverse=True)[1], cells).astype(np.int64)
        for side in ("cell_cluster", "cell_class")
    )
    if len(cells) == len(clusters) == len(classes):
        return {"adjusted_rand": 1.0, "nmi": 1.0}
    both, by_cluster, by_class, every = map(_pairs, (cells, clusters, classes, cells.sum(keepdims=True)))
    chance = by_cluster * by_class
    entropies = _entropy(clusters) + _entropy(classes)
    return {
        "adjusted_rand": 2 * (both * every - chance) / ((by_cluster + by_class) * every - 2 * chance),
        "nmi": max(0.0, 2 * (entropies - _entropy(cells)) / entropies),
    }
