"""Text tables and workbooks, parsed once into rows: in memory while they are few, otherwise on disk."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dkmeans import storage
from dkmeans.errors import DataError
from dkmeans.options.reading import CUBE_OPTIONS, ReadOptions
from dkmeans.readers.source import Records, Rows, Source
from dkmeans.readers.spill import IN_MEMORY_BYTES, RowBuffer
from dkmeans.readers.tables.roles import Roles
from dkmeans.readers.tables.sheets import CellError, Classes, RowBatch, Table
from dkmeans.storage.scratch import ScratchFolder
from dkmeans.threads import in_order

OpenTable = Callable[[str, str, ReadOptions, Roles | None], Table]


class _File(NamedTuple):
    first_row: int
    place: Callable[[int, str | None], str]
    blanks: list[NDArray[Any]]


class TableParser:
    """Parses one or more files with the same columns, once. The first decides the roles."""

    def __init__(self, open_table: OpenTable, locations: Sequence[str], name: str, options: ReadOptions) -> None:
        options.refuse(CUBE_OPTIONS, "a table")
        names = [name] if len(locations) == 1 else list(map(storage.display, locations))
        first = open_table(locations[0], names[0], options, None)
        self.roles: Roles = first.layout.roles
        self.notes = [*first.layout.notes, *self.roles.notes]
        self.warnings = list(self.roles.warnings)
        self.name, self.rows = name, 0
        self._classes = Classes()
        self._threads = options.parallelism
        self._files: list[_File] = []
        later = zip(locations[1:], names[1:], strict=True)
        self._tables = chain([first], (open_table(*file, options, self.roles) for file in later))

    def batches(self) -> Iterator[tuple[dict[str, NDArray[Any]], list[pa.Array]]]:
        """Runs of rows: their "data", any "weights" and "truth", and their id columns."""
        for table in self._tables:
            batches = self._parse(table)
            # A spreadsheet may end in a row of totals, which only the rows above it can give away.
            early, size = [], 0
            for batch in batches:
                early.append(batch)
                if (size := size + batch.values.nbytes) > IN_MEMORY_BYTES:
                    break
            else:
                early = self._without_totals([batch for batch in early if len(batch.values)])
            yield from (self._by_role(batch) for batch in chain(early, batches) if len(batch.values))
        if not self.rows:
            raise DataError(f"{self.name} has no rows of data.")

    def _by_role(self, batch: RowBatch) -> tuple[dict[str, NDArray[Any]], list[pa.Array]]:
        truth = None if batch.truth is None else self._classes.encode(batch.truth)
        runs = {"data": batch.values, "weights": batch.weights, "truth": truth}
        return {role: run for role, run in runs.items() if run is not None}, batch.ids

    def describe(self, records: Records, data: Rows, weights: Rows | None = None, truth: Rows | None = None) -> Source:
        """The input, once its batches have been taken."""
        return Source(
            data,
            weights,
            truth,
            truth_names=self._classes.names if self.roles.truth else None,
            feature_names=tuple(self.roles.known_as),
            name=self.name,
            reading=self.roles.reading,
            notes=tuple(self.notes),
            warnings=tuple(self.warnings),
            locate=lambda row, feature: self.place(row, self.roles.features[feature]).removesuffix(f" of {self.name}"),
            records=records,
        )

    def _parse(self, table: Table) -> Iterator[RowBatch]:
        file = _File(self.rows, partial(_place, table.layout.name, table.layout.start), [])
        self._files.append(file)
        seen = 0
        try:
            for batch in in_order(lambda parse: parse(), table.parsers, self._threads):
                file.blanks.append(np.array(batch.blanks, np.int64) + self.rows)
                self.rows += len(batch.values)
                seen += len(batch.values) + len(batch.blanks)
                yield batch
        except CellError as error:
            place = file.place(seen + error.row, error.column)
            raise DataError(f"{place[0].upper()}{place[1:]} {error.problem}.") from None

    def _without_totals(self, batches: list[RowBatch]) -> list[RowBatch]:
        if not batches or not _ends_in_totals(np.concatenate([batch.values for batch in batches])):
            return batches
        self.warnings.append(f"The totals in {self.place(self.rows - 1, None)} were left out.")
        self.rows -= 1
        values, weights, ids, truth, _ = batches[-1]
        weights, truth = (None if column is None else column[:-1] for column in (weights, truth))
        return [*batches[:-1], RowBatch(values[:-1], weights, [column[:-1] for column in ids], truth)]

    def place(self, row: int, column: str | None) -> str:
        file = self._files[bisect_right(self._files, row, key=lambda file: file.first_row) - 1]
        return file.place(row - file.first_row + sum(int((blanks <= row).sum()) for blanks in file.blanks), column)


def _place(name: str, start: int, row: int, column: str | None) -> str:
    """Rows are counted as a spreadsheet shows them."""
    return f"row {start + row + 1}" + (f", column {column!r}" if column else "") + f" of {name}"


def _ends_in_totals(values: NDArray[np.float64]) -> bool:
    last, rest = values[-1], values[:-1]
    if len(rest) < 4:
        return False
    with np.errstate(all="ignore"):
        sums = np.isclose(last, np.nansum(rest, axis=0), rtol=1e-5, atol=0) & (np.count_nonzero(rest, axis=0) > 2)
        towers = np.abs(last) > np.fmax.reduce(np.abs(rest), axis=0)
    return bool(2 * sums.sum() > np.count_nonzero(~np.isnan(last)) and (sums & towers).any())


class _Ids:
    """The id columns: held while they are few, then written to scratch."""

    def __init__(self, scratch: ScratchFolder) -> None:
        self._scratch = scratch
        self._held: list[pa.Table] = []
        self._files: list[str] = []

    def add(self, table: pa.Table) -> None:
        self._held.append(table)
        if sum(held.nbytes for held in self._held) > IN_MEMORY_BYTES // 2:
            self._files.append(location := self._scratch.new(".arrow"))
            storage.retry(lambda: _save_table(pa.concat_tables(self._held), location), location)
            self._held = []

    def __call__(self) -> Iterator[pa.Table]:
        for location in self._files:
            yield storage.parse_file(location, lambda file: pa.ipc.open_stream(file.read()).read_all())
        yield from self._held


def _save_table(table: pa.Table, location: str) -> None:
    with storage.open_file(location, "wb") as file, pa.ipc.new_stream(file, table.schema) as writer:
        writer.write_table(table)


def open_tables(open_table: OpenTable, locations: Sequence[str], name: str, options: ReadOptions) -> Source:
    parser, scratch = TableParser(open_table, locations, name, options), ScratchFolder(options.scratch)
    buffers = defaultdict(lambda: RowBuffer(scratch), data=RowBuffer(scratch, may_grow=options.memory is None))
    ids = _Ids(scratch)
    for runs, id_columns in parser.batches():
        for role, run in runs.items():
            buffers[role].add(run)
        if id_columns:
            ids.add(pa.Table.from_arrays(id_columns, parser.roles.ids))
    pa.default_memory_pool().release_unused()
    rows = {role: buffer.rows() for role, buffer in buffers.items()}
    return parser.describe(Records(tuple(parser.roles.ids), ids), **rows)
