"""How far a workbook's cells reach, found before calamine allots memory to every cell up to there."""

import re
import struct
import zipfile
from collections.abc import Iterator
from typing import IO, NamedTuple
from xml.etree import ElementTree

_FILLED_CELL = re.compile(rb'<(?:\w+:)?c (?:[^>]*? )??r="([A-Z]+)(\d+)"[^>]*(?<!/)>(?!</)')
_HIDDEN_ROW = re.compile(rb'<(?:\w+:)?row [^>]*hidden="(?:1|true)"')
_UNCOMPUTED = re.compile(rb'<c r="(\w+)"(?![^>]*t="str")[^>]*><f[^>]*>(?:[^<]*</f>)?(?:<v ?/>|<v></v>)?</c>')
_ODS_TAG = re.compile(rb"<table:(table|table-row|table-cell|covered-table-cell)([\s/][^>]*)?>")
_ODS_REPEATS = re.compile(rb'-repeated="(\d+)"')
# The records that give a sheet's extent, each with its type and length: BrtWsDim in .xlsb, and Dimensions in .xls.
_XLSB_EXTENT = re.compile(rb"\x94\x01\x10(.{16})", re.DOTALL)
_XLS_EXTENT = re.compile(rb"\x00\x02\x0e\x00(..\x00\x00..[\x00\x01]\x00.\x00.[\x00\x01])\x00\x00", re.DOTALL)


class Extent(NamedTuple):
    rows: int
    columns: int
    hidden_rows: int = 0
    uncomputed: str | None = None
    """The first formula that has no stored value. Like the hidden rows, it is looked for only in .xlsx."""


def xlsx_extent(archive: zipfile.ZipFile, title: str) -> Extent:
    sheets, links = (
        ElementTree.fromstring(archive.read(f"xl/{at}")) for at in ("workbook.xml", "_rels/workbook.xml.rels")
    )
    entry = {each.get("name"): each for each in sheets.iterfind(".//{*}sheet")}[title]
    link = next((value for key, value in entry.items() if key.endswith("}id")), None)
    target = {each.get("Id"): each.get("Target", "") for each in links}[link]
    letters, last_row, hidden, uncomputed = b"A", 1, 0, None
    for rows in _pieces(archive.open(target[1:] if target.startswith("/") else f"xl/{target}"), b"row>"):
        if cells := _FILLED_CELL.findall(rows):
            letters = max({letters, *(column for column, _ in cells)}, key=lambda column: (len(column), column))
            last_row = max(last_row, int(cells[-1][1]))
        hidden += len(_HIDDEN_ROW.findall(rows)) if b"hidden=" in rows else 0
        uncomputed = uncomputed or (_UNCOMPUTED.search(rows) if b"<f" in rows else None)
    width = sum((letter - ord("@")) * 26**power for power, letter in enumerate(reversed(letters)))
    return Extent(last_row, width, hidden, uncomputed[1].decode() if uncomputed else None)


def xlsb_extents(archive: zipfile.ZipFile) -> Iterator[Extent]:
    for member in archive.namelist():
        if re.fullmatch(r"xl/worksheets/.*\.bin", member) and (
            record := _XLSB_EXTENT.search(archive.open(member).read(1024))
        ):
            _, last_row, _, last_column = struct.unpack("<4I", record[1])
            yield Extent(last_row + 1, last_column + 1)


def xls_extents(content: bytes) -> Iterator[Extent]:
    for record in _XLS_EXTENT.findall(content):
        _, rows, _, columns = struct.unpack("<2I2H", record)
        yield Extent(rows, columns)


def ods_extents(archive: zipfile.ZipFile) -> list[Extent]:
    """OpenDocument gives no positions, but says how often each row and cell is repeated."""
    extents, row, column = [Extent(0, 0)], 0, 0
    for piece in _pieces(archive.open("content.xml"), b">"):
        for tag, attributes in _ODS_TAG.findall(piece):
            count = int(repeats[1]) if (repeats := _ODS_REPEATS.search(attributes)) else 1
            if tag == b"table":
                extents, row = [*extents, Extent(0, 0)], 0
            elif tag == b"table-row":
                row, column = row + count, 0
            else:
                column += count
                if b"value" in attributes and (row > extents[-1].rows or column > extents[-1].columns):
                    extents[-1] = Extent(row, max(column, extents[-1].columns))
    return extents


def _pieces(xml: IO[bytes], end: bytes) -> Iterator[bytes]:
    """About a megabyte at a time, cut just after `end`."""
    pending = b""
    while fresh := xml.read(1 << 20):
        piece, found, pending = (pending + fresh).rpartition(end)
        yield piece + found
