"""Drift: how new rows compare with those that a model was fitted on.

The figures are `fit_ratio`, the clusters' shares and the columns that moved most. The warning does not rest on the
ratio alone, which one wild row can decide and which a shrunken column leaves as it was. It is given when more rows lie
far from their centres than chance can explain, or when a column shows a known fault (`column_drift.py`).
"""

import math
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from dkmeans.fit.baseline import DISTANCE_LEVELS, DISTANCE_ROWS, ThinSample, ThinSampler, baseline_of, drawn_from
from dkmeans.fit.labelling import Labelled
from dkmeans.fit.measure import Measured
from dkmeans.model import Floats, Model
from dkmeans.readers.source import Source
from dkmeans.scoring.column_drift import Columns, is_beyond_chance

_MOST_COLUMNS = 5
_LEAST_FAR_SHARE = 0.02
"""Fewer far rows are outliers, which a large day always has."""
_CERTAIN_RATIO = 100
"""By Markov's inequality, under one day in 100 gets there by chance, however heavy the tails."""
_TAILS_BY_MEAN = ((2.0, 0.5), (12.0, 0.02), (100.0, 0.002))
"""For a model with no baseline: multiples of its mean squared distance, and the shares of rows presumed beyond them."""


class DriftSample(NamedTuple):
    thin: ThinSample
    totals: Floats
    """Each column's sum over the rows of `thin.squared`."""


class DriftCollector(NamedTuple):
    sampler: ThinSampler

    @classmethod
    def plan(cls, source: Source) -> Self:
        return cls(ThinSampler.plan(source))

    def collect(self, labelled: Labelled) -> DriftSample:
        drawn, totals = drawn_from(labelled, self.sampler.distance_period), np.zeros(labelled.block.features)
        if len(drawn):
            totals = labelled.block.take(drawn).survey(labelled.labeller.space).mean * len(drawn)
        return DriftSample(self.sampler.collect(labelled), totals)

    def merge(self, parts: Sequence[DriftSample]) -> DriftSample:
        thin, totals = zip(*parts, strict=True)
        return DriftSample(self.sampler.merge(thin), np.sum(totals, axis=0))


class MovedColumn(NamedTuple):
    position: int
    name: str
    mean: float
    fitted_mean: float


class Drift(NamedTuple):
    fit_ratio: float | None = None
    """None if there are no usable rows, or if the model's centres were edited, so that it knows no rows of its own."""
    rows: int = 0
    shares: Floats = np.empty(0)
    fitted_shares: Floats = np.empty(0)
    """Of the rows, in each cluster."""
    moved: Sequence[MovedColumn] = ()
    warnings: Sequence[str] = ()
    columns: Columns | None = None

    @property
    def moved_share(self) -> float:
        """The least share of the rows that would have to change cluster, to give the fitted shares."""
        return float(np.abs(self.shares - self.fitted_shares).sum() / 2)

    def summary(self) -> dict[str, Any]:
        return {
            "fit_ratio": self.fit_ratio,
            "share_changes": ((self.shares - self.fitted_shares).round(9) + 0).tolist(),
            "columns_moved": [
                {"column": column.name, "mean": column.mean, "fitted_mean": column.fitted_mean} for column in self.moved
            ],
        }


def compare(model: Model, measured: Measured) -> Drift:
    """`measured` is of new rows under the model's centres, with a `DriftCollector` among its collectors."""
    if not measured.sizes.any():
        return Drift(warnings=["None of these rows got a cluster; see whether their values are missing."])
    if not model.sizes.any() or not measured.masses.any():
        return Drift()
    floor = _rounding(model)
    then = max(model.inertia / _fitted_weight(model, measured), floor)
    ratio = min(max(measured.inertia / float(measured.masses.sum()), floor) / then, sys.float_info.max)
    rows = int(measured.sizes.sum())
    drift = Drift(ratio, rows, measured.sizes / rows, model.sizes / model.sizes.sum())
    sample = measured.find(DriftSample)
    if not (today := baseline_of(sample.thin)):
        return drift

    means, fitted_means = sample.totals / len(sample.thin.squared), _fitted_means(model, then)
    columns = Columns(model, today, len(sample.thin.points), math.sqrt(then * _optimism(model)))
    order = np.lexsort((-np.abs(means - fitted_means) * model.space.factors, -columns.changes))[:_MOST_COLUMNS]
    moved = [MovedColumn(i, columns.name(i), float(means[i]), float(fitted_means[i])) for i in order.tolist()]
    far = _far_share(model, sample.thin.squared, then, floor, drift.moved_share)
    is_far = bool(far) or ratio > _CERTAIN_RATIO * _optimism(model) * (1 + 1000 * _unseen_share(model))
    # A real slip moves the shares about as far as the column, and chance moves them by under sqrt(K / rows) / 2.
    excused_gap = 0.75 * (drift.moved_share - math.sqrt(len(model.sizes) / rows) / 2)
    cause = columns.fault(is_far, excused_gap) or (is_far and _cause_of_far_rows(far, moved[0]))
    times = f"{ratio:,.0f}" if 100 <= ratio < 1e12 else f"{ratio:.3g}"
    warning = f"These rows do not fit the model: {cause}. Their error is {times} times that of the fitted rows."
    return drift._replace(moved=moved, warnings=[warning] if cause else [], columns=columns)


