"""One pass over a table's files. It converts the rows by a plan, and finds the plan that all of them call for."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from dkmeans.errors import DataError
from dkmeans.options.reading import ReadOptions
from dkmeans.readers import arrow
from dkmeans.readers.columns.classes import Classes
from dkmeans.readers.columns.evidence import Column
from dkmeans.readers.columns.roles import Roles, choose_roles, unsettled
from dkmeans.readers.names import listing
from dkmeans.readers.tables.batches import Batch, Converter, to_vectors, vector_width
from dkmeans.readers.tables.files import File, Lines
from dkmeans.readers.tables.layout import Layout, Sheet, find_layout
from dkmeans.readers.tables.numerals import VECTOR, DecimalMark, as_mask, flags, tidied
from dkmeans.readers.tables.text import RowError
from dkmeans.threads import in_order

Runs: TypeAlias = tuple[dict[str, NDArray[Any]], list[pa.Array]]

_FEW_WORDS = 2  # So few distinct words among numbers stand for missing values, however often they come.
_TRUTH_VALUES = arrow.from_strings(["false", "true", "no", "yes"])


@dataclass(frozen=True)
class Plan:
    """All that must be known before a row can be converted."""

    roles: Roles | None = None
    numeric: frozenset[str] | None = None
    vectors: Mapping[str, int] = field(default_factory=dict)
    """The length of the lists in each feature column that holds lists."""
    decimals: Mapping[int, str] = field(default_factory=dict)
    ends: Mapping[int, int] = field(default_factory=dict)
    """By file: the decimal marks that its first rows do not give, and the rows above its footer if it has one."""

    def reads_as(self, other: Plan, files: Sequence[File]) -> bool:
        def key(plan: Plan) -> Any:
            return plan.roles and (plan.roles.features, plan.roles.ids, plan.roles.weights, plan.roles.truth)

        is_same = (key(self), self.numeric, self.vectors, self.ends) == (
            key(other),
            other.numeric,
            other.vectors,
            other.ends,
        )
        return is_same and all(other.decimals.get(file.index, file.decimal) == file.decimal for file in files)


class _Field:
    """A column of cells, which holds numbers if most of them are."""

    def __init__(self, column: Column) -> None:
        self.column, self.numbers, self.words = column, 0, 0
        self.first_words: tuple[str, ...] = ()

    def count(self, batch: Batch, at: int) -> None:
        is_number, is_word = (
            kind[batch.places[at], : batch.numbers.shape[1]] for kind in (batch.is_number, batch.is_word)
        )
        self.numbers += int(np.count_nonzero(is_number))
        self.words += int(np.count_nonzero(is_word))
        if len(self.first_words) <= _FEW_WORDS and is_word.any():
            fresh = batch.texts(at).filter(as_mask(is_word)).unique()[: _FEW_WORDS + 1].to_pylist()
            self.first_words = tuple(dict.fromkeys([*self.first_words, *fresh]))

    @property
    def is_numeric(self) -> bool:
        return self.numbers >= max(1, self.words) or (self.numbers > _FEW_WORDS >= len(self.first_words))


class Survey:
    def __init__(self, plan: Plan, name: str, options: ReadOptions) -> None:
        self._plan, self._name, self._options = plan, name, options
        self._fields: dict[str, _Field] = {}
        self._numeric = plan.numeric
        self._has_header = True
        self._empty_rows, self._has_gaps = 0, False
        self._strays: list[DataError] = []
        self.files: list[File] = []
        self.classes = Classes()
        self.notes: list[str] = []
        self.warnings: list[str] = []
        self.faults: list[DataError] = []
        """They count only once the plan stands, since a wrong plan may be their cause."""
        self.reading: dict[str, Any] = {}

    @property
    def misses_only_empty_rows(self) -> bool:
        return bool(self._empty_rows) and not self._has_gaps

    def read(self, index: int, sheet: Sheet, keys: Mapping[str, str | None]) -> Iterator[Runs]:
        roles, options = self._plan.roles, self._options
        known = (roles and roles.has_header and roles.features) or options.learned("columns") or ()
        layout = find_layout(sheet, options, known)
        self._has_header = self._has_header if self.files else layout.has_header
        names = [*layout.names, *(key for key in keys if key not in layout.names)]
        at = {name: at for at, name in enumerate(names)}
        fields = self._add_fields(names, layout, keys)
        wanted, texts = [], []
        if roles:
            wanted, texts = (
                [*roles.features, *filter(None, [roles.weights])],
                [*roles.ids, *filter(None, [roles.truth])],
            )
        asked = set(wanted)
        opaque = {at for at, each in enumerate(fields) if _is_declared(each.column) and names[at] not in asked}
        if self._numeric is None:
            self._numeric = frozenset(names[at] for at in layout.numeric - opaque)
        plain = {at[name] for name in self._numeric.intersection(layout.names).difference(texts)} - opaque
        head = sheet.head[layout.start :]
        shown = DecimalMark()
        voters = sorted(layout.numeric - opaque)[:200]
        cells = [row[at] for row in head[:200] for at in voters if at < len(row)]
        shown.add(tidied(arrow.from_strings([cell for cell in cells if isinstance(cell, str)])))
        decimal = options.decimal or self._plan.decimals.get(index) or shown.proven or "."
        is_open = not (options.decimal or shown.proven)
        # Until the mark is known, a point in a file with semicolons must not be read unseen.
        plain_type = pa.int64() if is_open and sheet.delimiter == ";" else pa.float64()
        values = [keys[name] or "" for name in names[len(layout.names) :]]
        convert = Converter(layout, sheet.delimiter, decimal, plain, opaque, values, plain_type)
        self.files.append(
            file := File(index, sheet.delimiter, Lines(sheet.name, sheet.first_line + layout.start), shown, decimal)
        )
        try:
            for batch in in_order(convert, chain([head], sheet.blocks()), options.parallelism):
                file.footer.add(batch, len(layout.names))
                file.lines.letters.append(batch.lines if b"b" in batch.lines else len(batch.lines))
                if is_open:
                    shown.add(batch.numerals)
                rows = min(batch.numbers.shape[1], self._plan.ends.get(index, file.footer.rows) - file.rows)
                if rows > 0:
                    batch = batch._replace(numbers=batch.numbers[:, :rows])
                    self._examine(batch, fields)
                    if lacking := [name for name in wanted + texts if name not in at]:
                        lack = f"lacks the columns {listing(lacking)}" if layout.has_header else "lacks a header"
                        raise DataError(f"{sheet.name} {lack}, which other files have.")
                    if roles:
                        yield self._by_role(batch, roles, at, wanted)
                    file.lines.rows += rows
        except RowError as error:
            place = file.lines.place(file.footer.rows + error.args[0])
            raise DataError(f"R{place[1:]} {error.args[1]}.") from None
        self.notes += sheet.notes

    def _add_fields(self, names: list[str], layout: Layout, keys: Mapping[str, Any]) -> list[_Field]:
        for at, name in enumerate(names):
            if name not in self._fields:
                declared: Any = "partition" if name in keys else "index" if at < layout.index_columns else None
                self._fields[name] = _Field(Column(name, declared, name not in layout.unnamed))
        return [self._fields[name] for name in names]

    def _examine(self, batch: Batch, fields: list[_Field]) -> None:
        rows, in_doubt = batch.numbers.shape[1], set(unsettled([each.column for each in fields]))
        for at, (each, has_gaps) in enumerate(zip(fields, np.isnan(batch.sums).tolist(), strict=True)):
            if not has_gaps:
                each.numbers += rows
            elif at in batch.places:
                each.count(batch, at)
            else:
                each.numbers += rows - int(np.count_nonzero(np.isnan(batch.numbers[at])))
            if each.column in in_doubt and each.column.name in (self._numeric or ()):
                each.column.add_numbers(batch.numbers[at])
            elif each.column in in_doubt:
                each.column.add(batch.texts(at))

    def _by_role(self, batch: Batch, roles: Roles, at: Mapping[str, int], wanted: list[str]) -> Runs:
        rows, parts = batch.numbers.shape[1], []
        columns = [at[name] for name in wanted]
        is_run = columns == list(range(columns[0], columns[-1] + 1))  # Then a slice spares a copy.
        numbers = batch.numbers[slice(columns[0], columns[-1] + 1) if is_run else columns]
        has_gaps = np.isnan(batch.sums[columns])
        for place in np.flatnonzero(has_gaps).tolist():
            name, column = wanted[place], columns[place]
            if column not in batch.places:
                continue
            texts, values = batch.texts(column), numbers[place]
            if name in self._plan.vectors:
                vectors, is_stray = to_vectors(texts, self._plan.vectors[name])
                self._note_strays(texts, is_stray, name, f"is no list of {vectors.shape[1]} numbers", "--columns")
                parts.append((place, vectors))
                continue
            if name not in (self._numeric or ()):
                truth = pc.index_in(pc.ascii_lower(pc.ascii_trim_whitespace(texts)), _TRUTH_VALUES)
                values[:] = np.where(np.isnan(values), arrow.to_numbers(truth) % 2, values)
            for kind, problem, option in (
                (batch.is_word, "is not a number", "--columns" if self.files[-1].rows else "--columns and --header"),
                (batch.is_number, "has another decimal mark than the rest", "--decimal"),
            ):
                self._note_strays(texts, kind[batch.places[column], :rows] & np.isnan(values), name, problem, option)
        data = numbers[: len(roles.features)].T
        for place, vectors in reversed(parts):
            data = np.hstack([data[:, :place], vectors, data[:, place + 1 :]])
        runs: dict[str, NDArray[Any]] = {"data": np.ascontiguousarray(data)}
        is_empty = np.frombuffer(batch.lines.replace(b"b", b""), "S1")[:rows] == b"e"
        self._empty_rows += int(is_empty.sum())
        self._has_gaps = self._has_gaps or bool(has_gaps.any() and np.isnan(data[~is_empty]).any())
        if roles.weights:
            runs["weights"] = np.where(is_empty, 0, numbers[-1])
        if roles.truth:
            runs["truth"] = self.classes.encode(batch.texts(at[roles.truth]))
        # Copies, which do not keep the batch's other cells alive.
        ids = [batch.texts(at[name]) for name in roles.ids]
        ids = [pa.concat_arrays([texts]) for texts in ids] if len(batch.places) > len(ids) else ids
        for name, texts in zip(roles.ids, ids, strict=True):
            # Arrow refuses bad bytes, so only rows that were read one by one, all as text, can hold them.
            if not self._options.encoding and len(batch.places) == len(at) and self.files[-1].delimiter:
                is_garbled = flags(pc.match_substring(texts, "\N{REPLACEMENT CHARACTER}"))
                self._note_strays(texts, is_garbled, name, "is not in the encoding of the rest", "--encoding")
        return runs, ids

    def _note_strays(self, texts: pa.Array, is_stray: NDArray[np.bool_], name: str, problem: str, option: str) -> None:
        if not self._strays and is_stray.any():
            file, row = self.files[-1], int(is_stray.argmax())
            place, cell = file.lines.place(file.rows + row, name), texts[row].as_py()[:40]
            fault = f"holds {cell!r}, which {problem}; correct it, or see {option}"
            if cell.strip().removeprefix("\ufeff") == name:
                fault = "repeats the header, as where files were joined; delete that row, or give the files themselves"
            self._strays.append(DataError(f"R{place[1:]} {fault}."))

    def conclude(self) -> Plan:
        """The plan that the rows which were read call for."""
        fields, decimals = self._fields, self._decimal_marks()
        numeric = frozenset(name for name, each in fields.items() if each.is_numeric)
        vectors = {}
        for name, each in fields.items():
            if name not in numeric and each.words and VECTOR.fullmatch(each.first_words[0].strip()):
                each.column.kind, vectors[name] = "vector", vector_width(each.first_words[0])
        try:
            roles = choose_roles([each.column for each in fields.values()], self._options, self._name, self._has_header)
        except DataError as fault:
            self.faults.append(fault)
            return Plan(None, numeric, {}, decimals, self._ends(keeps_empty=False))
        used = {*roles.features, *roles.ids, roles.weights, roles.truth}
        if self._options.columns is None and self._options.like is None:
            mixed = (name for name, each in fields.items() if each.numbers and each.words and name not in used)
            self.warnings += (
                f"The column {name!r} holds some numbers but was left out; see --columns." for name in mixed
            )
            displaced = [name for name in fields if name in numeric and name not in used]
            if 0 < vectors.get(first := roles.features[0], 0) <= len(displaced):
                self.warnings.append(
                    f"The features are the lists in {first!r}, not {listing(displaced)}; see --columns."
                )
        ends = self._ends(keeps_empty=len(roles.features) == len(fields))
        self.faults += self._strays
        if self._empty_rows:
            self.notes.append(f"Empty rows, which keep their places among the labels: {self._empty_rows:,}.")
        return Plan(roles, numeric, {name: vectors[name] for name in roles.features if name in vectors}, decimals, ends)

    def _decimal_marks(self) -> dict[int, str]:
        marks, learned = {}, self._options.learned
        known = {learned("delimiter"): learned("decimal")} if learned("decimal") else {}
        known |= {file.delimiter: file.shown.proven for file in self.files if file.shown.proven}
        for file in self.files:
            try:
                mark = self._options.decimal or file.decimal_mark(known, self.warnings)
            except DataError as fault:
                self.faults.append(fault)
                continue
            if mark:
                marks[file.index] = mark
                self.reading = self.reading or {"decimal": mark, "delimiter": file.delimiter}
        if "," in marks.values():
            self.notes.append("Commas in numbers are read as decimal marks.")
        return marks

    def _ends(self, keeps_empty: bool) -> dict[int, int]:
        """Empty rows at the end are missing values in a table of nothing but features, and else are left-overs."""
        ends: dict[int, int] = {}
        for file in self.files:
            footer, choice = file.footer, self._options.totals
            end, place = footer.data_rows(keeps_empty and bool(file.delimiter)), file.lines.place(footer.last_full_row)
            try:
                has_totals = choice == "drop" if choice else footer.ends_in_totals(file.lines.place, self.warnings)
            except DataError as fault:
                self.faults.append(fault)
                has_totals = False
            if end < footer.rows:
                self.notes.append(f"What stands from {file.lines.place(end)} on is not data.")
            if has_totals:
                end = max(0, footer.last_full_row)
                self.warnings.append(f"The totals in {place} were left out; see --totals.")
            ends |= {file.index: end} if end < footer.rows else {}
        return ends


def _is_declared(column: Column) -> bool:
    return column.marked_as in ("id", "index", "partition")
