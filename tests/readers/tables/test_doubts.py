"""What may be lost or taken for data unseen is refused, or gets a warning."""

import zipfile

import numpy as np
import pandas as pd
import pytest
from fsspec.utils import compressions

import dkmeans
from dkmeans.errors import DataError

VALUES = np.random.default_rng(0).normal(50, 10, (40, 3)).round(2)
FRAME = pd.DataFrame(VALUES, pd.Index([f"shop {at * 7}" for at in range(40)], name="shop"), ["a", "b", "c"])


def zipped(path, members):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def test_an_archive_of_several_tables_is_refused(tmp_path):
    path = zipped(tmp_path / "t.csv.zip", {"1.csv": FRAME[:20].to_csv(), "2.csv": FRAME[20:].to_csv()})
    with pytest.raises(DataError, match=r"several files, '1\.csv', '2\.csv'"):
        dkmeans.open(path)


def test_what_macos_adds_to_an_archive_is_passed_over(tmp_path):
    members = {"t/": "", "__MACOSX/t/._t.csv": "Mac OS X", "t/.DS_Store": "x", "t/t.csv": FRAME.to_csv()}
    np.testing.assert_array_equal(dkmeans.open(zipped(tmp_path / "t.csv.zip", members)).data, VALUES)


def test_an_archive_that_is_no_store_says_what_it_holds(tmp_path):
    with pytest.raises(DataError, match=r"no Zarr store, but 'shops\.csv'; unpack it"):
        dkmeans.open(zipped(tmp_path / "archive.zip", {"shops.csv": FRAME.to_csv()}))


def test_an_unknown_compression_is_not_read_as_text(tmp_path, monkeypatch):
    monkeypatch.delitem(compressions, "zst", raising=False)
    (tmp_path / "t.csv.zst").write_bytes(b"\x28\xb5\x2f\xfd" + FRAME.to_csv().encode())
    with pytest.raises(DataError, match="is compressed"):
        dkmeans.open(tmp_path / "t.csv.zst")


def with_rows(tmp_path, frame=FRAME, **rows):
    pd.concat([frame, pd.DataFrame(rows).T]).to_csv(tmp_path / "t.csv", index_label="shop")
    return tmp_path / "t.csv"


@pytest.mark.parametrize(("label", "digits"), [("Average", 1), ("Mean:", 0), ("All", 9)])
def test_a_last_row_of_means_is_left_out(tmp_path, label, digits):
    source = dkmeans.open(with_rows(tmp_path, **{label: FRAME.mean().round(digits)}))
    np.testing.assert_array_equal(source.data, VALUES)


def test_rows_of_statistics_are_refused_unless_their_labels_are_categories(tmp_path):
    statistics = {"Min": FRAME.min(), "Mean": FRAME.mean(), "Std Dev": FRAME.std()}
    with pytest.raises(DataError, match="statistics from row 42 "):
        dkmeans.open(path := with_rows(tmp_path, **statistics))
    assert dkmeans.open(path, totals="keep").rows == 43
    assert dkmeans.open(with_rows(tmp_path, FRAME.rename({"shop 7": "Min"}), **statistics)).rows == 43


@pytest.mark.parametrize("marker", ["NAN", "-nan", "n.a.", "#NV"])
def test_other_spellings_of_a_missing_value(tmp_path, marker):
    FRAME.replace(VALUES[5, 1], np.nan).to_csv(tmp_path / "t.csv", na_rep=marker)
    assert np.argwhere(np.isnan(dkmeans.open(tmp_path / "t.csv").data)).tolist() == [[5, 1]]


@pytest.mark.parametrize("form", ["USD {:.2f}", "np.float64({})", "{:.2f}D+00"])
def test_numbers_that_carry_text_are_no_names_and_get_a_warning(tmp_path, form):
    FRAME.assign(a=FRAME["a"].map(form.format)).to_csv(tmp_path / "t.csv", index=False)
    source = dkmeans.open(tmp_path / "t.csv")
    assert not source.records.ids and "'a' was left out: its numbers carry text" in source.warnings[0]


