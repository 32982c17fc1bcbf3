"""Finding a model's features in a new input."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dkmeans.errors import DataError
from dkmeans.model import Model
from dkmeans.options.reading import ReadOptions
from dkmeans.readers.cubes import features
from dkmeans.readers.cubes.naming import comparable_names
from dkmeans.readers.names import listing
from dkmeans.readers.rows import LEFT_OUT, leave_out, select_features, take_features
from dkmeans.readers.source import Source


def _bands(features: Sequence[str]) -> list[str]:
    """The bands of those features of a cube that are known by name, whatever the variable and dimension are called."""
    places = [re.findall(r"=(.*?)(?:, |\]$)", feature.partition("[")[2]) for feature in features]
    return [", ".join(steps) for steps in places if not all(map(str.isdecimal, steps))]


def match_features(source: Source, options: ReadOptions) -> Source:
    """Put the features in the model's order, by their coordinates or their names, and check that there are as many."""
    like = options.like
    assert like
    if warnings := features.check_units(source, like):
        source = replace(source, warnings=tuple(dict.fromkeys((*source.warnings, *warnings))))
    order = features.feature_order(source, like, any_bands=options.variables is not None)
    if order is None:
        source = _match_names(_match_labels(source, like), like, options)
        if (gone := like.reading.get(LEFT_OUT)) and source.features == gone["of"]:
            source = leave_out(source, np.isin(np.arange(source.features), gone["positions"]))
    elif order.tolist() != list(range(source.features)):
        reading = {**source.reading, features.KEY: like.reading[features.KEY], LEFT_OUT: like.reading.get(LEFT_OUT)}
        reading = {key: value for key, value in reading.items() if value is not None}
        source = replace(take_features(source, order.tolist()), feature_names=like.feature_names, reading=reading)
    if source.features != like.centers.shape[1]:
        raise DataError(
            f"{source.name} has {source.features} features, but KMeans is expecting {like.centers.shape[1]} "
            "features as input."
        )
    return source


def _labels(reading: Mapping[str, Any]) -> list[str]:
    """What identifies columns that have no feature names: a frame's numeric labels, or a matrix's coordinate."""
    if record := reading.get(features.KEY):
        dims = list(record["dims"].values())
        return list(map(str, dims[0].get("values", ()))) if len(dims) == len(record["variables"]) == 1 else []
    return list(reading.get("column_labels", ()))


def _match_labels(source: Source, like: Model) -> Source:
    """Where a side lacks feature names, columns go by position, unless both have the same labels in another order."""
    if like.feature_names and source.feature_names:
        return source
    wanted, present = (list(side.feature_names or _labels(side.reading)) for side in (like, source))
    if wanted == present or sorted(wanted) != sorted(present) or len(present) != source.features:
        return source
    position = {label: at for at, label in enumerate(present)}
    names = tuple(wanted) if source.feature_names else None
    return replace(take_features(source, [position[label] for label in wanted]), feature_names=names)


def _match_names(source: Source, like: Model, options: ReadOptions) -> Source:
    """For tables, and for cubes where the model has no record of its coordinates."""
    wanted, present = comparable_names(like, source)
    if wanted and present and wanted != present:
        source = replace(source, feature_names=present)
        lacking, bands, found = sorted(set(wanted) - set(present)), _bands(wanted), _bands(present)
        if not lacking:
            source = select_features(source, wanted)
        elif sorted(bands) == sorted(found) and len(set(bands)) == len(wanted) == len(present):
            by_band = dict(zip(found, present, strict=True))
            source = select_features(source, [by_band[band] for band in bands])
        elif options.columns is None and options.variables is None and (source.grid is None or (bands and found)):
            raise DataError(f"{source.name} lacks the model's features {listing(lacking)}.")
    return source
