"""A cube whose arrays lie in a Zarr store or a file, with the attributes that CF gives them."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from dkmeans.readers.boxes import Box
from dkmeans.readers.cubes.cube import ArrayInfo, Cube
from dkmeans.readers.cubes.encoding import SCALING, Encoding, decoded_times, numbers_in
from dkmeans.readers.cubes.reader import ChunkedArray, Variable, read_whole

if TYPE_CHECKING:
    import xarray as xr

_LAZY_BYTES = 1 << 24
"""A larger coordinate, such as a latitude for each cell, is not read until it is used."""


def stored_cube(
    name: str,
    members: Mapping[str, ArrayInfo],
    variable: Callable[[str], Variable],
    array: Callable[[str], ChunkedArray],
) -> Cube:
    def coordinate(key: str) -> NDArray[Any]:
        values, attributes = read_whole(array(key)), members[key].attributes
        if any(attribute in attributes for attribute in SCALING):
            values = Encoding.of(attributes, values.dtype, repr(key)).decode(values)
        return decoded_times(values, attributes)

    def gather(keys: Sequence[str]) -> xr.Dataset:
        import xarray as xr

        coordinates = {}
        for key in keys:
            attributes = dict(members[key].attributes)
            if attributes.get("bounds") not in [other.rpartition("/")[2] for other in keys]:
                attributes.pop("bounds", None)
            if isinstance(fill := attributes.get("_FillValue"), str) and members[key].dtype.kind == "f":
                (attributes["_FillValue"],) = numbers_in(fill, f"The _FillValue of {key!r}")
            coordinates[key.rpartition("/")[2]] = (members[key].dims, _values(array(key)), attributes)
        return xr.Dataset(coords=coordinates)

    return Cube(name, members, variable, gather, coordinate)


def _values(array: ChunkedArray) -> Any:
    if len(array.shape) < 2 or math.prod(array.shape) * array.dtype.itemsize <= _LAZY_BYTES:
        values = read_whole(array)
        return values.astype(np.float32) if values.dtype == np.float16 else values  # Which pandas and NetCDF lack.
    import dask.array as da

    return da.from_array(_Sliced(array), array.chunks, name=False, fancy=False, meta=np.empty(0, array.dtype))


class _Sliced:
    """An array as Dask reads one."""

    def __init__(self, array: ChunkedArray) -> None:
        self.array, self.shape, self.dtype, self.ndim = array, array.shape, array.dtype, len(array.shape)

    def __getitem__(self, box: Box) -> NDArray[Any]:
        return self.array.read(box)
