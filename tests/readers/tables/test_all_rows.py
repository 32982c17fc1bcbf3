"""What is guessed from a table's first rows is checked on all of them, in any format and in any number of files."""

from types import SimpleNamespace

import numpy as np
import openpyxl
import pandas as pd
import pytest

import dkmeans
from dkmeans.errors import DataError
from dkmeans.readers.tables import text, workbooks
from dkmeans.results.importing import import_store
from tests.readers.helpers import ids_of, whole

ROWS = 1500
COUNT = np.arange(ROWS)
LATE = COUNT > 1200
KINDS = {
    "x": ("feature", lambda random: random.normal(size=ROWS).round(4)),
    "whole_at_first": ("feature", lambda random: random.integers(9, size=ROWS) + LATE / 2),
    "counts_at_first": ("feature", lambda _: COUNT % 1300),
    "empty_at_first": ("feature", lambda random: np.where(LATE, random.random(ROWS).round(3), np.nan)),
    "key": ("feature", lambda _: COUNT * 7 % 1100),
    "n": ("id", lambda _: COUNT + COUNT // 400),
    "shop_id": ("id", lambda random: random.integers(9, size=ROWS)),
    "name": ("id", lambda random: [f"Café {at}" for at in random.permutation(ROWS)]),
    "distinct_at_first": (None, lambda _: [f"c{at % 1100}" for at in COUNT]),
    "digits_at_first": (None, lambda _: [f"{at % 90 + 10}" if at < 500 else f"Z{at % 70}" for at in COUNT]),
    "remark": (None, lambda _: [f"see {at}" if at % 100 == 99 else None for at in COUNT]),
    "nothing": (None, lambda _: np.full(ROWS, np.nan)),
}


@pytest.fixture(autouse=True)
def short_heads(monkeypatch):
    monkeypatch.setattr(text, "HEAD_BYTES", 2000)
    monkeypatch.setattr(text, "BATCH_BYTES", 9000)
    monkeypatch.setattr(workbooks, "HELD_CELLS", 2000)


def write(folder, name, content):
    (folder / name).parent.mkdir(exist_ok=True, parents=True)
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


@pytest.mark.parametrize("seed", range(6))
def test_a_table_reads_alike_in_every_form(tmp_path, seed):
    random = np.random.default_rng(seed)
    names = [str(name) for name in random.permutation(list(KINDS)) if name == "x" or random.random() < 0.6]
    frame = pd.DataFrame({name: KINDS[name][1](random) for name in names})
    frame.to_csv(tmp_path / "t.csv", index=False)
    frame.to_csv(tmp_path / "t.txt", index=False, sep=";", decimal=",", encoding="utf-16")
    frame.to_excel(tmp_path / "t.xlsx", index=False)
    frame.to_parquet(tmp_path / "t.parquet")
    for part, rows in enumerate(np.split(COUNT, np.sort(random.integers(ROWS, size=3)))):
        write(tmp_path, f"parts/{part}.csv", frame.iloc[rows].to_csv(index=False))
    features, ids = (tuple(name for name in names if KINDS[name][0] == role) for role in ("feature", "id"))
    sources = [dkmeans.open(tmp_path / name) for name in ("t.csv", "t.txt", "t.xlsx", "t.parquet", "parts")]
    for source in [*sources, import_store(tmp_path / "t.csv", tmp_path / "t.zarr")]:
        assert (source.feature_names, source.records.ids) == (features, ids), source.name
        np.testing.assert_array_equal(whole(source.data), frame[list(features)])
        assert not ids or list(map(str, ids_of(source))) == frame[ids[0]].astype(str).tolist()


@pytest.mark.parametrize("row", [0, 7, 1000, ROWS - 1])
@pytest.mark.parametrize("header", [True, False])
def test_a_row_of_missing_values_keeps_its_place(tmp_path, row, header):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(ROWS, 3)), columns=list("abc"))
    frame.iloc[row] = np.nan
    source = dkmeans.open(write(tmp_path, "t.csv", frame.to_csv(index=False, header=header).replace("\n", "\n\n", 20)))
    np.testing.assert_array_equal(whole(source.data), frame)
    assert source.has_nodata and source.records.file_rows == (ROWS,)


def test_an_empty_row_excuses_no_other_missing_value(tmp_path):
    assert not dkmeans.open(write(tmp_path, "t.csv", "a,b\n1,2\n,\n3,\n..,5\n")).has_nodata


def test_empty_parts_are_named_and_partition_keys_can_be_features(tmp_path):
    for name, content in {"day=1/0": "", "day=1/1": "a\n", "day=2/0": "a\n1.5\n2\n", "day=10/0": "a\n4\n"}.items():
        write(tmp_path, f"{name}.csv", content)
    source = dkmeans.open(tmp_path)
    assert (source.feature_names, source.records.file_rows, source.records.keys) == (("a",), (0, 2, 1), ("day",))
    assert any("no rows" in note and "1.csv" in note for note in source.notes)
    assert whole(dkmeans.open(tmp_path, columns="day,a").data).tolist() == [[2, 1.5], [2, 2], [10, 4]]


