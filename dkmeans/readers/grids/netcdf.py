"""NetCDF and HDF5 files as cubes. h5py reads HDF5, which NetCDF-4 is, and netCDF4 reads the classic formats."""

from __future__ import annotations

import math
import re
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkmeans import storage
from dkmeans.errors import DataError
from dkmeans.options.reading import ReadOptions
from dkmeans.readers.boxes import Box, run_shape
from dkmeans.readers.cubes.cube import ArrayInfo, Cube
from dkmeans.readers.cubes.encoding import Encoding, is_usual_nodata
from dkmeans.readers.cubes.layout import open_cube
from dkmeans.readers.cubes.reader import Variable, check_chunk
from dkmeans.readers.cubes.stored import stored_cube
from dkmeans.readers.grids.classic_header import declared_length
from dkmeans.readers.grids.joining import joined_in_time
from dkmeans.readers.rows import chosen_nodata
from dkmeans.readers.source import LabelsFile, Source

_ERRORS = (*storage.BAD_BYTES, KeyError, IndexError, TypeError)
_BOOKKEEPING = ("CLASS", "NAME", "DIMENSION_LIST", "DIMENSION_LABELS", "REFERENCE_LIST", "_Netcdf4", "_nc3_strict")
_ONLY_A_DIMENSION = "This is a netCDF dimension but not a netCDF variable"
_PLAIN_VALUES = 1 << 18  # Where values are not in chunks, they are read in runs of 1 MiB of float32.
LIBRARY_LOCK = threading.RLock()
"""The NetCDF library must not be entered by two threads at once."""


@contextmanager
def _hdf5(location: str) -> Iterator[Any]:
    import h5py
    import hdf5plugin  # noqa: F401 (it registers Zstandard, Blosc and other codecs)

    with ExitStack() as stack:
        file = stack.enter_context(storage.open_file(location, block_size=1 << 18))
        yield stack.enter_context(h5py.File(file if storage.is_url(location) else location))


@contextmanager
def _classic(location: str) -> Iterator[Any]:
    import netCDF4

    with LIBRARY_LOCK, storage.open_file(location), netCDF4.Dataset(location) as file:
        file.set_auto_maskandscale(False)
        file.set_auto_chartostring(False)
        yield file


@dataclass(frozen=True)
class FileArray:
    """A variable as a `ChunkedArray`. It holds nothing open, so any thread or worker can read it."""

    location: str
    path: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    chunks: tuple[int, ...]
    is_classic: bool
    is_characters: bool = False
    """Whether it is text that the file spells out along one more dimension, as the classic data model must."""
    is_elsewhere: bool = False
    """Whether HDF5 would take its values from other files."""

    @property
    def working_bytes(self) -> int:
        """A chunk as stored, decompressed and unshuffled, and HDF5's cache of 8 MiB."""
        return 3 * math.prod(self.chunks) * self.dtype.itemsize + (8 << 20)

    def read(self, box: Box) -> NDArray[Any]:
        if self.is_elsewhere:  # They could be any files, no fingerprint covers them, and an absent one reads as zeros.
            raise DataError(
                f"{self.path!r} in {storage.display(self.location)} is a virtual or external dataset, whose values "
                "may lie in other files; copy them into one, or pass a Dask array made from it to dkmeans.open."
            )
        return storage.fetch(partial(self._read, box), self.location, _ERRORS)

    def _read(self, box: Box) -> NDArray[Any]:
        with (_classic if self.is_classic else _hdf5)(self.location) as file:
            array = file[self.path]
            if self.is_characters:
                characters = np.ascontiguousarray(array[box])
                texts = characters.view(f"S{characters.shape[-1]}")[..., 0]
                return np.char.decode(texts, "utf-8", "replace").astype(object)
            return np.asarray((array.asstr(errors="replace") if self.dtype == object else array)[box], self.dtype)


Contents = dict[str, tuple[ArrayInfo, FileArray]]


def open_classic(locations: Sequence[str], name: str, options: ReadOptions) -> Source:
    if any(map(storage.is_url, locations)):
        raise DataError(f"{name} is NetCDF-3, which is read only from a disk; download it, or save it as NetCDF-4.")
    return _open(_classic_contents, locations, name, options)


def open_hdf5(locations: Sequence[str], name: str, options: ReadOptions) -> Source:
    return _open(_hdf5_contents, locations, name, options)


def _classic_contents(location: str) -> Contents:
    contents = {}
    with _classic(location) as file:
        for key, array in file.variables.items():
            info = _info(key, array, array.dimensions, {each: array.getncattr(each) for each in array.ncattrs()})
            chunks, is_characters = run_shape(info.shape, _PLAIN_VALUES), len(info.shape) < array.ndim
            contents[key] = info, FileArray(location, key, info.shape, info.dtype, chunks, True, is_characters)
    with Path(location).open("rb") as raw:
        if declared_length(raw) > Path(location).stat().st_size:
            raise DataError(f"{storage.display(location)} is cut short: it ends before its last value.")
    return contents


