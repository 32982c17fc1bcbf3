"""What a column's name and values show about it, gathered batch by batch in bounded memory.

Nothing here depends on where batches or files end, so a table gives the same evidence in any format.
"""

import math
import re
from collections.abc import Sequence
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from dkmeans.readers import arrow
from dkmeans.readers.columns.distinct import HEAD_VALUES, NAME_BYTES, Distinct

Kind = Literal["number", "vector", "text", "other", "empty"]

MISSING = frozenset(
    {"", ".", "..", "...", "?", "NULL", "null", "None", "\\N"}
    | {"NA", "N/A", "n/a", "N/a", "n.a.", "<NA>", "#N/A", "#NA", "#NV"}
    | {"NaN", "nan", "NAN", "-nan", "-NaN"}
)
"""Text that stands for no value."""
FEW_VALUES = 20
"""Fewer whole numbers than these may well rise, or all differ, by chance."""
_COUNTED_SHARE = 0.9  # A count of the rows may have lost so many, but no more, to deleted rows.
_MISSING = arrow.from_strings(list(MISSING)).cast(pa.large_string())
_LONGEST_MISSING = max(map(len, MISSING))

_WORD, _CAPITAL = re.compile(r"[^\W_]+|#"), re.compile(r"(?<=[a-z])(?=[A-Z])")
_THINGS = (
    "account|article|asset|case|client|cust|customer|device|doc|document|employee|image|invoice|item|kunden|member|"
    "movie|order|passenger|patient|person|player|product|record|respondent|row|s|sample|serial|session|sl|sr|student|"
    "subject|transaction|user"
)
_NAMES = {
    "index": re.compile(r"index level \d+|unnamed 0( \d+)?|null dask index"),
    "id": re.compile(
        rf"(.* )?(id|ids|uid|uuid|guid|identifier|sku)|id .*|({_THINGS}) ?(id|no|nr|num|number|nummer|code|key|#)"
    ),
    "position": re.compile(rf"(({_THINGS}) ?)?(idx|index)"),
    # These also name features: a song's key, nitric oxide, a pixel's row.
    "key": re.compile(
        r"(.* )?key|#|no|nr|row|level 0|code|account|client|customer|employee|member|patient|student|user"
    ),
}
_ROW_NAMES_OF_R = re.compile(r"X(\.\d+)?|\.\.\.\d+|")
"""What R calls a column that had no name, such as saved row names. `X` is also a coordinate."""