def test_a_decimal_mark_is_found_wherever_it_shows(tmp_path):
    start = "a;b\n1,234;5\n" + "7;8\n" * ROWS
    assert whole(dkmeans.open(write(tmp_path, "t.csv", start + "1,5;2\n")).data)[[0, -1], 0].tolist() == [1.234, 1.5]
    with pytest.raises(DataError, match=r"'1\.234' .* decimal="):
        dkmeans.open(write(tmp_path, "t.csv", "a;b\n" + "7;8\n" * ROWS + "1.234;2\n"))
    write(tmp_path, "parts/1.csv", "a;b\n1,234;5\n")
    write(tmp_path, "parts/2.csv", "a;b\n1,5;5\n")
    assert whole(dkmeans.open(tmp_path / "parts").data)[:, 0].tolist() == [1.234, 1.5]
    write(tmp_path, "parts/3.csv", 'a,b\n"1,234",5\n')
    with pytest.raises(DataError, match=r"3\.csv may have decimals or thousands"):
        dkmeans.open(tmp_path / "parts")


@pytest.mark.parametrize(
    ("content", "value"),
    [
        ("a;7\n1,234;5", 1.234),
        ("a;7\n1.234;5", 1234),
        ("a,7\n1.234,5", 1.234),
        ('a,7\n"1,234",5', None),
        ("a\t7\n1.234\t5", None),
    ],
)
def test_a_model_reads_new_files_as_it_read_its_own_or_refuses(tmp_path, content, value):
    fitted = dkmeans.open(write(tmp_path, "t.csv", "a;7\n1,5;5\n2,25;6\n"), header=1)
    like = SimpleNamespace(feature_names=fitted.feature_names, reading=fitted.reading, centers=np.zeros((1, 2)))
    if value is None:
        with pytest.raises(DataError, match="decimal="):
            dkmeans.open(write(tmp_path, "new.csv", content), like=like)
    else:
        assert whole(dkmeans.open(write(tmp_path, "new.csv", content), like=like).data).tolist() == [[value, 5]]


def test_an_encoding_is_found_where_it_first_shows(tmp_path):
    content = "id,a\n" + "x,1.5\n" * ROWS + "Zoë Müller,2\nJosé Peña,3\n"
    assert ids_of(dkmeans.open(write(tmp_path, "t.csv", content.encode("cp1252"))))[-2:] == ["Zoë Müller", "José Peña"]


@pytest.mark.parametrize(
    ("rows", "label", "factor", "kept"),
    [
        (9, "Total", 1, False),
        (9, "", 1, False),
        (9, "x", 1, True),
        (9, "Total Oil", 2, True),
        (9, "Total", 2, None),
        (9, "Average", 2, True),
        (8, "Average", 1 / 8, False),
        (ROWS, "Grand total", 1, False),
        (ROWS, "x", 1, None),
    ],
)
def test_a_last_row_is_totals_if_it_is_marked_or_the_option_says(tmp_path, rows, label, factor, kept):
    path = write(
        tmp_path, "t.csv", "shop,a,b\n" + "x,1.5,2\n" * rows + f"{label},{1.5 * rows * factor},{2 * rows * factor}\n"
    )
    if kept is None:
        with pytest.raises(DataError, match=f"row {rows + 2} .* totals="):
            dkmeans.open(path)
    else:
        assert dkmeans.open(path).rows == rows + kept
    assert [dkmeans.open(path, totals=choice).rows for choice in ("drop", "keep")] == [rows, rows + 1]


@pytest.mark.parametrize(("above", "below"), [("Total,60,80\n", ""), ("", "Total,60,80\nMean,1.5,2\n")])
def test_totals_among_the_rows_are_refused(tmp_path, above, below):
    path = write(tmp_path, "t.csv", f"shop,a,b\n{above}" + "x,1.5,2\n" * 40 + below)
    with pytest.raises(DataError, match=f"totals in row {2 if above else 42} "):
        dkmeans.open(path)
    assert dkmeans.open(path, totals="keep").rows == 42 - bool(above)


def test_day_numbers_get_a_warning(tmp_path):
    path = write(tmp_path, "t.csv", "when,a\n" + "".join(f"{45000 + at * 7 % 31},1.5\n" for at in range(30)))
    assert "'when' is a feature, but looks like dates" in dkmeans.open(path).warnings[0]


def test_a_header_longer_than_a_block_and_the_limit_on_columns(tmp_path, monkeypatch):
    values = np.random.default_rng(0).random((3, 5000)).round(3)
    path = write(tmp_path, "t.csv", pd.DataFrame(values).add_prefix("gene").to_csv(index=False))
    np.testing.assert_array_equal(whole(dkmeans.open(path).data), values)
    monkeypatch.setattr("dkmeans.readers.names.MAX_FEATURES", 4999)
    with pytest.raises(DataError, match="the limit is 4,999"):
        dkmeans.open(path)


