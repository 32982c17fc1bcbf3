"""One file of a table as it is read: where its rows stand, and where its data ends."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from dkmeans.errors import DataError
from dkmeans.readers import arrow
from dkmeans.readers.tables.batches import BLANK, DATA, EMPTY, Batch
from dkmeans.readers.tables.decimals import DecimalMark
from dkmeans.readers.tables.footers import Footer
from dkmeans.readers.tables.layout import Layout
from dkmeans.readers.tables.numerals import tidied
from dkmeans.readers.tables.sheets import RowError, Sheet, cell_at

_VOTERS = 200  # So many rows and columns of the head give the first guess at the decimal mark.


@dataclass
class Lines:
    """Where a file's rows stand, as a spreadsheet or an editor counts."""

    name: str
    start: int
    letters: list[bytes | int] = field(default_factory=list)
    """For each batch its `lines`, or their number if all are rows."""
    rows: int = 0

    def place(self, row: int, column: str | None = None) -> str:
        """Words for a row of data, counted from 0, by its line in the file."""
        line = self.start
        for stored in self.letters:
            letters = DATA * stored if isinstance(stored, int) else stored
            if row < (count := len(letters) - letters.count(BLANK)):
                row = int(np.flatnonzero(np.frombuffer(letters, "S1") != BLANK)[row])
                break
            row, line = row - count, line + len(letters)
        return f"row {line + row + 1}" + (f", column {column!r}" if column else "") + f" of {self.name}"

    def fault(self, row: int, column: str | None, problem: str) -> DataError:
        return DataError(f"R{self.place(row, column)[1:]} {problem}.")


def locate(files: Sequence[Lines], columns: Sequence[str], name: str, row: int, feature: int) -> str:
    """The `Source.locate` of the table called `name`. `columns` has the column of each feature."""
    for file in files:
        if row < file.rows:
            break
        row -= file.rows
    return file.place(row, columns[feature]).removesuffix(f" of {name}")


class File:
    """What one pass learns of a file. It keeps none of the cells, since a table may have thousands of files."""

    def __init__(self, sheet: Sheet, layout: Layout, numeric: Iterable[int], mark: DecimalMark) -> None:
        self.lines, self.footer, self.mark = Lines(sheet.name, layout.start), Footer(len(layout.names)), mark
        self._may_start_with_names = layout.may_start_with_names
        voters = sorted(numeric)[:_VOTERS]
        cells = (cell_at(row, at) for row in sheet.head[layout.start :][:_VOTERS] for at in voters)
        mark.add_head(tidied(arrow.from_strings([cell for cell in cells if isinstance(cell, str)])))
        self.decimal = mark.best
        """The mark with which this pass reads it."""

    def follow(self, batches: Iterable[Batch], end: int | None) -> Iterator[Batch]:
        """Take note of all the batches, and pass on their rows above `end`."""
        try:
            for batch in batches:
                if self._may_start_with_names and not self.footer.rows:  # As an empty row, it suits both readings.
                    batch = batch._replace(lines=EMPTY + batch.lines[1:])
                self.footer.add(batch)
                self.lines.letters.append(batch.lines if BLANK in batch.lines else len(batch.lines))
                self.mark.add(batch.numerals)
                if (rows := batch.rows if end is None else min(batch.rows, end - self.lines.rows)) > 0:
                    yield batch.first(rows)
                    self.lines.rows += rows
        except RowError as error:
            raise self.lines.fault(self.footer.rows + error.args[0], None, error.args[1]) from None

    def data_rows(self, totals: str | None, keeps_empty: bool, notes: list[str], warnings: list[str]) -> int:
        """How many rows stand above any footnotes and totals. `totals` is the option."""
        footer, place = self.footer, self.lines.place
        if (end := footer.data_rows(keeps_empty and bool(self.mark.delimiter))) < footer.rows:
            notes.append(f"What stands from {place(end)} on is not data.")
        if totals == "drop" or (totals is None and footer.ends_in_totals(place, warnings)):
            warnings.append(f"The totals in {place(footer.last_full_row)} were left out; see --totals.")
            return max(0, footer.last_full_row)
        return end
