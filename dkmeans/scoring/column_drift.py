"""Faults that show in single columns: lost values, a change of units, a swap, and values outside the fitted range.

Columns are compared by their quantiles, so that heavy tails and small days raise no false alarm. A column that merely
differs is no fault: the month is the same all through a day's rows.
"""

import math
from itertools import combinations

import numpy as np

from dkmeans.fit.baseline import LEVELS, column_period
from dkmeans.model import Baseline, Floats, Model

_KUIPER = 2.8
"""Kuiper's statistic passes this many standard errors by chance once in 100,000 times."""
_LEAST_GAP = 0.15
_LEAST_FACTOR = 1.5
"""Miles to kilometres is just above it."""
_NATURAL_FACTOR = 8
"""A column may swell or shrink by less of itself, as delays do in a storm, so such a factor must fit more closely."""
_LEAST_LOSS = 0.4
"""Of the rows, that lack a column's value on top of the share that did in the fit. Less may be a day's own mix."""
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
    """The mean width of the intervals between opposite quantiles."""
    return _distance(quantiles, quantiles[::-1])


class Columns:
    """The quantiles of each column `now`, in `rows` sampled rows, and `then`; of none where rows are very wide.

    For a model with no baseline, those of the centres stand in. They spread less than the rows did, by up to the
    clusters' `radius`, so only gross changes can be told.
    """

    def __init__(self, model: Model, today: Baseline, rows: int, radius: float) -> None:
        self.now, self.is_rough, self.name = today.quantiles, model.baseline is None, model.feature_name
        self._counts, self._rows, width = today.counts, rows, len(today.counts)
        if model.baseline:
            self.then, self._fitted_counts = model.baseline.quantiles, model.baseline.counts
            self._slack = np.zeros(width)
            # Only rows that are filled in can lack a value here, and then the fit skipped none.
            fitted_rows = int(model.sizes.sum())
            drawn = fitted_rows / column_period(fitted_rows, model.centers.shape[1])
            self._fitted_missing = np.maximum(1 - self._fitted_counts / drawn, 0)
        else:
            levels = {"q": LEVELS, "method": "inverted_cdf", "weights": model.sizes}
            self.then = np.array([np.quantile(model.centers[:, i], **levels) for i in range(width)])  # type: ignore[call-overload]
            self._fitted_counts = np.full(width, model.sizes.sum())
            self._slack = radius / model.space.factors[:width]
            self._fitted_missing = np.full(width, 0.5)  # Presumed, so that only an all but empty column counts.
        self.present = np.flatnonzero(np.minimum(self._counts, self._fitted_counts)).tolist()
        self.changes = np.zeros(model.centers.shape[1])
        """How far each column moved, to rank them by."""
        for i in self.present:
            now, then = self.now[i], self.then[i]
            scale = min(_spread(now), _spread(then)) + self._slack[i] / 4 + 0.01 * np.ptp(np.append(now, then))
            self.changes[i] = np.abs(now - then).mean() / scale if scale else 0

    def fault(self, are_rows_far: bool, excused_gap: float) -> str | None:
        """In words. Where the rows are known to lie far from the centres, less evidence will do to name the cause.

        Otherwise a small factor is no fault if it makes less than `excused_gap`, which other shares of the groups do.
        """
        if lost := self._lost_values():
            return lost
        changed = [i for i in self.present if self._has_changed(i) or (are_rows_far and self.is_rough)]
        suspects = sorted(changed, key=lambda i: -self.changes[i])[:_MOST_SUSPECTS]
        for i, j in combinations(suspects, 2):
            if self._are_swapped(i, j):
                return f"{self.name(i)!r} and {self.name(j)!r} seem to have changed places"
        excused_gap = 0 if are_rows_far else excused_gap
        slips = [(i, factor) for i in suspects if (factor := self._factor(i, excused_gap))][:_MOST_NAMED]
        if slips:
            clauses = (f"{self.name(i)!r} is {_times(factor)} what it was" for i, factor in slips)
            return f"{' and '.join(clauses)}, which suggests a change of units"
        for i in suspects:
            if self._is_zeroed(i):
                return f"{self.name(i)!r} is 0 throughout, which suggests a default in place of its values"
            if self._has_left_range(i):
                now, then = (f"{side[i, len(LEVELS) // 2]:.4g}" for side in (self.now, self.then))
                return f"{self.name(i)!r} has left its range: it is typically {now}, where it was {then}"
        return None

    def _lost_values(self) -> str | None:
        """Means fill the gaps and lie near the centres, so a column that was lost makes the rows seem to fit better."""
        if not (self._rows and len(self._counts)):
            return None
        missing = 1 - self._counts / self._rows
        i = int(np.argmax(missing - self._fitted_missing))
        now, then = missing[i], self._fitted_missing[i]
        if now - then >= _LEAST_LOSS and is_beyond_chance(now, then + _LEAST_LOSS / 4, self._rows):
            return f"{self.name(i)!r} has no value in {now:.0%} of them, and its fitted mean stands in"
        return None

    def _is_zeroed(self, i: int) -> bool:
        """Only for a measurement, whose quantiles mostly differ. A flag or a weekday may well be 0 all day."""
        return not self.now[i].any() and len(np.unique(self.then[i])) > len(LEVELS) / 2 and bool(self.then[i].all())

    def _has_changed(self, i: int) -> bool:
        now, then = self.now[i], self.then[i]
        error = math.sqrt(1 / self._counts[i] + 1 / self._fitted_counts[i])
        if not self.is_rough:
            return _gap(now, then) > max(_LEAST_GAP, _KUIPER * error)
        # Rows reach farther than their centres, so these have shrunk if they stop well short of many centres.
        unreached = np.mean(np.abs(then) > 3 * np.abs(now).max())
        return bool(unreached > max(_LEAST_GAP, (_KUIPER * error) ** 2)) or self._has_left_range(i)

    def _has_left_range(self, i: int) -> bool:
        """Whether most values lie beyond the fitted ones by as much again as those span, or below 0 where none did."""
        then = self.then[i]
        margin = np.ptp(then) + 4 * self._slack[i] + 1e-6 * np.abs(then).max()
        least = then[0] - margin if self.is_rough or then[0] < 0 else max(then[0] - margin, 0)
        share = float(np.mean((self.now[i] < least) | (self.now[i] > then[-1] + margin)))
        return share > 0.5 and is_beyond_chance(share, 0.05 + 2 / self._fitted_counts[i], self._counts[i])

    def _are_swapped(self, i: int, j: int) -> bool:
        pairs = (i, j), (j, i)
        return all(_distance(self.now[a], self.then[b]) < _distance(self.now[a], self.then[a]) / 2 for a, b in pairs)

    def _factor(self, i: int, excused_gap: float) -> float | None:
        """What the column was multiplied by, if that explains both its size and its spread."""
        now, then = self.now[i], self.then[i]
        size, fitted_size = _distance(now, 0 * now), _distance(then, 0 * then)
        if not (_spread(now) and _spread(then)) or 1 / _LEAST_FACTOR < (factor := size / fitted_size) < _LEAST_FACTOR:
            return None
        if self.is_rough:
            return factor if self._has_changed(i) else None
        is_natural = 1 / _NATURAL_FACTOR < factor < _NATURAL_FACTOR
        if is_natural and _gap(now, then) < excused_gap:
            return None
        unexplained = 0.15 if is_natural else 0.6
        is_explained = _distance(now / factor, then) < unexplained * _distance(now, then) / max(1, factor)
        return factor if is_explained and 1 / 3 < _spread(now) / _spread(then) / factor < 3 else None


def _times(factor: float) -> str:
    rounded = float(f"{max(factor, 1 / factor):.2g}")
    return f"about {rounded:,.12g} times" if factor > 1 else f"about 1/{rounded:,.12g} of"
