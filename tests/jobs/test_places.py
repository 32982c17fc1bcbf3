"""Inputs and results in awkward places."""

import os
import shutil

from tests.jobs.killing import make_rows, write_store
from tests.jobs.processes import At, Run, dkmeans, names_in, summary_of

FIT = ("-k", 2, "--no-report")


def test_a_bucket_that_does_not_exist_is_not_worth_a_retry(small, s3):
    Run("fit", small, *FIT, "-o", f"{s3}-absent/r").expect(2, "bucket", "does not exist")
    Run("import", small, "-o", f"{s3}-absent/x.zarr").expect(2, "bucket", "does not exist")


def test_a_url_like_a_pattern_takes_no_result(small, s3):
    Run("fit", small, *FIT, "-o", f"{s3}/r[1]").expect(2, "must not hold")
    assert not names_in(s3)


def test_brackets_hide_no_overlap_and_a_bad_glob_is_named(small, tmp_path):
    store = shutil.copytree(small, tmp_path / "rows[1].zarr")
    Run("fit", store, *FIT, "-o", store / "r").expect(4, "overlap")
    Run("fit", tmp_path / "**.csv", *FIT, "-o", tmp_path / "r").expect(2, "glob")


def test_a_file_on_the_web_is_known_by_its_date(site, tmp_path):
    for day, last in enumerate("89", 1):
        (tmp_path / "t.csv").write_text(f"x\n0.5\n1.5\n7.5\n{last}.5\n")
        os.utime(tmp_path / "t.csv", (day * 86400,) * 2)
        dkmeans("fit", f"{site}/t.csv", *FIT, "-o", tmp_path / "r", "--overwrite")
    assert summary_of(tmp_path / "r")["inertia"] == 2.5
    Run("fit", f"{site}/t.csv", *FIT, "-o", tmp_path / "r").expect(0, "already holds")


def test_a_store_on_the_web_is_never_taken_for_unchanged(site, tmp_path):
    for rows in (50, 60):
        shutil.rmtree(tmp_path / "x.zarr", ignore_errors=True)
        write_store(tmp_path / "x.zarr", make_rows(rows))
        Run("fit", f"{site}/x.zarr", *FIT, "-o", tmp_path / "r", "--overwrite").expect(0, "every run is a new job")
        assert summary_of(tmp_path / "r")["rows"] == rows


def _fail_with_a_signed_url():
    raise RuntimeError("https://store.invalid/x.csv?signature=secret")


def test_a_traceback_shows_no_signature(small, tmp_path):
    run = Run("fit", small, *FIT, "-o", tmp_path, hooks=[At("open", _fail_with_a_signed_url)])
    assert run.wait() == 1
    assert "RuntimeError: https://store.invalid/x.csv\n" in run.err and "secret" not in run.err
