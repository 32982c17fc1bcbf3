"""The feature columns that hold no numbers, turned into numbers: a category into a code, and a date into days.

Codes go by order of appearance. `encoding` then gives each value a feature of its own, in an order that does not.
"""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from dkmeans import storage
from dkmeans.errors import DataError
from dkmeans.limits import MAX_CLASSES
from dkmeans.options.reading import ReadOptions
from dkmeans.readers import arrow
from dkmeans.readers.columns.dates import Dates, NotADate, are_dates, guess_format
from dkmeans.readers.columns.evidence import FEW_VALUES, MISSING
from dkmeans.readers.columns.meanings import CATEGORIES, DATES, EMPTY, FIRST_CODE

Kinds: TypeAlias = Mapping[str, str]
"""For each column to code: `CATEGORY` by request, `TEXT` that is taken as one, `YES_OR_NO`, or its dates' format."""
CATEGORY, TEXT, YES_OR_NO = "category", "text", "yes or no"
_ANSWERS = ("false", "true", "no", "yes")
_TIMESTAMP = re.compile(r"(\d{4}-\d\d-\d\d)[ T](\d\d:\d\d:\d\d)(\.0+)?")
NO_VALUE = MISSING - {"None", "NA"} | {EMPTY}
"""Text that stands for no category or class. "None" and "NA" are names that some have."""


def yes_or_no(texts: pa.Array) -> NDArray[np.float64]:
    """1 for yes and true, 0 for no and false, and NaN for anything else."""
    found = pc.index_in(pc.ascii_lower(pc.ascii_trim_whitespace(texts)), arrow.from_strings(_ANSWERS))
    return np.asarray(arrow.to_numbers(found) % 2, np.float64)


def examples_in(chunks: Iterable[pa.Array]) -> Sequence[str] | None:
    """The first values of a typed column of text or dates. None for any other, and for numbers stored as text."""
    for chunk in chunks:
        kind = chunk.type.value_type if pa.types.is_dictionary(chunk.type) else chunk.type
        if not (arrow.is_text_or_date(kind) or pa.types.is_null(kind)):
            return None
        texts = chunk.cast(pa.string()).drop_null()
        if len(texts := texts.filter(pc.invert(pc.is_in(texts, arrow.from_strings(list(NO_VALUE)))))[:FEW_VALUES]):
            with suppress(pa.ArrowInvalid):
                texts.cast(pa.float64())
                return None
            return list(texts.to_pylist())
    return None


def choose_kinds(
    features: Mapping[str, str],
    categories: Collection[str],
    examples_of: Callable[[str], Sequence[str] | None],
    options: ReadOptions,
) -> Kinds:
    """`features` maps each column to its name in any model, which decides. Without one, text must be asked for."""
    learned_dates, learned_categories = options.learned(DATES) or {}, options.learned(CATEGORIES) or {}
    kinds = {}
    for column, known_as in features.items():
        if column in categories or known_as in learned_categories:
            kinds[column] = CATEGORY
        elif known_as in learned_dates:
            kinds[column] = guess_format(examples_of(column) or (), learned_dates[known_as])
        elif (options.columns is not None or options.like) and (examples := examples_of(column)):
            if all(text.strip().lower() in _ANSWERS for text in examples):
                kinds[column] = YES_OR_NO
            elif not options.like:
                kinds[column] = guess_format(examples, None) if are_dates(examples) else TEXT
    return kinds


