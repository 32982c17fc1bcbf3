"""A block of a table's rows, as typed columns."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike, NDArray

from dkmeans.readers import arrow
from dkmeans.readers.columns.evidence import MISSING
from dkmeans.readers.tables.layout import Layout, Row, filled
from dkmeans.readers.tables.numerals import (
    Cell,
    as_mask,
    as_typed,
    flags,
    is_number,
    is_word,
    numeric,
    tidied,
    to_floats,
)
from dkmeans.readers.tables.text import RowError, TextBlock

_MISSING = arrow.from_strings(list(MISSING))
_PIECE_CELLS = 100_000  # Irregular rows are Python objects, so only so many cells are held as such at once.
_WIDEST_FOR_ARROW = 4096  # Its reader takes kilobytes for each column.


class Batch(NamedTuple):
    lines: bytes
    """A letter for each line: `d` is data, `e` empty cells, `w` a lone word or sentence, `r` the same with no
    delimiters around it (a remark), and `b` a blank line, which is no row."""
    numbers: NDArray[np.float64]
    """Columns by rows; NaN where a cell holds no number."""
    sums: NDArray[np.float64]
    """Of each column. NaN marks those that have gaps, so that the others need no search for any."""
    places: Mapping[int, int]
    """For each column that was read as text, its place in the next three."""
    cells: pa.Array
    """Column after column."""
    is_number: NDArray[np.bool_]
    is_word: NDArray[np.bool_]
    numerals: pa.Array
    words: pa.Array
    """The distinct cells of each kind."""

    def texts(self, column: int) -> pa.Array:
        rows = self.is_word.shape[1]
        return self.cells.slice(self.places[column] * rows, self.numbers.shape[1])


@dataclass(frozen=True)
class Converter:
    """Makes batches of one file's blocks, on any thread."""

    layout: Layout
    delimiter: str | None
    decimal: str
    plain: set[int]
    """The columns that are wanted only as numbers."""
    opaque: set[int]
    """Those that are wanted only as text."""
    keys: list[str] = field(default_factory=list)
    """The values of the partition keys, which follow the file's own columns."""
    plain_type: pa.DataType = field(default_factory=pa.float64)

    @cached_property
    def width(self) -> int:
        return len(self.layout.names)

    def __call__(self, block: Iterable[Row]) -> Batch:
        if isinstance(block, TextBlock) and self.layout.cells <= _WIDEST_FOR_ARROW:
            for plain in self.plain, set():  # Formatted numbers are read as text first.
                types = [self.plain_type if at in plain else pa.string() for at in range(self.layout.cells)]
                if (columns := block.columns(types, self.decimal)) is not None:
                    if batch := self._from_columns(columns, plain, block.is_spaced):
                        return batch
                    break
        return self._from_rows(block)

    def _from_columns(self, columns: list[pa.ChunkedArray], plain: set[int], is_spaced: bool) -> Batch | None:
        """None if some row has no number, and so may be no row of data."""
        rows = len(columns[0])
        numbers = np.empty((self.width + len(self.keys), rows))
        for at in plain:
            numbers[at] = arrow.to_numbers(columns[at].combine_chunks())
        textual = [at for at in range(self.width) if at not in plain]
        texts = [chunk for at in textual for chunk in columns[at].chunks]
        texts = [pc.ascii_ltrim(chunk, " ") for chunk in texts] if is_spaced else texts
        batch = self._typed(b"d" * rows, numbers, textual, texts, None)
        has_gaps = np.isnan(batch.sums[: self.width]).all()
        return None if has_gaps and np.isnan(numbers[: self.width]).all(axis=0).any() else batch

    def _from_rows(self, block: Iterable[Row]) -> Batch:
        width, lines, pieces = self.width, bytearray(), []
        known: list[ArrayLike] = []
        cells: list[Cell] = []

        def convert_cells() -> None:
            pieces.append(arrow.from_strings(cells if self.delimiter else list(map(as_typed, cells))))  # type: ignore[arg-type]
            known.append([] if self.delimiter else np.array([np.nan if isinstance(c, str) else c for c in cells]))
            cells.clear()

        for row in block:
            if row:
                row = row if len(row) == self.layout.cells else self._regular(row, len(lines))
                cells += row[:width]
                cells += [""] * (width - len(row))
            lines += _letter(row, width)
            if len(cells) > _PIECE_CELLS:
                convert_cells()
        convert_cells()
        rows = len(lines) - lines.count(b"b")
        order = np.arange(rows * width).reshape(rows, width).T.ravel()
        numbers = np.empty((width + len(self.keys), rows))
        texts = pa.concat_arrays(pieces).take(arrow.from_numbers(order))
        given = None if self.delimiter else np.concatenate(known)[order].reshape(width, rows)
        return self._typed(bytes(lines), numbers, list(range(width)), [texts], given)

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
        self,
        lines: bytes,
        numbers: NDArray[np.float64],
        textual: list[int],
        texts: list[pa.Array],
        given: NDArray[np.float64] | None,
    ) -> Batch:
        """Fill in the `numbers` of the `textual` columns, all in one go. `given` are a workbook's own numbers."""
        rows = numbers.shape[1]
        textual = [*textual, *range(self.width, len(numbers))]
        keys = [pa.repeat(key, rows) for key in arrow.from_strings(self.keys)]
        cells = pa.concat_arrays([arrow.from_strings([]), *texts, *keys])
        numbers[textual] = np.nan
        is_numeral, is_stray = np.zeros((2, len(textual), rows), bool)
        if given is not None:
            numbers[: self.width], is_numeral[: self.width] = given, ~np.isnan(given)
        is_examined = np.array([at not in self.opaque for at in textual], bool)[:, None] & ~is_numeral
        numerals = words = cells[:0]
        if is_examined.any():
            # Each distinct cell is examined once, which makes a column of categories cheap.
            encoded = cells.filter(as_mask(is_examined)).dictionary_encode()
            distinct, codes = tidied(encoded.dictionary), arrow.to_numbers(encoded.indices)
            are_numbers, values = flags(numeric(distinct)), np.full(len(distinct), np.nan)
            are_words = ~are_numbers & ~flags(pc.is_in(distinct, _MISSING))
            numerals, words = distinct.filter(as_mask(are_numbers)), distinct.filter(as_mask(are_words))
            is_stray[is_examined] = are_words.take(codes)
            if len(numerals):
                values[are_numbers], found = to_floats(numerals, self.decimal), numbers[textual]
                is_numeral[is_examined], found[is_examined] = are_numbers.take(codes), values.take(codes)
                numbers[textual] = found
        with np.errstate(all="ignore"):
            sums = numbers.sum(axis=1)
        places = {column: place for place, column in enumerate(textual)}
        return Batch(lines, numbers, sums, places, cells, is_numeral, is_stray, numerals, words)


