"""What each feature of a cube is, as a model records it, and where the same features lie in another cube.

The record is `reading["cube"]`:

    {"variables": {NAME: {"dims": [its feature dimensions], "stored": TYPE, "packing": [SCALE, OFFSET], "units": TEXT}},
     "dims": {NAME: {"size": N, "kind": "text" | "number" | "longitude" | "time" | "other", "values": [...]}}}

A dimension whose values are those of a coordinate of another name has that name as "by", and any may have "units".
Features run through the variables in turn, and through each one's dimensions in C order. Those that a fit has left out
are still in the record; see `rows.leave_out`.
"""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from dkmeans.errors import DataError
from dkmeans.readers.cubes.encoding import Encoding
from dkmeans.readers.names import listing
from dkmeans.readers.rows import kept_positions
from dkmeans.readers.source import Source

if TYPE_CHECKING:
    import xarray as xr

    from dkmeans.model import Model

Record: TypeAlias = Mapping[str, Any]
Positions: TypeAlias = NDArray[np.intp]

KEY = "cube"
_TIME_WORD = r"\w*time(stamp|step)?|date|year|season|quarter|month|dekad|week|day|hour|minute|second"
_TIME_NAME = re.compile(rf"(.*_)?(({_TIME_WORD}|period|step|lead|epoch|frame)s?|t|doy|\w+ofyear)(_.*|\d*)")
_LONGITUDE = re.compile(r"lon|long|longitude|degrees?_?e(ast)?")
_ROUNDING = 2.0**-22
"""Of a coordinate's largest value: two steps of float32, in which one copy of a grid may have been kept."""


def describe_variable(dims: Sequence[str], encoding: Encoding, attributes: Mapping[str, Any]) -> dict[str, Any]:
    record: dict[str, Any] = {"dims": list(dims)}
    if encoding.stored_type.kind in "iu":
        record["stored"] = encoding.stored_type.name
    if encoding.scale_and_offset != (1, 0):
        record["packing"] = list(encoding.scale_and_offset)
    if isinstance(attributes.get("units"), str):
        record["units"] = attributes["units"]
    return record


