"""Parquet files as rows, read where they lie."""

import uuid
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from dkmeans import storage
from dkmeans.errors import DataError, NoRowsError
from dkmeans.options.reading import CUBE_OPTIONS, GRID_OPTIONS, ReadOptions
from dkmeans.readers.arrays.batches import (
    class_codes,
    element_type,
    feature_columns,
    feature_names,
    first_width,
    number_type,
)
from dkmeans.readers.columns.classes import Classes
from dkmeans.readers.columns.coding import Coding, choose_kinds, examples_in
from dkmeans.readers.columns.roles import Roles, choose_roles
from dkmeans.readers.names import check_width, listing
from dkmeans.readers.parquet.row_groups import ParquetReader, RowGroup, batch_rows, place_of, read_batches
from dkmeans.readers.parquet.survey import ParquetFile, describe_columns, read_footers
from dkmeans.readers.rows import as_column
from dkmeans.readers.source import Reader, Records, Source
from dkmeans.readers.spill import RowBuffer
from dkmeans.readers.staging import ScratchCopy, via_scratch
from dkmeans.storage.scratch import ScratchFolder

_LEAST_ROW_BYTES = 64  # However narrow a row is, its label and distances take about so much during a pass.


def open_parquet(locations: Sequence[str], name: str, options: ReadOptions) -> Source:
    options.refuse((*GRID_OPTIONS, *CUBE_OPTIONS), "Parquet")
    token = uuid.uuid4().hex
    every_file = read_footers(locations, token, options)
    if not (files := [file for file in every_file if file.rows]):
        raise NoRowsError(f"{name} has no rows of data.")
    roles = _choose_roles(files, token, name, options)
    groups = tuple(group for file in files for group in file.groups)
    widths = {column: _width(files, token, column, name) for column in roles.features}
    coding = _coding(files, token, roles, name, options)
    dtypes = {np.dtype(np.float64)} if coding.names else {file.dtype_of(column) for file in files for column in widths}
    reader = ParquetReader(groups, widths, np.result_type(*dtypes), token, coding=coding)
    check_width(reader.shape[1], name)
    origins = feature_columns(widths)

    def locate(row: int, feature: int) -> str:
        index = bisect_right(reader.part_edges, row) - 1
        place = place_of(groups[index], 0, origins[feature], row - reader.part_edges[index])
        return place if len(locations) > 1 else place.removesuffix(f" of {storage.display(locations[0])}")

    carried = pa.schema([(column, _common_type(files, column)) for column in (*roles.ids, *roles.kept)])
    file_rows = tuple(file.rows for file in every_file)
    source = Source(
        _within_memory(reader, options),
        feature_names=feature_names(dict(zip(roles.known_as.values(), widths.values(), strict=True))),
        name=name,
        reading=roles.reading | coding.reading(roles.known_as),
        notes=tuple(roles.notes),
        warnings=tuple(roles.warnings),
        locate=locate,
        records=Records(
            tuple(roles.ids), partial(_tables, groups, token, carried), True, file_rows, kept=tuple(roles.kept)
        ),
    )
    if roles.weights:
        weights = ParquetReader(groups, {roles.weights: None}, np.dtype(np.float64), token)
        is_copied = isinstance(source.data, ScratchCopy)
        rows = (via_scratch(weights, options.scratch) if is_copied else None) or weights
        source = replace(source, weights=as_column(rows, source.rows, "The weights"))
    if roles.truth:
        classes, codes = Classes(), RowBuffer(ScratchFolder(options.scratch))
        for group in groups:
            for batch in _batches(group, token, [roles.truth]):
                codes.add(class_codes(classes, batch.column(0), roles.truth, name))
        source = replace(source, truth=codes.rows(), truth_names=classes.names)
    return source


def _choose_roles(files: Sequence[ParquetFile], token: str, name: str, options: ReadOptions) -> Roles:
    """Every file must have the columns that are used, but for ids that only later files brought in."""
    columns = describe_columns(files, token, options)
    if "last" not in (stored := files[0].schema.names):  # It means the file's own last column, not an implied one.
        given = {role: getattr(options, role) for role in ("columns", "categories", "keep", "id", "weights", "truth")}
        last: dict[str, Any] = {role: stored[-1] for role, to in given.items() if isinstance(to, str) and to == "last"}
        options = replace(options, **last)
    roles = choose_roles(columns, options, name)
    if options.id is None and (late := [id for id in roles.ids if id not in files[0].schema.names]):
        late = [id for id in late if not all(file.has(id) for file in files)]
        roles = choose_roles([column for column in columns if column.name not in late], options, name)
        roles.notes.extend([f"Left out, since some files lack them: {listing(late)}."] if late else [])
    for file in files:
        if lacking := [column for column in (*roles.as_numbers, *roles.as_text) if not file.has(column)]:
            raise DataError(
                f"{storage.display(file.location)} lacks the columns {listing(lacking)}, or has them twice; "
                "choose those that every file has with --columns and --id."
            )
    return roles


def _coding(files: Sequence[ParquetFile], token: str, roles: Roles, name: str, options: ReadOptions) -> Coding:
    """The coders of the features that are categories or dates, once they have seen all their values."""
    groups = [group for file in files for group in file.groups]

    def examples_of(column: str) -> Sequence[str] | None:
        if number_type(files[0].type_of(column)) is not None:
            return None
        return examples_in(batch[0] for group in groups for batch in _batches(group, token, [column]))

    coding = Coding(choose_kinds(roles.known_as, roles.categories, examples_of, options), name, options)
    for group in groups if coding.names else ():
        for batch in _batches(group, token, coding.names):
            coding(batch)
    return coding


def _batches(group: RowGroup, token: str, columns: list[str]) -> Iterator[pa.RecordBatch]:
    return read_batches(group, token, columns, batch_rows(group, token, columns))


def _width(files: Sequence[ParquetFile], token: str, column: str, owner: str) -> int | None:
    if not (with_lists := [file for file in files if element_type(file.type_of(column)) is not None]):
        return None
    groups = (group for file in with_lists for group in file.groups)
    return first_width((batch[0] for group in groups for batch in _batches(group, token, [column])), column, owner)


def _common_type(files: Sequence[ParquetFile], column: str) -> pa.DataType:
    """The type that holds an id of any of the files: a wider integer, say, or else text."""
    kinds = dict.fromkeys(file.type_of(column) for file in files)
    try:
        return pa.unify_schemas([pa.schema([(column, kind)]) for kind in kinds], promote_options="permissive")[0].type
    except pa.ArrowException:
        return pa.string()


def _tables(groups: Sequence[RowGroup], token: str, schema: pa.Schema) -> Iterator[pa.Table]:
    for group in groups:
        for batch in _batches(group, token, schema.names):
            what = f"The ids in {storage.display(group.location)} are not of the other files' type"
            with storage.blaming(what, (pa.ArrowException,)):
                table = pa.Table.from_batches([batch]).select(schema.names).cast(schema)
            yield table


def _within_memory(reader: ParquetReader, options: ReadOptions) -> Reader:
    """A row group decodes only from its start, and ten times slower than plain rows are read. So it is copied to
    scratch if it is large, or if the rows will not stay in memory."""
    reader = replace(reader, step=max(1, options.max_read_bytes // max(reader.row_bytes, _LEAST_ROW_BYTES)))
    is_split = max(group.rows for group in reader.groups) > reader.step
    is_reread = not options.is_read_once and reader.shape[0] * reader.row_bytes > 8 * options.max_read_bytes
    return (via_scratch(reader, options.scratch) if is_split or is_reread else None) or reader
