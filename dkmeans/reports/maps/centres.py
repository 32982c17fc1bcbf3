"""Centres whose features lie on a grid, as small maps of how each differs from the mean of all rows."""

from typing import Any

import numpy as np

from dkmeans.model import Floats
from dkmeans.readers.cubes import features
from dkmeans.readers.cubes.naming import compass, step_names
from dkmeans.reports import words
from dkmeans.reports.colours import colour, field_picture
from dkmeans.reports.ranking import largest_in_order
from dkmeans.reports.subject import Subject

_MOST_CLUSTERS, _MOST_VARIABLES = 24, 4
_LONGEST = 240
"""Cells along a side of a map, which is about as many pixels as the page gives it."""
_FLATTEST = 3
"""No map is more times as wide as it is high, or the reverse."""
_LENGTHS = ("m", "km", "metre", "meter", "metres", "meters")


def centre_maps(subject: Subject) -> list[dict[str, Any]]:
    """For each variable that has two feature dimensions or more, the maps of the largest clusters."""
    model, record = subject.model, subject.model.reading.get(features.KEY)
    mapped = {
        name: dims
        for name, variable in (record["variables"] if record else {}).items()
        if len(dims := _map_dims(record, variable["dims"])) == 2
    }
    if not mapped:
        return []
    shown = largest_in_order(model.sizes, _MOST_CLUSTERS)
    fields = features.on_feature_grid(model, subject.means[shown] - subject.mean)
    panels = [
        {"number": subject.ids[at], "colour": colour(subject.ids[at]), "share": model.sizes[at] / subject.rows}
        for at in shown
    ]
    return [_maps_of(record, name, mapped[name], fields[name], panels) for name in list(mapped)[:_MOST_VARIABLES]]


def _map_dims(record: Any, dims: list[str]) -> list[str]:
    """Those down and across a map: latitude and longitude, or else the last two that are neither times nor bands."""
    spatial = [
        dim
        for dim in dims
        if record["dims"][dim]["size"] > 1 and record["dims"][dim].get("kind") not in ("time", "text")
    ]
    by_letters = {compass(dim, record["dims"][dim]): dim for dim in spatial}
    return [by_letters["NS"], by_letters["EW"]] if {"NS", "EW"} <= by_letters.keys() else spatial[-2:]


def _points_north(name: str, dim: Any) -> bool:
    """A `y` with no units may count an image's lines, which run downwards."""
    is_projected = name.lower() in ("northing", "rlat") or (name.lower() == "y" and dim.get("units") in _LENGTHS)
    return is_projected or compass(name, dim) == "NS"


def _maps_of(record: Any, name: str, sides: list[str], field: Floats, panels: list[dict[str, Any]]) -> dict[str, Any]:
    variable, dims = record["variables"][name], record["dims"]
    others = [dim for dim in variable["dims"] if dim not in sides]
    field = np.moveaxis(field, [1 + variable["dims"].index(dim) for dim in sides], [-2, -1])
    field = field.reshape(len(field), -1, *field.shape[-2:])[:, 0]
    extents, spans = [], []
    for axis, dim in enumerate(sides, start=1):
        steps, values, letters = step_names(dim, dims[dim]), dims[dim].get("values", ()), compass(dim, dims[dim])
        is_rising = len(values) > 1 and values[1] > values[0]
        if is_rising and _points_north(dim, dims[dim]):
            field, steps = np.flip(field, axis), steps[::-1]
        extents.append(f"{dim} from {steps[0]} to {steps[-1]}")
        spans.append(len(steps) * (abs((values[1] - values[0] + 180) % 360 - 180) if letters else 1))
    step = -(-max(field.shape[1:]) // _LONGEST)
    field = field[:, ::step, ::step]
    limit = float(np.abs(np.nan_to_num(field)).max()) or 1.0
    return {
        "name": name,
        "limit": f"{words.number(limit, 3)} {variable.get('units', '')}".strip(),
        "extents": extents,
        "plane": [f"{dim} = {step_names(dim, dims[dim])[0]}" for dim in others],
        "aspect": round(float(np.clip(spans[1] / (spans[0] or 1), 1 / _FLATTEST, _FLATTEST)), 3),
        "has_gaps": bool(np.isnan(field).any()),
        "panels": [panel | {"url": field_picture(own / limit)} for panel, own in zip(panels, field, strict=True)],
    }
