"""pandas and Dask frames as rows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from dkmeans import storage
from dkmeans.errors import DataError
from dkmeans.options.reading import ReadOptions
from dkmeans.readers import npy
from dkmeans.readers.arrays import batches
from dkmeans.readers.arrays.frame_columns import choose_columns, is_too_large_to_copy, not_numeric, place_in_frame
from dkmeans.readers.arrow import to_numbers
from dkmeans.readers.columns.coding import Coding, examples_in
from dkmeans.readers.columns.meanings import CATEGORIES
from dkmeans.readers.names import check_width
from dkmeans.readers.rows import as_column
from dkmeans.readers.source import Records, Source

_EXAMPLE_ROWS = 1000  # Enough to get past text that stands for no value.
_CELLS = 1 << 17  # Of a column of vectors, converted at once: a megabyte or so.


class _Vector(NamedTuple):
    width: int
    dtype: np.dtype[Any]


def open_frame(frame: Any, options: ReadOptions) -> Source:
    names = [str(name) for name in frame.columns]
    label, types = dict(zip(names, frame.columns, strict=True)), dict(zip(names, frame.dtypes, strict=True))
    is_named = all(isinstance(name, str) for name in frame.columns) or bool(options.learned(CATEGORIES))

    @cache
    def vector(name: str) -> _Vector | None:
        return _first_vector(frame[label[name]], name) if types[name].kind == "O" else None

    chosen = choose_columns(names, options, lambda name: bool(vector(name)), is_named=is_named)
    widths = {name: found.width if (found := vector(name)) else None for name in chosen.features}
    check_width(batches.row_width(widths), "X")

    def examples_of(name: str) -> Sequence[str] | None:
        if types[name].kind not in "OUM" or vector(name):
            return None
        return examples_in(_arrow_column(part.dropna().iloc[:_EXAMPLE_ROWS]) for part in _parts(frame[label[name]]))

    # A categorical of numbers has no other reading.
    is_asked = options.columns is not None and not options.like
    chosen.categories.extend(name for name in widths if is_asked and _is_categorical_of_numbers(types[name]))
    coding = chosen.coding(examples_of, options)

    def numbers(frame: Any, columns: list[str]) -> Any:
        return _numbers(frame, {label[name]: vector(name) for name in columns}, options)

    def ids() -> Iterator[pa.Table]:
        for part in _parts(frame[[label[name] for name in chosen.carried]]):
            yield pa.Table.from_arrays([_arrow_column(part[label[name]]) for name in chosen.carried], chosen.carried)

    source = Source(
        (data := numbers(_coded(frame, label, coding), chosen.features)),
        weights=as_column(numbers(frame, [chosen.weights]), data.shape[0], "The weights") if chosen.weights else None,
        feature_names=batches.feature_names(widths) if (is_named or coding.names) and widths else None,
        reading=chosen.reading(widths) | coding.reading() | ({} if is_named else {"column_labels": chosen.features}),
        records=Records(tuple(chosen.ids), ids, kept=tuple(chosen.kept)),
    )
    if not chosen.truth:
        return source
    classes = frame[label[chosen.truth]]
    codes, distinct = pd.factorize(classes if isinstance(classes, pd.Series) else classes.compute())
    return replace(source, truth=codes, truth_names=[str(name) for name in distinct])


def _parts(frame: Any) -> Iterator[Any]:
    return iter([frame]) if isinstance(frame, pd.DataFrame | pd.Series) else (p.compute() for p in frame.partitions)


def _is_categorical_of_numbers(dtype: Any) -> bool:
    return isinstance(dtype, pd.CategoricalDtype) and dtype.categories.dtype.kind in "biuf"


def _arrow_column(column: pd.Series) -> pa.Array:
    """In its own type if Arrow has that, and else as text, as for objects of mixed types."""
    try:
        return _to_arrow(column)
    except (pa.ArrowException, OverflowError):
        return _to_arrow(column.astype("string"))


def _to_arrow(values: Any) -> pa.Array:
    converted = pa.array(values, from_pandas=True)
    return converted.combine_chunks() if isinstance(converted, pa.ChunkedArray) else converted


def _with_codes(part: pd.DataFrame, label: Mapping[str, Any], coding: Coding) -> pd.DataFrame:
    coded = coding(pa.record_batch([_arrow_column(part[label[name]]) for name in coding.names], coding.names))
    part = part.copy(deep=False)
    for name in coding.names:
        part[label[name]] = to_numbers(coded.column(name))
    return part


def _coded(frame: Any, label: Mapping[str, Any], coding: Coding) -> Any:
    """With numbers in the columns that `coding` is for. A Dask frame's are read once now, for all their values."""
    if not coding.names:
        return frame
    if isinstance(frame, pd.DataFrame):
        return _with_codes(frame, label, coding)
    labels = [label[name] for name in coding.names]
    for part in _parts(frame[labels]):
        _with_codes(part, label, coding)
    meta = dict(zip(frame.columns, frame.dtypes, strict=True)) | dict.fromkeys(labels, np.float64)
    return frame.map_partitions(partial(_with_codes, label=label, coding=coding), meta=meta)


