"""The kept columns, cluster by cluster: means of numbers and dates, and shares of text."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dkmeans.errors import DataError
from dkmeans.kernels.draws import one_in_each
from dkmeans.model import Floats, Labels
from dkmeans.readers import arrow
from dkmeans.readers.columns.coding import NO_VALUE, Categories, examples_in
from dkmeans.readers.columns.dates import Dates, are_dates, guess_format
from dkmeans.readers.columns.evidence import FEW_VALUES, MISSING
from dkmeans.readers.columns.meanings import ENCODED, FIRST_CODE, Meaning
from dkmeans.readers.rows import mask_nodata
from dkmeans.readers.source import Source
from dkmeans.readers.tables.numerals import flags, is_number, is_word, numeric, tidied, to_floats

LabelsOf: TypeAlias = Callable[[int, int], Labels]
"""The cluster numbers of the rows from a start to a stop."""
MOST_ROWS = 200_000
"""Of more, an even sample is taken. It gives a share in a cluster of a hundredth of the rows to about one point."""
_MOST_COLUMNS, _MOST_VALUES = 24, 250
_BATCH_ROWS, _BATCH_BYTES = 1 << 16, 4 << 20


class Means(NamedTuple):
    meaning: Meaning
    means: Floats
    """Of each listed cluster, and then of all rows."""
    spread: float


class Shares(NamedTuple):
    column: str
    values: list[str]
    shares: Floats
    """Each listed cluster, and then all rows, by value."""


class _Tally:
    """Of one column. Its first values decide what it holds."""

    def __init__(self, name: str, groups: int, reading: Mapping[str, Any]) -> None:
        self._name, self._mark = name, reading.get("decimal", ".")
        self._na, self._nodata = set(reading.get("na", ())), reading.get("nodata")
        self._convert: Callable[[pa.Array], Floats] | None = None
        self._totals = np.zeros((groups, _MOST_VALUES))
        """By group: the count of each value, or else the count and the sums of the offsets and of their squares."""
        self._origin = np.nan

    def _converter(self, column: pa.Array) -> Callable[[pa.Array], Floats]:
        if arrow.numpy_type(column.type) is not None:
            return arrow.to_numbers
        examples = examples_in([column.cast(pa.string())])
        if examples is None or 2 * sum(map(is_number, examples)) > len(examples):
            if not self._holds_codes(column):
                return self._numerals
        elif are_dates(examples):
            return Dates(guess_format(examples, None), MISSING | self._na, False)
        return Categories(self._name, NO_VALUE | self._na)

    def _holds_codes(self, column: pa.Array) -> bool:
        """Whether a few numerals stand among such as "3+" or "01", so that their mean would mislead."""
        distinct = column.cast(pa.string()).drop_null().unique()
        texts = {text.strip() for text in distinct.to_pylist()} - self._na if len(distinct) <= FEW_VALUES else ()
        return any(is_word(text) or re.match(r"0\d", text) for text in texts)

    def _numerals(self, column: pa.Array) -> Floats:
        cells, values = tidied(column.cast(pa.string()).fill_null("")), np.full(len(column), np.nan)
        is_numeral = numeric(cells)
        values[flags(is_numeral)] = to_floats(cells.filter(is_numeral), self._mark)
        return values

    def add(self, column: pa.Array, groups: NDArray[np.intp]) -> None:
        """Raises if the column turns out to have nothing to show."""
        self._convert = self._convert or self._converter(column)
        values = self._convert(column)
        if isinstance(self._convert, Categories):
            if values.max(initial=0) >= FIRST_CODE + _MOST_VALUES:
                raise DataError("Too many values.")
            np.add.at(self._totals, (groups, (values - FIRST_CODE).astype(np.intp)), 1)
            return
        values = values if self._nodata is None else mask_nodata(values, self._nodata)
        if (is_known := np.isfinite(values)).any():
            self._origin = float(values[is_known][0]) if np.isnan(self._origin) else self._origin
            for power in range(3):
                terms = (values[is_known].astype(float) - self._origin) ** power
                self._totals[:, power] += np.bincount(groups[is_known], terms, len(self._totals))

    def conclude(self) -> Means | Shares:
        totals = np.vstack([self._totals[:-1], self._totals.sum(axis=0)])
        if isinstance(self._convert, Categories):
            values, merged = np.unique(self._convert.values, return_inverse=True)
            counts = totals[:, : len(merged)] @ np.eye(len(values))[merged]
            if not 1 < len(values) <= max(2, counts[-1].sum() / 2):
                raise DataError("The values are all alike, or nearly all different.")
            return Shares(self._name, values.tolist(), counts / counts.sum(axis=1, keepdims=True).clip(1))
        if isinstance(self._convert, Dates):
            self._convert.check_order(self._name)
        if not totals[-1, 0] or getattr(self._convert, "was_overturned", False):
            raise DataError("No value can be trusted.")
        means, squares = totals[:, 1:3].T / np.where(totals[:, 0] > 0, totals[:, 0], np.nan)
        meaning = Meaning(self._name, "date" if isinstance(self._convert, Dates) else "number")
        return Means(meaning, self._origin + means, np.sqrt(max(0, squares[-1] - means[-1] ** 2)))


def kept_profiles(source: Source, labels_of: LabelsOf, listed: Labels) -> dict[str, Means | Shares | None]:
    """For the clusters with the `listed` numbers, of the kept columns that are no features. None stands for one that
    has nothing to show, such as names."""
    assert source.records
    features = set(source.reading.get(ENCODED) or source.feature_names or ())
    found: dict[str, Means | Shares | None] = {name: None for name in source.records.kept if name not in features}
    tallies = {name: _Tally(name, len(listed) + 1, source.reading) for name in list(found)[:_MOST_COLUMNS]}
    group_of = np.full(listed.max() + 2, len(listed))  # The last group holds the clusters that are not listed.
    group_of[listed], step, start = np.arange(len(listed)), -(-source.rows // MOST_ROWS), 0
    for table in arrow.rebatched(source.records.batches(), _BATCH_ROWS, _BATCH_BYTES) if tallies else ():
        stop = start + table.num_rows
        labels, drawn = labels_of(start, stop), one_in_each(0, step, start, stop) - start
        drawn, start = drawn[labels[drawn] >= 0], stop
        for name in list(tallies) if len(drawn) else ():
            try:
                column = table[name].take(arrow.from_numbers(drawn)).combine_chunks()
                tallies[name].add(column, group_of.take(labels[drawn], mode="clip"))
            except (DataError, pa.ArrowException):
                del tallies[name]
    for name, tally in tallies.items():
        with suppress(DataError):
            found[name] = tally.conclude()
    return found
