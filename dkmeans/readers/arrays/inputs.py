"""NumPy arrays, memory maps, Dask arrays and .npy files as rows."""

import math
import mmap
import sys
from bisect import bisect_right
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkmeans import storage
from dkmeans.errors import DataError
from dkmeans.options.reading import CUBE_OPTIONS, TABLE_OPTIONS, ReadOptions
from dkmeans.readers import npy
from dkmeans.readers.rows import check_numeric, is_instance, with_nan
from dkmeans.readers.source import Reader, Rows, Source
from dkmeans.threads import in_order


def as_rows(value: Any, name: str) -> Rows:
    """Anything like an array, as numbers of any shape. What is in memory or lazy stays so."""
    if is_instance(value, "dask.array", "Array"):
        return _from_dask(value, name)
    if isinstance(value, np.memmap) and (reader := _from_memmap(value)):
        check_numeric(value.dtype, name)
        return reader
    if (sparse := sys.modules.get("scipy.sparse")) and sparse.issparse(value):
        raise TypeError(f"{name} is sparse, and dkmeans takes only dense data; convert it with .toarray().")
    if is_instance(value, "numpy.ma", "MaskedArray"):
        check_numeric(value.dtype, name)
        return _unmask(value)
    if value is None or isinstance(value, dict | set | bytes) or callable(value):
        raise TypeError(f"{name} must be an array, a table, a path or a URL, not {type(value).__name__}.")
    try:
        array = np.asarray(value)
        if array.dtype.kind == "O":
            array = array.astype(np.float64)
    except ValueError as error:
        raise DataError(f"{name} must be a rectangle of numbers: {storage.reason(error)}.") from None
    check_numeric(array.dtype, name)
    return array.astype(_usual(array.dtype), copy=False)


def _usual(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The nearest type that the kernels take: of native byte order, and at most 64 bits."""
    return dtype.newbyteorder("=") if dtype.itemsize <= 8 else np.dtype(np.float64)


def _unmask(values: Any) -> NDArray[Any]:
    return np.asarray(np.ma.filled(values.astype(with_nan(values.dtype)), np.nan))


def _from_dask(array: Any, name: str) -> Rows:
    from dask.array.utils import meta_from_array

    check_numeric(array.dtype, name)
    block = meta_from_array(array)
    if is_instance(block, "numpy.ma", "MaskedArray"):
        array = array.map_blocks(_unmask, meta=np.empty((0,) * array.ndim, with_nan(array.dtype)))
    if not isinstance(block, np.ndarray):
        raise TypeError(f"{name} has {type(block).__name__} blocks, and dkmeans takes only dense, not sparse.")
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
    if view.mode == "c" or not whole or view.dtype != _usual(view.dtype) or not Path(view.filename).is_file():
        return None
    offset = root.offset + view.ctypes.data - root.ctypes.data
    return npy.NpyReader(
        [npy.ArrayFile(str(view.filename), offset, view.shape, view.dtype, not view.flags.c_contiguous)]
    )


def open_array(value: Any) -> Source:
    rows = as_rows(value, "X")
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
    return Source(rows, has_nodata=is_instance(value, "numpy.ma", "MaskedArray"))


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

    return Source(reader, name=name, locate=locate if len(files) > 1 else None)