def test_numbers_that_parquet_stores_as_text_get_a_warning(tmp_path):
    FRAME.astype({"a": str}).to_parquet(tmp_path / "t.parquet")
    assert "'a' was left out: its numbers are stored as text" in dkmeans.open(tmp_path / "t.parquet").warnings[0]


@pytest.mark.parametrize("name", ["ZIP Code", "home_phone"])
def test_a_feature_that_is_named_as_a_code_gets_a_warning(tmp_path, name):
    FRAME.assign(**{name: 90_000 + np.arange(40) % 7}).to_csv(tmp_path / "t.csv")
    assert f"{name!r} is a feature, but looks like ids" in dkmeans.open(tmp_path / "t.csv").warnings[0]


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_an_id_that_holds_fractions_gets_a_warning(tmp_path, kind):
    getattr(FRAME.rename(columns={"a": "ID", "b": "OD"}), f"to_{kind}")(tmp_path / f"t.{kind}")
    assert "'ID' is an id by its name, but holds fractions" in dkmeans.open(tmp_path / f"t.{kind}").warnings[0]


def test_short_lists_that_displace_as_many_columns_get_a_warning(tmp_path):
    FRAME.assign(place=VALUES[:, :2].tolist()).to_csv(tmp_path / "t.csv")
    assert "lists in 'place', not 'a', 'b', 'c'" in dkmeans.open(tmp_path / "t.csv").warnings[0]


def test_a_part_with_no_header_is_refused_for_that(tmp_path):
    FRAME[:20].to_csv(tmp_path / "1.csv")
    FRAME[20:].to_csv(tmp_path / "2.csv", header=False)
    with pytest.raises(DataError, match=r"2\.csv lacks a header"):
        dkmeans.open(tmp_path)


@pytest.mark.parametrize("kind", ["csv", "parquet"])
@pytest.mark.parametrize(("name", "rows"), [("X", 40), ("X", 6), ("X.1", 40), ("...1", 40)])
def test_shuffled_row_names_of_r_are_refused(tmp_path, kind, name, rows):
    numbers = np.random.default_rng(1).permutation(rows) + 1
    frame = FRAME[:rows].assign(**{name: numbers, "Y": numbers % 2 * 0.5, "income": numbers % 7 * 9000})
    getattr(frame, f"to_{kind}")(path := tmp_path / f"t.{kind}", index=False)
    with pytest.raises(DataError, match=f"saved row name.* id='{name}'"):
        dkmeans.open(path)
    assert dkmeans.open(path, id=name).feature_names == ("a", "b", "c", "Y", "income")


def test_shuffled_row_names_with_no_title_are_the_id(tmp_path):
    FRAME.set_index(np.random.default_rng(1).permutation(40)).to_csv(tmp_path / "t.csv", quoting=2)
    np.testing.assert_array_equal(dkmeans.open(tmp_path / "t.csv").data, VALUES)


def test_x_beside_y_is_a_coordinate(tmp_path):
    points = np.random.default_rng(0).permutation(80).reshape(40, 2)
    pd.DataFrame(points, columns=["X", "Y"]).to_csv(tmp_path / "t.csv", index=False)
    np.testing.assert_array_equal(dkmeans.open(tmp_path / "t.csv").data, points)


@pytest.mark.parametrize("kind", ["csv", "xlsx"])
@pytest.mark.parametrize("marker", ["#DIV/0!", "-", "na"])
def test_the_advice_for_text_in_a_feature_works(tmp_path, kind, marker):
    frame, path = FRAME.astype(object), tmp_path / f"t.{kind}"
    frame.iloc[5, 1] = marker
    frame.to_csv(path) if kind == "csv" else frame.to_excel(path)
    with pytest.raises(DataError, match=f"Row 7, column 'b' .* holds '{marker}'.* na='{marker}' and missing=\"skip\""):
        dkmeans.open(path)
    model = dkmeans.KMeans(2, missing="skip", random_state=0).fit(dkmeans.open(path, na=marker))
    assert np.flatnonzero(np.asarray(model.labels_) < 0).tolist() == [5]
    np.testing.assert_array_equal(model.predict(path), model.labels_)
