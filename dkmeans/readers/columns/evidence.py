"""What a column's name and values show about it, gathered batch by batch in bounded memory.

Nothing here depends on where batches or files end, so a table gives the same evidence in any format.
"""

import math
import re
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from dkmeans.readers import arrow

Kind = Literal["number", "vector", "text", "other", "empty"]

MISSING = frozenset(
    {"", ".", "..", "...", "?", "NULL", "null", "None", "\\N"}
    | {"NA", "N/A", "n/a", "N/a", "n.a.", "<NA>", "#N/A", "#NA", "#NV"}
    | {"NaN", "nan", "NAN", "-nan", "-NaN"}
)
"""Text that stands for no value."""
HEAD_VALUES = 1000
"""A column that repeats itself within so many values is no column of names, and is not looked at further."""
FEW_VALUES = 20
"""Fewer whole numbers than these may well rise, or all differ, by chance."""
_SKETCH_SIZE = 4096  # The smallest hashes that are kept. They give the number of distinct values to about 2%.
_DISTINCT_SHARE = 0.9  # Real lists of names have a few namesakes and repeated rows.
_NAME_BYTES = 256  # Text that is longer on average is prose.
_MISSING = arrow.from_strings(list(MISSING)).cast(pa.large_string())
_NO_HASHES = np.empty(0, np.uint64)
_HASH_FACTORS = np.random.default_rng(0).integers(1 << 63, size=_NAME_BYTES, dtype=np.uint64) | np.uint64(1)
_BYTE_MASKS = np.array([(1 << 8 * count) - 1 for count in range(9)], np.uint64)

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