class Categories:
    """Codes for a column's values. Once it has seen them all it no longer changes, and threads may share it."""

    def __init__(self, place: str, missing: Collection[str]) -> None:
        self._place, self._missing = place, missing
        self._codes: dict[str | None, int] = {}

    def __call__(self, column: pa.Array) -> NDArray[np.float64]:
        encoded, codes = column.cast(pa.string()).dictionary_encode(null_encoding="encode"), self._codes
        own = [codes.setdefault(text, len(codes)) for text in encoded.dictionary.to_pylist()]
        if len(codes) > MAX_CLASSES:
            raise DataError(f"As a category, {self._place} has more than {MAX_CLASSES:,} values, which is the limit.")
        return (np.array(own, np.float64) + FIRST_CODE).take(arrow.to_numbers(encoded.indices))

    @property
    def values(self) -> list[str]:
        """By code, and spelt alike for every format, so that several codes may have one value. Empty is ""."""
        return [self._spelt(unicodedata.normalize("NFC", (text or "").strip())) for text in self._codes]

    def _spelt(self, text: str) -> str:
        if text in self._missing:
            return ""
        if text.lower() in _ANSWERS[:2]:
            return text.lower()
        if re.fullmatch(r"-?\d(\.\d+)?e\+1[0-5]", text):  # Arrow's spelling of a long code in a column of floats.
            text = repr(float(text))
        if time := _TIMESTAMP.fullmatch(text):
            return time[1] if time[2] == "00:00:00" else f"{time[1]} {time[2]}"
        return re.sub(r"^(-?\d+)[.,]00?$", r"\1", text)


class Coding:
    """The coders of one table, which `owner` names. `more_missing` are further texts that stand for no value."""

    def __init__(self, kinds: Kinds, owner: str, options: ReadOptions, more_missing: Collection[str] = ()) -> None:
        self._owner, self.names = owner, list(kinds)
        learned = (options.learned(DATES) or {}).values()
        self._categories = {
            name: Categories(self._place(name), {*NO_VALUE, *more_missing})
            for name, kind in kinds.items()
            if kind in (CATEGORY, TEXT)
        }
        self.dates = {
            name: Dates(kind, {*MISSING, *more_missing}, kind in learned)
            for name, kind in kinds.items()
            if kind not in (CATEGORY, TEXT, YES_OR_NO)
        }
        self._guessed = [name for name, kind in kinds.items() if kind == TEXT]

    def _place(self, name: str) -> str:
        return f"the column {name!r} of {self._owner}"

    def numbers(self, name: str, column: pa.Array) -> NDArray[np.float64]:
        """May raise `NotADate`."""
        if name in self._categories or name in self.dates:
            return (self._categories.get(name) or self.dates[name])(column)
        values = yes_or_no(texts := column.cast(pa.string()))
        unanswered = texts.take(arrow.from_numbers(np.flatnonzero(np.isnan(values))))
        if others := set(unanswered.to_pylist()) - {None, *MISSING}:
            raise DataError(f"Beside yes and no, {self._place(name)} holds {min(others)[:40]!r}; see --categories.")
        return values

    def __call__(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """With numbers in the place of the coded columns."""
        for name in self.names:
            try:
                with storage.blaming(f"No feature can be made of {self._place(name)}", (pa.ArrowException,)):
                    values = self.numbers(name, batch.column(name))
            except NotADate as stray:
                raise DataError(f"{stray.args[1][:40]!r} in {self._place(name)} {NotADate.PROBLEM}.") from None
            batch = batch.set_column(batch.schema.get_field_index(name), name, arrow.from_numbers(values))
        return batch

    def check_read_once(self) -> None:
        """For a table whose batches cannot be converted again."""
        if name := next((name for name, dates in self.dates.items() if dates.was_overturned), None):
            raise DataError(f"Only late dates in {self._place(name)} show which is the month; give it a type of date.")

    def reading(self, known_as: Mapping[str, str] | None = None) -> dict[str, Any]:
        """What a `Source` must say of these columns, once all their rows have been seen."""
        values = {name: coder.values for name, coder in self._categories.items()}
        for name, dates in self.dates.items():
            dates.check_order(self._place(name))
        for name in values:
            if name in self._guessed and are_dates(list(set(values[name]))):
                raise DataError(f"There are dates among other text in {self._place(name)}; see --na and --categories.")
        found: dict[str, dict[str, Any]] = {
            CATEGORIES: values,
            DATES: {name: dates.format for name, dates in self.dates.items()},
        }
        return {
            key: {known_as[name] if known_as else name: value for name, value in by_name.items()}
            for key, by_name in found.items()
            if by_name
        }
