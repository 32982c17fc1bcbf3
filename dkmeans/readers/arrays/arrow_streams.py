"""Anything that gives Arrow record batches, behind one interface. polars is used only through its caller's frame."""

import sys
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa

from dkmeans.readers.arrays.batches import pandas_index
from dkmeans.readers.rows import is_instance


class ArrowStream(NamedTuple):
    schema: pa.Schema
    batches: Callable[[list[str], int], Iterable[pa.RecordBatch]]
    """At least these columns, in batches of about so many rows where it has the choice. It may work only once."""
    is_held: bool = False
    """Whether the batches are views of what the caller has in memory."""
    partition_keys: tuple[str, ...] = ()

    @property
    def declared_ids(self) -> list[str]:
        index = [level for level in pandas_index(self.schema) if isinstance(level, str)]
        return [name for name in self.schema.names if name in index or name in self.partition_keys]


def as_stream(value: Any) -> ArrowStream:
    if is_instance(value, "polars", "LazyFrame"):
        schema = pa.table(sys.modules["polars"].DataFrame(schema=value.collect_schema())).schema
        return ArrowStream(schema, partial(_collect, value, schema))
    if is_instance(value, "pyarrow.dataset", "Dataset"):
        keys = getattr(value, "partitioning", None)
        # With no partitioning, pyarrow gives one that lists every column.
        names = keys.schema.names if keys and len(keys.schema) < len(value.schema) else []
        return ArrowStream(value.schema, partial(_scan, value), partition_keys=tuple(names))
    is_held = isinstance(value, pa.Table | pa.RecordBatch) or is_instance(value, "polars", "DataFrame")
    is_scanner = is_instance(value, "pyarrow.dataset", "Scanner")
    reader = value.to_reader() if is_scanner else pa.RecordBatchReader.from_stream(value)
    return ArrowStream(reader.schema, lambda columns, rows: reader, is_held)


def _collect(query: Any, schema: pa.Schema, columns: list[str], rows: int) -> Iterator[pa.RecordBatch]:
    # By position, since polars takes some names for patterns.
    chosen = query.select(sys.modules["polars"].nth([schema.get_field_index(name) for name in columns]))
    for frame in chosen.collect_batches(chunk_size=rows):
        yield from pa.RecordBatchReader.from_stream(frame)


def _scan(dataset: Any, columns: list[str], rows: int) -> Iterator[pa.RecordBatch]:
    """Arrow's scanner decodes ahead without limit, so it is given one file at a time, and Parquet is read by hand."""
    import pyarrow.dataset as ds

    try:
        fragments = dataset.get_fragments()
    except ValueError:  # It has a filter, which only its own scanner applies.
        yield from dataset.to_batches(columns=columns, batch_size=rows)
        return
    schema = pa.schema([dataset.schema.field(name) for name in columns])
    for fragment in fragments:
        if isinstance(fragment, ds.ParquetFileFragment):
            yield from _read_parquet(fragment, schema, rows)
        else:
            yield from fragment.to_batches(schema=dataset.schema, columns=columns, batch_size=rows)


def _read_parquet(fragment: Any, schema: pa.Schema, rows: int) -> Iterator[pa.RecordBatch]:
    """As in a scan, a column that the file lacks is its partition key, or else null."""
    import pyarrow.dataset as ds
    import pyarrow.parquet as pq

    keys = ds.get_partition_keys(fragment.partition_expression)
    stored = [name for name in schema.names if name in fragment.physical_schema.names and name not in keys]
    with fragment.open() as file:
        parquet = pq.ParquetFile(file, metadata=fragment.metadata, buffer_size=1 << 18, pre_buffer=False)
        for group in fragment.row_groups:
            for batch in parquet.iter_batches(rows, [group.id], stored, use_threads=False):
                columns = [
                    batch.column(name) if name in stored else pa.repeat(keys.get(name), batch.num_rows)
                    for name in schema.names
                ]
                cast = [_cast(column, kind) for column, kind in zip(columns, schema.types, strict=True)]
                yield pa.record_batch(cast, schema)


def _cast(column: pa.Array, kind: pa.DataType) -> pa.Array:
    if pa.types.is_dictionary(kind) and not pa.types.is_dictionary(column.type):
        column = column.cast(kind.value_type).dictionary_encode()
    return column.cast(kind)
