import csv
import gzip
import io
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import openpyxl
import pyarrow.parquet as pq
import pytest

import dkmeans
from dkmeans.errors import DataError, OptionError
from dkmeans.readers import arrow, spill
from dkmeans.readers.tables import text, workbooks
from dkmeans.readers.tables.numerals import numeric, tidied, to_floats
from tests.readers.helpers import ids_of, whole, write_labels

RANDOM = np.random.default_rng(0)
VALUES = np.c_[RANDOM.integers(18, 70, 60), RANDOM.uniform(-9000, 9000, 60).round(2)]
IDS = [f"{index:04d}" for index in range(1, 61)]
ROWS = [["CustomerID", "Name", "Age", "Income", "Tier"]] + [
    [id, ["Zoë Müller", "Ann"][at % 2], f"{age:.0f}", f"{income}", ["gold", "silver", "tin"][at % 3]]
    for at, (id, (age, income)) in enumerate(zip(IDS, VALUES, strict=True))
]


def as_text(rows=ROWS, income=str, **dialect):
    sink = io.StringIO()
    dressed = [[*row[:3], income(float(row[3])), *row[4:]] if row in ROWS[1:] else row for row in rows]
    csv.writer(sink, **{"lineterminator": "\n", **dialect}).writerows(dressed)
    return sink.getvalue()


def european(value):
    return f"{value:,.2f}".translate(str.maketrans(",.", ".,"))


SAVED = {
    "clean": as_text(),
    "semicolons and decimal commas": as_text(delimiter=";", income=lambda value: str(value).replace(".", ",")),
    "thousands points": as_text(delimiter=";", income=european),
    "money": as_text(income=lambda value: f"${value:,.2f}" if value > 0 else f"(${-value:,.2f})"),
    "tabs": as_text(delimiter="\t"),
    "quoted": as_text(quoting=csv.QUOTE_ALL),
    "spaces after commas": as_text().replace(",", ", "),
    "windows": as_text(lineterminator="\r\n").encode("utf-8-sig"),
    "old mac": as_text(lineterminator="\r"),
    "legacy encoding": as_text().encode("cp1252"),
    "utf-16": as_text(delimiter="\t").encode("utf-16"),
    "utf-16 with no mark": as_text().encode("utf-16-le"),
    "title": "Customers, by age\nRows,60\n\n" + as_text(),
    "units": as_text([ROWS[0], ["", "", "years", "EUR", ""], *ROWS[1:]]),
    "dashes for units": as_text([ROWS[0], ["-"] * 5, *ROWS[1:]]),
    "empty rows": as_text([*ROWS[:9], [], *ROWS[9:50], ["  "], *ROWS[50:], [], [""] * 5, [""] * 5]),
    "a Markdown fence": f"```csv\n{as_text()}```\n",
    "groups over the header": ",,Person,,\n" + as_text(),
    "a count of rows": as_text() + "(60 rows)\n",
    "totals and footnotes": as_text([*ROWS, [], ["", "", *VALUES.sum(axis=0).round(2), ""], [""] * 5, ["By us", ""]]),
    "empty columns": "".join(f",{line},,\n" for line in as_text().splitlines()),
    "line breaks in a cell": as_text().replace("Ann", '"Ann\n1,2,""3"",4\n"'),
    "an inch mark": as_text().replace("0040,Ann", '0040,Ann 5" tall'),
    "totals": as_text([*ROWS, ["Total", "", *VALUES.sum(axis=0).round(2), ""]]),
    "footnotes": as_text() + "\nSource: our shop\nAll in euros\n",
    "a database shell's rule": as_text(delimiter="|").replace("\n", "\n---+---+---+---+---\n", 1),
    "no final line end": as_text().rstrip(),
}


