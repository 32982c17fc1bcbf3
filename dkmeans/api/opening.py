"""`dkmeans.open`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from dkmeans import storage
from dkmeans.options.reading import Names, ReadOptions
from dkmeans.readers.names import check_width
from dkmeans.readers.source import Source

if TYPE_CHECKING:
    from dkmeans.model import Model
from dkmeans.readers.opening import open_with


def open(
    source: Any,
    *,
    columns: Names = None,
    id: Names = None,
    weights: Any = None,
    truth: Any = None,
    sheet: str | int | None = None,
    header: str | int | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    array: str | None = None,
    variables: Names = None,
    feature_dims: Names = None,
    nodata: float | None = None,
    like: Model | None = None,
    scratch: storage.PathLike | None = None,
    memory: int | None = None,
    threads: int | None = None,
) -> Source:
    """Open an array, a frame, an xarray object, or a path, URL, glob or list of them, as rows to cluster.

    A column or dimension is given by name, by position counted from 1, or as "last".

    Parameters
    ----------
    columns, id : a table's features, and the columns to hand back beside the labels.
    weights, truth : a column, an array of the store, a path, or one value for each row.
    sheet, header, delimiter, decimal, encoding : for a table that is ambiguous. `header` is a row, or "none".
    array, variables, feature_dims : which arrays of a store or cube, and which dimensions make up one row.
    nodata : a stored value that marks no data; its rows are skipped.
    like : a model whose features to find in this input.
    scratch : where large text is parsed to, which workers must see; by default the temporary folder.
    memory : the budget in bytes, within which the input is opened and its blocks are cut.
    threads : how many may parse at once; by default one for each core.
    """
    if type(source) is np.ndarray and source.ndim == 2 and source.dtype.char in "fd":
        given = (columns, id, weights, truth, sheet, header, delimiter, decimal, encoding, array, variables)
        is_plain = source.dtype.isnative and feature_dims is nodata is None
        is_plain &= like is None or (not like.reading and like.centers.shape[1] == source.shape[1])
        if is_plain and all(value is None for value in given):
            check_width(source.shape[1], "X")
            return Source(source)
    options = ReadOptions(
        *(columns, id, weights, truth, sheet, header, delimiter, decimal, encoding, array, variables, feature_dims),
        *(None if nodata is None else float(nodata), like, scratch, memory, threads),
    )
    return open_with(source, options)
