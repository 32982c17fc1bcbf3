"""polars frames, and Arrow's tables, streams and data sets, as rows."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dkmeans import storage
from dkmeans.errors import DataError
from dkmeans.options.reading import ReadOptions
from dkmeans.readers import npy
from dkmeans.readers.arrays.arrow_streams import as_stream
from dkmeans.readers.arrays.batches import (
    Widths,
    class_codes,
    element_type,
    feature_names,
    fill_rows,
    first_width,
    number_type,
    plain,
    row_width,
)
from dkmeans.readers.arrays.frame_columns import (
    FrameColumns,
    choose_columns,
    is_too_large_to_copy,
    not_numeric,
    place_in_frame,
)
from dkmeans.readers.columns.classes import Classes
from dkmeans.readers.columns.coding import Coding, examples_in
from dkmeans.readers.names import check_width
from dkmeans.readers.source import Records, Rows, Source
from dkmeans.readers.spill import TableBuffer

_RUN_BYTES = 1 << 20  # Of rows converted at once: small enough to stay in the cache while columns become rows.
_ASKED_CELLS, _USUAL_WIDTH = 1 << 20, 1024
"""A batch's size must be asked for before its vectors have been seen, so they are taken to be embeddings."""


def open_arrow(value: Any, options: ReadOptions) -> Source:
    """What is in memory is converted from where it lies. A stream is read once, now, and kept as parsed text is."""
    with storage.blaming("X has a column of a type that Arrow cannot take; drop it", (pa.ArrowException,)):
        stream = as_stream(value)
    types = dict(zip(stream.schema.names, stream.schema.types, strict=True))
    vectors = {name for name, kind in types.items() if element_type(kind) and number_type(kind)}
    chosen = choose_columns(stream.schema.names, options, vectors.__contains__, declared_ids=stream.declared_ids)
    if not chosen.features:
        raise DataError("X has no column to cluster.")
    used = list(dict.fromkeys([*chosen.features, *chosen.carried, *filter(None, (chosen.weights, chosen.truth))]))
    rows = max(1, _ASKED_CELLS // sum(_USUAL_WIDTH if name in vectors else 1 for name in used))
    batches: Iterator[pa.RecordBatch] = (_decoded(b.select(used)) for b in stream.batches(used, rows) if b.num_rows)
    if (first := next(batches, None)) is None:
        raise DataError("X has no rows of data." + " A stream can be read only once." * (not stream.is_held))
    batches = chain([first], batches)
    coding = chosen.coding(lambda name: examples_in([first.column(name)]), options)
    for name in filter(None, (*(name for name in chosen.features if name not in coding.names), chosen.weights)):
        if number_type(types[name]) is None or (name == chosen.weights and name in vectors):
            raise not_numeric(name, f"its type is {types[name]}")
    widths: dict[str, int | None] = dict.fromkeys(chosen.features)
    for name in vectors.intersection(widths):
        widths[name], batches = _peek_width(batches, name)
    check_width(row_width(widths), "X")
    classes = Classes()
    if stream.is_held:
        parts, ids = _from_table(pa.Table.from_batches(batches), chosen, widths, coding, classes, options)
    else:
        parts, ids = _from_stream(batches, chosen, widths, coding, classes, options)
    coding.check_read_once()
    return Source(
        parts["data"],
        parts.get("weights"),
        parts.get("truth"),
        truth_names=classes.names if chosen.truth else None,
        feature_names=feature_names(widths),
        reading=chosen.reading(widths) | coding.reading(),
        records=Records(tuple(chosen.ids), ids, parquet=True, kept=tuple(chosen.kept)),
    )


def _decoded(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Arrow cannot decode polars's categories, which are a dictionary of string views, until they are strings."""
    for at, field in enumerate(batch.schema):
        if pa.types.is_dictionary(field.type) and pa.types.is_string_view(field.type.value_type):
            column = batch.column(at)
            batch = batch.set_column(at, field.name, column.dictionary.cast(pa.large_string()).take(column.indices))
    return batch


def _peek_width(batches: Iterator[pa.RecordBatch], name: str) -> tuple[int, Iterator[pa.RecordBatch]]:
    seen: list[pa.RecordBatch] = []

    def columns() -> Iterator[pa.Array]:
        for batch in batches:
            seen.append(batch)
            yield batch.column(name)

    return first_width(columns(), name, "X"), chain(seen, batches)


def _common_type(schema: pa.Schema, widths: Widths, complete: Iterable[str] = ()) -> np.dtype[Any]:
    """Columns that are not known to be `complete` need a type that has NaN."""
    may_be_null = set(widths).difference(complete)
    types: set[Any] = {number_type(schema.field(name).type, name in may_be_null) for name in widths}
    return np.result_type(*types)


class TableReader:
    """Columns of an Arrow table, converted as they are read. Messages count its rows from `first`."""

    overhead = 1.0
    reserve = 4 * _RUN_BYTES
    in_memory = True

    def __init__(self, table: pa.Table, widths: Widths, dtype: np.dtype[Any], first: int = 0) -> None:
        self.table, self.widths, self.first = table.select(list(widths)), widths, first
        self.shape, self.dtype = (table.num_rows, row_width(widths)), dtype

    @property
    def edges(self) -> Sequence[int]:
        return npy.even_edges(self.shape, self.dtype)

    def read(self, start: int, stop: int) -> NDArray[Any]:
        out, at = np.empty((stop - start, self.shape[1]), self.dtype), 0
        step = max(1, _RUN_BYTES // (self.shape[1] * self.dtype.itemsize), min(1024, len(self.widths)))
        for batch in self.table.slice(start, stop - start).to_batches(step):
            place = partial(place_in_frame, self.first + start + at)
            fill_rows(out[at : at + batch.num_rows], batch, self.widths, "X", place)
            at += batch.num_rows
        return out


def _weights(table: pa.Table, name: str) -> NDArray[Any]:
    return TableReader(table, {name: None}, np.dtype(np.float64)).read(0, table.num_rows)[:, 0]


def _truth(table: pa.Table, name: str, classes: Classes) -> NDArray[Any]:
    return np.concatenate([class_codes(classes, chunk, name, "X") for chunk in table[name].chunks])


def _is_complete(column: pa.ChunkedArray) -> bool:
    """An empty list stands for missing values too."""
    if column.null_count or element_type(column.type) is None:
        return not column.null_count
    is_fixed = pa.types.is_fixed_size_list(getattr(column.type, "storage_type", column.type))
    return is_fixed and not any(plain(chunk).flatten().null_count for chunk in column.chunks)


def _from_table(
    table: pa.Table, chosen: FrameColumns, widths: Widths, coding: Coding, classes: Classes, options: ReadOptions
) -> tuple[dict[str, Rows], Any]:
    coded = pa.Table.from_batches(map(coding, table.to_batches())) if coding.names else table
    complete = [name for name in widths if _is_complete(coded[name])]
    reader = TableReader(coded, widths, _common_type(coded.schema, widths, complete))
    is_large = is_too_large_to_copy(reader.shape[0] * reader.shape[1] * reader.dtype.itemsize, options)
    parts: dict[str, Rows] = {"data": reader if is_large else reader.read(0, table.num_rows)}
    if chosen.weights:
        parts["weights"] = _weights(table, chosen.weights)
    if chosen.truth:
        parts["truth"] = _truth(table, chosen.truth, classes)
    return parts, partial(iter, [table.select(chosen.carried)])


def _copied(table: pa.Table) -> pa.Table:
    """One column of another library's batch keeps the memory of all its columns."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return pa.ipc.open_stream(sink.getvalue()).read_all()


def _from_stream(
    batches: Iterable[pa.RecordBatch],
    chosen: FrameColumns,
    widths: Widths,
    coding: Coding,
    classes: Classes,
    options: ReadOptions,
) -> tuple[dict[str, Rows], Any]:
    buffer, at = TableBuffer(options), 0
    for batch in batches:
        table, coded = pa.Table.from_batches([batch]), pa.Table.from_batches([coding(batch)])
        reader = TableReader(coded, widths, _common_type(coded.schema, widths), at)
        for span in pairwise(reader.edges):
            buffer.add("data", reader.read(*span))
        if chosen.weights:
            buffer.add("weights", _weights(table, chosen.weights))
        if chosen.truth:
            buffer.add("truth", _truth(table, chosen.truth, classes))
        if chosen.carried:
            buffer.ids.add(_copied(table.select(chosen.carried)))
        at += table.num_rows
    return buffer.finish(), buffer.ids
