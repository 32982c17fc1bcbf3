"""A table's labels beside its ids, as CSV or Parquet."""

import csv
import io
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from dkmeans import storage
from dkmeans.errors import DataError
from dkmeans.readers import arrow
from dkmeans.readers.source import Source
from dkmeans.threads import in_order, streaming_threads

ReadLabels: TypeAlias = Callable[[int, int], list[NDArray[Any]]]

_BATCH_ROWS = 1 << 17  # One thread's work, and one row group of labels.parquet: a few MB.
_FORMULA = r"^(?:[\t\r]|[\s\p{Z}]*[=+\-@\x{FF1D}\x{FF0B}\x{FF0D}\x{FF20}])"
_NUMBER = r"^[+-]\d+(\.\d+)?$"
# A spreadsheet may split at a semicolon or a tab too.
_NEEDS_QUOTES = r'[",;\t\r\n]|^ '


def write_label_tables(source: Source, labels: ReadLabels, folder: str) -> None:
    """Where CSV cannot hold an id exactly and safely, Parquet is written as well."""
    if not (source.records and source.records.parquet):
        location = storage.join(folder, "labels.csv")
        if storage.retry(lambda: _write_csv(source, labels, location), location):
            return
    location = storage.join(folder, "labels.parquet")
    storage.retry(lambda: _write_parquet(source, labels, location), location)


def _names(source: Source) -> list[str]:
    assert source.records
    own = ["cluster", "distance"]
    return [f"input_{name}" if name in own else name for name in source.records.ids] + own


def _tables(source: Source, labels: ReadLabels, finish: Callable[[pa.Table], Any]) -> Iterator[Any]:
    def build(batch: tuple[int, int, list[pa.Array]]) -> Any:
        start, stop, ids = batch
        return finish(pa.Table.from_arrays([*ids, *map(arrow.from_numbers, labels(start, stop))], _names(source)))

    return in_order(build, _batches(source), threads=min(4, streaming_threads()))


def _batches(source: Source) -> Iterator[tuple[int, int, list[pa.Array]]]:
    """Runs of rows of one length, with their ids."""
    assert source.records
    pending = source.records.batches() if source.records.ids else None
    held = None
    for start in range(0, source.rows, _BATCH_ROWS):
        count = min(_BATCH_ROWS, source.rows - start)
        while pending and (held is None or held.num_rows < count):
            if (more := next(pending, None)) is None:
                raise DataError(f"{source.name} changed during the run: it has fewer ids than it had rows.")
            with storage.blaming(f"The ids in {source.name} are not all of one type", (pa.ArrowException,)):
                held = more if held is None else pa.concat_tables([held, more.cast(held.schema)])
        yield start, start + count, [] if held is None else held.slice(0, count).columns
        held = None if held is None else held.slice(count)


def _write_parquet(source: Source, labels: ReadLabels, location: str) -> None:
    import pyarrow.parquet as pq

    tables = _tables(source, labels, lambda table: table)
    first = next(tables)
    with (
        storage.open_file(location, "wb") as file,
        pq.ParquetWriter(file, first.schema, use_dictionary=["cluster"], write_page_checksum=True) as writer,
    ):
        for table in chain([first], tables):
            writer.write_table(table)


def _write_csv(source: Source, labels: ReadLabels, location: str) -> bool:
    """Returns whether every id went in unaltered."""
    header = io.StringIO()
    names = _defused(arrow.from_strings(_names(source))).to_pylist()
    quoting: Any = csv.QUOTE_ALL if any(";" in name or "\t" in name for name in names) else csv.QUOTE_MINIMAL
    csv.writer(header, lineterminator="\n", quoting=quoting).writerow(names)
    is_exact = True
    with storage.open_file(location, "wb") as file:
        file.write(header.getvalue().encode())
        for text, exact in _tables(source, labels, _as_csv):
            file.write(text)
            is_exact &= exact
    return is_exact


def _as_csv(table: pa.Table) -> tuple[pa.Buffer, bool]:
    is_exact, quoting = True, "none"
    for index, column in enumerate(table.columns[:-2]):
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
    return pc.if_else(runs, pc.utf8_replace_slice(text, 0, 0, "'"), text) if pc.any(runs).as_py() else text
