"""The first read: it checks every value, measures the columns, and draws the sample."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkmeans.blocks.block import Block, ColumnSummary, join
from dkmeans.blocks.exact import Exact, Extent, Moments
from dkmeans.engine.tasks import BlockHandle
from dkmeans.errors import DataError
from dkmeans.fit.checks import Checks, check_weights
from dkmeans.kernels.draws import one_in_each
from dkmeans.limits import LARGEST_VALUE, SMALLEST_SPREAD
from dkmeans.model import Floats, Space

_ROUNDING_STEPS = {np.float64: 32, np.float32: 8}
"""How far rounding can spread a constant, such as a sum of shares. Fewer for float32, which has few digits to spare."""


class Survey(NamedTuple):
    """Of the usable rows. The last bits of `weight` and of the columns' means and squares depend on the blocks."""

    columns: ColumnSummary
    weight: float
    weighted_rows: int
    """Those whose weight is not zero. The sample has no others."""
    weights_extent: Extent | None
    moments: Moments | None
    """Only for standard scaling, which is part of the model and so must not depend on the blocks."""
    sample: Block

    @property
    def rows(self) -> int:
        return self.columns.rows

    @property
    def variance(self) -> Floats:
        return self.columns.squares / self.rows

    @property
    def spans(self) -> Floats:
        return self.columns.maximum - self.columns.minimum

    def check(self, name: str, cosine: bool) -> None:
        if not self.rows:
            raise DataError(f"Every row of {name} was skipped, for {'being zero or for ' * cosine}a missing value.")
        if self.weight <= 0:
            raise DataError("Every weight is zero, so there is nothing to cluster: at least one must be non-zero.")
        if 0 < self.spans.max() < SMALLEST_SPREAD:
            raise DataError(
                f"The rows of {name} differ by under {SMALLEST_SPREAD:g}, too little to square; rescale the data."
            )

    def scale_factors(self) -> Floats:
        """By the standard deviations if there are moments, or else by the spans.

        A constant column is left alone. So is one that only rounding varies, unless no column varies more.
        """
        if (is_tiny := (self.spans > 0) & (self.spans < SMALLEST_SPREAD)).any():
            raise DataError(
                f"Column {is_tiny.argmax()} varies by under {SMALLEST_SPREAD:g}, too little to scale; rescale it."
            )
        spans = np.sqrt(self.moments.variances()) if self.moments else self.spans
        is_rounding = _differ_by_rounding(self.columns.minimum, self.columns.maximum)
        if (self.spans[~is_rounding] > 0).any():
            # The rounding of a large constant is itself large.
            spans = np.where(is_rounding, np.maximum(1, np.abs(self.columns.maximum)), spans)
        return 1 / np.where(spans > 0, spans, 1)


def _differ_by_rounding(low: Floats, high: Floats) -> NDArray[np.bool_]:
    """Whether each pair is a few steps of float64 apart, or of float32 where both are float32 values.

    Whole numbers that float64 holds exactly, such as times in microseconds, differ in earnest however close they are.
    """
    size = np.maximum(np.abs(low), np.abs(high))
    with np.errstate(over="ignore", invalid="ignore"):
        is_single = (low.astype(np.float32) == low) & (high.astype(np.float32) == high)
        single_steps = _ROUNDING_STEPS[np.float32] * np.spacing(size.astype(np.float32))
    slack = np.where(is_single, single_steps, _ROUNDING_STEPS[np.float64] * np.spacing(size))
    is_whole = (low == np.rint(low)) & (high == np.rint(high)) & (size <= 2**53)
    is_close: NDArray[np.bool_] = (low < high) & (high - low <= slack) & ~is_whole
    return is_close


class SurveyPass(NamedTuple):
    space: Space
    checks: Checks
    seed: int
    period: int
    """The sample gets one row in this many."""
    wants_moments: bool

    def visit(self, block: Block, _: BlockHandle) -> Survey:
        columns = block.survey(self.space)
        has_skipped = columns.rows < block.size
        if has_skipped or columns.extent.largest > LARGEST_VALUE:
            self.checks.check_values(block)
        check_weights(block)
        sample = block
        if self.period > 1:
            drawn = one_in_each(self.seed, self.period, block.start, block.start + block.size)
            sample = block.take(drawn - block.start)
        if sample.weights is not None and not sample.weights.all():
            sample = sample.take(np.flatnonzero(sample.weights))
        if has_skipped:
            sample = sample.take(np.flatnonzero(sample.usable(self.space)))
        moments = block.moments(self.space, columns) if self.wants_moments else None
        if block.weights is None:
            return Survey(columns, columns.rows, columns.rows, None, moments, sample)
        weights = block.weights[block.usable(self.space)] if has_skipped else block.weights
        weighing = float(weights.sum()), int(np.count_nonzero(weights)), Extent.of(weights)
        return Survey(columns, *weighing, moments, sample)

    def merge(self, parts: Sequence[Survey]) -> Survey:
        columns, weights, weighted_rows, extents, moments, samples = zip(*parts, strict=True)
        return Survey(
            _merge_columns(columns),
            float(np.sum(weights)),
            sum(weighted_rows),
            extents[0] and reduce(Extent.including, extents),
            moments[0] and Moments(*map(Exact.add, zip(*moments, strict=True))),
            join(samples),
        )


def _merge_columns(parts: Sequence[ColumnSummary]) -> ColumnSummary:
    """Chan's pairwise update, about the mean of the largest part, so that no offset costs digits."""
    counts, means, squares, minima, maxima = (np.array(values) for values in list(zip(*parts, strict=True))[:5])
    pivot, rows = means[counts.argmax()], int(counts.sum())
    mean = pivot + ((means - pivot) * (counts[:, None] / max(rows, 1))).sum(axis=0)
    squares = (squares + counts[:, None] * (means - mean) ** 2).sum(axis=0)
    extent = reduce(Extent.including, (part.extent for part in parts))
    return ColumnSummary(rows, mean, squares, minima.min(axis=0), maxima.max(axis=0), extent)


class MeansPass(NamedTuple):
    """For `missing="mean"`, in a read before the survey: each column's exact sum and weight, NaNs left out."""

    checks: Checks

    def visit(self, block: Block, _: BlockHandle) -> Sequence[Exact]:
        self.checks.check_values(block)
        check_weights(block)
        return block.present_totals()

    def merge(self, parts: Sequence[Sequence[Exact]]) -> Sequence[Exact]:
        return [Exact.add(totals) for totals in zip(*parts, strict=True)]


def column_means(totals: Sequence[Exact], names: Sequence[str] | None) -> Floats:
    sums, weights = (total.fractions()[:-1] for total in totals)
    if not all(weights):
        column = [bool(weight) for weight in weights].index(False)
        raise DataError(f"Column {names[column] if names else column} has no values, so it has no mean to fill in.")
    return np.array([float(total / weight) for total, weight in zip(sums, weights, strict=True)])
