"""Parquet files as rows, read where they lie. A list column gives one feature for each element."""

from __future__ import annotations

import uuid
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from itertools import accumulate, islice, pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from dkmeans.errors import DataError
from dkmeans.io import arrow, npy, storage
from dkmeans.io.arrays import as_column, with_nan
from dkmeans.io.options import CUBE_OPTIONS, TEXT_OPTIONS, Options, check_width, listing
from dkmeans.io.roles import Column as Described
from dkmeans.io.roles import choose_roles
from dkmeans.io.scratch import Scratch, Spill
from dkmeans.io.sheets import Classes
from dkmeans.io.source import Reader, Records, Source
from dkmeans.io.threads import in_order

_BATCH_BYTES = 1 << 19


class Group(NamedTuple):
    location: str
    number: int
    first_row: int
    """Within its file."""
    rows: int


@lru_cache(maxsize=16)
def _footer(location: str, token: str) -> pq.FileMetaData:
    with storage.open_file(location, block_size=1 << 16) as file:
        return pq.read_metadata(file)


@contextmanager
def _opened(location: str, token: str) -> Iterator[pq.ParquetFile]:
    """With a buffer, Arrow streams a row group page by page, however large it is."""
    footer = _footer(location, token)
    with storage.open_file(location, block_size=8 << 20) if storage.is_url(location) else pa.OSFile(location) as file:
        yield pq.ParquetFile(
            file, metadata=footer, buffer_size=1 << 18, pre_buffer=False, page_checksum_verification=True
        )


def _batches(group: Group, token: str, columns: Sequence[str] | None, rows: int) -> Iterator[pa.RecordBatch]:
    with _opened(group.location, token) as file:
        yield from file.iter_batches(rows, [group.number], columns, use_threads=False)


def _steady(group: Group, token: str, columns: Sequence[str], rows: int) -> Iterator[pa.RecordBatch]:
    """The same batches, going on from where they were after a passing fault."""
    done = 0
    batches: Iterator[pa.RecordBatch] | None = None

    def advance() -> pa.RecordBatch | None:
        nonlocal batches
        current, batches = batches or islice(_batches(group, token, columns, rows), done, None), None
        batch, batches = next(current, None), current
        return batch

    while (batch := storage.fetch(advance, group.location)) is not None:
        done += 1
        yield batch


@dataclass(frozen=True)
class ParquetReader:
    groups: tuple[Group, ...]
    widths: dict[str, int | None]
    """Each column's number of elements, if it is a list."""
    dtype: np.dtype[Any]
    token: str
    step: int = 1 << 62
    """The most rows between two edges."""

    @cached_property
    def starts(self) -> list[int]:
        return [0, *accumulate(group.rows for group in self.groups)]

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return self.starts[-1], sum(width or 1 for width in self.widths.values())

    @property
    def row_bytes(self) -> int:
        return self.shape[1] * self.dtype.itemsize

    @property
    def edges(self) -> Sequence[int]:
        return [*(at for low, high in pairwise(self.starts) for at in range(low, high, self.step)), self.shape[0]]

    @property
    def overhead(self) -> float:
        # A batch with its levels, and for each column a page as stored and as decoded, and a dictionary.
        unit = min(self.step, max(group.rows for group in self.groups)) * self.row_bytes
        working = 16 * _BATCH_BYTES + min(3 * unit, len(self.widths) * (3 << 20))
        return 1 + working / max(4 << 20, unit)

    def batches(self, group: Group) -> Iterator[tuple[int, pa.RecordBatch]]:
        at = 0
        rows = max(1, _BATCH_BYTES // self.row_bytes, min(1024, len(self.widths)))
        for batch in _steady(group, self.token, list(self.widths), rows):
            yield at, batch
            at += batch.num_rows
        if at != group.rows:
            raise DataError(f"{storage.display(group.location)} changed, or is corrupt: rows are missing from it.")

    def read(self, start: int, stop: int) -> NDArray[Any]:
        out = np.empty((stop - start, self.shape[1]), self.dtype)
        for index, low, high in npy.spans(self.starts, start, stop):
            group, base = self.groups[index], self.starts[index] - start
            for at, batch in self.batches(group):
                first, last = max(low, at), min(high, at + batch.num_rows)
                if first < last:
                    self.fill(out[base + first : base + last], batch.slice(first - at, last - first), group, first)
                if last == high:
                    break
        return out

    def fill(self, out: NDArray[Any], batch: pa.RecordBatch, group: Group, first: int) -> None:
        at = 0
        for name, width in self.widths.items():
            column = batch.column(name)
            with storage.blaming(f"The column {name!r} of {storage.display(group.location)} must hold numbers"):
                if width is None:
                    out[:, at] = arrow.to_numbers(column)
                else:
                    _fill_lists(out[:, at : at + width], column, partial(_place, group, first, name))
            at += width or 1


def _place(group: Group, first: int, column: str, row: int) -> str:
    return f"row {group.first_row + first + row + 1}, column {column!r} of {storage.display(group.location)}"


def _fill_lists(out: NDArray[Any], column: pa.Array, place: Any) -> None:
    column = _plain(column)
    lengths = arrow.to_numbers(pc.list_value_length(column))
    present = lengths > 0
    if len(odd := np.flatnonzero(present & (lengths != out.shape[1]))):
        row = int(odd[0])
        raise DataError(f"The list in {place(row)} has {int(lengths[row])} elements, not {out.shape[1]} as the first.")
    values = arrow.to_numbers(column.flatten()).reshape(-1, out.shape[1])
    if present.all():
        out[:] = values
    else:
        out[present], out[~present] = values, np.nan


def _plain(column: pa.Array) -> pa.Array:
    return column.storage if isinstance(column, pa.ExtensionArray) else column


def _element(kind: pa.DataType) -> pa.DataType | None:
    kind = getattr(kind, "storage_type", kind)
    is_list = pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)
    return kind.value_type if is_list else None


