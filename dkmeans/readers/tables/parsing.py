"""Text tables and workbooks, parsed once into rows: in memory while they are few, otherwise on disk."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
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
from dkmeans.readers.spill import IN_MEMORY_BYTES, Hoard, Spill
from dkmeans.readers.tables.roles import Roles
from dkmeans.readers.tables.sheets import CellError, Classes, Piece, Table
from dkmeans.storage.scratch import ScratchFolder
from dkmeans.threads import in_order


class _File(NamedTuple):
    first_row: int
    place: Callable[[int, str | None], str]
    blanks: list[NDArray[Any]]


class Parse:
    """One reading of one or more files with the same columns. The first decides the roles."""

    def __init__(self, kind: str, locations: Sequence[str], name: str, options: ReadOptions) -> None:
        options.refuse(CUBE_OPTIONS, "a table")
        if kind == "workbook":
            from dkmeans.readers.tables.workbooks import open_workbook as open_table
        else:
            from dkmeans.readers.tables.text import open_text as open_table
        names = [name] if len(locations) == 1 else list(map(storage.display, locations))
        first = open_table(locations[0], names[0], options, None)
        self.roles: Roles = first.sheet.roles
        self.notes = [*first.sheet.notes, *self.roles.notes]
        self.warnings = list(self.roles.warnings)
        self.name, self.rows = name, 0
        self._threads = options.parallelism
        self._files: list[_File] = []
        later = zip(locations[1:], names[1:], strict=True)
        self._tables = chain([first], (open_table(*file, options, self.roles) for file in later))

    def pieces(self) -> Iterator[Piece]:
        for table in self._tables:
            pieces = self._parse(table)
            # A spreadsheet may end in a row of totals, which only the rows above it can give away.
            early, size = [], 0
            for piece in pieces:
                early.append(piece)
                if (size := size + piece.values.nbytes) > IN_MEMORY_BYTES:
                    break
            else:
                early = self._without_totals([piece for piece in early if len(piece.values)])
            yield from (piece for piece in chain(early, pieces) if len(piece.values))
        if not self.rows:
            raise DataError(f"{self.name} has no rows of data.")

    def describe(self, data: Rows, classes: Classes, records: Records) -> Source:
        """The input, once its pieces have been taken."""
        return Source(
            data,
            truth_names=classes.names if self.roles.truth else None,
            feature_names=tuple(self.roles.known_as),
            name=self.name,
            reading=self.roles.reading,
            notes=tuple(self.notes),
            warnings=tuple(self.warnings),
            locate=lambda row, feature: self.place(row, self.roles.features[feature]).removesuffix(f" of {self.name}"),
            records=records,
        )

    def _parse(self, table: Table) -> Iterator[Piece]:
        file = _File(self.rows, partial(_place, table.sheet.name, table.sheet.start), [])
        self._files.append(file)
        seen = 0
        try:
            for piece in in_order(lambda parse: parse(), table.parsers, self._threads):
                file.blanks.append(np.array(piece.blanks, np.int64) + self.rows)
                self.rows += len(piece.values)
                seen += len(piece.values) + len(piece.blanks)
                yield piece
        except CellError as error:
            place = file.place(seen + error.row, error.column)
            raise DataError(f"{place[0].upper()}{place[1:]} {error.problem}.") from None

    def _without_totals(self, pieces: list[Piece]) -> list[Piece]:
        if not pieces or not _ends_in_totals(np.concatenate([piece.values for piece in pieces])):
            return pieces
        self.warnings.append(f"The totals in {self.place(self.rows - 1, None)} were left out.")
        self.rows -= 1
        values, weights, ids, truth, _ = pieces[-1]
        weights, truth = (None if column is None else column[:-1] for column in (weights, truth))
        return [*pieces[:-1], Piece(values[:-1], weights, [column[:-1] for column in ids], truth)]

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
            yield storage.fetch(lambda location=location: _load_table(location), location)  # type: ignore[misc]
        yield from self._held


def _save_table(table: pa.Table, location: str) -> None:
    with storage.open_file(location, "wb") as file, pa.ipc.new_stream(file, table.schema) as writer:
        writer.write_table(table)


def _load_table(location: str) -> pa.Table:
    with storage.open_file(location) as file:
        return pa.ipc.open_stream(file.read()).read_all()


def open_tables(kind: str, locations: Sequence[str], name: str, options: ReadOptions) -> Source:
    parse = Parse(kind, locations, name, options)
    roles, scratch, classes = parse.roles, ScratchFolder(options.scratch), Classes()
    data, weights, truth, ids = Hoard(scratch, options.memory), Spill(scratch), Spill(scratch), _Ids(scratch)
    for piece in parse.pieces():
        data.add(piece.values)
        if piece.weights is not None:
            weights.add(piece.weights)
        if piece.truth is not None:
            truth.add(classes.encode(piece.truth))
        if roles.ids:
            ids.add(pa.Table.from_arrays(piece.ids, roles.ids))
    pa.default_memory_pool().release_unused()
    source = parse.describe(data.rows(), classes, Records(tuple(roles.ids), ids))
    return replace(
        source, weights=weights.rows() if roles.weights else None, truth=truth.rows() if roles.truth else None
    )
