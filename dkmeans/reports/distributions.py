"""How the sizes and radii of many clusters are distributed."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkmeans.reports import words
from dkmeans.reports.chart import Chart, linear_axis
from dkmeans.reports.colours import colour
from dkmeans.reports.subject import Subject

_BINS = 40
_TAIL = 0.995
"""Values above this quantile go in the last bar, so that one giant does not squeeze the rest into the first."""


def _histogram(title: str, axis: str, values: NDArray[Any], spell: Callable[[Any], str]) -> Chart:
    quantiles = np.quantile(values, [0, 0.05, 0.5, 0.95, 1, _TAIL], method="nearest")
    *marks, top = quantiles
    low, is_whole = marks[0], values.dtype.kind == "i"
    if is_whole:  # Each bar spans as many whole numbers as the next.
        width = -(-(top - low + 1) // _BINS)
        edges = np.arange(low, top + width + 1, width) - 0.5
    else:
        edges = np.linspace(low, top if top - low > 1e-9 * top else 2 * top or 1, _BINS + 1)
    counts = np.histogram(np.minimum(values, top), edges)[0]
    caption = "From {} to {}, with a median of {}; nine in ten lie between {} and {}.".format(
        *(spell(marks[i]) for i in (0, 4, 2, 1, 3))
    )
    if marks[-1] > edges[-1]:
        caption += " The last bar also holds all that lie beyond it."
    x = linear_axis(axis, edges[0], edges[-1], 0.02, is_whole)
    chart = Chart(title, caption, x, linear_axis("Clusters", 0, 1.05 * counts.max(), 1e-9))
    for count, left, right in zip(counts.tolist(), edges, edges[1:], strict=False):
        right -= (right - left) / 10
        chart.line("area", [left, left, right, right], [0, count, count, 0], colour(0), words.counted(count, "cluster"))
    return chart


def charts(subject: Subject) -> list[Chart]:
    radii = subject.radii[subject.masses > 0]
    return [
        _histogram("Sizes", "Rows in the cluster", subject.model.sizes, "{:,}".format),
        _histogram("Radii", "Root mean square distance to the centre", radii, lambda value: words.number(value, 3)),
    ]
