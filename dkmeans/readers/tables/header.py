"""Which of a sheet's first rows names the columns, and where the data starts."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from itertools import accumulate, takewhile
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkmeans.errors import DataError, OptionError
from dkmeans.options.reading import ReadOptions
from dkmeans.readers import arrow
from dkmeans.readers.columns.evidence import Column
from dkmeans.readers.tables.numerals import VECTOR, as_typed, is_number, is_word, tidied, to_floats
from dkmeans.readers.tables.sheets import SAMPLE_ROWS, TOP_ROWS, WIDEST, Body, Row, Sheet, cell_at, filled

_UNIT_ROWS = 3  # So many rows of units, or of further titles, may follow the header.
_LONG_ROWS = 10  # Fewer rows do not show which values are usual.
_DETAIL_ROWS = 4  # So many rows with numbers may be the details of an export, above the table.
_YEAR = re.compile(r"(19|20)\d\d(\.0)?")


class Header(NamedTuple):
    row: int | None
    start: int
    """The first row of data. Both count from 0."""
    titles: Sequence[str] = ()
    index_columns: int = 0
    """How many of the first columns the header shows to be a named index."""
    may_start_with_names: bool = False
    """Whether the first row of data, which has ids and no values, may as well be pandas' row of names for the ids."""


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
        return _stacked(sheet, first, [], known) if is_guess and not has_lists else Header(None, first)
    words, data = _words_over_data(rows, body, known) if is_guess else ([], _first_data(rows, body))
    if words:
        row = max(words, key=lambda at: len(set(_names(rows[at])) - {""}))
        are_groups = len({cell_at(rows[row], at) for at in body.numeric}) < len(body.numeric)
        if are_groups and data == row + 1 and _numbers_are_names(sheet, data, body):
            row = data
        return _stacked(sheet, row, body.numeric, known)
    if data is None:
        return Header(None, 0)
    if is_guess and options.learned("header") != "none" and _numbers_are_names(sheet, data, body):
        return _stacked(sheet, data, body.numeric, known)
    with_gaps = takewhile(lambda row: _may_be_data(row, body, sheet), reversed(rows[:data]))
    return Header(None, data - len(list(with_gaps)))


def _names(row: Row) -> list[str]:
    return [" ".join(unicodedata.normalize("NFC", as_typed(cell)).split()) for cell in row]


def made_distinct(titles: Iterable[str]) -> list[str]:
    """A name that is taken gets a number: `a`, `a (2)`, `a (3)`."""
    uses: dict[str, int] = {}
    for title in titles:
        name = title
        while name in uses:
            uses[title] += 1
            name = f"{title} ({uses[title]})"
        uses[name] = 1
    return list(uses)


def _is_data(row: Row, body: Body) -> bool:
    """Whether it is mostly filled, and has a number where the table has them."""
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
    # The rows may also have one cell more because they were split at a decimal comma, which `layout` then refuses.
    may_be_split = as_typed(cell_at(below, 0)).lstrip("-").isdecimal()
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


def _values(rows: Sequence[Row], columns: list[int]) -> NDArray[np.float64]:
    """Under whichever decimal mark gives less. A cell that holds no number counts as 0."""
    cells = [cell_at(row, at) for row in rows for at in columns]
    numerals = tidied(arrow.from_strings([as_typed(cell) if is_number(cell) else "0" for cell in cells]))
    return np.fmin(to_floats(numerals, "."), to_floats(numerals, ",")).reshape(-1, len(columns))


def _share_near_years(values: NDArray[np.float64]) -> float:
    return float((abs(values - 2000) <= 200).mean())


def _is_row_of_years(sheet: Sheet, at: int, numeric: list[int]) -> bool:
    """Whether this row, under the titles, gives the columns' years.

    It does if hardly a value below is near a year, and it lacks the id of the rows below. With one of those signs and
    some of the other, it is refused.
    """
    row, below = _names(sheet.head[at]), list(filter(filled, sheet.head[at + 1 : at + SAMPLE_ROWS]))
    row = ["" if cell.lower() in ("year", "years") else cell for cell in row]
    dated = [column for column in numeric if cell_at(row, column)]
    if min(len(dated), len(below)) < 2 or not all(_YEAR.fullmatch(row[column]) for column in dated):
        return False
    near = _share_near_years(_values(below, dated))
    id_columns = {0} | {*filled(below[-1])}.difference(numeric)
    lacks_id = not id_columns & {*filled(row)} and 2 * sum(bool(id_columns & {*filled(r)}) for r in below) > len(below)
    if lacks_id and near < 0.02:
        return True
    if (lacks_id and near < 0.5) or (near < 0.02 and (len(dated) > 2 or len(below) >= _LONG_ROWS)):
        raise DataError(
            f"Row {at + 1} of {sheet.name} may be data, or may give each column's year. Delete it if it gives years, "
            f"and otherwise say --header {at}."
        )
    return False


