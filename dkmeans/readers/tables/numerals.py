"""Numbers as people and spreadsheets write them.

A few cells are examined one by one in Python, and all the others in arrays by Arrow. Both go by the patterns here.
"""

import re
import string
import unicodedata
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from dkmeans.readers import arrow
from dkmeans.readers.columns.evidence import MISSING

Cell: TypeAlias = str | float
"""A workbook's numbers arrive as numbers."""

_FEW_BYTES = 512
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
_NUMBER = re.compile("|".join(WRITTEN_WITH.values()), re.ASCII)
NAN = re.compile(r"^[-+]?(?i:nan)(?:\(\w*\))?$", re.ASCII)
"""Every spelling that C prints and that Arrow's parser takes, such as `-nan(ind)`. Each is a missing value."""
_PLAIN_SIGNS = {"\N{MINUS SIGN}": "-", "\N{RIGHT SINGLE QUOTATION MARK}": "'"}
_PLAIN = {mark: rf"^(?:-?\d+(?:[{mark}]\d*)?(?:[eE][-+]?\d+)?|{_INFINITY})$" for mark in ".,"}
_ELEMENT = r"(?:[-+]?[.\d][-+.\deE]*|(?i:nan|null))"
_FRACTION = r"-?\d+\.\d+(?:[eE][-+]?\d+)?"
VECTOR = re.compile(rf"[\[{{]\s*{_ELEMENT}(?:[,\s]+{_ELEMENT})+\s*[\]}}]|\(?{_FRACTION}(?:[,\s]+{_FRACTION}){{2,}}\)?")
"""A list of numbers as JSON, NumPy or PostgreSQL prints it. Without brackets, a mere pair is more likely a place."""


def _tidy(text: str) -> str:
    """One cell as `tidied` gives it."""
    if not text.isascii() and "No" not in map(unicodedata.category, text):
        text = unicodedata.normalize("NFKC", text).translate(str.maketrans(_PLAIN_SIGNS))
    return text.strip(string.whitespace)


def is_number(cell: Cell) -> bool:
    """With either decimal mark."""
    return not isinstance(cell, str) or bool(_NUMBER.match(_tidy(cell)))


def is_word(cell: Cell) -> bool:
    """Whether it is neither a number nor a missing value."""
    text = _tidy(str(cell))
    return not (text in MISSING or NAN.match(text) or is_number(cell))


def as_typed(cell: Cell) -> str:
    """A cell as text. A workbook's whole numbers get no decimal point."""
    return cell if isinstance(cell, str) else str(int(cell)) if cell.is_integer() and abs(cell) < 1e18 else repr(cell)


def flags(array: pa.Array) -> NDArray[np.bool_]:
    return arrow.to_numbers(array).astype(bool)


def as_mask(chosen: NDArray[np.bool_]) -> pa.Array:
    return arrow.from_numbers(chosen.ravel().view(np.uint8)).cast(pa.bool_())


def matching(cells: pa.Array, pattern: str) -> pa.Array:
    """Which cells have a match. Arrow compiles a pattern at each call, which takes longer than a few cells do."""
    if cells.nbytes > _FEW_BYTES:
        return pc.match_substring_regex(cells, pattern)
    search = re.compile(pattern, re.ASCII).search
    return as_mask(np.array([bool(search(cell)) for cell in cells.to_pylist()], bool))


def tidied(cells: pa.Array) -> pa.Array:
    """Without padding, and with typographic and full-width signs made plain."""
    if pc.all(pc.string_is_ascii(cells)).as_py() is False:
        plain = pc.utf8_normalize(cells, "NFKC")
        for sign, plain_sign in _PLAIN_SIGNS.items():
            plain = pc.replace_substring(plain, sign, plain_sign)
        # A power or a footnote's mark is left alone, or 10² would become 102.
        cells = pc.if_else(pc.match_substring_regex(cells, r"\p{No}"), cells, plain)
    return pc.ascii_trim_whitespace(cells)


def numeric(cells: pa.Array) -> pa.Array:
    """Which of the `tidied` cells are numbers, with either decimal mark."""
    return matching(cells, _NUMBER.pattern)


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
