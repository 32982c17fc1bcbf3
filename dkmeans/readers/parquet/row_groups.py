"""Row groups of Parquet files, decoded into rows batch by batch."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from itertools import accumulate, islice, pairwise
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from dkmeans import storage
from dkmeans.errors import DataError
from dkmeans.readers import arrow
from dkmeans.readers.arrays import npy

_BATCH_BYTES = 1 << 19


class Group(NamedTuple):
    location: str
    number: int
    first_row: int
    """Within its file."""
    rows: int


@lru_cache(maxsize=16)
def footer_of(location: str, token: str) -> pq.FileMetaData:
    with storage.open_file(location, block_size=1 << 16) as file:
        return pq.read_metadata(file)


@contextmanager
def _opened(location: str, token: str) -> Iterator[pq.ParquetFile]:
    """With a buffer, Arrow streams a row group page by page, however large it is."""
    footer = footer_of(location, token)
    with storage.open_file(location, block_size=8 << 20) if storage.is_url(location) else pa.OSFile(location) as file:
        yield pq.ParquetFile(
            file, metadata=footer, buffer_size=1 << 18, pre_buffer=False, page_checksum_verification=True
        )


def batches_of(group: Group, token: str, columns: Sequence[str] | None, rows: int) -> Iterator[pa.RecordBatch]:
    with _opened(group.location, token) as file:
        yield from file.iter_batches(rows, [group.number], columns, use_threads=False)


def steady_batches(group: Group, token: str, columns: Sequence[str], rows: int) -> Iterator[pa.RecordBatch]:
    """The same batches, going on from where they were after a passing fault."""
    done = 0
    batches: Iterator[pa.RecordBatch] | None = None

    def advance() -> pa.RecordBatch | None:
        nonlocal batches
        current, batches = batches or islice(batches_of(group, token, columns, rows), done, None), None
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
    def units(self) -> list[int]:
        return [0, *accumulate(group.rows for group in self.groups)]

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return self.units[-1], sum(width or 1 for width in self.widths.values())

    @property
    def row_bytes(self) -> int:
        return self.shape[1] * self.dtype.itemsize

    @property
    def edges(self) -> Sequence[int]:
        return [*(at for low, high in pairwise(self.units) for at in range(low, high, self.step)), self.shape[0]]

    @property
    def overhead(self) -> float:
        return 1.0

    @property
    def reserve(self) -> int:
        """A batch with its levels, and for each column a page as stored and as decoded, and a dictionary."""
        group = max(group.rows for group in self.groups) * self.row_bytes
        return 64 * _BATCH_BYTES + min(3 * group, len(self.widths) * (3 << 20))

    @property
    def copy_bytes(self) -> int:
        return self.reserve

    def batches(self, group: Group) -> Iterator[tuple[int, pa.RecordBatch]]:
        at = 0
        rows = max(1, _BATCH_BYTES // self.row_bytes, min(1024, len(self.widths)))
        for batch in steady_batches(group, self.token, list(self.widths), rows):
            yield at, batch
            at += batch.num_rows
        if at != group.rows:
            raise DataError(f"{storage.display(group.location)} changed, or is corrupt: rows are missing from it.")

    def read(self, start: int, stop: int) -> NDArray[Any]:
        out = np.empty((stop - start, self.shape[1]), self.dtype)
        for index, low, high in npy.spans(self.units, start, stop):
            group, base = self.groups[index], self.units[index] - start
            for at, batch in self.batches(group):
                first, last = max(low, at), min(high, at + batch.num_rows)
                if first < last:
                    self.fill(out[base + first : base + last], batch.slice(first - at, last - first), group, first)
                if last == high:
                    break
        return out

    def copy_unit(self, index: int, file: IO[bytes]) -> None:
        for at, batch in self.batches(self.groups[index]):
            rows = np.empty((batch.num_rows, self.shape[1]), self.dtype)
            self.fill(rows, batch, self.groups[index], at)
            file.write(npy.as_bytes(rows))
        pa.default_memory_pool().release_unused()

    def fill(self, out: NDArray[Any], batch: pa.RecordBatch, group: Group, first: int) -> None:
        at = 0
        for name, width in self.widths.items():
            column = batch.column(name)
            with storage.blaming(f"The column {name!r} of {storage.display(group.location)} must hold numbers"):
                if width is None:
                    out[:, at] = arrow.to_numbers(column)
                else:
                    _fill_lists(out[:, at : at + width], column, partial(place_of, group, first, name))
            at += width or 1


def place_of(group: Group, first: int, column: str, row: int) -> str:
    return f"row {group.first_row + first + row + 1}, column {column!r} of {storage.display(group.location)}"


def _fill_lists(out: NDArray[Any], column: pa.Array, place: Any) -> None:
    column = plain(column)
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


def plain(column: pa.Array) -> pa.Array:
    return column.storage if isinstance(column, pa.ExtensionArray) else column
