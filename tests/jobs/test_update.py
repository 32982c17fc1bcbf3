"""`predict --update`, night by night, against a run from scratch."""

import io
import json
import os
import shutil

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow.parquet as pq
import pytest

from dkmeans import storage
from tests.jobs.killing import make_rows
from tests.jobs.processes import Run, dkmeans, label_table_of, names_in, summary_of

FEATURES = ["a", "b", "c", "d"]


def day(seed, rows=300):
    frame = pd.DataFrame(make_rows(rows, seed).astype(float).round(3), columns=FEATURES)
    frame.insert(0, "user_id", np.arange(rows) + 1000 * seed)
    return frame


def save(location, frame):
    stream = io.BytesIO()
    if str(location).endswith(".npy"):
        np.save(stream, frame[FEATURES].to_numpy())
    elif str(location).endswith(".csv"):
        frame.to_csv(stream, index=False)
    else:
        frame.to_parquet(stream)
    filesystem, path = storage.filesystem(location)
    filesystem.pipe_file(path, stream.getvalue())


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    save(folder / "rows.parquet", day(0, 5000))
    dkmeans("fit", folder / "rows.parquet", "-k", 6, "-o", folder / "model", "--no-report")
    return folder / "model"


class Nights:
    def __init__(self, model, place, *options):
        self.model, self.options = model, options
        self.data, self.result, self.scratch = (f"{place}/{name}" for name in ("data", "labels", "scratch"))

    def put(self, name, frame):
        save(f"{self.data}/{name}", frame)

    def run(self, *more, **details):
        arguments = self.model, self.data, "-o", self.result, "--update", "--no-report", "--json"
        return Run("predict", *arguments, *self.options, *more, **details)

    def night(self, *more):
        """The files labelled and kept."""
        self.said = json.loads(self.run(*more).expect(0).out)
        return self.said["files_labelled"], self.said["files_kept"]

    def parts(self):
        return set(storage.files(f"{self.result}/labels.parquet"))

    def check(self, *more):
        """Against a plain prediction of all the files."""
        arguments = self.model, self.data, "-o", self.scratch, "--overwrite", "--no-report"
        dkmeans("predict", *arguments, *self.options, *more)
        ours, theirs = summary_of(self.result), summary_of(self.scratch)
        for key in {"rows", "rows_skipped", "cluster_sizes", "inertia", "adjusted_rand", "nmi"} & theirs.keys():
            assert ours[key] == pytest.approx(theirs[key], rel=1e-12), key
        if "labels.parquet" in names_in(self.scratch):
            assert label_table_of(self.result).equals(label_table_of(self.scratch))
        else:
            expected = pd.read_csv(f"{self.scratch}/labels.csv", dtype={"user_id": str})
            pd.testing.assert_frame_equal(label_table_of(self.result).to_pandas(), expected, check_dtype=False)


@pytest.mark.parametrize(
    ("storage_kind", "pattern", "has_id"),
    [
        ("disk", "day={}/part-0.parquet", True),
        ("disk", "{}.parquet", False),
        ("disk", "day={}/rows.csv", True),
        ("disk", "{}.npy", False),
        ("s3", "day={}/part-0.parquet", False),
    ],
)
def test_files_come_change_and_go(model, tmp_path, request, storage_kind, pattern, has_id):
    nights = Nights(model, tmp_path if storage_kind == "disk" else request.getfixturevalue("s3"), "--nearest", 2)

    def put(number, seed, rows=300):
        nights.put(pattern.format(number), day(seed, rows).drop(columns=[] if has_id else "user_id"))

    put(8, 1)
    assert nights.night() == (1, 0)
    first = nights.parts()
    put(9, 2), put(10, 3)
    assert nights.night() == (2, 1) and first < nights.parts()
    put(9, 4, 50), put(11, 5), put(12, 6, 0)
    assert nights.night() == (3, 2) and first < nights.parts()
    nights.check()
    standing = summary_of(nights.result)
    assert nights.night() == (0, 5) and nights.said["fit_ratio"] is None and summary_of(nights.result) == standing
    storage.remove(f"{nights.data}/{pattern.format(8)}")
    put(13, 7, 0)
    assert nights.night() == (1, 4) and len(nights.parts()) == 3
    nights.check()
    assert names_in(nights.result) == {"summary.json", "model.zarr", "labels.parquet", "labelled-files.json"}


