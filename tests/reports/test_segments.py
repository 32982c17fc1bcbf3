"""What an analyst hands over: the labels with kept columns, clusters.csv, and the head of the report."""

import codecs
import csv

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from click.testing import CliRunner

import dkmeans
from dkmeans.cli.commands import dkmeans as command

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
MIXED = "--columns", "income,gender,joined", "--log", "income", "--scale", "standard"


def run(*words):
    done = CliRunner().invoke(command, [*map(str, words), "--quiet"], catch_exceptions=False)
    assert done.exit_code == 0, done.output


@pytest.fixture
def people():
    """A quarter are rich, mostly female and late to join."""
    rows = np.arange(400)
    is_rich = rows % 4 == 0
    return pd.DataFrame(
        {
            "id": [f"c{row}" for row in rows],
            "income": np.where(is_rich, 999.0, 9.0),
            "gender": np.where(is_rich & (rows % 40 > 0), "Female", "Male"),
            "joined": pd.to_datetime(np.where(is_rich, "2024-01-01", "2020-01-01")),
            "town": np.where(is_rich, "Zürich", "=1+1"),
            "owed": np.where(is_rich, -2.5, 0.5) + (rows % 8 > 3),
            "cluster": "old",
        }
    )


@pytest.mark.parametrize("kind", ["csv", "parquet", "store"])
def test_a_mixed_table_gives_segments_to_hand_over(people, tmp_path, kind):
    path, options = tmp_path / f"people.{kind}", (*MIXED, "--keep", "all")
    if kind == "csv":
        people.to_csv(path, index=False)
    else:
        people.to_parquet(path)
    if kind == "store":
        run("import", path, "-o", path := tmp_path / "people.zarr", *options[:4], *options[6:])
    run("fit", path, "-k", 2, "-o", out := tmp_path / "out", *(options[4:6] if kind == "store" else options))

    labels = pd.read_csv(out / "labels.csv") if kind == "csv" else pd.read_parquet(out / "labels.parquet")
    assert list(labels) == [*people.columns[:-1], "input_cluster", "cluster", "distance"]
    assert labels["owed"].astype(float).equals(people["owed"])
    assert set(labels["town"]) == {"Zürich", "'=1+1" if kind == "csv" else "=1+1"}
    rich = pd.read_csv(out / "clusters.csv", index_col="cluster").loc[labels["cluster"][0]]
    traits = rich.pop("description").replace("; ", ", ").split(", ")
    assert set(traits) == {
        "25% of rows",
        "high income (typically 999 against 31)",
        "late joined (2024-01-01 against 2020-12-31)",
        "mostly Female (90% against 22%)",
    }
    figures = {"rows": 100, "share": 0.25, "exemplar": "c4", "income": 999, "gender=Female": 0.9, "gender=Male": 0.1}
    assert rich.to_dict() == pytest.approx(figures | {"joined": "2024-01-01"})

    head, _, _ = (out / "report.html").read_text("utf-8").partition("Silhouette")
    assert all(trait in head for trait in traits)
    assert 'title="Female: 90.0%"' in head and 'title="Zürich: 25.0%"' in head and ">\N{MINUS SIGN}2.00\n" in head


def test_text_stays_text_and_only_accents_bring_a_byte_order_mark(tmp_path):
    def fit(name, last_id):
        ids = [*(f"r{row}" for row in range(139_999)), last_id]  # More than one piece of the file.
        pd.DataFrame({"id": ids, name: [0] * 139_999 + [9]}).to_csv(tmp_path / "rows.csv", index=False)
        run("fit", tmp_path / "rows.csv", "-k", 2, "--overwrite", "--no-report", "-o", tmp_path / "out")
        return [(tmp_path / "out" / each).read_bytes() for each in ("labels.csv", "clusters.csv")]

    assert [text[:3] for text in fit("x", "last")] == [b"id,", b"clu"]
    labels, clusters = fit("@x", "=Zoë()")
    assert labels.startswith(codecs.BOM_UTF8 + b"id,") and clusters.startswith(codecs.BOM_UTF8)
    header, *lines = csv.reader(clusters.decode("utf-8-sig").splitlines())
    assert header[-1] == "'@x" and {line[4] for line in lines} == {"r0", "'=Zoë()"}
    read = pd.read_csv(tmp_path / "out/labels.csv", dtype={"id": str}, index_col="id")
    assert len(read) == 140_000 and read.index[-1] == "'=Zoë()"


@pytest.mark.parametrize(("features", "k"), [(2, 1), (3, 5000), (201, 4)])
def test_every_cluster_has_a_sentence_and_its_nearest_row(tmp_path, features, k):
    rows = np.random.default_rng(0).normal(size=(40_000 if k > 4 else 300, features))
    rows[0] = np.nan
    np.save(tmp_path / "rows.npy", rows)
    run(
        "fit",
        tmp_path / "rows.npy",
        "-k",
        k,
        "--missing",
        "skip",
        "--init",
        "random",
        "--no-report",
        "-o",
        tmp_path / "a",
    )
    found = xr.open_zarr(tmp_path / "a/labels.zarr").to_dataframe().query("labels >= 0").groupby("labels")["distances"]
    clusters = pd.read_csv(tmp_path / "a/clusters.csv")
    assert (
        clusters["exemplar"].tolist() == found.idxmin().tolist() and clusters["rows"].tolist() == found.size().tolist()
    )
    assert clusters["description"].str.fullmatch(r"[<\d.]+% of rows; \w.+").all()
    assert clusters.shape[1] == 5 + features * (features <= 200)


