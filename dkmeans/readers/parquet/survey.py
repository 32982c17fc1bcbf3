"""The columns of a set of Parquet files: what their footers declare, and as much of their values as roles depend on."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import accumulate, repeat, takewhile
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dkmeans import storage
from dkmeans.errors import DataError
from dkmeans.options.reading import ReadOptions
from dkmeans.readers.arrays.batches import element_type, number_type, pandas_index, plain
from dkmeans.readers.columns.evidence import Column
from dkmeans.readers.columns.roles import unsettled
from dkmeans.readers.parquet.row_groups import RowGroup, batch_rows, footer_of, read_batches
from dkmeans.readers.partitions import key_columns, named_keys, partition_keys
from dkmeans.threads import in_order

_UNNAMED_INDEX = "__index_level_0__"


class ParquetFile(NamedTuple):
    location: str
    group_rows: list[int]
    schema: pa.Schema
    index_names: list[str]
    """The columns that pandas or Dask declared as the index."""
    complete_lists: set[str]
    """The lists of integers that hold no null, and so need no type that has NaN."""
    implied: dict[str, range | pa.Scalar]

    @property
    def rows(self) -> int:
        return sum(self.group_rows)

    @property
    def groups(self) -> list[RowGroup]:
        starts = [0, *accumulate(self.group_rows)]
        counts = enumerate(self.group_rows)
        return [RowGroup(self.location, at, starts[at], rows, self.implied) for at, rows in counts if rows]

    def has(self, name: str) -> bool:
        return name in self.implied or self.schema.get_field_index(name) >= 0

    def type_of(self, name: str) -> pa.DataType:
        return getattr(self.implied[name], "type", pa.int64()) if name in self.implied else self.schema.field(name).type

    def dtype_of(self, name: str) -> np.dtype[Any]:
        """Text may yet turn out to be numbers."""
        if pa.types.is_null(kind := self.type_of(name)):
            return np.dtype(np.float16)  # The narrowest that has NaN, so that the other files decide.
        return number_type(kind, may_be_null=name not in self.complete_lists) or np.dtype(np.float64)


def read_footers(locations: Sequence[str], token: str, options: ReadOptions) -> list[ParquetFile]:
    files: list[ParquetFile] = []
    for file in in_order(partial(_read_footer, token=token), locations):
        is_alike = files and file.schema.equals(files[-1].schema)  # Thousands of parts can share one schema.
        files.append(file._replace(schema=files[-1].schema) if is_alike else file)
    for key, values in key_columns(locations, named_keys(locations, options)).items():
        for file, value in zip(files, values, strict=True):
            if not file.has(key):
                file.implied[key] = value
    return files


def _read_footer(location: str, token: str) -> ParquetFile:
    footer = footer_of(location, token)
    schema = footer.schema.to_arrow_schema()
    group_rows = [footer.row_group(at).num_rows for at in range(footer.num_row_groups)]
    index, ranges = [], dict[str, Any]()
    with storage.blaming(f"The pandas index of {storage.display(location)} cannot be read", storage.BAD_METADATA):
        for level in pandas_index(schema):
            if isinstance(level, str):
                index.append(level)
                continue
            name = _UNNAMED_INDEX if level["name"] is None else str(level["name"])
            values = range(level["start"], level["stop"], level["step"])
            # A part that was cut from a larger table keeps the record of that table's range.
            if len(values) == sum(group_rows) and name not in schema.names:
                index.append(name)
                ranges[name] = values
    complete = {field.name for field in schema if _is_complete_list(footer, field)}
    return ParquetFile(location, group_rows, schema.remove_metadata(), index, complete, ranges)


def _is_complete_list(footer: pq.FileMetaData, field: pa.Field) -> bool:
    if (element := element_type(field.type)) is None or not pa.types.is_integer(element):
        return False
    leaf = next(at for at in range(footer.num_columns) if footer.schema.column(at).path.startswith(f"{field.name}."))
    statistics = [footer.row_group(index).column(leaf).statistics for index in range(footer.num_row_groups)]
    return all(each is not None and each.has_null_count and not each.null_count for each in statistics)


def describe_columns(files: Sequence[ParquetFile], token: str, options: ReadOptions) -> list[Column]:
    """The columns of any of the files, with the evidence for their roles."""
    names = dict.fromkeys(name for file in files for name in file.schema.names)
    implied = dict.fromkeys(name for file in files for name in file.implied if name not in names)
    extra = [name for name in implied if all(file.has(name) for file in files)]
    asked = options.id if isinstance(options.id, list | tuple) else str(options.id).split(",")
    extra = [name for name in extra if name in asked or not _only_counts(name, files)]
    declared: dict[str, Literal["index", "partition"]]
    declared = {key: "partition" for file in files for key in partition_keys(file.location)}
    declared |= {name: "index" for file in files for name in file.index_names}
    columns = [Column(name, declared.get(name)) for name in (*names, *extra)]
    needs_values = options.columns is None or options.id is None
    for file in files:
        if not (open_columns := [c for c in unsettled(columns) if needs_values or c.kind == "empty"]):
            break
        for group in file.groups:
            _examine(group, token, columns, {c.name for c in open_columns if file.has(c.name)})
    return columns


def _only_counts(name: str, files: Sequence[ParquetFile]) -> bool:
    """Whether a range is no more than the rows' positions, as pandas too takes it to be when it joins files."""
    return name == _UNNAMED_INDEX and (len(files) > 1 or files[0].implied[name] == range(files[0].rows))


def _examine(group: RowGroup, token: str, columns: Sequence[Column], names: set[str]) -> None:
    """Show a row group to the unsettled columns among `names`. Most settle at once, and are then not decoded."""

    def still_open() -> list[Column]:
        return [column for column in unsettled(columns) if column.name in names]

    seen = 0
    while seen < group.rows and (wanted := still_open()):
        decoded = [column.name for column in wanted]
        rows = batch_rows(group, token, decoded)
        batches = _batches_from(seen, group, token, decoded, rows)
        for batch in _read_ahead(batches) if all(column.rows for column in wanted) else batches:
            for column in wanted:
                column.add(plain(batch.column(column.name)))
            seen += batch.num_rows
            earlier, wanted = wanted, [column for column in still_open() if column.name in decoded]
            # A new start decodes the rows so far again, which pays at first, or when half of the columns have gone.
            if len(wanted) < len(earlier) and (seen <= 4 * rows or 2 * len(wanted) <= len(decoded)):
                break


def _read_ahead(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Another thread decodes the next batches while this one is examined."""
    ahead: Iterator[Any] = in_order(lambda each: next(each, None), repeat(batches), threads=1)
    return takewhile(lambda batch: batch is not None, ahead)


def _batches_from(start: int, group: RowGroup, token: str, names: list[str], rows: int) -> Iterator[pa.RecordBatch]:
    at = 0
    for batch in read_batches(group, token, names, rows):
        if at + batch.num_rows > start:
            yield batch.slice(max(0, start - at))
        at += batch.num_rows
    if at != group.rows:
        raise DataError(f"{storage.display(group.location)} is corrupt: rows are missing from it.")
