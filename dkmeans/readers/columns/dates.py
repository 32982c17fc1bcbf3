"""Dates, typed or written, as days since 1970."""

import re
import warnings
from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dkmeans.errors import DataError
from dkmeans.readers import arrow

ISO = "ISO8601"
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_YEAR_FIRST = r"\d{4}([-/.]\d\d?[-/.]\d\d?|-(0\d|1[012])$)"
_DATE = re.compile(
    rf"\s*({_YEAR_FIRST}|\d\d?[-/.]\d\d?[-/.]\d{{4}}|\d\d?/\d\d?/\d\d|[0-3]\d[-.][0-3]\d[-.]\d\d"
    rf"|(\d\d?[- ])?{_MONTH}[- ](\d\d?,? )?\d\d(\d\d)?)($|[\sT])",
    re.IGNORECASE,
)
_DAY_AND_MONTH = re.compile(r"^(%[dm])([-/])(%[dm])")
"""Either may come first. With dots between them, the day always does."""
_TWELVE_HOURS = re.compile(r"\d\d?(:[\d:.]+\s?)[ap]m\b", re.IGNORECASE)
_PER_DAY = {"s": 86_400, "ms": 86_400e3, "us": 86_400e6, "ns": 86_400e9}


class NotADate(DataError):
    """Its arguments are the cell's position and its text."""

    PROBLEM = "is not a date, or is written unlike the others; write dates as 2024-03-31, or see --na and --categories"


def are_dates(texts: Sequence[str]) -> bool:
    """Whether most look so."""
    return 2 * sum(map(bool, map(_DATE.match, texts))) > len(texts)


def _days(column: pa.Array) -> NDArray[np.float64]:
    """A time with a zone counts in UTC."""
    column = column if pa.types.is_timestamp(column.type) else column.cast(pa.timestamp("ms"))
    return np.asarray(arrow.to_numbers(column.cast(pa.int64())) / _PER_DAY[column.type.unit])


def _parsed(texts: Sequence[str], format: str) -> NDArray[np.float64]:
    """NaN where a text does not fit."""
    import pandas as pd

    cells = pd.Series(texts, dtype=object).replace(["now", "today"], "")  # pandas would give the time of the run.
    return _days(pa.array(pd.to_datetime(cells, format=format, errors="coerce", utc=True)))


def _swapped(format: str) -> str:
    return _DAY_AND_MONTH.sub(r"\3\2\1", format)


def guess_format(examples: Sequence[str], learned: str | None) -> str:
    """The one that fits most examples. A model's `learned` format wins a tie."""
    texts = [text.strip() for text in examples if _DATE.match(text)]
    if not texts or (re.match(_YEAR_FIRST, texts[0]) and not texts[0].upper().endswith(("AM", "PM", "UTC"))):
        return ISO if texts else learned or ISO
    from pandas.tseries.api import guess_datetime_format

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # That the day seems to come first, or not to.
        # pandas finds a 12-hour clock only where the hour is the same on the 24-hour one, and in capitals.
        mornings = [_TWELVE_HOURS.sub(r"11\1AM", text) for text in texts]
        guesses = [guess_datetime_format(text, dayfirst="." in text[:3]) for text in mornings]
    formats = dict.fromkeys(filter(None, [learned, *guesses, ISO]))
    return min(formats, key=lambda format: np.isnan(_parsed(texts, format)).sum())


class Dates:
    """Converts a column, batch by batch. Whether the day or the month comes first stays open until a date shows it."""

    def __init__(self, format: str, missing: Collection[str], is_learned: bool) -> None:
        self.format, self._missing, self._is_learned = format, missing, is_learned
        self._is_open, self._doubtful = _swapped(format) != format, ""
        self.was_overturned = False
        """Whether earlier batches were given with their days and months swapped."""

    def __call__(self, column: pa.Array) -> NDArray[np.float64]:
        if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
            return _days(column)
        encoded = column.cast(pa.string()).dictionary_encode(null_encoding="encode")
        texts = [(text or "").strip() for text in encoded.dictionary.to_pylist()]
        is_filled = np.array([text not in self._missing for text in texts], bool)
        codes = arrow.to_numbers(encoded.indices)
        days = np.where(is_filled, _parsed(texts, self.format), np.nan)
        if self._is_open:
            days = self._settle_order(texts, days)
        if (is_stray := is_filled & np.isnan(days)).any():
            position = int(is_stray.take(codes).argmax())
            raise NotADate(position, texts[codes[position]])
        return days.take(codes)

    def _settle_order(self, texts: Sequence[str], days: NDArray[np.float64]) -> NDArray[np.float64]:
        others = _parsed(texts, _swapped(self.format))
        lead = int(np.isnan(others).sum() - np.isnan(days).sum())
        if lead:
            self._is_open = False
        elif (differ := np.abs(days - others) > 0).any():
            self._doubtful = texts[int(differ.argmax())]
        if lead < 0:
            self.format, self.was_overturned = _swapped(self.format), bool(self._doubtful)
        return others if lead < 0 else days

    def check_order(self, place: str) -> None:
        if self._is_open and self._doubtful and not self._is_learned:
            raise DataError(
                f"No date in {place} shows whether the day or the month comes first in {self._doubtful!r}; "
                "write dates as 2024-03-31."
            )
