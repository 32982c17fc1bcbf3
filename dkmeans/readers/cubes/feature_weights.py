"""Feature weights, from the ways in which they can be given to one number for each feature."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from dkmeans.errors import DataError, OptionError
from dkmeans.limits import LARGEST_WEIGHT
from dkmeans.model import Floats
from dkmeans.readers.cubes import features
from dkmeans.readers.names import pick
from dkmeans.readers.rows import is_instance, kept_positions
from dkmeans.readers.source import Source

_PAIR = re.compile(r"(.+?)=([^=,\[\]]+)(?:,|$)")  # A name may hold commas and =, as `z[lat=0, lon=0]` does.
_ROUNDING = 1e-6
"""Of the largest weight: so little below zero is zero. In float32, the cosine of 90 degrees is -4e-8."""


def feature_weights_of(source: Source, value: Any) -> Floats:
    """From text such as "A=2,B=0.5", a mapping, a DataArray along feature dimensions, or a number for each."""
    if isinstance(value, str):
        pairs = _PAIR.findall(value)
        if not pairs or _PAIR.sub("", value):
            raise OptionError(f"--feature-weights {value} is not an array of {source.name}; write it as A=2,B=0.5.")
        return _by_name(source, pairs)
    if isinstance(value, Mapping) or (is_instance(value, "pandas", "Series") and value.index.dtype.kind == "O"):
        return _by_name(source, list(value.items()))
    if is_instance(value, "xarray", "DataArray") and (record := source.reading.get(features.KEY)):
        values = features.aligned(record, value, "The feature weights")
        return features.spread(record, tuple(map(str, value.dims)), values)[kept_positions(source.reading)]
    weights = _numbers(value)
    if weights.shape != (source.features,):
        raise DataError(
            f"{source.name} has {source.features:,} features, but their weights have shape {weights.shape}."
        )
    return weights


def _numbers(value: Any) -> Floats:
    try:
        return np.array(value, np.float64)
    except (TypeError, ValueError):
        raise OptionError(f"Feature weights must be numbers, and {str(value)[:60]!r} is not.") from None


def _by_name(source: Source, pairs: list[tuple[Any, Any]]) -> Floats:
    """The name of a variable, or of a column of vectors, stands for all its features. Others have the weight 1."""
    groups: dict[str, list[int]] = {name: [position] for position, name in enumerate(source.feature_names or ())}
    own = set(groups)
    for position, name in enumerate(source.feature_names or ()):
        if (variable := name.partition("[")[0]) not in own:
            groups.setdefault(variable, []).append(position)
    weights = np.ones(source.features)
    for name, weight in pairs:
        if np.isnan(_numbers(weight)).any():  # Only in an array does it stand for nodata.
            raise OptionError(f"The weight of feature {str(name)!r} is nan; it must be from 0 to {LARGEST_WEIGHT:g}.")
        if str(name) not in groups and str(name).isdecimal() and 1 <= int(name) <= source.features:
            weights[int(name) - 1] = _numbers(weight)
        else:
            weights[groups[pick(str(name), list(groups), "feature", source.name)]] = _numbers(weight)
    return weights


def checked_weights(source: Source) -> Floats:
    """With 0 for a cube's weight that is itself nodata, as a cell's area may be over land."""
    assert source.feature_weights is not None
    weights = np.where(np.isnan(source.feature_weights) & bool(source.grid), 0, source.feature_weights)
    is_good = (weights >= -_ROUNDING * np.nan_to_num(weights, posinf=0).max(initial=0)) & (weights <= LARGEST_WEIGHT)
    if not is_good.all():
        at = int(is_good.argmin())
        name = repr(source.feature_names[at]) if source.feature_names else at + 1
        raise OptionError(f"The weight of feature {name} is {weights[at]:g}; it must be from 0 to {LARGEST_WEIGHT:g}.")
    if not (weights > 0).any():
        raise OptionError("Every feature weight is zero, so there is nothing to cluster by.")
    return np.maximum(weights, 0)
