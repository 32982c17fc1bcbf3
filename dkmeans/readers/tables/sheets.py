"""Rows of cells, from text or from a workbook, as batches of numbers, ids and classes."""

from __future__ import annotations

import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dkmeans.errors import DataError, OptionError
from dkmeans.limits import MAX_CLASSES
from dkmeans.options.reading import ReadOptions
from dkmeans.readers import arrow
from dkmeans.readers.names import check_width, listing
from dkmeans.readers.tables.numerals import Cell, any_number, as_typed, decimal_mark, is_missing, number
from dkmeans.readers.tables.roles import Roles, Row, choose_roles, describe_columns, find_header, is_blank

SAMPLE_ROWS = 2000  # What the roles are judged by. Each cell is examined in Python, so they are few.
_TRUTH_VALUES = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}


class RowBatch(NamedTuple):
    """A run of a table's rows."""

    values: NDArray[np.float64]
    weights: NDArray[np.float64] | None
    ids: list[pa.Array]
    truth: pa.Array | None
    blanks: Sequence[int] = ()
    """For each empty row that was passed over, how many of these rows come before it."""


class CellError(Exception):
    """A fault in a batch, which does not know where in its file it begins."""

    def __init__(self, row: int, column: str | None, problem: str) -> None:
        self.row, self.column, self.problem = row, column, problem


class Table(NamedTuple):
    """One opened file of text or one sheet."""

    layout: TableLayout
    parsers: Iterator[Callable[[], RowBatch]]
    """One for each batch, in order. They may run on any thread."""


