"""No row or column is lost or made up."""

import numpy as np
import openpyxl
import pytest

import dkmeans
from dkmeans.errors import DataError, OptionError
from tests.readers.helpers import whole


@pytest.mark.parametrize(
    "content",
    ["a, b, c\n1.5, 2, 9\n  \n3.5, 7, 4\n", "a\tb\tc\n1.5\t2\t9\n3.5\t7\t4\n\nSource: own survey\n"],
    ids=["spaces for a line", "a footnote with a word for each column"],
)
def test_lines_that_are_no_rows(tmp_path, content):
    (tmp_path / "t.csv").write_text(content)
    assert whole(dkmeans.open(tmp_path / "t.csv").data).tolist() == [[1.5, 2, 9], [3.5, 7, 4]]


def test_a_repeated_name_takes_no_other_columns_place(tmp_path):
    (tmp_path / "t.csv").write_text("a,a,a (2),a\n1.5,2.5,3.5,4.5\n")
    source = dkmeans.open(tmp_path / "t.csv")
    assert source.feature_names == ("a", "a (2)", "a (2) (2)", "a (3)")
    assert whole(source.data).tolist() == [[1.5, 2.5, 3.5, 4.5]]


def test_a_number_that_stands_for_none_is_missing_in_text_and_workbooks_alike(tmp_path):
    book, rows = openpyxl.Workbook(), [["a", "b"], [1.5, -999], [2.5, 4]]
    for row in rows:
        book.active.append(row)
    book.save(tmp_path / "t.xlsx")
    (tmp_path / "t.csv").write_text("".join(f"{a},{b}\n" for a, b in rows))
    for name in "t.csv", "t.xlsx":
        np.testing.assert_array_equal(whole(dkmeans.open(tmp_path / name, na="-999").data), [[1.5, np.nan], [2.5, 4]])


def test_a_table_far_down_a_sheet_is_not_overlooked(tmp_path):
    book = openpyxl.Workbook()
    for sheet, top in (book.active, 1), (book.create_sheet("far"), 500):
        for row in range(top, top + 9):
            sheet.cell(row, 1, row % 4 + 0.5)
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(OptionError, match="has numbers on the sheets"):
        dkmeans.open(tmp_path / "t.xlsx")
    with pytest.raises(DataError, match="begins with 499 empty rows"):
        dkmeans.open(tmp_path / "t.xlsx", sheet="far")
