"""Row groups of Parquet files, decoded into rows batch by batch."""

from collections.abc import Iterator, Sequence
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
from dkmeans.readers import arrow, npy

_BATCH_BYTES = 1 << 19  # Small enough to stay in the cache while its columns become rows.
_BAD_FILE = (pa.ArrowException, ValueError)  # The latter for names that are not UTF-8.


class RowGroup(NamedTuple):
    location: str
    number: int
    first_row: int
    """Within its file."""
    rows: int


@lru_cache(maxsize=16)  # Files are read in order, so only those that threads are now reading matter.
def footer_of(location: str, token: str) -> pq.FileMetaData:
    """`token` is new at each opening of the input, so that a rewritten file's footer is read again."""
    return storage.parse_file(location, pq.read_metadata, _BAD_FILE)


def _stream(group: RowGroup, token: str, columns: Sequence[str] | None, rows: int) -> Iterator[pa.RecordBatch]:
    """With a buffer, Arrow streams a row group page by page, however large it is. Requests to a server are larger."""
    location, footer = group.location, footer_of(group.location, token)
    with storage.open_file(location, block_size=8 << 20) if storage.is_url(location) else pa.OSFile(location) as file:
        parquet = pq.ParquetFile(
            file, metadata=footer, buffer_size=1 << 18, pre_buffer=False, page_checksum_verification=True
        )
        yield from parquet.iter_batches(rows, [group.number], columns, use_threads=False)


def read_batches(group: RowGroup, token: str, columns: Sequence[str] | None, rows: int) -> Iterator[pa.RecordBatch]:
    """A row group in batches of so many `rows`. After a transient fault it goes on from where it was."""
    done = 0
    batches: Iterator[pa.RecordBatch] | None = None

    def advance() -> pa.RecordBatch | None:
        nonlocal batches
        current, batches = batches or islice(_stream(group, token, columns, rows), done, None), None
        batch, batches = next(current, None), current
        return batch

    while (batch := storage.fetch(advance, group.location, _BAD_FILE)) is not None:
        done += 1
        yield batch


@dataclass(frozen=True)
class ParquetReader:
    """Some columns of the row groups of one or more files, as rows."""

    groups: tuple[RowGroup, ...]
    widths: dict[str, int | None]
    """Each column's number of elements, if it is a list."""
    dtype: np.dtype[Any]
    token: str
    step: int = 1 << 62
    """The most rows between two edges."""
    overhead: float = 1.0

    @cached_property
    def part_edges(self) -> list[int]:
        return [0, *accumulate(group.rows for group in self.groups)]

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return self.part_edges[-1], sum(width or 1 for width in self.widths.values())

    @property
    def row_bytes(self) -> int:
        return self.shape[1] * self.dtype.itemsize

    @property
    def edges(self) -> Sequence[int]:
        return [*(at for low, high in pairwise(self.part_edges) for at in range(low, high, self.step)), self.shape[0]]

    @property
    def reserve(self) -> int:
        """A batch with its levels, and for each column a page as stored and as decoded, and a dictionary."""
        group = max(group.rows for group in self.groups) * self.row_bytes
        return 64 * _BATCH_BYTES + min(3 * group, len(self.widths) * (3 << 20))

    @property
    def copy_bytes(self) -> int:
        return self.reserve

    def batches(self, group: RowGroup) -> Iterator[tuple[int, pa.RecordBatch]]:
        at = 0
        rows = max(1, _BATCH_BYTES // self.row_bytes, min(1024, len(self.widths)))
        for batch in read_batches(group, self.token, list(self.widths), rows):
            yield at, batch
            at += batch.num_rows
        if at != group.rows:
            raise DataError(f"{storage.display(group.location)} changed, or is corrupt: rows are missing from it.")

    def read(self, start: int, stop: int) -> NDArray[Any]:
        out = np.empty((stop - start, self.shape[1]), self.dtype)
        for index, low, share in npy.spans(self.part_edges, start, out):
            group, high = self.groups[index], low + len(share)
            for at, batch in self.batches(group):
                first, last = max(low, at), min(high, at + batch.num_rows)
                if first < last:
                    self.fill(share[first - low : last - low], batch.slice(first - at, last - first), group, first)
                if last == high:
                    break
        return out

    def copy_part(self, index: int, file: IO[bytes]) -> None:
        for at, batch in self.batches(self.groups[index]):
            rows = np.empty((batch.num_rows, self.shape[1]), self.dtype)
            self.fill(rows, batch, self.groups[index], at)
            file.write(npy.as_bytes(rows))
        pa.default_memory_pool().release_unused()

    def fill(self, out: NDArray[Any], batch: pa.RecordBatch, group: RowGroup, first: int) -> None:
        at = 0
        for name, width in self.widths.items():
            column = batch.column(name)
            what = f"The column {name!r} of {storage.display(group.location)} must hold numbers"
            with storage.blaming(what, (pa.ArrowException,)):
                if width is None:
                    out[:, at] = arrow.to_numbers(column)
                else:
                    _fill_lists(out[:, at : at + width], column, partial(place_of, group, first, name))
            at += width or 1


def place_of(group: RowGroup, first: int, column: str, row: int) -> str:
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
