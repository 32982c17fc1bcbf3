"""How a sweep's curves are shown, and their Matplotlib figure."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from dkmeans.scoring.sweep import SweepResult

TITLES = {
    "inertia": "Inertia",
    "silhouette": "Silhouette",
    "calinski_harabasz": "Calinski-Harabasz",
    "davies_bouldin": "Davies-Bouldin",
}


def is_geometric(ks: Sequence[int]) -> bool:
    return len(ks) > 2 and ks[-1] - ks[-2] >= 4 * (ks[1] - ks[0]) and ks[-1] >= 16 * ks[0]


def is_steep(values: Sequence[float]) -> bool:
    """Whether a linear axis would flatten all but the first few."""
    return 0 < 50 * min(values) < max(values)


def plot_curves(sweep: SweepResult) -> Figure:
    from matplotlib import pyplot, ticker

    figure, grid = pyplot.subplots(2, 2, figsize=(9, 6), sharex=True, layout="constrained")
    columns = {name: np.array([row[name] for row in sweep.table], float) for name in sweep.table[0]}
    ks, errors = columns["k"], columns["silhouette_error"]
    for axes, (score, title) in zip(grid.flat, TITLES.items(), strict=True):
        axes.plot(ks, columns[score], "o-", color="C0", markersize=4)
        axes.axvline(sweep.best_k, color="C1", linestyle="--", label=f"best K = {sweep.best_k}")
        axes.set(title=title, xlabel="K")
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
    inertia, silhouette = grid[0]
    if is_steep(columns["inertia"].tolist()):
        inertia.set_yscale("log")
    if is_geometric(list(sweep.models)):
        inertia.set_xscale("log", base=2)
        inertia.xaxis.set_major_formatter("{x:g}")
    else:
        inertia.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
    if sweep.elbow_k is not None:
        elbow = sweep.elbow_k, sweep.models[sweep.elbow_k].inertia
        inertia.plot(*elbow, "o", color="C1", markersize=9, label=f"elbow at {sweep.elbow_k}")
    silhouette.fill_between(ks, columns["silhouette"] - errors, columns["silhouette"] + errors, alpha=0.2, linewidth=0)
    if sweep.noise is not None:
        silhouette.plot(sweep.best_k, sweep.noise, "o", color="grey", label="matched noise")
    for axes in grid[0]:
        axes.set_xlabel("")
        axes.legend(frameon=False)
    figure.suptitle(sweep.verdict, wrap=True)
    return figure
