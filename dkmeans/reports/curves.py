"""A sweep's scores against K, and a fit's convergence."""

import numpy as np

from dkmeans.api.plotting import TITLES, is_geometric, is_steep
from dkmeans.model import Model
from dkmeans.reports import words
from dkmeans.reports.chart import Axis, Chart, linear_axis, log_axis
from dkmeans.scoring.sweep import SweepResult

_CAPTIONS = {
    "inertia": "Summed squared distance to the centres. It always falls; past the elbow it falls slowly.",
    "silhouette": "How much nearer a row is to its own cluster than to the next. Higher is better.",
    "calinski_harabasz": "Variance between clusters over that within them. Higher is better.",
    "davies_bouldin": "How much each cluster resembles its nearest rival. Lower is better.",
}
_MOST_DOTS = 60
"""Beyond this many, the dots on a curve would run together."""


def _k_axis(ks: list[int]) -> Axis:
    if not is_geometric(ks):
        return linear_axis("K", ks[0], ks[-1], 0.04, whole=True)
    powers = [2**power for power in range(21) if ks[0] <= 2**power <= ks[-1]]
    return Axis("K", ks[0] / 1.2, ks[-1] * 1.2, [(k, f"{k:,}") for k in powers[:: 1 + len(powers) // 11]], True)


def _curve(sweep: SweepResult, score: str, height: int) -> Chart:
    title, caption = TITLES[score], _CAPTIONS[score]
    ks, values = [row["k"] for row in sweep.table], np.array([row[score] for row in sweep.table], float)
    is_silhouette = score == "silhouette"
    errors = np.array([row["silhouette_error"] if is_silhouette else 0 for row in sweep.table], float)
    noise = sweep.noise if is_silhouette else None
    extremes = np.array([*(values - errors), *(values + errors), noise], float)
    shown = extremes[np.isfinite(extremes)].tolist() or [0, 1]
    if score == "inertia" and is_steep(shown):
        axis = log_axis(f"{title} (log scale)", min(shown), max(shown))
    else:
        axis = linear_axis(title, min(shown), max(shown), 0.08)
    chart = Chart(title, caption, _k_axis(ks), axis, height=height)

    marked = sweep.elbow_k if score == "inertia" else sweep.best_k
    chart.line("chosen", [sweep.best_k] * 2, [axis.low, axis.high])
    chart.label("chosen", sweep.best_k, axis.high, f"K = {sweep.best_k}")
    if (errors > 0).any():
        chart.line("band", [*ks, *ks[::-1]], [*(values + errors), *(values - errors)[::-1]])
        chart.caption += " Estimated from a sample; the band is a 99% interval."
    chart.line("curve", ks, values)
    for k, value in zip(ks, values, strict=True):
        style = "marked" if k == marked else "point" if len(ks) <= _MOST_DOTS else "hidden"
        chart.dots(style, [k], [value], hint=f"K = {k}: {words.number(value)}")
    if score == "inertia" and marked is not None:
        chart.label(f"aside {_side(chart, marked)} raised", marked, values[ks.index(marked)], "elbow")
    if noise is not None:
        chart.dots("noise", [sweep.best_k], [noise], hint=f"Matched noise: {words.fixed(noise)}")
        chart.label(f"aside {_side(chart, sweep.best_k)}", sweep.best_k, noise, "matched noise")
    return chart


def _side(chart: Chart, x: float) -> str:
    return "left" if chart.x.fraction(x) > 0.75 else "right"


def score_curves(sweep: SweepResult) -> list[Chart]:
    """Of the scores that at least two Ks have."""
    return [
        _curve(sweep, score, height)
        for score, height in zip(TITLES, (300, 300, 200, 200), strict=True)
        if np.isfinite(np.array([row[score] for row in sweep.table], float)).sum() > 1
    ]


def convergence(model: Model, height: int, width: int) -> Chart:
    """For a model whose centres moved."""
    shown = [value for value in (*model.shifts.tolist(), model.tolerance) if value > 0]
    iterations = np.arange(1, len(model.shifts) + 1)
    still = model.shifts == 0
    caption = "Summed squared movement of the centres in each iteration on all rows."
    chart = Chart(
        "Convergence",
        caption + (" A grey dot on the axis is no movement at all." if still.any() else ""),
        linear_axis("Iteration", 1, max(2, len(iterations)), whole=True),
        log_axis("Shift (log scale)", min(shown), max(shown)),
        width,
        height,
    )
    if model.tolerance > 0:
        chart.level(model.tolerance, "tolerance")
    chart.line("curve", iterations, model.shifts)
    if len(iterations) <= _MOST_DOTS:
        chart.dots("point", iterations[~still], model.shifts[~still])
    chart.dots("noise", iterations[still], model.shifts[still])
    return chart