@pytest.fixture(params=["whole", "in pieces"])
def save(request, tmp_path, monkeypatch):
    if request.param == "in pieces":
        monkeypatch.setattr(text, "HEAD_BYTES", 1200)
        monkeypatch.setattr(text, "BATCH_BYTES", 150)
        monkeypatch.setattr(spill, "IN_MEMORY_BYTES", 200)
        monkeypatch.setattr(spill, "spare_memory", lambda: 800)

    def save(content, name="table.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


def assert_clean(source):
    assert source.feature_names == ("Age", "Income")
    np.testing.assert_array_equal(whole(source.data), VALUES)
    assert ids_of(source) == IDS


@pytest.mark.parametrize("way", SAVED)
def test_a_file_as_people_save_it_reads_as_the_clean_one(save, way):
    assert_clean(dkmeans.open(save(SAVED[way])))


def test_gzip_and_several_files_in_their_numbered_order(save, tmp_path):
    save(gzip.compress(as_text(ROWS[:31]).encode()), "part-2.csv.gz")
    save(as_text([row[::-1] for row in ROWS[:1] + ROWS[31:]]), "part-10.csv")
    save("", "_SUCCESS")
    assert_clean(dkmeans.open(tmp_path))
    assert_clean(dkmeans.open(tmp_path / "part-*"))
    assert "row 2, column 'Age'" in dkmeans.open(tmp_path).locate(30, 0)


def test_columns_go_by_name_position_or_last(save):
    source = dkmeans.open(save(as_text()), columns="4", weights="Age", truth="last", id="Name")
    np.testing.assert_array_equal(whole(source.data), VALUES[:, 1:])
    np.testing.assert_array_equal(whole(source.weights), VALUES[:, 0])
    assert [source.truth_names[code] for code in whole(source.truth)] == [row[4] for row in ROWS[1:]]
    assert ids_of(source)[:2] == ["Zoë Müller", "Ann"]
    with pytest.raises(OptionError, match="did you mean 'Income'"):
        dkmeans.open(save(as_text()), columns="Age,incom")


def test_stray_text_is_named_by_file_row_and_column(save):
    rows = [list(row) for row in ROWS]
    rows[55][2] = "old"
    with pytest.raises(DataError, match=r"Row 59, column 'Age' of .*table.csv holds 'old'"):
        dkmeans.open(save("Title\n\n" + as_text([*rows[:45], [], *rows[45:]])))


def test_a_missing_value_is_placed_as_a_spreadsheet_shows_it(save):
    rows = [list(row) for row in ROWS]
    rows[55][2:4] = "", "NA"
    source = dkmeans.open(save(as_text([*rows[:45], [], *rows[45:]])))
    assert np.argwhere(np.isnan(whole(source.data))).tolist() == [[54, 0], [54, 1]]
    assert source.locate(54, 1).startswith("row 57, column 'Income'")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no rows"),
        ("a,b\n", "no rows"),
        ("\n" * 70_000, "no rows"),
        ("\n" * 70_000 + "a,b\n1,2\n", "begins with .* blank lines"),
        ("a,b\nx,y\nz,w\n", "no numeric column"),
        ("a;b\n1,234;5\n2,345;6\n", "decimal="),
        ("a,b\n1,2\n3,4\n5,1,234\n7,8\n", "Row 4 .* has 3 cells"),
        ('a,b\n1,2\n3,"4\n5,6\n', "Row 3 .* quote"),
        ("a,b\n" + "1.5,x\n" * 40_000 + '2,"x\n3,y\n4,"z\n5,y\n', "Row 40002 .* quote"),
        ("size\n1,5\n2,5\n3,25\n", "delimiter="),
        ("size\n-1,5\n2,5\n3,25\n", "delimiter="),
        ("a,b\n0.5,1,2\n1.5,3,4\n", "header of .* has 2 cells"),
        ("1 1:0.5\n0 2:1 3:7\n", "svmlight"),
        ("a b c\n1 2 3\n4 6\n7 8 9\n1 5 2\n", "Row 3 .* write NA"),
        ("a,b,c\n1,2,x\n5,1,234,y\n7,8,x\n3,3,y\n", "Row 3 .* has 4 cells"),
        ('v\n"[1, 2]"\n"[3, 4, 5]"\n', "Row 3, column 'v' .* no list of 2"),
        ("shop,10432,85099,20117\n" + "x,1.5,2.5,0.5\ny,2.5,1.5,0.25\n" * 9, "header=1"),
        ("".join(f"{at * at + 7},{at % 3}.5,1.25\n" for at in range(30)), "serial number.* id="),
        ("".join(f"{at * 7919 % 10007},{at % 3}.5,{at % 4}\n" for at in range(30)), "serial number.* id="),
        ("0,1,2\n5,3,8\n9,1,1\n4,4,2\n", 'header=1 or header="none"'),
        ("name,age\nAnn,unknown\nBob,3\nCy,4\nDi,9\n", "Row 2, column 'age'"),
        ("[1.5, 2, 3]\n[4, 5.5, 6]\n[7, 8, 1]\n", "brackets around each row"),
        ("(1.5, 2, 3),\n(4, 5.5, 6),\n(7, 8, 1)\n", "brackets around each row"),
        ('{"a":1,"b":2}\n{"a":3,"b":4}\n', "JSON"),
        ('<table border="1">\n<tr>\n<td>1</td>\n</tr>\n</table>\n', "HTML"),
        ("a,b,c;;\n" + "1.5,2,3.5;;\n4,5.5,6;;\n" * 9, "semicolons after each row"),
        ('"a,b"\n"1.5,2"\n"3.5,4"\n', "one cell of text, such as '1.5,2'"),
        ("a:b\n1:2\n3:4\n", "one cell of text, such as '1:2'; give its delimiter="),
        ("a,b\n" + "1.5,2\n3,4\n" * 9 + "a,b\n5,6\n", "Row 20, .* repeats the header"),
        ("0,1\n" + "53,7\n9,41\n22,30\n" * 9, 'header=1 or header="none"'),
        ("1,2,3,4\n" + "5,3,1,1\n2,4,4,3\n1,5,2,2\n" * 9, 'header=1 or header="none"'),
        (bytes(range(256)) * 4 + bytes(100), "not a table|no numeric|quote"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_what_is_unclear_gets_a_message_that_names_the_cause(tmp_path, content, message):
    (tmp_path / "t.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(DataError, match=message):
        dkmeans.open(tmp_path / "t.csv")


@pytest.mark.parametrize(
    ("content", "options", "features", "first"),
    [
        ("1.5,2\n3,4\n", {}, ("column 1", "column 2"), [1.5, 2]),
        ("  1.5   2\n 30.0   4\n", {}, ("column 1", "column 2"), [1.5, 2]),
        ("1.5,2,cat\n3,4,dog\n", {"truth": "last"}, ("column 1", "column 2"), [1.5, 2]),
        ("0,1\n0.5,0.25\n1.5,3.5\n", {}, ("0", "1"), [0.5, 0.25]),
        (",x\n7,0.5\n3,1.5\n", {}, ("x",), [0.5]),
        (",x\n0,0.5\n1,1.5\n0,2.5\n1,0.25\n", {}, ("x",), [0.5]),
        ("Unnamed: 0,x\n0,0.5\n1,1.5\n0,2.5\n1,0.25\n", {}, ("x",), [0.5]),
        ("land,2019,2020\nPeru,5,7\nChad,1,3\n", {}, ("2019", "2020"), [5, 7]),
        ("n,x\n1,7\n2,7\n3,9\n4,1\n", {}, ("x",), [7]),
        ("year,paid\n1990,7\n1991,8\n1992,10\n1993,1\n", {}, ("year", "paid"), [1990, 7]),
        ("shop_id,x\n1,7\n1,8\n2,9\n2,1\n", {}, ("x",), [7]),
        ("key,x\n1,7\n1,8\n2,9\n2,1\n", {}, ("key", "x"), [1, 7]),
        ("name,user_id,x\nA,5,7\nB,3,8\n", {"id": "name"}, ("x",), [7]),
        ("a,b\nr1,1,2\nr2,3,4\n", {}, ("a", "b"), [1, 2]),
        ('"a" "b"\n"17" 1.5 2\n"4" 3 4\n', {}, ("a", "b"), [1.5, 2]),
        ("x\ng1\t1.5\ng2\t3\n", {}, ("x",), [1.5]),
        (",s,s,v\n,mean,max,sum\nwho,,,\nc1,1,2,3\nc2,4,5,7\n", {}, ("mean", "max", "sum"), [1, 2, 3]),
        (",s,v\n,sum,sum\nwho,,\n7,1,2\n3,4,5\n", {}, ("s", "v"), [1, 2]),
        (",s,s,v,v\nstat,a,b,a,b\nwho,,,,\nX,1,2,3,4\nY,5,6,8,9\n", {}, ("s a", "s b", "v a", "v b"), [1, 2, 3, 4]),
        ('3 2\nthe 0.5 1 \n" 2 3 \nof 4 5 \n', {}, ("column 2", "column 3"), [0.5, 1]),
        ("1\t\t2\t3\n4\t5\t6\n7\t8\t\t\t1\n", {}, ("column 1", "column 2", "column 3"), [1, 2, 3]),
        ('1.5   2   \t"a b"\n3     4   \t"c d e"\n', {}, ("column 1", "column 2"), [1.5, 2]),
        ("a\tb\nRoom 12\t3\nRoom 7\t4\n", {}, ("b",), [3]),
        ("1,5;2\n3,25;4,5\n", {}, ("column 1", "column 2"), [1.5, 2]),
        ("a,b\n $-   , $ (5.00)\n $3.00 , $4.00 \n", {}, ("a", "b"), [0, -5]),
        ('n,v\n9,"[1, 2e1]"\n4,"[3, 4]"\n', {}, ("v[0]", "v[1]"), [1, 20]),
        ('v\n"[ 1.  -2.5\n 3. ]"\n"[3. 4. 5.]"\n', {}, ("v[0]", "v[1]", "v[2]"), [1, -2.5, 3]),
        (",s,s\n,2019,2020\nwho,,\nc1,1,2\nc2,7,4\n", {}, ("2019", "2020"), [1, 2]),
        ("n\tv\n9\t[1, 2, 5]\n4\t[3, 4, 5]\n", {}, ("v[0]", "v[1]", "v[2]"), [1, 2, 5]),
        ("n,v\n9,0.5 1.5 2.5\n4,0.1 0.2 0.3\n", {}, ("v[0]", "v[1]", "v[2]"), [0.5, 1.5, 2.5]),
        ("t\tx\n" + "good, very good; yes, " * 40 + "so\t1.5\nno, not, so\t2\n", {}, ("x",), [1.5]),
        ("a b\n1,5 2,25\n3 4,5\n", {}, ("a", "b"), [1.5, 2.25]),
        ("# made today by us\n# in 2020 too\n1.5 2\n3 4\n", {}, ("column 1", "column 2"), [1.5, 2]),
        ("Customers\n1.5,2\n3.5,4\n", {}, ("column 1", "column 2"), [1.5, 2]),
        ("customer,x\n7041,1.5\n1138,2\n", {}, ("x",), [1.5]),
        ("```csv\nx\n1.5\n2\n```\n", {}, ("x",), [1.5]),
        ("\n\nx,y\n1.5,2\n", {"header": 3}, ("x", "y"), [1.5, 2]),
        ("# a b\n1 7\n5 8\n", {}, ("a", "b"), [1, 7]),
        ("level_0,passengerid,x\n9,70,1.5\n4,31,2\n", {}, ("x",), [1.5]),
        ("0,1\n" + "1,1\n1,0\n0,0\n0,1\n" * 9, {}, ("column 1", "column 2"), [0, 1]),
        ('ann,"[1, 2]"\nbob,"[3, 4]"\n', {}, ("column 2[0]", "column 2[1]"), [1, 2]),
        ("x,n\n7,1\n7,2\n9,3\n1,4\n", {}, ("x", "n"), [7, 1]),
        ("x,x\n1,7\n5,8\n", {}, ("x", "x (2)"), [1, 7]),
        ("a;b\n1,234;5\n2,345;6\n", {"decimal": ","}, ("a", "b"), [1.234, 5]),
        ("0,1,2\n5,3,8\n9,1,1\n", {"header": "none"}, ("column 1", "column 2", "column 3"), [0, 1, 2]),
        ("a,on\n5,TRUE\n9,FALSE\n", {"columns": "a,on"}, ("a", "on"), [5, 1]),
    ],
)
def test_the_header_and_the_features_are_found(tmp_path, content, options, features, first):
    (tmp_path / "t.csv").write_text(content)
    source = dkmeans.open(tmp_path / "t.csv", **options)
    assert (source.feature_names, source.data[0].tolist()) == (features, first)


@pytest.mark.parametrize(
    ("cell", "decimal", "value"),
    [("1'234.5", ".", 1234.5), ("12,34,567", ".", 1234567), ("1\xa0234,5 €", ",", 1234.5), ("12.5%", ".", 0.125)]
    + [("7-", ".", -7), ("\N{MINUS SIGN}7", ".", -7)]
    + [(cell, ".", None) for cell in ("1,5", "1_000", "1.2.3", "2024-01-31", "(-7)", "0,123", "$", "1 2")],
)
def test_numbers_as_people_write_them(cell, decimal, value):
    cells = tidied(arrow.from_strings([cell]))
    found = to_floats(cells.filter(numeric(cells)), decimal)
    assert found[~np.isnan(found)].tolist() == ([] if value is None else [value])


@pytest.mark.parametrize("memory", [None, 10**9])
def test_a_decimal_after_many_whole_numbers_is_read(tmp_path, monkeypatch, memory):
    monkeypatch.setattr(spill, "IN_MEMORY_BYTES", 1000)
    (tmp_path / "t.csv").write_text(
        "id,a\n" + "".join(f"{i:07d},{i % 9}\n" for i in range(100_000)) + "läst,2.5\n", "utf-8"
    )
    source = dkmeans.open(tmp_path / "t.csv", scratch=tmp_path / "scratch", memory=memory)
    assert isinstance(source.data, np.ndarray) == (memory is None)
    assert (source.rows, whole(source.data)[-1, 0], ids_of(source)[-2:]) == (100_001, 2.5, ["0099999", "läst"])
    del source
    assert not list((tmp_path / "scratch").iterdir())


def test_a_model_finds_its_columns_by_name(save):
    fitted = dkmeans.open(save(as_text()))
    like = SimpleNamespace(feature_names=fitted.feature_names, reading=fitted.reading, centers=np.zeros((1, 2)))
    assert_clean(dkmeans.open(save(as_text([row[::-1] for row in ROWS]).replace("Age", "AGE")), like=like))
    with pytest.raises(DataError, match="lacks the model's columns 'Age'"):
        dkmeans.open(save(as_text().replace("Age", "Years")), like=like)


def test_ids_come_back_as_typed(save, tmp_path):
    assert write_labels(dkmeans.open(save(as_text())), tmp_path) == ["labels.zarr", "labels.csv"]
    assert (tmp_path / "labels.csv").read_text().startswith("CustomerID,cluster,distance\n0001,0,0\n0002,1,0.5\n")


def test_no_id_runs_as_a_formula(save, tmp_path):
    ids = ["=1+1", "@cmd", "-2+3", "a;=1", "-7", "a;b", "48.1;-3.2", "a;+1;-2,5", " b", 'say "hi",\n']
    source = dkmeans.open(save(as_text([["=id", "x"], *([id, 1.5] for id in ids)])), id=1)
    assert write_labels(source, tmp_path) == ["labels.zarr", "labels.csv", "labels.parquet"]
    with (tmp_path / "labels.csv").open(newline="") as file:
        assert [row[0] for row in csv.reader(file)] == ["'=id", "'=1+1", "'@cmd", "'-2+3", "a;'=1", *ids[4:]]
    assert pq.read_table(tmp_path / "labels.parquet")["=id"].to_pylist() == ids


@pytest.mark.parametrize("delimiter", ",;\t")
def test_no_cell_is_a_formula_wherever_a_spreadsheet_splits(save, tmp_path, delimiter):
    notes = ["a;=1+1;", 'a;"=1+1";', "a\t@cmd", "a\r\n=1+1", "a; -2+3", "a,=1", "a;-1;=2", "a;-;=1", "a;-1;-2*A1"]
    rows = [["id", "n;=1", "x"], *([f"c{at}", note, 1.5] for at, note in enumerate(notes))]
    write_labels(dkmeans.open(save(as_text(rows, quoting=csv.QUOTE_ALL)), delimiter=",", keep=2), tmp_path)
    with (tmp_path / "labels.csv").open(newline="") as file:
        cells = [cell for row in csv.reader(file, delimiter=delimiter) for cell in row]
    assert not [cell for cell in cells if cell.lstrip(' "').startswith(tuple("=+-@"))]
    assert pq.read_table(tmp_path / "labels.parquet")["n;=1"].to_pylist() == notes


def test_a_small_csv_needs_no_pandas(tmp_path):
    (tmp_path / "t.csv").write_text(as_text(), encoding="utf-8")
    script = """if True:
        import sys, numpy, dkmeans, dkmeans.results.labels
        source = dkmeans.open("t.csv", truth="last")
        writer = dkmeans.results.labels.LabelWriter(source, ".", [0, 60])
        writer.write(0, numpy.zeros(60, "i4"), numpy.zeros(60))
        writer.close()
        assert not {"pandas", "xarray"} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


def workbook(path, corner=(1, 1), **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row, cells in enumerate(rows, corner[0]):
            for column, cell in enumerate(cells, corner[1]):
                sheet.cell(row, column, cell)
    book.save(path)
    return path


TYPED = [ROWS[0]] + [[*row[:2], int(row[2]), float(row[3]), row[4]] for row in ROWS[1:]]


@pytest.mark.parametrize("corner", [(1, 1), (3, 2)])
def test_a_workbook_with_a_title_and_a_sheet_of_notes(tmp_path, corner):
    path = workbook(tmp_path / "t.xlsx", corner, Notes=[["Made in", 2024], ["By", "us"]], Data=[["Title"], [], *TYPED])
    source = dkmeans.open(path, truth="last")
    assert_clean(source)
    assert source.locate(0, 0).startswith(f"row {corner[0] + 3}, column 'Age'")
    assert dkmeans.open(path, columns=[corner[1] + 2]).feature_names == ("Age",)


def test_workbooks_that_are_refused(tmp_path, monkeypatch):
    path = workbook(tmp_path / "t.xlsx", May=TYPED, June=[*TYPED[:30], ["1", "x", "#DIV/0!", 1]])
    with pytest.raises(OptionError, match="'May', 'June'; choose with sheet="):
        dkmeans.open(path)
    assert_clean(dkmeans.open(path, sheet="May"))
    with pytest.raises(DataError, match=r"Row 31, column 'Age' .*June.* '#DIV/0!'"):
        dkmeans.open(path, sheet="last")
    monkeypatch.setattr(workbooks, "MAX_WORKBOOK_BYTES", 1000)
    with pytest.raises(DataError, match="unpacks to"):
        dkmeans.open(path)
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(DataError, match="cannot be read as a workbook"):
        dkmeans.open(path)
