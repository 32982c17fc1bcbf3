"""Real processes read awkward tables within their memory cap."""

import json

import openpyxl
import pytest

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