def _describe(name: str, column: pa.Array) -> Described:
    if (element := _element(column.type)) is not None:
        return Described(name, "text" if arrow.numpy_type(element) is None else "vector", [])
    if arrow.numpy_type(column.type) is not None:
        # Large ids would collide as floats.
        numbers = column.drop_null()
        sample = (
            map(str, numbers.to_pylist()) if pa.types.is_integer(column.type) else arrow.to_numbers(numbers).tolist()
        )
        return Described(name, "number", list(sample))
    is_simple = not (pa.types.is_nested(column.type) or pa.types.is_temporal(column.type))
    return Described(name, "text", [str(value) for value in column.drop_null().to_pylist()] if is_simple else [""] * 2)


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


def _groups(location: str, token: str) -> list[Group]:
    footer = storage.fetch(partial(_footer, location, token), location)
    counts = [footer.row_group(index).num_rows for index in range(footer.num_row_groups)]
    starts = [0, *accumulate(counts)]
    return [Group(location, index, starts[index], rows) for index, rows in enumerate(counts) if rows]


def _survey(location: str, token: str, needed: list[str], numeric: list[str]) -> tuple[list[Group], list[Any]]:
    groups = _groups(location, token)
    if not groups:
        return [], []
    footer = storage.fetch(partial(_footer, location, token), location)
    schema = footer.schema.to_arrow_schema()
    if lacking := [name for name in needed if schema.get_field_index(name) < 0]:
        raise DataError(f"{storage.display(location)} lacks the columns {listing(lacking)}, or has them twice.")
    return groups, [_stored_type(footer, schema, name) for name in numeric]


def _width(groups: Sequence[Group], token: str, name: str, owner: str) -> int:
    """The length of the first list in a column that is not empty."""
    for group in groups:
        for batch in _steady(group, token, [name], 64):
            lengths = arrow.to_numbers(pc.list_value_length(_plain(batch.column(name))))
            if (lengths > 0).any():
                return int(lengths[lengths > 0][0])
    raise DataError(f"Every list in the column {name!r} of {owner} is empty.")


def open_parquet(locations: Sequence[str], name: str, options: Options) -> Source:
    options.refuse(("sheet", "header", *TEXT_OPTIONS, *CUBE_OPTIONS), "Parquet")
    token = uuid.uuid4().hex
    first = next((group for location in locations for group in _groups(location, token)), None)
    if first is None:
        raise DataError(f"{name} has no rows of data.")
    head = storage.fetch(lambda: next(_batches(first, token, None, 256)), first.location)
    roles = choose_roles(
        [_describe(*pair) for pair in zip(head.schema.names, head.columns, strict=True)], options, name
    )
    needed = [*roles.features, *roles.ids, *filter(None, (roles.weights, roles.truth))]
    surveys = list(in_order(partial(_survey, token=token, needed=needed, numeric=roles.features), locations))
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
        index = bisect_right(reader.starts, row) - 1
        return _place(groups[index], 0, origins[feature], row - reader.starts[index])

    def columns(chosen: list[str]) -> Iterator[pa.Table]:
        for group in groups:
            for batch in _steady(group, token, chosen, 1 << 16):
                yield pa.Table.from_batches([batch]).select(chosen)

    scratch = Scratch(options.scratch)
    source = Source(
        _within_allowance(reader, scratch, options),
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
        rows = (_copy if isinstance(source.data, npy.NpyReader) else _within_allowance)(weights, scratch, options)
        source = replace(source, weights=as_column(rows, source.rows, "The weights"))
    if roles.truth:
        classes, codes = Classes(), Spill(scratch)
        with storage.blaming(f"The column {roles.truth!r} of {name} cannot be read as classes"):
            for table in columns([roles.truth]):
                codes.add(classes.encode(table.column(0).combine_chunks()))
        source = replace(source, truth=codes.rows(), truth_names=classes.names)
    return source


def _within_allowance(reader: ParquetReader, scratch: Scratch, options: Options) -> Reader:
    """A row group can only be decoded from its start. So large ones are copied once, if there is room for that."""
    room = max(1, options.allowance // reader.row_bytes)
    if max(group.rows for group in reader.groups) <= 2 * room or not scratch.has_room(
        reader.shape[0] * reader.row_bytes
    ):
        return replace(reader, step=2 * room)
    return _copy(reader, scratch, options)


def _copy(reader: ParquetReader, scratch: Scratch, options: Options) -> Reader:
    def copy_group(group: Group) -> list[npy.Shard]:
        spill = Spill(scratch)
        for at, batch in reader.batches(group):
            rows = np.empty((batch.num_rows, reader.shape[1]), reader.dtype)
            reader.fill(rows, batch, group, at)
            spill.add(rows)
        return spill.shards()

    shards = [shard for copied in in_order(copy_group, reader.groups, options.threads) for shard in copied]
    return npy.NpyReader.of(shards, owner=scratch)
