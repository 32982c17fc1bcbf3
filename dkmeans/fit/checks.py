"""Refusals of values that cannot be clustered."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkmeans.engine.loading import Block
from dkmeans.errors import DataError
from dkmeans.readers.source import Source

LARGEST_VALUE = 1e130
SMALLEST_SPREAD = 1e-130
LARGEST_WEIGHT = 1e25
"""Within these, no sum of weighted squares leaves the range of float64."""
_SLAB = 2**18


class BadValue(DataError):
    """Raised where the value is, and worded by `explain` where the source is."""

    def __init__(self, row: int, column: int, value: float) -> None:
        super().__init__(row, column, value)

    def explain(self, source: Source) -> DataError:
        row, column, value = self.args
        name = f" ({source.feature_names[column]})" if source.feature_names else ""
        place = source.locate(row, column) if source.locate else f"row {row}, column {column}{name}"
        if np.isnan(value):
            advice = 'missing="skip" leaves such rows out, and missing="mean" fills them in'
            return DataError(f"{source.name} has a NaN (a missing value) at {place}; {advice}.")
        if abs(value) < SMALLEST_SPREAD:
            return DataError(f"{source.name} has a row too short to square, with {value:g} at {place}; rescale it.")
        if np.isinf(value):
            advice = "only finite values can be clustered: make it NaN, and choose its fate with missing="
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
        if block.rows.dtype.kind != "f":
            return
        length = max(1, _SLAB // block.rows.shape[1])
        largest = min(LARGEST_VALUE, float(np.finfo(block.rows.dtype).max))
        for first in range(0, len(block.rows), length):
            magnitudes = np.abs(block.rows[first : first + length])
            is_bad = magnitudes > largest if self.allows_nan else ~(magnitudes <= largest)
            if self.cosine and block.rows.dtype == np.float64:
                is_bad |= (magnitudes > 0) & (magnitudes.max(axis=1, keepdims=True) < SMALLEST_SPREAD)
            if is_bad.any():
                row, column = divmod(int(is_bad.argmax()), is_bad.shape[1])
                raise BadValue(block.start + first + row, column, float(block.rows[first + row, column]))


def check_shape(source: Source) -> None:
    # In scikit-learn's words, which its checks look for.
    for count, ours, theirs in (source.rows, "rows", "sample(s)"), (source.features, "columns", "feature(s)"):
        if not count:
            shape = source.rows, source.features
            raise DataError(
                f"{source.name} has no {ours}: 0 {theirs} (shape={shape}) while a minimum of 1 is required."
            )


def check_weights(weights: NDArray[Any], start: int) -> None:
    is_good = (weights >= 0) & (weights <= LARGEST_WEIGHT)
    if not is_good.all():
        row = int(is_good.argmin())
        raise DataError(
            f"The weight of row {start + row} is {weights[row]:g}; weights must be from 0 to {LARGEST_WEIGHT:g}."
        )
