"""Which of a sheet's first rows names the columns, and where the data starts."""

import unicodedata
from collections.abc import Collection, Iterable, Sequence
from itertools import accumulate, takewhile
from typing import NamedTuple

import numpy as np

from dkmeans.errors import DataError, OptionError
from dkmeans.options.reading import ReadOptions
from dkmeans.readers import arrow
from dkmeans.readers.tables.numerals import VECTOR, as_typed, is_number, is_word, tidied, to_floats
from dkmeans.readers.tables.sheets import SAMPLE_ROWS, TOP_ROWS, WIDEST, Body, Row, Sheet, cell_at, filled

_DETAIL_ROWS = 4  # So many rows with numbers may be the details of an export, above the table.


class Header(NamedTuple):
    row: int | None
    start: int
    """The first row of data. Both count from 0."""
    titles: Sequence[str] = ()
    index_columns: int = 0
    """How many of the first columns the header shows to be a named index."""


def find_header(sheet: Sheet, body: Body, options: ReadOptions, known: Collection[str]) -> Header:
    """`known` are the names of the features in a model or in an earlier file."""
    rows, is_guess = sheet.head, options.header is None
    if not is_guess and str(options.header).lower() != "none":
        given = int(str(options.header)) if str(options.header).isdecimal() else 0
        if not 0 < given <= len(rows):
            raise OptionError(f"--header must be 'none' or a row of {sheet.name} from 1 on, not {options.header!r}.")
        return Header(given - 1, given, _names(rows[given - 1]))
    if not body.numeric:  # Then nothing tells a header from the data, but for lists of numbers.
        first = next(at for at, row in enumerate(rows) if filled(row))
        has_lists = any(VECTOR.fullmatch(str(cell).strip()) for cell in rows[first][:WIDEST])
        return _stacked(rows, first, []) if is_guess and not has_lists else Header(None, first)
    words, data = _words_over_data(rows, body, known) if is_guess else ([], _first_data(rows, body))
    if words:
        row = max(words, key=lambda at: len(set(_names(rows[at])) - {""}))
        are_groups = len({cell_at(rows[row], at) for at in body.numeric}) < len(body.numeric)
        if are_groups and data == row + 1 and _numbers_are_names(sheet, data, body):
            row = data
        return _stacked(rows, row, body.numeric)
    if data is None:
        return Header(None, 0)
    if is_guess and options.learned("header") != "none" and _numbers_are_names(sheet, data, body):
        return _stacked(rows, data, body.numeric)
    with_gaps = takewhile(lambda row: _may_be_data(row, body, sheet), reversed(rows[:data]))
    return Header(None, data - len(list(with_gaps)))


def _names(row: Row) -> list[str]:
    return [" ".join(unicodedata.normalize("NFC", as_typed(cell)).split()) for cell in row]


def _is_data(row: Row, body: Body) -> bool:
    is_full = 2 * len(filled(row)) > body.filled and len(row) >= min(3, body.cells)
    return is_full and any(is_number(cell_at(row, at)) for at in body.numeric)


def _first_data(rows: Sequence[Row], body: Body) -> int | None:
    return next((at for at, row in enumerate(rows[:TOP_ROWS]) if _is_data(row, body)), None)


def _may_be_data(row: Row, body: Body, sheet: Sheet) -> bool:
    """Rows with missing values belong to the data, unlike a title or a line of counts."""
    if not filled(row):
        return bool(sheet.delimiter) and not 0 < len(row) < min(3, body.cells)
    is_title = len(filled(row)) == 1 and any(is_word(cell) and " " in str(cell) for cell in row)
    has_words = any(is_word(cell_at(row, at)) for at in body.numeric)
    return len(row) >= min(3, body.cells) and not is_title and not has_words


def _may_be_header(row: Row, below: Row, body: Body) -> bool:
    """Whether it has words over most columns of numbers, or is all words and lacks the cell over R's row names."""
    has_blank_corner = body.numeric[0] == 0 and not filled(row[:1])
    if 2 * sum(is_word(cell_at(row, at)) for at in body.numeric) > len(body.numeric) - has_blank_corner:
        return True
    may_be_split = as_typed(cell_at(below, 0)).lstrip("-").isdecimal()  # At a decimal comma, which is then refused.
    return len(row) == body.cells - 1 and all(map(is_word, row[:WIDEST])) and (may_be_split or has_row_name(below))