def _hdf5_contents(location: str) -> Contents:
    import h5py

    contents: Contents = {}

    def visit(path: str, array: Any) -> None:
        if not isinstance(array, h5py.Dataset) or array.shape is None:
            return
        if str(_plain(array.attrs.get("NAME"))).startswith(_ONLY_A_DIMENSION):
            return
        attributes = {key: array.attrs[key] for key in array.attrs if not key.startswith(_BOOKKEEPING)}
        key = path.replace("_nc4_non_coord_", "")
        info = _info(key, array, _dimension_names(array), attributes)
        if not info.has_named_dims and info.dtype.kind in "iuf" and _marks_nodata(array.fillvalue):
            info = replace(info, attributes={"_FillValue": array.fillvalue, **info.attributes})
        chunks = array.chunks[: len(info.shape)] if array.chunks else run_shape(info.shape, _PLAIN_VALUES)
        is_characters, is_elsewhere = len(info.shape) < array.ndim, bool(array.is_virtual or array.external)
        stored = FileArray(location, path, info.shape, info.dtype, chunks, False, is_characters, is_elsewhere)
        contents[key] = info, stored

    with _hdf5(location) as file:
        file.visititems(visit)  # It follows no links, which could lead to other files.
    return contents


def _marks_nodata(fill: Any) -> bool:
    """HDF5's fill value is only what an unwritten value holds, and by default 0."""
    return bool(np.isnan(fill)) or is_usual_nodata(fill)


def _dimension_names(array: Any) -> tuple[str, ...] | None:
    """Those of the dimension scales, which is how NetCDF-4 has them, or else HDF5's labels."""
    if array.is_scale and array.ndim == 1:
        return (array.name.rpartition("/")[2],)
    if array.is_scale and array.ndim == 2 and array.dtype == "S1":  # No scale can be attached to a scale.
        return array.name.rpartition("/")[2], "character"
    names = tuple(dim[0].name.rpartition("/")[2] if len(dim) else dim.label for dim in array.dims)
    return names if all(names) else None


def _plain(value: Any) -> Any:
    """An attribute as NetCDF gives it: text as a string, and one number as a scalar."""
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.reshape(-1)[0]
    if isinstance(value, np.float16):
        return np.float32(value)
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _suits_netcdf(name: str, value: NDArray[Any]) -> bool:
    """HDF5 allows attributes that could not go back with the coordinates."""
    is_text_or_numbers = value.dtype.kind in "iuU" or value.dtype.char in "fd"
    return is_text_or_numbers and value.ndim <= 1 and re.fullmatch(r"\w([^/\0-\x1f]*[^/\s])?", name) is not None


def _info(key: str, array: Any, dims: tuple[str, ...] | None, attributes: Mapping[str, Any]) -> ArrayInfo:
    plain = {name: _plain(value) for name, value in attributes.items()}
    usable = {name: value for name, value in plain.items() if _suits_netcdf(name, np.asarray(value))}
    if array.dtype == "S1" and dims and len(dims) > 1:
        usable = {name: value for name, value in usable.items() if name not in ("_Encoding", "_FillValue")}
        return ArrayInfo.of(key, dims[:-1], array.shape[:-1], np.dtype(object), usable)
    return ArrayInfo.of(key, dims, array.shape, array.dtype.newbyteorder("="), usable)


def _unwritten(info: ArrayInfo) -> Any:
    """What NetCDF leaves in values that were never written. Bytes need their whole range, so theirs is data."""
    import netCDF4

    is_marked = info.has_named_dims and info.dtype.itemsize > 1 and "_Unsigned" not in info.attributes
    return netCDF4.default_fillvals.get(info.dtype.str[1:]) if is_marked else None


def _cube(describe: Callable[[str], Contents], location: str, name: str) -> Cube:
    contents = storage.fetch(partial(describe, location), location, _ERRORS)
    members = {key: info for key, (info, _) in sorted(contents.items())}

    def variable(key: str) -> Variable:
        info, array = contents[key]
        check_chunk(math.prod(array.chunks) * array.dtype.itemsize, f"{key!r} in {name}")
        attributes = {"_FillValue": _unwritten(info), **info.attributes}
        return Variable(info.dims, array, Encoding.of(attributes, info.dtype, f"{key!r} in {name}"))

    return stored_cube(name, members, variable, lambda key: contents[key][1])


def _open(describe: Callable[[str], Contents], locations: Sequence[str], name: str, options: ReadOptions) -> Source:
    if len(locations) == 1:
        cube = _cube(describe, locations[0], name)
    else:
        cubes = [_cube(describe, location, storage.display(location)) for location in locations]
        cube = joined_in_time(cubes, name, chosen_nodata(options))
    return open_cube(replace(cube, labels_file=LabelsFile("labels.nc")), options)
