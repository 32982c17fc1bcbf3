"""Each cluster by itself: its size, its silhouettes, and the features that set it apart."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkmeans.model import Floats
from dkmeans.readers.columns.meanings import Meaning
from dkmeans.reports import words
from dkmeans.reports.chart import Axis, Chart, linear_axis
from dkmeans.reports.colours import colour, deviations_picture, shade
from dkmeans.reports.ranking import largest, largest_in_order
from dkmeans.reports.segments.breakdowns import breakdown, feature_shares
from dkmeans.reports.segments.kept import Means, Shares
from dkmeans.reports.segments.sentences import Describer
from dkmeans.reports.subject import CROWD, Subject
from dkmeans.scoring.agreement import Contingency

_FEW = 6
"""Of many clusters, so many of the largest, of the smallest and of the loosest are listed."""
_MOST_COLUMNS, _MOST_HEAVIEST = 12, 8
_PICTURE_COLUMNS = 64
"""So many names fit side by side on a laptop."""


class Row(NamedTuple):
    number: int
    reason: str
    """Why it is listed, where not all clusters are."""
    colour: str
    size: int
    bar: float
    sentence: str
    radius: float
    silhouette: float
    heaviest: list[str]
    """For sparse rows: the features in which the centre is largest."""
    main_class: tuple[str, float] | None
    drift: Mapping[str, Any] | None


class Column(NamedTuple):
    name: str
    cells: list[tuple[str, str]]
    """Each listed cluster's value and its shade."""
    mean: str
    explained: float | None
    """None for a kept column."""
    is_log: bool


def _listed(subject: Subject) -> dict[int, str]:
    """The positions of the clusters to list, each with the reason."""
    if not subject.is_many:
        return dict.fromkeys(range(len(subject.ids)), "")
    listed: dict[int, str] = {}
    sizes = subject.model.sizes
    for reason, values in ("largest", sizes), ("smallest", -sizes), ("loosest", subject.radii):
        for position in largest(values, _FEW).tolist():
            listed[position] = f"{listed[position]}, {reason}" if position in listed else reason
    return listed


def _main_classes(subject: Subject, table: Contingency | None, shown: NDArray[np.intp]) -> dict[int, tuple[str, float]]:
    found = {}
    for clusters, classes, counts in table.slabs() if table else ():
        totals, order = np.bincount(clusters, counts), largest(counts.astype(np.int64))
        firsts = order[np.unique(clusters[order], return_index=True)[1]]
        for i in firsts[np.isin(clusters[firsts], shown)]:
            found[int(clusters[i])] = subject.class_name(classes[i]), counts[i] / totals[clusters[i]]
    return found


def _mean_silhouettes(subject: Subject) -> Floats:
    found, k = subject.silhouette, len(subject.ids)
    weights = np.bincount(found.labels, found.weights, k)
    return np.bincount(found.labels, found.weights * found.values, k) / np.where(weights, weights, np.nan)


def _spelt(meaning: Meaning, values: Floats, spread: float) -> list[str]:
    """In the input's units, to a hundredth of the spread. The last value is that of all rows."""
    if meaning.kind == "date":
        return words.dates(values, spread or np.inf)
    values = meaning.in_input_units(values)
    spread *= 1 + abs(values[-1]) if meaning.kind == "log" else 1
    return [words.to_precision(value, spread or abs(values[-1]) or 1, 2) for value in values.tolist()]


def _column(meaning: Meaning, values: Floats, spread: float, explained: float | None) -> Column:
    deviations = np.nan_to_num((values - values[-1]) / (spread or np.inf))
    *cells, (mean, _) = zip(_spelt(meaning, values, spread), map(shade, deviations), strict=True)
    return Column(meaning.title, cells, mean, explained, meaning.kind == "log")


class Profiles:
    def __init__(self, subject: Subject, describer: Describer) -> None:
        self.subject, self._describer, self._reasons = subject, describer, _listed(subject)
        self.shown = np.array(list(self._reasons))
        self.spreads = np.sqrt(subject.variance)
        self.explained = np.minimum(1, subject.between / np.where(self.spreads, subject.variance, np.inf))
        self.numbers = np.delete(np.arange(len(self.spreads)), describer.shares)
        """The features that are no values of categories."""
        self.is_wide = len(self.numbers) > _MOST_COLUMNS
        self.is_sparse = subject.is_sparse and not describer.shares
        # The best explained of sparse features would be rare ones, which a small cluster has to itself.
        self._merits = subject.between * subject.model.space.factors**2 if self.is_sparse else self.explained

    def _best(self, count: int) -> NDArray[np.intp]:
        return self.numbers[largest(self._merits[self.numbers], count)]

    def _heaviest(self, cluster: int) -> list[str]:
        model = self.subject.model
        weights = np.abs(model.centers[cluster]) * model.space.factors
        stored = np.flatnonzero(weights)
        return [self.subject.model.feature_name(f) for f in stored[largest(weights[stored], _MOST_HEAVIEST)]]

    def columns(self, kept: Sequence[Means]) -> list[Column]:
        subject, columns = self.subject, []
        for f in (self._best(_MOST_COLUMNS) if self.is_wide else self.numbers).tolist():
            meaning = self._describer.special.get(f) or Meaning(subject.model.feature_name(f))
            values = np.append(subject.model.centers[self.shown, f], subject.mean[f])
            columns.append(_column(meaning, values, self.spreads[f], self.explained[f]))
        return columns + [_column(*each, None) for each in kept]

    def breakdowns(self, kept: Sequence[Shares]) -> list[dict[str, Any]]:
        own = list(feature_shares(self.subject, self._describer.special, self.shown))
        return [breakdown(self.subject, self.shown, each, at >= len(own)) for at, each in enumerate([*own, *kept])]

    def rows(self, table: Contingency | None, drift: Sequence[Mapping[str, Any]]) -> list[Row]:
        subject, silhouettes, sizes = self.subject, _mean_silhouettes(self.subject), self.subject.model.sizes
        classes, numbers = _main_classes(subject, table, self.shown), set(subject.ids[self.shown].tolist())
        drifts, most_rows = {entry["cluster"]: entry for entry in drift if entry["cluster"] in numbers}, sizes.max()
        return [
            Row(
                number=subject.ids[c],
                reason=reason,
                colour=colour(subject.ids[c]),
                size=sizes[c],
                bar=sizes[c] / most_rows,
                sentence=self._describer.sentences(slice(c, c + 1), [sizes[c] / subject.rows])[0],
                radius=subject.radii[c],
                silhouette=silhouettes[c],
                heaviest=self._heaviest(c) if self.is_sparse else [],
                main_class=classes.get(c),
                drift=drifts.get(subject.ids[c]),
            )
            for c, reason in self._reasons.items()
        ]

    def picture(self) -> dict[str, Any]:
        """More features than the table has room for, but no more than can be named."""
        clusters = self.shown[largest_in_order(self.subject.model.sizes[self.shown], CROWD)]
        features = np.sort(self._best(_PICTURE_COLUMNS))
        offsets = self.subject.means[np.ix_(clusters, features)] - self.subject.mean[features]
        return {
            "url": deviations_picture(offsets / np.where(self.spreads, self.spreads, np.inf)[features]),
            "clusters": self.subject.ids[clusters].tolist(),
            "features": [self.subject.model.feature_name(f) for f in features],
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
    shown = shown[largest(means[shown])] if is_crowded else shown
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
