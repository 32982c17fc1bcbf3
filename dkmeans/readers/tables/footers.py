"""Where a file's data ends: above any footnotes, and above a row of totals."""

import re

import numpy as np
import pyarrow.compute as pc

from dkmeans.errors import DataError
from dkmeans.readers import arrow
from dkmeans.readers.tables.batches import Batch

_SUMMARIES = ("Total", "Totals", "Subtotal", "Grand Total", "Grand total", "Sum", "Summe", "Gesamt", "Mean", "Average")
_LABELS = [spell(word) + end for word in _SUMMARIES for spell in (str, str.lower, str.upper) for end in ("", ":")]
_TOTAL = re.compile(r"\b((sub)?totals?|totaal|totale|sum|summe|gesamt|all|итого)\b|合[計计]", re.IGNORECASE)
_SHORT_ROWS = 50  # In a short table, one large row may equal the sum of the others by chance.


class Footer:
    """Follows all the rows of one file."""

    def __init__(self) -> None:
        self.rows = self.labelled = 0
        self._tail = bytearray()
        self._sums: np.ndarray | float = 0.0
        self._last: tuple[np.ndarray, list[str]] | None = None

    def add(self, batch: Batch, width: int) -> None:
        letters = batch.lines.replace(b"b", b"")
        self.rows += len(letters)
        if (last := letters.rfind(b"d")) >= 0:
            self._tail.clear()
            texts = [at for at in batch.places if at < width and np.isnan(batch.numbers[at, last])]
            self._last = batch.numbers[:width, last].copy(), [batch.texts(at)[last].as_py() for at in texts]
        self._tail += batch.lines[batch.lines.rfind(b"d") + 1 :]
        with np.errstate(all="ignore"):
            sums = batch.sums[:width].copy()
            gaps = batch.numbers[:width][np.isnan(sums)]
            sums[np.isnan(sums)] = gaps.sum(axis=1, where=gaps == gaps)
            self._sums += sums
        if pc.is_in(batch.words, labels := arrow.from_strings(_LABELS)).true_count:
            self.labelled += pc.is_in(batch.cells, labels).true_count

    def data_rows(self, keeps_empty: bool) -> int:
        """Lone words below the data are footnotes once something sets them off."""
        footer = self._tail.lstrip(b"we" if keeps_empty and not self._tail.strip(b"eb") else b"w")
        return self.rows - len(footer) + footer.count(b"b")

    @property
    def last_full_row(self) -> int:
        return self.rows - len(self._tail) + self._tail.count(b"b") - 1

    def ends_in_totals(self, place: str, warnings: list[str]) -> bool:
        """Whether the last row both adds up the others, and is marked as doing so by a label or by having none."""
        if self._last is None or self.last_full_row < 2:
            return False
        numbers, texts = self._last
        with np.errstate(all="ignore"):
            matches = np.count_nonzero(np.isclose(2 * numbers, self._sums, rtol=1e-5, atol=0) & (numbers != 0))
        is_sum = self.last_full_row > 3 and 2 * matches > np.count_nonzero(np.nan_to_num(numbers))
        is_blank = bool(texts) and not "".join(texts).strip()
        if (matches and any(map(_TOTAL.search, texts))) or (is_sum and is_blank):
            return True
        advice = "say whether it is data with --totals keep or --totals drop"
        if (self.labelled <= 1 and set(_LABELS) & set(texts)) or (is_sum and self.rows > _SHORT_ROWS):
            raise DataError(f"The last row, {place}, looks like totals; {advice}.")
        if is_sum:
            warnings.append(f"The last row, {place}, equals the totals of the others but was kept; {advice}.")
        return False
