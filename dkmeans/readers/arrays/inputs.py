"""NumPy arrays, memory maps, Dask arrays and .npy files as rows."""

from __future__ import annotations

import math
import mmap
import sys
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkmeans import storage
from dkmeans.errors import DataError
from dkmeans.readers.arrays import npy
from dkmeans.readers.source import Reader, Rows, Source


def is_instance(value: Any, module: str, *classes: str) -> bool:
    """`isinstance` without importing a library that the caller cannot have used."""
    return module in sys.modules and isinstance(value, tuple(getattr(sys.modules[module], name) for name in classes))


def check_numeric(dtype: np.dtype[Any], name: str) -> None:
    if dtype.kind == "c":
        raise DataError(f"Complex data not supported: give the real and imaginary parts of {name} as features.")
    if dtype.kind not in "biuf":
        raise DataError(f"{name} must hold numbers, but its type is {dtype}.")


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
    return array if _is_usual(array.dtype) else array.astype(_usual(array.dtype))


def _is_usual(dtype: np.dtype[Any]) -> bool:
    return dtype.isnative and dtype.itemsize <= 8


def _usual(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return dtype.newbyteorder("=") if dtype.itemsize <= 8 else np.dtype(np.float64)


def with_nan(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The smallest type that holds these values and NaN."""
    return dtype if dtype.kind == "f" else np.result_type(dtype, np.float32)


def _unmask(values: Any) -> NDArray[Any]:
    return np.asarray(np.ma.filled(values.astype(with_nan(values.dtype)), np.nan))


def _from_dask(array: Any, name: str) -> Rows:
    check_numeric(array.dtype, name)
    if is_instance(array._meta, "numpy.ma", "MaskedArray"):
        array = array.map_blocks(_unmask, meta=np.empty((0,) * array.ndim, with_nan(array.dtype)))
    if not isinstance(array._meta, np.ndarray):
        raise TypeError(f"{name} has {type(array._meta).__name__} blocks, and dkmeans takes only dense, not sparse.")
    if any(math.isnan(size) for size in array.shape):
        array = array.copy().compute_chunk_sizes()
    rows: Rows = array if _is_usual(array.dtype) else array.astype(_usual(array.dtype))
    return rows


def _from_memmap(view: np.memmap[Any, Any]) -> Reader | None:
    """A reader of the file behind a map, if the view is a run of whole rows of what the file now holds."""
    from pathlib import Path

    root: Any = view
    while isinstance(root.base, np.ndarray):
        root = root.base
    whole = view.flags.c_contiguous or (view.flags.f_contiguous and view.ndim == 2)
    if not (isinstance(root.base, mmap.mmap) and view.filename and view.size and view.ndim):
        return None
    if view.mode == "c" or not whole or not _is_usual(view.dtype) or not Path(view.filename).is_file():
        return None
    offset = root.offset + view.ctypes.data - root.ctypes.data
    return npy.NpyReader.of(
        [npy.Shard(str(view.filename), offset, view.shape, view.dtype, not view.flags.c_contiguous)]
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
        location = rows.shards[0].location
        return Source(rows, fingerprint=lambda: storage.fingerprint(location))
    return Source(rows, has_nodata=is_instance(value, "numpy.ma", "MaskedArray"))


def open_shards(locations: Sequence[str], name: str) -> Source:
    from dkmeans.threads import in_order

    shards = list(in_order(npy.inspect, locations))
    for shard in shards:
        shown = storage.display(shard.location)
        check_numeric(shard.dtype, shown)
        if len(shard.shape) not in (1, 2):
            raise DataError(f"{shown} must hold rows by features, but its shape is {shard.shape}.")
        if shard.shape[1:] != shards[0].shape[1:]:
            first = storage.display(shards[0].location)
            raise DataError(f"The rows of {shown} {shard.shape} differ from those of {first} {shards[0].shape}.")
    reader = npy.NpyReader.of(shards, (math.prod(shards[0].shape[1:]),))

    def locate(row: int, feature: int) -> str:
        index = bisect_right(reader.starts, row) - 1
        return f"row {row - reader.starts[index]}, column {feature} of {storage.display(shards[index].location)}"

    return Source(reader, name=name, locate=locate if len(shards) > 1 else None)


def is_reader(rows: Rows) -> bool:
    return hasattr(rows, "edges")


def read_rows(rows: Rows, start: int, stop: int) -> NDArray[Any]:
    some: Any = rows
    return np.asarray(some.read(start, stop) if is_reader(rows) else some[start:stop])


def blank(values: NDArray[Any], nodata: float) -> NDArray[Any]:
    """The values, with NaN wherever they are `nodata`."""
    result = values.astype(with_nan(values.dtype))
    with np.errstate(over="ignore"):
        result[values == nodata] = np.nan
    return result


@dataclass(frozen=True)
class Adapted:
    """Another reader's rows in another shape: just some of their `columns`, or with NaN for `nodata`."""

    inner: Reader
    shape: tuple[int, ...]
    nodata: float | None = None
    columns: tuple[int, ...] | None = None

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.inner.dtype if self.nodata is None else with_nan(self.inner.dtype)

    @property
    def edges(self) -> Sequence[int]:
        return self.inner.edges

    @property
    def overhead(self) -> float:
        if self.columns is not None:
            return 1 + self.inner.overhead * self.inner.shape[1] / len(self.columns)
        return self.inner.overhead + (0 if self.nodata is None else 1.5)

    @property
    def reserve(self) -> int:
        return self.inner.reserve

    def read(self, start: int, stop: int) -> NDArray[Any]:
        rows = self.inner.read(start, stop)
        rows = rows.reshape(stop - start, *self.shape[1:]) if self.columns is None else rows.take(self.columns, axis=1)
        return rows if self.nodata is None else blank(rows, self.nodata)


def without_nodata(rows: Any, nodata: float) -> Rows:
    if is_reader(rows):
        return Adapted(rows, rows.shape, nodata)
    if isinstance(rows, np.ndarray):
        return blank(rows, nodata)
    lazy: Rows = rows.map_blocks(blank, nodata, dtype=with_nan(rows.dtype))
    return lazy


def as_column(rows: Any, count: int, name: str) -> Rows:
    """One value for each of `count` rows."""
    if not rows.shape:
        return np.broadcast_to(np.asarray(rows), (count,))
    if tuple(rows.shape) not in ((count,), (count, 1)):
        raise DataError(f"{name} must have one value for each of the {count:,} rows, but its shape is {rows.shape}.")
    column: Rows = rows if len(rows.shape) == 1 else Adapted(rows, (count,)) if is_reader(rows) else rows[:, 0]
    return column


def select_features(source: Source, names: Sequence[str]) -> Source:
    position = {name: index for index, name in enumerate(source.feature_names or ())}
    columns = tuple(position[name] for name in names)
    rows: Any = source.data
    data = Adapted(rows, (source.rows, len(columns)), columns=columns) if is_reader(rows) else rows[:, list(columns)]
    locate = source.locate
    relocate = (lambda row, feature: locate(row, columns[feature])) if locate else None
    return replace(source, data=data, feature_names=tuple(names), locate=relocate)
