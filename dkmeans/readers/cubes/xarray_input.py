"""An xarray DataArray or Dataset as a cube."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from dkmeans.options.reading import ReadOptions
from dkmeans.readers.boxes import Box, run_shape
from dkmeans.readers.cubes.layout import ArrayInfo, Cube, open_cube
from dkmeans.readers.cubes.reader import PACKING, Variable
from dkmeans.readers.source import Source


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
            (known := {**variable.encoding, **variable.attrs}),
            declares_nodata=any(known.get(key) is not None for key in ("_FillValue", "missing_value", "nodata")),
            is_coordinate=key in dataset.coords,
        )
        for key, variable in variables.items()
    }

    def variable(key: str) -> Variable:
        attributes = variables[key].attrs
        packing = {name: attributes[name] for name in PACKING if name in attributes}
        if attributes.get("nodata") is not None and not {"_FillValue", "missing_value"} & set(packing):
            packing["_FillValue"] = attributes["nodata"]
        return Variable(members[key].dims, XarrayArray(variables[key]), packing)

    def gather(keys: Sequence[str]) -> xr.Dataset:
        coordinates = dataset.set_coords(keys).coords.to_dataset()
        return coordinates.drop_vars([key for key in coordinates.coords if key not in keys])

    # Private, but nothing public tells a loaded variable from a lazy one without loading it.
    in_memory = all(dataset[key].variable._in_memory for key in dataset.data_vars if dataset[key].ndim)
    return open_cube(Cube("X", members, variable, gather, in_memory), options)


def _free_name(array: xr.DataArray) -> str:
    return "values" if array.name is None or array.name in array.coords else str(array.name)
