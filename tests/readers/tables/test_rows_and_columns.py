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


@pytest.mark.parametrize(
    ("top", "ids"),
    [
        (",x,x\n,mean,max\n", ["Ann", "Bob", "Cy"]),
        (",x,x\n,mean,max\n", ["Country", "Peru", "Chad"]),
        (",sales,sales\nregion,N,S\n", ["store", "17", "4"]),
        (",s,s\n,mean,max\n", ["who", "x", "y"]),
    ],
)
def test_a_first_row_that_may_name_the_index_gets_no_cluster(tmp_path, top, ids):
    (path := tmp_path / "t.csv").write_text(top + "{},,\n{},1.5,2\n{},3.5,7\n".format(*ids))
    source = dkmeans.open(path)
    assert ids_of(source) == ids
    with pytest.warns(UserWarning, match="row 3 of .* may only name the ids"):
        model = dkmeans.KMeans(1).fit(path)
    assert (np.asarray(model.labels_).tolist(), model.cluster_centers_.tolist()) == ([-1, 0, 0], [[2.5, 4.5]])


def save(frame, folder, kind):
    getattr(frame, f"to_{kind}")(path := folder / ("t.csv" if kind == "csv" else "t.xlsx"))
    return path


@pytest.mark.parametrize("kind", ["csv", "excel"])
@pytest.mark.parametrize("level", [None, "stat"])
@pytest.mark.parametrize(
    "index",
    [
        pd.Index(["Peru", "Chad", "Iran"]),
        pd.Index(["Peru", "Chad", "Iran"], name="country"),
        pd.Index([f"{letter}ia" for letter in "ABCDEFGHIJKL"], name="Country"),
        pd.Index([17, 4, 9], name="Shop"),
    ],
)
def test_the_row_in_which_pandas_names_its_index_is_no_data(tmp_path, kind, level, index):
    columns = pd.MultiIndex.from_product([["x", "y"], ["mean", "max"]], names=[None, level])
    frame = pd.DataFrame(np.random.default_rng(0).random((len(index), 4)).round(2), index, columns)
    source = dkmeans.open(save(frame, tmp_path, kind))
    np.testing.assert_array_equal(source.data, frame)
    assert (ids_of(source), source.warnings) == (list(map(str, index)), ())


@pytest.mark.parametrize("kind", ["csv", "excel"])
@pytest.mark.parametrize("name", [None, "country"])
@pytest.mark.parametrize("titles", [[2019, 2020], [1, 2, 3]])
def test_numbers_that_repeat_under_the_groups_of_a_pivot_table_are_titles(tmp_path, kind, name, titles):
    columns = pd.MultiIndex.from_product([["x", "y"], titles], names=[None, "when"])
    index = pd.Index([f"{letter}ia" for letter in "PCIMAB"], name=name)
    frame = pd.DataFrame(np.random.default_rng(0).random((6, len(columns))).round(2), index, columns)
    source = dkmeans.open(save(frame, tmp_path, kind))
    np.testing.assert_array_equal(source.data, frame)
    assert source.feature_names == tuple(f"{group} {title}" for group, title in columns)


def test_repeating_numbers_under_groups_that_may_be_data_are_refused(tmp_path):
    (path := tmp_path / "t.csv").write_text(",x,x,y,y\nAnn,1,2,1,2\nBob,5,2,3,4\nCy,2,1,1,1\n")
    with pytest.raises(DataError, match="header=2 or header=1"):
        dkmeans.open(path)
    assert dkmeans.open(path, header=1).data[0].tolist() == [1, 2, 1, 2]


def test_numbers_that_repeat_within_a_group_are_data(tmp_path):
    (path := tmp_path / "t.csv").write_text("name,x,x,y,y\nAnn,0,0,1,1\nBob,0.5,0.2,0.3,0.4\nCy,0.2,0.1,0.7,0.1\n")
    assert dkmeans.open(path).data[0].tolist() == [0, 0, 1, 1]


def test_numbers_that_repeat_under_units_are_data(tmp_path):
    (path := tmp_path / "t.csv").write_text("x,,y,\nmean,max,mean,max\nm,-,kg,-\n2,2,3,3\n2,2,0,1\n4,1,0,1\n")
    assert dkmeans.open(path).data[0].tolist() == [2, 2, 3, 3]


def test_titles_keep_their_groups_when_the_only_feature_has_none(tmp_path):
    (path := tmp_path / "t.csv").write_text(",,x,x,y,y\nid,age,N,S,N,S\nc1,30,1.5,2,1,2\nc2,41,5,2,3,4\n")
    assert dkmeans.open(path, columns="age", weights="y S").weights.tolist() == [2, 4]


