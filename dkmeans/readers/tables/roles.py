"""The choices that are ours to make about a table: which row is its header, and what each column is for."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal, NamedTuple

from dkmeans.errors import DataError, OptionError
from dkmeans.options.reading import ReadOptions, is_name
from dkmeans.readers.names import listing, pick, pick_all
from dkmeans.readers.tables.numerals import Cell, any_number, as_typed, is_missing

Row = Sequence[Cell]

_THINGS = (
    "account|article|asset|case|client|cust|customer|device|doc|document|employee|image|invoice|item|member|movie|"
    "order|patient|person|player|product|record|respondent|row|s|sample|serial|session|sl|sr|student|subject|"
    "transaction|user"
)
_ID_NAME = re.compile(
    rf"(.* )?(id|ids|uid|uuid|guid|identifier|key|sku)|id .*|({_THINGS}) ?(id|no|nr|num|number|code|index)"
    rf"|({_THINGS}) #|#|no|nr|row|idx|index|kunden ?(id|nr|nummer)"
)
_INDEX_NAME = re.compile(r"index level \d+|unnamed 0")
_DATE_NAME = re.compile(r"(.* )?(date|datum|timestamp|joined|created|updated|at|on)|date .*")
_WITH_UNIT = re.compile(r"\s*[-+]?[\d.,]+ ?([^\d\s.,/:-][^\d]{0,5})")


class Header(NamedTuple):
    row: int | None
    start: int
    """The first row that may hold data; both are counted from 0."""


class Column(NamedTuple):
    name: str
    kind: Literal["number", "vector", "text", "empty", "note"]
    """A note is a few cells beside the table, under no name."""
    sample: Sequence[Any]
    is_named: bool = True


@dataclass(frozen=True)
class Roles:
    """What each column of a table is used for."""

    features: list[str]
    ids: list[str]
    weights: str | None
    truth: str | None
    known_as: list[str]
    """The features under the names that the model gives them, if there is a model."""
    notes: list[str]
    warnings: list[str]
    is_named: bool
    judged: set[str] | None
    """The columns that had values to judge by, where the features are simply the numeric ones."""

    def check_later(self, numeric: Iterable[str], name: str) -> None:
        """Refuse a later file whose `numeric` columns would have been features, had the first file shown them."""
        for column in numeric:
            if self.judged and column not in self.judged and not _INDEX_NAME.fullmatch(_words(column)):
                raise DataError(
                    f"{name} has numbers in the column {column!r}, and the first file has none; "
                    "say with --columns whether it is a feature."
                )

    @property
    def reading(self) -> dict[str, Any]:
        return {"columns": self.known_as, "id": self.ids} | ({} if self.is_named else {"header": "none"})


def is_blank(cell: Cell) -> bool:
    return isinstance(cell, str) and not cell.strip()


def _at(row: Row, index: int) -> Cell:
    return row[index] if index < len(row) else ""


def _is_text(cell: Cell) -> bool:
    return not is_missing(cell) and any_number(cell) is None


def _filled(row: Row) -> int:
    return sum(not is_blank(cell) for cell in row)


def numeric_columns(rows: Sequence[Row]) -> list[int]:
    """Those that mostly hold numbers in the later rows, which are clear of any title and header."""
    filled = [row for row in rows[:400] if not all(map(is_blank, row))]
    body = filled[len(filled) // 2 :][:40]
    counts = Counter(index for row in body for index, cell in enumerate(row) if any_number(cell) is not None)
    return sorted(index for index, count in counts.items() if 2 * count >= max(counts.values()))


def find_header(rows: Sequence[Row], wanted: str | int | None, name: str) -> Header:
    """The header is the fullest row of text that stands over the numbers."""
    if wanted is not None and str(wanted).lower() != "none":
        if not str(wanted).isdecimal() or not 1 <= int(wanted) <= len(rows):
            raise OptionError(f"--header must be 'none' or a row of {name}, counted from 1, not {wanted!r}.")
        return Header(int(wanted) - 1, int(wanted))
    numeric = numeric_columns(rows)
    filled = [index for index, row in enumerate(rows[:200]) if not all(map(is_blank, row))]
    if not numeric or not filled:
        return Header(filled[0], filled[0] + 1) if filled and wanted is None else Header(None, 0)
    usual = _filled(rows[filled[len(filled) // 2]])
    run: list[int] = []
    data: list[int] = []
    for index in filled:
        cells = [_at(rows[index], column) for column in numeric]
        has_bare_index = numeric[0] == 0 and is_blank(cells[0])
        is_titles = 2 * sum(map(_is_text, cells)) > len(numeric) - has_bare_index
        if wanted is None and is_titles and index - 1 not in data:
            run, data = [*run, index] if index - 1 in run else [index], []
        elif any(any_number(cell) is not None for cell in cells) and 2 * _filled(rows[index]) > usual:
            data.append(index)
            if len(data) > (0 if run and _filled(rows[run[-1]]) >= usual else 4):
                break
    if run:
        row = max(run, key=lambda index: len({cell for cell in rows[index] if not is_blank(cell)}))
        below = rows[row + 1] if row + 1 in run else ()
        others = [str(cell).strip() for at, cell in enumerate(below) if at not in numeric and not is_blank(cell)]
        has_units = below and len(numeric) > 1 and all(cell[0] in "([-" for cell in others)
        return Header(row, row + 2 if has_units else row + 1)
    first = data[0] if data else filled[0]
    if wanted is None and _is_numeric_header(rows[first], rows[first + 1 : first + 40], numeric, name):
        return Header(first, first + 1)
    # A sparse row just above the data is data, if it holds a number.
    while first and any(any_number(_at(rows[first - 1], column)) is not None for column in numeric):
        first -= 1
    above = rows[first - 1] if first else ()
    if wanted is None and 2 * sum(_is_text(_at(above, column)) for column in numeric) == len(numeric):
        raise _unclear_header(name, first - 1, "names only half of the columns below it")
    return Header(None, first)


def _is_numeric_header(row: Row, below: Sequence[Row], numeric: Sequence[int], name: str) -> bool:
    """Columns are also named by years, by wavelengths or by their positions."""

    def numbers(cells: Row) -> list[float]:
        return [value for column in numeric if (value := any_number(_at(cells, column))) is not None]

    def rises_evenly(values: list[float]) -> bool:
        steps = {round(high - low, 9) for low, high in pairwise(values)}
        return len(steps) == 1 and min(steps) > 0

    own, later = numbers(row), [numbers(cells) for cells in below]
    rest = [value for values in later for value in values]
    if not rest or not rises_evenly(own):
        return len(own) > 3 and own == sorted(set(own)) and any(_is_text(_at(row, column)) for column in numeric)
    if len(own) > 2 and 2 * sum(map(rises_evenly, later)) > len(later):
        return False
    if all(1900 <= value <= 2100 and value.is_integer() for value in own):
        return 2 * sum(1800 <= value <= 2200 for value in rest) < len(rest)
    if len(own) > 5 or own[:2] != [0, 1]:
        return len(own) > 5
    if 2 * sum(value.is_integer() for value in rest) < len(rest) or is_blank(row[0]):
        return True
    if len(own) > 2:
        raise _unclear_header(name, 0, "may be data, or may number the columns")
    return False


def _unclear_header(name: str, row: int, why: str) -> DataError:
    return DataError(
        f"Row {row + 1} of {name} {why}; say which with --header {row + 1} or --header none. "
        "If its commas are decimal marks, give --delimiter ';'."
    )


def describe_columns(header: Row | None, rows: Sequence[Row]) -> list[Column]:
    """Each column's name and kind, from the first rows of data."""
    columns, seen = [], Counter[str]()
    for index in range(max(map(len, [header or (), *rows]))):
        title = " ".join(unicodedata.normalize("NFC", as_typed(_at(header or (), index))).split())
        name = title or f"column {index + 1}"
        seen[name] += 1
        cells = [cell for row in rows if not is_missing(cell := _at(row, index))]
        texts = [cell for cell in cells if any_number(cell) is None]
        # A few distinct words among varied numbers are stray text, however often they come.
        is_numeric = 2 * len(texts) <= len(cells) or len(set(texts)) <= min(3, len(set(cells)) // 3)
        kind: Any = "empty" if not cells else "number" if is_numeric else "text"
        if not title and (header is not None or kind != "number") and 2 * len(cells) < len(rows):
            kind = "note"
        columns.append(Column(name if seen[name] == 1 else f"{name} ({seen[name]})", kind, cells, bool(title)))
    return columns


def _words(name: str) -> str:
    return " ".join(re.findall(r"[^\W_]+|#", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).lower()


def _is_id(column: Column, is_first: bool) -> bool:
    """Its values are unique, give or take a repeated row, and it is named as an id or just counts the rows.

    A frame's saved index is one however it repeats, as it does once frames have been joined.
    """
    values, words = column.sample, _words(column.name)
    if column.kind in ("number", "text") and _INDEX_NAME.fullmatch(words):
        return True
    is_index = is_first and not column.is_named
    if column.kind not in ("number", "text") or (len(set(values)) < 0.9 * len(values) and not is_index):
        return False
    numbers = [any_number(cell) for cell in values] if column.kind == "number" else []
    if any(value is not None and not value.is_integer() for value in numbers):
        return False
    if is_index or _ID_NAME.fullmatch(words):
        return True
    counted = [value for value in numbers if value is not None]
    is_count = len(counted) > 3 and all(high - low == 1 for low, high in pairwise(counted))
    return is_count and (counted[0] in (0, 1) or len(counted) >= 100)


def choose_roles(columns: Sequence[Column], options: ReadOptions, name: str, is_named: bool = True) -> Roles:
    by_name = {column.name: column for column in columns}
    names = list(by_name)
    while names and by_name[names[-1]].kind == "note":  # They must not count as "last".
        names.pop()
    weights, truth = (
        pick(value, names, "column", name) if is_name(value) else None for value in (options.weights, options.truth)
    )
    ids = pick_all(options.id, names, "column", name)
    warnings: list[str] = []
    if options.columns is not None:
        features = pick_all(options.columns, names, "column", name)
    else:
        features = _like_the_model(names, options, name, is_named)
    taken = {*features, *ids, weights, truth}
    free = [column for column in columns if column.name not in taken]
    if options.id is None:
        learned = options.learned("id") or ()
        ids = [c.name for c in free if c.name in learned or _is_id(c, is_named and c is columns[0])]
        if not features and not any(c.kind in ("number", "vector") and c.name not in ids for c in free):
            ids = [chosen for chosen in ids if by_name[chosen].kind != "number" or by_name[chosen].is_named]
        free = [column for column in free if column.name not in ids]
    judged = None
    if not features:
        features = _default_features(free, name, bool(ids))
        taken.update(features)
        if by_name[features[0]].kind != "vector":
            judged = {c.name for c in columns if c.kind != "empty" or c.name in taken} | set(ids)
        warnings = [doubt for column in free if (doubt := _doubt(column, column.name in taken))]
    known_as = features
    if options.like and options.like.feature_names and not any(by_name[f].kind == "vector" for f in features):
        expected = list(options.like.feature_names)
        if len(expected) == len(features) and sorted(expected) != sorted(features):
            known_as = expected
            if list(map(_folded, expected)) != list(map(_folded, features)):
                warnings.append(f"The columns of {name} were matched to the model's features by position.")
    left = [column.name for column in free if column.name not in taken and column.kind != "note"]
    chosen: dict[str, Sequence[str | None]]
    chosen = {"Features": features, "Id": ids, "Weights": [weights], "Known classes": [truth], "Left out": left}
    notes = [f"{role}: {listing([str(m) for m in members])}." for role, members in chosen.items() if any(members)]
    return Roles(features, ids, weights, truth, known_as, notes, warnings, is_named, judged)


def _folded(name: str) -> str:
    return re.sub(r"[\s_]", "", name).casefold()


def _like_the_model(names: Sequence[str], options: ReadOptions, name: str, is_named: bool) -> list[str]:
    """The model's features in this table; none if one of the two has no names to go by."""
    wanted = options.learned("columns") or (options.like and options.like.feature_names) or ()
    if is_named == (options.learned("header") == "none"):
        return []
    known = {_folded(present): present for present in names} | {present: present for present in names}
    if lacking := [feature for feature in wanted if feature not in known and _folded(feature) not in known]:
        raise DataError(f"{name} lacks the model's columns {listing(lacking)}; it has {listing(names)}.")
    return [known.get(feature) or known[_folded(feature)] for feature in wanted]


def _default_features(free: Sequence[Column], name: str, has_id: bool) -> list[str]:
    vectors = [column.name for column in free if column.kind == "vector"]
    if len(vectors) > 1:
        raise OptionError(f"{name} has the list columns {listing(vectors)}; choose with --columns {vectors[0]}.")
    features = vectors or [column.name for column in free if column.kind == "number"]
    if not features:
        seen = [column.name for column in free if column.kind != "note"]
        raise DataError(
            f"{name} has no numeric column to cluster{' besides its id' if has_id else ''}"
            + (f", only {listing(seen, 6)}" if seen else "")
            + "; if it was misread, see --columns, --header and --delimiter."
        )
    return features


def _doubt(column: Column, is_feature: bool) -> str | None:
    """Why the user may have wanted the opposite for this column."""
    cells = [cell for cell in column.sample[:200] if isinstance(cell, str | float)]
    if is_feature:
        words = _words(column.name)
        is_date = _DATE_NAME.fullmatch(words) and all((any_number(cell) or 0) > 20_000 for cell in cells)
        if column.kind == "number" and (is_date or re.fullmatch(r"(.* )?id", words)):
            kind = "dates" if is_date else "ids"
            return f"The column {column.name!r} is a feature, but looks like {kind}; see --columns."
        return None
    units = {match and match[1] for match in (_WITH_UNIT.fullmatch(as_typed(cell)) for cell in cells)}
    if column.kind == "text" and len(units) == 1 and None not in units:
        return f"The column {column.name!r} was left out: its numbers carry text, as in {cells[0]!r}."
    if column.kind in ("text", "note") and any(any_number(cell) is not None for cell in cells):
        return f"The column {column.name!r} holds some numbers but was left out; see --columns."
    return None
