"""Each cluster by itself: its size, its silhouettes, and the features that set it apart."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkmeans.model import Floats
from dkmeans.reports import words
from dkmeans.reports.chart import Axis, Chart, linear_axis
from dkmeans.reports.colours import colour, deviations_picture, shade
from dkmeans.reports.subject import CROWD, Subject
from dkmeans.scoring.agreement import Contingency

_FEW = 6
"""Of many clusters, so many of the largest, of the smallest and of the loosest are listed."""
_MOST_COLUMNS, _MOST_TRAITS, _TRAIT = 12, 3, 0.5
_MOST_HEAVIEST = 8
_PICTURE_ROWS, _PICTURE_COLUMNS = 200, 1000


class Row(NamedTuple):
    number: int
    reason: str
    """Why it is listed, where not all clusters are."""
    colour: str
    size: int
    share: float
    bar: float
    radius: float
    silhouette: float
    traits: list[tuple[str, bool]]
    """The features farthest from the overall mean, and whether each lies above it."""
    heaviest: list[str]
    """For sparse rows, in place of those: the features in which the centre is largest."""
    cells: list[tuple[str, str]]
    """The centre's value and its shade, for each column."""
    main_class: tuple[str, float] | None
    drift: Mapping[str, Any] | None


class FeatureColumn(NamedTuple):
    name: str
    explained: float
    mean: str


def _most(values: NDArray[Any], count: int) -> NDArray[np.intp]:
    """The positions of the largest values, largest first."""
    return np.argsort(-values, kind="stable")[:count]


def _listed(subject: Subject) -> dict[int, str]:
    """The positions of the clusters to list, each with the reason."""
    if not subject.is_many:
        return dict.fromkeys(range(len(subject.ids)), "")
    listed: dict[int, str] = {}
    sizes = subject.model.sizes
    for reason, values in ("largest", sizes), ("smallest", -sizes), ("loosest", subject.radii):
        for position in _most(values, _FEW).tolist():
            listed[position] = f"{listed[position]}, {reason}" if position in listed else reason
    return listed


def _main_classes(subject: Subject, table: Contingency | None, shown: NDArray[np.intp]) -> dict[int, tuple[str, float]]:
    found = {}
    for clusters, classes, counts in table.slabs() if table else ():
        totals, order = np.bincount(clusters, counts), _most(counts.astype(np.int64), len(counts))
        firsts = order[np.unique(clusters[order], return_index=True)[1]]
        for i in firsts[np.isin(clusters[firsts], shown)]:
            found[int(clusters[i])] = subject.class_name(classes[i]), counts[i] / totals[clusters[i]]
    return found


def _mean_silhouettes(subject: Subject) -> Floats:
    found, k = subject.silhouette, len(subject.ids)
    weights = np.bincount(found.labels, found.weights, k)
    return np.bincount(found.labels, found.weights * found.values, k) / np.where(weights, weights, np.nan)


