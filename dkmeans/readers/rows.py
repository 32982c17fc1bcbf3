"""What every reader does with `Rows`, be they an array, a Dask array or a `Reader`."""

import math
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkmeans.blocks.sparse_checks import as_sparse_rows
from dkmeans.blocks.sparse_rows import SparseRows
from dkmeans.errors import DataError
from dkmeans.machine import has_cluster
from dkmeans.options.reading import ReadOptions
from dkmeans.readers import npy
from dkmeans.readers.source import Reader, Rows, Source

LEFT_OUT = "left_out"
_SMALL_BYTES = 4 << 20
"""Rows in memory up to this size are converted at once: the copy is smaller than a block."""


def is_instance(value: Any, module: str, *classes: str) -> bool:
    """`isinstance` without importing a library that the caller cannot have used."""
    # Another thread may be halfway through importing it.
    return isinstance(value, tuple(getattr(sys.modules.get(module), name, ()) for name in classes))


def with_nan(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The smallest type that holds these values and NaN."""
    return dtype if dtype.kind == "f" else np.result_type(dtype, np.float32)


def is_reader(rows: Rows) -> bool:
    return hasattr(rows, "edges")


def read_rows(rows: Rows, start: int, stop: int) -> Any:
    """As an array, unless they are sparse."""
    some: Any = rows
    read = some.read(start, stop) if is_reader(rows) else some[start:stop]
    return as_values(read.compute() if is_instance(read, "dask.array", "Array") else read)


def is_sparse(value: Any) -> bool:
    """Whether it is a matrix of SciPy's or of the `sparse` package, which another thread may be importing."""
    return hasattr(type(value), "nnz") and hasattr(type(value), "asformat")


def as_values(block: Any) -> Any:
    """A block of rows, as a task or a reader has made it, as an array or as `SparseRows`."""
    if isinstance(block, SparseRows):
        return block
    if not is_sparse(block):
        return np.asarray(block)
    return as_sparse_rows(block)  # A Dask array that declares dense blocks may still compute sparse ones.


def is_in_memory(rows: Rows) -> bool:
    """Whether the rows are the caller's own, as they lie or converted block by block."""
    return isinstance(rows, np.ndarray | SparseRows) or getattr(rows, "in_memory", False)


def held(reader: Reader) -> Any:
    """A reader of rows in memory, or all its rows if they are few. On a cluster, too, they are converted at once:
    each task would otherwise carry the whole input."""
    if math.prod(reader.shape) * reader.dtype.itemsize <= _SMALL_BYTES or has_cluster():
        return reader.read(0, reader.shape[0])
    return reader


def is_nodata(values: NDArray[Any], nodata: float) -> NDArray[np.bool_]:
    """Where the values are `nodata`, which may have been written with more or fewer digits than they have."""
    if values.dtype.kind != "f":
        found: NDArray[np.bool_] = values == nodata
        return found
    nodata, largest = float(nodata), float(np.finfo(np.float32).max)
    with np.errstate(over="ignore"):
        spellings = {float(values.dtype.type(nodata))}
        if not nodata.is_integer() or abs(nodata) > 2**53:  # The values may have been float32 once.
            spellings.add(float(values.dtype.type(np.float32(nodata))))
        if math.isclose(abs(nodata), largest, rel_tol=1e-5):  # As C's %g prints it: 3.40282e+38.
            spellings.add(float(values.dtype.type(math.copysign(largest, nodata))))
    found = np.zeros(values.shape, bool)
    for spelling in spellings:
        if spelling == nodata or 0 < abs(spelling) < math.inf:
            found |= values == spelling
    return found


def mask_nodata(values: NDArray[Any], nodata: float) -> NDArray[Any]:
    """The values, with NaN wherever they are `nodata`."""
    result = values.astype(with_nan(values.dtype))
    result[is_nodata(values, nodata)] = np.nan
    return result


def unmask(values: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """A plain array of this type, with NaN wherever the values are masked."""
    result = np.asarray(values).astype(dtype)
    if np.ma.is_masked(values):
        result[np.ma.getmaskarray(values)] = np.nan
    return result


class ArrayReader:
    """An array in memory, masked or not, as plain rows of the type `dtype`."""

    in_memory, overhead, reserve = True, 1.0, 0

    def __init__(self, array: NDArray[Any], dtype: np.dtype[Any]) -> None:
        self.array, self.shape, self.dtype = array, array.shape, dtype

    @property
    def edges(self) -> Sequence[int]:
        return npy.even_edges(self.shape, self.dtype)

    def read(self, start: int, stop: int) -> NDArray[Any]:
        return unmask(self.array[start:stop], self.dtype)


class ReaderView:
    """Another reader's rows in another shape: just some of their `columns`, or with NaN for `nodata`."""

    def __init__(
        self, inner: Reader, shape: tuple[int, ...], nodata: float | None = None, columns: tuple[int, ...] | None = None
    ) -> None:
        self.inner, self.shape, self.nodata, self.columns = inner, shape, nodata, columns
        self.dtype = inner.dtype if nodata is None else with_nan(inner.dtype)
        self.reserve, self.in_memory = inner.reserve, is_in_memory(inner)
        if columns is None:  # Masking takes a copy and a mask.
            self.overhead = inner.overhead + (0 if nodata is None else 1.5)
        else:
            self.overhead = 1 + inner.overhead * inner.shape[1] / max(1, len(columns))

    @property
    def edges(self) -> Sequence[int]:
        return self.inner.edges

    def read(self, start: int, stop: int) -> NDArray[Any]:
        rows = self.inner.read(start, stop)
        rows = rows.reshape(stop - start, *self.shape[1:]) if self.columns is None else rows.take(self.columns, axis=1)
        return rows if self.nodata is None else mask_nodata(rows, self.nodata)


class SparseView:
    """Another reader's sparse rows, as `change` makes them."""

    def __init__(self, inner: Reader, change: Callable[[SparseRows], SparseRows], features: int) -> None:
        self.inner, self.change, self.shape, self.dtype = inner, change, (inner.shape[0], features), inner.dtype
        self.edges, self.overhead, self.reserve = inner.edges, inner.overhead + 2, inner.reserve

    def read(self, start: int, stop: int) -> SparseRows:
        return self.change(self.inner.read(start, stop))


def _map_sparse(rows: Any, change: Callable[[SparseRows], SparseRows], features: int) -> Any:
    if isinstance(rows, SparseRows):
        return change(rows)
    if is_reader(rows):
        return SparseView(rows, change, features)
    meta = change(SparseRows.of_dense(np.empty((0, 0)), rows.shape[1])).to_scipy().astype(rows.dtype)
    chunks = rows.chunks[0], (features,)
    return rows.map_blocks(lambda block: change(as_values(block)).to_scipy(), meta=meta, chunks=chunks)


def _mask_stored(nodata: float, rows: SparseRows) -> SparseRows:
    return rows.with_values(mask_nodata(rows.values, nodata))


def _take_stored(columns: NDArray[np.intp], rows: SparseRows) -> SparseRows:
    return SparseRows.of_scipy(rows.to_scipy()[:, columns])


def chosen_nodata(options: ReadOptions) -> float | None:
    return options.learned("nodata") if options.nodata is None else options.nodata


def with_nodata(source: Source, nodata: float | None) -> Source:
    """The input with NaN wherever it holds `nodata`, unless its reader has seen to that."""
    if nodata is None or source.reading.get("nodata") == nodata:
        return source
    rows: Any = source.data
    if source.sparsity:
        if nodata == 0:
            raise DataError(f"{source.name} is sparse, so its zeros are values and cannot be --nodata.")
        rows = _map_sparse(rows, partial(_mask_stored, nodata), source.features)
    elif is_reader(rows):
        rows = ReaderView(rows, rows.shape, nodata)
    elif isinstance(rows, np.ndarray):
        rows = held(ReaderView(ArrayReader(rows, rows.dtype), rows.shape, nodata))
    else:
        rows = rows.map_blocks(mask_nodata, nodata, dtype=with_nan(rows.dtype))
    return replace(source, data=rows, has_nodata=True, reading={**source.reading, "nodata": nodata})


def as_column(rows: Any, count: int, name: str) -> Rows:
    """One value for each of `count` rows."""
    if not rows.shape:
        return np.broadcast_to(np.asarray(rows), (count,))
    if tuple(rows.shape) not in ((count,), (count, 1)):
        raise DataError(f"{name} must have one value for each of the {count:,} rows, but its shape is {rows.shape}.")
    column: Rows = rows if len(rows.shape) == 1 else ReaderView(rows, (count,)) if is_reader(rows) else rows[:, 0]
    return column


def select_features(source: Source, names: Sequence[str]) -> Source:
    position = {name: index for index, name in enumerate(source.feature_names or ())}
    return replace(take_features(source, [position[name] for name in names]), feature_names=tuple(names))


def take_features(source: Source, positions: Sequence[int]) -> Source:
    """Just these features, in this order. Their names are left to the caller."""
    columns, shape = tuple(positions), (source.rows, len(positions))
    rows: Any = source.data
    if source.sparsity:
        data = _map_sparse(rows, partial(_take_stored, np.array(columns)), len(columns))
    elif isinstance(rows, np.ndarray):
        data = held(ReaderView(ArrayReader(rows, rows.dtype), shape, columns=columns))
    else:
        data = ReaderView(rows, shape, columns=columns) if is_reader(rows) else rows[:, list(columns)]
    locate = source.locate
    relocate = (lambda row, feature: locate(row, columns[feature])) if locate else None
    # These describe all the features, in their former order.
    reading = {key: value for key, value in source.reading.items() if key not in ("cube", "column_labels", LEFT_OUT)}
    weights = None if source.feature_weights is None else source.feature_weights[list(columns)]
    return replace(source, data=data, locate=relocate, reading=reading, feature_weights=weights)


def leave_out(source: Source, is_unwanted: NDArray[np.bool_]) -> Source:
    """Without these features. `reading` still describes them all, and tells `predict` which are gone."""
    kept, width = np.flatnonzero(~is_unwanted), source.reading.get(LEFT_OUT, {}).get("of", source.features)
    gone = np.delete(np.arange(width), np.arange(width)[kept_positions(source.reading)][kept])
    reading = {**source.reading, LEFT_OUT: {"of": width, "positions": gone.tolist()}}
    names = source.feature_names and tuple(source.feature_names[position] for position in kept)
    return replace(take_features(source, kept.tolist()), feature_names=names, reading=reading)


def kept_positions(reading: Mapping[str, Any]) -> NDArray[np.intp] | slice:
    """Of the features that were not left out, among all."""
    gone = reading.get(LEFT_OUT)
    return np.delete(np.arange(gone["of"]), gone["positions"]) if gone else slice(None)


def natural_edges(data: Any) -> NDArray[np.int64] | None:
    """Where the rows can be cut for free; None if anywhere."""
    if isinstance(data, np.ndarray | SparseRows):
        return None
    return np.unique(data.edges if is_reader(data) else np.cumsum((0, *data.chunks[0])))


def cut(rows: int, natural: NDArray[np.int64] | None, target: int) -> list[int]:
    """Edges of blocks of at most `target` rows, or of one natural piece where that is longer."""
    if natural is None:
        return [*range(0, rows, target), rows]
    edges = [0]
    while edges[-1] < rows:
        after, reach = np.searchsorted(natural, [edges[-1], edges[-1] + target], side="right")
        edges.append(int(natural[max(after, reach - 1)]))
    return edges
