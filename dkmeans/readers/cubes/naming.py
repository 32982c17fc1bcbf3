"""The names of a cube's features, such as `z[52.5°N, 10°W]` or `ndvi[month=3]`."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from itertools import product
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from dkmeans.readers.cubes.features import KEY, Record
from dkmeans.readers.rows import kept_positions
from dkmeans.readers.source import Source

if TYPE_CHECKING:
    from dkmeans.model import Model

_Names: TypeAlias = tuple[str, ...] | None
_LATITUDE = re.compile(r"lat|latitude|degrees?_?n(orth)?")


def names_of(record: Record, *, by_position: bool = False) -> tuple[str, ...]:
    """Each variable's name, with its place along each feature dimension. `by_position` names only bands by value."""
    places = {}
    for name, dim in record["dims"].items():
        is_band = dim.get("kind") == "text" and "by" not in dim
        steps = step_names(name, dim) if is_band or not by_position else range(dim["size"])
        prefix = f"{name}=" if by_position else "" if compass(name, dim) else f"{dim.get('by', name)}="
        places[name] = [f"{prefix}{step}" for step in steps]
    return tuple(
        f"{name}[{', '.join(place)}]" if place else name
        for name, variable in record["variables"].items()
        for place in product(*(places[dim] for dim in variable["dims"]))
    )


def comparable_names(model: Model, source: Source) -> tuple[_Names, _Names]:
    """Between cubes, names by position: a model of format 1 has those, and this year's months stand for last year's."""

    def by_position(reading: Mapping[str, Any], names: _Names) -> _Names:
        if not names or KEY not in reading:
            return names
        return tuple(np.array(names_of(reading[KEY], by_position=True), object)[kept_positions(reading)])

    if "feature_dims" not in model.reading or KEY not in source.reading:
        return model.feature_names, source.feature_names
    return by_position(model.reading, model.feature_names), by_position(source.reading, source.feature_names)


def compass(name: str, dim: Record) -> str:
    """The letters of a dimension's positive and negative directions, if it is in degrees on the earth."""
    words = (str(word).lower() for word in (dim.get("by", name), dim.get("units")))
    if dim.get("kind") == "number" and any(map(_LATITUDE.fullmatch, words)):
        return "NS"
    return "EW" if dim.get("kind") == "longitude" else ""


def step_names(name: str, dim: Record) -> Sequence[Any]:
    """A dimension's coordinate in short words that still tell its steps apart, or else its positions."""
    if "values" not in dim:
        return range(dim["size"])
    values = dim["values"]
    if isinstance(values[0], str):
        # Dates lose whatever ending says nothing: the microseconds, the seconds or the time of day.
        endings = (r"[T ]00:00:00(\.0+)?$", r"(?<=:\d\d):00(\.0+)?$", r"\.0+$") if dim["kind"] == "time" else ()
        ending = next((each for each in endings if all(re.search(each, value) for value in values)), "$")
        return [re.sub(ending, "", value) for value in values]
    letters, units = compass(name, dim), dim.get("units", "")
    suffix = f" {units}" if re.fullmatch(r"[A-Za-z]{1,9}", units) else ""

    def spelt(style: str) -> list[str]:
        if letters:
            return [f"{abs(value):{style}}°{letters[value < 0]}" for value in values]
        return [f"{value:{style}}{suffix}" for value in values]

    short = spelt(".7g" if isinstance(values[0], float) else "")  # float32 has no more digits.
    return short if len(set(short)) == len(short) else spelt("")
