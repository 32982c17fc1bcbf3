"""How well clusters agree with known classes, from a contingency table that is counted block by block."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkmeans.fit.labelling import Labelled
from dkmeans.readers.rows import cut, natural_edges, read_rows
from dkmeans.readers.source import Source
from dkmeans.threads import in_order

_SLAB = 2**16
"""Rows or pairs that are counted at once. Sorting them takes some ten arrays of 8 bytes each."""


def is_known(truth: NDArray[Any], is_coded: bool = True) -> NDArray[np.bool_]:
    """Which rows have a class. NaN marks none, and so does a negative code; a class of the user's may be -1."""
    return np.asarray(truth >= 0 if is_coded else truth == truth)


def distinct_classes(source: Source, most: int, is_coded: bool = True) -> NDArray[Any]:
    """The source's known classes, in order. The reading stops once more than `most` are found."""
    truth = source.truth
    assert truth is not None
    spans = pairwise(cut(source.rows, natural_edges(truth), 4 * _SLAB))
    found = np.empty(0, truth.dtype)
    for values in in_order(lambda span: np.unique(read_rows(truth, *span)), spans):
        if len(found := np.union1d(found, values[is_known(values, is_coded)])) > most:
            break
    return found


class Contingency(NamedTuple):
    """The pairs of a cluster and a class that have rows, in order of cluster. There are no more pairs than rows."""

    clusters: NDArray[Any]
    classes: NDArray[Any]
    counts: NDArray[Any]
    """The clusters and counts are in the smallest types that hold them."""

    @classmethod
    def of(cls, clusters: NDArray[Any], classes: NDArray[Any], counts: NDArray[Any] | None = None) -> "Contingency":
        names, columns = np.unique(classes, return_inverse=True)
        pairs, places = np.unique(clusters.astype(np.int64) * len(names) + columns, return_inverse=True)
        cluster, column = np.divmod(pairs, max(len(names), 1))
        return cls(_smallest(cluster), names[column], _smallest(np.bincount(places, counts, len(pairs))))

    def slabs(self) -> Iterator["Contingency"]:
        """The table, a few whole clusters at a time."""
        return (part for [part] in _by_clusters([self]))


def _smallest(counts: NDArray[Any]) -> NDArray[Any]:
    return counts.astype(np.min_scalar_type(int(counts.max(initial=0))))


def _joined(tables: Iterable[Contingency]) -> Contingency:
    return Contingency(*map(np.concatenate, zip(*tables, strict=True)))


def _by_clusters(tables: Sequence[Contingency]) -> Iterator[list[Contingency]]:
    """Each table's part of one range of clusters after another. The parts of a range have about `_SLAB` pairs."""
    step = max(1, _SLAB // (8 * len(tables)))
    bounds = np.unique(np.sort(np.concatenate([table.clusters[step::step] for table in tables]))[:: 8 * len(tables)])
    edges = [[0, *np.searchsorted(table.clusters, bounds), len(table.clusters)] for table in tables]
    for spans in zip(*map(pairwise, edges), strict=True):
        yield [
            Contingency(*(column[start:stop] for column in table))
            for table, (start, stop) in zip(tables, spans, strict=True)
        ]


class ContingencyCollector(NamedTuple):
    """Skipped rows and rows of no known class are left out."""

    is_coded: bool = True

    def collect(self, labelled: Labelled) -> Contingency:
        cuts = range(_SLAB, len(labelled.labels), _SLAB)
        slabs = zip(np.split(labelled.labels, cuts), np.split(np.asarray(labelled.block.truth), cuts), strict=True)
        return self.merge([self._count(labels, truth) for labels, truth in slabs])

    def _count(self, labels: NDArray[np.int32], truth: NDArray[Any]) -> Contingency:
        counted = (labels >= 0) & is_known(truth, self.is_coded)
        return Contingency.of(labels[counted], truth[counted])

    def merge(self, parts: Sequence[Contingency]) -> Contingency:
        if len(parts) == 1:
            return parts[0]
        return _joined(Contingency.of(*_joined(some)) for some in _by_clusters(parts))


def _pairs(counts: NDArray[Any]) -> int:
    # Python's integers: the products of these counts overflow 64 bits at some 80,000 rows.
    sizes, repeats = (column.tolist() for column in np.unique(counts, return_counts=True))
    return sum(times * (size * (size - 1) // 2) for size, times in zip(sizes, repeats, strict=True))


def _entropy(counts: NDArray[Any], rows: int) -> float:
    """These counts' part of the entropy of so many rows."""
    shares = counts / rows
    return float(-(shares * np.log(shares)).sum())


def _totals(keys: NDArray[Any], counts: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.int64]]:
    names, places = np.unique(keys, return_inverse=True)
    return names, np.bincount(places, counts, len(names)).astype(np.int64)


def _class_sizes(table: Contingency) -> NDArray[np.int64]:
    names, sizes = table.classes[:0], np.empty(0, np.int64)
    start = 0
    while start < len(table.counts):
        stop = start + max(_SLAB, len(names))  # Sorting the totals again then costs no more than the new pairs do.
        names, sizes = _totals(np.append(names, table.classes[start:stop]), np.append(sizes, table.counts[start:stop]))
        start = stop
    return sizes


def agreement(table: Contingency) -> dict[str, float | None]:
    """The adjusted Rand index and the normalised mutual information; None where no row has a known class."""
    if not len(table.counts):
        return {"adjusted_rand": None, "nmi": None}
    slabs, classes = list(table.slabs()), _class_sizes(table)
    clusters = np.concatenate([_totals(slab.clusters, slab.counts)[1] for slab in slabs])
    if len(table.counts) == len(clusters) == len(classes):
        return {"adjusted_rand": 1.0, "nmi": 1.0}
    rows = int(clusters.sum())
    both, every = sum(_pairs(slab.counts) for slab in slabs), rows * (rows - 1) // 2
    by_cluster, by_class = _pairs(clusters), _pairs(classes)
    chance = by_cluster * by_class
    entropies = _entropy(clusters, rows) + _entropy(classes, rows)
    return {
        "adjusted_rand": 2 * (both * every - chance) / ((by_cluster + by_class) * every - 2 * chance),
        "nmi": max(0.0, 2 * (entropies - sum(_entropy(slab.counts, rows) for slab in slabs)) / entropies),
    }
