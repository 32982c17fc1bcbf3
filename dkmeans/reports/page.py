"""report.html: one page that needs no network and runs no script."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkmeans import __version__
from dkmeans.fit.measure import Measured
from dkmeans.fit.problem import Problem
from dkmeans.model import Model
from dkmeans.readers.columns.meanings import ENCODED
from dkmeans.reports import curves, distributions
from dkmeans.reports.chart import FULL_WIDTH, HALF_WIDTH, Chart
from dkmeans.reports.colours import colour, labels_picture
from dkmeans.reports.maps.centres import centre_maps
from dkmeans.reports.profiles import Profiles, silhouette_profile
from dkmeans.reports.scatter import HEIGHT, Plane
from dkmeans.reports.segments.kept import MOST_ROWS, LabelsOf, Means, Shares, kept_profiles
from dkmeans.reports.segments.sentences import Describer
from dkmeans.reports.subject import CROWD, Subject, gather
from dkmeans.reports.templating import fill
from dkmeans.scoring.agreement import Contingency
from dkmeans.scoring.sweep import SweepResult

_MAP_HEIGHT, _MOST_IN_LEGEND = 620, 30
_MOST_GONE = 20
"""Clusters that are named for having gone since the previous result."""


def _views(subject: Subject, plane: Plane) -> list[Chart]:
    has_profile = len(subject.silhouette.values) > 0
    if subject.truth is not None:
        views = [plane.clusters(HALF_WIDTH, HEIGHT), plane.classes()]
        return [*views, silhouette_profile(subject, FULL_WIDTH, 280)] if has_profile else views
    if not has_profile:
        return [plane.clusters(FULL_WIDTH, 520)]
    if len(subject.ids) > CROWD:
        return [plane.clusters(FULL_WIDTH, 620), silhouette_profile(subject, FULL_WIDTH, 280)]
    return [plane.clusters(HALF_WIDTH, HEIGHT), silhouette_profile(subject, HALF_WIDTH, HEIGHT)]


def _progress(subject: Subject, plane: Plane) -> list[Chart]:
    """A curve needs two iterations in which the centres moved, and a path one."""
    paths, has_curve = None if subject.is_many else plane.paths(), np.count_nonzero(subject.model.shifts) > 1
    size = (HEIGHT, HALF_WIDTH) if paths else (240, FULL_WIDTH)
    return [*([paths] if paths else []), *([curves.convergence(subject.model, *size)] if has_curve else [])]


def _map(subject: Subject, labels: NDArray[np.int32]) -> dict[str, Any]:
    height, width = labels.shape
    legend = [(colour(number), f"Cluster {number}") for number in subject.ids[: _MOST_IN_LEGEND + 1]]
    shown_width = max(120, _MAP_HEIGHT * width // height)
    return {"url": labels_picture(labels), "width": shown_width, "legend": legend * (len(legend) <= _MOST_IN_LEGEND)}


def _drift(entries: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    shifts = [entry["shift"] for entry in entries if entry["status"] == "kept"] or [np.nan]
    gone = (entry for entry in entries if entry["status"] == "gone")
    return {
        "counts": Counter(entry["status"] for entry in entries),
        "median": float(np.median(shifts)),
        "farthest": max(shifts),
        "gone": list(islice(gone, _MOST_GONE)),
    }


def _settings(model: Model) -> dict[str, str]:
    # A mapping is a record of what was read, such as a cube's coordinates, and no setting.
    reading = {
        name: value
        for name, value in model.reading.items()
        if value and not isinstance(value, Mapping) and name != ENCODED
    }
    given = {**model.options, **reading, "version": __version__}
    spelt = {
        name: ", ".join(map(str, value)) if isinstance(value, list | tuple) else value for name, value in given.items()
    }
    return {name: "none" if value is None else str(value) for name, value in spelt.items()}


def render(
    problem: Problem,
    model: Model,
    measured: Measured,
    summary: Mapping[str, Any],
    sweep: SweepResult | None = None,
    command: str = "",
    label_map: NDArray[np.int32] | None = None,
    timeline: Mapping[str, Any] | None = None,
    labels_of: LabelsOf | None = None,
) -> str:
    """`measured` is of the model's centres, with `collector_for(problem, k)` among its collectors.

    The rows need not be those that the model was fitted on. Kept columns are shown if there is `labels_of`.
    """
    describer = Describer(model)
    model = replace(model, sizes=measured.sizes, masses=measured.masses, inertia=measured.inertia)
    subject = gather(problem, model, measured)
    if sweep and (row := sweep.table[list(sweep.models).index(sweep.best_k)])["silhouette"] is not None:
        # A second estimate would differ from the table's in the last place.
        agreed = subject.silhouette._replace(score=row["silhouette"], error=row["silhouette_error"])
        subject = replace(subject, silhouette=agreed)
    contingency = None if problem.source.truth is None else measured.find(Contingency)
    plane, profiles, maps = Plane(subject), Profiles(subject, describer), centre_maps(subject)
    has_kept = problem.source.records and problem.source.records.kept
    kept = kept_profiles(problem.source, labels_of, subject.ids[profiles.shown]) if labels_of and has_kept else {}
    return fill(
        "page.html",
        input=problem.source.name,
        model=model,
        summary=summary,
        k=len(subject.ids),
        rows=subject.rows,
        features=problem.source.features,
        explained=subject.explained,
        sweep=sweep,
        ks=sweep and list(sweep.models),
        curves=sweep and curves.score_curves(sweep),
        silhouette=subject.silhouette.score,
        is_too_costly=not len(subject.silhouette.values) and np.count_nonzero(subject.masses) > 1,
        error=subject.silhouette.error,
        map=None if label_map is None else _map(subject, label_map),
        centre_maps=maps,
        timeline=timeline,
        is_many=subject.is_many,
        is_sparse=profiles.is_sparse,
        distributions=distributions.charts(subject) if subject.is_many else (),
        views=_views(subject, plane),
        drift=summary.get("drift") and _drift(summary["drift"]),
        clusters=profiles.rows(contingency, summary.get("drift") or ()),
        columns=profiles.columns([each for each in kept.values() if isinstance(each, Means)]),
        numbers=len(profiles.numbers),
        breakdowns=profiles.breakdowns([each for each in kept.values() if isinstance(each, Shares)]),
        unshown=[name for name, found in kept.items() if found is None],
        is_kept_sampled=bool(kept) and problem.source.rows > MOST_ROWS,
        picture=profiles.picture() if profiles.is_wide else None,
        progress=_progress(subject, plane),
        command=command,
        settings=_settings(model),
    )