def _numbers_are_names(sheet: Sheet, row: int, body: Body) -> bool:
    """Columns are also named by years, wavelengths, positions or codes.

    A row with no sign of that is data. One with a sign is the header if something confirms it, and else is refused.
    """
    first, *below = filter(None, sheet.head[row : row + SAMPLE_ROWS])
    numeric = [at for at in body.numeric if is_number(cell_at(first, at))]
    values = _values([first, *below], numeric)
    # Over an index, the first cell is empty, or is the only one that is no number.
    has_corner = len(numeric) < len(first) and (not filled(first[:1]) or len(numeric) < len(body.numeric))
    groups = list(_spread(_names([cell_at(sheet.head[row - 1], at) if row else "" for at in numeric])))
    are_groups = any(map(is_word, groups)) and groups == sorted(groups, key=groups.index)  # Units lie in no runs.
    is_grouped = are_groups and len(set(zip(groups, values[0], strict=True))) == len(numeric)
    _, firsts, uses = np.unique(values[0], return_index=True, return_counts=True)
    is_pivot = is_grouped and (uses > 1).all()  # A pivot table has the same titles under each of its groups.
    if is_grouped:  # A title may come again in another group. Its first column stands for all.
        values = values[:, np.sort(firsts)]
    own, rest = values[0], values[1:]
    if not below or len(own) < 2 or len(set(own)) < len(own) or not np.isfinite(values).all():
        return False
    steps = np.diff(values).round(9)
    rising = np.asarray((steps > 0).all(axis=1))
    even = rising & (steps == steps[:, :1]).all(axis=1)
    # That the row rises from left to right, or does so in even steps, counts only if most other rows do not.
    rises, is_even = (holds[0] and (len(own) < 3 or holds[1:].mean() < 0.5) for holds in (rising, even))
    is_whole, is_long = (own % 1 == 0).all(), len(rest) >= _LONG_ROWS
    is_telling = len(own) > 2 or has_corner  # Two numbers rise, or are whole, by chance.
    never_recurs = is_long and not (rest == own).all(axis=1).any()

    are_years = is_whole and (abs(own - 2000) <= 100).all() and _share_near_years(rest) < 0.5
    count_from_0, count_from_1 = is_even and own[:2].tolist() == [0, 1], is_even and own[:3].tolist() == [1, 2, 3]
    are_positions = (count_from_0 and (is_telling or never_recurs)) or (count_from_1 and never_recurs)
    over_fractions = is_whole and (rest % 1 == 0).mean() < (0.5 if count_from_0 else 0.2 if is_telling else 0)
    lie_apart = is_long and (abs(own - np.median(rest, axis=0)) > 2 * np.ptp(rest, axis=0)).all()
    are_series = rises and len(own) > (3 if has_corner else 7)  # Such as wavelengths.
    if is_even and len(own) > 5:
        return True
    has_sign = are_years or are_positions or over_fractions or lie_apart or are_series
    if not (has_sign or is_pivot):
        return False
    is_confirmed = has_corner or is_pivot or (are_years and rises) or (count_from_0 and (over_fractions or lie_apart))
    if has_sign and is_confirmed:
        return True
    raise DataError(
        f"Row {row + 1} of {sheet.name} may be data, or may name the columns; say which with --header {row + 1} or "
        f"--header {row if is_pivot else 'none'}."
    )


def _stacked(sheet: Sheet, header: int, numeric: list[int], known: Collection[str]) -> Header:
    """A header may have a row of groups above it, and below it units, years and, from pandas, the index's names."""
    rows, start = sheet.head, header + 1
    own = _names(rows[header])
    groups = _names(rows[header - 1]) if header and len(rows[header - 1]) == len(own) else []
    groups = groups if any(cell_at(groups, at) for at in numeric if at) else []
    titles = _with_groups(own, groups)
    if not set(known) <= set(titles) and set(known) <= set(made_distinct(own)):  # A model has `max` and `max (2)`.
        titles = own
    end = min(len(rows), start + _UNIT_ROWS)
    while start < end and (_is_units(rows[start:], titles, numeric) or _is_row_of_years(sheet, start, numeric)):
        start += 1
    has_levels = len(set(groups)) < len(groups) or start > header + 1
    if not all(own) and all(lowest := _names(rows[start - 1])):  # A lower row of titles has filled the corner.
        own = lowest
    verdict = _index_names_or_data(rows[start:], own, groups, numeric) if has_levels else "data"
    if verdict == "data":
        return Header(header, start, titles)
    names = _names(rows[start])
    index_columns = max(filled(names), default=-1) + 1
    if verdict == "either":
        return Header(header, start, titles, index_columns, may_start_with_names=True)
    titles = [str(cell_at(names, at)) or title for at, title in enumerate(titles)]
    return Header(header, start + 1, titles, index_columns)


