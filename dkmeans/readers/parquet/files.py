"""Parquet files as rows, read where they lie. A list column gives one feature for each element."""

import uuid
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from dkmeans import storage
from dkmeans.errors import DataError
from dkmeans.options.reading import CUBE_OPTIONS, TEXT_OPTIONS, ReadOptions
from dkmeans.readers import arrow
from dkmeans.readers.names import check_width, listing
from dkmeans.readers.parquet.row_groups import ParquetReader, RowGroup, footer_of, place_of, plain, read_batches
from dkmeans.readers.rows import as_column, with_nan
from dkmeans.readers.source import Reader, Records, Source
from dkmeans.readers.spill import RowBuffer
from dkmeans.readers.staging import ScratchCopy, via_scratch
from dkmeans.readers.tables.roles import Column, Roles, choose_roles
from dkmeans.readers.tables.sheets import Classes
from dkmeans.storage.scratch import ScratchFolder
from dkmeans.threads import in_order


def _element(kind: pa.DataType) -> pa.DataType | None:
    kind = getattr(kind, "storage_type", kind)
    is_list = pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)
    return kind.value_type if is_list else None


def _describe(name: str, column: pa.Array) -> Column:
    if pa.types.is_null(column.type):
        return Column(name, "empty", [])
    if (element := _element(column.type)) is not None:
        return Column(name, "text" if arrow.numpy_type(element) is None else "vector", [])
    if arrow.numpy_type(column.type) is not None:
        # Large ids would collide as floats.
        numbers = column.drop_null()
        sample = (
            map(str, numbers.to_pylist()) if pa.types.is_integer(column.type) else arrow.to_numbers(numbers).tolist()
        )
        return Column(name, "number", list(sample))
    is_simple = not (pa.types.is_nested(column.type) or pa.types.is_temporal(column.type))
    return Column(name, "text", [str(value) for value in column.drop_null().to_pylist()] if is_simple else [""] * 2)


def _stored_type(footer: pq.FileMetaData, schema: pa.Schema, name: str) -> np.dtype[Any]:
    """A column's own type, unless it holds integers and may need NaN."""
    kind = schema.field(name).type
    dtype = np.dtype(np.uint8) if pa.types.is_boolean(kind) else arrow.numpy_type(_element(kind) or kind)
    if dtype is None or dtype.kind == "f" or _element(kind) is None:
        return with_nan(dtype or np.dtype(np.float64))
    leaf = next(at for at in range(footer.num_columns) if footer.schema.column(at).path.startswith(f"{name}."))
    statistics = [footer.row_group(index).column(leaf).statistics for index in range(footer.num_row_groups)]
    return (
        dtype if all(s is not None and s.has_null_count and not s.null_count for s in statistics) else with_nan(dtype)
    )


def _groups(location: str, token: str) -> list[RowGroup]:
    footer = footer_of(location, token)
    counts = [footer.row_group(index).num_rows for index in range(footer.num_row_groups)]
    starts = [0, *accumulate(counts)]
    return [RowGroup(location, index, starts[index], rows) for index, rows in enumerate(counts) if rows]


def _survey(location: str, token: str, roles: Roles) -> tuple[list[RowGroup], list[Any]]:
    groups = _groups(location, token)
    if not groups:
        return [], []
    footer = footer_of(location, token)
    schema = footer.schema.to_arrow_schema()
    needed = [*roles.features, *roles.ids, *filter(None, (roles.weights, roles.truth))]
    if lacking := [name for name in needed if schema.get_field_index(name) < 0]:
        raise DataError(f"{storage.display(location)} lacks the columns {listing(lacking)}, or has them twice.")
    numeric = (field.name for field in schema if arrow.numpy_type(field.type) is not None)
    roles.check_later(numeric, storage.display(location))
    return groups, [_stored_type(footer, schema, name) for name in roles.features]


