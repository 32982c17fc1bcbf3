"""What a fit notes about its rows, so that new rows can be compared with them (`scoring/drift.py`).

It comes from a thin sample of the pass that labels the rows. Weights are left out, since new rows may come without.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from dkmeans.fit.labelling import Labelled
from dkmeans.kernels.draws import one_in_each
from dkmeans.model import Baseline, Floats
from dkmeans.readers.source import Source

LEVELS = (np.arange(64) + 0.5) / 64
"""Of a column's quantiles. Their steps are finer than the sample's own error."""
DISTANCE_LEVELS = (0.5, 0.99, 1.0)
DISTANCE_ROWS = 4096
"""Enough to put 40 rows beyond the 99th percentile."""
MOST_COLUMNS = 1024
"""Wider rows are embeddings or counts of words, whose single columns have no units to compare."""
_COLUMN_ROWS, _COLUMN_VALUES = 2048, 2**16
"""The most rows and values that are sorted for the columns' quantiles, which then take about a millisecond."""
_LEAST_COLUMN_ROWS = 128


class ThinSample(NamedTuple):
    squared: Floats
    """Some usable rows' squared distances to their centres."""
    farthest: float
    """The largest of all rows."""
    points: Floats
    """Of fewer rows, with NaN for a missing value."""


def drawn_from(labelled: Labelled, period: int) -> NDArray[np.int64]:
    """The positions of about one in `period` of the block's usable rows, whatever the blocks are."""
    start = labelled.block.start
    drawn = one_in_each(0, period, start, start + labelled.block.size) - start
    return drawn[labelled.labels[drawn] >= 0]


def column_period(rows: int, features: int) -> int:
    """One in so many rows is drawn for the columns' quantiles."""
    wanted = max(_LEAST_COLUMN_ROWS, min(_COLUMN_ROWS, _COLUMN_VALUES // features))
    return -(-rows // wanted) or 1


class ThinSampler(NamedTuple):
    distance_period: int
    column_period: int

    @classmethod
    def plan(cls, source: Source) -> Self:
        return cls(-(-source.rows // DISTANCE_ROWS) or 1, column_period(source.rows, source.features))

    def collect(self, labelled: Labelled) -> ThinSample:
        block, space, points = labelled.block, labelled.labeller.space, np.empty((0, 0))
        if block.features <= MOST_COLUMNS:
            unfilled = replace(space, fill=np.full(block.features, np.nan))
            points = block.points(unfilled, drawn_from(labelled, self.column_period)).copy()
        farthest = float(np.fmax.reduce(labelled.squared, initial=0))
        return ThinSample(labelled.squared[drawn_from(labelled, self.distance_period)], farthest, points)

    def merge(self, parts: Sequence[ThinSample]) -> ThinSample:
        squared, farthest, points = zip(*parts, strict=True)
        return ThinSample(np.concatenate(squared), max(farthest), np.concatenate(points))


def baseline_of(sample: ThinSample) -> Baseline | None:
    """None where so many rows were skipped that the sample has none."""
    if not len(sample.squared):
        return None
    ranks = (np.array(DISTANCE_LEVELS[:-1]) * len(sample.squared)).astype(int)
    distances = np.append(np.sort(sample.squared)[ranks], sample.farthest)
    # A NaN sorts last. One more gives a column with no values something to pick.
    columns = np.column_stack([sample.points.T, np.full(sample.points.shape[1], np.nan)]).copy()
    columns.sort()
    counts = np.count_nonzero(columns == columns, axis=1).astype(np.int64)
    return Baseline(distances, np.take_along_axis(columns, (counts[:, None] * LEVELS).astype(int), axis=1), counts)
