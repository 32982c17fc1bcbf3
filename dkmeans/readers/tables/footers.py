"""Where a file's data ends: above any footnotes, and above a row of totals."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkmeans.errors import DataError
from dkmeans.readers.tables.batches import BLANK, DATA, EMPTY, WORD_IN_ROW, Batch
from dkmeans.readers.tables.numerals import flags, matching

_LABEL = r"^\s*(?i:(?:.{0,40} )?(?:sub)?totals?|sum|summe|gesamt):?\s*$"
_HINT = re.compile(r"(?i)\b((sub)?totals?|totaal|totale|sum|summe|gesamt|all|итого)\b|合[計计]")
"""Words that mark totals only if the numbers agree."""
_MEAN = "mean|average|avg"
_STATISTIC = (
    rf"^\s*(?i:{_MEAN}|median|min|max|minimum|maximum|count|variance|std|std?\.? ?dev|standard dev\w*)[.:]?\s*$"
)
_DELETE_OR_KEEP = "delete them, or keep them with --totals keep"
_SUMMARY_ROWS = 10  # A block of statistics under a table has no more rows than this.
_SHORT_ROWS = 50  # In a short table, one large row may equal the sum of the others by chance.


class Footer:
    """Follows all the rows of one file."""

    def __init__(self, width: int) -> None:
        self._width = width
        self.rows = 0
        self._labelled = self._first_labelled = 0
        """How many rows are labelled as totals, and the first of them."""
        self._statistics: list[tuple[int, str]] = []
        """The first rows that are labelled as a statistic, with their labels."""
        self._tail = bytearray()
        """The kinds of the lines below the last row of data."""
        self._sums: Any = 0.0
        self._labelled_sums: Any = 0.0
        """Of each column: over all rows, and over those labelled as totals."""
        self._last: tuple[NDArray[np.float64], list[str]] | None = None
        """The numbers and the other cells of the last row of data."""

    def add(self, batch: Batch) -> None:
        width = self._width
        if (last := batch.row_kinds.rfind(DATA)) >= 0:
            self._tail.clear()
            texts = [at for at in batch.places if at < width and np.isnan(batch.numbers[at, last])]
            self._last = batch.numbers[:width, last].copy(), [batch.texts(at)[last].as_py() for at in texts]
        self._tail += batch.lines[batch.lines.rfind(DATA) + 1 :]
        with np.errstate(all="ignore"):
            sums = batch.sums[:width].copy()
            sums[np.isnan(sums)] = np.nansum(batch.numbers[:width][np.isnan(sums)], axis=1)
            self._sums += sums
            if matching(batch.words, f"{_LABEL}|{_STATISTIC}").true_count:
                self._add_labelled(batch)
        self.rows += batch.rows

    def _add_labelled(self, batch: Batch) -> None:
        totals, statistics = (np.flatnonzero(flags(matching(batch.cells, label))) for label in (_LABEL, _STATISTIC))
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
        """The rows above any footnotes. Lone words below the data are rows until a gap or a remark sets them off.

        With `keeps_empty`, empty rows are data too, if nothing follows them.
        """
        is_only_empty = not self._tail.strip(EMPTY + BLANK)
        footer = self._tail.lstrip(EMPTY if keeps_empty and is_only_empty else WORD_IN_ROW)
        return self.rows - len(footer) + footer.count(BLANK)

    @property
    def last_full_row(self) -> int:
        return self.rows - len(self._tail) + self._tail.count(BLANK) - 1

    @np.errstate(all="ignore")
    def ends_in_totals(self, place: Callable[[int], str], warnings: list[str]) -> bool:
        """Whether the last row sums up the others, and is marked as doing so by a label or by having none."""
        if self._last is None or (last := self.last_full_row) < 2:
            return False
        numbers, texts = self._last
        is_labelled = any(re.match(_LABEL, text) for text in texts)
        if self._labelled > is_labelled and self._labelled_rows_add_up():
            raise DataError(f"There are totals in {place(self._first_labelled)}; {_DELETE_OR_KEEP}.")
        if (start := self._statistics_start()) is not None:
            raise DataError(f"There are statistics from {place(start)} on; {_DELETE_OR_KEEP}.")
        sums, means = self._matches(numbers)
        half, label = np.count_nonzero(np.nan_to_num(numbers)) / 2, "".join(texts).strip().lower()
        is_sum = last > 3 and sums > half
        if (sums and any(map(_HINT.search, texts))) or (is_sum and texts and not label):
            return True
        if means > half and re.fullmatch(f"({_MEAN}|all|overall)[.:]?", label):
            return True
        advice = "say whether it is data with --totals keep or --totals drop"
        if (is_labelled and self._labelled == 1) or (is_sum and last > _SHORT_ROWS):
            raise DataError(f"The last row, {place(last)}, looks like totals; {advice}.")
        if is_sum:
            warnings.append(f"The last row, {place(last)}, equals the totals of the others but was kept; {advice}.")
        return False

    def _labelled_rows_add_up(self) -> bool:
        """Subtotals count every other row once, and a grand total counts it again. A row of means adds a little."""
        times = np.asarray(self._labelled_sums / (self._sums - self._labelled_sums))
        return any(
            2 * (abs(times - count) < 1.5 / self.last_full_row).sum() > np.isfinite(times).sum() for count in (1, 2)
        )

    def _matches(self, numbers: NDArray[np.float64]) -> tuple[int, int]:
        """How many of the last row's `numbers` are the sum of their column above, and how many its mean."""
        sums = self._sums - numbers
        means = sums / self.last_full_row
        is_sum, is_mean = (np.isclose(numbers, expected, rtol=1e-4, atol=0) for expected in (sums, means))
        if len(self._statistics) == 1:  # Then its label is no category, and its means may have been rounded.
            is_mean |= np.any([numbers == means.round(digits) for digits in range(5)], axis=0)
        return int(is_sum[numbers != 0].sum()), int(is_mean[numbers != 0].sum())
