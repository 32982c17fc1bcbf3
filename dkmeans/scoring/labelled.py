"""The silhouette of labels that come from anywhere, carried through the passes as the source's known classes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkmeans import limits
from dkmeans.blocks.exact import AnySums, add_sums, means_of
from dkmeans.errors import DataError
from dkmeans.fit.labelling import Labelled, Labeller
from dkmeans.fit.measure import measure
from dkmeans.fit.problem import Problem
from dkmeans.model import Floats, Labels
from dkmeans.readers.source import Source
from dkmeans.scoring.agreement import distinct_classes, is_known
from dkmeans.scoring.sample import SilhouetteSample
from dkmeans.scoring.silhouette import Silhouette
from dkmeans.scoring.statistics import PartialStatistics, StatisticsCollector, even_sample, middle_of, sums_by_label


def distinct_labels(source: Source) -> NDArray[Any]:
    values = distinct_classes(source, limits.MAX_CLUSTERS)
    if not 2 <= len(values) <= limits.MAX_CLUSTERS:
        found = len(values) if len(values) < 2 else "more"
        raise DataError(f"A silhouette needs from 2 to {limits.MAX_CLUSTERS:,} clusters, but the labels have {found}.")
    return values


def _positions(values: NDArray[Any], labelled: Labelled) -> Labels:
    """Each row's given label, as its place among `values`; -1 for a row that has none or is skipped."""
    truth = np.asarray(labelled.block.truth)
    return np.where((labelled.labels >= 0) & is_known(truth), np.searchsorted(values, truth), -1).astype(np.int32)


class _SumsCollector(NamedTuple):
    values: NDArray[Any]
    units: Floats
    refuses_missing: bool

    def collect(self, labelled: Labelled) -> AnySums:
        block = labelled.block
        skipped = block.take(np.flatnonzero((labelled.labels < 0) & is_known(np.asarray(block.truth))))
        if self.refuses_missing and (hole := skipped.first_bad_value(allows_nan=False, cosine=False)):
            place = f"Row {skipped.index[hole[0]]}, column {hole[1]}"
            raise DataError(f"{place} is NaN but has a label; label it -1, or use --missing skip or --missing mean.")
        labels = _positions(self.values, labelled)
        return sums_by_label(block, labels, len(self.values), labelled.labeller.space, self.units)

    def merge(self, parts: Sequence[AnySums]) -> AnySums:
        return add_sums(parts)


class _GivenLabels(NamedTuple):
    """Shows the statistics' collector the given labels, with their means as the centres."""

    values: NDArray[Any]
    means: Labeller
    inner: StatisticsCollector

    def collect(self, labelled: Labelled) -> PartialStatistics:
        labels = _positions(self.values, labelled)
        squared = labelled.block.distances(self.means.space, self.means.centres, labels).squared
        return self.inner.collect(labelled._replace(labels=labels, squared=squared, labeller=self.means))

    def merge(self, parts: Sequence[PartialStatistics]) -> PartialStatistics:
        return self.inner.merge(parts)


def labelled_silhouette(problem: Problem, values: NDArray[Any], refuses_missing: bool) -> Silhouette:
    """`values` are the source's `distinct_labels`. One read finds their means, and a second their spreads."""
    even, space = even_sample(problem), problem.space
    anywhere = [Labeller.of(middle_of(even, space)[None], space)]  # Any one centre tells which rows are usable.
    [measured] = measure(problem, anywhere, [_SumsCollector(values, problem.units, refuses_missing)])
    means, masses = means_of(measured.collected[0], space)
    if np.count_nonzero(masses) < 2:
        raise DataError("A silhouette needs at least 2 clusters that have usable rows with weight.")
    collector = StatisticsCollector.plan(problem, even, {len(values): means}, is_known(np.asarray(even.truth)))
    [measured] = measure(problem, anywhere, [_GivenLabels(values, Labeller.of(means, space), collector)])
    statistics = collector.conclude(measured.find(PartialStatistics), means)
    return SilhouetteSample(problem, even, [statistics]).silhouettes()[0]
