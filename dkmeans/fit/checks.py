"""Refusals of values that cannot be clustered."""

from typing import NamedTuple

import numpy as np

from dkmeans.blocks.block import Block
from dkmeans.errors import DataError
from dkmeans.fit.missing import emptiest_column
from dkmeans.limits import LARGEST_VALUE, LARGEST_WEIGHT, SMALLEST_SPREAD
from dkmeans.readers.source import Source


class BadValue(DataError):
    """Raised where the value is, and worded by `explain` where the source is."""

    def __init__(self, row: int, column: int, value: float) -> None:
        super().__init__(row, column, value)

    def explain(self, source: Source) -> DataError:
        row, column, value = self.args
        name = f" ({source.feature_names[column]!r})" if source.feature_names else ""
        place = source.locate(row, column) if source.locate else f"row {row}, column {column}{name}"
        if np.isnan(value):
            advice = "--missing skip leaves such rows out, and --missing mean fills them in"
            return DataError(
                f"{source.name} has a NaN (a missing value) at {place}; {advice}.{emptiest_column(source)}"
            )
        if abs(value) < SMALLEST_SPREAD:
            return DataError(f"{source.name} has a row too short to square, with {value:g} at {place}; rescale it.")
        if np.isinf(value):
            advice = "only finite values can be clustered: make it NaN, and choose its fate with --missing"
            return DataError(f"{source.name} has an infinity at {place}; {advice}.")
        return DataError(
            f"{source.name} has {value:g} at {place}, too large to square; rescale the data below {LARGEST_VALUE:g}."
        )


class Checks(NamedTuple):
    allows_nan: bool
    cosine: bool

    @classmethod
    def of(cls, source: Source, missing: str, cosine: bool) -> "Checks":
        return cls(missing in ("skip", "mean") or (missing == "auto" and source.has_nodata), cosine)

    def check_values(self, block: Block) -> None:
        """Slow beside the kernels: for a block in which they have met something amiss."""
        if found := block.first_bad_value(self.allows_nan, self.cosine):
            raise BadValue(block.start + found[0], *found[1:])


def check_shape(source: Source) -> None:
    # In scikit-learn's words, which its checks look for.
    for count, ours, theirs in (source.rows, "rows", "sample(s)"), (source.features, "columns", "feature(s)"):
        if not count:
            shape = source.rows, source.features
            raise DataError(
                f"{source.name} has no {ours}: 0 {theirs} (shape={shape}) while a minimum of 1 is required."
            )


def check_weights(block: Block) -> None:
    if block.weights is not None and not (is_good := (block.weights >= 0) & (block.weights <= LARGEST_WEIGHT)).all():
        row = int(is_good.argmin())
        problem = f"The weight of row {block.start + row} is {block.weights[row]:g}"
        raise DataError(f"{problem}; weights must be from 0 to {LARGEST_WEIGHT:g}.")
