"""Row groups of Parquet files, decoded into rows batch by batch."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from itertools import accumulate, islice, pairwise
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from dkmeans import storage
from dkmeans.errors import DataError
from dkmeans.readers import arrow, npy
from dkmeans.readers.arrays.batches import Widths, fill_rows, row_width
from dkmeans.readers.columns.coding import Coding

_BATCH_BYTES = 1 << 20  # Small enough to stay in the cache while its columns become rows.
_BAD_FILE = (pa.ArrowException, ValueError)  # The latter for names that are not UTF-8.


class RowGroup(NamedTuple):
    location: str
    number: int
    first_row: int
    """Within its file."""
    rows: int
    implied: Mapping[str, range | pa.Scalar]
    """The columns that its file has without storing them: a range index of pandas, and partition keys."""


@lru_cache(maxsize=16)  # Files are read in order, so only those that threads are now reading matter.
def footer_of(location: str, token: str) -> pq.FileMetaData:
    """`token` is new at each opening of the input, so that a rewritten file's footer is read again."""
    return storage.parse_file(location, pq.read_metadata, _BAD_FILE)


def _stream(group: RowGroup, token: str, columns: Sequence[str], rows: int) -> Iterator[pa.RecordBatch]:
    """With a buffer, Arrow streams a row group page by page, however large it is. Requests to a server are larger."""
    location, footer = group.location, footer_of(group.location, token)
    stored = [name for name in columns if name not in group.implied]
    implied = {name: group.implied[name] for name in columns if name in group.implied}
    with storage.open_file(location, block_size=8 << 20) if storage.is_url(location) else pa.OSFile(location) as file:
        parquet = pq.ParquetFile(
            file, metadata=footer, buffer_size=1 << 18, pre_buffer=False, page_checksum_verification=True
        )
        at = group.first_row
        for batch in parquet.iter_batches(rows, [group.number], stored, use_threads=False):
            for name, values in implied.items():
                batch = batch.append_column(name, _implied_values(values, at, batch.num_rows))
            at += batch.num_rows
            yield batch


def _implied_values(values: range | pa.Scalar, start: int, count: int) -> pa.Array:
    if isinstance(values, range):
        return arrow.from_numbers(values.start + values.step * np.arange(start, start + count))
    return pa.repeat(values, count)


def batch_rows(group: RowGroup, token: str, columns: Sequence[str]) -> int:
    """How many rows of these columns make a few MB, whatever their types."""
    metadata, wanted = footer_of(group.location, token).row_group(group.number), set(columns)
    leaves = [
        leaf
        for leaf in map(metadata.column, range(metadata.num_columns))
        if not wanted.isdisjoint(accumulate(leaf.path_in_schema.split("."), "{}.{}".format))
    ]
    size = sum(max(leaf.total_uncompressed_size, 8 * leaf.num_values) for leaf in leaves)
    # The footer counts a text that repeats only once.
    most = 1 << 12 if any(leaf.physical_type == "BYTE_ARRAY" for leaf in leaves) else 1 << 16
    return max(1, min(most, 2 * _BATCH_BYTES * group.rows // max(1, size)), min(256, len(columns) // 4))


def read_batches(group: RowGroup, token: str, columns: Sequence[str], rows: int) -> Iterator[pa.RecordBatch]:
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
    widths: Widths
    dtype: np.dtype[Any]
    token: str
    step: int = 1 << 62
    """The most rows between two edges."""
    overhead: float = 1.0
    coding: Coding | None = None

    @cached_property
    def part_edges(self) -> list[int]:
        return [0, *accumulate(group.rows for group in self.groups)]

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return self.part_edges[-1], row_width(self.widths)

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
        return 32 * _BATCH_BYTES + min(3 * group, len(self.widths) * (3 << 20))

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
        batch = self.coding(batch) if self.coding else batch
        fill_rows(out, batch, self.widths, storage.display(group.location), partial(place_of, group, first))


def place_of(group: RowGroup, first: int, column: str, row: int) -> str:
    return f"row {group.first_row + first + row + 1}, column {column!r} of {storage.display(group.location)}"
