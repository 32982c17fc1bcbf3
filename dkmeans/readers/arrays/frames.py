"""pandas and Dask frames as rows."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dkmeans.errors import DataError
from dkmeans.machine import has_cluster, spare_memory
from dkmeans.options.reading import CUBE_OPTIONS, GRID_OPTIONS, ReadOptions
from dkmeans.readers import npy
from dkmeans.readers.names import listing, named_roles, pick, pick_all
from dkmeans.readers.rows import as_column
from dkmeans.readers.source import Records, Source


def open_frame(frame: Any, options: ReadOptions) -> Source:
    """Nothing is guessed: the features are `columns`, or else every column that has no other role."""
    options.refuse((*GRID_OPTIONS, *CUBE_OPTIONS), "a frame")
    names = [str(name) for name in frame.columns]
    if len(set(names)) < len(names):
        raise DataError(f"X has several columns called {next(n for n in names if names.count(n) > 1)!r}.")
    label = dict(zip(names, frame.columns, strict=True))
    ids = pick_all(options.id, names, "column", "X")
    extras = {role: pick(name, names, "column", "X") for role, name in named_roles(options).items()}
    is_named = all(isinstance(name, str) for name in frame.columns)
    if options.columns is not None:
        features = pick_all(options.columns, names, "column", "X")
    elif options.like and options.like.feature_names and is_named:
        features = list(options.like.feature_names)
        if lacking := [name for name in features if name not in label]:
            raise DataError(f"X lacks the model's features {listing(lacking)}.")
    else:
        features = [name for name in names if name not in ids and name not in extras.values()]

    def numbers(columns: list[str]) -> Any:
        return _numbers(frame, [label[name] for name in columns], options)

    def batches() -> Any:
        import pyarrow as pa

        chosen = frame[[label[name] for name in ids]]
        for part in [chosen] if isinstance(frame, pd.DataFrame) else (part.compute() for part in chosen.partitions):
            yield pa.Table.from_pandas(part, preserve_index=False)

    source = Source(
        (data := numbers(features)),
        weights=as_column(numbers([extras["weights"]]), data.shape[0], "The weights") if "weights" in extras else None,
        feature_names=tuple(features) if is_named and features else None,
        reading={"id": ids} if ids else {},
        records=Records(tuple(ids), batches),
    )
    if "truth" not in extras:
        return source
    classes = frame[label[extras["truth"]]]
    codes, distinct = pd.factorize(classes if isinstance(classes, pd.Series) else classes.compute())
    return replace(source, truth=codes, truth_names=[str(name) for name in distinct])


class FrameReader:
    """Columns of a pandas frame, converted as they are read."""

    overhead = 2.0  # The rows come column by column, and are then transposed.
    reserve = 0

    def __init__(self, frame: pd.DataFrame, labels: Sequence[Any], dtype: np.dtype[Any]) -> None:
        self.columns = {label: frame[label].array for label in labels}
        self.shape, self.dtype = (len(frame), len(labels)), dtype

    @property
    def edges(self) -> Sequence[int]:
        return npy.even_edges(self.shape, self.dtype)

    def read(self, start: int, stop: int) -> NDArray[Any]:
        values = np.empty((stop - start, self.shape[1]), self.dtype, order="F")
        missing = {"na_value": np.nan} if self.dtype.kind == "f" else {}
        for index, (label, column) in enumerate(self.columns.items()):
            try:
                values[:, index] = column[start:stop].to_numpy(self.dtype, **missing)
            except (ValueError, TypeError) as error:
                raise _not_numeric(label, str(error)) from None
        return values


def _common_type(frame: Any, labels: Sequence[Any]) -> np.dtype[Any]:
    types, own = set(), dict(zip(frame.columns, frame.dtypes, strict=True))
    for name in labels:
        dtype = own[name]
        if dtype.kind == "c":
            raise DataError(f"Complex data not supported: the column {name!r} of X is complex.")
        if isinstance(dtype, pd.SparseDtype):
            raise TypeError("X is sparse, and dkmeans takes only dense data; convert it with .sparse.to_dense().")
        if dtype.kind not in "biuf" and dtype != np.dtype(object):
            raise _not_numeric(name, f"its type is {dtype}")
        # Nullable and object columns need a type that has NaN.
        types.add(dtype if isinstance(dtype, np.dtype) and dtype.kind != "O" else np.dtype(np.float64))
    return np.result_type(*types) if types else np.dtype(np.float64)


def _is_too_large_to_copy(size: int, options: ReadOptions) -> bool:
    """On a cluster the budget is the workers', and a reader would bring the whole frame to each of their tasks."""
    return size > options.max_read_bytes and not has_cluster() and bool(options.memory or size > spare_memory())


def _is_one_array(frame: pd.DataFrame, dtype: np.dtype[Any]) -> bool:
    head = frame.iloc[:2]
    return np.may_share_memory(_to_numpy(head, dtype), head.iloc[:, 0].to_numpy())


def _numbers(frame: Any, labels: list[Any], options: ReadOptions) -> Any:
    dtype, is_whole = _common_type(frame, labels), labels == list(frame.columns)
    is_large = isinstance(frame, pd.DataFrame) and _is_too_large_to_copy(
        len(frame) * len(labels) * dtype.itemsize, options
    )
    if is_large and not (is_whole and _is_one_array(frame, dtype)):
        return FrameReader(frame, labels, dtype)
    frame = frame if is_whole else frame[labels]
    if isinstance(frame, pd.DataFrame):
        return _to_numpy(frame, dtype)
    import dask.array as da
    from dask.base import compute
    from dask.delayed import delayed

    # Unlike the frame's own, these partitions cannot be merged or split after their lengths are taken.
    parts = frame.to_delayed()
    lengths = compute(*map(delayed(len), parts))
    width = len(frame.columns)
    convert = delayed(_to_numpy)
    return da.concatenate(
        [da.from_delayed(convert(part, dtype), (rows, width), dtype) for part, rows in zip(parts, lengths, strict=True)]
    )


def _to_numpy(frame: pd.DataFrame, dtype: np.dtype[Any]) -> NDArray[Any]:
    if all(isinstance(own, np.dtype) and own.kind != "O" for own in frame.dtypes):
        return np.asarray(frame.to_numpy(dtype))
    return FrameReader(frame, list(frame.columns), dtype).read(0, len(frame))


def _not_numeric(name: Any, why: str) -> DataError:
    return DataError(
        f"The column {name!r} of X is not numeric ({why}); drop it, or choose with dkmeans.open(X, columns=...)."
    )
