"""NetCDF files that each hold a stretch of time, such as a year, as one cube."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkmeans import storage
from dkmeans.errors import DataError
from dkmeans.readers.boxes import Box, box_shape, tiles, within
from dkmeans.readers.cubes.cube import Cube, beside, references
from dkmeans.readers.cubes.encoding import SCALING, Encoding
from dkmeans.readers.cubes.features import describe_dimension
from dkmeans.readers.cubes.reader import ChunkedArray, InMemory, Variable, read_whole, tile_shape
from dkmeans.readers.cubes.stored import stored_cube

_PIECE_VALUES = 1 << 20
"""Read and decoded at a time, so that the copies are small, and yet a file is seldom opened."""
_ADVICE = "choose files with a glob, or join them with xarray and pass that to dkmeans.open"


class _Joined:
    """Variables one after another along an axis, as a `ChunkedArray`. Each is decoded here if they differ in how."""

    def __init__(self, parts: Sequence[Variable], axis: int) -> None:
        self.parts, self.axis, first = parts, axis, parts[0]
        self.is_decoded = any(repr(part.encoding) != repr(first.encoding) for part in parts)  # NaN equals nothing.
        self.dtype = np.result_type(*(part.dtype for part in parts)) if self.is_decoded else first.stored.dtype
        self.starts = [0, *accumulate(part.stored.shape[axis] for part in parts)]
        self.shape = (*first.stored.shape[:axis], self.starts[-1], *first.stored.shape[axis + 1 :])
        self.chunks = tuple(map(max, zip(*(part.stored.chunks for part in parts), strict=True)))
        self.piece = tile_shape(self.shape, self.chunks, max(math.prod(self.chunks), _PIECE_VALUES))
        self.working_bytes = max(part.stored.working_bytes + math.prod(self.piece) * part.value_bytes for part in parts)

    def read(self, box: Box) -> NDArray[Any]:
        out, axis = np.empty(box_shape(box), self.dtype), self.axis
        for part, (start, stop) in zip(self.parts, pairwise(self.starts), strict=True):
            steps = slice(box[axis].start - start, box[axis].stop - start)
            wanted = (*box[:axis], steps, *box[axis + 1 :])  # In the part's own positions.
            held = (*box[:axis], slice(max(0, steps.start), min(stop - start, steps.stop)), *box[axis + 1 :])
            for piece in tiles(held, self.piece) if min(box_shape(held)) > 0 else ():
                values = part.stored.read(piece)
                out[within(piece, wanted)] = part.encoding.decode(values) if self.is_decoded else values
        return out


def joined_in_time(cubes: Sequence[Cube], name: str, nodata: float | None) -> Cube:
    """In the order of time. An array that is used, and does not lie along time, must be the same in every file."""
    time = _time_coordinate(cubes[0], name)
    (dim,) = cubes[0].members[time].dims
    cubes, steps = _in_order(cubes, time)
    first = cubes[0]
    bounds = beside(time, str(first.members[time].attributes.get("bounds")))

    @cache
    def variable(key: str) -> Variable:
        parts = [_like(cube, first, key, dim, check_units=key not in (time, bounds)) for cube in cubes]
        dims = parts[0].dims
        if key in (time, bounds):
            values = np.concatenate([_recounted(cube, key, time, first) for cube in cubes], axis=dims.index(dim))
            return Variable(dims, InMemory(values), Encoding(values.dtype))
        if dim not in dims:
            _check_same(cubes, parts, key)
            return parts[0]
        joined = _Joined(parts, dims.index(dim))
        if not joined.is_decoded:
            return Variable(dims, joined, parts[0].encoding)
        if nodata is not None:  # It is in stored units.
            joined = _Joined([replace(p, encoding=p.encoding.with_nodata(nodata)) for p in parts], joined.axis)
        has_nodata = any(part.encoding.declares_nodata for part in parts)
        return Variable(dims, joined, Encoding(joined.dtype, nodata=(np.nan,) * has_nodata))

    def array(key: str) -> ChunkedArray:
        stored = variable(key).stored
        if isinstance(stored, _Joined) and stored.is_decoded:  # It would go back with the first file's attributes.
            raise DataError(f"The files of {name} differ in how they store the coordinate {key!r}; {_ADVICE}.")
        return stored

    members = {}
    for key, info in first.members.items():
        shape = tuple(steps if own == dim else size for own, size in zip(info.dims, info.shape, strict=True))
        members[key] = replace(info, shape=shape)
    described = {other for key, info in members.items() for other in references(key, info)}
    for key, info in members.items():
        if info.is_coordinate or key in described:
            array(key)  # Files of different places are refused before the fit, and not after it.
    return stored_cube(name, members, variable, array)


def _time_coordinate(cube: Cube, name: str) -> str:
    found = [
        key
        for key, info in cube.members.items()
        if info.is_coordinate and info.shape[0] and info.dtype.kind in "iuf"
        if describe_dimension(info.dims[0], cube.coordinate(key), info.attributes).get("kind") == "time"
    ]
    dated = [key for key in found if " since " in str(cube.members[key].attributes.get("units"))]
    if len(dated or found) != 1:
        raise DataError(f"{name} means several files, and {cube.name} has no one time to join them along; {_ADVICE}.")
    return (dated or found)[0]


def _in_order(cubes: Sequence[Cube], time: str) -> tuple[list[Cube], int]:
    """With the count of their steps."""
    for cube in cubes:
        _like(cube, cubes[0], time, cubes[0].members[time].dims[0], check_units=False)
    steps = [(_recounted(cube, time, time, cubes[0]), cube) for cube in cubes if cube.members[time].shape[0]]
    steps.sort(key=lambda pair: pair[0].min())
    for (earlier, one), (later, other) in pairwise(steps):
        if not earlier.max() < later.min():
            raise DataError(f"{one.name} and {other.name} overlap in {time!r}; {_ADVICE}.")
    return [cube for _, cube in steps], sum(len(values) for values, _ in steps)


def _like(cube: Cube, first: Cube, key: str, dim: str, *, check_units: bool) -> Variable:
    """A file's array, if it is as in the first file but for its length along `dim`."""

    def form(owner: Cube) -> tuple[Any, ...]:
        info = owner.members[key]
        sizes = [size for own, size in zip(info.dims, info.shape, strict=True) if own != dim]
        return info.dims, sizes, str(info.attributes.get("units")) * check_units

    if key not in cube.members or form(cube) != form(first):
        raise DataError(f"{cube.name} has no {key!r} with the dimensions and units of {first.name}'s; {_ADVICE}.")
    return cube.variable(key)