def test_what_a_sheet_hides_is_told(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "t.xlsx"
    for row in [["a", "b"], [1.5, 2], [3, 4], [5, 7]]:
        book.active.append(row)
    book.active.row_dimensions[3].hidden = True
    book.active["F900"] = 7
    book.save(path)
    source = dkmeans.open(path)
    assert whole(source.data).tolist() == [[1.5, 2], [3, 4], [5, 7]]
    assert "Hidden rows, which are read like the others: 1." in source.notes
    book.active["B3"] = "=A3*2"
    book.save(path)
    with pytest.raises(DataError, match="formulas with no stored value, first in B3"):
        dkmeans.open(path)
    assert dkmeans.open(path, columns="a").rows == 3
    book.active["XFD1048576"] = "x"
    book.save(path)
    with pytest.raises(DataError, match="reach to XFD1048576"):
        dkmeans.open(path)


@pytest.mark.parametrize("word", ["-", "unknown"])
def test_more_missing_values_count_in_any_row(tmp_path, word):
    values = np.where(COUNT[:, None] % 3 == 1, COUNT[:, None] % [7, 11] + 0.5, np.nan)
    path = write(tmp_path, "t.csv", pd.DataFrame(values, columns=["a", "x"]).to_csv(index=False, na_rep=word))
    np.testing.assert_array_equal(whole(dkmeans.open(path, na=f"x,{word}").data), values)


def with_cell(tmp_path, delimiter, usual, cell, row, **options):
    """What is read of one odd cell in a long column: its value, or the kind of refusal."""
    lines = [f"{usual}{delimiter}{at % 7}" for at in range(ROWS)]
    lines[row] = (f'"{cell}"' if delimiter in cell else cell) + f"{delimiter}3"
    path = write(tmp_path, "t.csv", "\n".join([f"a{delimiter}b", *lines]))
    try:
        return str(whole(dkmeans.open(path, **options).data)[row, 0])
    except DataError as error:
        return next(cause for cause in ("not a number", "decimals or thousands") if cause in str(error))


@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        *((cell, "not a number") for cell in ("0x10", "0X1f", "1_0", "1e", "10²", "5¹", "①", "१२", "1  000")),
        *((cell, "nan") for cell in ("Nan", "+nan", "-NAN", "-nan(ind)", " NaN", "…")),
        *((cell, "12.0") for cell in ("+12", " 12 ", "012", "1.2e1", "12.", "\uff11\uff12")),
        ("1,5", "1.5"),
        ("-Infinity", "-inf"),
        ("9" * 25, "1e+25"),
    ],
)
def test_a_cell_reads_alike_early_and_late(tmp_path, delimiter, cell, expected):
    assert {with_cell(tmp_path, delimiter, "7", cell, row) for row in (0, 5, 1400)} == {expected}


def test_a_number_that_stands_for_none_may_be_padded_in_any_row(tmp_path):
    assert {with_cell(tmp_path, ",", "7.5", " -999", row, na="-999") for row in (5, 1400)} == {"nan"}


@pytest.mark.parametrize("row", [5, 1400])
def test_a_point_in_any_row_marks_thousands_if_other_files_have_decimal_commas(tmp_path, row):
    write(tmp_path, "parts/1.tsv", "a\tb\n1,5\t2\n")
    write(tmp_path, "parts/2.tsv", "a\tb\n" + "7\t8\n" * row + "1.234\t8\n")
    assert whole(dkmeans.open(tmp_path / "parts").data)[[0, -1], 0].tolist() == [1.5, 1234]


def test_two_decimal_marks_far_apart_are_refused(tmp_path):
    filler = "7\t8\n" * 3 * ROWS
    with pytest.raises(DataError, match="'1,5', which has another decimal mark"):
        dkmeans.open(write(tmp_path, "t.tsv", f"a\tb\n{filler}2.5\t1\n3.5\t1\n{filler}1,5\t1\n"))


@pytest.mark.parametrize("rows", [5, 3 * ROWS])
def test_a_number_among_remarks_does_not_decide_the_decimal_mark(tmp_path, rows):
    path = write(tmp_path, "t.csv", "a,b,note\n" + "1.234,8,ok\n" * rows + '2.345,1,"1,2"\n')
    assert whole(dkmeans.open(path).data)[[0, -1], 0].tolist() == [1.234, 2.345]
    path = write(tmp_path, "u.csv", "a;b;note\n" + "1,234;8;ok\n" * rows + "2,345;1;1.2\n")
    with pytest.raises(DataError, match="decimals or thousands"):
        dkmeans.open(path)


@pytest.mark.parametrize("marks", [".,", ",."])
def test_files_that_differ_in_their_decimal_mark_do_not_decide_that_of_a_third(tmp_path, marks):
    for at, mark in enumerate(marks):
        write(tmp_path, f"parts/{at}.csv", f"a;b\n1{mark}5;2\n3;4\n")
    assert whole(dkmeans.open(tmp_path / "parts").data)[:, 0].tolist() == [1.5, 3, 1.5, 3]
    write(tmp_path, "parts/2.csv", "a;b\n1,234;2\n3;4\n")
    with pytest.raises(DataError, match=r"'1,234' in .*2\.csv may have decimals or thousands"):
        dkmeans.open(tmp_path / "parts")