class Profiles:
    def __init__(self, subject: Subject) -> None:
        self.subject, self._reasons = subject, _listed(subject)
        self.shown = np.array(list(self._reasons))
        self._means = subject.model.centers if subject.means is None else subject.means
        self.spreads = np.sqrt(subject.variance)
        self.explained = np.minimum(1, subject.between / np.where(self.spreads, subject.variance, np.inf))
        self.is_wide = len(self.spreads) > _MOST_COLUMNS
        # The best explained of sparse features would be rare ones, which a small cluster has to itself.
        self._merits = subject.between * subject.model.space.factors**2 if subject.is_sparse else self.explained
        self.features = _most(self._merits, _MOST_COLUMNS) if self.is_wide else np.arange(len(self.spreads))

    def _deviations(self, cluster: int) -> Floats:
        """From the mean of all rows, in standard deviations."""
        return np.asarray((self._means[cluster] - self.subject.mean) / np.where(self.spreads, self.spreads, np.inf))

    def _heaviest(self, cluster: int) -> list[str]:
        model = self.subject.model
        weights = np.abs(model.centers[cluster]) * model.space.factors
        stored = np.flatnonzero(weights)
        return [self.subject.feature(f) for f in stored[_most(weights[stored], _MOST_HEAVIEST)]]

    def _value(self, value: float, feature: int) -> str:
        """To a hundredth of the feature's spread, however far from zero it lies."""
        spread = self.spreads[feature] or abs(value) or 1
        decimals = 2 - int(np.floor(np.log10(spread)))
        if -7 <= decimals <= 6 and abs(value) < 1e15:
            return words.fixed(value, max(decimals, 0))
        return words.number(value, 3 + int(np.log10(max(1, abs(value) / spread))))

    def columns(self) -> list[FeatureColumn]:
        subject = self.subject
        return [
            FeatureColumn(subject.feature(f), self.explained[f], self._value(subject.mean[f], f)) for f in self.features
        ]

    def rows(self, table: Contingency | None, drift: Sequence[Mapping[str, Any]]) -> list[Row]:
        subject, silhouettes, sizes = self.subject, _mean_silhouettes(self.subject), self.subject.model.sizes
        classes, numbers = _main_classes(subject, table, self.shown), set(subject.ids[self.shown].tolist())
        drifts = {entry["cluster"]: entry for entry in drift if entry["cluster"] in numbers}
        rows, largest = [], sizes.max()
        for c, reason in self._reasons.items():
            deviations = self._deviations(c)
            strong = np.flatnonzero(np.abs(deviations) >= _TRAIT)
            traits = strong[_most(np.abs(deviations[strong]), _MOST_TRAITS)]
            rows.append(
                Row(
                    number=subject.ids[c],
                    reason=reason,
                    colour=colour(subject.ids[c]),
                    size=sizes[c],
                    share=sizes[c] / subject.rows,
                    bar=sizes[c] / largest,
                    radius=subject.radii[c],
                    silhouette=silhouettes[c],
                    traits=[(subject.feature(f), deviations[f] > 0) for f in traits],
                    heaviest=self._heaviest(c) if subject.is_sparse else [],
                    cells=[(self._value(subject.model.centers[c, f], f), shade(deviations[f])) for f in self.features],
                    main_class=classes.get(c),
                    drift=drifts.get(subject.ids[c]),
                )
            )
        return rows

    def picture(self) -> dict[str, Any]:
        """Many more features than the table has room for, a pixel each."""
        clusters = np.sort(_most(self.subject.model.sizes[self.shown], _PICTURE_ROWS))
        features = np.sort(_most(self._merits, _PICTURE_COLUMNS))
        return {
            "url": deviations_picture(np.array([self._deviations(c)[features] for c in self.shown[clusters]])),
            "clusters": [self.subject.ids[c] for c in self.shown[clusters]],
            "features": len(features),
            "ends": [self.subject.feature(f) for f in features[[0, -1]]],
        }


def _shape(values: Floats, weights: Floats, pixels: float) -> Floats:
    """Falling values, at even steps of their weight."""
    steps = np.linspace(0, 1, max(4, int(pixels / 2)))
    return np.interp(steps, (weights.cumsum() - weights / 2) / weights.sum(), values)


def silhouette_profile(subject: Subject, width: int, height: int) -> Chart:
    """Each cluster's rows, or where clusters are too many to have room for that, their means."""
    found, means = subject.silhouette, _mean_silhouettes(subject)
    shown = np.flatnonzero(~np.isnan(means))
    is_crowded = len(shown) > CROWD
    shown = shown[_most(means[shown], len(shown))] if is_crowded else shown
    # Even the smallest cluster gets room to be seen.
    widths = np.maximum(subject.masses[shown] / subject.masses.sum(), min(0.03, 0.5 / len(shown)))
    edges = np.cumsum([0, *widths]) / widths.sum()
    if is_crowded:
        shapes = [np.full(2, mean) for mean in means[shown]]
        title = "Clusters, from the best separated to the least"
        caption = "Each cluster's mean silhouette; a larger cluster has a wider bar."
    else:
        order = np.argsort(-found.values)
        members = (order[found.labels[order] == c] for c in shown)
        shapes = [_shape(found.values[m], found.weights[m], w * width) for m, w in zip(members, widths, strict=True)]
        title, caption = "Rows, by cluster", "The rows of each cluster, best first."
    caption += " Near 1 a row sits well inside its cluster; near 0 it lies between two."
    heights = np.concatenate(shapes)
    y = linear_axis("Silhouette", min(0, heights.min()), max(heights.max(), found.score), 0.04)
    chart = Chart("Silhouette profile", caption, Axis(title, 0, 1), y, width, height)
    for c, shape, left, right in zip(shown, shapes, edges, edges[1:], strict=False):
        right -= 0 if is_crowded else 2 / width
        number = subject.ids[c]
        xs = [left, *np.linspace(left, right, len(shape)), right]
        chart.line("area", xs, [0, *shape, 0], colour(number), f"Cluster {number}: {words.fixed(means[c], 2)}")
        if not is_crowded and (right - left) * width > 7 * len(str(number)):
            chart.label("under", (left + right) / 2, y.low, str(number))
    chart.level(found.score, f"mean {words.fixed(found.score)}", is_busy=True)
    return chart
