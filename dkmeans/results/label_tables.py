"""A table's labels beside its ids, or else beside the file and row that each is for, as CSV or Parquet."""

import codecs
import csv
import io
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from dkmeans import storage
from dkmeans.errors import DataError
from dkmeans.readers import arrow
from dkmeans.readers.partitions import key_columns
from dkmeans.readers.source import Records, Source
from dkmeans.results.row_arrays import RowArrays
from dkmeans.storage.result_names import LABEL_TABLE
from dkmeans.threads import in_order, streaming_threads

_Batch: TypeAlias = tuple[int, int, list[pa.ChunkedArray]]
"""Where a run of rows starts and stops, and its id and kept columns."""

_LABELS = ("cluster", "distance")
# The limits on one thread's work, which is also a row group of labels.parquet. Each thread holds a few copies of it.
_BATCH_ROWS, _BATCH_BYTES = 1 << 17, 2 << 20
_SIGN = r"[=+\-@\x{FF1D}\x{FF0B}\x{FF0D}\x{FF20}]"
_FORMULA = rf"^(?:[\t\r]|[\s\p{{Z}}]*{_SIGN})"
_INNER_FORMULA = rf'([;\t\r\n])(["\p{{Z}}]*{_SIGN})'
"""A spreadsheet that splits at semicolons or tabs ignores quotes that follow a comma, so a cell may begin here too."""
_INNER_NUMBERS = r"([;\t\r\n] *[+-]\d[\d.,]*)+([;\t\r\n]|$)"
"""Signed numbers there are no formulas, so a place such as `48.1;-3.2` stays as it is."""
_NUMBER = r"^[+-][.,]?\d[\d.,]*([eE][+-]?\d+)?%?$"
# A spreadsheet may split at a semicolon or a tab too.
_NEEDS_QUOTES = r'[",;\t\r\n]|^ '


def write_label_tables(source: Source, arrays: Sequence[RowArrays], folder: str) -> None:
    """The first of `arrays` are the labels, and any others become columns of lists.

    Where CSV cannot hold those, or an id exactly and safely, Parquet is written as well.
    """
    if not (source.records and source.records.parquet):
        pieces = partial(label_tables, source, arrays[:1], as_csv)
        if write_csv(_names(source, arrays[:1]), pieces, storage.join(folder, "labels.csv")) and len(arrays) == 1:
            return
    location = storage.join(folder, LABEL_TABLE)
    storage.retry(lambda: write_parquet(source, label_tables(source, arrays, lambda table: table), location), location)


def _origin_names(records: Records) -> list[str]:
    """They follow the labels, which thus keep their places whether or not there are any."""
    needs_rows = not records.ids or records.ids_repeat
    return [*records.keys, *(["file"] if needs_rows and records.file_names else []), *(["row"] if needs_rows else [])]


def _names(source: Source, arrays: Sequence[RowArrays]) -> list[str]:
    assert source.records
    ids, keys = source.records.columns, source.records.keys
    places = _origin_names(source.records)[len(keys) :]
    lists = [name for more in arrays[1:] for name in more.names]
    theirs = giving_way([*ids, *keys], {*_LABELS, *places, *lists})
    return [*theirs[: len(ids)], *_LABELS, *theirs[len(ids) :], *places, *lists]


def giving_way(names: Sequence[str], ours: Collection[str]) -> list[str]:
    """The names of the input's columns, changed where one of ours has the same."""
    taken = {*names, *ours}

    def renamed(name: str) -> str:
        if name in ours:
            while name in taken:
                name = f"input_{name}"
        return name

    return list(map(renamed, names))


