"""No row or column is lost or made up."""

import numpy as np
import openpyxl
import pandas as pd
import pytest

import dkmeans
from dkmeans.errors import DataError, OptionError
from tests.readers.helpers import ids_of, whole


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


@pytest.mark.parametrize(
    ("top", "ids"),
    [
        (",Person,Person\nid,age,income\n", ["c1", "c2", "c10"]),
        (",Person,\nshop,age,income\n", ["Head office", "Store 1", "Store 2"]),
        (",Person,Person\nwho,age,income\n", ["Mary Ann", "Bob", "Cy"]),
        (",2019a,2020a\nname,spent,spent\n", ["Ann", "Bob", "Cy"]),
        (",s,s\n,mean,max\n", ["2024-01-01", "2024-01-02", "2024-01-03"]),
        (",s,s\n,mean,max\n", ["red", "blue", "red"]),
        (",age,income\n,years,EUR\n", ["A-17", "B-3", "A-5"]),
    ],
)
@pytest.mark.parametrize("gap", ["", "NA", "-"])
def test_a_first_row_with_an_id_and_no_values_is_data(tmp_path, top, ids, gap):
    (tmp_path / "t.csv").write_text(f"{top}{ids[0]},{gap},{gap}\n{ids[1]},1.5,2\n{ids[2]},3.5,7\n")
    source = dkmeans.open(tmp_path / "t.csv", id=1, na="-")
    np.testing.assert_array_equal(whole(source.data), [[np.nan, np.nan], [1.5, 2], [3.5, 7]])
    assert ids_of(source) == ids


@pytest.mark.parametrize("top", [",Person,Person\nid,age,income\nc1,,\n", "Person,Person\nage,income\n,\n"])
def test_an_empty_first_row_under_groups_keeps_its_place(tmp_path, top):
    has_ids = top.startswith(",")
    (tmp_path / "t.csv").write_text(top + "c2," * has_ids + "1.5,2\n" + "c3," * has_ids + "3.5,7\n")
    np.testing.assert_array_equal(dkmeans.open(tmp_path / "t.csv").data, [[np.nan, np.nan], [1.5, 2], [3.5, 7]])


@pytest.mark.parametrize("top", [",a,b\nc1,unknown,unknown", ",a,b\nAnn,-,-", "P,P\na,b\nunknown,"])
def test_stray_words_in_the_first_row_are_no_part_of_the_header(tmp_path, top):
    ids = ["c2,", "c3,", "c4,"] if top.startswith(",") else [""] * 3
    (tmp_path / "t.csv").write_text("{}\n{}1.5,2\n{}3.5,7\n{}1,1\n".format(top, *ids))
    with pytest.raises(DataError, match=r"column 'a' .* is not a number"):
        dkmeans.open(tmp_path / "t.csv")


def test_a_pivot_table_of_one_value_keeps_the_name_of_its_index(tmp_path):
    (tmp_path / "t.csv").write_text(",sales,sales\nregion,N,S\nstore,,\n17,1.5,2\n4,3.5,7\n")
    source = dkmeans.open(tmp_path / "t.csv")
    assert (source.records.ids, source.data.tolist()) == (("store",), [[1.5, 2], [3.5, 7]])


@pytest.mark.parametrize("kind", ["csv", "excel"])
@pytest.mark.parametrize("level", [None, "stat"])
@pytest.mark.parametrize(
    ("index", "is_doubtful"),
    [
        (pd.Index(["Peru", "Chad", "Iran"]), False),
        (pd.Index(["Peru", "Chad", "Iran"], name="country"), False),
        (pd.Index(["Peru", "Chad", "Iran"], name="Country"), True),
        (pd.Index([17, 4, 9], name="Shop"), False),
    ],
)
def test_the_row_in_which_pandas_names_its_index_is_no_data(tmp_path, kind, level, index, is_doubtful):
    columns = pd.MultiIndex.from_product([["x", "y"], ["mean", "max"]], names=[None, level])
    frame = pd.DataFrame(np.random.default_rng(0).random((3, 4)).round(2), index, columns)
    getattr(frame, f"to_{kind}")(path := tmp_path / ("t.csv" if kind == "csv" else "t.xlsx"))
    source = dkmeans.open(path)
    np.testing.assert_array_equal(source.data, frame)
    assert ids_of(source) == list(map(str, index))
    assert any("if it is a row of data" in warning for warning in source.warnings) == is_doubtful
