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
_MEAN = "mean|average|avg"
_STATISTIC = (
    rf"(?i)^\s*(?:{_MEAN}|median|min|max|minimum|maximum|count|variance|std|std?\.? ?dev|standard dev\w*)[.:]?\s*$"
)
_SUMMARY_ROWS = 10  # A block of statistics under a table has no more rows than this.
_SHORT_ROWS = 50  # In a short table, one large row may equal the sum of the others by chance.


class Footer:
    """Follows all the rows of one file."""

    def __init__(self, width: int) -> None:
        self._width = width
        self.rows = self._labelled = self._first_labelled = 0
        self._statistics: list[tuple[int, str]] = []
        """The first rows that are labelled as a statistic, with their labels."""
        self._tail = bytearray()
        self._sums: Any = 0.0
        self._labelled_sums: Any = 0.0
        self._last: tuple[NDArray[np.float64], list[str]] | None = None

    def add(self, batch: Batch) -> None:
        letters, width = batch.lines.replace(b"b", b""), self._width
        if (last := letters.rfind(b"d")) >= 0:
            self._tail.clear()
            texts = [at for at in batch.places if at < width and np.isnan(batch.numbers[at, last])]
            self._last = batch.numbers[:width, last].copy(), [batch.texts(at)[last].as_py() for at in texts]
        self._tail += batch.lines[batch.lines.rfind(b"d") + 1 :]
        with np.errstate(all="ignore"):
            sums = batch.sums[:width].copy()
            sums[np.isnan(sums)] = np.nansum(batch.numbers[:width][np.isnan(sums)], axis=1)
            self._sums += sums
            if pc.match_substring_regex(batch.words, f"{_LABEL}|{_STATISTIC}").true_count:
                self._add_labelled(batch)
        self.rows += batch.rows

    def _add_labelled(self, batch: Batch) -> None:
        totals, statistics = (
            np.flatnonzero(flags(pc.match_substring_regex(batch.cells, label))) for label in (_LABEL, _STATISTIC)
        )
        rows = np.unique(totals % batch.rows)  # The cells lie column after column.
        if len(rows) and not self._labelled:
            self._first_labelled = self.rows + int(rows[0])
        self._labelled += len(rows)
        self._labelled_sums += np.nansum(batch.numbers[: self._width, rows], axis=1)
        for cell in statistics[: _SUMMARY_ROWS + 1 - len(self._statistics)].tolist():
            self._statistics.append((self.rows + cell % batch.rows, batch.cells[cell].as_py()))

    def _statistics_start(self) -> int | None:
        """The first of several rows at the end, such as "Mean" and "Max", whose labels occur nowhere else."""
        rows, labels = {row for row, _ in self._statistics}, {label for _, label in self._statistics}
        if not 1 < len(rows) == len(labels) == len(self._statistics) <= _SUMMARY_ROWS:
            return None
        follows_data = min(rows) >= max(_SUMMARY_ROWS, self.last_full_row + 1 - _SUMMARY_ROWS)
        return min(rows) if follows_data else None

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
        if (start := self._statistics_start()) is not None:
            raise DataError(f"There are statistics from {place(start)} on; delete them, or keep them {advice}.")
        others, filled = self._sums - numbers, np.count_nonzero(np.nan_to_num(numbers))
        sums, means = (np.sum(np.isclose(numbers, others / count, 1e-4, 0) & (numbers != 0)) for count in (1, last))
        if len(self._statistics) == 1:  # Then its label is no category, and its means may have been rounded.
            is_rounded = np.any([numbers == (others / last).round(digits) for digits in range(5)], axis=0)
            means = max(means, np.sum(is_rounded & (numbers != 0)))
        is_sum, label = last > 3 and 2 * sums > filled, "".join(texts).strip().lower()
        if (sums and any(map(_HINT.search, texts))) or (is_sum and texts and not label):
            return True
        if 2 * means > filled and re.fullmatch(f"({_MEAN}|all|overall)[.:]?", label):
            return True
        advice = f"say whether it is data {advice} or --totals drop"
        if (is_labelled and self._labelled == 1) or (is_sum and last > _SHORT_ROWS):
            raise DataError(f"The last row, {place(last)}, looks like totals; {advice}.")
        if is_sum:
            warnings.append(f"The last row, {place(last)}, equals the totals of the others but was kept; {advice}.")
        return False