class Column:
    """One column. `declared` is what its file says that it is; one that is not `is_named` has a made-up name."""

    def __init__(self, name: str, declared: Literal["index", "partition"] | None = None, is_named: bool = True) -> None:
        self.name, self.is_named = name, is_named
        words = words_of(name)
        by_name = next((mark for mark, names in _NAMES.items() if names.fullmatch(words)), None)
        self.marked_as: str | None = declared or by_name
        """What its file or its name says that it is: "partition", or one of the keys of `_NAMES`."""
        self.may_be_row_names = bool(_ROW_NAMES_OF_R.fullmatch(name))
        self.kind: Kind = "empty"
        self.rows = self.count = 0
        """How many rows were examined, and how many of them had a value."""
        self.examples: tuple[str, ...] = ()
        self.low, self.high = math.inf, -math.inf
        """Of the first `FEW_VALUES` numbers."""
        self.is_whole = self.rises = True
        """Whether all its numbers are whole, and whether each of those is also greater than the one before."""
        self.last = -math.inf
        self._head_bytes = 0
        self._distinct: Distinct | None = None
        """Only for text, and for whole numbers that may be a key."""

    def add(self, values: pa.Array) -> None:
        """Take in the next rows, of any Arrow type."""
        values = values.dictionary_decode() if pa.types.is_dictionary(values.type) else values
        kind = "empty" if values.null_count == len(values) else _kind_of(values.type)
        if kind == "number":
            add_numbers([self], arrow.to_numbers(values)[None].astype(np.float64, copy=False))
            return
        self.rows += len(values)
        if kind == "text":
            texts = values.cast(pa.large_string()).drop_null()
            if pc.min(pc.binary_length(texts)).as_py() <= _LONGEST_MISSING:  # Long names are spared the search.
                texts = texts.filter(pc.invert(pc.is_in(texts, _MISSING)))
            self._add_texts(texts)
        elif kind != "empty":
            self.kind, self.count = kind, HEAD_VALUES

    def _add_texts(self, texts: pa.Array) -> None:
        if len(texts):
            self._head_bytes += pc.sum(pc.binary_length(texts[: max(0, HEAD_VALUES - self.count)])).as_py() or 0
            self.kind, self.count = "text", self.count + len(texts)
            self.examples += tuple(text[:NAME_BYTES] for text in texts[: FEW_VALUES - len(self.examples)].to_pylist())
            self.count_distinct(texts)

    def count_distinct(self, values: pa.Array | NDArray[np.float64]) -> None:
        self._distinct = self._distinct or Distinct()
        self._distinct.add(values)

    @property
    def is_declared(self) -> bool:
        """Whether its file or its name says what it is, whatever it holds."""
        return self.marked_as in ("index", "partition", "id")

    @property
    def begins_distinct(self) -> bool:
        """Whether its first values mostly differ, so that the others are being counted."""
        return bool(self._distinct and self._distinct.is_counting and (self.kind == "text" or self.is_whole))

    @property
    def is_distinct(self) -> bool:
        return bool(self._distinct and self.begins_distinct and self._distinct.is_most)

    @property
    def _is_prose(self) -> bool:
        return self._head_bytes > NAME_BYTES * min(self.count, HEAD_VALUES)

    @property
    def holds_names(self) -> bool:
        return self.kind == "text" and not self._is_prose and self.is_distinct and 2 * self.count > self.rows

    @property
    def counts_rows(self) -> bool:
        """Whether it goes up in ones, but for a few deleted rows. A short run from elsewhere than 1 may be years."""
        if not (self.kind == "number" and self.rises and self.count >= _COUNTED_SHARE * (self.last - self.low + 1)):
            return False
        return self.count >= (4 if self.low in (0, 1) else 100)

    @property
    def is_settled(self) -> bool:
        """Whether no later value can change its role."""
        if self.kind == "number" and not self.marked_as:
            return not (self.is_whole and (self.count < FEW_VALUES or self.rises or self.begins_distinct))
        if self.count < HEAD_VALUES:
            return False
        if self.is_declared or self._is_prose:
            return True
        return not (self.begins_distinct or (self.kind == "number" and self.is_whole and self.marked_as == "position"))


def add_numbers(columns: Sequence[Column], values: NDArray[np.float64]) -> None:
    """Take in the next rows of several columns at once, since a table may have a million. NaN is no value."""
    is_present = values == values
    counts, seen = np.count_nonzero(is_present, axis=1), np.array([column.count for column in columns])
    are_whole = np.asarray(~(np.floor(values) < values).any(axis=1))
    peaks = values if is_present.all() else np.fmax.accumulate(values, axis=1)
    falls = np.asarray((values[:, 1:] <= peaks[:, :-1]).any(axis=1))
    firsts = values[np.arange(len(values)), is_present.argmax(axis=1)]
    few = values[:, :0]
    if (seen < FEW_VALUES).any():
        few = np.where(seen[:, None] + is_present.cumsum(axis=1) <= FEW_VALUES, values, np.nan)
    lows, highs = np.fmin.reduce(few, axis=1, initial=np.inf), np.fmax.reduce(few, axis=1, initial=-np.inf)
    for at, column in enumerate(columns):
        column.rows += values.shape[1]
        if not counts[at]:
            continue
        column.kind, column.count = "number", column.count + counts.item(at)
        column.low, column.high = min(column.low, lows.item(at)), max(column.high, highs.item(at))
        column.is_whole &= are_whole.item(at)
        column.rises &= column.is_whole and not falls[at] and firsts.item(at) > column.last
        column.last = peaks.item(at, -1)
        if column.is_whole and (column.marked_as or column.may_be_row_names or not column.is_named):
            column.count_distinct(values[at, is_present[at]])


def words_of(name: str) -> str:
    """In lower case with spaces between, however they were joined: `CustomerID` is "customer id"."""
    return " ".join(_WORD.findall(_CAPITAL.sub(" ", name))).lower()


def _kind_of(kind: pa.DataType) -> Kind:
    """Dates count as text, which they are in a CSV file."""
    if arrow.numpy_type(kind) is not None:
        return "number"
    if arrow.is_list(kind):
        return "other" if arrow.numpy_type(kind.value_type) is None else "vector"
    return "text" if arrow.is_text_or_date(kind) else "other"
