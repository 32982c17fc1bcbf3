"""The silhouette of labels that come from anywhere, carried through the passes as the source's known classes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkmeans import limits
from dkmeans.blocks.dense import Floats, labelled_sums, means_of
from dkmeans.engine.context import Arrays
from dkmeans.engine.loading import Block, as_dask, cut, natural_edges
from dkmeans.errors import DataError
from dkmeans.fit.measure import measure
from dkmeans.fit.problem import Problem
from dkmeans.kernels.sums.limbs import Sums
from dkmeans.model import Space
from dkmeans.readers.source import Source
from dkmeans.scoring.agreement import is_known
from dkmeans.scoring.sample import SilhouetteSample
from dkmeans.scoring.silhouette import Silhouette
from dkmeans.scoring.statistics import StatisticsProbe, even_sample, middle_of


def distinct_labels(source: Source) -> NDArray[Any]:
    labels = source.truth
    assert labels is not None
    if isinstance(labels, np.ndarray):
        values = np.unique(labels)
    else:
        lazy = as_dask(labels, cut(source.rows, natural_edges(labels), 2**20))
        values = np.unique(lazy.map_blocks(np.unique, dtype=lazy.dtype).compute())
    values = values[is_known(values)]
    if not 2 <= len(values) <= limits.MAX_CLUSTERS:
        raise DataError(
            f"A silhouette needs from 2 to {limits.MAX_CLUSTERS:,} clusters, but the labels have {len(values):,}."
        )
    return values


def _positions(values: NDArray[Any], block: Block, usable: NDArray[np.bool_]) -> NDArray[np.int32]:
    assert block.truth is not None
    return np.where(usable & is_known(block.truth), np.searchsorted(values, block.truth), -1).astype(np.int32)


class _SumProbe(NamedTuple):
    values: NDArray[Any]
    space: Space
    units: Floats
    refuses_missing: bool

    def take(self, block: Block, centres: Floats, labels: NDArray[np.int32], squared: Floats) -> Arrays:
        assert block.truth is not None
        skipped = np.flatnonzero((labels < 0) & is_known(block.truth))
        if self.refuses_missing and len(holes := np.argwhere(np.isnan(block.rows[skipped]))):
            place = f"Row {block.start + skipped[holes[0, 0]]}, column {holes[0, 1]}"
            raise DataError(f'{place} is NaN but has a label; give it the label -1, or use missing="skip" or "mean".')
        given = _positions(self.values, block, labels >= 0)
        sums = labelled_sums(block.rows, block.weights, given, len(self.values), self.space, self.units)
        return {"limbs": sums.limbs, "counts": sums.counts}

    def merge(self, parts: Sequence[Arrays]) -> Arrays:
        return {name: np.sum([part[name] for part in parts], axis=0) for name in parts[0]}


class _GivenLabels(NamedTuple):
    values: NDArray[Any]
    probe: StatisticsProbe

    def take(self, block: Block, centres: Floats, labels: NDArray[np.int32], squared: Floats) -> Arrays:
        unknown_centres = np.full((len(self.values), 1), np.nan)
        return self.probe.take(block, unknown_centres, _positions(self.values, block, labels >= 0), squared)

    def merge(self, parts: Sequence[Arrays]) -> Arrays:
        return self.probe.merge(parts)


def labelled_silhouette(data: Problem, values: NDArray[Any], refuses_missing: bool) -> Silhouette:
    """`values` are the source's `distinct_labels`."""
    even = even_sample(data)
    assert even.truth is not None
    # Measuring against any one centre tells which rows are usable.
    anywhere = [middle_of(even, data.space)[None]]
    (found,) = measure(data, anywhere, [_SumProbe(values, data.space, data.units, refuses_missing)])[0].probed
    sums = Sums(found["limbs"].copy(), found["counts"].copy(), data.units, data.source.weights is not None)
    means, masses = means_of(sums, data.space)
    if np.count_nonzero(masses) < 2:
        raise DataError("A silhouette needs at least 2 clusters that have usable rows with weight.")
    probe = StatisticsProbe.plan(data, even, {len(values): means}, is_known(even.truth))
    (found,) = measure(data, anywhere, [_GivenLabels(values, probe)])[0].probed
    return SilhouetteSample(data, even, [probe.conclude(found, means)]).silhouettes()[0]
