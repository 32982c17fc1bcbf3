"""What makes a row of a cube: which variables, and which of their dimensions."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np

from dkmeans.errors import DataError, OptionError
from dkmeans.options.reading import TABLE_OPTIONS, ReadOptions
from dkmeans.readers.cubes.reader import CubeReader, Variable, within_memory
from dkmeans.readers.names import check_width, listing, named_roles, pick, pick_all
from dkmeans.readers.rows import as_column, check_numeric, chosen_nodata
from dkmeans.readers.source import Grid, Rows, Source

if TYPE_CHECKING:
    import xarray as xr


@dataclass(frozen=True)
class ArrayInfo:
    """What is known of an array in a cube without opening it for reading."""

    dims: tuple[str, ...]
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    attributes: Mapping[str, Any]
    declares_nodata: bool
    is_coordinate: bool = False
    has_named_dims: bool = True


@dataclass(frozen=True)
class Cube:
    """A Zarr group or an xarray dataset: its arrays by name, and how to open one."""

    name: str
    members: Mapping[str, ArrayInfo]
    variable: Callable[[str], Variable]
    gather: Callable[[Sequence[str]], xr.Dataset]
    """These arrays as the coordinates of a dataset."""
    in_memory: bool = False


def references(name: str, member: ArrayInfo) -> list[str]:
    """The other arrays that CF attributes say describe this one."""
    words = " ".join(str(member.attributes.get(key, "")) for key in ("coordinates", "bounds", "grid_mapping"))
    return [_beside(name, word) for word in words.replace(":", " ").split()]


def _beside(name: str, other: str) -> str:
    """The path of an array in the same group."""
    return name[: name.rfind("/") + 1] + other


def open_cube(cube: Cube, options: ReadOptions) -> Source:
    options.refuse(TABLE_OPTIONS, "an array store or a cube")
    if options.array is not None and options.variables is not None:
        raise OptionError("Give either --array or --variables, not both.")
    extras = {
        role: str(name) for role, name in named_roles(options).items() if name != "" and str(name) in cube.members
    }
    names, as_variables = _choose_variables(cube, options, list(extras.values()))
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

    def rows_of(variables: Sequence[Variable], features: tuple[str, ...]) -> Rows:
        reader = CubeReader(tuple(variables), dims, grid, features)
        check_width(reader.shape[1], cube.name)
        if cube.in_memory:
            return reader.read(0, reader.shape[0])
        rows, costs = within_memory(reader, options)
        warnings.extend(costs)
        return rows

    def column(role: str) -> Rows | None:
        if role not in extras:
            return None
        member = cube.members[extras[role]]
        check_numeric(member.dtype, f"The {role} {extras[role]!r}")
        own = member.dims if member.has_named_dims and widest.has_named_dims else dims
        if sorted(own) != sorted(dims) or member.shape != tuple(sizes[dim] for dim in own):
            raise DataError(f"The {role} {extras[role]!r} has shape {member.shape}, but the rows' grid is {grid}.")
        return as_column(rows_of([replace(cube.variable(extras[role]), dims=own)], ()), math.prod(grid), role)

    nodata = chosen_nodata(options)
    data = rows_of([replace(cube.variable(name), nodata=nodata) for name in names], feature_dims)
    is_matrix = not as_variables and len(dims) == 1 and len(widest.dims) <= 2
    feature_names = None if is_matrix else _feature_names(cube, names, feature_dims)
    reading = {"variables" if as_variables else "array": names if as_variables else names[0], "nodata": nodata}
    if widest.has_named_dims or not is_matrix:
        reading["feature_dims"] = list(feature_dims)
    layout = ", ".join(f"{dim} ({size:,})" for dim, size in zip(dims, grid, strict=True))

    def locate(row: int, feature: int) -> str:
        cell = ", ".join(f"{dim}={index}" for dim, index in zip(dims, np.unravel_index(row, grid), strict=True))
        return f"{feature_names[feature] if feature_names else feature}, {cell}"

    return Source(
        data,
        weights=column("weights"),
        truth=column("truth"),
        feature_names=feature_names,
        name=cube.name,
        has_nodata=nodata is not None or any(member.declares_nodata for member in members),
        reading={key: value for key, value in reading.items() if value not in (None, "")},
        notes=() if feature_names is None else (f"Rows: the cells of {layout}. Features: {listing(feature_names)}.",),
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


def _feature_names(cube: Cube, names: Sequence[str], feature_dims: Sequence[str]) -> tuple[str, ...]:
    """Each variable's name, with its place along each feature dimension."""
    result = []
    for name in names:
        member = cube.members[name]
        axes = [
            [f"{dim}={step}" for step in _steps(cube, _beside(name, dim), member.shape[member.dims.index(dim)])]
            for dim in feature_dims
            if dim in member.dims
        ]
        result += [f"{name}[{', '.join(place)}]" if place else name for place in product(*axes)]
    return tuple(result)


def _steps(cube: Cube, coordinate: str, size: int) -> Sequence[Any]:
    """Names, such as those of bands, identify a feature. Times and other numbers change, so there position does."""
    member = cube.members.get(coordinate)
    if member and member.shape == (size,) and member.dtype.kind in "UTO":
        (values,) = cube.gather([coordinate]).coords.values()
        if len(set(names := values.to_numpy().tolist())) == size and isinstance(names[0], str):
            return list(names)
    return range(size)


def _grid(cube: Cube, names: Sequence[str], dims: tuple[str, ...], shape: tuple[int, ...]) -> Grid:
    sizes, members = dict(zip(dims, shape, strict=True)), cube.members
    described = {other for name in names for other in references(name, members[name])}
    kept = [
        name
        for name, member in members.items()
        if name in described or (member.is_coordinate and _beside(name, "") == _beside(names[0], ""))
        if member.shape == tuple(map(sizes.get, member.dims))
    ]
    bounds = [_beside(name, str(members[name].attributes.get("bounds"))) for name in kept]
    kept += [name for name in bounds if name in members]
    mapping = next(filter(None, (members[name].attributes.get("grid_mapping") for name in names)), None)
    return Grid(dims, shape, lambda: cube.gather(kept), mapping)
