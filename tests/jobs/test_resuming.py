"""Deaths and signals, in real processes."""

import json
import shutil
import signal
from functools import partial

import numpy as np
import pytest

from tests.jobs.killing import Trial, make_rows, write_store
from tests.jobs.processes import At, Gate, Run, contents_of, die, dkmeans, names_in, on_progress, summary_of


def is_midway(progress):
    return (progress.iteration or 0) >= 2


def _log_events(path):
    log = path.open("a", buffering=1)
    on_progress(lambda progress: log.write(json.dumps(progress._asdict(), default=float) + "\n"))


def events_of(tmp_path, *arguments):
    (path := tmp_path / "events").unlink(missing_ok=True)
    dkmeans(*arguments, hooks=[partial(_log_events, path)])
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.mark.parametrize(
    ("kind", "storage", "stages"),
    [
        ("fit", "disk", ["start", "survey", "search", "iterate", "label", "write", "publish", "publish"]),
        ("table", "disk", ["open", "write", "publish", "publish"]),
        ("sweep", "disk", ["iterate"]),
        ("predict", "s3", ["label", "publish"]),
        ("update", "disk", ["label", "write", "publish", "publish", "publish"]),
        ("update", "s3", ["write", "publish"]),
    ],
)
def test_a_kill_at_any_stage_loses_nothing(kind, storage, stages, tmp_path, request):
    trial = Trial(kind, tmp_path, tmp_path if storage == "disk" else request.getfixturevalue("s3"))
    states = [trial.kill_and_rerun(stage, seed) for seed, stage in enumerate(stages)]
    assert "old" in states


@pytest.mark.parametrize(("number", "code"), [(signal.SIGTERM, 143), (signal.SIGINT, 130)])
def test_a_signal_checkpoints_and_the_rerun_does_only_the_rest(job, tmp_path, number, code):
    arguments = [*job.arguments, "-o", tmp_path / "r", "--checkpoint-every", 1000]
    gate = Gate(tmp_path, "iterate", is_midway)
    gate.await_run(run := Run(*arguments, hooks=[gate.hook]))
    run.send(number)
    run.expect(code, number.name)
    assert names_in(tmp_path / "r") == {"work"}
    events = events_of(tmp_path, *arguments)
    assert not [event for event in events if event["stage"] in ("survey", "search") and event["done"] < event["total"]]
    assert min(event["iteration"] for event in events if event["iteration"]) >= 2
    assert contents_of(tmp_path / "r") == job.contents


def test_labels_once_written_are_not_made_again(job, tmp_path):
    arguments = [*job.arguments, "-o", tmp_path / "r", "--checkpoint-every", 0]
    Run(*arguments, hooks=[At("write", die)]).expect(-9)
    assert "resume" in dkmeans(*arguments, "--dry-run").out
    dkmeans(*arguments)
    assert summary_of(tmp_path / "r")["reads"] == 0
    assert contents_of(tmp_path / "r") == job.contents


def test_a_refused_command_keeps_another_jobs_checkpoint(job, tmp_path):
    arguments = [*job.arguments, "-o", tmp_path, "--checkpoint-every", 0]
    Run(*arguments, hooks=[At("iterate", die, is_midway)]).expect(-9)
    Run(*arguments, "--memory", "1MB").expect(2)
    Run(*arguments, "--seed", 1, "--memory", "1MB").expect(2)
    Run(*arguments).expect(0, "Resuming")


def test_changed_input_never_resumes(job, tmp_path):
    store = shutil.copytree(job.store, tmp_path / "rows.zarr")
    arguments = ["fit", store, "-k", 8, "--no-report", "--checkpoint-every", 0, "-o"]
    Run(*arguments, tmp_path / "r", hooks=[At("write", die)]).expect(-9)
    write_store(store, make_rows(300_000, seed=5))
    assert "Resuming" not in dkmeans(*arguments, tmp_path / "r").err
    dkmeans(*arguments, tmp_path / "fresh")
    assert contents_of(tmp_path / "r") == contents_of(tmp_path / "fresh") and "work" not in names_in(tmp_path / "r")


def test_input_that_changes_during_a_run_is_an_error(place, tmp_path):
    store = write_store(place + ".zarr", make_rows(500))
    gate = Gate(tmp_path, "label")
    gate.await_run(run := Run("fit", store, "-k", 3, "-o", place, "--no-report", hooks=[gate.hook]))
    write_store(store, make_rows(500, seed=1))
    gate.open()
    run.expect(5, "changed during the run")
    assert not names_in(place)


def _is_half_grown(progress):
    return 2 * progress.done > progress.total


@pytest.mark.parametrize(("stage", "is_time"), [("grow", _is_half_grown), ("iterate", is_midway)])
def test_a_search_for_many_centres_goes_on_from_where_it_was_killed(stage, is_time, tmp_path):
    np.save(rows := tmp_path / "rows.npy", np.random.default_rng(0).normal(size=(8000, 32)))
    arguments = ["fit", rows, "-k", 300, "--tol", 0, "--no-report", "--checkpoint-every", 0, "-o"]
    dkmeans(*arguments, tmp_path / "whole")
    Run(*arguments, tmp_path / "r", hooks=[At(stage, die, is_time)]).expect(-9)
    grown = [event for event in events_of(tmp_path, *arguments, tmp_path / "r") if event["stage"] == "grow"]
    assert bool(grown) == (stage == "grow")
    assert all(2 * event["done"] > event["total"] for event in grown)
    assert contents_of(tmp_path / "r") == contents_of(tmp_path / "whole")
