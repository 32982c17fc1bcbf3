"""Delimited text, cut into blocks at the ends of rows, so that all cores parse it in little memory."""

import codecs
import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.csv

from dkmeans import storage
from dkmeans.errors import DataError, OptionError
from dkmeans.limits import MAX_LINE_BYTES
from dkmeans.options.reading import ReadOptions
from dkmeans.readers.folders.packed import open_unpacked
from dkmeans.readers.tables.numerals import is_number, is_word
from dkmeans.readers.tables.sheets import Row, RowError, Sheet

HEAD_BYTES = 64 << 10  # What the layout is judged by. It is parsed in Python, so it is kept short.
BATCH_BYTES = 4 << 20  # One thread's work: long against the cost of a call to Arrow. It is halved under a memory cap.

_UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be")
_ENCODINGS = (*_UNICODE, "cp1252", "cp1250", "cp1251", "cp932", "cp949", "gb18030")
_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}
_ONE_CELL = re.compile(r'(?<![^\s,;|])"[^"]*(?:""[^"]*)*"|\[[^][\n]*\]|(?<=[^\W\d])[,;] (?=[^\W\d])')
"""Quotes, lists and the punctuation of prose, whose marks are no delimiters."""
_NOT_A_TABLE = {
    r"[^\s,;|]+(\s+(\d+|qid):[-+.\deE]+)+\s*(#.*)?": (
        "holds index:value pairs; to have it read as svmlight, give it the extension .svm"
    ),
    r"\s*[\[(]+\s*-?[\d.][-+.\deE]*,[-+.,\deE\s]+[\])]+,?\s*": "has brackets around each row; remove them",
    r'\s*\{\s*".*\},?\s*': "holds JSON; save it as CSV or Parquet",
    r"\s*</?[A-Za-z][^<>]*>(.*>)?\s*": "holds HTML or XML; open it in a spreadsheet program and save it as CSV",
    r"(?=[^,]*,[^,]*,|[^,]*,\s*-?\d+\.)[^;\t|]*,\s*-?[\d.]+;+\s*": (
        "has commas between its cells, but semicolons after each row's last number; remove those"
    ),
}
"""Lines that would be split into the wrong cells, and what to say if most lines are such."""
_DECORATION = re.compile(r"\s+|```.*|\+?-+(\+-+)+\+?\s*")
"""Lines that are no rows: blanks, the fence of a Markdown block, and the rules that database shells draw."""
_TOKEN = re.compile(r'"((?:[^"]|"")*)"(?=\s|$)|([^ \t\r\n]+)')


def open_text(location: str, name: str, options: ReadOptions) -> Sheet:
    options.refuse(["sheet"], "a text file")
    notes: list[str] = []
    blocks = partial(_blocks, location, name, options)
    head = bytes(next(blocks(notes), b""))
    if not head.strip() and any(bytes(block).strip() for block in blocks(notes)):
        raise DataError(f"{name} begins with {_lines(head):,} or more blank lines; remove them.")
    if b"\0\0" in head[:4096] and b"\0" in head.splitlines()[0]:
        raise DataError(f"{name} is not a table that dkmeans can read; if it is text, give its --encoding.")
    text = head.decode(errors="replace")
    if options.delimiter is None:
        _refuse_other_text(_first_lines(text), name)
    lines = _first_lines(_ONE_CELL.sub("x", text))
    delimiter = _delimiter(lines, options.delimiter, name)
    # Where every delimiter has a space after it, that space is no part of a cell.
    is_spaced = any(0 < line.count(delimiter) == line.count(f"{delimiter} ") for line in lines[-1:])
    rows: list[Row] = []
    try:
        rows.extend(TextBlock(memoryview(head), delimiter, is_spaced))
    except RowError as error:
        raise DataError(f"Row {len(rows) + 1} of {name} {error.args[1]}.") from None

    def rest() -> Iterator[TextBlock]:
        return (TextBlock(block, delimiter, is_spaced) for block in islice(blocks(notes), 1, None))

    return Sheet(name, _uncommented(rows, delimiter), rest, notes, delimiter)


