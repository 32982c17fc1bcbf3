"""NetCDF and HDF5 files as cubes. h5py reads HDF5, which NetCDF-4 is, and netCDF4 reads the classic formats."""

from __future__ import annotations

import math
import re
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkmeans import storage
from dkmeans.errors import DataError
from dkmeans.options.reading import ReadOptions
from dkmeans.readers.boxes import Box, run_shape
from dkmeans.readers.cubes.cube import ArrayInfo
from dkmeans.readers.cubes.encoding import Encoding
from dkmeans.readers.cubes.layout import open_cube
from dkmeans.readers.cubes.reader import Variable, check_chunk
from dkmeans.readers.cubes.stored import stored_cube
from dkmeans.readers.source import LabelsFile, Source

_ERRORS = (*storage.BAD_BYTES, KeyError, IndexError, TypeError)
_DEFAULT_FILL = 9.969209968386869e36
"""What NetCDF leaves in floats that were never written."""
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

    @property
    def working_bytes(self) -> int:
        """A chunk as stored, decompressed and unshuffled, and HDF5's cache of 8 MiB."""
        return 3 * math.prod(self.chunks) * self.dtype.itemsize + (8 << 20)

    def read(self, box: Box) -> NDArray[Any]:
        def attempt() -> NDArray[Any]:
            with (_classic if self.is_classic else _hdf5)(self.location) as file:
                array = file[self.path]
                return np.asarray((array.asstr(errors="replace") if self.dtype == object else array)[box], self.dtype)

        return storage.fetch(attempt, self.location, _ERRORS)


Contents = dict[str, tuple[ArrayInfo, FileArray]]


def open_classic(locations: Sequence[str], name: str, options: ReadOptions) -> Source:
    (location,) = locations
    if storage.is_url(location):
        raise DataError(f"{name} is NetCDF-3, which is read only from a disk; download it, or save it as NetCDF-4.")

    def describe() -> Contents:
        contents = {}
        with _classic(location) as file:
            for key, array in file.variables.items():
                info = _info(key, array, array.dimensions, {each: array.getncattr(each) for each in array.ncattrs()})
                chunks = run_shape(info.shape, _PLAIN_VALUES)
                contents[key] = info, FileArray(location, key, info.shape, info.dtype, chunks, is_classic=True)
        return contents

    contents = storage.fetch(describe, location, _ERRORS)
    # The library gives zeros for whatever lies past the end.
    if (
        sum(math.prod(info.shape) * info.dtype.itemsize for info, _ in contents.values())
        > Path(location).stat().st_size
    ):
        raise DataError(f"{name} is cut short: it ends before its last value.")
    return _open(contents, name, options)


def open_hdf5(locations: Sequence[str], name: str, options: ReadOptions) -> Source:
    import h5py

    (location,) = locations
    contents: Contents = {}

    def visit(path: str, array: Any) -> None:
        if not isinstance(array, h5py.Dataset) or array.shape is None:
            return
        if str(_plain(array.attrs.get("NAME"))).startswith(_ONLY_A_DIMENSION):
            return
        attributes = {key: array.attrs[key] for key in array.attrs if not key.startswith(_BOOKKEEPING)}
        key = path.replace("_nc4_non_coord_", "")
        info = _info(key, array, _dimension_names(array), attributes)
        chunks = array.chunks or run_shape(info.shape, _PLAIN_VALUES)
        contents[key] = info, FileArray(location, path, info.shape, info.dtype, chunks, is_classic=False)

    def describe() -> None:
        with _hdf5(location) as file:
            file.visititems(visit)

    storage.fetch(describe, location, _ERRORS)
    return _open(contents, name, options)


def _dimension_names(array: Any) -> tuple[str, ...] | None:
    """Those of the dimension scales, which is how NetCDF-4 has them, or else HDF5's labels."""
    if array.is_scale and array.ndim == 1:
        return (array.name.rpartition("/")[2],)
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
    return ArrayInfo.of(key, dims, array.shape, array.dtype.newbyteorder("="), usable)


def _open(contents: Contents, name: str, options: ReadOptions) -> Source:
    members = {key: info for key, (info, _) in sorted(contents.items())}

    def variable(key: str) -> Variable:
        info, array = contents[key]
        check_chunk(math.prod(array.chunks) * array.dtype.itemsize, f"{key!r} in {name}")
        is_netcdf_float = info.has_named_dims and info.dtype.kind == "f"
        attributes = {"_FillValue": _DEFAULT_FILL if is_netcdf_float else None, **info.attributes}
        return Variable(info.dims, array, Encoding.of(attributes, info.dtype, f"{key!r} in {name}"))

    cube = stored_cube(name, members, variable, lambda key: contents[key][1])
    return open_cube(replace(cube, labels_file=LabelsFile("labels.nc")), options)