def test_a_model_finds_repeated_titles_that_it_knows_without_their_groups(tmp_path):
    (path := tmp_path / "t.csv").write_text(",x,x,y,y\nregion,N,S,N,S\nAnn,1.5,2,1,2\nBob,5,2,3,4\nCy,2,1,1,1\n")
    model = dkmeans.KMeans(2).fit(dkmeans.open(path, header=2))
    assert model.feature_names_in_.tolist() == ["N", "S", "N (2)", "S (2)"]
    np.testing.assert_array_equal(model.predict(path), model.labels_)


def test_a_row_of_years_under_the_titles_is_not_data(tmp_path):
    (tmp_path / "t.csv").write_text("name,pop,area,gdp\n,2019,2020,2020\nAnn,1.5,7,30\nBob,2.5,4,10\nCy,0.5,9,20\n")
    source = dkmeans.open(tmp_path / "t.csv")
    assert source.feature_names == ("pop", "area", "gdp")
    assert whole(source.data).tolist() == [[1.5, 7, 30], [2.5, 4, 10], [0.5, 9, 20]]


def test_a_row_that_may_be_years_or_data_is_refused_until_the_header_is_given(tmp_path):
    (tmp_path / "t.csv").write_text("pop,area,gdp\n2019,2020,2020\n1.5,7,30\n2.5,4,10\n0.5,9,20\n")
    with pytest.raises(DataError, match=r"Row 2 .* may give each column's year"):
        dkmeans.open(tmp_path / "t.csv")
    assert [dkmeans.open(tmp_path / "t.csv", header=row).rows for row in (1, 2)] == [4, 3]


def test_a_first_row_of_years_above_more_years_is_data(tmp_path):
    (tmp_path / "t.csv").write_text("name,born,wed,died\n,1901,1930,1980\nAnn,1920,1944,2001\nBob,1910,1950,1977\n")
    assert dkmeans.open(tmp_path / "t.csv").rows == 3


VALUES = [[row + 0.5, 90 - row, 3 * row] for row in range(12)]


def _below(top, name="n{}".format, values=VALUES):
    return top + "".join(f"{name(at)},{','.join(map(str, row))}\n" for at, row in enumerate(values))


@pytest.mark.parametrize(
    "text",
    [
        _below("id,pop,area,gdp\n,2019,2020,2020\n", lambda at: 101 + at),
        _below("name,pop,area,gdp\nYear,2019,2020,2020\n"),
        _below("name,pop,area,gdp\n,2019,,2020\n"),
        _below("name,pop,area,gdp\n,2019,2020,2020\n,m,km2,usd\n"),
        _below("name,pop,area,gdp\n,m,km2,usd\n,2019,2020,2020\n"),
        _below("name,pop,area,gdp\n,2019,2020,2020\n", lambda at: "" if at == 5 else f"n{at}"),
        _below(",pop,area,gdp\n,2019,2020,2020\nname,,,\n"),
    ],
)
def test_years_are_passed_over_however_the_header_is_stacked(tmp_path, text):
    (tmp_path / "t.csv").write_text(text)
    source = dkmeans.open(tmp_path / "t.csv")
    assert (source.feature_names, whole(source.data).tolist()) == (("pop", "area", "gdp"), VALUES)


RENTS = [[800 + 200 * row, 3200 - 190 * row] for row in range(12)]


@pytest.mark.parametrize(
    "text",
    [
        _below("name,rent,spend\n,2000,1950\n", values=RENTS),
        _below("name,pop,area,gdp\nCensus,2019,2020,2020\n"),
        _below("pop,area\n2019,2020\n", lambda at: at + 0.5, [row[1:2] for row in VALUES]),
    ],
)
def test_years_with_too_few_signs_are_refused(tmp_path, text):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(DataError, match=r"Row 2 .* may give each column's year.*header=1"):
        dkmeans.open(tmp_path / "t.csv")
    assert dkmeans.open(tmp_path / "t.csv", header=1).rows == 13


@pytest.mark.parametrize("first", [",$2000,$1950", ",2000.00,1950.00"])
def test_amounts_are_not_years(tmp_path, first):
    (tmp_path / "t.csv").write_text(_below(f"name,rent,spend\n{first}\n", values=[row[1:] for row in VALUES]))
    assert whole(dkmeans.open(tmp_path / "t.csv").data)[0].tolist() == [2000, 1950]
