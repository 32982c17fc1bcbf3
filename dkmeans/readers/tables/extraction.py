"""From a batch of cells to what the roles ask for: features, weights, classes and ids."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from dkmeans.errors import DataError
from dkmeans.options.reading import ReadOptions
from dkmeans.readers.columns.classes import Classes
from dkmeans.readers.columns.coding import Coding, Kinds, yes_or_no
from dkmeans.readers.columns.dates import NotADate
from dkmeans.readers.columns.roles import Roles
from dkmeans.readers.names import listing
from dkmeans.readers.tables.batches import EMPTY, OTHER_MARK, WORD, Batch
from dkmeans.readers.tables.files import Lines
from dkmeans.readers.tables.numerals import as_mask, flags, to_vectors
from dkmeans.readers.tables.sheets import more_missing

Runs: TypeAlias = tuple[dict[str, NDArray[Any]], list[pa.Array]]
"""The "data" of some rows, in any order in memory; any "weights" and "truth"; and their id and kept columns."""


class Extractor:
    """Takes all the batches of a table, in order."""

    def __init__(
        self,
        roles: Roles,
        numeric: Collection[str],
        vectors: Mapping[str, int],
        coded: Kinds,
        name: str,
        options: ReadOptions,
    ) -> None:
        self._roles, self._numeric, self._vectors, self._options = roles, numeric, vectors, options
        self.classes, self.coding = Classes(), Coding(coded, name, options, more_missing(options))
        self.empty_rows = 0
        self.has_gaps = False
        """Whether a row that is not empty lacks a feature."""
        self.fault: DataError | None = None
        """The first cell that does not suit its role. It is not raised, since the roles may yet be overturned."""

    def begin_file(self, names: Sequence[str], has_header: bool, lines: Lines) -> None:
        self._at, self._lines = {name: at for at, name in enumerate(names)}, lines
        if lacking := [name for name in (*self._roles.as_numbers, *self._roles.as_text) if name not in self._at]:
            lack = f"lacks the columns {listing(lacking)}" if has_header else "lacks a header"
            raise DataError(f"{lines.name} {lack}, which other files have.")
        self._wanted = np.array([self._at[name] for name in self._roles.as_numbers])

    def __call__(self, batch: Batch) -> Runs:
        roles, wanted = self._roles, self._wanted
        # A slice spares a copy, but keeps the other columns in memory.
        is_run = (np.diff(wanted) == 1).all() and 2 * len(wanted) > len(batch.numbers) and not self.coding.names
        numbers = batch.numbers[slice(wanted[0], wanted[-1] + 1) if is_run else wanted]
        is_empty = np.frombuffer(batch.row_kinds, "S1") == EMPTY
        for name in self.coding.names:
            self._code(batch, name, ~is_empty, numbers[roles.features.index(name)])
        data, with_gaps = numbers[: len(roles.features)].T, np.flatnonzero(np.isnan(batch.sums[wanted])).tolist()
        vectors = {}
        for place in (place for place in with_gaps if wanted[place] in batch.places):  # Those with text to look at.
            name, is_weight = roles.as_numbers[place], place == len(roles.features)
            if name in self._vectors:
                vectors[place] = self._lists(batch, name)
            elif name not in self.coding.names or is_weight:
                self._fill_gaps(batch, name, numbers[place])
        for place, values in reversed(vectors.items()):
            data = np.hstack([data[:, :place], values, data[:, place + 1 :]])
        runs: dict[str, NDArray[Any]] = {"data": data}
        self.empty_rows += int(np.count_nonzero(is_empty))
        self.has_gaps = self.has_gaps or bool(with_gaps and np.isnan(data[~is_empty]).any())
        if roles.weights:
            runs["weights"] = np.where(is_empty, 0, numbers[-1])
        if roles.truth:
            runs["truth"] = self.classes.encode(batch.texts(self._at[roles.truth]))
        return runs, [self._texts(batch, name) for name in (*roles.ids, *roles.kept)]

    def _code(self, batch: Batch, name: str, is_filled: NDArray[np.bool_], values: NDArray[np.float64]) -> None:
        """Put a category's codes, or the days of dates, in `values`."""
        values[:] = np.nan
        try:
            values[is_filled] = self.coding.numbers(name, self._texts(batch, name).filter(as_mask(is_filled)))
        except NotADate as stray:
            self._check(batch, name, np.cumsum(is_filled) > stray.args[0], NotADate.PROBLEM)

    def _lists(self, batch: Batch, name: str) -> NDArray[np.float64]:
        at, width = self._at[name], self._vectors[name]
        vectors, is_list = to_vectors(batch.texts(at), width)
        is_stray = ~is_list & ((batch.kinds[at] != 0) | ~np.isnan(batch.numbers[at]))
        self._check(batch, name, is_stray, f"is no list of {width} numbers; correct it, or see --columns")
        return vectors

    def _fill_gaps(self, batch: Batch, name: str, values: NDArray[np.float64]) -> None:
        """A column of text may hold true and false. Any other cell with no number must be a missing value."""
        texts, kinds = batch.texts(self._at[name]), batch.kinds[self._at[name]]
        if name not in self._numeric:
            values[:] = np.where(np.isnan(values), yes_or_no(texts), values)
        if (is_word := (kinds == WORD) & np.isnan(values)).any():
            missing = ",".join([*more_missing(self._options), texts[int(is_word.argmax())].as_py().strip()[:40]])
            options = "--categories or --columns" if self._lines.rows else "--categories, --columns and --header"
            advice = f"take it as a missing value with --na {missing!r} and --missing skip, or see {options}"
            self._check(batch, name, is_word, f"is not a number; correct it, or {advice}")
        problem = "has another decimal mark than the rest; correct it, or see --decimal"
        self._check(batch, name, kinds == OTHER_MARK, problem)

    def _texts(self, batch: Batch, name: str) -> pa.Array:
        texts = batch.texts(self._at[name])
        if batch.may_be_garbled and not self._options.encoding:
            is_garbled = flags(pc.match_substring(texts, "\N{REPLACEMENT CHARACTER}"))
            self._check(batch, name, is_garbled, "is not in the encoding of the rest; correct it, or see --encoding")
        # A copy does not keep the batch's other cells alive.
        return pa.concat_arrays([texts]) if len(batch.places) > 1 else texts

    def _check(self, batch: Batch, name: str, is_stray: NDArray[np.bool_], problem: str) -> None:
        """Keep the first of a column's stray cells as the `fault`."""
        if self.fault is None and is_stray.any():
            row = int(is_stray.argmax())
            cell = batch.texts(self._at[name])[row].as_py()[:40]
            fault = f"holds {cell!r}, which {problem}"
            if cell.strip().removeprefix("\ufeff") == name:
                fault = "repeats the header, as where files were joined; delete that row, or give the files themselves"
            self.fault = self._lines.fault(self._lines.rows + row, name, fault)
