"""A file of text or a worksheet as a grid of cells, and where the table stands in it."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from dkmeans.errors import DataError, OptionError
from dkmeans.options.reading import ReadOptions
from dkmeans.readers import arrow
from dkmeans.readers.names import check_width
from dkmeans.readers.tables.numerals import VECTOR, Cell, as_typed, is_number, is_word, tidied, to_floats

Row = Sequence[Cell]

_TOP_ROWS = 200  # The header is looked for in so many rows.
_BODY_ROWS = 40  # Enough to tell which columns hold numbers, while each cell is examined in Python.
_WIDEST = 2000  # Of a wider table, only so many columns are examined.


class Sheet(NamedTuple):
    name: str
    head: list[Row]
    """The first rows. A blank line has no cells."""
    blocks: Callable[[], Iterator[Iterable[Row]]]
    """The other rows, in runs that any thread may parse."""
    notes: list[str]
    delimiter: str | None = None
    first_line: int = 0
    """How many blank lines were passed over before the head."""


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


def filled(row: Row) -> list[int]:
    return [at for at, cell in enumerate(row) if not isinstance(cell, str) or cell.strip()]


def _at(row: Row, index: int) -> Cell:
    return row[index] if index < len(row) else ""


def _body(rows: Sequence[Row]) -> list[Row]:
    """Rows from the middle of the head, which are clear of titles and footnotes."""
    rows = [row for row in rows[: 2 * _TOP_ROWS] if filled(row[:_WIDEST])]
    return rows[len(rows) // 2 :][:_BODY_ROWS]


def numeric_columns(rows: Sequence[Row]) -> list[int]:
    counts = Counter(at for row in _body(rows) for at, cell in enumerate(row[:_WIDEST]) if is_number(cell))
    most = max(counts.values(), default=0)
    return sorted(at for at, count in counts.items() if 2 * count >= most)


def find_layout(sheet: Sheet, options: ReadOptions, known: Collection[str]) -> Layout:
    """`known` are the names of the features in a model or in an earlier file."""
    rows, body, numeric = sheet.head, _body(sheet.head), numeric_columns(sheet.head)
    cells = sorted(map(len, body))[len(body) // 2] if body else 0
    check_width(cells, sheet.name)
    header, start = _find_header(sheet, options, known, numeric, cells)
    titles: list[str] = []
    index = 0
    if header is None:
        sheet.notes.append(f"No header row: columns are named by position, from row {sheet.first_line + start + 1} on.")
    else:
        titles = _names(rows[header])
        if options.header is None:
            titles, index, start = _titles(rows, header, numeric)
        titles = _with_row_names(titles, [row for row in rows[start : start + _BODY_ROWS] if row], sheet)
        index = max(index, min(filled(titles), default=0))
        if start > 1:
            first = sheet.first_line + 1
            sheet.notes.append(f"The header is row {first + header}, and the data starts at row {first + start}.")
    # Beyond the last column that has a name or holds numbers there are only remarks, unless it is mostly filled.
    ends = sorted(filled(row)[-1] + 1 for row in body) or [0]
    width = max(max([*filled(titles), *numeric], default=-1) + 1, ends[len(ends) // 2])
    width = cells if sheet.delimiter and header is None else width
    names, unnamed, seen = [], set(), Counter[str]()
    for at in range(width):
        name = (title := str(_at(titles, at))) or f"column {at + 1}"
        seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
        unnamed.update([] if title else names[-1:])
    cells = max(cells, len(titles), width)
    return Layout(names, unnamed, index, {*numeric, *range(_WIDEST, width)}, cells, header is not None, start)


def _names(row: Row) -> list[str]:
    return [" ".join(unicodedata.normalize("NFC", as_typed(cell)).split()) for cell in row]


def _find_header(
    sheet: Sheet, options: ReadOptions, known: Collection[str], numeric: list[int], cells: int
) -> tuple[int | None, int]:
    """The header is the fullest of the rows of words that stand over the numbers. Also returns the row after it."""
    rows, is_guess = sheet.head, options.header is None
    if not is_guess and str(options.header).lower() != "none":
        given = int(str(options.header)) - sheet.first_line if str(options.header).isdecimal() else 0
        if not 0 < given <= len(rows):
            raise OptionError(f"--header must be 'none' or a row of {sheet.name} from 1 on, not {options.header!r}.")
        return given - 1, given
    usual = len(filled(_body(rows)[0]))
    run: list[int] = []
    data: list[int] = []
    for at, row in ((at, row) for at, row in enumerate(rows[:_TOP_ROWS]) if filled(row[:_WIDEST])):
        if not numeric and any(VECTOR.fullmatch(str(cell).strip()) for cell in row[:_WIDEST]):
            return None, at
        if is_guess and (not numeric or (known and set(known) <= set(_names(row)))):
            return at, at + 1
        over = [_at(row, column) for column in numeric]
        lacks_corner = (
            len(row) == cells - 1
            and all(map(is_word, row[:_WIDEST]))
            and _has_row_name(rows[min(at + 1, len(rows) - 1)])
        )
        has_words = 2 * sum(map(is_word, over)) > len(numeric) - (numeric[:1] == [0] and not filled(row[:1]))
        if is_guess and (has_words or lacks_corner) and at - 1 not in data:
            run, data = [*run, at] if at - 1 in run else [at], []
        elif any(map(is_number, over)) and 2 * len(filled(row)) > usual and len(row) >= min(3, cells):
            data.append(at)
            # A few rows of numbers may be details of an export, unless a full header stands over them.
            if len(data) > (0 if run and len(filled(rows[run[-1]])) >= usual else 4):
                break
    if run:
        header = max(run, key=lambda at: len(set(_names(rows[at])) - {""}))
        are_groups = len({_at(rows[header], column) for column in numeric}) < len(numeric)
        header += are_groups and data[:1] == [header + 1] and _numbers_are_names(sheet, header + 1, numeric)
        return header, header + 1
    start = data[0] if data else 0
    if is_guess and data and options.learned("header") != "none" and _numbers_are_names(sheet, start, numeric):
        return start, start + 1
    # Rows with missing values belong to the data, unlike a title or a line of counts.
    for above in reversed(rows[:start]):
        is_title = len(filled(above)) == 1 and any(is_word(cell) and " " in str(cell) for cell in above)
        if is_title or 0 < len(above) < min(3, cells) or any(is_word(_at(above, column)) for column in numeric):
            break
        if not sheet.delimiter and not filled(above):
            break
        start -= 1
    return None, start


def _numbers_are_names(sheet: Sheet, at: int, numeric: list[int]) -> bool:
    """Columns are also named by years, wavelengths, positions or codes, which are unlike the numbers below them."""
    first, *below = (row for row in sheet.head[at : at + _BODY_ROWS] if row)
    numeric = [column for column in numeric if is_number(_at(first, column))]
    cells = [as_typed(cell) if is_number(cell := _at(row, c)) else "0" for row in (first, *below) for c in numeric]
    numerals = tidied(arrow.from_strings(cells))
    values = np.fmin(to_floats(numerals, "."), to_floats(numerals, ",")).reshape(-1, len(numeric))
    own, rest = values[0], values[1:]
    if not below or len(own) < 2 or len(set(own)) < len(own) or not np.isfinite(values).all():
        return False
    steps = np.diff(values).round(9)
    rising = np.asarray((steps > 0).all(axis=1))
    even = rising & (steps == steps[:, :1]).all(axis=1)
    rises, is_even = (rows[0] and (len(own) < 3 or rows[1:].mean() < 0.5) for rows in (rising, even))
    is_whole = (own % 1 == 0).all()
    are_years = is_whole and (abs(own - 2000) <= 100).all() and (abs(rest - 2000) <= 200).mean() < 0.5
    are_positions = is_even and own[:2].tolist() == [0, 1]
    is_labelled = len(own) < len(first) and (not filled(first[:1]) or len(own) < len(numeric_columns(sheet.head)))
    lies_apart = len(rest) > 9 and (abs(own - np.median(rest, axis=0)) > 2 * np.ptp(rest, axis=0)).all()
    is_unlike = lies_apart or (is_whole and (rest % 1 == 0).mean() < (0.5 if are_positions else 0.2))
    if (is_even and len(own) > 5) or (rises and are_years) or (is_unlike and (are_positions or is_labelled)):
        return True
    if is_labelled and (are_positions or (rises and len(own) > 3)):
        return True
    is_rare = len(rest) > 9 and not (rest == own).all(axis=1).any()
    is_numbered = is_rare and (are_positions or (is_even and own[:3].tolist() == [1, 2, 3]))
    if (
        are_years
        or is_numbered
        or lies_apart
        or (len(own) > 2 and (is_unlike or are_positions))
        or (rises and len(own) > 7)
    ):
        row = sheet.first_line + at + 1
        raise DataError(
            f"Row {row} of {sheet.name} may be data, or may name the columns; say which with --header {row} or "
            "--header none."
        )
    return False


def _titles(rows: Sequence[Row], header: int, numeric: list[int]) -> tuple[list[str], int, int]:
    """The names, the columns of a named index, and where the data starts.

    A header may have a row of groups above it, and below it rows of units and, from pandas, the name of the index.
    """
    titles, index, start = _names(rows[header]), 0, header + 1
    groups = _names(rows[header - 1]) if header and len(rows[header - 1]) == len(titles) else []
    groups = groups if any(_at(groups, at) for at in numeric if at) else []
    if groups and len(set(filter(None, titles))) < len(filled(titles)):
        spread: Iterable[str] = accumulate(groups, lambda left, group: group or left)
        titles = [f"{group} {title}".strip() if title else "" for group, title in zip(spread, titles, strict=True)]
    titles = [title or str(_at(groups, at)) for at, title in enumerate(titles)]
    for row in map(_names, rows[start : start + 3]):
        words = [at for at in filled(row) if at not in numeric and _at(titles, at) and row[at][0] not in "([-"]
        if any(is_number(_at(row, at)) for at in numeric) or not row:
            break
        is_units = len(numeric) > 1 and 2 * sum(is_word(_at(row, at)) for at in numeric) > len(numeric) and not words
        is_stacked = len(set(groups)) < len(groups) or start > header + 1
        if not (is_units or (is_stacked and (not words or (groups and words == [0])))):
            break
        if not is_units:
            titles = [str(_at(row, at)) or title for at, title in enumerate(titles)]
            index = max(filled(row), default=-1) + 1
        start += 1
    return titles, index, start


def _has_row_name(row: Row) -> bool:
    return bool(row) and (as_typed(row[0]).isdecimal() or is_word(row[0]))


def _with_row_names(titles: list[str], below: Sequence[Row], sheet: Sheet) -> list[str]:
    """R writes no title over the rows' names."""
    if 2 * sum(len(row) > len(titles) and bool(filled(row[len(titles) :])) for row in below) <= len(below):
        return titles
    are_names = len({row[0] for row in below}) == len(below) and all(map(_has_row_name, below))
    may_be_split = sheet.delimiter == "," and all(str(cell).lstrip("-").isdecimal() for row in below for cell in row)
    if are_names and not may_be_split and all(len(row) == len(titles) + 1 for row in below):
        return ["", *titles]
    if any(is_number(cell) for row in below for cell in row[len(titles) :]):
        raise DataError(
            f"The header of {sheet.name} has {len(titles)} cells, but its rows have {len(below[0])}; add the missing "
            "names, or see --delimiter and --decimal."
        )
    return titles
