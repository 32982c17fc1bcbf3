"""The rows and centres on a plane: the features themselves up to two, and principal components beyond."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkmeans.model import Floats
from dkmeans.reports import words
from dkmeans.reports.chart import HALF_WIDTH, Chart, linear_axis
from dkmeans.reports.colours import GREY, PALETTE, colour
from dkmeans.reports.ranking import largest
from dkmeans.reports.subject import CROWD, Subject
from dkmeans.scoring.agreement import is_known

HEIGHT = 420
_MOST_CLASSES = 20
"""That get a legend."""
_LAYERS = 4
"""Each colour is drawn in this many turns, so that the last one drawn does not bury the others."""


def _components(points: Any) -> tuple[Floats, Floats]:
    """The first two principal axes, features by 2, and their shares of the variance.

    A few steps of subspace iteration find them, since a full decomposition of wide data takes seconds. The mean is
    taken from the products, and not from the points, which may be sparse.
    """
    points = points / (abs(points).max() or 1)
    mean = points.mean(axis=0)
    basis = np.random.default_rng(0).normal(size=(points.shape[1], min(points.shape[1], 10)))
    for _ in range(5):
        basis = np.linalg.qr(points.T @ (points @ basis - mean @ basis))[0]
    narrow = points @ basis - mean @ basis
    variances, turns = np.linalg.eigh(narrow.T @ narrow)
    axes, total = basis @ turns[:, :-3:-1], (points**2).sum() - len(narrow) * mean @ mean
    shares = (variances[:-3:-1] / (total or 1)).clip(0, 1)
    return axes * np.sign(axes[np.abs(axes).argmax(axis=0), [0, 1]]), shares


def _bounds(values: Floats, typical: int) -> tuple[float, float]:
    """The range, less any values so far out that the rest would shrink to a dot."""
    low, high = np.quantile(values[:typical], [0.005, 0.995])
    near = values[np.abs(values - (low + high) / 2) <= 2 * (high - low)] if high > low else values
    return float(near.min()), float(near.max())


class _Side(NamedTuple):
    title: str
    low: float
    high: float


class Plane:
    def __init__(self, subject: Subject) -> None:
        self.subject, factors = subject, subject.model.space.factors
        typical = subject.points[: subject.typical]
        if len(factors) > 2:
            self.axes, shares = _components(typical)
            self.origin = -typical.mean(axis=0) @ self.axes
            titles = [f"Component {i + 1} ({words.percent(share)} of variance)" for i, share in enumerate(shares)]
        else:
            self.axes = np.eye(len(factors), 2) / factors[:, None]
            self.origin = subject.origin @ np.eye(len(factors), 2)
            titles = [*(words.shortened(subject.model.feature_name(i), 36) for i in range(len(factors))), ""][:2]
        self.points = subject.points @ self.axes + self.origin
        self.centres = np.empty((0, 2)) if subject.is_many else self.project(subject.model.centers)
        if len(factors) == 1:
            self.points[:, 1] = np.random.default_rng(0).uniform(-1, 1, len(self.points))
        both = np.vstack([self.points, self.centres]).T
        self.sides = [
            _Side(title, *_bounds(values, subject.typical)) for title, values in zip(titles, both, strict=True)
        ]

    def project(self, centres: Floats) -> Floats:
        axes = self.axes * self.subject.model.space.factors[:, None]
        return np.asarray((centres - self.subject.origin) @ axes + self.origin)

    def chart(self, title: str, caption: str, width: int = HALF_WIDTH, height: int = HEIGHT) -> Chart:
        """Both axes get one scale, so that distances look as the fit saw them, unless that leaves only a sliver."""
        pixels = np.array([width - Chart.LEAST_LEFT - Chart.RIGHT, height - Chart.TOP - Chart.BOTTOM])
        scales = np.array([side.high - side.low for side in self.sides]) / pixels
        scaled = self.subject.model.options.get("scale") and len(self.axes) == 2
        alike = len(self.axes) > 1 and not scaled and scales.max() < 3 * scales.min()
        rooms = (scales.max() - scales) * pixels / 2 * alike
        x, y = (
            linear_axis(side.title, side.low - room, side.high + room, 0.04)
            for side, room in zip(self.sides, rooms.tolist(), strict=True)
        )
        return Chart(title, caption, x, y._replace(ticks=()) if len(self.axes) == 1 else y, width, height)

    def _draw_rows(self, chart: Chart, shades: NDArray[np.integer], style: str = "") -> None:
        style += " rows few" if len(shades) < 1000 else " rows"
        shades = np.where(shades < 0, -1, shades % len(PALETTE))
        for layer in range(_LAYERS):
            (xs, ys), turn = self.points[layer::_LAYERS].T, shades[layer::_LAYERS]
            for shade in np.unique(turn).tolist():
                chart.dots(style, xs[turn == shade], ys[turn == shade], colour(shade))

    def _smallest_first(self) -> NDArray[np.intp]:
        """Of the centres that are drawn."""
        return np.argsort(self.subject.model.sizes[: len(self.centres)], kind="stable")

    def clusters(self, width: int, height: int) -> Chart:
        subject, k = self.subject, len(self.centres)
        drawn = f"All {subject.rows:,}" if len(self.points) == subject.rows else f"A sample of {len(self.points):,}"
        centres = "; the centres are too many to draw" if subject.is_many else ", with the centres"
        chart = self.chart("Clusters", f"{drawn} rows{centres}.", width, height)
        self._draw_rows(chart, subject.ids[subject.labels])
        for c in self._smallest_first():
            number, (x, y) = subject.ids[c], self.centres[c]
            if k <= CROWD and subject.ids[-1] < 100:
                chart.label("centre", x, y, str(number), colour(number))
            else:
                hint = f"Cluster {number}: {words.counted(subject.model.sizes[c], 'row')}"
                chart.dots("centre" if k <= 300 else "centre crowded", [x], [y], hint=hint)
        across, up = np.vstack([self.points, self.centres]).T
        remarks = {
            "Clusters that overlap here may lie apart in other directions.": len(self.axes) > 2,
            "Rows are spread up and down only to show them.": len(self.axes) == 1,
            "Colours repeat.": subject.ids[-1] >= len(PALETTE),
            "What lies far outside the frame is drawn on its edge.": any(
                values.min() < axis.low or values.max() > axis.high
                for values, axis in ((across, chart.x), (up, chart.y))
            ),
        }
        chart.caption = " ".join([chart.caption, *(remark for remark, holds in remarks.items() if holds)])
        return chart

    def classes(self) -> Chart:
        """A class takes the colour of the cluster that it fills most, so that agreement looks like agreement."""
        subject = self.subject
        assert subject.truth is not None
        known = is_known(subject.truth, subject.truth_names is not None)
        values, classes = np.unique(subject.truth[known], return_inverse=True)
        tints = subject.ids[subject.labels[known]] % len(PALETTE)
        pairs, counts = np.unique(np.column_stack([classes, tints]), axis=0, return_counts=True)
        matched: dict[int, int] = {}
        for position, tint in pairs[largest(counts)].tolist():
            if position not in matched and tint not in matched.values():
                matched[position] = tint
        spare = [tint for tint in range(len(PALETTE)) if tint not in matched.values()] or list(range(len(PALETTE)))
        for turn, position in enumerate(sorted(set(range(len(values))) - set(matched))):
            matched[position] = spare[turn % len(spare)]
        shades = np.full(len(known), -1)
        shades[known] = [matched[position] for position in classes.tolist()]
        chart = self.chart("Known classes", "The same rows, coloured by their known class.")
        self._draw_rows(chart, shades)
        if len(values) <= _MOST_CLASSES:
            chart.legend = [(colour(matched[i]), subject.class_name(value)) for i, value in enumerate(values.tolist())]
        if not known.all():
            chart.legend.append((GREY, "no known class"))
        return chart

    def paths(self) -> Chart | None:
        """None if the centres did not move, or if their paths were not kept."""
        subject = self.subject
        chart = self.chart("Path of the centres", "Each centre from its start (grey) to its end, on all rows.")
        moves = np.array([*map(self.project, subject.model.trail), self.centres]) - self.centres
        extent = np.abs(moves / [chart.x.high - chart.x.low, chart.y.high - chart.y.low]).max()
        if extent <= 1e-9:
            return None
        self._draw_rows(chart, np.full(len(self.points), -1), "faint")
        # After the search on a sample, the centres move by less than a pixel.
        visible = 0.3 / np.sqrt(max(len(self.centres), 9))
        zoom = float(f"{visible / extent:.1g}") if extent < visible / 3 else 1
        if zoom > 1:
            chart.caption += f" They started close to it, so the paths are drawn {zoom:,.0f} times their size."
        paths = self.centres + zoom * moves[np.unique(np.linspace(0, len(moves) - 1, 40).round().astype(int))]
        size = "" if len(self.centres) <= CROWD else " crowded"
        chart.dots(f"noise{size}", *paths[0, self._smallest_first()].T)
        for c in self._smallest_first():
            xs, ys = paths[:, c].T
            chart.line(f"path{size}", xs, ys, colour(subject.ids[c]))
            chart.dots(f"end{size}", xs[-1:], ys[-1:], colour(subject.ids[c]), f"Cluster {subject.ids[c]}")
        return chart
