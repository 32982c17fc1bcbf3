"""A block of a table's rows, as typed columns."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from dkmeans.readers import arrow
from dkmeans.readers.columns.evidence import MISSING
from dkmeans.readers.tables.decimals import DecimalMark
from dkmeans.readers.tables.layout import Layout
from dkmeans.readers.tables.numerals import (
    NAN,
    Cell,
    as_mask,
    as_typed,
    flags,
    is_number,
    is_word,
    matching,
    numeric,
    tidied,
    to_floats,
)
from dkmeans.readers.tables.sheets import HELD_CELLS, Row, RowError, filled
from dkmeans.readers.tables.text import TextBlock

WORD, OTHER_MARK = 1, 2
"""Why a cell that is not missing has no value: it is text, or a number with another decimal mark than its file's."""
DATA, EMPTY, WORD_IN_ROW, REMARK, BLANK = b"d", b"e", b"w", b"r", b"b"
"""The kinds of line: a row of data; one of empty cells; one with only a word or a sentence; such text with no
delimiters around it; and a blank line, which is no row."""
_NO_MARK = "\x7f"  # A decimal mark that no number has.
_WIDEST_FOR_ARROW = 4096  # Its reader takes kilobytes for each column.


class Batch(NamedTuple):
    lines: bytes
    """The kind of each line, as one byte."""
    numbers: NDArray[np.float64]
    """Columns by rows; NaN where a cell holds no number."""
    sums: NDArray[np.float64]
    """Of each column. NaN marks those that have gaps, so that the others need no search for any."""
    kinds: NDArray[np.uint8]
    """Columns by rows: `WORD`, `OTHER_MARK` or 0."""
    cells: pa.Array
    """The columns that were read as text, one after the other."""
    places: Mapping[int, int]
    """Where each of those starts."""
    numerals: pa.Array
    words: pa.Array
    """The distinct cells of each kind among those that were examined as text; numerals only from numeric columns."""
    may_be_garbled: bool = False
    """Whether bytes that could not be decoded were replaced."""

    @property
    def rows(self) -> int:
        return int(self.numbers.shape[1])

    def texts(self, column: int) -> pa.Array:
        return self.cells.slice(self.places[column], self.rows)

    @property
    def row_kinds(self) -> bytes:
        return self.lines.replace(BLANK, b"")[: self.rows]

    def first(self, rows: int) -> "Batch":
        return self._replace(numbers=self.numbers[:, :rows], kinds=self.kinds[:, :rows])