def _fitted_weight(model: Model, measured: Measured) -> float:
    """A model of the first release does not know its rows' weights, which are presumed to be like the new rows'."""
    if model.masses is None:
        return float(model.sizes.sum() * measured.masses.sum() / measured.sizes.sum())
    return float(model.masses.sum())


def _rounding(model: Model) -> float:
    """The least mean squared distance that counts: for a fit of no error, what float32 would put on its centres."""
    if model.inertia > 0 and not model.space.cosine:
        return sys.float_info.min
    lengths = np.einsum("kf,kf,f->k", model.centers, model.centers, model.space.factors**2)
    return float(np.finfo(np.float32).eps) ** 2 * float(lengths.max()) or sys.float_info.min


def _fitted_means(model: Model, mean_squared: float) -> Floats:
    """Under cosine a cluster's mean is shorter than its centre, by half its mean squared distance."""
    means = np.einsum("k,kf->f", model.sizes / model.sizes.sum(), model.centers)
    return np.asarray(means * (1 - mean_squared / 2 * model.space.cosine))


def _optimism(model: Model) -> float:
    """How much worse new rows may fit with no drift at all, because each centre was drawn towards its own rows.

    With m rows in each of some fixed clusters that is (m + 1) / (m - 1). The clusters' borders were fitted too, which
    the square allows for.
    """
    rows, k = int(model.sizes.sum()), np.count_nonzero(model.sizes)
    return float(((rows + k) / (rows - k)) ** 2) if rows > k else math.inf


def _unseen_share(model: Model) -> float:
    """Of new rows that will lie where no fitted row did. As in Good and Turing's estimate, it is about the share of
    rows that had a centre almost to themselves. They also took the tails out of the inertia."""
    return float((model.sizes[model.sizes <= 4].sum() + 2) / model.sizes.sum())


def _far_share(model: Model, squared: Floats, mean_squared: float, floor: float, moved_share: float) -> float:
    """The share of rows beyond one of the fitted rows' distances, if clearly more are than should be; otherwise 0.

    The first distance is a usual one. More rows in the wider clusters put up to `moved_share` more beyond it.
    """
    rows, unseen = int(model.sizes.sum()), _unseen_share(model)
    if model.baseline:
        pairs = zip(model.baseline.distances.tolist(), DISTANCE_LEVELS, strict=True)
        error = 2 / math.sqrt(min(rows, DISTANCE_ROWS))
        tails = [(1.5 * limit, 1 - level + error * math.sqrt(level * (1 - level)) + unseen) for limit, level in pairs]
        _, high, farthest = model.baseline.distances.tolist()
        tails += [(8 * high, 0.003 + unseen), (10 * farthest, unseen / 10)]  # Presumed, with room for heavy tails.
    else:
        tails = [(multiple * mean_squared, share + unseen) for multiple, share in _TAILS_BY_MEAN]
    for position, (limit, expected) in enumerate(tails):
        share = float(np.mean(squared > max(limit, floor, 1e-6 * mean_squared) * _optimism(model)))
        explained = expected + (moved_share if position == 0 else 0)
        if share >= max(_LEAST_FAR_SHARE, 1.5 * expected) and is_beyond_chance(share, explained, len(squared)):
            return share
    return 0.0


def _cause_of_far_rows(share: float, column: MovedColumn) -> str:
    if not share:
        return "a few of them lie very far from every centre, which suggests wild values or a code for a missing one"
    if share < 0.5:
        return f"{share:.0%} of them lie far from every centre, which suggests a new group; {column.name!r} moved most"
    return f"most lie far from every centre, as if the data or its columns had changed; {column.name!r} moved most"
