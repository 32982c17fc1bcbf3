"""Where the table stands in a sheet, and what its columns are called."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from dkmeans.errors import DataError
from dkmeans.options.reading import ReadOptions
from dkmeans.readers.names import check_width
from dkmeans.readers.tables.header import find_header, has_row_name, made_distinct
from dkmeans.readers.tables.numerals import is_number, is_word
from dkmeans.readers.tables.sheets import (
    SAMPLE_ROWS,
    WIDEST,
    Row,
    Sheet,
    body_of,
    cell_at,
    check_memory,
    filled,
    more_missing,
)

_COLUMN_BYTES = 4000  # Reading 300,000 columns took 2,200 bytes for each; a fit's centres and sums come on top.


class Layout(NamedTuple):
    names: list[str]
    unnamed: set[str]
    """The names that were made up."""
    index_columns: int
    """How many of the first columns are a saved index, as those are that have no name in a header."""
    numeric: set[int]
    """The columns that hold numbers in the head."""
    cells: int
    """In a regular row, which may go on beyond the table."""
    has_header: bool
    start: int
    """The first row of data, counted from 0."""
    may_start_with_names: bool
    """As in `Header`."""


def find_layout(sheet: Sheet, options: ReadOptions, known: Collection[str]) -> Layout:
    """`known` are the names of the features in a model or in an earlier file."""
    if missing := more_missing(options):  # A first row of nothing but these is data, and no row of units.
        sheet = sheet._replace(head=[_blanked(row, missing) for row in sheet.head])
    body = body_of(sheet.head)
    check_width(body.cells, sheet.name)
    check_memory(body.cells * _COLUMN_BYTES, f"{sheet.name}, with {body.cells:,} columns,", "save it as .npy", options)
    row, start, titles, index, may_start_with_names = find_header(sheet, body, options, known)
    if row is None:
        sheet.notes.append(f"No header row: columns are named by position, from row {start + 1} on.")
    else:
        titles = _with_row_names(titles, list(filter(None, sheet.head[start : start + SAMPLE_ROWS])), sheet)
        index = max(index, min(filled(titles), default=0))
        if start > 1:
            sheet.notes.append(f"The header is row {row + 1}, and the data starts at row {start + 1}.")
    # Beyond the last column that has a name or holds numbers there are only remarks, unless it is mostly filled.
    width = max(max([*filled(titles), *body.numeric], default=-1) + 1, body.width)
    width = body.cells if sheet.delimiter and row is None else width
    names = made_distinct(str(cell_at(titles, at)) or f"column {at + 1}" for at in range(width))
    unnamed = {name for at, name in enumerate(names) if not cell_at(titles, at)}
    numeric = {*body.numeric, *range(WIDEST, width)}
    cells = max(body.cells, len(titles), width)
    return Layout(names, unnamed, index, numeric, cells, row is not None, start, may_start_with_names)


def _blanked(row: Row, missing: Collection[str]) -> Row:
    """Without the `missing` texts, unless other words show that it may be a header."""
    cells = ["" if str(cell).strip() in missing else cell for cell in row]
    return row if any(map(is_word, cells)) else cells


def _with_row_names(titles: Sequence[str], below: Sequence[Row], sheet: Sheet) -> Sequence[str]:
    """R writes no title over the rows' names."""
    if 2 * sum(bool(filled(row[len(titles) :])) for row in below) <= len(below):
        return titles
    are_names = len({row[0] for row in below}) == len(below) and all(map(has_row_name, below))
    may_be_split = sheet.delimiter == "," and all(str(cell).lstrip("-").isdecimal() for row in below for cell in row)
    if are_names and not may_be_split and all(len(row) == len(titles) + 1 for row in below):
        return ["", *titles]
    if any(is_number(cell) for row in below for cell in row[len(titles) :]):
        raise DataError(
            f"The header of {sheet.name} has {len(titles)} cells, but its rows have {len(below[0])}; add the missing "
            "names, or see --delimiter and --decimal."
        )
    return titles