def test_every_common_reader_takes_the_parts_as_one_table(model, tmp_path):
    nights = Nights(model, tmp_path, "--nearest", 2)
    for number in (1, 2, 3):
        nights.put(f"day={number}/0.parquet", day(number))
        nights.night()
    folder, ids = f"{nights.result}/labels.parquet", pd.concat(map(day, (1, 2, 3)))["user_id"].tolist()
    frames = [pd.read_parquet(folder), pq.read_table(folder).to_pandas(), pl.read_parquet(folder).to_pandas()]
    for frame in [*frames, duckdb.connect().read_parquet(f"{folder}/*.parquet").df()]:
        assert list(frame) == ["user_id", "cluster", "distance", "day", "nearest", "nearest_distances"]
        assert frame["user_id"].tolist() == ids


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_the_totals_cover_classes_weights_and_skipped_rows(model, tmp_path, suffix):
    nights = Nights(model, tmp_path, "--truth", "kind", "--weights", "w", "--missing", "skip")
    for number, kinds in enumerate([["x", "y"], ["z", "y", None], ["y", "x", "z"]], 1):
        frame = day(number)
        frame["kind"], frame["w"] = [kinds[int(abs(a)) % len(kinds)] for a in frame["a"]], frame.index % 3 + 0.5
        frame.loc[::50, "b"] = np.nan
        nights.put(f"{number}.{suffix}", frame)
        nights.night()
    storage.remove(f"{nights.data}/1.{suffix}")
    assert nights.night() == (0, 2) and nights.said["rows_skipped"] == 12
    nights.check()


def test_a_night_opens_no_old_file_nor_its_labels(model, tmp_path):
    nights = Nights(model, tmp_path)
    nights.put("1.parquet", day(1)), nights.put("2.parquet", day(2))
    nights.night()
    for file in [*storage.files(nights.data), *nights.parts()]:
        with open(file.location, "r+b") as stream:  # noqa: PTH123
            stream.seek(4)
            stream.write(bytes(file.size - 4))
        os.utime(file.location, ns=(int(file.version),) * 2)
    nights.put("3.parquet", day(3))
    assert nights.night() == (1, 2) and nights.said["rows"] == 900


def test_another_model_other_options_or_overwrite_label_everything(model, tmp_path):
    nights = Nights(shutil.copytree(model, tmp_path / "model"), tmp_path)
    nights.put("1.parquet", day(1)), nights.put("2.parquet", day(2))
    nights.night()
    assert nights.night("--report") == (0, 2)
    assert nights.night("--overwrite") == nights.night("--id", "user_id") == nights.night() == (2, 0)
    dkmeans("fit", nights.data, "-k", 3, "-o", nights.model, "--overwrite", "--no-report")
    assert nights.night() == (2, 0)
    nights.check()


def test_lost_parts_or_a_lost_manifest_are_made_again(model, tmp_path):
    nights = Nights(model, tmp_path)
    nights.put("1.parquet", day(1)), nights.put("2.parquet", day(2))
    nights.night()
    storage.remove(min(nights.parts()).location)
    assert nights.night() == (1, 1)
    nights.check()
    storage.remove(f"{nights.result}/labelled-files.json")
    assert nights.night() == (2, 0) and len(nights.parts()) == 2


def test_roles_do_not_depend_on_which_files_are_new(model, tmp_path):
    nights = Nights(model, tmp_path)

    def put(number, rows, **columns):
        nights.put(f"{number}.parquet", day(number, rows).drop(columns="user_id").assign(**columns))

    put(1, 300, town=["Ely", "Rye"] * 150)
    nights.night()
    put(2, 2, town=["Ely", "Rye"], order_id=[1, 2])  # By themselves, both would tell the rows apart.
    assert nights.night() == (1, 1)
    nights.check()
    assert label_table_of(nights.result).column_names == ["cluster", "distance", "file", "row"]


def test_ids_and_keys_keep_one_type(model, tmp_path):
    nights = Nights(model, tmp_path)
    nights.put("day=1/0.parquet", day(1).astype({"user_id": "i4"}))
    nights.night()
    for name, kind, counts in [("2", "i2", (1, 1)), ("3", "i8", (3, 0)), ("3b", "i8", (4, 0)), ("4", "i4", (1, 4))]:
        nights.put(f"day={name}/0.parquet", day(2).astype({"user_id": kind}))
        assert nights.night() == counts
        nights.check()
    nights.put("day=5/0.parquet", day(5).drop(columns="user_id"))
    nights.run().expect(3, "user_id", "--overwrite")


def test_ids_that_the_earlier_type_cannot_hold_are_refused(model, tmp_path):
    (nights := Nights(model, tmp_path, "--id", "user_id")).put("1.parquet", day(1).astype({"user_id": float}))
    nights.night()
    nights.put("2.parquet", day(2).assign(user_id=2**60 + np.arange(300)))
    nights.run().expect(3, "new ids")


def test_a_decimal_mark_holds_from_the_night_that_shows_it(model, tmp_path):
    nights = Nights(model, tmp_path)
    (tmp_path / "data").mkdir()
    for number, value in enumerate(["1", "1,5", "1,234"]):
        (tmp_path / f"data/{number}.csv").write_text(f"user_id;a;b;c;d\n{number};{value};2;3;4\n")
        assert nights.night() == (1, number)
    nights.check()


def test_sparse_files_count_their_indices_as_the_earlier_ones_did(model, tmp_path):
    nights = Nights(model, tmp_path)
    (tmp_path / "data").mkdir()
    for number, line in enumerate(["0 1:5 4:-2", "0 1:3 3:7"]):  # By itself, the second might count from 0.
        (tmp_path / f"data/{number}.svm").write_text(f"{line}\n")
        assert nights.night() == (1, number)
    nights.check()


