"""An xarray DataArray or Dataset as a cube."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from dkmeans.errors import DataError
from dkmeans.options.reading import ReadOptions
from dkmeans.readers.arrays.backing import fingerprint_behind
from dkmeans.readers.boxes import Box, run_shape
from dkmeans.readers.cubes.cube import ArrayInfo, Cube
from dkmeans.readers.cubes.cutting import from_memory
from dkmeans.readers.cubes.encoding import SCALING, VALID, Encoding, decoded_times
from dkmeans.readers.cubes.layout import open_cube
from dkmeans.readers.cubes.reader import CubeReader, InMemory, Variable
from dkmeans.readers.source import Grid, Rows, Source


class XarrayArray:
    """A variable in memory, in a Dask array or behind one of xarray's backends, as a `ChunkedArray`."""

    def __init__(self, variable: xr.Variable) -> None:
        self.variable, self.shape, self.dtype = variable, variable.shape, variable.dtype.newbyteorder("=")
        if variable.chunks:
            self.chunks = tuple(max(1, *sizes) for sizes in variable.chunks)
        else:
            preferred = variable.encoding.get("preferred_chunks", {})
            plain = zip(variable.dims, run_shape(self.shape, 1 << 18), strict=True)  # 1 MiB of float32.
            self.chunks = tuple(int(np.max(preferred.get(dim, size))) for dim, size in plain)
        # A backend may hold a chunk as stored, decompressed, masked and scaled.
        self.working_bytes = 4 * math.prod(self.chunks) * self.dtype.itemsize

    @property
    def lazy(self) -> Any:
        return self.variable.data if self.variable is not None and self.variable.chunks else None

    def read(self, box: Box) -> NDArray[Any]:
        part = self.variable[box]
        if part.chunks:
            # This runs inside a task, which must not wait for other tasks.
            part = part.compute(scheduler="synchronous")
        return np.asarray(part.to_numpy(), self.dtype)


def open_xarray(value: xr.DataArray | xr.Dataset, options: ReadOptions) -> Source:
    dataset = value if isinstance(value, xr.Dataset) else value.to_dataset(name=_free_name(value))
    for role in ("weights", "truth"):
        if isinstance(extra := getattr(options, role), xr.DataArray):
            dataset = xr.merge([dataset, extra.rename(f"_{role}")], join="exact", compat="override")
            options = replace(options, weights="_weights") if role == "weights" else replace(options, truth="_truth")
    variables = {str(key): variable for key, variable in dataset.variables.items()}
    members = {
        key: ArrayInfo(
            tuple(map(str, variable.dims)),
            variable.shape,
            variable.dtype if isinstance(variable.dtype, np.dtype) else np.dtype(object),
            {**variable.encoding, **variable.attrs},
            is_coordinate=key in dataset.coords,
        )
        for key, variable in variables.items()
    }

    used: list[xr.Variable] = []
    warnings: list[str] = []

    def variable(key: str) -> Variable:
        used.append(variables[key])
        return Variable(members[key].dims, XarrayArray(variables[key]), _encoding(variables[key], repr(key), warnings))

    def coordinate(key: str) -> NDArray[Any]:
        return decoded_times(variables[key].to_numpy(), variables[key].attrs)

    def gather(keys: Sequence[str]) -> xr.Dataset:
        coordinates = dataset.set_coords(keys).coords.to_dataset()
        return coordinates.drop_vars([key for key in coordinates.coords if key not in keys])

    # Private, but nothing public tells a loaded variable from a lazy one without loading it.
    in_memory = all(dataset[key].variable._in_memory for key in dataset.data_vars if dataset[key].ndim)
    source = open_cube(Cube("X", members, variable, gather, coordinate, in_memory), options)
    lazy = [each for each in used if not each._in_memory]
    files = [dataset.encoding.get("source"), *(each.encoding.get("source") for each in lazy)]
    fingerprint = fingerprint_behind(lazy, files) if lazy else None
    return replace(source, fingerprint=fingerprint, warnings=(*source.warnings, *warnings))


def _encoding(variable: xr.Variable, name: str, warnings: list[str]) -> Encoding:
    """xarray moves the attributes that it has applied to `encoding`, and leaves the others in `attrs`."""
    attributes = {**variable.encoding, **variable.attrs}
    if variable.dtype.kind != "f" or any(key in variable.attrs for key in SCALING):
        for key in {*SCALING, "_Unsigned"} - set(variable.attrs):
            attributes.pop(key, None)
        return Encoding.of(attributes, variable.dtype, name)
    # Arithmetic keeps a range of packed integers in `attrs`, but drops the `encoding` that gave it a meaning.
    limits = [np.asarray(attributes[key]).dtype for key in VALID if key in attributes]
    if "dtype" not in attributes and any(limit.kind in "iu" and limit.itemsize < 8 for limit in limits):
        warnings.append(f"The valid range of {name} is not applied: it is for stored integers, and these are floats.")
        attributes = {key: value for key, value in attributes.items() if key not in VALID}
    return Encoding.of(attributes, np.dtype(attributes.get("dtype", variable.dtype)), name, is_decoded=True)


def on_coordinates_of(grid: Grid, values: xr.DataArray, name: str) -> xr.DataArray:
    """Values that have some of the grid's dimensions, in the order of its cells."""
    values = values.transpose(*grid.dims, missing_dims="ignore")
    for dim, index in xr.decode_cf(grid.coordinates()).indexes.items():
        if dim in values.indexes and dim in grid.dims and not values.indexes[dim].equals(index):
            if not (values.indexes[dim].is_unique and index.isin(values.indexes[dim]).all()):
                raise DataError(f"{name} and the rows differ in their coordinate {dim!r}.")
            values = values.sel({dim: index})
    return values


def repeated(grid: Grid, values: xr.DataArray) -> Rows:
    """A row for each cell, from values that lack some of the grid's dimensions."""
    sizes = dict(zip(grid.dims, grid.shape, strict=True))
    if any(sizes[str(dim)] != size for dim, size in values.sizes.items()):
        raise DataError(f"Values of shape {dict(values.sizes)} do not fit the rows' grid, {sizes}.")
    variable = Variable(tuple(map(str, values.dims)), InMemory(values.to_numpy()), Encoding(values.dtype))
    return from_memory(CubeReader((variable,), grid.dims, grid.shape, ()))


def _free_name(array: xr.DataArray) -> str:
    return "values" if array.name is None or array.name in array.coords else str(array.name)
