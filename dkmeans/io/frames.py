"""pandas and Dask frames as rows."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dkmeans.errors import DataError
from dkmeans.io.options import CUBE_OPTIONS, TEXT_OPTIONS, Options, is_name, listing, pick, pick_all
from dkmeans.io.source import Records, Source


def open_frame(frame: Any, options: Options) -> Source:
    """Nothing is guessed: the features are `columns`, or else every column that has no other role."""
    options.refuse(("sheet", "header", *TEXT_OPTIONS, *CUBE_OPTIONS), "a frame")
    names = [str(name) for name in frame.columns]
    if len(set(names)) < len(names):
        raise DataError(f"X has several columns called {next(n for n in names if names.count(n) > 1)!r}.")
    label = dict(zip(names, frame.columns, strict=True))
    ids = pick_all(options.id, names, "column", "X")
    extras = {
        role: pick(value, names, "column", "X")
        for role in ("weights", "truth")
        if is_name(value := getattr(options, role))
    }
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
        return _numbers(frame if columns == names else frame[[label[name] for name in columns]])

    def batches() -> Any:
        import pyarrow as pa

        chosen = frame[[label[name] for name in ids]]
        for part in [chosen] if isinstance(frame, pd.DataFrame) else (part.compute() for part in chosen.partitions):
            yield pa.Table.from_pandas(part, preserve_index=False)

    source = Source(
        numbers(features),
        weights=numbers([extras["weights"]])[:, 0] if "weights" in extras else None,
        feature_names=tuple(features) if is_named and features else None,
        reading={"id": ids} if ids else {},
        records=Records(tuple(ids), batches),
    )
    if "truth" not in extras:
        return source
    classes = frame[label[extras["truth"]]]
    codes, distinct = pd.factorize(classes if isinstance(classes, pd.Series) else classes.compute())
    return replace(source, truth=codes, truth_names=[str(name) for name in distinct])


def _numbers(frame: Any) -> Any:
    types = set()
    for name, dtype in zip(frame.columns, frame.dtypes, strict=True):
        if dtype.kind == "c":
            raise DataError(f"Complex data not supported: the column {name!r} of X is complex.")
        if isinstance(dtype, pd.SparseDtype):
            raise TypeError("X is sparse, and dkmeans takes only dense data; convert it with .sparse.to_dense().")
        if dtype.kind not in "biuf" and dtype != np.dtype(object):
            raise _not_numeric(name, f"its type is {dtype}")
        # Nullable and object columns need a type that has NaN.
        types.add(dtype if isinstance(dtype, np.dtype) and dtype.kind != "O" else np.dtype(np.float64))
    dtype = np.result_type(*types) if types else np.dtype(np.float64)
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
    values = np.empty(frame.shape, dtype, order="F")
    for index, (name, column) in enumerate(frame.items()):
        try:
            values[:, index] = column.to_numpy(dtype, na_value=np.nan)
        except (ValueError, TypeError) as error:
            raise _not_numeric(name, str(error)) from None
    return values


def _not_numeric(name: Any, why: str) -> DataError:
    return DataError(
        f"The column {name!r} of X is not numeric ({why}); drop it, or choose with dkmeans.open(X, columns=...)."
    )