def test_a_stored_index_may_be_followed_by_a_plain_range(model, tmp_path):
    nights = Nights(model, tmp_path)
    nights.put("1.parquet", day(1)[FEATURES].drop(index=[3, 7]))
    nights.night()
    nights.put("2.parquet", day(2)[FEATURES])
    assert nights.night() == (1, 1)
    nights.check()


def test_a_plain_result_and_an_updated_one_replace_each_other_only_when_told_to(model, place):
    nights = Nights(model, place)
    nights.put("1.parquet", day(1)), nights.put("2.parquet", day(2))
    plain = ["predict", model, nights.data, "-o", nights.result, "--no-report"]
    dkmeans(*plain)
    table = label_table_of(nights.result)
    nights.run().expect(4, "not made by --update", "--overwrite")
    assert nights.night("--overwrite") == (2, 0) and "labels.zarr" not in names_in(nights.result)
    assert label_table_of(nights.result).equals(table)
    Run(*plain).expect(4, "--overwrite")
    dkmeans(*plain, "--overwrite")
    assert [file.location for file in nights.parts()] == [f"{nights.result}/labels.parquet"]


def test_what_an_update_cannot_follow_is_refused(model, small, tmp_path):
    Run("predict", model, small, "-o", tmp_path / "r", "--update").expect(2, "Zarr store")
    np.save(tmp_path / "truth.npy", np.zeros(300))
    (nights := Nights(model, tmp_path)).put("1.npy", day(1))
    nights.run("--truth", tmp_path / "truth.npy").expect(2, "must be columns")


def test_a_dry_run_counts_only_the_new_files(model, tmp_path):
    (nights := Nights(model, tmp_path)).put("1.parquet", day(1))
    nights.night()
    assert json.loads(nights.run("--dry-run").expect(0).out)["would"] == "do nothing"
    nights.put("2.parquet", day(2, 40))
    plan = json.loads(nights.run("--dry-run").expect(0).out)
    assert (plan["files"], plan["rows"], plan["would"]) == (1, 40, "start")


def test_drift_is_reported_and_a_limit_keeps_the_last_result(model, tmp_path):
    save(tmp_path / "good.parquet", day(1)), save(tmp_path / "bad.parquet", day(2).eval("c = 100 * c"))
    good = dkmeans("predict", model, tmp_path / "good.parquet", "-o", result := tmp_path / "r", "--max-drift", 2)
    standing = summary_of(result)
    assert 0.8 < standing["fit_ratio"] < 1.2 and not standing["warnings"] and len(standing["share_changes"]) == 6
    assert "Fit ratio" in good.out and "</html>" in (result / "report.html").read_text()
    bad = ["predict", model, tmp_path / "bad.parquet", "-o", result, "--no-report"]
    for _ in range(2):
        Run(*bad, "--overwrite", "--max-drift", 2).expect(6, "fit_ratio", "'c'")
        assert summary_of(result) == standing and "work" not in names_in(result)
    allowed = dkmeans(*bad, "--overwrite")
    assert "warning: These rows do not fit" in allowed.err and "Columns that moved most: c:" in allowed.out
    Run(*bad, "--max-drift", 2).expect(6, "fit_ratio")
    unjudged = {key: value for key, value in summary_of(result).items() if key != "fit_ratio"}  # As version 0.1 wrote.
    (result / "summary.json").write_text(json.dumps(unjudged))
    Run(*bad, "--max-drift", 2).expect(6, "fit_ratio")
    Run(*bad, "--max-drift", "nan").expect(2, "ratio")


def test_history_cannot_hide_a_bad_day(model, tmp_path):
    nights = Nights(model, tmp_path, "--max-drift", 2)
    nights.put("1.parquet", day(1, 50_000))
    nights.night()
    parts = nights.parts()
    nights.put("2.parquet", day(2, 200).eval("c = c + 12"))
    nights.run().expect(6)
    nights.put("3.parquet", day(3, 200))
    nights.run().expect(6)
    nights.run("--nearest", 2).expect(6)  # Though every file is labelled again.
    assert nights.parts() == parts
    assert nights.night("--max-drift", 1000) == (2, 1) and nights.said["warnings"]
    assert nights.night() == (0, 3) and not nights.said["warnings"]


def test_a_model_that_fills_missing_values_keeps_its_labelled_files(tmp_path):
    save(tmp_path / "rows.parquet", day(0))
    dkmeans("fit", tmp_path / "rows.parquet", "-k", 3, "--missing", "mean", "-o", tmp_path / "model", "--no-report")
    nights = Nights(tmp_path / "model", tmp_path)
    nights.put("1.parquet", day(1))
    assert nights.night() == (1, 0)
    nights.put("2.parquet", day(2))
    assert nights.night() == (1, 1)
