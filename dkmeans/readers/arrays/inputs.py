"""NumPy arrays, memory maps, Dask arrays and .npy files as rows."""

import math
import mmap
import os
from bisect import bisect_right
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkmeans import storage
from dkmeans.errors import DataError, check_numeric
from dkmeans.options.reading import CUBE_OPTIONS, TABLE_OPTIONS, ReadOptions
from dkmeans.readers import npy
from dkmeans.readers.arrays.backing import fingerprint_behind
from dkmeans.readers.rows import ArrayReader, held, is_instance, is_sparse, unmask, with_nan
from dkmeans.readers.source import Reader, Records, Rows, Source
from dkmeans.threads import in_order


def as_rows(value: Any, name: str, *, in_blocks: bool = False) -> Rows:
    """Anything like an array, as numbers of any shape. What is in memory or lazy stays so.

    With `in_blocks`, a large array that needs converting is converted as it is read.
    """
    if is_instance(value, "dask.array", "Array"):
        return _from_dask(value, name)
    if isinstance(value, np.memmap) and (reader := _from_memmap(value)):
        check_numeric(value.dtype, name)
        return reader
    if is_sparse(value):
        raise TypeError(f"{name} must be dense, not sparse; convert it with .toarray().")
    if is_instance(value, "numpy.ma", "MaskedArray"):
        check_numeric(value.dtype, name)
        return _converted(value, with_nan(_usual(value.dtype)), in_blocks)
    if value is None or isinstance(value, dict | set | bytes) or callable(value):
        raise TypeError(f"{name} must be an array, a table, a path or a URL, not {type(value).__name__}.")
    try:
        array = np.asarray(value)
        if array.dtype.kind == "O":
            array = array.astype(np.float64)
    except ValueError as error:
        raise DataError(f"{name} must be a rectangle of numbers: {storage.reason(error)}.") from None
    check_numeric(array.dtype, name)
    return array if array.dtype == _usual(array.dtype) else _converted(array, _usual(array.dtype), in_blocks)


def _converted(array: NDArray[Any], dtype: np.dtype[Any], in_blocks: bool) -> Rows:
    return held(ArrayReader(array, dtype)) if in_blocks and array.ndim == 2 else unmask(array, dtype)


def _usual(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The nearest type that the kernels take: of native byte order, and at most 64 bits."""
    return dtype.newbyteorder("=") if dtype.itemsize <= 8 else np.dtype(np.float64)


def _is_masked(array: Any) -> bool:
    if is_instance(array, "dask.array", "Array"):
        from dask.array.utils import meta_from_array

        array = meta_from_array(array)
    return is_instance(array, "numpy.ma", "MaskedArray")


def _from_dask(array: Any, name: str) -> Rows:
    from dask.array.utils import meta_from_array

    check_numeric(array.dtype, name)
    block = meta_from_array(array)
    if _is_masked(array):
        dtype = with_nan(array.dtype)
        array = array.map_blocks(unmask, dtype, meta=np.empty((0,) * array.ndim, dtype))
    if not isinstance(block, np.ndarray):
        raise TypeError(f"{name} has {type(block).__name__} blocks, which dkmeans does not take.")
    if any(math.isnan(size) for size in array.shape):
        array = array.copy().compute_chunk_sizes()
    rows: Rows = array.astype(_usual(array.dtype))
    return rows


def _from_memmap(view: np.memmap[Any, Any]) -> Reader | None:
    """A reader of the file behind a map, if the view is a run of whole rows of what the file now holds."""
    root: Any = view
    while isinstance(root.base, np.ndarray):
        root = root.base
    whole = view.flags.c_contiguous or (view.flags.f_contiguous and view.ndim == 2)
    if not (isinstance(root.base, mmap.mmap) and view.filename and view.size and view.ndim):
        return None
    if view.mode == "c" or not whole or view.dtype != _usual(view.dtype) or not _is_still_mapped(root):
        return None
    offset = root.offset + view.ctypes.data - root.ctypes.data
    return npy.NpyReader(
        [npy.ArrayFile(str(view.filename), offset, view.shape, view.dtype, not view.flags.c_contiguous)]
    )


def _is_still_mapped(root: np.memmap[Any, Any]) -> bool:
    """Whether the map's file name still leads to the mapped file. False where the system does not tell."""
    if os.name == "nt":  # Windows lets nobody replace a file that is mapped.
        return True
    maps = Path("/proc/self/maps")
    for line in maps.read_bytes().splitlines() if maps.exists() else ():
        span, *fields = line.split(maxsplit=5)
        low, high = (int(address, 16) for address in span.split(b"-"))
        if low <= root.ctypes.data < high:  # Linux shows a file's present name, and marks one that was removed.
            return os.fsdecode(fields[-1]) == os.path.realpath(str(root.filename))
    return False


def open_array(value: Any) -> Source:
    rows = as_rows(value, "X", in_blocks=True)
    if len(rows.shape) != 2:
        advice = (
            "Reshape your data with X.reshape(-1, 1) for one feature, or X.reshape(1, -1) for one row."
            if len(rows.shape) < 2
            else "Reshape your data to rows by features, or open it as an xarray cube with feature_dims."
        )
        raise DataError(f"X must have two dimensions, but its shape is {rows.shape}. {advice}")
    if isinstance(rows, npy.NpyReader):
        location = rows.files[0].location
        return Source(rows, fingerprint=lambda: storage.digest(storage.files(location)))
    is_lazy = is_instance(rows, "dask.array", "Array")
    return Source(rows, has_nodata=_is_masked(value), fingerprint=fingerprint_behind([value]) if is_lazy else None)


def open_npy(locations: Sequence[str], name: str, options: ReadOptions) -> Source:
    options.refuse(TABLE_OPTIONS + CUBE_OPTIONS, "a .npy file")
    files = list(in_order(npy.inspect, locations))
    for file in files:
        shown = storage.display(file.location)
        check_numeric(file.dtype, shown)
        if len(file.shape) not in (1, 2):
            raise DataError(f"{shown} must hold rows by features, but its shape is {file.shape}.")
        if file.shape[1:] != files[0].shape[1:]:
            first = storage.display(files[0].location)
            raise DataError(f"The rows of {shown} {file.shape} differ from those of {first} {files[0].shape}.")
    reader = npy.NpyReader(files, (math.prod(files[0].shape[1:]),))

    def locate(row: int, feature: int) -> str:
        index = bisect_right(reader.starts, row) - 1
        return f"row {row - reader.starts[index]}, column {feature} of {storage.display(files[index].location)}"

    if len(files) == 1:
        return Source(reader, name=name)
    records = Records(parquet=True, file_rows=tuple(file.shape[0] for file in files))
    return Source(reader, name=name, locate=locate, records=records)
