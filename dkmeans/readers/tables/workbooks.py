"""A sheet of an Excel or OpenDocument workbook."""

import io
import zipfile
from collections.abc import Iterator
from contextlib import AbstractContextManager
from functools import partial
from itertools import islice
from typing import IO, Any
from xml.etree import ElementTree

from python_calamine import CalamineError, CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

from dkmeans import storage
from dkmeans.errors import DataError, OptionError
from dkmeans.limits import MAX_WORKBOOK_BYTES
from dkmeans.options.reading import ReadOptions
from dkmeans.readers.names import listing, pick
from dkmeans.readers.tables.numerals import Cell
from dkmeans.readers.tables.sheet_extents import Extent, ods_extents, xls_extents, xlsb_extents, xlsx_extent
from dkmeans.readers.tables.sheets import HEAD_ROWS, HELD_CELLS, Row, Sheet, body_of, check_memory, filled

_ZIP_START = b"PK"  # zipfile looks at a file's end, where an .xls may hold its theme as an archive.
_CELL_BYTES = 32  # What calamine takes for each cell of the rectangle around a sheet's values, filled or not.


def open_workbook(location: str, name: str, options: ReadOptions) -> Sheet:
    """The sheet that was asked for, or the only visible one with a table of numbers."""
    options.refuse(["delimiter", "encoding"], "a workbook")
    content, size = storage.parse_file(location, partial(_load, name=name))
    with _blaming(name):
        archive = zipfile.ZipFile(io.BytesIO(content)) if content.startswith(_ZIP_START) else None
        members = archive.namelist() if archive else []
        # calamine loads all the sheets of these two formats as it opens them.
        if archive is None or "content.xml" in members:
            _check_size(list(ods_extents(archive) if archive else xls_extents(content)), size, name, options)
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
    titles = _candidates(book, name, options)
    extents = {}
    with _blaming(name):
        if archive and "xl/workbook.xml" in members:
            extents = {title: xlsx_extent(archive, title) for title in titles}
        if archive and (loaded := [*extents.values(), *xlsb_extents(archive)]):
            _check_size([max(loaded, key=_cells)], size, name, options)  # One sheet is loaded at a time.
    title, notes = _with_numbers(book, titles, name) if len(titles) > 1 else titles[0], []
    *_, hidden, uncomputed = extents.get(title, Extent(0, 0))
    if len(book.sheet_names) > 1:
        name, notes = f"{name} (sheet {title!r})", [f"Sheet: {title!r}."]
    if uncomputed and options.columns is None:
        raise DataError(
            f"{name} has formulas with no stored value, first in {uncomputed}; open it in a spreadsheet program and "
            "save it again, or name other columns with --columns."
        )
    notes += [f"Formulas with no stored value, first in {uncomputed}, are missing values."] if uncomputed else []
    notes += [f"Hidden rows, which are read like the others: {hidden:,}."] if hidden else []
    sheet = _loaded(book, title, name)
    if sheet.start and sheet.start[0] >= HEAD_ROWS:
        raise DataError(f"{name} begins with {sheet.start[0]:,} empty rows; remove them.")

    def blocks() -> Iterator[list[Row]]:
        rows = islice(_rows(sheet), HEAD_ROWS, None)
        return iter(lambda: list(islice(rows, 1 + HELD_CELLS // (1 + sheet.total_width))), [])

    return Sheet(name, list(islice(_rows(sheet), HEAD_ROWS)), blocks, notes)


def _candidates(book: CalamineWorkbook, name: str, options: ReadOptions) -> list[str]:
    if options.sheet is not None:
        return [pick(options.sheet, book.sheet_names, "sheet", name)]
    sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    if not (titles := [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]):
        raise DataError(f"{name} has no visible sheet.")
    return titles


def _with_numbers(book: CalamineWorkbook, titles: list[str], name: str) -> str:
    heads = (list(islice(filter(filled, _rows(_loaded(book, title, name))), HEAD_ROWS)) for title in titles)
    counts = [len(body_of(head).numeric) * len(head) for head in heads]
    most = max(counts)
    titles = [
        title for title, count in zip(titles, counts, strict=True) if count == most or count > max(10, most / 100)
    ]
    if len(titles) > 1 and most:  # Notes have a few numbers too, and are not counted here.
        raise OptionError(f"{name} has numbers on the sheets {listing(titles)}; choose with --sheet {titles[0]!r}.")
    return titles[0]


def _loaded(book: CalamineWorkbook, title: str, name: str) -> Any:
    with _blaming(name):
        return book.get_sheet_by_name(title, load_merged_cells=False)


def _blaming(name: str) -> AbstractContextManager[None]:
    errors: tuple[Any, ...] = (CalamineError, ElementTree.ParseError, KeyError, *storage.BAD_BYTES)
    return storage.blaming(f"{name} cannot be read as a workbook", errors)


def _load(file: IO[bytes], name: str) -> tuple[bytes, int]:
    """The file, and its size when unpacked."""
    if file.read(len(_ZIP_START)) == _ZIP_START:
        with _blaming(name), zipfile.ZipFile(file) as archive:
            size = sum(member.file_size for member in archive.infolist())
    else:
        size = file.seek(0, io.SEEK_END)
    if size > MAX_WORKBOOK_BYTES:
        limit = f"the limit is {MAX_WORKBOOK_BYTES >> 20:,} MiB"
        raise DataError(f"{name} unpacks to {size >> 20:,} MiB, and {limit}; save it as CSV.")
    file.seek(0)
    return file.read(), size


def _cells(extent: Extent) -> int:
    return extent.rows * extent.columns


def _check_size(sheets: list[Extent], size: int, name: str, options: ReadOptions) -> None:
    """Sheets are held whole, at up to three times their unpacked `size`, with the empty cells between their values."""
    needed, largest = 3 * size + _CELL_BYTES * sum(map(_cells, sheets)), max(sheets, key=_cells, default=Extent(0, 0))
    what = f"{name}, whose cells reach to {_letters(largest.columns)}{largest.rows},"
    advice = "delete any stray cells far from the table, or save it as CSV"
    if needed > 4 * MAX_WORKBOOK_BYTES:
        raise DataError(f"{what} takes {needed >> 20:,} MiB to read, which is past the limit; {advice}.")
    check_memory(needed, what, advice, options)


def _letters(column: int) -> str:
    return _letters((column - 1) // 26) + chr(ord("A") + (column - 1) % 26) if column else ""


def _rows(sheet: Any) -> Iterator[Row]:
    """From the first row and column on, so that positions are those that the user sees."""
    margin: list[Cell] = [""] * (sheet.start[1] if sheet.start else 0)
    for row in sheet.iter_rows(preserve_errors=True) if sheet.start else ():
        if row.count("") == len(row):
            yield [""]
        else:
            cells = [cell if type(cell) in (float, str) else _plain(cell) for cell in row]
            yield margin + cells if len(cells) == sheet.width else cells


def _plain(cell: Any) -> Cell:
    """Dates, truth values and errors are text."""
    return float(cell) if type(cell) is int else cell.value if isinstance(cell, CellError) else str(cell)