def _repeat(titles: Sequence[str]) -> bool:
    return len(set(filter(None, titles))) < len(filled(titles))


def _spread(groups: list[str]) -> Iterable[str]:
    """Each group's name also over the empty cells to its right, as over merged cells."""
    return accumulate(groups, lambda left, group: group or left)


def _with_groups(titles: list[str], groups: list[str]) -> list[str]:
    """Titles that repeat get their group's name before them, and a column with no title takes the cell above."""
    if groups and _repeat(titles):
        spread = _spread(groups)
        titles = [f"{group} {title}".strip() if title else "" for group, title in zip(spread, titles, strict=True)]
    return [title or str(cell_at(groups, at)) for at, title in enumerate(titles)]


def _cells_below(rows: Sequence[Row], at: int) -> list[str]:
    return list(filter(None, _names([cell_at(row, at) for row in rows[1 : 1 + SAMPLE_ROWS]])))


def _is_like_the_data(rows: Sequence[Row]) -> bool:
    """Whether the first row has a word that comes again below it, or a code like those there, as c1 is like c25."""

    def form(text: str) -> str:
        return re.sub(r"\d+", "0", re.sub(r"[^\W\d]+", "a", text) if re.search(r"\d", text) else text)

    cells = _names(rows[0][:WIDEST])
    words = [at for at, cell in enumerate(cells) if is_word(cell)]
    return any(form(cells[at]) in map(form, _cells_below(rows, at)) for at in words)


def _is_units(rows: Sequence[Row], titles: Sequence[str], numeric: list[int]) -> bool:
    """Whether the first row has words over most columns of numbers, and at most brackets or dashes over the others."""
    row = _names(rows[0])
    units = [str(cell_at(row, at)) for at in numeric]
    if any(map(is_number, units)) or not 2 * sum(map(is_word, units)) > len(units) > 1:
        return False
    # Over a column with no title, pandas may say what further titles are. Beside mere dashes, a word is an id.
    are_dashes = not "".join(units).strip("-")
    others = [row[at] for at in set(filled(row)).difference(numeric) if cell_at(titles, at) or are_dashes]
    return all(cell[0] in "([-" for cell in others) and not _is_like_the_data(rows)


def _index_names_or_data(
    rows: Sequence[Row], titles: Sequence[str], groups: Sequence[str], numeric: list[int]
) -> Literal["names", "either", "data"]:
    """Below several rows of titles, pandas gives the names of its index a row of their own. Is the first row that?

    A row of data with an id and no values looks much the same. So it takes two signs, out of three: the header is
    as pandas writes it; the word is not written as the ids are; and it is out of their order, which `groupby` sorts.
    """
    if len(rows) < 2 or not rows[0]:
        return "data"
    row, first = _names(rows[0]), min(filled(titles) + filled(rows[1]) + numeric)
    corner, used = str(cell_at(titles, first)), filled(row)
    if not used:  # In a workbook pandas leaves it empty if the index has no name.
        return "data" if corner and first in numeric else "names"
    is_over_values = used[-1] > numeric[-1] or any(cell_at(titles, at) for at in used if at != first)
    if is_over_values or not all(is_word(row[at]) for at in used) or _is_like_the_data(rows):
        return "data"
    cell, ids = row[used[0]], _cells_below(rows, used[0])
    is_unlike_ids = _style(cell) not in map(_style, ids)
    is_out_of_order = len(ids) >= _LONG_ROWS and all(map(is_word, ids)) and ids == sorted(ids) and cell > ids[0]
    is_as_pandas_writes = True
    if corner:  # It is the title of the ids, or else pandas' word for what the titles are, such as "year".
        is_id_title = Column(corner).marked_as or corner.lower().endswith("name") or titles.count(corner) > 1
        is_as_pandas_writes = (_repeat(titles) or is_number(titles[-1])) and not is_id_title
        is_unlike_ids &= (cell.islower() or not any(map(is_word, ids))) and not cell_at(groups, first)
        is_out_of_order &= not is_id_title
    signs = is_as_pandas_writes + is_unlike_ids + is_out_of_order
    return "names" if signs > 1 else "either" if signs else "data"


def _style(text: str) -> tuple[bool, bool]:
    return text.islower(), any(map(str.isdigit, text))


def has_row_name(row: Row) -> bool:
    """Whether it begins as R's rows do: with a whole number or a word."""
    return bool(row) and (as_typed(row[0]).isdecimal() or is_word(row[0]))
