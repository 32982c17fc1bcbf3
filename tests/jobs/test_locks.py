"""Locks on servers and mounts that fall short, runs that outlive their lease, and what killed runs leave."""

import errno
import fcntl
import os
import re
import signal
import threading
from functools import partial

import numpy as np
import pytest

from dkmeans import storage
from dkmeans.jobs.work import OutputFolder
from dkmeans.results import building
from tests.jobs.killing import make_rows, write_table
from tests.jobs.processes import At, Gate, Run, die, dkmeans, names_in, summary_of
from tests.jobs.test_publication import fit
from tests.s3_proxy import unreliable


def _rejects_quotes(request):
    return (412, "PreconditionFailed") if '"' in request.headers.get("If-Match", "") else None


def _ignores_conditions(request):
    del request.headers["If-Match"], request.headers["If-None-Match"]


def _refuses_conditions(request):
    return (501, "NotImplemented") if "If-Match" in request.headers or "If-None-Match" in request.headers else None


@pytest.mark.parametrize("quirk", [_rejects_quotes, _ignores_conditions, _refuses_conditions])
def test_a_server_with_odd_conditions_locks_or_says_that_it_cannot(small, s3, s3_endpoint, tmp_path, quirk):
    gate = Gate(tmp_path, "publish")
    fit(small, s3 + "/r", k=2).expect(0)
    with unreliable(s3_endpoint, quirk) as env:
        gate.await_run(first := fit(small, s3 + "/r", "--overwrite", "--lease", 6, env=env, hooks=[gate.hook]))
        fit(small, s3 + "/r", "--overwrite", env=env, k=4).expect(4, "in use")
        gate.open()
        first.expect(0)
    assert ("cannot lock" in first.err) == (quirk is not _rejects_quotes)
    assert summary_of(s3 + "/r")["k"] == 3 and "work" not in names_in(s3 + "/r")


@pytest.mark.parametrize(
    "request_line",
    ["DELETE .*/r/summary.json", "DELETE .*/r/labels.csv", "PUT .*/r/labels.zarr/labels/c/0", "PUT .*/r/summary.json"],
)
def test_a_run_that_freezes_as_it_publishes_cannot_harm_a_later_result(small, s3, s3_endpoint, tmp_path, request_line):
    """Its request arrives only when the old result, with the very same labels.csv, has been published again."""
    result, table = s3 + "/r", write_table(tmp_path / "rows.csv", make_rows(300))
    fit(table, result).expect(0)
    frozen, thawed = threading.Event(), threading.Event()

    def hold(request):
        if re.fullmatch(request_line, f"{request.command} {request.path}") and not frozen.is_set():
            sleeper.send(signal.SIGSTOP)
            frozen.set()
            thawed.wait()

    with unreliable(s3_endpoint, hold) as env:
        sleeper = fit(small, result, "--overwrite", "--lease", 1, env=env)
        try:
            assert frozen.wait(120), sleeper.err
            fit(table, result, "--overwrite").expect(0)
            published = storage.files(result)
        finally:
            thawed.set()
            sleeper.send(signal.SIGCONT)
        sleeper.expect(4, "taken over")
    assert storage.files(result) == published and "labels.csv" in names_in(result)


def test_the_last_request_of_a_frozen_runs_large_copy_finds_nothing_to_complete(small, s3):
    filesystem, bucket = storage.filesystem(s3)
    for key in ("r/labels.parquet", "r/mine.bin"):
        filesystem.call_s3("create_multipart_upload", Bucket=bucket, Key=key)
    fit(small, s3 + "/r").expect(0)
    assert [upload["Key"] for upload in filesystem.list_multipart_uploads(bucket)] == ["r/mine.bin"]


def test_a_run_that_resumes_shares_no_folder_with_one_that_may_be_alive(small, s3):
    fit(small, s3 + "/r", "--lease", 1, "--checkpoint-every", 0, hooks=[At("write", die)]).expect(-9)
    [earlier] = OutputFolder(s3 + "/r")._work_folders()
    fit(small, s3 + "/r", "--lease", 1, hooks=[At("write", die)]).expect(-9, "Resuming")
    [later] = OutputFolder(s3 + "/r")._work_folders()
    assert later.folder.location != earlier.folder.location


@pytest.mark.parametrize("error", [(503, "SlowDown"), (400, "ExpiredToken"), (403, "RequestTimeTooSkewed")])
def test_a_passing_refusal_ends_in_exit_5_and_keeps_the_checkpoint(s3, s3_endpoint, tmp_path, error):
    rows = s3 + "/rows.npy"
    with storage.open_file(rows, "wb") as file:
        np.save(file, make_rows(500))
    options, gate, down = ["--lease", 1, "--checkpoint-every", 0], Gate(tmp_path, "label"), threading.Event()
    with unreliable(s3_endpoint, lambda _: error if down.is_set() else None) as env:
        gate.await_run(run := fit(rows, s3 + "/r", *options, env=env | {"AWS_MAX_ATTEMPTS": 1}, hooks=[gate.hook]))
        down.set()
        gate.open()
        run.expect(5, "Storage failed")
    fit(rows, s3 + "/r", *options).expect(0, "Resuming")


def _fail_to_lock(number):
    def flock(*details):
        raise OSError(number, os.strerror(number))

    fcntl.flock = flock


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOTSUP])
def test_a_mount_without_locks_takes_no_result_but_takes_a_store(small, tmp_path, number):
    hooks = [partial(_fail_to_lock, number)]
    fit(small, tmp_path / "r", hooks=hooks).expect(2, "no file locks")
    dkmeans("import", small, "-o", tmp_path / "x.zarr", hooks=hooks)
    assert names_in(tmp_path) == {"x.zarr"}


@pytest.mark.parametrize("is_killed", [False, True])
def test_overwrite_sees_a_rewrite_of_the_same_size_and_time(tmp_path, is_killed):
    def run(seed, result, **details):
        np.save(path := tmp_path / "rows.npy", make_rows(500, seed))
        os.utime(path, (0, 0))
        return fit(path, tmp_path / result, "--overwrite", "--checkpoint-every", 0, **details).wait()

    assert run(1, "r", hooks=[At("write", die)] * is_killed) == -9 * is_killed
    assert run(2, "r") == run(2, "fresh") == 0
    assert summary_of(tmp_path / "r")["inertia"] == summary_of(tmp_path / "fresh")["inertia"]


def _before_completing_a_store(action):
    create_group = building.create_group
    building.create_group = lambda *details: (action(), create_group(*details))


def test_the_next_import_clears_a_killed_ones_draft(small, place):
    command = ["import", small, "-o", f"{place}/x.zarr"]
    for _ in range(2):
        Run(*command, hooks=[partial(_before_completing_a_store, die)]).expect(-9)
        assert len(names_in(place)) == 1
    dkmeans(*command)
    assert names_in(place) == {"x.zarr"}


def test_an_import_never_publishes_a_draft_that_another_has_cleared(small, place, tmp_path):
    """On a disk the lock shows that the first is alive, so its draft stays."""
    command, gate = ["import", small, "-o", f"{place}/x.zarr"], Gate(tmp_path, "store")
    gate.await_run(first := Run(*command, hooks=[partial(_before_completing_a_store, gate.hook.action)]))
    dkmeans(*command)
    gate.open()
    first.expect(*((4, "Another run") if "://" in place else (0,)))
    assert names_in(place) == {"x.zarr"}
    fit(f"{place}/x.zarr", tmp_path / "r").expect(0, "500 rows")
