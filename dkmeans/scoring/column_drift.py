"""Faults that show in single columns: a change of units, two columns swapped, and values outside the fitted range.

Columns are compared by their quantiles, so that heavy tails and small days raise no false alarm. A column that merely
differs is no fault: the month is the same all through a day's rows.
"""

import math
from itertools import combinations

import numpy as np

from dkmeans.fit.baseline import LEVELS
from dkmeans.model import Baseline, Floats, Model

_KUIPER = 2.8
"""Kuiper's statistic passes this many standard errors by chance once in 100,000 times."""
_LEAST_GAP = 0.15
_LEAST_FACTOR = 1.5
"""Miles to kilometres is just above it."""
_NATURAL_FACTOR = 8
"""A column may swell or shrink by less of itself, as delays do in a storm, so such a factor must fit more closely."""
_MOST_SUSPECTS, _MOST_NAMED = 8, 3


def is_beyond_chance(share: float, expected: float, rows: int) -> bool:
    """Whether so many of the rows would come up under once in 1,000 times, by Chernoff's bound."""
    if share <= expected:
        return False
    rest = (1 - share) * math.log((1 - share) / (1 - expected)) if share < 1 else 0
    return rows * (share * math.log(share / expected) + rest) > math.log(1000)


def _gap(a: Floats, b: Floats) -> float:
    """Kuiper's statistic: the most by which the two distributions' shares of one interval differ."""
    pooled = np.concatenate([a, b])
    return float(np.ptp(np.searchsorted(a, pooled, "right") - np.searchsorted(b, pooled, "right"))) / len(a)


def _distance(a: Floats, b: Floats) -> float:
    """The earth mover's distance, without the tails."""
    return float(np.abs(a - b)[3:-3].mean())


def _spread(quantiles: Floats) -> float:
    return _distance(quantiles, quantiles[::-1])


class Columns:
    """The quantiles of each column `now` and `then`; of none where rows are very wide.

    For a model with no baseline, those of the centres stand in. They spread less than the rows did, by up to the
    clusters' `radius`, so only gross changes can be told.
    """

    def __init__(self, model: Model, today: Baseline, radius: float) -> None:
        self.now, self.is_rough, self._names = today.quantiles, model.baseline is None, model.feature_names
        self._counts, width = today.counts, len(today.counts)
        if model.baseline:
            self.then, self._fitted_counts, self._slack = (
                model.baseline.quantiles,
                model.baseline.counts,
                np.zeros(width),
            )
        else:
            levels = {"q": LEVELS, "method": "inverted_cdf", "weights": model.sizes}
            self.then = np.array([np.quantile(model.centers[:, i], **levels) for i in range(width)])  # type: ignore[call-overload]
            self._fitted_counts = np.full(width, model.sizes.sum())
            self._slack = radius / model.space.factors[:width]
        self.present = np.flatnonzero(np.minimum(self._counts, self._fitted_counts)).tolist()
        self.changes = np.zeros(model.centers.shape[1])
        """How far each column moved, to rank them by."""
        for i in self.present:
            now, then = self.now[i], self.then[i]
            scale = min(_spread(now), _spread(then)) + self._slack[i] / 4 + 0.01 * np.ptp(np.append(now, then))
            self.changes[i] = np.abs(now - then).mean() / scale if scale else 0

    def name(self, position: int) -> str:
        return self._names[position] if self._names else f"Feature {position + 1}"

    def fault(self, are_rows_far: bool) -> str | None:
        """In words. Where the rows are known to lie far from the centres, less evidence will do to name the cause."""
        changed = [i for i in self.present if self._has_changed(i) or (are_rows_far and self.is_rough)]
        suspects = sorted(changed, key=lambda i: -self.changes[i])[:_MOST_SUSPECTS]
        for i, j in combinations(suspects, 2):
            if self._are_swapped(i, j):
                return f"{self.name(i)!r} and {self.name(j)!r} seem to have changed places"
        slips = [(i, factor) for i in suspects if (factor := self._factor(i))][:_MOST_NAMED]
        if slips:
            clauses = (f"{self.name(i)!r} is {_times(factor)} what it was" for i, factor in slips)
            return f"{' and '.join(clauses)}, which suggests a change of units"
        for i in suspects:
            if self._has_left_range(i):
                now, then = (f"{side[i, len(LEVELS) // 2]:.4g}" for side in (self.now, self.then))
                return f"{self.name(i)!r} has left its range: it is typically {now}, where it was {then}"
        return None

    def _has_changed(self, i: int) -> bool:
        now, then = self.now[i], self.then[i]
        error = math.sqrt(1 / self._counts[i] + 1 / self._fitted_counts[i])
        if not self.is_rough:
            return _gap(now, then) > max(_LEAST_GAP, _KUIPER * error)
        # Rows reach farther than their centres, so these have shrunk if they stop well short of many centres.
        unreached = np.mean(np.abs(then) > 3 * np.abs(now).max())
        return bool(unreached > max(_LEAST_GAP, (_KUIPER * error) ** 2)) or self._has_left_range(i)

    def _has_left_range(self, i: int) -> bool:
        """Whether most values lie beyond the fitted ones by as much again as those span."""
        then = self.then[i]
        margin = np.ptp(then) + 4 * self._slack[i] + 1e-6 * np.abs(then).max()
        share = float(np.mean((self.now[i] < then[0] - margin) | (self.now[i] > then[-1] + margin)))
        return share > 0.5 and is_beyond_chance(share, 0.05 + 2 / self._fitted_counts[i], self._counts[i])

    def _are_swapped(self, i: int, j: int) -> bool:
        pairs = (i, j), (j, i)
        return all(_distance(self.now[a], self.then[b]) < _distance(self.now[a], self.then[a]) / 2 for a, b in pairs)

    def _factor(self, i: int) -> float | None:
        """What the column was multiplied by, if that explains both its size and its spread."""
        now, then = self.now[i], self.then[i]
        size, fitted_size = _distance(now, 0 * now), _distance(then, 0 * then)
        if not (_spread(now) and _spread(then)) or 1 / _LEAST_FACTOR < (factor := size / fitted_size) < _LEAST_FACTOR:
            return None
        if self.is_rough:
            return factor if self._has_changed(i) else None
        left = 0.15 if 1 / _NATURAL_FACTOR < factor < _NATURAL_FACTOR else 0.6
        is_explained = _distance(now / factor, then) < left * _distance(now, then) / max(1, factor)
        return factor if is_explained and 1 / 3 < _spread(now) / _spread(then) / factor < 3 else None


def _times(factor: float) -> str:
    rounded = float(f"{max(factor, 1 / factor):.2g}")
    return f"about {rounded:,.12g} times" if factor > 1 else f"about 1/{rounded:,.12g} of"
