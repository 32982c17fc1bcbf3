"""What makes a row of a cube: which variables, and which of their dimensions."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np

from dkmeans.errors import DataError, OptionError, check_numeric
from dkmeans.options.reading import TABLE_OPTIONS, ReadOptions
from dkmeans.readers.cubes import features
from dkmeans.readers.cubes.cube import BAND, ArrayInfo, Cube, beside, coordinate_of, references
from dkmeans.readers.cubes.cutting import from_memory, within_memory
from dkmeans.readers.cubes.named_arrays import ROLES, NamedArray
from dkmeans.readers.cubes.naming import names_of
from dkmeans.readers.cubes.reader import CubeReader, Variable, read_whole
from dkmeans.readers.names import check_width, listing, pick, pick_all
from dkmeans.readers.rows import as_column, chosen_nodata
from dkmeans.readers.source import Grid, Rows, Source


def open_cube(cube: Cube, options: ReadOptions) -> Source:
    options.refuse(TABLE_OPTIONS, "an array store or a cube")
    if options.array is not None and options.variables is not None:
        raise OptionError("Give either --array or --variables, not both.")
    extras = {role: named for role in ROLES if (named := NamedArray.find(cube, role, getattr(options, role)))}
    names, as_variables = _choose_variables(cube, options, [named.member for named in extras.values()])
    members = [cube.members[name] for name in names]
    sizes = _sizes(cube, names)
    widest = max(members, key=lambda member: len(member.dims))
    feature_dims = _choose_feature_dims(cube, options, sizes, widest, as_variables)
    dims = tuple(dim for dim in widest.dims if dim not in feature_dims)
    if stray := [dim for dim in sizes if dim not in dims + feature_dims]:
        raise DataError(f"The variables {listing(names)} of {cube.name} share no grid: only some have {stray[0]!r}.")
    if not dims:
        raise OptionError(f"--feature-dims takes every dimension of {cube.name}, and leaves none for the rows.")
    grid = tuple(sizes[dim] for dim in dims)
    warnings: list[str] = []

    def rows_of(variables: Sequence[Variable], along: tuple[str, ...]) -> Rows:
        reader = CubeReader(tuple(variables), dims, grid, along)
        check_width(reader.shape[1], cube.name)
        if cube.in_memory:
            return from_memory(reader)
        rows, costs = within_memory(reader, options)
        warnings.extend(costs)
        return rows

    def column(role: str) -> Rows | None:
        if role not in extras:
            return None
        variable = extras[role].along(dict(zip(dims, grid, strict=True)), widest.has_named_dims)
        return as_column(rows_of([variable], ()), math.prod(grid), role)

    nodata = chosen_nodata(options)
    variables = [replace(each, encoding=each.encoding.with_nodata(nodata)) for each in map(cube.variable, names)]
    data = (
        rows_of(cube.stack(variables), (BAND,)) if cube.bands and not feature_dims else rows_of(variables, feature_dims)
    )
    record = _describe_features(cube, dict(zip(names, variables, strict=True)), feature_dims, sizes)
    is_matrix = not as_variables and len(dims) == 1 and len(widest.dims) <= 2
    feature_names = None if is_matrix else names_of(record)
    reading: dict[str, Any] = {
        "variables" if as_variables else "array": names if as_variables else names[0],
        "nodata": nodata,
        "bands": len(cube.bands) or None,
    }
    if widest.has_named_dims or not is_matrix:
        reading["feature_dims"] = list(feature_dims)
    if "feature_dims" in reading or any(len(each) > 1 for each in record["variables"].values()):
        reading[features.KEY] = record
    layout = ", ".join(f"{dim} ({size:,})" for dim, size in zip(dims, grid, strict=True))
    notes = [f"Rows: the cells of {layout}. Features: {listing(feature_names)}."] if feature_names else []
    for _, run in groupby(zip(names, variables, strict=True), lambda pair: pair[1].encoding.describe("")):
        alike, (first, *_) = zip(*run, strict=True)
        notes += first.encoding.describe(listing([name or cube.name for name in alike], 4))

    def locate(row: int, feature: int) -> str:
        cell = ", ".join(f"{dim}={index}" for dim, index in zip(dims, np.unravel_index(row, grid), strict=True))
        return f"{feature_names[feature] if feature_names else feature}, {cell}"

    feature_weights = None
    if named := extras.get("feature_weights"):
        weights = named.along({dim: sizes[dim] for dim in feature_dims}, widest.has_named_dims)
        feature_weights = features.spread(record, weights.dims, weights.encoding.decode(read_whole(weights.stored)))
    return Source(
        data,
        feature_weights=feature_weights,
        labels_file=cube.labels_file if cube.labels_file and cube.labels_file.dims in (None, dims) else None,
        weights=column("weights"),
        truth=column("truth"),
        feature_names=feature_names,
        name=cube.name,
        has_nodata=any(variable.encoding.declares_nodata for variable in variables),
        reading={key: value for key, value in reading.items() if value not in (None, "")},
        notes=tuple(notes),
        warnings=tuple(warnings),
        locate=None if is_matrix else locate,
        grid=_grid(cube, names, dims, grid) if widest.has_named_dims or len(dims) > 1 else None,
    )


def _choose_variables(cube: Cube, options: ReadOptions, taken: Sequence[str]) -> tuple[list[str], bool]:
    """Their names, and whether they were asked for as variables, each of whose cells is a row."""
    everything = list(cube.members)
    described = {other for name, member in cube.members.items() for other in references(name, member)}
    candidates = [
        name
        for name, member in cube.members.items()
        if member.dims and member.dtype.kind in "biuf" and not member.is_coordinate
        if name not in described and name not in taken
    ]
    learned = options.learned("variables")
    if options.variables is not None:
        names, as_variables = pick_all(options.variables, everything, "variable", cube.name), True
    elif options.array is not None:
        names, as_variables = [pick(options.array.strip("/"), everything, "array", cube.name)], False
    elif cube.bands:
        names, as_variables = _choose_bands(cube, options, taken), True
    elif learned and set(learned) <= set(everything):
        names, as_variables = list(learned), True
    elif options.learned("array") in candidates:
        names, as_variables = [options.learned("array")], False
    elif len(candidates) == 1 or len(everything) == 1:
        names, as_variables = candidates or everything, False
    elif learned:
        raise DataError(
            f"{cube.name} lacks the model's variables {listing([n for n in learned if n not in everything])}."
        )
    elif candidates:
        shown = ", ".join(f"{name} {cube.members[name].shape}" for name in candidates[:20])
        raise OptionError(
            f"{cube.name} holds {len(candidates)} arrays: {shown}. Choose one of rows by features with "
            f"--array {candidates[0]}, or make each a feature with --variables {','.join(candidates[:3])}."
        )
    else:
        names, as_variables = [], False
    if not names:
        raise DataError(f"{cube.name} holds no array of numbers.")
    for name in names:
        check_numeric(cube.members[name].dtype, f"{name} in {cube.name}" if name else cube.name)
    return names, as_variables


def _choose_bands(cube: Cube, options: ReadOptions, taken: Sequence[str]) -> list[str]:
    """The model's, or else all. Bands that have only numbers are the model's only if there are as many as then."""
    learned, count = options.learned("variables"), options.learned("bands")
    if not learned:
        return [band for band in cube.bands if band not in taken]
    is_doubtful = learned[0].startswith("band_") and count not in (None, len(cube.bands))
    if is_doubtful or not set(learned) <= set(cube.bands):
        raise DataError(
            f"{cube.name} has the bands {listing(cube.bands)}, and the model's are {listing(learned)}"
            f"{f' of {count}' * is_doubtful}; say which stand for them with --variables."
        )
    return list(learned)


def _sizes(cube: Cube, names: Sequence[str]) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for name in names:
        member = cube.members[name]
        if len(set(member.dims)) < len(member.dims):
            raise DataError(f"{name or cube.name} has one dimension twice: {listing(member.dims)}.")
        for dim, size in zip(member.dims, member.shape, strict=True):
            if sizes.setdefault(dim, size) != size:
                raise DataError(f"The variables {listing(names)} of {cube.name} differ in the length of {dim!r}.")
    return sizes


def _choose_feature_dims(
    cube: Cube, options: ReadOptions, sizes: Mapping[str, int], widest: ArrayInfo, as_variables: bool
) -> tuple[str, ...]:
    if options.feature_dims is not None:
        return tuple(pick_all(options.feature_dims, list(sizes), "dimension", cube.name))
    learned = options.learned("feature_dims")
    if learned is not None and set(learned) <= set(sizes) and (learned or as_variables or len(sizes) > 2):
        return tuple(learned)
    if as_variables or len(widest.dims) <= 2:
        return () if as_variables else widest.dims[1:]
    shown = ", ".join(f"{dim} ({size:,})" for dim, size in sizes.items())
    name = next(name for name, member in cube.members.items() if member is widest)
    raise OptionError(
        f"{cube.name} has the dimensions {shown}. Say which hold one row's features, such as --feature-dims "
        f"{min(sizes, key=lambda dim: sizes[dim])}"
        + (f", or make every cell a row with --variables {name}." if name else ".")
    )


def _describe_features(
    cube: Cube, variables: Mapping[str, Variable], feature_dims: Sequence[str], sizes: Mapping[str, int]
) -> dict[str, Any]:
    """The record that `features` documents."""
    dims = {}
    for dim in feature_dims:
        owner = next(name for name, variable in variables.items() if dim in variable.dims)
        dims[dim] = _describe_dimension(cube, owner, dim, sizes[dim])
    described = {
        name: features.describe_variable(
            [dim for dim in feature_dims if dim in variable.dims], variable.encoding, cube.members[name].attributes
        )
        for name, variable in variables.items()
    }
    return {"variables": described, "dims": dims}


def _describe_dimension(cube: Cube, owner: str, dim: str, size: int) -> dict[str, Any]:
    """By its own coordinate, or else by the first other one along it whose values tell its steps apart."""
    own = coordinate_of(cube.members, owner, dim)
    described = references(owner, cube.members[owner])
    others = [
        n for n, member in cube.members.items() if member.dims == (dim,) and (member.is_coordinate or n in described)
    ]
    for path in [own] if own else sorted(others):
        member, name = cube.members[path], path.rpartition("/")[2]
        if size and member.shape == (size,):
            record = features.describe_dimension(name, cube.coordinate(path), member.attributes)
            if "values" in record:
                return record if path == own else record | {"by": name}
    return {"size": size}


def _grid(cube: Cube, names: Sequence[str], dims: tuple[str, ...], shape: tuple[int, ...]) -> Grid:
    sizes, members = dict(zip(dims, shape, strict=True)), cube.members
    described = {other for name in names for other in references(name, members[name])}
    axes = {coordinate_of(members, names[0], dim) for dim in dims}
    kept = [
        name
        for name, member in members.items()
        if name in described or (member.is_coordinate and (name in axes or beside(name, "") == beside(names[0], "")))
        if member.shape == tuple(map(sizes.get, member.dims))
    ]
    bounds = [beside(name, str(members[name].attributes.get("bounds"))) for name in kept]
    kept += [name for name in bounds if name in members]
    mapping = next(filter(None, (members[name].attributes.get("grid_mapping") for name in names)), None)
    return Grid(dims, shape, lambda: cube.gather(kept), mapping)