@dataclass
class TableLayout:
    """One file's table: where it starts, and where each role's columns stand in it."""

    name: str
    head: Sequence[Row]
    options: ReadOptions
    delimiter: str | None = None
    first: Roles | None = None
    """The roles in the first of several files."""

    def __post_init__(self) -> None:
        self.notes: list[str] = []
        header, self.start = find_header(self.head, self.options.header, self.name)
        titles = None if header is None else self._uncommented(self.head[header])
        self.sample = [row for row in self.head[self.start : self.start + SAMPLE_ROWS] if not all(map(is_blank, row))]
        if not self.sample:
            raise DataError(f"{self.name} has no rows of data.")
        check_width(max(map(len, self.sample)), self.name)
        self.columns = describe_columns(titles, self.sample)
        self.index = {column.name: at for at, column in enumerate(self.columns)}
        self.width = max(len(titles or ()), sorted(map(len, self.sample))[len(self.sample) // 2])
        if titles is not None and any(column.kind == "number" for column in self.columns[len(titles) :]):
            raise DataError(
                f"The header of {self.name} has {len(titles)} cells, but its rows have {self.width}; add the missing "
                "names, or see --delimiter and --decimal."
            )
        if header is None:
            self.notes.append("No header row: columns are named by position.")
        elif any(not all(map(is_blank, row)) for row in self.head[:header]) or self.start > header + 1:
            self.notes.append(f"The header is row {header + 1}, and the data starts at row {self.start + 1}.")
        self.roles = roles = self.first or choose_roles(self.columns, self.options, self.name, titles is not None)
        self.numeric = [*roles.features, *filter(None, [roles.weights])]
        self.textual = [*roles.ids, *filter(None, [roles.truth])]
        if lacking := [name for name in self.numeric + self.textual if name not in self.index]:
            raise DataError(f"{self.name} lacks the columns {listing(lacking)} of the first file.")
        if self.first:
            roles.check_later((column.name for column in self.columns if column.kind == "number"), self.name)
        is_guess = self.options.columns is None and self.options.like is None
        taken = {*self.numeric, *self.textual}
        self.unfilled = [c.name for c in self.columns if c.kind == "empty" and c.name not in taken and is_guess]
        self.decimal = self._decimal_mark()

    def _uncommented(self, titles: Row) -> Row:
        """NumPy writes "# " before a header."""
        first = str(titles[0]) if titles and self.delimiter else ""
        if first == "#" and self.delimiter == " ":
            return titles[1:]
        return [first[2:], *titles[1:]] if first.startswith("# ") and not first.startswith("# of") else titles

    def _decimal_mark(self) -> str:
        if self.options.decimal is not None:
            if self.options.decimal not in (".", ","):
                raise OptionError(f"--decimal must be '.' or ',', not {self.options.decimal!r}.")
            return self.options.decimal
        samples = [self.columns[self.index[name]].sample for name in self.numeric]
        mark, ambiguous = decimal_mark(cell for cells in samples for cell in cells)
        if mark is None and ambiguous and self.delimiter != "," and ("," in ambiguous or self.delimiter == ";"):
            raise DataError(
                f"Numbers such as {ambiguous!r} in {self.name} may have decimals or thousands; "
                "give the decimal mark with --decimal ',' or --decimal '.'."
            )
        if mark == "," or (mark is None and ambiguous and "," in ambiguous):
            self.notes.append("Commas in numbers are read as " + ("decimal marks." if mark else "thousands marks."))
        return mark or "."

    def convert(self, rows: Sequence[Row]) -> RowBatch:
        """The careful way, which takes rows of any length and names what is wrong."""
        inside = [at for at, column in enumerate(self.columns) if column.kind != "note"]
        end = len(rows) - self._footnotes(rows)
        kept, blanks = [], []
        places: list[int] = []
        for place, row in enumerate(rows):
            if len(row) > self.width and any(any_number(cell) is not None for cell in row[self.width :]):
                problem = f"has {len(row)} cells, not {self.width}; quote any value that holds the delimiter"
                raise CellError(place, None, problem)
            padded = row if len(row) >= len(self.columns) else [*row, *[""] * (len(self.columns) - len(row))]
            if place >= end or all(is_blank(padded[at]) for at in inside):
                blanks.append(len(places))
            else:
                kept.append(padded)
                places.append(place)

        def cells(name: str) -> list[Cell]:
            at = self.index[name]
            return [row[at] for row in kept]

        for name in self.unfilled:
            for place, cell in zip(places, cells(name), strict=True):
                if any_number(cell) is not None:
                    problem = "holds the first number in that column; say with --columns whether it is a feature"
                    raise CellError(place, name, problem)
        numbers = np.empty((len(kept), len(self.numeric)))
        for at, name in enumerate(self.numeric):
            numbers[:, at] = self.to_numbers(name, cells(name), places)
        texts = [[as_typed(cell) for cell in cells(name)] for name in self.textual]
        for name, column in zip(self.roles.ids, texts, strict=False):
            for place, text in zip(places, column, strict=True):
                if "\N{REPLACEMENT CHARACTER}" in text and self.delimiter and not self.options.encoding:
                    raise CellError(place, name, "is not in the encoding of the first rows; give it with --encoding")
        return self.batch(numbers, [arrow.from_strings(column) for column in texts], blanks)

    def _footnotes(self, rows: Sequence[Row]) -> int:
        """How many of the last rows are lone sentences, set off from the table by an empty row."""
        count = 0
        for back, row in enumerate(reversed(rows[-50:]), 1):
            filled = [cell for cell in row if not is_blank(cell)]
            if self.width < 2 or len(filled) > 1 or any(" " not in str(c) or any_number(c) is not None for c in filled):
                break
            count = count if filled else back
        return count

    def to_numbers(self, name: str, cells: Sequence[Cell], places: Sequence[int]) -> list[float | None]:
        values = [number(cell, self.decimal) for cell in cells]
        is_asked_for = self.columns[self.index[name]].kind == "text"
        for at in (at for at, value in enumerate(values) if value is None):
            values[at] = _TRUTH_VALUES.get(str(cells[at]).strip().lower()) if is_asked_for else None
            if values[at] is None:
                hint = "--decimal" if any_number(cells[at]) is not None else "--header" if not at else "--columns"
                problem = f"holds {str(cells[at])[:40]!r}, which is not a number; correct it, or see {hint}"
                raise CellError(places[at], name, problem)
        return values

    def batch(self, numbers: NDArray[np.float64], texts: list[pa.Array], blanks: Sequence[int] = ()) -> RowBatch:
        values, weights = (numbers[:, :-1].copy(), numbers[:, -1].copy()) if self.roles.weights else (numbers, None)
        return RowBatch(values, weights, texts[: len(self.roles.ids)], texts[-1] if self.roles.truth else None, blanks)


class Classes:
    """Numbers for known classes, in order of appearance."""

    def __init__(self) -> None:
        self._codes: dict[str, int] = {}

    @property
    def names(self) -> list[str]:
        return list(self._codes)

    def encode(self, column: pa.Array) -> NDArray[np.int32]:
        encoded = column.dictionary_encode(null_encoding="encode")
        names = [unicodedata.normalize("NFC", (name or "").strip()) for name in encoded.dictionary.to_pylist()]
        # "None" and "NA" are names that classes have, so only what is empty or NaN is unknown.
        unknown = [is_missing(name) and name not in ("None", "NA") for name in names]
        codes = [
            -1 if skip else self._codes.setdefault(n, len(self._codes)) for n, skip in zip(names, unknown, strict=True)
        ]
        if len(self._codes) > MAX_CLASSES:
            raise DataError(f"The --truth column has more than {MAX_CLASSES:,} distinct classes, which is the limit.")
        return np.array(codes, np.int32).take(arrow.to_numbers(encoded.indices))
