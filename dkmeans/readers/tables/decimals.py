"""Whether a file's decimal mark is a point or a comma."""

from collections.abc import Set

import pyarrow as pa
import pyarrow.compute as pc

from dkmeans.errors import DataError
from dkmeans.readers.tables.numerals import WRITTEN_WITH, flags


class DecimalMark:
    """What is known of one file's mark. It is kept from pass to pass, and a proof is final, so that the passes end."""

    def __init__(self, given: str | None, delimiter: str | None) -> None:
        self.delimiter, self.proven = delimiter, given
        self._ambiguous = ""
        """A numeral, such as 1,234, that reads both ways."""
        self._assumed, self._expects_points = ".", False

    @property
    def best(self) -> str:
        """The mark to read the file with."""
        return self.proven or self._assumed

    @property
    def is_open(self) -> bool:
        """Whether each numeral with a mark in it must still be shown to `add`."""
        return not (self.proven or self._expects_points)

    def add_head(self, numerals: pa.Array) -> None:
        self.add(numerals)
        # Measurements with three decimals may all read as 1.234 does, and would have to be examined to the last row.
        self._expects_points = self._assumed == "." and "." in self._ambiguous and self.delimiter != ";"

    def add(self, numerals: pa.Array) -> None:
        """The first batch in which some numerals fit only one mark decides, by their majority."""
        if self.proven or not len(numerals):
            return
        numerals = numerals.filter(pc.match_substring_regex(numerals, "[.,]"))
        point, comma = (flags(pc.match_substring_regex(numerals, WRITTEN_WITH[mark])) for mark in ".,")
        if (point != comma).any():
            self.proven = "." if point.sum() >= comma.sum() else ","
        elif point.any() and not self._ambiguous:
            self._ambiguous = numerals[int(point.argmax())].as_py()

    def settle(self, known: Set[tuple[str | None, str]], name: str, warnings: list[str]) -> str | None:
        """The file's own numbers decide; else the one mark that is `known` to go with its delimiter; else custom.

        `known` has pairs of a delimiter and a mark. Returns None if no number has a mark.
        """
        cell, delimiter = self._ambiguous, self.delimiter
        if self.proven or not cell:
            return self.proven
        marks = [mark for other, mark in known if other == delimiter]
        self._assumed = marks[0] if len(marks) == 1 else "."
        if len(marks) == 1 or ("." in cell and delimiter == ","):
            return self._assumed
        if any(mark == "," for _, mark in known) or delimiter == ";" or ("," in cell and delimiter != ","):
            raise DataError(
                f"Numbers such as {cell!r} in {name} may have decimals or thousands; "
                "give the decimal mark with --decimal ',' or --decimal '.'."
            )
        if "," in cell:
            warnings.append(f"Commas in numbers such as {cell!r} were taken to mark thousands; see --decimal.")
        return self._assumed
