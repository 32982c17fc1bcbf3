"""Numbers as people and spreadsheets write them."""

import math
import re
import unicodedata
from collections.abc import Iterable
from typing import TypeAlias

Cell: TypeAlias = str | float
"""A workbook's numbers arrive as numbers."""

MISSING = frozenset({"", "?", "NA", "N/A", "n/a", "N/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "None", "\\N"})

_MONEY = r"(?:[A-Z]{0,2}\$|[€£¥₹₩₽₺])"
_FORMATTED = re.compile(
    rf"(?P<open>\()?(?P<sign>[-+])? ?{_MONEY}? ?(?P<inner>-)?(?P<digits>[\d.,' ]*\d[.,]?)(?P<power>[eE][-+]?\d+)?"
    rf" ?(?:{_MONEY}|(?P<percent>%))? ?(?P<after>-)?(?(open)\))"
)
# Groups of three, or of two and then three as in India.
_DIGITS = {
    mark: re.compile(rf"(\d*|[1-9]\d{{0,2}}([{other}' ])(\d{{3}}\2)*\d{{3}}|[1-9]\d?(,\d\d)+,\d{{3}})([{mark}]\d*)?")
    for mark, other in (".,", ",.")
}


def is_missing(cell: Cell) -> bool:
    return isinstance(cell, str) and cell.strip() in MISSING


def plain_number(text: str, decimal: str) -> float | None:
    """The number, if it is written as programs write them."""
    if "_" in text or (decimal == "," and "." in text):
        return None
    try:
        return float(text.replace(",", ".") if decimal == "," else text)
    except ValueError:
        return None


def number(cell: Cell, decimal: str) -> float | None:
    """A cell's number with this decimal mark: NaN if it is missing, None if it is text."""
    if not isinstance(cell, str):
        return cell
    if (value := plain_number(cell, decimal)) is not None:
        return value
    if is_missing(cell):
        return math.nan
    text = unicodedata.normalize("NFKC", cell).strip().replace("\N{MINUS SIGN}", "-").replace("\u2019", "'")
    parts = _FORMATTED.fullmatch(text) if len(text) < 64 else None
    if not parts or not _DIGITS[decimal].fullmatch(parts["digits"]) or parts["digits"].count(decimal) > 1:
        return None
    minuses = sum(map(bool, (parts["open"], parts["sign"] == "-", parts["inner"], parts["after"])))
    digits = re.sub(rf"[^\d{decimal}]", "", parts["digits"]).replace(",", ".")
    value = float(digits + (parts["power"] or "")) / (100 if parts["percent"] else 1)
    return None if minuses > 1 else -value if minuses else value


def any_number(cell: Cell) -> float | None:
    """A cell's number with either decimal mark; None if it is text or missing."""
    value = number(cell, ".")
    value = number(cell, ",") if value is None else value
    return None if value is None or math.isnan(value) else value


def decimal_mark(cells: Iterable[Cell]) -> tuple[str | None, str | None]:
    """The mark that more of the cells need, if any needs one; and a cell, such as 1,234, that reads both ways."""
    votes, ambiguous = {".": 0, ",": 0}, None
    for cell in cells:
        if isinstance(cell, str) and ("." in cell or "," in cell):
            fitting = [mark for mark in votes if number(cell, mark) is not None]
            if len(fitting) == 1:
                votes[fitting[0]] += 1
                if votes[fitting[0]] > 200:
                    break
            elif fitting:
                ambiguous = ambiguous or cell
    return max(votes, key=lambda mark: votes[mark]) if any(votes.values()) else None, ambiguous


def as_typed(cell: Cell) -> str:
    return cell if isinstance(cell, str) else str(int(cell)) if cell.is_integer() and abs(cell) < 1e18 else repr(cell)
