"""Each input file's share of a prediction's totals, so that they can be kept up to date as files come and go."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkmeans.fit.labelling import Labelled
from dkmeans.model import Floats
from dkmeans.readers.source import Source
from dkmeans.results.manifest import Counts
from dkmeans.scoring.agreement import Contingency, ContingencyCollector, agreement

_SLAB = 2**16  # Rows that are counted at once, as for `Contingency`.


class FileTotals(NamedTuple):
    table: Contingency
    """Its clusters stand for pairs: a file's position times K, plus a centre's position."""
    inertias: Floats

    def by_file(self, k: int, class_names: Sequence[str] | None) -> Callable[[int], Counts]:
        """From a file's position to its counts. Classes go by name, since codes depend on which files were read."""
        edges = np.searchsorted(self.table.clusters, np.arange(len(self.inertias) + 1) * k)

        def counts(position: int) -> Counts:
            pairs = zip(*(column[edges[position] : edges[position + 1]].tolist() for column in self.table), strict=True)
            return Counter({(pair % k, class_names[c] if class_names and c >= 0 else None): n for pair, c, n in pairs})

        return counts


class FileCollector(NamedTuple):
    ends: NDArray[np.int64]
    """The row at which each file ends."""

    @classmethod
    def plan(cls, source: Source) -> "FileCollector":
        assert source.records
        return cls(np.cumsum(source.records.file_rows))

    def collect(self, labelled: Labelled) -> FileTotals:
        return self.merge([self._count(labelled, first) for first in range(0, len(labelled.labels), _SLAB)])

    def _count(self, labelled: Labelled, first: int) -> FileTotals:
        block = labelled.block
        rows = first + np.flatnonzero(labelled.labels[first : first + _SLAB] >= 0)
        files = np.searchsorted(self.ends, block.start + rows, side="right")
        classes = np.full(len(rows), -1) if block.truth is None else np.asarray(block.truth)[rows].astype(np.int64)
        errors = labelled.squared[rows] * (1 if block.weights is None else block.weights[rows])
        table = Contingency.of(files * labelled.labeller.k + labelled.labels[rows], classes)
        return FileTotals(table, np.bincount(files, errors, len(self.ends)).astype(np.float64))

    def merge(self, parts: Sequence[FileTotals]) -> FileTotals:
        tables, inertias = zip(*parts, strict=True)
        return FileTotals(ContingencyCollector().merge(tables), np.sum(inertias, axis=0))


def summarise_counts(counts: Counts, k: int, has_truth: bool) -> dict[str, Any]:
    """The clusters' sizes, and their agreement with any known classes."""
    sizes = [0] * k
    for (position, _), rows in counts.items():
        sizes[position] += rows
    if not has_truth:
        return {"cluster_sizes": sizes}
    codes: dict[str, int] = {}
    known = [(at, codes.setdefault(name, len(codes)), rows) for (at, name), rows in counts.items() if name is not None]
    return {"cluster_sizes": sizes, **agreement(Contingency.of(*np.array(known, np.int64).reshape(-1, 3).T))}
