"""Who may write what in a result folder, on a disk and on S3."""

import json
import shutil
import signal
from pathlib import Path

import pytest

from dkmeans.cli.progress import Silent
from dkmeans.errors import ResultError
from dkmeans.jobs.inputs import Inputs
from dkmeans.jobs.work import OutputFolder, WorkFolder
from dkmeans.options.job import Job
from dkmeans.readers import finding
from dkmeans.storage.folders import LocalFolder, open_folder
from tests.jobs.killing import make_rows, write_store, write_table
from tests.jobs.processes import Gate, Run, array_of, contents_of, die, dkmeans, names_in, summary_of


def fit(store, place, *more, k=3, **details):
    return Run("fit", store, "-k", k, "-o", place, "--no-report", *more, **details)


def test_a_finished_job_is_not_run_again_and_another_needs_overwrite(small, place):
    fit(small, place).expect(0)
    summary = summary_of(place)
    assert names_in(place) == {"summary.json", "clusters.csv", "model.zarr", "labels.zarr"}
    again = fit(small, place, "--threads", 1, "--json").expect(0, "already holds")
    assert json.loads(again.out) == summary == summary_of(place)
    if "://" not in place:
        Path(place, "work").mkdir()  # As a run leaves it that dies in its last step.
        fit(small, place).expect(0, "already holds")
        assert "work" not in names_in(place)
    fit(small, place, k=4).expect(4, "--overwrite")
    assert summary_of(place) == summary


def test_a_finished_job_whose_parts_were_deleted_is_run_again(small, tmp_path):
    fit(small, tmp_path).expect(0)
    contents = contents_of(tmp_path)
    (tmp_path / "labels.zarr/labels/c/0").unlink()
    fit(small, tmp_path).expect(0)
    assert contents_of(tmp_path) == contents


def test_fewer_rows_leave_nothing_of_the_old_result_and_all_of_the_users(job, place, tmp_path):
    fit(write_table(tmp_path / "rows.csv", make_rows(300)), place).expect(0)
    fit(job.store, place, "--overwrite").expect(0)
    assert "labels.csv" not in names_in(place)
    folder = open_folder(place)
    folder.write("notes.txt", "mine")
    (folder / "labels.zarr").write("README", "mine too")
    fit(write_store(tmp_path / "few.zarr", make_rows(40)), place, "--overwrite").expect(0)
    assert array_of(place, "labels").shape == (40,)
    assert folder.files("labels.zarr/labels/c") == ["labels.zarr/labels/c/0"]
    assert (folder.read("notes.txt"), folder.read("labels.zarr/README")) == (b"mine", b"mine too")


