"""Arrow record batches as rows, be they from Parquet or from a frame. A vector gives one feature for each element."""

import json
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from dkmeans import storage
from dkmeans.errors import DataError
from dkmeans.readers import arrow
from dkmeans.readers.columns.classes import Classes
from dkmeans.readers.rows import with_nan

Widths: TypeAlias = Mapping[str, int | None]
"""The columns that make up a row, each with its number of elements if it is a vector."""
Place: TypeAlias = Callable[[str, int], str]
"""Words for a column's cell in a row of the batch."""

_SPARK_FIELDS = ["type", "size", "indices", "values"]
_SPARK_SPARSE = 0


def _is_spark_vector(kind: pa.DataType) -> bool:
    return pa.types.is_struct(kind) and kind.names == _SPARK_FIELDS and element_type(kind["values"].type) is not None


def element_type(kind: pa.DataType) -> pa.DataType | None:
    """What a list, a tensor or one of Spark's vectors holds; None for any other type."""
    kind = getattr(kind, "storage_type", kind)
    if _is_spark_vector(kind):
        return kind["values"].type.value_type
    return kind.value_type if arrow.is_list(kind) else None


def number_type(kind: pa.DataType, may_be_null: bool = True) -> np.dtype[Any] | None:
    """What holds the numbers of a column or of its vectors, if it has numbers."""
    kind = kind.value_type if pa.types.is_dictionary(kind) else element_type(kind) or kind
    dtype = np.dtype(np.uint8) if pa.types.is_boolean(kind) else arrow.numpy_type(kind)
    return with_nan(dtype) if dtype is not None and may_be_null else dtype


def plain(column: pa.Array) -> pa.Array:
    """Without any extension type, and of Spark's vectors just the stored values."""
    column = column.storage if isinstance(column, pa.ExtensionArray) else column
    return pc.struct_field(column, "values") if _is_spark_vector(column.type) else column


def _lengths(vectors: pa.Array) -> NDArray[Any]:
    """NaN for a null."""
    lengths = arrow.to_numbers(pc.list_value_length(plain(vectors)))
    if _is_spark_vector(vectors.type):
        return np.where(_are_sparse(vectors), arrow.to_numbers(pc.struct_field(vectors, "size")), lengths)
    return lengths


def _are_sparse(vectors: pa.Array) -> NDArray[np.bool_]:
    return np.equal(arrow.to_numbers(pc.struct_field(vectors, "type")), _SPARK_SPARSE)  # type: ignore[no-any-return]


def first_width(chunks: Iterable[pa.Array], name: str, owner: str) -> int:
    """The length of the first vector in a column that is not empty."""
    for chunk in chunks:
        if element_type(chunk.type) is not None and ((lengths := _lengths(chunk)) > 0).any():
            return int(lengths[lengths > 0][0])
    raise DataError(f"Every list in the column {name!r} of {owner} is empty.")


def row_width(widths: Widths) -> int:
    return sum(width or 1 for width in widths.values())


def feature_names(widths: Widths) -> tuple[str, ...]:
    return tuple(
        name if width is None else f"{name}[{index}]" for name, width in widths.items() for index in range(width or 1)
    )


def feature_columns(widths: Widths) -> list[str]:
    """The column that each feature comes from."""
    return [name for name, width in widths.items() for _ in range(width or 1)]


def fill_rows(out: NDArray[Any], batch: pa.RecordBatch, widths: Widths, owner: str, place: Place) -> None:
    """A null, and an empty list, become NaN."""
    at = 0
    for name, width in widths.items():
        column, share = batch.column(name), out[:, at : at + (width or 1)]
        with storage.blaming(f"The column {name!r} of {owner} must hold numbers", (pa.ArrowException,)):
            if width is None:
                share[:, 0] = arrow.to_numbers(column)
            else:
                fill_vectors(share, column, partial(place, name))
        at += width or 1


def fill_vectors(out: NDArray[Any], vectors: pa.Array, place: Callable[[int], str]) -> None:
    if vectors.null_count == len(vectors):  # Such a column may have no type.
        out[:] = np.nan
        return
    if getattr(vectors.type, "list_size", None) == out.shape[1] and not vectors.null_count:  # The usual embeddings.
        out[:] = arrow.to_numbers(vectors.flatten()).reshape(out.shape)
        return
    if element_type(vectors.type) is None:
        raise pa.ArrowTypeError(f"some of its values are {vectors.type}, not vectors")
    lengths = _lengths(vectors)
    present = lengths > 0
    if len(odd := np.flatnonzero(present & (lengths != out.shape[1]))):
        row = int(odd[0])
        raise DataError(
            f"The list in {place(row)} has {int(lengths[row])} elements, not {out.shape[1]} as the first; "
            "if these lists are not the features, see --columns."
        )
    if _is_spark_vector(vectors.type) and (are_sparse := _are_sparse(vectors)).any():
        _fill_sparse(out, vectors, np.flatnonzero(are_sparse), place)
        dense = np.flatnonzero(present & ~are_sparse)
        out[dense] = _elements(plain(vectors), dense).reshape(-1, out.shape[1])
    else:
        values = arrow.to_numbers(plain(vectors).flatten()).reshape(-1, out.shape[1])
        out[slice(None) if present.all() else present] = values
    if not present.all():
        out[~present] = np.nan


def _elements(lists: pa.Array, rows: NDArray[Any]) -> NDArray[Any]:
    return arrow.to_numbers(lists.take(arrow.from_numbers(rows)).flatten())


def _fill_sparse(out: NDArray[Any], vectors: pa.Array, rows: NDArray[Any], place: Callable[[int], str]) -> None:
    indices, values = pc.struct_field(vectors, "indices"), plain(vectors)
    counts = _lengths(indices)[rows]
    if len(unpaired := rows[counts != _lengths(values)[rows]]):
        raise DataError(f"The sparse vector in {place(int(unpaired[0]))} does not have one index for each value.")
    owners, features = np.repeat(rows, counts.astype(np.intp)), _elements(indices, rows)
    if len(outside := owners[~((features >= 0) & (features < out.shape[1]))]):
        raise DataError(f"The sparse vector in {place(int(outside[0]))} has an index beyond its size.")
    out[rows] = 0
    out[owners, features] = _elements(values, rows)


def class_codes(classes: Classes, column: pa.Array, name: str, owner: str) -> NDArray[np.int32]:
    with storage.blaming(f"The column {name!r} of {owner} cannot be read as classes", (pa.ArrowException,)):
        return classes.encode(column.cast(pa.string()))


def pandas_index(schema: pa.Schema) -> list[Any]:
    """What pandas or Dask recorded as the index: the name of a column, or a range's name, start, stop and step."""
    with storage.blaming("The pandas metadata of the input cannot be read", storage.BAD_METADATA):
        return list(json.loads((schema.metadata or {}).get(b"pandas", "{}")).get("index_columns", ()))
