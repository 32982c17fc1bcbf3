"""Text tables and workbooks, parsed into rows: in memory while they are few, otherwise on disk."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from dkmeans import storage
from dkmeans.errors import NoRowsError
from dkmeans.options.reading import CUBE_OPTIONS, ReadOptions
from dkmeans.readers.arrays.batches import feature_columns, feature_names, row_width
from dkmeans.readers.names import check_width, listing
from dkmeans.readers.partitions import partition_keys
from dkmeans.readers.source import ReadAgain, Records, Rows, Source
from dkmeans.readers.spill import TableBuffer
from dkmeans.readers.tables.decimals import DecimalMark
from dkmeans.readers.tables.extraction import Runs
from dkmeans.readers.tables.files import locate
from dkmeans.readers.tables.sheets import Sheet, filled, more_missing
from dkmeans.readers.tables.survey import Plan, Survey

OpenSheet = Callable[[str, str, ReadOptions], Sheet]


class TableParser:
    """Parses one or more files by a plan made from the first rows, and checks that plan on all of them."""

    def __init__(self, open_sheet: OpenSheet, locations: Sequence[str], name: str, options: ReadOptions) -> None:
        options.refuse(CUBE_OPTIONS, "a table")
        self._open_sheet, self._locations, self._name, self._options = open_sheet, locations, name, options
        self._marks: dict[int, DecimalMark] = {}
        self._survey = Survey(Plan(), self._marks, name, options)
        for index in range(len(locations)):
            if sheet := self._sheet(index):
                break
        else:
            raise NoRowsError(f"{name} has no rows of data.")
        # A lone workbook is loaded once. Of several, the memory cap allows for one at a time.
        self._only_sheet = sheet if len(locations) == 1 else None
        for _ in self._survey.read(index, sheet._replace(blocks=lambda: iter(())), self._keys(index)):
            pass
        self._plan = self._survey.conclude()._replace(ends={})

    @property
    def carried(self) -> list[str]:
        """The columns that go back with the labels."""
        return [*self._plan.roles.ids, *self._plan.roles.kept] if self._plan.roles else []

    def _keys(self, index: int) -> dict[str, str | None]:
        return partition_keys(storage.display(self._locations[index]))

    def _sheet(self, index: int) -> Sheet | None:
        """None if the file is empty."""
        name = storage.display(self._locations[index]) if len(self._locations) > 1 else self._name
        sheet = self._open_sheet(self._locations[index], name, self._options)
        return sheet if any(map(filled, sheet.head)) else None

    def batches(self) -> Iterator[Runs]:
        """The rows, in runs. May end in `ReadAgain`."""
        self._survey = survey = Survey(self._plan, self._marks, self._name, self._options)
        for index in range(len(self._locations)):
            if sheet := self._only_sheet or self._sheet(index):
                yield from survey.read(index, sheet, self._keys(index))
            del sheet  # Before the next is loaded.
        planned, self._plan = self._plan, survey.conclude()
        if planned != self._plan or any(file.decimal != file.mark.best for file in survey.files.values()):
            raise ReadAgain
        self._only_sheet = None
        if not any(file.lines.rows for file in survey.files.values()):
            raise NoRowsError(f"{self._name} has no rows of data.")
        if fault := next(iter(survey.faults), survey.extractor and survey.extractor.fault):
            raise fault

    def describe(self, records: Records, data: Rows, weights: Rows | None = None, truth: Rows | None = None) -> Source:
        """The input, once its batches have been taken."""
        survey, roles, extractor = self._survey, self._plan.roles, self._survey.extractor
        assert roles and extractor
        lines = {index: file.lines for index, file in survey.files.items()}
        file_rows = tuple(lines[index].rows if index in lines else 0 for index in range(len(self._locations)))
        notes = [*survey.notes, *roles.notes]
        if extractor.empty_rows:
            notes.append(f"Empty rows, which keep their places among the labels: {extractor.empty_rows:,}.")
        if empty := [storage.display(at) for at, rows in zip(self._locations, file_rows, strict=True) if not rows]:
            notes.append(f"Files with no rows: {listing(empty)}.")
        widths = {column: self._plan.vectors.get(column) for column in roles.features}
        check_width(row_width(widths), self._name)
        reading = roles.reading | extractor.coding.reading(roles.known_as)
        return Source(
            data,
            weights,
            truth,
            truth_names=extractor.classes.names if roles.truth else None,
            feature_names=feature_names({roles.known_as[column]: width for column, width in widths.items()}),
            name=self._name,
            has_nodata=bool(extractor.empty_rows) and not extractor.has_gaps,
            reading=reading | survey.reading | ({"na": na} if (na := more_missing(self._options)) else {}),
            notes=tuple(dict.fromkeys(notes)),
            warnings=(*roles.warnings, *survey.warnings),
            locate=partial(locate, list(lines.values()), feature_columns(widths), self._name),
            records=replace(records, ids=tuple(roles.ids), kept=tuple(roles.kept), file_rows=file_rows),
        )


def open_tables(open_sheet: OpenSheet, locations: Sequence[str], name: str, options: ReadOptions) -> Source:
    parser = TableParser(open_sheet, locations, name, options)
    while True:
        with suppress(ReadAgain):
            return _collect(parser, options)


def _collect(parser: TableParser, options: ReadOptions) -> Source:
    buffer = TableBuffer(options)
    for runs, id_columns in parser.batches():
        for role, run in runs.items():
            buffer.add(role, np.ascontiguousarray(run))
        if id_columns:
            buffer.ids.add(pa.Table.from_arrays(id_columns, parser.carried))
    return parser.describe(Records(batches=buffer.ids), **buffer.finish())
