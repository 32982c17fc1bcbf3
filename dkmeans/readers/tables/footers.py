"""Where a file's data ends: above any footnotes, and above a row of totals."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from dkmeans.errors import DataError
from dkmeans.readers.tables.batches import Batch
from dkmeans.readers.tables.numerals import flags

_LABEL = r"(?i)^\s*(?:(?:.{0,40} )?(?:sub)?totals?|sum|summe|gesamt):?\s*$"
_HINT = re.compile(r"(?i)\b((sub)?totals?|totaal|totale|sum|summe|gesamt|all|итого)\b|合[計计]")
"""Words that mark totals only if the numbers agree."""
_SHORT_ROWS = 50  # In a short table, one large row may equal the sum of the others by chance.


class Footer:
    """Follows all the rows of one file."""

    def __init__(self) -> None:
        self.rows = self._labelled = self._first_labelled = 0
        self._tail = bytearray()
        self._sums: Any = 0.0
        self._labelled_sums: Any = 0.0
        self._last: tuple[NDArray[np.float64], list[str]] | None = None

    def add(self, batch: Batch, width: int) -> None:
        letters = batch.lines.replace(b"b", b"")
        if (last := letters.rfind(b"d")) >= 0:
            self._tail.clear()
            texts = [at for at in batch.places if at < width and np.isnan(batch.numbers[at, last])]
            self._last = batch.numbers[:width, last].copy(), [batch.texts(at)[last].as_py() for at in texts]
        self._tail += batch.lines[batch.lines.rfind(b"d") + 1 :]
        with np.errstate(all="ignore"):
            sums = batch.sums[:width].copy()
            gaps = batch.numbers[:width][np.isnan(sums)]
            sums[np.isnan(sums)] = np.where(gaps == gaps, gaps, 0).sum(axis=1)
            self._sums += sums
            if pc.match_substring_regex(batch.words, _LABEL).true_count:
                rows = np.flatnonzero(
                    flags(pc.match_substring_regex(batch.cells, _LABEL)).reshape(-1, len(letters)).any(0)
                )
                if len(rows) and not self._labelled:
                    self._first_labelled = self.rows + int(rows[0])
                self._labelled += len(rows)
                self._labelled_sums += np.nansum(batch.numbers[:width, rows], axis=1)
        self.rows += len(letters)

    def data_rows(self, keeps_empty: bool) -> int:
        """Lone words below the data are footnotes once something sets them off."""
        footer = self._tail.lstrip(b"we" if keeps_empty and not self._tail.strip(b"eb") else b"w")
        return self.rows - len(footer) + footer.count(b"b")

    @property
    def last_full_row(self) -> int:
        return self.rows - len(self._tail) + self._tail.count(b"b") - 1

    @np.errstate(all="ignore")
    def ends_in_totals(self, place: Callable[[int], str], warnings: list[str]) -> bool:
        """Whether the last row sums up the others, and is marked as doing so by a label or by having none."""
        if self._last is None or (last := self.last_full_row) < 2:
            return False
        (numbers, texts), advice = self._last, "with --totals keep"
        is_labelled = any(re.match(_LABEL, text) for text in texts)
        if self._labelled > is_labelled:
            # Subtotals count every row once more, as does a grand total. A row of means adds a little.
            times = np.asarray(self._labelled_sums / (self._sums - self._labelled_sums))
            if any(2 * (abs(times - count) < 1.5 / last).sum() > np.isfinite(times).sum() for count in (1, 2)):
                raise DataError(
                    f"There are totals in {place(self._first_labelled)}; delete them, or keep them {advice}."
                )
        others, filled = self._sums - numbers, np.count_nonzero(np.nan_to_num(numbers))
        sums, means = (np.sum(np.isclose(numbers, others / count, 1e-4, 0) & (numbers != 0)) for count in (1, last))
        is_sum, label = last > 3 and 2 * sums > filled, "".join(texts).strip().lower()
        if (sums and any(map(_HINT.search, texts))) or (is_sum and texts and not label):
            return True
        if 2 * means > filled and label in ("mean", "average"):
            return True
        advice = f"say whether it is data {advice} or --totals drop"
        if (is_labelled and self._labelled == 1) or (is_sum and last > _SHORT_ROWS):
            raise DataError(f"The last row, {place(last)}, looks like totals; {advice}.")
        if is_sum:
            warnings.append(f"The last row, {place(last)}, equals the totals of the others but was kept; {advice}.")
        return False