def describe_dimension(name: str, values: NDArray[Any], attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Values that repeat or are missing identify nothing, and are left out."""
    words = [str(word).lower() for word in (name, attributes.get("standard_name"), attributes.get("units"))]
    is_time = attributes.get("axis") == "T" or any(_TIME_NAME.fullmatch(word) for word in words) or "since" in words[2]
    listed: list[Any] = values.tolist()
    if values.dtype.kind == "M":
        kind, listed = "time", np.datetime_as_string(values, "us").tolist()
    elif values.dtype.kind == "m":
        kind, listed = "time", (values / np.timedelta64(1, "s")).tolist()
    elif values.dtype.kind in "iuf":
        kind = "time" if is_time else "longitude" if any(map(_LONGITUDE.fullmatch, words)) else "number"
    else:  # Text, the dates of other calendars, or the tuples of stacked dimensions.
        is_text = isinstance(listed[0], str)
        parts = listed[0] if isinstance(listed[0], tuple) else listed[:1]
        kind = "time" if any(hasattr(part, "year") for part in parts) else "text" if is_text else "other"
        listed = [value.decode(errors="replace") if isinstance(value, bytes) else str(value) for value in listed]
    is_usable = len(set(listed)) == len(listed) and all(isinstance(x, str) or math.isfinite(x) for x in listed)
    units = (
        {"units": attributes["units"]}
        if isinstance(attributes.get("units"), str) and values.dtype.kind in "iuf"
        else {}
    )
    return {"size": len(listed), "kind": kind, "values": listed, **units} if is_usable else {"size": len(listed)}


def identifies_features(record: Record) -> bool:
    """Whether the record holds coordinates or packing, without which a later input could be labelled wrongly."""
    has_coordinates = any("values" in dim for dim in record["dims"].values())
    return has_coordinates or any("packing" in variable for variable in record["variables"].values())


def feature_order(source: Source, model: Model, *, any_bands: bool = False) -> Positions | None:
    """The position in `source` of each of the model's features; None unless both are cubes of one structure.

    Raises if the source lies on other coordinates. With `any_bands`, bands of other names go by position.
    """
    then, now = model.reading.get(KEY), source.reading.get(KEY)
    if not then or not now:
        return None
    variables, dims = _pair(then["variables"], now["variables"]), _pair(then["dims"], now["dims"])
    if variables is None or dims is None:
        return None
    for old, new in variables.items():
        if sorted(dims[dim] for dim in then["variables"][old]["dims"]) != sorted(now["variables"][new]["dims"]):
            return None
    steps = {
        old: _steps(then["dims"][old], now["dims"][new], f"{new!r} of {source.name}", any_bands)
        for old, new in dims.items()
    }
    positions, start = {}, 0
    for name, variable in now["variables"].items():
        shape = [now["dims"][dim]["size"] for dim in variable["dims"]]
        positions[name] = np.arange(start, start := start + math.prod(shape)).reshape(shape)
    order = []
    for old, new in variables.items():
        own = then["variables"][old]["dims"]
        axes = [now["variables"][new]["dims"].index(dims[dim]) for dim in own]
        order.append(np.ravel(positions[new].transpose(axes)[np.ix_(*(steps[dim] for dim in own))]))
    wanted, own = np.concatenate(order)[kept_positions(model.reading)], kept_positions(source.reading)
    if isinstance(own, slice):
        return wanted
    return np.searchsorted(own, wanted) if np.isin(wanted, own).all() else None


def spread(record: Record, dims: Sequence[str], values: NDArray[Any]) -> NDArray[np.float64]:
    """A value for each feature, from values along some of the feature dimensions."""
    parts = []
    for name, variable in record["variables"].items():
        own = variable["dims"]
        if lacking := [dim for dim in dims if dim not in own]:
            raise DataError(f"The feature weights lie along {lacking[0]!r}, and the variable {name!r} does not.")
        ordered = values.transpose([dims.index(dim) for dim in own if dim in dims])
        ordered = np.expand_dims(ordered, [axis for axis, dim in enumerate(own) if dim not in dims])
        parts.append(np.broadcast_to(ordered, [record["dims"][dim]["size"] for dim in own]).ravel())
    return np.concatenate(parts, dtype=np.float64)


def aligned(record: Record, array: xr.DataArray, what: str) -> NDArray[Any]:
    """An array's values at the coordinates of the record's dimensions."""
    steps = []
    for dim in map(str, array.dims):
        if dim not in record["dims"]:
            raise DataError(f"{what} lie along {dim!r}, which is not a dimension of the features.")
        own = describe_dimension(dim, array[dim].to_numpy(), array[dim].attrs) if dim in array.coords else {}
        steps.append(_steps(record["dims"][dim], {"size": array.sizes[dim]} | own, f"{dim!r} of {what.lower()}", False))
    return array.to_numpy()[np.ix_(*steps)]


def on_feature_grid(model: Model, values: NDArray[Any]) -> dict[str, NDArray[np.float64]]:
    """Rows of the model's features, by variable, and along its dimensions. Features that were left out are NaN."""
    record = model.reading[KEY]
    shapes = {name: [record["dims"][dim]["size"] for dim in each["dims"]] for name, each in record["variables"].items()}
    ends = np.cumsum([math.prod(shape) for shape in shapes.values()])
    whole = np.full((len(values), ends[-1]), np.nan)
    whole[:, kept_positions(model.reading)] = values
    parts = zip(shapes.items(), np.split(whole, ends[:-1], axis=1), strict=True)
    return {name: part.reshape(len(values), *shape) for (name, shape), part in parts}


def centres_dataset(model: Model) -> xr.Dataset:
    """The centres along `cluster` and the feature dimensions, with their coordinates."""
    import xarray as xr

    if KEY not in model.reading:
        raise DataError("This model was not fitted on a cube, so its features have no grid.")
    record = model.reading[KEY]
    cluster = "cluster" if "cluster" not in {*record["dims"], *record["variables"]} else "dkmeans_cluster"

    def units(described: Record) -> dict[str, str]:
        return {"units": described["units"]} if "units" in described else {}

    coordinates: dict[str, Any] = {cluster: model.cluster_ids}
    for name, dim in record["dims"].items():
        if "values" in dim:
            is_date = dim["kind"] == "time" and re.fullmatch(r"[\d-]+T[\d:.]+", str(dim["values"][0]))
            values = np.array(dim["values"], "datetime64[us]" if is_date else None)
            coordinates[dim.get("by", name)] = name, values, units(dim)
    variables = {}
    for name, values in on_feature_grid(model, model.centers).items():
        described = record["variables"][name]
        variables[name.replace("/", "_") or "centers"] = (cluster, *described["dims"]), values, units(described)
    return xr.Dataset(variables, coordinates)


def check_units(source: Source, model: Model) -> list[str]:
    """Refuse stored integers where the model was fitted on scaled ones, and the reverse. Warn of other `units`."""
    then, now = model.reading.get(KEY), source.reading.get(KEY)
    if not then:
        return []
    if now:
        pairs = _pair(then["variables"], now["variables"]) or {}
        compared = [(then["variables"][old], now["variables"][new]) for old, new in pairs.items()]
    else:
        compared = [(variable, {"stored": source.data.dtype.name}) for variable in then["variables"].values()]
    warnings = []
    for old, new in compared:
        if "stored" in old and old["stored"] == new.get("stored") and ("packing" in old) != ("packing" in new):
            scale, offset = old.get("packing") or new["packing"]
            packed, plain = ("the model's input", source.name) if "packing" in old else (source.name, "the model's")
            raise DataError(
                f"The {old['stored']} values of {packed} declare scale_factor {scale:g} and add_offset {offset:g}, and "
                f"those of {plain} declare none, so their units may differ; give {source.name} as floats in the "
                "model's units."
            )
        if "units" in old and new.get("units", old["units"]) != old["units"]:
            warnings.append(f"{source.name} is in {new['units']!r}, but the model was fitted in {old['units']!r}.")
    return warnings


def _pair(then: Record, now: Record) -> dict[str, str] | None:
    """The model's names with the input's: the same where they can be, and the others in order."""
    if set(then) <= set(now):
        return {name: name for name in then}
    if len(then) != len(now):
        return None
    others = (name for name in now if name not in then)
    return {name: name if name in now else next(others) for name in then}


def _steps(then: Record, now: Record, what: str, any_bands: bool) -> Positions:
    """The position along an input's dimension of each step of the model's."""
    is_comparable = then.get("by") == now.get("by")
    kinds = {then.get("kind"), now.get("kind")} if is_comparable else {None}
    if None not in kinds and isinstance(then["values"][0], str) == isinstance(now["values"][0], str):
        found = _find(then["values"], now["values"], "longitude" in kinds)
        if (found >= 0).all() and len(set(found.tolist())) == len(found):
            return found
        if "time" not in kinds and not (any_bands and "text" in kinds):
            lacking = [value for value, at in zip(then["values"], found, strict=True) if at < 0] or then["values"]
            raise DataError(
                f"The dimension {what} lacks the model's features at {listing(lacking)}; select or interpolate it to "
                "the model's coordinates, or drop its own to match by position."
            )
    if then["size"] != now["size"]:
        raise DataError(f"The dimension {what} has {now['size']:,} steps, but the model's has {then['size']:,}.")
    # Other times than the model's, such as this year's months, are matched from the earliest on.
    if "time" in kinds and None not in kinds:
        return _chronology(now)[np.argsort(_chronology(then))]
    return np.arange(then["size"])


def _chronology(dim: Record) -> Positions:
    """Dates are sorted. Numbers may wrap round, as months 11, 12, 1 do, and are only turned if they all descend."""
    values, positions = np.array(dim["values"]), np.arange(dim["size"])
    if values.dtype.kind == "U":
        is_dated = dim["kind"] == "time" and values[0][:1].isdecimal()
        return np.argsort(values) if is_dated else positions
    return positions[::-1] if len(values) > 2 and (np.diff(values) < 0).all() else positions


def _find(wanted: Sequence[Any], present: Sequence[Any], is_longitude: bool) -> Positions:
    """The position of each wanted value, or -1."""
    exact = {value: position for position, value in enumerate(present)}
    found = np.array([exact.get(value, -1) for value in wanted])
    if (found >= 0).all() or not any(isinstance(values[0], float) or is_longitude for values in (wanted, present)):
        return found
    if isinstance(wanted[0], str):
        return found
    old, new = np.array(wanted, float), np.array(present, float)
    # Large values that lie close together, such as northings in metres, must not pass for their neighbours.
    tolerance = min(
        _ROUNDING * max(np.abs(old).max(), np.abs(new).max()), np.diff(np.sort(old)).min(initial=np.inf) / 4
    )
    if is_longitude:
        old, new = (old + tolerance) % 360 - tolerance, (new + tolerance) % 360 - tolerance
    ascending = np.argsort(new)
    nearest = ascending[np.searchsorted(new[ascending], old - tolerance).clip(max=len(new) - 1)]
    return np.where(found >= 0, found, np.where(np.abs(new[nearest] - old) <= tolerance, nearest, -1))