def _check_same(cubes: Sequence[Cube], parts: Sequence[Variable], key: str) -> None:
    stored = parts[0].stored
    for box in tiles(tuple(slice(0, size) for size in stored.shape), stored.chunks) if stored.shape else [()]:
        first = parts[0].encoding.decode(stored.read(box))
        for cube, part in zip(cubes[1:], parts[1:], strict=True):
            if not np.array_equal(part.encoding.decode(part.stored.read(box)), first, first.dtype.kind == "f"):
                raise DataError(f"{cube.name} and {cubes[0].name} differ in {key!r}; {_ADVICE}.")


def _recounted(cube: Cube, key: str, time: str, first: Cube) -> NDArray[Any]:
    """Times or their bounds in the units of the first file, since each often counts from its own first day."""
    import netCDF4

    own, theirs = cube.members[time].attributes, first.members[time].attributes
    attributes = {**own, **cube.members[key].attributes}
    wanted = {**theirs, **first.members[key].attributes}.get("units")
    calendar, other = (_calendar(each) for each in (own, theirs))
    if calendar != other or any(packing in attributes for packing in SCALING):
        raise DataError(f"{cube.name} has packed times, or another calendar than {first.name}; {_ADVICE}.")
    values = read_whole(cube.variable(key).stored)
    if attributes.get("units") == wanted:
        return values
    with storage.blaming(f"The times of {cube.name} cannot be counted in {wanted!r}", (ValueError, TypeError)):
        dates = netCDF4.num2date(values, str(attributes.get("units")), calendar)
        return np.asarray(netCDF4.date2num(dates, str(wanted), calendar))


def _calendar(attributes: Mapping[str, Any]) -> Any:
    calendar = str(attributes.get("calendar", "standard")).lower()
    return "standard" if calendar == "gregorian" else calendar
