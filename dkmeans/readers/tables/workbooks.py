"""A sheet of an Excel or OpenDocument workbook."""

import io
import re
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
from dkmeans.readers.tables.layout import Row, Sheet, filled, numeric_columns
from dkmeans.readers.tables.numerals import Cell

_HEAD_ROWS = 400  # What the layout is judged by.
_BLOCK_CELLS = 100_000  # Cells are Python objects, so only so many are held at once.
_CELL_BYTES = 32  # What calamine takes for each cell of the rectangle around a sheet's values, filled or not.
_RUNTIME_BYTES = 350 << 20  # What a fit takes beside the sheet.
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c r="([A-Z]+)(\d+)"[^>]*(?<!/)>')
_HIDDEN_ROW = re.compile(rb'<(?:\w+:)?row [^>]*hidden="(?:1|true)"')
_UNCOMPUTED = re.compile(rb'<c r="(\w+)"(?![^>]*t="str")[^>]*><f[^>]*>(?:[^<]*</f>)?(?:<v ?/>|<v></v>)?</c>')


def open_workbook(location: str, name: str, options: ReadOptions) -> Sheet:
    """The sheet that was asked for, or the only visible one with a table of numbers."""
    options.refuse(["delimiter", "encoding"], "a workbook")
    content, size = storage.parse_file(location, partial(_load, name=name, options=options))
    with _blaming(name):
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
    if options.sheet is not None:
        titles = [pick(options.sheet, book.sheet_names, "sheet", name)]
    else:
        sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
        titles = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
    if not titles:
        raise DataError(f"{name} has no visible sheet.")

    def load(title: str) -> Any:
        with _blaming(name):
            return book.get_sheet_by_name(title, load_merged_cells=False)

    with _blaming(name):
        scans = {title: _scan(content, title) for title in titles}
    corner, cells = max(((corner, cells) for corner, cells, *_ in scans.values()), key=lambda pair: pair[1])
    _check_size(3 * size + _CELL_BYTES * cells, f"{name}, whose cells reach to {corner},", options)
    if len(titles) > 1:
        counts = {title: _numbers_in(list(islice(_rows(load(title)), _HEAD_ROWS))) for title in titles}
        most = max(counts.values())
        titles = [title for title in titles if counts[title] == most or counts[title] > max(10, most / 100)]
        if len(titles) > 1 and most:  # Notes have a few numbers too, and are not counted here.
            raise OptionError(f"{name} has numbers on the sheets {listing(titles)}; choose with --sheet {titles[0]!r}.")
    title, notes = titles[0], []
    *_, hidden, uncomputed = scans[title]
    if len(book.sheet_names) > 1:
        name, notes = f"{name} (sheet {title!r})", [f"Sheet: {title!r}."]
    if uncomputed and options.columns is None:
        raise DataError(
            f"{name} has formulas with no stored value, first in {uncomputed}; open it in a spreadsheet program and "
            "save it again, or name other columns with --columns."
        )
    notes += [f"Formulas with no stored value, first in {uncomputed}, are missing values."] if uncomputed else []
    notes += [f"Hidden rows, which are read like the others: {hidden:,}."] if hidden else []
    sheet = load(title)

    def blocks() -> Iterator[list[Row]]:
        rows = islice(_rows(sheet), _HEAD_ROWS, None)
        return iter(lambda: list(islice(rows, 1 + _BLOCK_CELLS // (1 + sheet.total_width))), [])

    return Sheet(name, list(islice(_rows(sheet), _HEAD_ROWS)), blocks, notes)


def _blaming(name: str) -> AbstractContextManager[None]:
    errors: tuple[Any, ...] = (CalamineError, ElementTree.ParseError, KeyError, *storage.BAD_BYTES)
    return storage.blaming(f"{name} cannot be read as a workbook", errors)


def _load(file: IO[bytes], name: str, options: ReadOptions) -> tuple[bytes, int]:
    """The file, and its size when unpacked."""
    if zipfile.is_zipfile(file):
        with zipfile.ZipFile(file) as archive:
            size = sum(member.file_size for member in archive.infolist())
    else:
        size = file.seek(0, io.SEEK_END)
    if size > MAX_WORKBOOK_BYTES:
        limit = f"the limit is {MAX_WORKBOOK_BYTES >> 20:,} MiB"
        raise DataError(f"{name} unpacks to {size >> 20:,} MiB, and {limit}; save it as CSV.")
    file.seek(0)
    return file.read(), size


def _check_size(needed: int, what: str, options: ReadOptions) -> None:
    """A sheet is held whole, at up to three times the size of its XML, with all the empty cells between its values."""
    advice = "delete any stray cells far from the table, or save it as CSV"
    if needed > 4 * MAX_WORKBOOK_BYTES:
        raise DataError(f"{what} takes {needed >> 20:,} MiB to read, which is past the limit; {advice}.")
    if options.memory and needed > max(options.memory - _RUNTIME_BYTES, options.memory // 8):
        enough = (needed + _RUNTIME_BYTES) // 10**6 + 1
        raise OptionError(f"{what} is too large for --memory; {enough}MB would do. Or {advice}.")


def _scan(content: bytes, title: str) -> tuple[str, int, int, str | None]:
    """What calamine does not tell of an .xlsx sheet: its far corner, the cells up to there, its hidden rows, and the
    first formula that has no value."""
    if not zipfile.is_zipfile(file := io.BytesIO(content)) or "xl/workbook.xml" not in zipfile.ZipFile(file).namelist():
        return "its last row", 0, 0, None
    archive = zipfile.ZipFile(file)
    sheets, links = (
        ElementTree.fromstring(archive.read(f"xl/{at}")) for at in ("workbook.xml", "_rels/workbook.xml.rels")
    )
    entry = {each.get("name"): each for each in sheets.iterfind(".//{*}sheet")}[title]
    link = next((value for key, value in entry.items() if key.endswith("}id")), None)
    target = {each.get("Id"): each.get("Target", "") for each in links}[link]
    letters, last_row, hidden, uncomputed = b"A", 1, 0, None
    with archive.open(target[1:] if target.startswith("/") else f"xl/{target}") as xml:
        pending = b""
        while fresh := xml.read(1 << 20):
            rows, _, pending = (pending + fresh).rpartition(b"row>")
            if cells := _FILLED_CELL.findall(rows):
                letters = max({letters, *(column for column, _ in cells)}, key=lambda column: (len(column), column))
                last_row = max(last_row, int(cells[-1][1]))
            hidden += len(_HIDDEN_ROW.findall(rows)) if b"hidden=" in rows else 0
            uncomputed = uncomputed or (_UNCOMPUTED.search(rows) if b"<f" in rows else None)
    width = sum((letter - ord("@")) * 26**power for power, letter in enumerate(reversed(letters)))
    return f"{letters.decode()}{last_row}", width * last_row, hidden, uncomputed[1].decode() if uncomputed else None


def _numbers_in(rows: list[Row]) -> int:
    return len(numeric_columns(rows)) * sum(bool(filled(row)) for row in rows)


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