def _first_vector(column: Any, name: str) -> _Vector | None:
    """What a column of objects holds, if its first value is a vector."""
    is_arrow = isinstance(column.dtype, pd.ArrowDtype)
    if not (batches.element_type(column.dtype.pyarrow_dtype) if is_arrow else column.dtype == np.dtype(object)):
        return None
    for part in _parts(column):
        for value in part.array:
            if isinstance(value, list | tuple | np.ndarray | dict) and len(value):
                first = _arrow_vectors(pd.array([value], column.dtype) if is_arrow else [value], name)
                # Only a later vector may show a missing element, or that not all are whole.
                if batches.element_type(first.type) is None or (dtype := batches.number_type(first.type)) is None:
                    return None
                return _Vector(batches.first_width([first], name, "X"), dtype)
            if not isinstance(value, list | tuple | np.ndarray | dict) and not pd.isna(value):
                return None
    return None


def _arrow_vectors(vectors: Any, label: Any) -> pa.Array:
    with storage.blaming(f"The column {label!r} of X must hold vectors of numbers", (pa.ArrowException,)):
        return _to_arrow(vectors)


class FrameReader:
    """Columns of a pandas frame, converted as they are read."""

    overhead = 2.0  # The rows come column by column, and are then transposed.
    reserve = 0
    in_memory = True

    def __init__(self, frame: pd.DataFrame, vectors: Mapping[Any, _Vector | None], dtype: np.dtype[Any]) -> None:
        self.columns = {label: frame[label].array for label in vectors}
        self.vectors, self.shape, self.dtype = vectors, (len(frame), _width(vectors)), dtype

    @property
    def edges(self) -> Sequence[int]:
        return npy.even_edges(self.shape, self.dtype)

    def read(self, start: int, stop: int) -> NDArray[Any]:
        values = np.empty((stop - start, self.shape[1]), self.dtype, order="C" if any(self.vectors.values()) else "F")
        missing = {"na_value": np.nan} if self.dtype.kind == "f" else {}
        at = 0
        for label, column in self.columns.items():
            if vector := self.vectors[label]:
                self._fill_vectors(values[:, at : at + vector.width], label, start)
            else:
                try:
                    values[:, at] = column[start:stop].to_numpy(self.dtype, **missing)
                except (ValueError, TypeError) as error:
                    raise not_numeric(label, str(error)) from None
            at += vector.width if vector else 1
        return values

    def _fill_vectors(self, out: NDArray[Any], label: Any, start: int) -> None:
        step = max(1, _CELLS // out.shape[1])
        for low in range(0, len(out), step):
            share, first = out[low : low + step], start + low
            vectors = _arrow_vectors(self.columns[label][first : first + len(share)], label)
            batch = pa.record_batch([vectors], [str(label)])
            batches.fill_rows(share, batch, {str(label): out.shape[1]}, "X", partial(place_in_frame, first))


def _width(vectors: Mapping[Any, _Vector | None]) -> int:
    return sum(vector.width if vector else 1 for vector in vectors.values())


def _common_type(frame: Any, vectors: Mapping[Any, _Vector | None]) -> np.dtype[Any]:
    types, own = set(), dict(zip(frame.columns, frame.dtypes, strict=True))
    for name, vector in vectors.items():
        dtype = vector.dtype if vector else own[name]
        if dtype.kind == "c":
            raise DataError(f"Complex data not supported: the column {name!r} of X is complex.")
        if isinstance(dtype, pd.SparseDtype):
            dtype = np.result_type(dtype.subtype, np.float32) if pd.isna(dtype.fill_value) else dtype.subtype
        if dtype.kind not in "biuf" and dtype != np.dtype(object):
            raise not_numeric(name, f"its type is {dtype}")
        # Nullable and object columns need a type that has NaN.
        types.add(dtype if isinstance(dtype, np.dtype) and dtype.kind != "O" else np.dtype(np.float64))
    return np.result_type(*types) if types else np.dtype(np.float64)


def _is_plain(frame: pd.DataFrame) -> bool:
    return all(isinstance(own, np.dtype) and own.kind != "O" for own in frame.dtypes)


def _is_one_array(frame: pd.DataFrame, dtype: np.dtype[Any]) -> bool:
    head = frame.iloc[:2]
    return _is_plain(head) and np.may_share_memory(head.to_numpy(dtype), head.iloc[:, 0].to_numpy())


def _numbers(frame: Any, vectors: Mapping[Any, _Vector | None], options: ReadOptions) -> Any:
    """The columns that `vectors` lists, each with its shape if it is one of vectors."""
    labels, width = list(vectors), _width(vectors)
    dtype, is_whole = _common_type(frame, vectors), labels == list(frame.columns)
    is_large = isinstance(frame, pd.DataFrame) and is_too_large_to_copy(len(frame) * width * dtype.itemsize, options)
    if is_large and not (is_whole and _is_one_array(frame, dtype)):
        return FrameReader(frame, vectors, dtype)
    frame = frame if is_whole else frame[labels]
    to_numpy = partial(_to_numpy, vectors=vectors, dtype=dtype)
    if isinstance(frame, pd.DataFrame):
        return to_numpy(frame)
    import dask.array as da
    from dask.base import compute
    from dask.delayed import delayed

    # Unlike the frame's own, these partitions cannot be merged or split after their lengths are taken.
    parts = frame.to_delayed()
    lengths = compute(*map(delayed(len), parts))
    convert = delayed(to_numpy)
    return da.concatenate(
        [da.from_delayed(convert(part), (rows, width), dtype) for part, rows in zip(parts, lengths, strict=True)]
    )


def _to_numpy(frame: pd.DataFrame, vectors: Mapping[Any, _Vector | None], dtype: np.dtype[Any]) -> NDArray[Any]:
    if _is_plain(frame):
        return np.asarray(frame.to_numpy(dtype))
    return FrameReader(frame, vectors, dtype).read(0, len(frame))
