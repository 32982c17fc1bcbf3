"""A plain sentence for each cluster, from the model alone, so that a prediction describes it as the fit did."""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkmeans.model import Floats, Model
from dkmeans.readers.columns.meanings import CATEGORIES, Meaning, special_meanings
from dkmeans.reports import words
from dkmeans.reports.spreads import split_variance

_MOST_TRAITS = 4
_NOTABLE = 0.5
"""How many standard deviations from the mean of the other rows a centre must lie for a feature to be named."""
_SHARE_SPREAD = 0.4
"""Stands for the deviation of every value of a category, since by their own the rarest would always stand out most.
A value is then named if its share is 20 points higher than among the others."""
_LONGEST_NAME = 60


class Describer:
    def __init__(self, model: Model) -> None:
        self._model = model
        # A unit vector holds no shares, days or logarithms to turn back.
        self.special = {} if model.space.cosine else special_meanings(model.feature_names, model.reading)
        masses = model.weights if model.weights.any() else np.ones(len(model.centers))
        self._mean, between, _ = split_variance(model, masses, np.zeros(len(masses)))
        # A large cluster lies near the mean of all rows however it differs from the others. But a few far rows are no
        # reason to call all the rest low.
        self._others = np.maximum(1 - masses / masses.sum(), 0.25)
        # Without a record of the columns, each is taken to have an equal part of the spread within the clusters.
        within = model.inertia / masses.sum() / len(between) / model.space.factors**2
        self._has_record = bool(model.baseline and len(model.baseline.quantiles))
        recorded = model.baseline.quantiles.var(axis=1) if model.baseline and self._has_record else 0
        self.spreads = np.sqrt(np.where(recorded > 0, np.maximum(recorded, between), between + within))
        self.shares = [at for at, meaning in self.special.items() if meaning.kind == "share"]
        self.spreads[self.shares] = _SHARE_SPREAD
        columns = groupby(self.shares, lambda at: self.special[at].column)
        self._categories = [list(features) for _, features in columns]
        self._uses = Counter(value for values in model.reading.get(CATEGORIES, {}).values() for value in values)

    def meaning(self, feature: int) -> Meaning:
        names = self._model.feature_names
        return self.special.get(feature) or Meaning(names[feature] if names else f"feature {feature + 1}")

    def sentences(self, clusters: slice | NDArray[Any], shares: Sequence[float]) -> list[str]:
        """For these clusters, which have such `shares` of the rows. It takes a few copies of their centres."""
        centres = self._model.centers[clusters]
        offsets = (centres - self._mean) / self._others[clusters, None]
        for features in self._categories:
            own = offsets[:, features]
            # What a cluster lacks follows from what it has, if it has notably much of anything.
            has_much = own.max(axis=1, keepdims=True) / _SHARE_SPREAD >= _NOTABLE
            offsets[:, features] = np.where(has_much, own.clip(0), own)
        merits = np.abs(offsets, out=offsets) / np.where(self.spreads > 0, self.spreads, np.inf)
        # Among very many features, such as words, those that stand out most would be the rare ones.
        merits = np.where(merits >= _NOTABLE, merits if self._has_record else offsets * self._model.space.factors, 0)
        sentences = []
        for centre, merit, best, share in zip(centres, merits, _largest(merits), shares, strict=True):
            traits = [self._trait(feature, centre.item(feature)) for feature in best if merit[feature]]
            sentences.append(f"{_percent(share)} of rows; {', '.join(traits) or 'near the average in every feature'}")
        return sentences

    def _trait(self, feature: int, own: float) -> str:
        meaning, usual = self.meaning(feature), self._mean.item(feature)
        if meaning.kind == "share":
            name = meaning.value if self._speaks_for_itself(meaning.value) else meaning.title
            own = abs(round(own, 12))  # Weights leave a share of 0 or 1 off by a rounding.
            how, figures = _how_often(own, usual), map(_percent, (own, usual))
        elif meaning.kind == "date":
            name, how = meaning.column, "late" if own > usual else "early"
            figures = map(str, words.dates([own, usual], abs(own - usual)))
        else:
            name, how = meaning.column, "high" if own > usual else "low"
            figures = map(str, _apart(meaning.in_input_units(own), meaning.in_input_units(usual)))
        hedge = "typically " * (meaning.kind == "log")  # These are not the means that a reader would work out.
        return f"{how} {words.shortened(name, _LONGEST_NAME)} ({hedge}{' against '.join(figures)})"

    def _speaks_for_itself(self, value: str) -> bool:
        """As "Female" does, and "2", "UA" and "true" do not."""
        is_word = len(value) > 3 and value[0].isalpha() and value.lower() not in ("true", "false", "none", "other")
        return is_word and self._uses[value] == 1


def _largest(merits: Floats) -> list[list[int]]:
    """The positions of each row's few largest values, largest first."""
    count = min(_MOST_TRAITS, merits.shape[1])
    best = np.sort(np.argpartition(-merits, count - 1, axis=1)[:, :count], axis=1)
    order = np.argsort(-np.take_along_axis(merits, best, axis=1), axis=1, kind="stable")
    return list(np.take_along_axis(best, order, axis=1).tolist())


def _how_often(own: float, usual: float) -> str:
    if own < usual:
        return "less often" if own else "never"
    return "all" if own == 1 else "mostly" if own > 0.5 else "often"


def _percent(share: float) -> str:
    return f"{share:.0%}" if 0.01 <= share <= 0.99 or share in (0, 1) else words.percent(share)


def _apart(own: float, usual: float) -> list[str]:
    """To two figures of their difference."""
    step = abs(own - usual) or math.ulp(own)
    return [words.to_precision(value, step, 1).replace("\N{MINUS SIGN}", "-") for value in (own, usual)]