def _words_over_data(rows: Sequence[Row], body: Body, known: Collection[str]) -> tuple[list[int], int | None]:
    """The run of rows that may be the header, and the first row of data below it."""
    words: list[int] = []
    data: list[int] = []
    for at, row in ((at, row) for at, row in enumerate(rows[:TOP_ROWS]) if filled(row[:WIDEST])):
        if known and set(known) <= set(_names(row)):
            return [at], None
        if _may_be_header(row, rows[min(at + 1, len(rows) - 1)], body) and at - 1 not in data:
            words, data = [*words, at] if at - 1 in words else [at], []
        elif _is_data(row, body):
            data.append(at)
            if len(data) > _DETAIL_ROWS or (words and len(filled(rows[words[-1]])) >= body.filled):
                break
    return words, min(data, default=None)


def _numbers_are_names(sheet: Sheet, row: int, body: Body) -> bool:
    """Columns are also named by years, wavelengths, positions or codes.

    A row with no sign of that is data. One with a sign is the header if something confirms it, and else is refused.
    """
    first, *below = filter(None, sheet.head[row : row + SAMPLE_ROWS])
    numeric = [at for at in body.numeric if is_number(cell_at(first, at))]
    cells = [cell_at(each, at) for each in (first, *below) for at in numeric]
    numerals = tidied(arrow.from_strings([as_typed(cell) if is_number(cell) else "0" for cell in cells]))
    values = np.fmin(to_floats(numerals, "."), to_floats(numerals, ",")).reshape(-1, len(numeric))
    own, rest = values[0], values[1:]
    if not below or len(own) < 2 or len(set(own)) < len(own) or not np.isfinite(values).all():
        return False
    steps = np.diff(values).round(9)
    rising = np.asarray((steps > 0).all(axis=1))
    even = rising & (steps == steps[:, :1]).all(axis=1)
    rises, is_even = (rows[0] and (len(own) < 3 or rows[1:].mean() < 0.5) for rows in (rising, even))
    has_corner = len(own) < len(first) and (not filled(first[:1]) or len(own) < len(body.numeric))
    are_positions = is_even and own[:2].tolist() == [0, 1]
    is_whole, is_long = (own % 1 == 0).all(), len(rest) > 9
    is_telling = len(own) > 2 or has_corner  # Two numbers rise, or are whole, by chance.
    is_rare = is_long and not (rest == own).all(axis=1).any()

    are_years = is_whole and (abs(own - 2000) <= 100).all() and (abs(rest - 2000) <= 200).mean() < 0.5
    are_ordinals = (are_positions and (is_telling or is_rare)) or (
        is_even and is_rare and own[:3].tolist() == [1, 2, 3]
    )
    are_unlike = is_whole and (rest % 1 == 0).mean() < (0.5 if are_positions else 0.2 if is_telling else 0)
    lie_apart = is_long and (abs(own - np.median(rest, axis=0)) > 2 * np.ptp(rest, axis=0)).all()
    are_series = rises and len(own) > (3 if has_corner else 7)
    if is_even and len(own) > 5:
        return True
    if not (are_years or are_ordinals or are_unlike or lie_apart or are_series):
        return False
    if has_corner or (are_years and rises) or (are_positions and (are_unlike or lie_apart)):
        return True
    raise DataError(
        f"Row {row + 1} of {sheet.name} may be data, or may name the columns; say which with --header {row + 1} or "
        "--header none."
    )


def _stacked(rows: Sequence[Row], header: int, numeric: list[int]) -> Header:
    """A header may have a row of groups above it, and below it rows of units and, from pandas, the index's name."""
    titles, index, start = _names(rows[header]), 0, header + 1
    groups = _names(rows[header - 1]) if header and len(rows[header - 1]) == len(titles) else []
    if not any(cell_at(groups, at) for at in numeric if at):
        groups = []
    elif len(set(filter(None, titles))) < len(filled(titles)):  # The titles repeat, so they need their groups.
        spread: Iterable[str] = accumulate(groups, lambda left, group: group or left)
        titles = [f"{group} {title}".strip() if title else "" for group, title in zip(spread, titles, strict=True)]
    titles = [title or str(cell_at(groups, at)) for at, title in enumerate(titles)]
    for row in rows[start : start + 3]:
        if not row or any(is_number(cell_at(row, at)) for at in numeric):
            break
        row = _names(row)
        words = [at for at in filled(row) if at not in numeric and cell_at(titles, at) and row[at][0] not in "([-"]
        is_units = not words and 2 * sum(is_word(cell_at(row, at)) for at in numeric) > len(numeric) > 1
        is_stacked = len(set(groups)) < len(groups) or start > header + 1
        if not is_units:
            if not is_stacked or (words and not (groups and words == [0])):
                break
            titles = [str(cell_at(row, at)) or title for at, title in enumerate(titles)]
            index = max(filled(row), default=-1) + 1
        start += 1
    return Header(header, start, titles, index)


def has_row_name(row: Row) -> bool:
    return bool(row) and (as_typed(row[0]).isdecimal() or is_word(row[0]))