@pytest.mark.parametrize("name", ["notes.txt", "summary.json", "labels.csv", "work/draft.txt", "model.zarr/zarr.json"])
def test_a_folder_that_holds_something_else_is_left_alone(small, tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("{}")
    before = set(tmp_path.rglob("*"))
    fit(small, tmp_path, "--overwrite").expect(4, name.partition("/")[0], "did not write")
    assert set(tmp_path.rglob("*")) == before and (tmp_path / name).read_text() == "{}"


def test_a_file_that_appears_during_the_run_is_not_replaced(tmp_path, place):
    gate = Gate(tmp_path, "write")
    gate.await_run(run := fit(write_table(tmp_path / "rows.csv", make_rows(300)), place, hooks=[gate.hook]))
    open_folder(place).write("labels.csv", "mine")
    gate.open()
    run.expect(4, "labels.csv")
    assert open_folder(place).read("labels.csv") == b"mine" and "summary.json" not in names_in(place)


def test_the_result_never_overlaps_what_the_job_reads(tmp_path, small):
    result, store = tmp_path / "result", shutil.copytree(small, tmp_path / "rows.zarr")
    fit(write_table(tmp_path / "rows.csv", make_rows(300)), result).expect(0)
    contents = contents_of(result)
    (tmp_path / "link").symlink_to(result)
    for source, output in [(tmp_path / "link/labels.csv", result), (store, store), (store, store / "c/out")]:
        fit(source, output, "--overwrite").expect(4, "overlap")
    fit(tmp_path / "**/*.csv", result, "--overwrite").expect(4, "overlap")
    Run("predict", result, store, "-o", result, "--overwrite").expect(4, "overlap")
    fit(store, tmp_path / "rows.csv").expect(4, "is a file")
    assert contents_of(result) == contents
    fit(tmp_path / "*.csv", result, "--overwrite", k=2).expect(0)


def test_of_two_runs_one_wins_and_the_old_result_stands_until_it_does(job, small, place, tmp_path):
    fit(small, place).expect(0)
    old, gate = contents_of(place), Gate(tmp_path, "publish")
    gate.await_run(first := Run(*job.arguments, "-o", place, "--overwrite", "--lease", 6, hooks=[gate.hook]))
    fit(small, place, "--overwrite", k=5).expect(4, "in use")
    assert contents_of(place) == old
    gate.open()
    first.expect(0)
    assert contents_of(place) == job.contents


def test_runs_that_start_together_have_one_winner(small, place):
    runs = {k: fit(small, place, "--lease", 6, k=k) for k in (2, 3, 4)}
    codes = {k: run.wait() for k, run in runs.items()}
    assert sorted(codes.values()) == [0, 4, 4], [run.err for run in runs.values()]
    assert codes[summary_of(place)["k"]] == 0 and "work" not in names_in(place)


def test_a_run_that_has_lost_its_lease_cannot_publish(job, small, s3, tmp_path):
    gate = Gate(tmp_path, "publish")
    gate.await_run(sleeper := fit(small, s3 + "/r", "--overwrite", "--lease", 1, hooks=[gate.hook]))
    sleeper.send(signal.SIGSTOP)
    try:
        dkmeans(*job.arguments, "-o", s3 + "/r")
    finally:
        gate.open()
        sleeper.send(signal.SIGCONT)
    sleeper.expect(4, "taken over")
    assert contents_of(s3 + "/r") == job.contents and "work" not in names_in(s3 + "/r")


def test_a_lease_survives_a_lost_answer_but_not_a_rival(s3):
    result = OutputFolder(s3 + "/r")
    with result.locked(1000, print):
        known = result.lock._known
        result.lock.confirm()
        result.lock._known = known  # As if that renewal's answer had never come.
        result.lock.confirm()
        (result.folder / "work").write("dkmeans.lock", rival := '{"owner": "rival", "beat": 1}')
        with pytest.raises(ResultError, match="taken over"):
            result.lock.confirm()
    assert result.folder.read("work/dkmeans.lock") == rival.encode()


def _die_after_placing_the_parts():
    take = LocalFolder.take
    LocalFolder.take = lambda self, *moved: die() if moved[1] == ["summary.json"] else take(self, *moved)


@pytest.mark.parametrize("model", ["r", "r/model.zarr"])
def test_taking_a_model_from_a_folder_finishes_its_move(small, tmp_path, model):
    fit(small, tmp_path / "r", hooks=[_die_after_placing_the_parts]).expect(-9)
    assert "summary.json" not in names_in(tmp_path / "r")
    Run("predict", tmp_path / model, small, "-o", tmp_path / "p").expect(0, "Finishing the publication")
    assert names_in(tmp_path / "r") == {"summary.json", "clusters.csv", "model.zarr", "labels.zarr"}


def test_a_move_touches_only_the_parts_of_the_result(tmp_path):
    work_folder = WorkFolder(LocalFolder(tmp_path / "r/work" / ("job-" + "0" * 32)))
    work_folder.draft.write("summary.json", "{}")
    work_folder.folder.write("move.json", json.dumps({"new": [], "stale": ["../precious", "notes.txt"]}))
    kept = [tmp_path / "precious", tmp_path / "r/notes.txt"]
    for path in kept:
        path.touch()
    with OutputFolder(str(tmp_path / "r")).locked(1, print):
        assert all(map(Path.exists, kept)) and (tmp_path / "r/summary.json").exists()


@pytest.mark.parametrize("file", ["summary.json", "model.zarr/zarr.json"])
def test_an_unknown_format_version_is_refused(tmp_path, file):
    result = shutil.copytree(Path(__file__).parent / "result-format-1", tmp_path / "old")
    (result / file).write_text((result / file).read_text().replace('"format_version": 1', '"format_version": 99'))
    Run("predict", result, tmp_path / "rows.csv", "-o", tmp_path / "new").expect(3, "format_version 99")


def test_a_result_of_format_1_still_opens(tmp_path):
    """The fixture was written by dkmeans 0.1.0. It must never be written again."""
    result = shutil.copytree(Path(__file__).parent / "result-format-1", tmp_path / "old")
    (tmp_path / "rows.csv").write_text("name,weight,height\na,101,11\nb,1,1\nc,99,10\nd,0,0\n")
    dkmeans("predict", result, tmp_path / "rows.csv", "-o", tmp_path / "new")
    assert array_of(tmp_path / "new", "labels").tolist() == [2, 0, 2, 0]
    fit(tmp_path / "rows.csv", result, "--previous", result, "--overwrite", k=2).expect(0)
    assert array_of(result, "labels").tolist() == [2, 0, 2, 0]


def test_a_prediction_by_the_first_release_is_known_as_the_same_job(monkeypatch, tmp_path):
    """The key is what dkmeans 0.1.0 gave for this model and fingerprint."""
    monkeypatch.setattr(finding, "fingerprint", lambda data: "files")
    model = str(Path(__file__).parent / "result-format-1")
    inputs = Inputs(Job("predict", model=model, input=str(tmp_path / "days"), output=str(tmp_path / "r")), Silent())
    assert inputs.is_job_of({"dkmeans_version": "0.1.0", "job": "498a248ff18a6630be4dea1ea07ea5ec"})
