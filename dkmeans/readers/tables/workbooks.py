"""A sheet of an Excel or OpenDocument workbook."""

import io
import zipfile
from collections.abc import Iterator
from contextlib import AbstractContextManager
from functools import partial
from itertools import chain, islice
from typing import IO, Any

from python_calamine import CalamineError, CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

from dkmeans import storage
from dkmeans.errors import DataError, OptionError
from dkmeans.limits import MAX_WORKBOOK_BYTES
from dkmeans.options.reading import ReadOptions
from dkmeans.readers.names import listing, pick
from dkmeans.readers.tables.numerals import Cell
from dkmeans.readers.tables.roles import Roles, is_blank, numeric_columns
from dkmeans.readers.tables.sheets import SAMPLE_ROWS, Table, TableLayout

_BATCH_ROWS = 10_000  # Cells are Python objects, so only so many rows are held at once.


def open_workbook(location: str, name: str, options: ReadOptions, first: Roles | None) -> Table:
    options.refuse(["delimiter", "encoding"], "a workbook")
    content = storage.parse_file(location, partial(_load, name=name, options=options))
    with _blaming(name):
        book = CalamineWorkbook.from_filelike(content)
    title, rows, head = _choose_sheet(book, name, options)
    has_others = len(book.sheet_names) > 1
    layout = TableLayout(f"{name} (sheet {title!r})" if has_others else name, head, options, None, first)
    if has_others:
        layout.notes.append(f"Sheet: {title!r}.")
    batches = chain([head[layout.start :]], iter(lambda: list(islice(rows, _BATCH_ROWS)), []))
    return Table(layout, (partial(layout.convert, batch) for batch in batches))


def _blaming(name: str) -> AbstractContextManager[None]:
    return storage.blaming(f"{name} cannot be read as a workbook", (CalamineError,))


def _load(file: IO[bytes], name: str, options: ReadOptions) -> io.BytesIO:
    if zipfile.is_zipfile(file):
        with zipfile.ZipFile(file) as archive:
            size = sum(member.file_size for member in archive.infolist())
    else:
        size = file.seek(0, io.SEEK_END)
    if size > MAX_WORKBOOK_BYTES:
        limit = f"the limit is {MAX_WORKBOOK_BYTES >> 20:,} MiB"
        raise DataError(f"{name} unpacks to {size >> 20:,} MiB, and {limit}; save it as CSV.")
    # A sheet is held whole, at up to three times the size of its XML.
    if options.memory and 3 * size > options.memory:
        raise OptionError(f"{name} needs --memory {(3 * size >> 20) + 400}MB to be read; as CSV it needs little.")
    file.seek(0)
    return io.BytesIO(file.read())


def _choose_sheet(
    book: CalamineWorkbook, name: str, options: ReadOptions
) -> tuple[str, Iterator[list[Cell]], list[list[Cell]]]:
    """The sheet that was asked for, or the only visible one with a table of numbers."""
    if options.sheet is not None:
        titles = [pick(options.sheet, book.sheet_names, "sheet", name)]
    else:
        sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
        titles = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
    found = []
    for title in titles:
        rows = _rows(book, title, name)
        head = list(islice(rows, SAMPLE_ROWS))
        found.append((_numbers_in(head), title, rows, head))
    most = max((count for count, *_ in found), default=0)
    # Notes have a few numbers too.
    tables = [entry[1:] for entry in found if entry[0] == most or entry[0] > max(10, most / 100)]
    if len(tables) > 1 and most:
        titles = [title for title, *_ in tables]
        raise OptionError(f"{name} has numbers on the sheets {listing(titles)}; choose with --sheet {titles[0]!r}.")
    if not tables:
        raise DataError(f"{name} has no visible sheet.")
    return tables[0]


def _numbers_in(rows: list[list[Cell]]) -> int:
    return len(numeric_columns(rows)) * sum(not all(map(is_blank, row)) for row in rows)


def _rows(book: Any, title: str, name: str) -> Iterator[list[Cell]]:
    """From the first row and column on, so that positions are those that the user sees."""
    with _blaming(name):
        sheet = book.get_sheet_by_name(title, load_merged_cells=False)
        if sheet.start is None:
            return
        margin: list[Cell] = [""] * sheet.start[1]
        for row in sheet.iter_rows(preserve_errors=True):
            cells = [cell if type(cell) in (float, str) else _plain(cell) for cell in row]
            yield margin + cells if len(cells) == sheet.width else cells


def _plain(cell: Any) -> Cell:
    """Dates, truth values and errors are text."""
    return float(cell) if type(cell) is int else cell.value if isinstance(cell, CellError) else str(cell)
