"""What is learned of each file of a table as it is read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from dkmeans.errors import DataError
from dkmeans.readers.tables.footers import Footer
from dkmeans.readers.tables.numerals import DecimalMark


@dataclass
class Lines:
    """Where a file's rows stand, as a spreadsheet or an editor counts."""

    name: str
    start: int
    letters: list[bytes | int] = field(default_factory=list)
    """For each batch its `lines`, or their number if all are rows."""
    rows: int = 0

    def place(self, row: int, column: str | None = None) -> str:
        line = self.start
        for letters in self.letters:
            count = letters if isinstance(letters, int) else len(letters) - letters.count(b"b")
            if row < count:
                row = (
                    row if isinstance(letters, int) else int(np.flatnonzero(np.frombuffer(letters, "S1") != b"b")[row])
                )
                break
            row, line = row - count, line + (letters if isinstance(letters, int) else len(letters))
        return f"row {line + row + 1}" + (f", column {column!r}" if column else "") + f" of {self.name}"


def locate(files: Sequence[Lines], columns: Sequence[str], name: str, row: int, feature: int) -> str:
    for file in files:
        if row < file.rows:
            break
        row -= file.rows
    return file.place(row, columns[feature]).removesuffix(f" of {name}")


@dataclass
class File:
    index: int
    delimiter: str | None
    lines: Lines
    shown: DecimalMark
    decimal: str
    footer: Footer = field(default_factory=Footer)

    @property
    def rows(self) -> int:
        return self.lines.rows

    def decimal_mark(self, known: Mapping[str | None, str], warnings: list[str]) -> str | None:
        """The file's own numbers decide; else the mark that is `known` to go with its delimiter; else custom."""
        cell = self.shown.ambiguous
        if self.shown.proven or not cell or self.delimiter in known:
            return self.shown.proven or (cell and known[self.delimiter])
        if "." in cell and self.delimiter == ",":
            return "."
        if "," in known.values() or self.delimiter == ";" or ("," in cell and self.delimiter != ","):
            raise DataError(
                f"Numbers such as {cell!r} in {self.lines.name} may have decimals or thousands; "
                "give the decimal mark with --decimal ',' or --decimal '.'."
            )
        if "," in cell:
            warnings.append(f"Commas in numbers such as {cell!r} were taken to mark thousands; see --decimal.")
        return "."
