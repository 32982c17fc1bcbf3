"""Real processes read awkward tables within their memory cap."""

import io
import json
import struct
import zipfile

import openpyxl
import pytest

import dkmeans
from dkmeans.errors import OptionError
from dkmeans.readers.tables.sheet_extents import Extent, xlsb_extents
from tests.memory import assert_within_cap


def fitted_rows(tmp_path, path):
    run = assert_within_cap(tmp_path, 500, "fit", path, "-k", 3, "-o", "result", "--json", "--no-report")
    return json.loads(run.out)["rows"]


@pytest.mark.parametrize(("rows", "length"), [(60_000, 2000), (600_000, 200)])
def test_long_ids(tmp_path, rows, length):
    with (path := tmp_path / "t.csv").open("w") as file:
        file.write("id,a,b\n")
        file.writelines(f"{'x' * length}/{at},{at % 7}.5,{at % 11}\n" for at in range(rows))
    assert fitted_rows(tmp_path, path) == rows
    assert_within_cap(tmp_path, 500, "import", path, "-o", "t.zarr", may_refuse=False)


def test_millions_of_blank_lines(tmp_path):
    rows = "".join(f"{at % 7}.5,{at % 11}\n" for at in range(50))
    (tmp_path / "t.csv").write_text("a,b\n" + rows + "\n" * 6_000_000 + rows)
    assert fitted_rows(tmp_path, tmp_path / "t.csv") == 100


def test_a_stray_cell_far_from_a_sheets_table(tmp_path):
    book = openpyxl.Workbook()
    for row in [["a", "b"], *([at % 7 + 0.5, at % 11] for at in range(50))]:
        book.active.append(row)
    book.active["BZ150000"] = "x"
    book.save(tmp_path / "t.xlsx")
    assert fitted_rows(tmp_path, tmp_path / "t.xlsx") == 50


def test_of_several_workbooks_one_is_held_at_a_time(tmp_path):
    book = openpyxl.Workbook()
    for row in [["a", "b"], *([at % 7 + 0.5, at % 11] for at in range(50))]:
        book.active.append(row)
    book.active["ZZ12000"] = "x"
    (tmp_path / "parts").mkdir()
    for part in range(3):
        book.save(tmp_path / "parts" / f"{part}.xlsx")
    assert fitted_rows(tmp_path, tmp_path / "parts") == 150


def with_last_cell(path, cell):
    book = openpyxl.Workbook()
    for row in [["a", "b"], [1.5, 2], [3.5, 7]]:
        book.active.append(row)
    book.save(plain := io.BytesIO())
    last_row = f'<row r="65536">{cell}</row></sheetData>'.encode()
    with zipfile.ZipFile(plain) as source, zipfile.ZipFile(path, "w") as archive:
        for member in source.namelist():
            archive.writestr(member, source.read(member).replace(b"</sheetData>", last_row))
    return path


def test_a_far_cell_counts_if_it_is_filled_however_it_is_written(tmp_path):
    for cell in '<c r="IV65536" s="0"/>', '<c r="IV65536" s="0"></c>':
        assert dkmeans.open(with_last_cell(tmp_path / "t.xlsx", cell), memory="500MB").rows == 2
    for cell in '<c r="IV65536" s="0"><v>1</v></c>', '<c s="0" r="IV65536"><v>1</v></c>':
        with pytest.raises(OptionError, match="reach to IV65536"):
            dkmeans.open(with_last_cell(tmp_path / "t.xlsx", cell), memory="500MB")


def test_a_very_wide_table_is_refused_with_a_size_that_does(tmp_path):
    rows = (",".join(f"{row * at % 7}.5" for at in range(50_000)) for row in range(1, 6))
    (tmp_path / "t.csv").write_text("\n".join([",".join(f"g{at}" for at in range(50_000)), *rows]))
    with pytest.raises(OptionError, match="with 50,000 columns"):
        dkmeans.open(tmp_path / "t.csv", memory="500MB")
    assert fitted_rows(tmp_path, tmp_path / "t.csv") == 5


def write_ods(path, last_rows):
    number = '<table:table-cell office:value-type="float" office:value="{}"/>'.format
    padding = '<table:table-cell table:number-columns-repeated="16000"/>'
    rows = "".join(f"<table:table-row>{number(at % 7)}{number(at / 4)}{padding}</table:table-row>" for at in range(9))
    spaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"' for name in ("office", "table")
    )
    gap = f'<table:table-row table:number-rows-repeated="99990">{padding}</table:table-row>'
    sheet = f'<table:table table:name="s">{rows}{gap}{last_rows}</table:table>'
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr("content.xml", f"<office:document-content {spaces}>{sheet}</office:document-content>")
    return path


def test_only_filled_cells_of_an_open_document_count_against_the_cap(tmp_path):
    assert dkmeans.open(write_ods(tmp_path / "t.ods", ""), memory="500MB").rows == 9
    cells = '<table:table-cell table:number-columns-repeated="77"/><table:table-cell office:value="1"/>'
    with pytest.raises(OptionError, match=r"reach to BZ100000, .* would do"):
        dkmeans.open(write_ods(tmp_path / "t.ods", f"<table:table-row>{cells}</table:table-row>"), memory="500MB")


def test_binary_workbooks_declare_their_extent(tmp_path):
    (tmp_path / "t.xls").write_bytes(
        bytes.fromhex("d0cf11e0a1b11ae1") + struct.pack("<2H2I3H", 0x200, 14, 0, 65_536, 0, 256, 0)
    )
    with pytest.raises(OptionError, match="reach to IV65536"):
        dkmeans.open(tmp_path / "t.xls", memory="500MB")
    with zipfile.ZipFile(tmp_path / "t.xls", "a") as theme:
        theme.writestr("theme/theme/theme1.xml", "<theme/>")
    with pytest.raises(OptionError, match="reach to IV65536"):
        dkmeans.open(tmp_path / "t.xls", memory="500MB")
    with zipfile.ZipFile(tmp_path / "t.xlsb", "w") as archive:
        archive.writestr("xl/worksheets/sheet1.bin", b"\x81\x01\x00\x94\x01\x10" + struct.pack("<4I", 0, 9, 1, 2))
    assert list(xlsb_extents(zipfile.ZipFile(tmp_path / "t.xlsb"))) == [Extent(10, 3)]
