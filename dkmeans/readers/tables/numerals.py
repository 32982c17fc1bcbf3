"""Numbers as people and spreadsheets write them. The patterns serve both Python's `re` and Arrow."""

import re
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from dkmeans.readers import arrow
from dkmeans.readers.columns.evidence import MISSING

Cell: TypeAlias = str | float
"""A workbook's numbers arrive as numbers."""

_MONEY = r"(?:[A-Z]{0,2}\$|[€£¥₹₩₽₺])"
_INFINITY = r"[-+]?(?i:inf|infinity)"


def _pattern(mark: str, other: str) -> str:
    # Groups of three, or of two and then three as in India.
    whole = rf"\d+|[1-9]\d{{0,2}}(?:[{other}' ]\d{{3}})+|[1-9]\d?(?:{other}\d\d)+{other}\d{{3}}"
    digits = rf"(?:(?:{whole})(?:{mark}\d*)?|{mark}\d+)(?:[eE][-+]?\d+)?"
    amount = rf"{_MONEY}? *{digits} ?(?:{_MONEY}|%)?"
    zero = rf"{_MONEY} *-|- *{_MONEY}"  # As the accounting format shows it.
    return rf"^(?:[-+]? ?{amount}|{amount}-|{_MONEY} *-{digits}|{_MONEY}? *\({amount}\)|{zero}|{_INFINITY})$"


WRITTEN_WITH = {".": _pattern(r"\.", ","), ",": _pattern(",", r"\.")}
"""A number, for each decimal mark."""
_NUMBER = re.compile("|".join(WRITTEN_WITH.values()))
_PLAIN = {mark: rf"^(?:-?\d+(?:[{mark}]\d*)?(?:[eE][-+]?\d+)?|{_INFINITY})$" for mark in ".,"}
_ELEMENT = r"(?:[-+]?[.\d][-+.\deE]*|(?i:nan|null))"
_FRACTION = r"-?\d+\.\d+(?:[eE][-+]?\d+)?"
VECTOR = re.compile(rf"[\[{{]\s*{_ELEMENT}(?:[,\s]+{_ELEMENT})+\s*[\]}}]|\(?{_FRACTION}(?:[,\s]+{_FRACTION}){{2,}}\)?")
"""A list of numbers as JSON, NumPy or PostgreSQL prints it. Without brackets, a mere pair is more likely a place."""


def is_number(cell: Cell) -> bool:
    """With either decimal mark."""
    return not isinstance(cell, str) or bool(_NUMBER.match(" ".join(cell.replace("\N{MINUS SIGN}", "-").split())))


def is_word(cell: Cell) -> bool:
    return str(cell).strip() not in MISSING and not is_number(cell)


def as_typed(cell: Cell) -> str:
    return cell if isinstance(cell, str) else str(int(cell)) if cell.is_integer() and abs(cell) < 1e18 else repr(cell)


def flags(array: pa.Array) -> NDArray[np.bool_]:
    return arrow.to_numbers(array).astype(bool)


def as_mask(chosen: NDArray[np.bool_]) -> pa.Array:
    return arrow.from_numbers(chosen.ravel().view(np.uint8)).cast(pa.bool_())


def tidied(cells: pa.Array) -> pa.Array:
    """Without padding, and with typographic and full-width signs made plain."""
    if pc.all(pc.string_is_ascii(cells)).as_py() is False:
        cells = pc.utf8_normalize(cells, "NFKC")
        cells = pc.replace_substring(pc.replace_substring(cells, "\N{MINUS SIGN}", "-"), "\u2019", "'")
    return pc.ascii_trim_whitespace(cells)


def numeric(cells: pa.Array) -> pa.Array:
    """Which of the `tidied` cells are numbers, with either decimal mark."""
    return pc.match_substring_regex(cells, _NUMBER.pattern)


def to_floats(numerals: pa.Array, mark: str) -> NDArray[np.float64]:
    """The values of `numeric` cells; NaN for those that need the other mark."""
    values, is_plain = np.full(len(numerals), np.nan), pc.match_substring_regex(numerals, _PLAIN[mark])
    values[flags(is_plain)] = arrow.to_numbers(pc.replace_substring(numerals.filter(is_plain), ",", "."))
    if is_plain.false_count:
        is_formatted = pc.and_not(pc.match_substring_regex(numerals, WRITTEN_WITH[mark]), is_plain)
        cells = numerals.filter(is_formatted)
        digits = pc.replace_substring_regex(cells, rf"^[^\d{mark}]+|[^\d{mark}]+$|[^\d{mark}eE+-]", "")
        amounts = arrow.to_numbers(pc.replace_substring(pc.ascii_lpad(digits, 1, "0"), ",", "."))
        signs = np.where(flags(pc.match_substring_regex(cells, r"^\D*[-(].*\d|\d.*-$")), -1, 1)
        values[flags(is_formatted)] = signs * amounts / np.where(flags(pc.match_substring(cells, "%")), 100, 1)
    return values


def vector_width(text: str) -> int:
    """How many numbers a list has; 0 for any other text."""
    return len(re.findall(r"[^\s,\[\]{}]+", text)) if VECTOR.fullmatch(text.strip()) else 0


def to_vectors(texts: pa.Array, width: int) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """The values of lists that are written as text, and which cells are lists of `width` numbers. Others give NaN."""
    lists = pc.ascii_split_whitespace(pc.ascii_trim(pc.replace_substring(texts, ",", " "), "[]{}() \r\n"))
    elements = lists.flatten()
    is_numeral, owners = numeric(elements), arrow.to_numbers(pc.list_parent_indices(lists))
    values = np.full(len(elements), np.nan)
    values[flags(is_numeral)] = to_floats(elements.filter(is_numeral), ".")
    is_list = np.bincount(owners, minlength=len(texts)) == width
    is_list[owners[~flags(is_numeral) & ~flags(pc.match_substring_regex(elements, "^(?i:nan|null)$"))]] = False
    vectors = np.full((len(texts), width), np.nan)
    vectors[is_list] = values[is_list[owners]].reshape(-1, width)
    return vectors, is_list


class DecimalMark:
    """What a file's numerals show of its decimal mark."""

    def __init__(self) -> None:
        self.votes = {".": 0, ",": 0}
        self.ambiguous: str | None = None
        """A numeral, such as 1,234, that reads both ways."""

    def add(self, numerals: pa.Array) -> None:
        numerals = numerals.filter(pc.match_substring_regex(numerals, "[.,]"))
        point, comma = (flags(pc.match_substring_regex(numerals, WRITTEN_WITH[mark])) for mark in ".,")
        self.votes["."] += int((point & ~comma).sum())
        self.votes[","] += int((comma & ~point).sum())
        if not self.ambiguous and (point & comma).any():
            self.ambiguous = numerals[int((point & comma).argmax())].as_py()

    @property
    def proven(self) -> str | None:
        return max(self.votes, key=lambda mark: self.votes[mark]) if any(self.votes.values()) else None
