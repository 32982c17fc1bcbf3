"""The report of a prediction: the new rows beside those that the model was fitted on."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from dkmeans.fit.baseline import LEVELS
from dkmeans.model import Model
from dkmeans.reports import words
from dkmeans.reports.chart import Axis, Chart, linear_axis
from dkmeans.reports.colours import GREY, colour
from dkmeans.reports.ranking import largest
from dkmeans.reports.templating import fill
from dkmeans.scoring.column_drift import Columns
from dkmeans.scoring.drift import Drift

_MOST_CLUSTERS, _MOST_CHARTS = 40, 4
_SHARES = Axis("Rows at or below", 0, 1, [(share, f"{share:.0%}") for share in (0, 0.25, 0.5, 0.75, 1)])


def _distributions(columns: Columns, position: int) -> Chart:
    now, then = columns.now[position], columns.then[position]
    name, both = words.shortened(columns.name(position), 50), np.append(now, then)
    caption = "The median is {}, and was {}.".format(*(words.number(side[len(side) // 2]) for side in (now, then)))
    chart = Chart(name, caption, linear_axis(name, float(np.nanmin(both)), float(np.nanmax(both))), _SHARES, height=240)
    chart.legend = [(GREY, "Fitted rows"), (colour(0), "New rows")]
    for quantiles, (shade, hint) in zip((then, now), chart.legend, strict=True):
        chart.line("trace", quantiles, LEVELS, shade, hint)
    return chart


def _charts(drift: Drift) -> list[Chart]:
    columns = drift.columns
    if not columns or columns.is_rough:
        return []
    drawn = [column.position for column in drift.moved if column.position in columns.present]
    return [_distributions(columns, position) for position in drawn[:_MOST_CHARTS]]


def _clusters(model: Model, drift: Drift) -> list[dict[str, Any]]:
    """All of them, or those whose shares moved most."""
    changes, ids = drift.shares - drift.fitted_shares, model.cluster_ids
    shown = np.arange(len(changes)) if len(changes) <= _MOST_CLUSTERS else largest(np.abs(changes), _MOST_CLUSTERS)
    return [
        {"number": ids[c], "colour": colour(ids[c]), "share": drift.shares[c], "before": drift.fitted_shares[c]}
        for c in shown.tolist()
    ]


def render(model: Model, drift: Drift, summary: Mapping[str, Any], command: str) -> str:
    return fill(
        "prediction.html",
        summary=summary,
        drift=drift,
        k=len(model.centers),
        fitted_rows=int(model.sizes.sum()),
        moved_share=drift.moved_share,
        clusters=_clusters(model, drift),
        charts=_charts(drift),
        cosine=model.space.cosine,
        command=command,
    )
