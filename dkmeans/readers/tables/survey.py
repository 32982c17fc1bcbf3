"""One pass over a table's files. It converts the rows by a plan, and finds the plan that all of them call for."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from dkmeans.errors import DataError
from dkmeans.options.reading import ReadOptions
from dkmeans.readers.columns.coding import CATEGORY, TEXT, YES_OR_NO, Kinds, choose_kinds
from dkmeans.readers.columns.evidence import Column, add_numbers
from dkmeans.readers.columns.roles import Roles, choose_roles, unsettled
from dkmeans.readers.names import listing
from dkmeans.readers.tables.batches import OTHER_MARK, WORD, Batch, Converter
from dkmeans.readers.tables.decimals import DecimalMark
from dkmeans.readers.tables.extraction import Extractor, Runs
from dkmeans.readers.tables.files import File
from dkmeans.readers.tables.layout import Layout, find_layout
from dkmeans.readers.tables.numerals import as_mask, is_number, vector_width
from dkmeans.readers.tables.sheets import Sheet, more_missing
from dkmeans.threads import in_order

_FEW_WORDS = 2  # So few distinct words among numbers stand for missing values, however often they come.


class Plan(NamedTuple):
    """All that must be known before a row can be converted. The first pass starts with none of it."""

    roles: Roles | None = None
    numeric: Collection[str] | None = None
    vectors: Mapping[str, int] = {}
    """The length of the lists in each feature column that holds lists."""
    coded: Mapping[str, str] = {}
    """The `Kinds` of the features that are categories or dates."""
    ends: Mapping[int, int] = {}
    """For each file that has a footer, the rows above it."""


class _CellColumn(Column):
    """A column of untyped cells, which holds numbers if most of them are."""

    numbers = words = 0
    first_words: tuple[str, ...] = ()

    def count_words(self, batch: Batch, at: int) -> None:
        is_word = batch.kinds[at] == WORD
        self.words += int(np.count_nonzero(is_word))
        if len(self.first_words) <= _FEW_WORDS:
            fresh = batch.texts(at).filter(as_mask(is_word)).unique()[: _FEW_WORDS + 1].to_pylist()
            self.first_words = tuple(dict.fromkeys([*self.first_words, *fresh]))

    @property
    def is_numeric(self) -> bool:
        return self.numbers >= max(1, self.words) or (self.numbers > _FEW_WORDS >= len(self.first_words))


class Survey:
    """`marks` has the files' decimal marks as far as earlier passes know them, and is added to."""

    def __init__(self, plan: Plan, marks: dict[int, DecimalMark], name: str, options: ReadOptions) -> None:
        self._plan, self._marks, self._name, self._options = plan, marks, name, options
        self._columns: dict[str, _CellColumn] = {}
        self._numeric, self._has_header = plan.numeric, True
        self.extractor = plan.roles and Extractor(
            plan.roles, plan.numeric or (), plan.vectors, plan.coded, name, options
        )
        self.files: dict[int, File] = {}
        self.notes: list[str] = []
        self.warnings: list[str] = []
        self.faults: list[DataError] = []
        """They count only once the plan stands, since a wrong plan may be their cause."""
        self.reading: dict[str, Any] = {}

    def read(self, index: int, sheet: Sheet, keys: Mapping[str, str | None]) -> Iterator[Runs]:
        """Read the file with this `index`. Its partition `keys` are columns too, which follow its own."""
        roles, options = self._plan.roles, self._options
        known = roles.features if roles and roles.has_header else options.learned("columns") or ()
        layout = find_layout(sheet, options, known)
        added = {key: value or "" for key, value in keys.items() if key not in layout.names}
        names = [*layout.names, *added]
        columns = self._columns_named(names, layout, keys)
        opaque = self._opaque(columns)
        if not self.files:
            self._has_header = layout.has_header
        if self._numeric is None:
            self._numeric = {names[at] for at in layout.numeric - opaque}
        mark = self._marks.setdefault(index, DecimalMark(options.decimal, sheet.delimiter))
        file = self.files[index] = File(sheet, layout, layout.numeric - opaque, mark)
        plain, missing = self._plain(layout.names) - opaque, more_missing(options)
        numeric = {at for at, name in enumerate(layout.names) if name in self._numeric}
        convert = Converter(
            layout, sheet.delimiter, file.decimal, mark, missing, numeric, plain, opaque, list(added.values())
        )
        batches = in_order(convert, chain([sheet.head[layout.start :]], sheet.blocks()), options.parallelism)
        for batch in file.follow(batches, self._plan.ends.get(index)):
            self._examine(batch, columns)
            if self.extractor:
                if not file.lines.rows:
                    self.extractor.begin_file(names, layout.has_header, file.lines)
                yield self.extractor(batch)
        self.notes += sheet.notes
        if layout.may_start_with_names:
            self.warnings.append(
                f"The first row of data, {file.lines.place(0)}, has no values and gets the label -1. It may only name "
                "the ids, as pandas writes a table; if so, delete it, or pass over its label."
            )

    def _columns_named(self, names: list[str], layout: Layout, keys: Collection[str]) -> list[_CellColumn]:
        for at, name in enumerate(names):
            if name not in self._columns:
                declared: Any = "partition" if name in keys else "index" if at < layout.index_columns else None
                self._columns[name] = _CellColumn(name, declared, name not in layout.unnamed)
        return [self._columns[name] for name in names]

    def _opaque(self, columns: Sequence[Column]) -> set[int]:
        """The declared ids and keys, whose cells need no look unless they are asked for as numbers."""
        asked = set(self._plan.roles.as_numbers if self._plan.roles else ())
        return {at for at, column in enumerate(columns) if column.is_declared and column.name not in asked}

    def _plain(self, names: Sequence[str]) -> set[int]:
        """The columns that Arrow may parse straight into numbers."""
        if any(map(is_number, more_missing(self._options))):  # Arrow would take such a text for a number if padded.
            return set()
        as_text = {*self._plan.coded, *(self._plan.roles.as_text if self._plan.roles else ())}
        return {at for at, name in enumerate(names) if name in (self._numeric or ()) and name not in as_text}

    def _examine(self, batch: Batch, columns: list[_CellColumn]) -> None:
        """Count each column's numbers and words, and show its values to it while its role is open."""
        counts, gaps = np.full(len(columns), batch.rows), np.flatnonzero(np.isnan(batch.sums))
        kinds = batch.kinds[gaps]
        counts[gaps] = np.count_nonzero(~np.isnan(batch.numbers[gaps]) | (kinds == OTHER_MARK), axis=1)
        for column, count in zip(columns, counts.tolist(), strict=True):
            column.numbers += count
        for at in gaps[(kinds == WORD).any(axis=1)].tolist():
            columns[at].count_words(batch, at)
        in_doubt, numeric = set(unsettled(columns)), []
        for at in (at for at, column in enumerate(columns) if column in in_doubt):
            if columns[at].name in (self._numeric or ()):
                numeric.append(at)
            else:
                columns[at].add(batch.texts(at))
        if numeric:
            add_numbers([columns[at] for at in numeric], batch.numbers[numeric])

    @contextmanager
    def _deferring_faults(self) -> Iterator[None]:
        try:
            yield
        except DataError as fault:
            self.faults.append(fault)

    def conclude(self) -> Plan:
        """The plan that the rows which were read call for."""
        self._settle_marks()
        columns, roles = self._columns, None
        numeric = {name for name, column in columns.items() if column.is_numeric}
        vectors = {}
        for name, column in columns.items():
            if name not in numeric and column.words and (width := vector_width(column.first_words[0])):
                column.kind, vectors[name] = "vector", width
        with self._deferring_faults():
            roles = choose_roles(list(columns.values()), self._options, self._name, self._has_header)
        features = roles.features if roles else []
        vectors = {name: vectors[name] for name in features if name in vectors}
        if roles and self._options.columns is None and self._options.like is None:
            self._warn_of_numbers_left_out(roles, vectors)
        # Empty rows at the end are missing values in a table of nothing but features, and else are left-overs.
        ends = self._ends(keeps_empty=len(features) == len(columns))
        return Plan(roles, numeric, vectors, self._coded(roles, {*numeric, *vectors}) if roles else {}, ends)

    def _coded(self, roles: Roles, numeric: Collection[str]) -> Kinds:
        def examples_of(name: str) -> Sequence[str] | None:
            column = self._columns[name]
            return None if name in numeric or not column.words else (*column.examples, *column.first_words)

        kinds = choose_kinds(roles.known_as, roles.categories, examples_of, self._options)
        # Only a whole pass shows whether days or months come first. Yes and no need no coder: see `_fill_gaps`.
        dates = self.extractor.coding.dates if self.extractor else {}
        settled = {name: dates[name].format for name in dates if kinds.get(name, TEXT) not in (CATEGORY, TEXT)}
        return {name: kind for name, kind in {**kinds, **settled}.items() if kinds[name] != YES_OR_NO}

    def _warn_of_numbers_left_out(self, roles: Roles, vectors: Mapping[str, int]) -> None:
        used = {*roles.as_numbers, *roles.ids, roles.truth}
        left = [column for name, column in self._columns.items() if name not in used]
        for column in left:
            if column.numbers and column.words:
                self.warnings.append(f"The column {column.name!r} holds some numbers but was left out; see --columns.")
        displaced = [column.name for column in left if column.is_numeric]
        if 0 < vectors.get(first := roles.features[0], 0) <= len(displaced):
            self.warnings.append(f"The features are the lists in {first!r}, not {listing(displaced)}; see --columns.")

    def _settle_marks(self) -> None:
        learned = self._options.learned
        known = {(file.mark.delimiter, file.mark.proven) for file in self.files.values() if file.mark.proven}
        if learned("decimal") and learned("delimiter") not in dict(known):
            known.add((learned("delimiter"), learned("decimal")))
        for file in self.files.values():
            with self._deferring_faults():
                if mark := file.mark.settle(known, file.lines.name, self.warnings):
                    self.reading = self.reading or {"decimal": mark, "delimiter": file.mark.delimiter}
        if any(file.mark.best == "," for file in self.files.values()):
            self.notes.append("Commas in numbers are read as decimal marks.")

    def _ends(self, keeps_empty: bool) -> dict[int, int]:
        ends = {}
        for index, file in self.files.items():
            with self._deferring_faults():
                end = file.data_rows(self._options.totals, keeps_empty, self.notes, self.warnings)
                if end < file.footer.rows:
                    ends[index] = end
        return ends
