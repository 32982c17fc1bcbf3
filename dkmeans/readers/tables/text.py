"""Delimited text, cut into batches at the ends of rows, so that all cores parse it in little memory."""

import codecs
import csv
import io
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv

from dkmeans import storage
from dkmeans.errors import DataError, OptionError
from dkmeans.limits import MAX_LINE_BYTES
from dkmeans.options.reading import ReadOptions
from dkmeans.readers import arrow
from dkmeans.readers.tables.numerals import MISSING, plain_number
from dkmeans.readers.tables.roles import Roles
from dkmeans.readers.tables.sheets import CellError, RowBatch, Table, TableLayout

HEAD_BYTES = 128 << 10  # What the layout is judged by. It is parsed in Python, so it is kept short.
BATCH_BYTES = 4 << 20  # One thread's work: long against the cost of a call to Arrow, small against any budget.

_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "cp1252", "cp1250", "cp1251", "cp932", "cp949", "gb18030")
_BAD_FILE = (*storage.BAD_BYTES, IndexError)  # fsspec takes the first file of a zip archive, which may have none.
_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}


class _Dialect(NamedTuple):
    delimiter: str
    is_spaced: bool


def open_text(location: str, name: str, options: ReadOptions, first: Roles | None) -> Table:
    options.refuse(["sheet"], "a text file")
    encoding = _encoding(location, options.encoding)
    blocks = _blocks(location, name, encoding)
    head = bytes(next(blocks, b""))
    delimiter = _delimiter(head, options.delimiter)
    last_line = head.rstrip()[-2000:].splitlines()[-1:] or [b""]
    # Where every delimiter has a space after it, that space is no part of a cell.
    is_spaced = delimiter == " " or 0 < last_line[0].count(delimiter.encode()) <= last_line[0].count(
        f"{delimiter} ".encode()
    )
    dialect = _Dialect(delimiter, is_spaced)
    try:
        rows = _cells(head, dialect)
    except CellError as error:
        raise DataError(f"Row {error.row + 1} of {name} {error.problem}.") from None
    if b"\0\0" in head[:4096] and not any(len(row) > 1 for row in rows[:2]):
        raise DataError(f"{name} is not a table that dkmeans can read; if it is text, give its --encoding.")
    layout = TableLayout(name, rows, options, delimiter, first)
    if not encoding.startswith("utf") and not options.encoding:
        layout.notes.append(f"The encoding was taken to be {encoding}; if names look wrong, give --encoding.")
    parse = _BlockParser(layout, dialect)
    parsers: Iterator[Callable[[], RowBatch]] = (partial(parse, block) for block in blocks)
    return Table(layout, chain([partial(layout.convert, rows[layout.start :])], parsers))


def _open(location: str) -> Any:
    from fsspec.utils import infer_compression

    return storage.open_file(location, compression=infer_compression(storage.display(location)))


def _encoding(location: str, given: str | None) -> str:
    if given is not None:
        try:
            b"\0\0\0\0".decode(given)
        except LookupError:
            raise OptionError(f"--encoding {given!r} is unknown; try utf-8, cp1252 or utf-16.") from None
        return codecs.lookup(given).name
    import chardet

    def read_head() -> bytes:
        with _open(location) as file:
            return bytes(file.read(HEAD_BYTES))

    detected = chardet.detect(storage.fetch(read_head, location, _BAD_FILE), include_encodings=_ENCODINGS)
    return codecs.lookup(detected["encoding"] or "utf-8").name.replace("ascii", "utf-8")


def _delimiter(head: bytes, given: str | None) -> str:
    if given is not None:
        delimiter = _DELIMITER_NAMES.get(given, given)
        if len(delimiter.encode()) != 1 or delimiter in '"\r\n':
            raise OptionError(f"--delimiter must be one character, 'tab' or 'space', not {given!r}.")
        return delimiter
    lines = [line[:2000] for line in head.decode(errors="replace").replace("\0", "").splitlines() if line.strip()][:40]
    sample = "\n".join(lines)
    # Beside any other delimiter, or in a title over one column, a space is just a space.
    is_spaced = bool(lines) and " " in lines[-1].strip() and not set(lines[-1]) & set(",;\t|")
    candidates = [mark for mark in ",;\t|" + " " * is_spaced if mark in sample] or [","]
    if len(candidates) == 1:
        return candidates[0]
    import clevercsv

    dialect = clevercsv.Sniffer().sniff(sample, delimiters=candidates)
    return str(dialect.delimiter) if dialect and dialect.delimiter in candidates else ","


def _blocks(location: str, name: str, encoding: str) -> Iterator[memoryview]:
    """The file as UTF-8, in blocks of whole rows. The first is small, but holds enough rows to judge by."""
    with storage.fetch(lambda: _open(location), location, _BAD_FILE) as file:
        is_utf8 = encoding in ("utf-8", "utf-8-sig")
        decoder = codecs.getincrementaldecoder(encoding)(errors="replace")

        def read(at: int, size: int) -> bytes:
            if file.tell() != at:  # An attempt before this one failed part of the way.
                file.seek(at)
            return bytes(file.read(size))

        pending, at, is_first = b"", 0, True
        while raw := storage.fetch(
            partial(read, at, max(len(pending), HEAD_BYTES) if is_first else BATCH_BYTES), location, _BAD_FILE
        ):
            fresh = raw if is_utf8 else decoder.decode(raw).encode()
            pending += fresh if at else fresh.removeprefix(codecs.BOM_UTF8)
            at += len(raw)
            end = _end_of_rows(pending)
            if len(pending) - end > MAX_LINE_BYTES:
                raise DataError(f"{name} has a row longer than {MAX_LINE_BYTES >> 20} MiB, which is the limit.")
            is_scant = is_first and (len(raw) < HEAD_BYTES or (len(pending) < BATCH_BYTES and _lines(pending) < 32))
            if end and not is_scant:
                yield memoryview(pending)[:end]
                pending, is_first = pending[end:], False
        if pending:
            yield memoryview(pending)


