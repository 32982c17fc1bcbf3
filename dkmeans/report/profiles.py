"""Each cluster by itself: its size, its silhouettes, and the features that set it apart."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkmeans.engine.context import Arrays
from dkmeans.report import words
from dkmeans.report.chart import Axis, Chart, linear_axis
from dkmeans.report.colours import colour, deviations_picture, shade
from dkmeans.report.subject import Subject

MOST_ROWS = 1000
_MOST_COLUMNS, _MOST_TRAITS, _TRAIT = 12, 3, 0.5
_PICTURE_ROWS, _PICTURE_COLUMNS = 200, 1000


class Row(NamedTuple):
    number: int
    colour: str
    size: int
    share: float
    bar: float
    radius: float
    silhouette: float
    traits: list[tuple[str, bool]]
    """The features farthest from the overall mean, and whether each lies above it."""
    cells: list[tuple[str, str]]
    """The centre's value and its shade, for each column."""
    main_class: tuple[str, float] | None
    drift: Mapping[str, Any] | None


class Column(NamedTuple):
    name: str
    explained: float
    mean: str


def _most(values: NDArray[Any], count: int) -> NDArray[np.intp]:
    """The positions of the largest values, largest first."""
    return np.argsort(-values, kind="stable")[:count]


def _main_classes(subject: Subject, table: Arrays | None) -> dict[int, tuple[str, float]]:
    if table is None:
        return {}
    clusters, counts = table["cell_cluster"], table["cell_count"]
    totals, order = np.bincount(clusters, counts), _most(counts, len(counts))
    firsts = order[np.unique(clusters[order], return_index=True)[1]]
    return {clusters[i]: (subject.class_name(table["cell_class"][i]), counts[i] / totals[clusters[i]]) for i in firsts}


class Profiles:
    def __init__(self, subject: Subject) -> None:
        self.subject, model = subject, subject.model
        self.shown = np.sort(_most(model.sizes, MOST_ROWS))
        masses = subject.masses[self.shown]
        self.squared_radii = subject.errors[self.shown] / np.where(masses > 0, masses, np.inf)
        self.spreads = np.sqrt(subject.variance)
        self.deviations = (subject.means[self.shown] - subject.mean) / np.where(self.spreads, self.spreads, np.inf)
        self.explained = np.minimum(1, np.einsum("c,cf,cf->f", masses / masses.sum(), self.deviations, self.deviations))
        self.is_wide = len(self.spreads) > _MOST_COLUMNS
        self.features = _most(self.explained, _MOST_COLUMNS) if self.is_wide else np.arange(len(self.spreads))

    def _value(self, value: float, feature: int) -> str:
        """To a hundredth of the feature's spread, however far from zero it lies."""
        spread = self.spreads[feature] or abs(value) or 1
        decimals = 2 - int(np.floor(np.log10(spread)))
        if -7 <= decimals <= 6 and abs(value) < 1e15:
            return words.fixed(value, max(decimals, 0))
        return words.number(value, 3 + int(np.log10(max(1, abs(value) / spread))))

    def columns(self) -> list[Column]:
        subject = self.subject
        return [Column(subject.feature(f), self.explained[f], self._value(subject.mean[f], f)) for f in self.features]

    def rows(self, table: Arrays | None, drift: Sequence[Mapping[str, Any]]) -> list[Row]:
        subject, found, sizes = self.subject, self.subject.silhouette, self.subject.model.sizes
        weights = np.bincount(found.labels, found.weights, len(sizes))
        silhouettes = np.bincount(found.labels, found.weights * found.values, len(sizes)) / np.where(
            weights, weights, np.nan
        )
        classes, drifts = _main_classes(subject, table), {entry["cluster"]: entry for entry in drift}
        rows, largest = [], sizes.max()
        for c, deviations, squared in zip(self.shown.tolist(), self.deviations, self.squared_radii, strict=True):
            strong = np.flatnonzero(np.abs(deviations) >= _TRAIT)
            traits = strong[_most(np.abs(deviations[strong]), _MOST_TRAITS)]
            rows.append(
                Row(
                    number=subject.ids[c],
                    colour=colour(subject.ids[c]),
                    size=sizes[c],
                    share=sizes[c] / subject.rows,
                    bar=sizes[c] / largest,
                    radius=np.sqrt(squared),
                    silhouette=silhouettes[c],
                    traits=[(subject.feature(f), deviations[f] > 0) for f in traits],
                    cells=[(self._value(subject.model.centers[c, f], f), shade(deviations[f])) for f in self.features],
                    main_class=classes.get(c),
                    drift=drifts.get(subject.ids[c]),
                )
            )
        return rows

    def picture(self) -> dict[str, Any]:
        """Many more features than the table has room for, a pixel each."""
        clusters = np.sort(_most(self.subject.model.sizes[self.shown], _PICTURE_ROWS))
        features = np.sort(_most(self.explained, _PICTURE_COLUMNS))
        return {
            "url": deviations_picture(self.deviations[np.ix_(clusters, features)]),
            "clusters": [self.subject.ids[c] for c in self.shown[clusters]],
            "features": len(features),
            "ends": [self.subject.feature(f) for f in features[[0, -1]]],
        }


def silhouette_profile(subject: Subject, width: int, height: int) -> Chart:
    found = subject.silhouette
    order = np.lexsort((-found.values, found.labels))
    clusters, starts = np.unique(found.labels[order], return_index=True)
    members = np.split(order, starts[1:])
    shown = np.sort(_most(subject.masses[clusters], MOST_ROWS))
    is_crowded = len(shown) > 40
    if is_crowded:
        means = np.array([np.average(found.values[members[i]], weights=found.weights[members[i]]) for i in shown])
        shown = shown[_most(means, len(shown))]
    # Even the smallest cluster gets room to be seen.
    widths = np.maximum(subject.masses[clusters[shown]] / subject.masses.sum(), min(0.03, 0.5 / len(shown)))
    edges = np.cumsum([0, *widths]) / widths.sum()
    shapes = []
    for i, share in zip(shown, np.diff(edges), strict=True):
        count = int(share * width / 3)
        places = np.linspace(0, 1, count) if count > 2 else np.full(2, 0.5)
        weights = found.weights[members[i]]
        shapes.append(np.interp(places, (weights.cumsum() - weights / 2) / weights.sum(), found.values[members[i]]))
    heights = np.concatenate(shapes)
    title = "Clusters, from the best separated to the least" if is_crowded else "Rows, by cluster"
    caption = (
        "The rows of each cluster, best first. Near 1 a row sits well inside its cluster; near 0 it lies between two."
    )
    y = linear_axis("Silhouette", min(0, heights.min()), max(heights.max(), found.score), 0.04)
    chart = Chart("Silhouette profile", caption, Axis(title, 0, 1), y, width, height)
    for c, shape, left, right in zip(clusters[shown], shapes, edges, edges[1:], strict=False):
        right -= 0 if is_crowded else 2 / width
        number = subject.ids[c]
        xs = [left, *np.linspace(left, right, len(shape)), right]
        chart.line("area", xs, [0, *shape, 0], colour(number), f"Cluster {number}")
        if not is_crowded and (right - left) * width > 7 * len(str(number)):
            chart.label("under", (left + right) / 2, y.low, str(number))
    chart.level(found.score, f"mean {words.fixed(found.score)}")
    return chart
