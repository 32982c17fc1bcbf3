"""What every reader does with `Rows`, be they an array, a Dask array or a `Reader`."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from dkmeans.errors import DataError
from dkmeans.options.reading import ReadOptions
from dkmeans.readers.source import Reader, Rows, Source

if TYPE_CHECKING:
    pass


def is_instance(value: Any, module: str, *classes: str) -> bool:
    """`isinstance` without importing a library that the caller cannot have used."""
    return module in sys.modules and isinstance(value, tuple(getattr(sys.modules[module], name) for name in classes))


def check_numeric(dtype: np.dtype[Any], name: str) -> None:
    if dtype.kind == "c":
        raise DataError(f"Complex data not supported: give the real and imaginary parts of {name} as features.")
    if dtype.kind not in "biuf":
        raise DataError(f"{name} must hold numbers, but its type is {dtype}.")


def with_nan(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The smallest type that holds these values and NaN."""
    return dtype if dtype.kind == "f" else np.result_type(dtype, np.float32)


def is_reader(rows: Rows) -> bool:
    return hasattr(rows, "edges")


def read_rows(rows: Rows, start: int, stop: int) -> NDArray[Any]:
    some: Any = rows
    return np.asarray(some.read(start, stop) if is_reader(rows) else some[start:stop])


def mask_nodata(values: NDArray[Any], nodata: float) -> NDArray[Any]:
    """The values, with NaN wherever they are `nodata`."""
    result = values.astype(with_nan(values.dtype))
    with np.errstate(over="ignore"):
        result[values == nodata] = np.nan
    return result


class ReaderView:
    """Another reader's rows in another shape: just some of their `columns`, or with NaN for `nodata`."""

    def __init__(
        self, inner: Reader, shape: tuple[int, ...], nodata: float | None = None, columns: tuple[int, ...] | None = None
    ) -> None:
        self.inner, self.shape, self.nodata, self.columns = inner, shape, nodata, columns
        self.dtype = inner.dtype if nodata is None else with_nan(inner.dtype)
        self.reserve = inner.reserve
        if columns is None:  # Masking takes a copy and a mask.
            self.overhead = inner.overhead + (0 if nodata is None else 1.5)
        else:
            self.overhead = 1 + inner.overhead * inner.shape[1] / len(columns)

    @property
    def edges(self) -> Sequence[int]:
        return self.inner.edges

    def read(self, start: int, stop: int) -> NDArray[Any]:
        rows = self.inner.read(start, stop)
        rows = rows.reshape(stop - start, *self.shape[1:]) if self.columns is None else rows.take(self.columns, axis=1)
        return rows if self.nodata is None else mask_nodata(rows, self.nodata)


def chosen_nodata(options: ReadOptions) -> float | None:
    return options.learned("nodata") if options.nodata is None else options.nodata


def with_nodata(source: Source, nodata: float | None) -> Source:
    """The input with NaN wherever it holds `nodata`, unless its reader has seen to that."""
    if nodata is None or source.reading.get("nodata") == nodata:
        return source
    rows: Any = source.data
    if is_reader(rows):
        rows = ReaderView(rows, rows.shape, nodata)
    elif isinstance(rows, np.ndarray):
        rows = mask_nodata(rows, nodata)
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
    columns = tuple(position[name] for name in names)
    rows: Any = source.data
    data = ReaderView(rows, (source.rows, len(columns)), columns=columns) if is_reader(rows) else rows[:, list(columns)]
    locate = source.locate
    relocate = (lambda row, feature: locate(row, columns[feature])) if locate else None
    return replace(source, data=data, feature_names=tuple(names), locate=relocate)


def natural_edges(data: Any) -> NDArray[np.int64] | None:
    """Where the rows can be cut for free; None if anywhere."""
    if isinstance(data, np.ndarray):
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