def test_later_files_are_labelled_by_the_models_categories(people, tmp_path):
    people.to_csv(tmp_path / "people.csv", index=False)
    run("fit", tmp_path / "people.csv", "-k", 2, *MIXED, "--no-report", "-o", model := tmp_path / "model")
    expected = pd.read_csv(model / "labels.csv")["cluster"].tolist()
    (days := tmp_path / "days").mkdir()
    for day, part in enumerate((people[1:4], people[4:5], people[5:9].assign(gender="Other"))):
        part.to_csv(days / f"{day}.csv", index=False)
        run("predict", model, days, "--update", "--keep", "town", "-o", tmp_path / "nightly")
    labels = pd.read_parquet(tmp_path / "nightly/labels.parquet")
    assert labels["cluster"].tolist() == expected[1:9] and labels["town"].tolist() == people["town"][1:9].tolist()

    run("predict", model, days, "-o", tmp_path / "once")
    then, now = (pd.read_csv(folder / "clusters.csv") for folder in (model, tmp_path / "once"))
    assert then["description"].equals(now["description"]) and sorted(now["rows"]) == [2, 6]

    people.replace({"gender": {"Female": "F"}}).to_csv(tmp_path / "next.csv", index=False)
    run("fit", tmp_path / "next.csv", "-k", 2, *MIXED, "--previous", model, "--init", model, "-o", tmp_path / "next")
    assert pd.read_csv(tmp_path / "next/labels.csv")["cluster"].tolist() == expected


@pytest.mark.parametrize("shops", [3, 100])
def test_the_report_from_python_is_of_the_rows_given(people, tmp_path, shops):
    people["shop"] = np.arange(400) % shops
    source = dkmeans.open(people, columns="income,gender,joined", categories="shop", log="income")
    model = dkmeans.KMeans(2, scale="standard", random_state=0).fit(source)
    some = people.query("income > 10 or index < 40")
    dkmeans.report(model, dkmeans.open(some, like=model, keep="town", truth="town"), tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text("utf-8")
    assert "variance in 130 rows" in page and "77% of rows; " in page and 'title="Zürich: 76.9%"' in page
    assert "<dt>Adjusted Rand</dt><dd>1.000" in page and callable(dkmeans.report)


def test_the_report_from_python_takes_arrays_and_running_means(tmp_path):
    rows = np.random.default_rng(0).normal(size=(300, 3)) + 10 * (np.arange(300) % 3)[:, None]
    dkmeans.report(dkmeans.KMeans(3, random_state=0).partial_fit(rows), rows[:2], tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text("utf-8")
    assert page.count("50% of rows; ") == 2 and page.count(">0% of rows; ") == 1


def test_a_cluster_that_only_lacks_a_value_is_not_called_average(tmp_path):
    towns = ["Oslo"] * 90 + [f"town {row % 10}" for row in range(210)]
    pd.DataFrame({"town": towns, "size": [9.0] * 90 + [1.0] * 210}).to_csv(path := tmp_path / "t.csv", index=False)
    run("fit", path, "-k", 2, "--columns", "town", "--feature-weights", "town=3", "-o", tmp_path / "out")
    assert set(pd.read_csv(tmp_path / "out/clusters.csv")["description"]) == {
        "30% of rows; all Oslo (100% against 30%)",
        "70% of rows; never Oslo (0% against 30%)",
    }


def test_unit_vectors_are_not_shown_as_dates_or_shares(people, tmp_path):
    people.to_csv(path := tmp_path / "people.csv", index=False)
    run("fit", path, "-k", 2, *MIXED[:4], "--metric", "cosine", "-o", out := tmp_path / "out")
    centres = pd.read_csv(out / "clusters.csv")[["log(income)", "gender=Female", "gender=Male", "joined"]]
    assert np.linalg.norm(centres, axis=1) == pytest.approx(1)
    assert "1970-01" not in (out / "report.html").read_text("utf-8")


def test_kept_codes_and_nodata_are_not_averaged(people, tmp_path):
    people["children"], people["branch"] = ["0", "1", "2", "3+"] * 100, ["01", "02"] * 200
    people["visits"] = ([70] * 4 + [80] * 4 + [-999] * 8) * 25
    people.to_csv(path := tmp_path / "people.csv", index=False)
    run("fit", path, "-k", 2, "--columns", "income", "--keep", "all", "--nodata", -999, "-o", out := tmp_path / "out")
    page = (out / "report.html").read_text("utf-8")
    assert 'title="3+: 25.0%"' in page and 'title="01: 50.0%"' in page and ">75.0" in page