def _letter(row: Row, width: int) -> bytes:
    if not row:
        return b"b"
    if width > 1 and row[0] != "" and len(row) > 1 and str(row[1]).strip():
        return b"d"
    used = filled(row[:width])
    if len(used) != 1 or width == 1 or not is_word(row[used[0]]):
        return b"d" if used else b"e"
    return b"r" if len(row) == 1 else b"w"


def to_vectors(texts: pa.Array, width: int) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """Lists of numbers that are written as text, and which of the cells are neither such a list nor missing."""
    is_present = pc.invert(pc.is_in(pc.ascii_trim_whitespace(texts), _MISSING))
    lists = pc.ascii_split_whitespace(pc.ascii_trim(pc.replace_substring(texts, ",", " "), "[]{}() \r\n"))
    elements = lists.flatten()
    is_numeral, owners = numeric(elements), arrow.to_numbers(pc.list_parent_indices(lists))
    values = np.full(len(elements), np.nan)
    values[flags(is_numeral)] = to_floats(elements.filter(is_numeral), ".")
    is_whole = np.bincount(owners, minlength=len(texts)) == width
    is_whole[owners[~flags(is_numeral) & ~flags(pc.match_substring_regex(elements, "^(?i:nan|null)$"))]] = False
    vectors = np.full((len(texts), width), np.nan)
    vectors[is_whole] = values[is_whole[owners]].reshape(-1, width)
    return vectors, flags(is_present) & ~is_whole


def vector_width(text: str) -> int:
    return len(re.findall(r"[^\s,\[\]{}]+", text))
