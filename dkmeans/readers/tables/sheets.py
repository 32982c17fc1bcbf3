"""A file of text or a worksheet as a grid of cells."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from statistics import median_high
from typing import NamedTuple

from dkmeans.errors import OptionError
from dkmeans.options.reading import ReadOptions
from dkmeans.readers.tables.numerals import Cell, is_number

Row = Sequence[Cell]

TOP_ROWS = 200
"""The header is looked for in so many rows."""
HEAD_ROWS = 2 * TOP_ROWS
"""The layout is judged by so many."""
SAMPLE_ROWS = 40
"""Enough to tell what the columns hold, while each cell is examined in Python."""
WIDEST = 2000
"""Of a wider table, only so many columns are examined for its layout."""
HELD_CELLS = 100_000
"""Cells are Python objects, so only so many are held at once."""
_RUNTIME_BYTES = 350 << 20  # What a fit takes beside the table.


class Sheet(NamedTuple):
    name: str
    head: list[Row]
    """The first rows. A blank line has no cells."""
    blocks: Callable[[], Iterator[Iterable[Row]]]
    """The other rows, in runs that any thread may parse."""
    notes: list[str]
    delimiter: str | None = None


class RowError(Exception):
    """A fault in a block's row, counted from the start of that block."""


class Body(NamedTuple):
    """What a usual row of data is like."""

    numeric: list[int]
    """The columns that hold numbers."""
    cells: int
    filled: int
    width: int
    """How many cells it has: in all, filled, and up to the last that is filled."""


def body_of(head: Sequence[Row]) -> Body:
    """Judged by rows from the middle of the head, which are clear of titles and footnotes."""
    rows = [row for row in head[:HEAD_ROWS] if filled(row[:WIDEST])]
    rows = rows[len(rows) // 2 :][:SAMPLE_ROWS] or [()]
    counts = Counter(at for row in rows for at, cell in enumerate(row[:WIDEST]) if is_number(cell))
    most, used = max(counts.values(), default=0), list(map(filled, rows))
    numeric = sorted(at for at, count in counts.items() if 2 * count >= most)
    widths = (max(cells, default=-1) + 1 for cells in used)
    return Body(numeric, median_high(map(len, rows)), len(used[0]), median_high(widths))


def filled(row: Row) -> list[int]:
    return [at for at, cell in enumerate(row) if not isinstance(cell, str) or cell.strip()]


def cell_at(row: Row, index: int) -> Cell:
    return row[index] if index < len(row) else ""


def more_missing(options: ReadOptions) -> list[str]:
    """The texts that stand for a missing value by the option `na`, as given or as a model learned it."""
    given = options.learned("na") if options.na is None else options.na
    return [str(text).strip() for text in (str(given).split(",") if isinstance(given, str | int) else given or ())]


def check_memory(needed: int, what: str, advice: str, options: ReadOptions) -> None:
    """Refuse what must be held whole, if that would exceed the memory cap."""
    if options.memory and needed > max(options.memory - _RUNTIME_BYTES, options.memory // 8):
        enough = (needed + _RUNTIME_BYTES) // 10**6 + 1
        raise OptionError(f"{what} is too large for --memory; {enough}MB would do. Or {advice}.")
