"""The first read: it checks every value, measures the columns, and draws the sample."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dkmeans.blocks import moments
from dkmeans.blocks.dense import ONE, Extent, Floats, column_table, extent_of, to_points, weights_extent
from dkmeans.engine.context import Arrays
from dkmeans.engine.loading import Block, Slot
from dkmeans.errors import DataError
from dkmeans.fit.checks import LARGEST_VALUE, SMALLEST_SPREAD, Checks, check_weights
from dkmeans.fit.sampling import Sample, join
from dkmeans.kernels.dense import scans
from dkmeans.kernels.draws import one_in_each
from dkmeans.model import Space

_UNIT_VECTORS = Extent(1.0, 2.0**-62)
"""Normalised rows are rounded already, so a grid far below their precision serves."""


@dataclass(frozen=True)
class Survey:
    """Of the usable rows' points. Only `sample`, `extent` and the exact moments are free of rounding by block."""

    rows: int
    skipped: int
    weight: float
    weighty_rows: int
    """Those whose weight is not zero. The sample has no others."""
    mean: Floats
    variance: Floats
    minimum: Floats
    maximum: Floats
    extent: Extent
    weights_extent: Extent | None
    sample: Sample
    period: int
    """The sample has one row in this many."""


class Surveyor(NamedTuple):
    space: Space
    checks: Checks
    seed: int
    period: int
    wants_moments: bool

    def take(self, block: Block, _: Slot) -> Arrays:
        size, weights = len(block.rows), block.weights
        usable, table = column_table(block.rows, self.space)
        extent = extent_of(table)
        if usable < size or extent.largest > LARGEST_VALUE:
            self.checks.check_values(block)
        is_whole = self.period == 1
        sample = (
            Sample.of(block)
            if is_whole
            else Sample.drawn(block, one_in_each(self.seed, self.period, block.start, block.start + size) - block.start)
        )
        if sample.weights is not None and not sample.weights.all():
            sample = sample.take(np.flatnonzero(sample.weights))
        if usable < size:
            sample = sample.take(np.flatnonzero(self._is_usable(sample.rows)))
        mean = table[scans.SUM] / max(usable, 1)
        part = {
            "counts": np.array([usable, size - usable]),
            "mean": table[scans.PIVOT] + mean,
            "squares": np.maximum(table[scans.SQUARES] - mean * table[scans.SUM], 0),
            "least": np.append(table[scans.MINIMUM], extent.finest),
            "most": table[scans.MAXIMUM].copy(),
            **sample.arrays(),
        }
        if weights is not None:
            check_weights(weights, block.start)
            counted = weights if usable == size else weights[self._is_usable(block.rows)]
            part["weight"] = np.array([counted.sum(), np.count_nonzero(counted), *weights_extent(counted)])
        if self.wants_moments:
            part["exact_plain"], part["exact_squares"] = moments.moments(
                block.rows, weights, self.space, extent, usable
            )
        return part

    def _is_usable(self, rows: np.ndarray) -> np.ndarray:
        length = max(1, 2**18 // (rows.shape[1] + 16))
        slabs = (to_points(rows[first : first + length], self.space) for first in range(0, len(rows), length))
        return np.concatenate([np.empty(0, bool), *(np.isfinite(slab).all(axis=1) for slab in slabs)])


def merge(parts: Sequence[Arrays]) -> Arrays:
    def stacked(name: str) -> np.ndarray:
        return np.array([part[name] for part in parts])

    counts, means = stacked("counts"), stacked("mean")
    usable = counts[:, :1]
    pivot = means[usable.argmax()]
    mean = pivot + ((means - pivot) * (usable / max(usable.sum(), 1))).sum(axis=0)
    merged = {
        "counts": counts.sum(axis=0),
        "mean": mean,
        "squares": (stacked("squares") + usable * (means - mean) ** 2).sum(axis=0),
        "least": stacked("least").min(axis=0),
        "most": stacked("most").max(axis=0),
        **join(parts),
    }
    if "weight" in parts[0]:
        total, weighty, largest, finest = stacked("weight").T
        merged["weight"] = np.array([total.sum(), weighty.sum(), largest.max(), finest.min()])
    return merged | merge_exact(parts)


def merge_exact(parts: Sequence[Arrays]) -> Arrays:
    return {name: moments.add([part[name] for part in parts]) for name in parts[0] if name.startswith("exact")}


def conclude(found: Arrays, period: int, space: Space, name: str) -> Survey:
    rows, skipped = map(int, found["counts"])
    if not rows:
        raise DataError(f"Every row of {name} was skipped, for {'being zero or for ' * space.cosine}a missing value.")
    weight, weighty, *weights = found.get("weight", (rows, rows))
    if weight <= 0:
        raise DataError("Every weight is zero, so there is nothing to cluster: at least one must be non-zero.")
    minimum, maximum = found["least"][:-1], found["most"]
    if 0 < (maximum - minimum).max() < SMALLEST_SPREAD:
        raise DataError(
            f"The rows of {name} differ by under {SMALLEST_SPREAD:g}, too little to square; rescale the data."
        )
    extent = (
        _UNIT_VECTORS if space.cosine else Extent(float(max(-minimum.min(), maximum.max())), float(found["least"][-1]))
    )
    sample = Sample.from_arrays(found)
    of_weights = Extent(*map(float, weights)) if weights else None
    return Survey(
        rows,
        skipped,
        float(weight),
        int(weighty),
        found["mean"],
        found["squares"] / rows,
        minimum,
        maximum,
        extent,
        of_weights,
        sample,
        period,
    )


def scale_factors(scale: str, found: Arrays, survey: Survey) -> Floats:
    """A column that does not vary is left as it is."""
    spans = survey.maximum - survey.minimum
    if (is_tiny := (spans > 0) & (spans < SMALLEST_SPREAD)).any():
        raise DataError(
            f"Column {is_tiny.argmax()} varies by under {SMALLEST_SPREAD:g}, too little to scale; rescale it."
        )
    if scale == "standard":
        spans = np.sqrt(moments.variances(found["exact_plain"], found["exact_squares"]))
    return 1 / np.where(spans > 0, spans, 1)


def take_means(checks: Checks, block: Block, _: Slot) -> Arrays:
    """For `missing="mean"`, in a read of its own: each column's exact sum and weight over the values that it has."""
    checks.check_values(block)
    if block.weights is not None:
        check_weights(block.weights, block.start)
    size, features = block.rows.shape
    zeros = Space(np.ones(features), np.zeros(features))
    extent = extent_of(column_table(block.rows, zeros)[1])
    return {
        "exact_sums": moments.moments(block.rows, block.weights, zeros, extent, size)[0],
        "exact_weights": moments.moments(block.rows == block.rows, block.weights, zeros, ONE, size)[0],
    }


def column_means(found: Arrays, names: Sequence[str] | None) -> Floats:
    sums, weights = (moments.fractions(found[name])[:-1] for name in ("exact_sums", "exact_weights"))
    means = np.array(
        [float(total / weight) if weight else math.nan for total, weight in zip(sums, weights, strict=True)]
    )
    if np.isnan(means).any():
        column = int(np.isnan(means).argmax())
        raise DataError(f"Column {names[column] if names else column} has no values, so it has no mean to fill in.")
    return means
