"""Refusals of values that cannot be clustered, and a warning of columns that need scaling."""

import re
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from dkmeans.blocks.block import Block
from dkmeans.errors import DataError
from dkmeans.fit.missing import emptiest_column
from dkmeans.limits import LARGEST_VALUE, LARGEST_WEIGHT, SMALLEST_SPREAD
from dkmeans.model import Floats
from dkmeans.readers.columns.meanings import special_meanings
from dkmeans.readers.source import Source

_LOPSIDED = 100
"""A column is in other units than the rest if its variance is so many times their median: ten times the spread."""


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


def scale_warnings(source: Source, variances: Floats) -> list[str]:
    """If one of a table's columns has most of the variance, and is far out of scale with the others.

    Columns that differ only by a number in their names, as pixels and the elements of a vector do, are of one kind.
    """
    names, total = source.feature_names, variances.sum()
    if not (source.records and names and 2 * variances.max() > total):
        return []
    widest, special = int(variances.argmax()), special_meanings(names, source.reading)
    by_column = defaultdict[str, float](float)
    for at in np.flatnonzero(variances).tolist():
        by_column[special[at].column if at in special else names[at]] += variances[at]
    name = special[widest].column if widest in special else names[widest]
    is_one_kind = len({re.sub(r"\d+", "", each) for each in by_column}) == 1 and source.reading.get("header") != "none"
    others = [variance for column, variance in by_column.items() if column != name]
    if not others or is_one_kind or variances[widest] < _LOPSIDED * np.median(others):
        return []
    return [
        f"The column {name!r} has {int(100 * variances[widest] / total)}% of the variance, so it largely "
        "decides the clusters; to give every column an equal say, use --scale standard."
    ]


def check_weights(block: Block) -> None:
    if block.weights is not None and not (is_good := (block.weights >= 0) & (block.weights <= LARGEST_WEIGHT)).all():
        row = int(is_good.argmin())
        problem = f"The weight of row {block.start + row} is {block.weights[row]:g}"
        raise DataError(f"{problem}; weights must be from 0 to {LARGEST_WEIGHT:g}.")