def _lines(block: bytes) -> int:
    return block.count(b"\n") or block.count(b"\r")


def _end_of_rows(block: bytes) -> int:
    """Just past the last line end that is outside quotes; 0 if there is none."""
    line_end = b"\n" if b"\n" in block else b"\r"
    last = end = block.rfind(line_end, 0, len(block) - (line_end == b"\r")) + 1
    quotes = block.count(b'"', 0, end) if b'"' in block else 0
    while quotes % 2 and end > max(0, last - (1 << 20)):
        earlier = block.rfind(line_end, 0, max(0, block.rfind(b'"', 0, end))) + 1
        quotes, end = quotes - block.count(b'"', earlier, end), earlier
    # A quote that stays open for so long is an inch mark, not the start of a field.
    return last if quotes % 2 or (not end and len(block) > 1 << 20) else end


def _cells(block: bytes | memoryview, dialect: _Dialect) -> list[list[str]]:
    text = io.StringIO(str(block, "utf-8", "replace"), newline="")
    reader = csv.reader(text, delimiter=dialect.delimiter, skipinitialspace=dialect.is_spaced, strict=True)
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
    rows: list[list[str]] = []
    try:
        rows.extend(reader)
    except csv.Error as error:
        raise CellError(len(rows), None, f"has a quote out of place ({error})") from None
    return rows


class _BlockParser:
    """Arrow parses a regular batch. Whatever it refuses or leaves in doubt goes the careful way."""

    def __init__(self, layout: TableLayout, dialect: _Dialect) -> None:
        self.layout, self.dialect = layout, dialect
        # Columns whose numbers have thousands marks, currency signs and the like, which Arrow cannot parse.
        self.formatted = {
            name
            for name in layout.numeric
            if any(plain_number(cell, layout.decimal) is None for cell in layout.columns[layout.index[name]].sample)
        }
        types = {name: pa.string() if name in self.formatted else pa.float64() for name in layout.numeric}
        types |= dict.fromkeys(layout.textual, pa.string()) | dict.fromkeys(layout.unfilled, pa.null())
        self.formatted |= set(layout.numeric) & set(layout.textual)
        self.names = [column.name for column in layout.columns[: layout.width]]
        self.converting = pyarrow.csv.ConvertOptions(
            column_types=types, include_columns=list(types), null_values=list(MISSING), decimal_point=layout.decimal
        )

    def __call__(self, block: memoryview) -> RowBatch:
        try:
            batch = self._parse_regular(block)
        except (pa.ArrowInvalid, pa.ArrowKeyError):
            batch = None
        return batch or self.layout.convert(_cells(block, self.dialect))

    def _parse_regular(self, block: memoryview) -> RowBatch | None:
        layout = self.layout
        has_quotes = b'"' in block.obj  # type: ignore[operator]
        table = pyarrow.csv.read_csv(
            pa.BufferReader(pa.py_buffer(block)),
            pyarrow.csv.ReadOptions(
                use_threads=False, column_names=self.names, block_size=_block_size(len(self.names))
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self.dialect.delimiter,
                quote_char='"' if has_quotes else False,
                newlines_in_values=has_quotes,
                ignore_empty_lines=False,
            ),
            self.converting,
        )
        # Arrow lets a quote that is never closed swallow the rows after it.
        if has_quotes and (self.dialect.is_spaced or table.num_rows < _lines(bytes(block))):
            return None
        numbers = np.empty((table.num_rows, len(layout.numeric)))
        at = 0
        for batch in table.select(layout.numeric).to_batches():
            rows = numbers[at : at + batch.num_rows]
            for index, (name, column) in enumerate(zip(layout.numeric, batch.columns, strict=True)):
                if name in self.formatted:
                    rows[:, index] = layout.to_numbers(name, column.to_pylist(), range(at, at + len(rows)))
                else:
                    rows[:, index] = arrow.to_numbers(column)
            at += len(rows)
        gaps = np.isnan(numbers[:, 0])
        if gaps.any() and np.isnan(numbers[gaps]).all(axis=1).any():  # Perhaps an empty row.
            return None
        texts = [table[name].combine_chunks() for name in layout.textual]
        return layout.batch(numbers, list(map(_unindented, texts)) if self.dialect.is_spaced else texts)


def _block_size(columns: int) -> int:
    """Small enough to stay in the cache from parsing to converting, yet many rows long."""
    return max(256 << 10, columns << 12)


def _unindented(column: pa.Array) -> pa.Array:
    import pyarrow.compute

    return pyarrow.compute.ascii_ltrim(column, " ")