def _width(groups: Sequence[RowGroup], token: str, name: str, owner: str) -> int:
    """The length of the first list in a column that is not empty."""
    for group in groups:
        for batch in read_batches(group, token, [name], 64):
            lengths = arrow.to_numbers(pc.list_value_length(plain(batch.column(name))))
            if (lengths > 0).any():
                return int(lengths[lengths > 0][0])
    raise DataError(f"Every list in the column {name!r} of {owner} is empty.")


def open_parquet(locations: Sequence[str], name: str, options: ReadOptions) -> Source:
    options.refuse(("sheet", "header", *TEXT_OPTIONS, *CUBE_OPTIONS), "Parquet")
    token = uuid.uuid4().hex
    first = next((group for location in locations for group in _groups(location, token)), None)
    if first is None:
        raise DataError(f"{name} has no rows of data.")
    head = next(read_batches(first, token, None, 256), None)  # Enough rows to tell an id from a feature.
    if head is None:
        raise DataError(f"{storage.display(first.location)} is corrupt: rows are missing from it.")
    roles = choose_roles(
        [_describe(*pair) for pair in zip(head.schema.names, head.columns, strict=True)], options, name
    )
    surveys = list(in_order(partial(_survey, token=token, roles=roles), locations))
    groups = tuple(group for found, _ in surveys for group in found)
    lists = {column for column in roles.features if _element(head.schema.field(column).type) is not None}
    widths = {column: _width(groups, token, column, name) if column in lists else None for column in roles.features}
    reader = ParquetReader(groups, widths, np.result_type(*{dtype for _, types in surveys for dtype in types}), token)
    check_width(reader.shape[1], name)
    origins = [column for column, width in widths.items() for _ in range(width or 1)]
    names = [
        column if width is None else f"{column}[{index}]"
        for column, width in zip(roles.known_as, widths.values(), strict=True)
        for index in range(width or 1)
    ]

    def locate(row: int, feature: int) -> str:
        index = bisect_right(reader.part_edges, row) - 1
        place = place_of(groups[index], 0, origins[feature], row - reader.part_edges[index])
        return place if len(locations) > 1 else place.removesuffix(f" of {storage.display(locations[0])}")

    def columns(chosen: list[str]) -> Iterator[pa.Table]:
        for group in groups:
            for batch in read_batches(group, token, chosen, 1 << 16):
                yield pa.Table.from_batches([batch]).select(chosen)

    source = Source(
        _within_memory(reader, options),
        feature_names=tuple(names),
        name=name,
        reading=roles.reading,
        notes=tuple(roles.notes),
        warnings=tuple(roles.warnings),
        locate=locate,
        records=Records(tuple(roles.ids), partial(columns, roles.ids), parquet=True),
    )
    if roles.weights:
        weights = ParquetReader(groups, {roles.weights: None}, np.dtype(np.float64), token)
        is_copied = isinstance(source.data, ScratchCopy)
        rows = (via_scratch(weights, options.scratch) if is_copied else None) or weights
        source = replace(source, weights=as_column(rows, source.rows, "The weights"))
    if roles.truth:
        classes, codes = Classes(), RowBuffer(ScratchFolder(options.scratch))
        for table in columns([roles.truth]):
            with storage.blaming(
                f"The column {roles.truth!r} of {name} cannot be read as classes", (pa.ArrowException,)
            ):
                texts = table.column(0).combine_chunks().cast(pa.string())
            codes.add(classes.encode(texts))
        source = replace(source, truth=codes.rows(), truth_names=classes.names)
    return source


def _within_memory(reader: ParquetReader, options: ReadOptions) -> Reader:
    """A row group decodes only from its start, and ten times slower than plain rows are read. So it is copied to
    scratch if it is large, or if the rows will not stay in memory."""
    reader = replace(reader, step=max(1, options.max_read_bytes // reader.row_bytes))
    is_split = max(group.rows for group in reader.groups) > reader.step
    is_reread = not options.is_read_once and reader.shape[0] * reader.row_bytes > 8 * options.max_read_bytes
    return (via_scratch(reader, options.scratch) if is_split or is_reread else None) or reader