class Column:
    """One column. `declared` is what its file says that it is; one that is not `is_named` has a made-up name."""

    def __init__(self, name: str, declared: Literal["index", "partition"] | None = None, is_named: bool = True) -> None:
        self.name, self.is_named = name, is_named
        self.words = " ".join(re.findall(r"[^\W_]+|#", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).lower()
        marks = (mark for mark, names in _NAMES.items() if names.fullmatch(self.words))
        self.marked_as: str | None = declared or next(marks, None)
        self.kind: Kind = "empty"
        self.rows = self.count = 0
        """How many rows were examined, and how many of them had a value."""
        self.examples: list[str] = []
        self.low, self.high = math.inf, -math.inf
        """Of the first `FEW_VALUES` numbers."""
        self.is_whole = self.rises = self.begins_distinct = True
        self.last = -math.inf
        self._hashes, self._head_bytes = _NO_HASHES, 0

    def add(self, values: pa.Array | pa.ChunkedArray) -> None:
        """Take in the next rows, of any Arrow type."""
        for chunk in getattr(values, "chunks", [values]):
            chunk = chunk.storage if isinstance(chunk, pa.ExtensionArray) else chunk
            chunk = chunk.dictionary_decode() if pa.types.is_dictionary(chunk.type) else chunk
            kind = "empty" if chunk.null_count == len(chunk) else _kind_of(chunk.type)
            if kind == "number":
                self.add_numbers(arrow.to_numbers(chunk))
                continue
            self.rows += len(chunk)
            if kind == "text":
                texts = chunk.cast(pa.large_string()).drop_null()
                self._add("text", texts.filter(pc.invert(pc.is_in(texts, _MISSING))))
            elif kind != "empty":
                self.kind, self.count = kind, HEAD_VALUES

    def add_numbers(self, values: NDArray[Any]) -> None:
        self.rows += len(values)
        self._add(
            "number", (values[values == values] if values.dtype.kind == "f" else values).astype(np.float64, copy=False)
        )

    def _add(self, kind: Kind, values: Any) -> None:
        start = 0
        while start < len(values):
            is_head = self.count < HEAD_VALUES
            part = values[start : start + (HEAD_VALUES - self.count if is_head else 4 * _SKETCH_SIZE)]
            self.kind, self.count, start = kind, self.count + len(part), start + len(part)
            if kind == "number":
                if len(few := part[: max(0, FEW_VALUES - self.count + len(part))]):
                    self.low, self.high = min(self.low, few.min()), max(self.high, few.max())
                self.is_whole = self.is_whole and bool((part == np.floor(part)).all())
                self.rises = self.rises and self.is_whole and part[0] > self.last and bool((part[1:] > part[:-1]).all())
                self.last = part[-1]
            elif is_head:
                self.examples += [text[:_NAME_BYTES] for text in part[: FEW_VALUES - len(self.examples)].to_pylist()]
                self._head_bytes += pc.sum(pc.binary_length(part)).as_py()
            if self._counts_distinct:
                hashes = _hashed(part)
                hashes = hashes[hashes < self._hashes[-1]] if len(self._hashes) == _SKETCH_SIZE else hashes
                hashes = np.sort(np.concatenate([self._hashes, hashes]), kind="stable")
                self._hashes = hashes[np.r_[True, hashes[1:] != hashes[:-1]]][:_SKETCH_SIZE]
                if self.count == HEAD_VALUES:
                    self.begins_distinct = self.is_distinct

    @property
    def _counts_distinct(self) -> bool:
        may_be_key = self.is_whole and bool(self.marked_as or not self.is_named)
        return self.begins_distinct and (self.kind == "text" or (self.kind == "number" and may_be_key))

    @property
    def is_distinct(self) -> bool:
        """Whether nearly all the values differ. Of n random hashes, the kth smallest lies about k / n of the way up."""
        found = len(self._hashes)
        distinct = found if found < _SKETCH_SIZE else found * 2.0**64 / float(self._hashes[-1])
        return self._counts_distinct and distinct >= _DISTINCT_SHARE * self.count

    @property
    def holds_names(self) -> bool:
        is_short = self._head_bytes <= _NAME_BYTES * min(self.count, HEAD_VALUES)
        return self.kind == "text" and is_short and self.is_distinct and 2 * self.count > self.rows

    @property
    def counts_rows(self) -> bool:
        """Whether it goes up in ones, but for a few deleted rows. A short run from elsewhere than 1 may be years."""
        if not (self.kind == "number" and self.rises and self.count >= _DISTINCT_SHARE * (self.last - self.low + 1)):
            return False
        return self.count >= (4 if self.low in (0, 1) else 100)

    @property
    def is_settled(self) -> bool:
        """Whether no later value can change its role."""
        if self.kind == "number" and not self.marked_as:
            return not (self.is_whole and (self.count < FEW_VALUES or self.rises or self._counts_distinct))
        if self.count < HEAD_VALUES:
            return False
        if self.marked_as in ("index", "partition", "id") or self.kind not in ("number", "text"):
            return True
        if self.kind == "text":
            return not self.begins_distinct or self._head_bytes > _NAME_BYTES * HEAD_VALUES
        return not (self._counts_distinct or (self.is_whole and self.marked_as == "position"))


def _kind_of(kind: pa.DataType) -> Kind:
    """Dates count as text, which they are in a CSV file."""
    if arrow.numpy_type(kind) is not None:
        return "number"
    if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        return "other" if arrow.numpy_type(kind.value_type) is None else "vector"
    is_text = pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind)
    return "text" if is_text or pa.types.is_timestamp(kind) or pa.types.is_date(kind) else "other"


def _hashed(values: Any) -> NDArray[np.uint64]:
    """Of floats, or of large strings."""
    if isinstance(values, np.ndarray):
        hashes = values.view(np.uint64)
    else:
        # The end of each string, eight bytes at a time.
        offsets = np.frombuffer(values.buffers()[1], np.int64, len(values) + 1, 8 * values.offset)
        letters = values.buffers()[2][offsets[0] : offsets[-1]].to_pybytes() + bytes(8)
        words: NDArray[np.uint64] = np.ndarray(len(letters) - 7, "<u8", letters, strides=(1,))  # One at each byte.
        ends, lengths = offsets[1:] - offsets[0], np.minimum(np.diff(offsets), _NAME_BYTES)
        hashes = np.zeros(len(values), np.uint64)
        for at in range(0, int(lengths.max()), 8):
            left = np.maximum(lengths - at, 0)
            word = (words[ends - left] & _BYTE_MASKS[np.minimum(left, 8)]) * _HASH_FACTORS[at]
            hashes += word ^ (word >> np.uint64(32))
    for factor in _HASH_FACTORS[1:4]:  # Mixed, so that regular values spread evenly.
        hashes = (hashes ^ (hashes >> np.uint64(32))) * factor
    return hashes