@dataclass(frozen=True)
class Converter:
    """Makes batches of one file's blocks, on any thread."""

    layout: Layout
    delimiter: str | None
    decimal: str
    mark: DecimalMark
    more_missing: Sequence[str]
    numeric: set[int]
    """The columns that hold numbers. Only they show the decimal mark, which a `1,2` among remarks does not."""
    plain: set[int]
    """Those that are wanted only as numbers."""
    opaque: set[int]
    """Those that are wanted only as text."""
    keys: list[str]
    """The values of the partition keys, which follow the file's own columns."""

    @cached_property
    def width(self) -> int:
        return len(self.layout.names)

    @cached_property
    def missing(self) -> list[str]:
        return [*MISSING, *self.more_missing]

    @cached_property
    def _missing_cells(self) -> pa.Array:
        return arrow.from_strings(self.missing)

    @cached_property
    def _nulls(self) -> list[str]:
        """For Arrow's parser. It reads NaN anyway, and would begin to match "-nan" in each negative number."""
        return [text for text in self.missing if not NAN.match(text)]

    def __call__(self, block: Iterable[Row]) -> Batch:
        if isinstance(block, TextBlock) and self.layout.cells <= _WIDEST_FOR_ARROW:
            return self._from_columns(block) or self._from_rows(block)
        return self._from_rows(block)

    def _from_columns(self, block: TextBlock) -> Batch | None:
        """By Arrow's parser. None if some row is irregular, or has no number and so may be no row of data."""
        # While the mark is open, Arrow may read only whole numbers: a block with any others is examined as text.
        decimal = _NO_MARK if self.mark.is_open else self.decimal
        for plain in self.plain, set():  # So is one with formatted numbers.
            types = [pa.float64() if at in plain else pa.string() for at in range(self.layout.cells)]
            if columns := block.columns(types, decimal, self._nulls):
                break
        else:
            return None
        numbers = np.empty((self.width + len(self.keys), len(columns[0])))
        texts = {at: columns[at].combine_chunks() for at in range(self.width) if at not in plain}
        texts = {at: pc.ascii_ltrim(column, " ") for at, column in texts.items()} if block.is_spaced else texts
        for at in plain:
            np.concatenate(list(map(arrow.to_numbers, columns[at].chunks)), out=numbers[at])
        for at, column in texts.items():  # Plain digits, as in a counter that is kept as text, need no closer look.
            is_whole = at not in self.opaque and not self.more_missing and not pc.ascii_is_decimal(column).false_count
            numbers[at] = arrow.to_numbers(column) if is_whole else np.nan
        batch = self._typed(DATA * len(columns[0]), numbers, list(texts), list(texts.values()))
        has_gaps = np.isnan(batch.sums[: self.width]).all()
        return None if has_gaps and np.isnan(numbers[: self.width]).all(axis=0).any() else batch

    def _from_rows(self, block: Iterable[Row]) -> Batch:
        """Row by row in Python, which copes with any line."""
        width, lines, pieces, known = self.width, bytearray(), [], []
        cells: list[Cell] = []

        def convert_cells() -> None:
            if not self.delimiter:  # A workbook's numbers are not read from their text, which has no decimal comma.
                known.append(np.array([np.nan if isinstance(cell, str) else cell for cell in cells]))
            pieces.append(arrow.from_strings(cells if self.delimiter else list(map(as_typed, cells))))  # type: ignore[arg-type]
            cells.clear()

        for row in block:
            if row:
                row = row if len(row) == self.layout.cells else self._regular(row, len(lines))
                cells += row[:width]
                cells += [""] * (width - len(row))
            lines += _kind_of_line(row, width)
            if len(cells) > HELD_CELLS:
                convert_cells()
        convert_cells()
        rows = len(lines) - lines.count(BLANK)
        numbers = np.full((width + len(self.keys), rows), np.nan)
        if known:
            numbers[:width] = np.concatenate(known).reshape(rows, width).T
        by_column = arrow.from_numbers(np.arange(rows * width).reshape(rows, width).T.ravel())
        texts = pa.concat_arrays(pieces).take(by_column)
        if known and self.more_missing:
            is_missing = flags(pc.is_in(texts, arrow.from_strings(self.more_missing)))
            numbers[:width][is_missing.reshape(width, rows)] = np.nan
        batch = self._typed(bytes(lines), numbers, range(width), [texts])
        return batch._replace(may_be_garbled=bool(self.delimiter))

    def _regular(self, row: Row, line: int) -> Row:
        """A row of another length, if it is clear which cells are the table's."""
        expected, used = self.layout.cells, filled(row)
        if self.delimiter == "\t" and len(row) > expected == len(used):
            return [row[at] for at in used]
        beyond = [row[at] for at in used if at >= self.width] if len(row) > expected else []
        # Words after the last column are a remark, unless they may have been pushed out of it.
        is_pushed = beyond and self.width - 1 not in self.layout.numeric and self.delimiter != " "
        has_gap = self.delimiter == " " and len(row) <= max(self.layout.numeric, default=0) and any(map(is_number, row))
        if self.delimiter and (is_pushed or has_gap or any(map(is_number, beyond))):
            advice = "write NA for a missing value" if has_gap else "quote any value that holds the delimiter"
            raise RowError(line, f"has {len(row)} cells, not {expected}; {advice}")
        return row

    def _typed(
        self, lines: bytes, numbers: NDArray[np.float64], columns: Iterable[int], texts: list[pa.Array]
    ) -> Batch:
        """Read the `texts` of these `columns`, all in one go, wherever they have no `numbers` yet."""
        rows, textual = numbers.shape[1], [*columns, *range(self.width, len(numbers))]
        keys = [pa.repeat(key, rows) for key in arrow.from_strings(self.keys)]
        cells = pa.concat_arrays([arrow.from_strings([]), *texts, *keys])
        numbers[self.width :] = np.nan
        values, kinds = numbers[textual], np.zeros(numbers.shape, np.uint8)
        is_unread = np.isnan(values) & np.array([at not in self.opaque for at in textual], bool)[:, None]
        numerals = words = cells[:0]
        if is_unread.any():
            # Each distinct cell is examined once, which makes a column of categories cheap.
            encoded = (cells if is_unread.all() else cells.filter(as_mask(is_unread))).dictionary_encode()
            distinct, codes = tidied(encoded.dictionary), arrow.to_numbers(encoded.indices)
            is_nan = matching(distinct, NAN.pattern)
            is_missing = pc.or_(is_nan, pc.is_in(distinct, self._missing_cells))
            is_numeral = flags(pc.and_not(numeric(distinct), is_missing))
            is_text = ~is_numeral & ~flags(is_missing)
            numerals, words = distinct.filter(as_mask(is_numeral)), distinct.filter(as_mask(is_text))
            found = np.full(len(distinct), np.nan)
            if len(numerals):
                found[is_numeral] = to_floats(numerals, self.decimal)
                values[is_unread] = found.take(codes)
                numbers[textual] = values
                in_numeric = np.repeat([at in self.numeric for at in textual], is_unread.sum(axis=1))
                is_in_numeric = np.bincount(codes[in_numeric], minlength=len(distinct)) > 0
                numerals = distinct.filter(as_mask(is_numeral & is_in_numeric))
            reasons = np.zeros(values.shape, np.uint8)
            reasons[is_unread] = np.uint8(OTHER_MARK * (is_numeral & np.isnan(found)) + WORD * is_text).take(codes)
            kinds[textual] = reasons
        with np.errstate(all="ignore"):
            sums = numbers.sum(axis=1)
        places = {column: place * rows for place, column in enumerate(textual)}
        return Batch(lines, numbers, sums, kinds, cells, places, numerals, words)


def _kind_of_line(row: Row, width: int) -> bytes:
    if not row:
        return BLANK
    if width > 1 and row[0] != "" and len(row) > 1 and str(row[1]).strip():  # Most rows end here.
        return DATA
    used = filled(row[:width])
    if len(used) != 1 or width == 1 or not is_word(row[used[0]]):
        return DATA if used else EMPTY
    return REMARK if len(row) == 1 else WORD_IN_ROW