class _Origins:
    """The columns that say where each row came from."""

    def __init__(self, records: Records, rows: int) -> None:
        names = _origin_names(records)[len(records.keys) :]
        self._starts = np.cumsum([0, *(records.file_rows or [rows])])
        self._by_file = list(key_columns(records.file_names, records.keys).values())
        self._by_file += [arrow.from_strings(records.file_names)] if "file" in names else []
        self._has_row = "row" in names
        self.row_bytes = 8 * self._has_row + sum(column.nbytes // len(column) for column in self._by_file)

    def columns(self, start: int, stop: int) -> list[pa.Array]:
        if not self.row_bytes:
            return []
        rows = np.arange(start, stop)
        files = np.searchsorted(self._starts, rows, side="right") - 1
        columns = [column.take(arrow.from_numbers(files)) for column in self._by_file]
        return columns + ([arrow.from_numbers(rows - self._starts[files])] if self._has_row else [])


def _lists(values: NDArray[Any]) -> pa.Array:
    offsets = np.arange(0, values.size + 1, values.shape[1], dtype=np.int32)
    return pa.ListArray.from_arrays(arrow.from_numbers(offsets), arrow.from_numbers(values.ravel()))


def label_tables(source: Source, arrays: Sequence[RowArrays], finish: Callable[[pa.Table], Any]) -> Iterator[Any]:
    """What `finish` makes of each run of the table's rows, in order."""
    assert source.records
    origins, names = _Origins(source.records, source.rows), _names(source, arrays)
    labels, *others = arrays

    def build(batch: _Batch) -> Any:
        start, stop, ids = batch
        columns = [*ids, *map(arrow.from_numbers, labels.read(start, stop)), *origins.columns(start, stop)]
        columns += (_lists(values) for more in others for values in more.read(start, stop))
        return finish(pa.Table.from_arrays(columns, names))

    row_bytes = origins.row_bytes + sum(more.row_bytes for more in others)
    most_rows = max(1, min(_BATCH_ROWS, _BATCH_BYTES // max(1, row_bytes)))
    return in_order(build, _batches(source, most_rows), threads=min(4, streaming_threads()))


def _batches(source: Source, most_rows: int) -> Iterator[_Batch]:
    assert source.records
    if not source.records.columns:
        yield from ((start, min(start + most_rows, source.rows), []) for start in range(0, source.rows, most_rows))
        return
    start = 0
    for ids in arrow.rebatched(source.records.batches(), most_rows, _BATCH_BYTES):
        if start + ids.num_rows <= source.rows:
            yield start, start + ids.num_rows, ids.columns
        start += ids.num_rows
    if start != source.rows:
        raise DataError(f"{source.name} changed during the run: it has {start:,} ids for {source.rows:,} rows.")


def write_parquet(
    source: Source, tables: Iterator[pa.Table], location: str, metadata: dict[str, str] | None = None
) -> None:
    import pyarrow.parquet as pq

    first = next(tables)
    assert source.records
    repeating = [name for name in first.schema.names[len(source.records.ids) :] if name not in ("distance", "row")]
    with (
        storage.open_file(location, "wb") as file,
        pq.ParquetWriter(file, first.schema, use_dictionary=repeating, write_page_checksum=True) as writer,
    ):
        for table in chain([first], tables):
            writer.write_table(table)
        writer.add_key_value_metadata(metadata or {})


def write_csv(names: Sequence[str], pieces: Callable[[], Iterator[tuple[pa.Buffer, bool]]], location: str) -> bool:
    """Write a header and the `pieces` that `as_csv` makes. Returns whether all their text went in unaltered.

    Excel takes a file for UTF-8 only if it begins with a byte-order mark, which some other programs take for a letter.
    So only a file that is not ASCII gets one, and is begun again when that shows.
    """
    header = io.StringIO()
    names = _defused(arrow.from_strings(names)).to_pylist()
    quoting: Any = csv.QUOTE_ALL if any(";" in name or "\t" in name for name in names) else csv.QUOTE_MINIMAL
    csv.writer(header, lineterminator="\n", quoting=quoting).writerow(names)

    def write(mark: bytes) -> bool:
        is_exact = True
        with storage.open_file(location, "wb") as file:
            file.write(mark)
            for text, exact in chain([(header.getvalue().encode(), True)], pieces()):
                if not mark and np.frombuffer(text, np.uint8).max(initial=0) > 127:
                    break
                file.write(text)
                is_exact &= exact
            else:
                return is_exact
        return write(codecs.BOM_UTF8)

    return storage.retry(lambda: write(b""), location)


def as_csv(table: pa.Table) -> tuple[pa.Buffer, bool]:
    is_exact, quoting = True, "none"
    for index, column in enumerate(table.columns):
        if arrow.numpy_type(column.type) is None and not _is_all(pc.ascii_is_alnum(text := column.cast(pa.string()))):
            safe = _defused(text.combine_chunks())
            is_exact &= safe.equals(text.combine_chunks())
            quoting = "needed" if pc.any(pc.match_substring_regex(safe, _NEEDS_QUOTES)).as_py() else quoting
            table = table.set_column(index, table.field(index).name, safe)
    sink = pa.BufferOutputStream()
    pyarrow.csv.write_csv(table, sink, pyarrow.csv.WriteOptions(include_header=False, quoting_style=quoting))
    return sink.getvalue(), is_exact


def _is_all(flags: pa.Array) -> bool:
    return bool(pc.all(flags).as_py())


def _defused(text: pa.Array) -> pa.Array:
    """An apostrophe before whatever a spreadsheet would run. A signed number is no formula."""
    runs = pc.and_not(pc.match_substring_regex(text, _FORMULA), pc.match_substring_regex(text, _NUMBER))
    text = pc.if_else(runs, pc.utf8_replace_slice(text, 0, 0, "'"), text) if pc.any(runs).as_py() else text
    if not pc.any(pc.match_substring_regex(text, _INNER_FORMULA)).as_py():
        return text
    runs = pc.match_substring_regex(pc.replace_substring_regex(text, _INNER_NUMBERS, ";"), _INNER_FORMULA)
    return pc.if_else(runs, pc.replace_substring_regex(text, _INNER_FORMULA, r"\1'\2"), text)