def _first_lines(text: str) -> list[str]:
    return [line for line in islice(filter(str.strip, re.split("[\r\n]+", text)), 40) if not line.startswith("```")]


def _refuse_other_text(lines: Sequence[str], name: str) -> None:
    for pattern, refusal in _NOT_A_TABLE.items():
        if 2 * sum(bool(re.fullmatch(pattern, line)) for line in lines) > len(lines):
            raise DataError(f"{name} {refusal}.")


def _uncommented(rows: list[Row], delimiter: str) -> list[Row]:
    """NumPy writes "# " before a header. Other comments above the table count as blank lines."""
    for at, row in enumerate(rows[:-1]):
        first = str(row[0]) if row else ""
        if first == "#" and delimiter == " ":
            rows[at] = row[1:] if len(row) - 1 == len(rows[at + 1]) and rows[at + 1][:1] != ["#"] else ()
        elif first.startswith("# ") and not first.startswith("# of"):
            rows[at] = [first[2:], *row[1:]]
        elif row:
            break
    return rows


def _delimiter(lines: Sequence[str], given: str | None, name: str) -> str:
    """A space stands for any run of spaces and tabs. `lines` are cleared of what `_ONE_CELL` matches."""
    if given is not None:
        delimiter = _DELIMITER_NAMES.get(given, given)
        if len(delimiter.encode()) != 1 or delimiter in '"\r\n':
            raise OptionError(f"--delimiter must be one character, 'tab' or 'space', not {given!r}.")
        return delimiter
    if _is_aligned(lines[len(lines) // 2 :]):
        return " "
    import clevercsv

    # It is slow on long lines, and has no need of the words.
    starts = (re.match(r"(?:[^,;\t|]*[,;\t|]?){60}", line) for line in lines)
    sample = "\n".join(re.sub(r"[^,;\t|\d.\"-][^,;\t|]*", "x", start[0]) for start in starts if start)
    dialect = clevercsv.Sniffer().sniff(sample + "\n", delimiters=",;\t|")
    if dialect is None:
        raise DataError(f"It is unclear what separates the columns of {name}; give it with --delimiter.")
    return str(dialect.delimiter or ",")


def _is_aligned(lines: Sequence[str]) -> bool:
    """Whether runs of blanks part the cells, which is no dialect of CSV."""
    spaced = r"(\s*-?\d+(,\d+)?(\s|$))+\s*|[^,;|]*"  # No other delimiter, but perhaps decimal commas.
    if 2 * sum(len(line.split()) > 1 and bool(re.fullmatch(spaced, line)) for line in lines) <= len(lines):
        return False
    # The blanks may be single tabs, which are a delimiter. They are not if their number varies, or none parts a number.
    tabbed = [line.split("\t") for line in lines]
    tabbed = [cells for cells in tabbed if not all(map(is_word, " ".join(cells).split()))]  # Less any footnotes.
    is_ragged = len(set(map(len, tabbed))) > 1 and len({len(line.split()) for line in lines}) == 1
    return is_ragged or not any(is_number(cell) for cells in tabbed if len(cells) > 1 for cell in cells)


def _as_utf8(location: str, options: ReadOptions, notes: list[str]) -> Iterator[bytes]:
    """The encoding is detected where the file first departs from ASCII."""
    encoding, most = options.encoding, BATCH_BYTES // 2 if options.memory else BATCH_BYTES
    try:
        b"\0\0\0\0".decode(encoding or "ascii")
    except LookupError:
        raise OptionError(f"--encoding {encoding!r} is unknown; try utf-8, cp1252 or utf-16.") from None
    with open_unpacked(location) as file:

        def read(at: int) -> bytes:
            if file.tell() != at:  # An attempt before this one failed part of the way.
                file.seek(at)
            return bytes(file.read(min(at, most) if at else HEAD_BYTES))

        at, decoder = 0, None
        while raw := storage.fetch(partial(read, at), location, storage.BAD_BYTES):
            if encoding is None and (not raw.isascii() or b"\0" in raw[:2]):
                import chardet

                # From shortly before the first such byte, at a whole character of UTF-16.
                start = max(0, int((np.frombuffer(raw, np.uint8) > 127).argmax()) - 1000) & ~3
                found = chardet.detect(raw[start : start + HEAD_BYTES], include_encodings=_ENCODINGS)
                if not (encoding := found["encoding"] or "utf-8").lower().startswith("utf"):
                    notes.append(f"The encoding was taken to be {encoding}; if names look wrong, give --encoding.")
            if encoding and not codecs.lookup(encoding).name.startswith("utf-8"):
                decoder = decoder or codecs.getincrementaldecoder(encoding)(errors="replace")
            fresh = decoder.decode(raw).encode() if decoder else raw
            yield fresh if at else fresh.removeprefix(codecs.BOM_UTF8)
            at += len(raw)


def _blocks(location: str, name: str, options: ReadOptions, notes: list[str]) -> Iterator[memoryview]:
    """Blocks of whole rows. The first is small, but holds enough rows to judge by."""
    pending, is_first = b"", True
    for fresh in _as_utf8(location, options, notes):
        end = _end_of_rows(pending)
        if len(pending) - end > MAX_LINE_BYTES:
            raise DataError(f"{name} has a row longer than {MAX_LINE_BYTES >> 20} MiB, which is the limit.")
        if end and not (is_first and _lines(pending) < (32 if len(pending) < BATCH_BYTES else 2)):
            yield memoryview(pending)[:end]
            pending, is_first = pending[end:], False
        pending += fresh
    if pending:
        yield memoryview(pending)


def _lines(block: bytes | memoryview) -> int:
    letters = np.frombuffer(block, np.uint8)
    return int(np.count_nonzero(letters == ord("\n")) or np.count_nonzero(letters == ord("\r")))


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


@dataclass(frozen=True)
class TextBlock:
    content: memoryview
    delimiter: str
    is_spaced: bool

    def __iter__(self) -> Iterator[Row]:
        """Its rows, however irregular. A blank line, or one of `_DECORATION`, has no cells."""
        lines = io.TextIOWrapper(io.BytesIO(self.content), "utf-8", "replace", newline="")
        csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
        rows: Iterator[list[str]]
        if self.delimiter == " ":
            rows = ([bare or quoted.replace('""', '"') for quoted, bare in _TOKEN.findall(line)] for line in lines)
        else:
            rows = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=self.is_spaced, strict=True)
        count = 0
        try:
            for row in rows:
                count += 1
                is_blank = self.is_spaced and row == [""]  # Its spaces were skipped.
                yield () if is_blank or (len(row) == 1 and _DECORATION.fullmatch(row[0])) else row
        except csv.Error as error:
            raise RowError(count, f"has a quote out of place ({error})") from None

    def columns(self, types: Sequence[pa.DataType], decimal: str, nulls: list[str]) -> list[pa.ChunkedArray] | None:
        """Its columns, parsed by Arrow, if every line is a full row of these types. A blank line gives empty cells."""
        has_quotes = b'"' in self.content.obj  # type: ignore[operator]
        if has_quotes and self.is_spaced:
            return None
        names = list(map(str, range(len(types))))
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(pa.py_buffer(self.content)),
                # Small enough to stay in the cache from parsing to converting, yet many rows long.
                pyarrow.csv.ReadOptions(use_threads=False, column_names=names, block_size=max(128, len(names)) << 12),
                pyarrow.csv.ParseOptions(
                    delimiter=self.delimiter,
                    quote_char='"' if has_quotes else False,
                    newlines_in_values=has_quotes,
                    ignore_empty_lines=False,
                ),
                pyarrow.csv.ConvertOptions(
                    column_types=dict(zip(names, types, strict=True)), null_values=nulls, decimal_point=decimal
                ),
            )
        except pa.ArrowInvalid:
            return None
        # Arrow lets a quote that is never closed swallow the rows after it.
        is_short = has_quotes and table.num_rows != _lines(self.content) + (self.content[-1] not in b"\r\n")
        return None if is_short else list(table.columns)
