"""Failing clusters and storage: the same result, or one sentence and a way to resume."""

import http.server
import itertools
import os
import resource
import shutil
import signal
import sys
import threading
from contextlib import suppress
from functools import partial

import psutil
import pytest

from tests.jobs.clusters import Cluster
from tests.jobs.killing import make_rows, write_store, write_table
from tests.jobs.processes import Gate, Run, array_of, contents_of, dkmeans, names_in, wait_until
from tests.jobs.test_resuming import is_midway
from tests.s3_proxy import REFUSE, unreliable


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path) as cluster:
        yield cluster


def held_midway(job, tmp_path, *more):
    gate = Gate(tmp_path, "iterate", is_midway)
    gate.await_run(run := Run(*job.arguments, "-o", tmp_path / "r", *more, hooks=[gate.hook]))
    return run, gate


def test_a_lost_worker_and_a_late_one_change_nothing(job, cluster, tmp_path):
    workers = [cluster.add_worker(), cluster.add_worker()]
    run, gate = held_midway(job, tmp_path, "--scheduler", cluster.address)
    cluster.add_worker()
    for worker in workers:
        worker.kill()
    gate.open()
    run.expect(0)
    assert contents_of(tmp_path / "r") == job.contents


@pytest.mark.parametrize(("victim", "words"), [("scheduler", "scheduler was lost"), ("worker", "no workers")])
def test_a_cluster_that_dies_ends_in_exit_5_ready_to_resume(job, cluster, tmp_path, victim, words):
    processes = {"worker": cluster.add_worker(), "scheduler": cluster.scheduler}
    run, gate = held_midway(job, tmp_path, "--scheduler", cluster.address, "--cluster-timeout", 3)
    processes[victim].kill()
    gate.open()
    run.expect(5, words)
    Run(*job.arguments, "-o", tmp_path / "r").expect(0, "Resuming")
    assert contents_of(tmp_path / "r") == job.contents


def test_a_cluster_that_never_has_workers_ends_in_exit_5(job, cluster, tmp_path):
    run = Run(*job.arguments, "-o", tmp_path / "r", "--scheduler", cluster.address, "--cluster-timeout", 2)
    run.expect(5, "no workers")
    assert not (tmp_path / "r").exists()


def test_a_worker_of_another_version_is_named(job, cluster, tmp_path):
    cluster.add_worker(version="0.0.1")
    Run(*job.arguments, "-o", tmp_path / "r", "--scheduler", cluster.address).expect(5, "tcp://", "dkmeans 0.0.1")


@pytest.mark.skipif(sys.platform != "linux", reason="It needs a path that differs between processes.")
def test_a_worker_with_no_view_of_the_input_is_named(job, cluster, tmp_path):
    cluster.add_worker()
    path = f"/proc/self/cwd/{job.store.name}"
    run = Run("fit", path, "-k", 2, "-o", tmp_path / "r", "--scheduler", cluster.address, cwd=job.store.parent)
    run.expect(5, "tcp://", f"cannot see {path}")


def test_a_tls_cluster_works_with_its_certificate_and_not_without(job, tmp_path):
    from distributed import Security

    made = Security.temporary()
    (cert := tmp_path / "cert.pem").write_text(made.tls_ca_file)
    (key := tmp_path / "key.pem").write_text(made.tls_client_key)
    files = {"tls_ca_file": str(cert)}
    for role in ("scheduler", "worker"):
        files |= {f"tls_{role}_cert": str(cert), f"tls_{role}_key": str(key)}
    settings = {"CA_FILE": cert, "CLIENT__CERT": cert, "CLIENT__KEY": key}
    with Cluster(tmp_path, files) as cluster:
        cluster.add_worker()
        assert cluster.address.startswith("tls://")
        arguments = [*job.arguments, "-o", tmp_path / "r", "--scheduler", cluster.address]
        Run(*arguments).expect(2, "certificate")
        environment = {f"DASK_DISTRIBUTED__COMM__TLS__{name}": path for name, path in settings.items()}
        dkmeans(*arguments, env=environment, hooks=[_read_dask_config])
    assert contents_of(tmp_path / "r") == job.contents


def _read_dask_config():
    """As a process does when it imports Dask, which these did before they had their environment."""
    import dask

    dask.config.refresh()


def test_local_workers_give_the_same_result_and_listen_on_loopback_alone(job, tmp_path):
    run, gate = held_midway(job, tmp_path, "--workers", 2)
    family = [parent := psutil.Process(run.process.pid), *parent.children(recursive=True)]
    listening = [[c.laddr.ip for c in process.net_connections() if c.status == "LISTEN"] for process in family]
    gate.open()
    run.expect(0)
    assert sum(map(bool, listening)) == 3 and set(itertools.chain(*listening)) == {"127.0.0.1"}
    assert contents_of(tmp_path / "r") == job.contents


def test_a_cluster_takes_a_text_table_to_a_result_on_s3(s3, tmp_path):
    arguments = ["fit", write_table(tmp_path / "rows.csv", make_rows(500)), "-k", 3, "--no-report", "-o"]
    with Cluster(tmp_path) as cluster:
        cluster.add_worker()
        dkmeans(*arguments, s3 + "/r", "--scheduler", cluster.address)
    dkmeans(*arguments, tmp_path / "r")
    assert contents_of(s3 + "/r") == contents_of(tmp_path / "r") and "work" not in names_in(s3 + "/r")


def test_a_full_disk_ends_in_exit_5_ready_to_resume(job, tmp_path):
    no_room = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (100_000, 100_000))
    Run(*job.arguments, "-o", tmp_path / "r", hooks=[no_room]).expect(5, "File too large")
    assert "summary.json" not in names_in(tmp_path / "r")
    dkmeans(*job.arguments, "-o", tmp_path / "r")
    assert contents_of(tmp_path / "r") == job.contents


def test_a_corrupt_chunk_is_named(job, tmp_path):
    store = shutil.copytree(job.store, tmp_path / "rows.zarr")
    (store / "c/7/0").write_bytes(b"not what was written")
    Run("fit", store, "-k", 2, "-o", tmp_path / "r").expect(3, "c/7/0")
    assert "summary.json" not in names_in(tmp_path / "r")


def _hurry_retries():
    import botocore.retryhandler

    from dkmeans import storage

    botocore.retryhandler.delay_exponential = lambda **_: 0.01
    storage.faults.PAUSES = (0.01,)


def test_passing_storage_errors_change_nothing(s3, s3_endpoint, tmp_path):
    arguments = ["fit", write_store(s3 + "/rows.zarr", make_rows(2000), 500), "-k", 3, "--no-report", "-o"]
    faults, happened = itertools.cycle([*[None] * 30, REFUSE, *[None] * 12, "drop"]), []
    with unreliable(s3_endpoint, lambda _: happened.append(next(faults)) or happened[-1]) as environment:
        dkmeans(*arguments, s3 + "/r", env=environment, hooks=[_hurry_retries])
    assert {REFUSE, "drop"} <= set(happened)
    dkmeans(*arguments, tmp_path)
    assert (array_of(s3 + "/r", "labels") == array_of(tmp_path, "labels")).all()


def test_storage_that_stays_down_ends_in_exit_5_ready_to_resume(job, s3, s3_endpoint, tmp_path):
    arguments = [*job.arguments, "-o", s3 + "/r", "--lease", 1, "--checkpoint-every", 0]
    down, gate = threading.Event(), Gate(tmp_path, "iterate", is_midway)
    with unreliable(s3_endpoint, lambda _: REFUSE if down.is_set() else None) as environment:
        gate.await_run(run := Run(*arguments, env=environment, hooks=[gate.hook, _hurry_retries]))
        down.set()
        gate.open()
        run.expect(5, "Storage failed")
    Run(*arguments).expect(0, "Resuming")
    assert contents_of(s3 + "/r") == job.contents and "dummy-" not in run.err


def test_a_web_server_that_is_busy_midway_ends_in_exit_5_ready_to_resume(tmp_path):
    class Site(http.server.SimpleHTTPRequestHandler):
        def send_head(self):
            return self.send_error(503) if busy.is_set() else super().send_head()

    write_table(tmp_path / "rows.csv", make_rows(2000))
    busy, gate = threading.Event(), Gate(tmp_path, "iterate")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), partial(Site, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/rows.csv"
        arguments = ["fit", url, "-k", 3, "--no-report", "--checkpoint-every", 0, "-o", tmp_path / "r"]
        gate.await_run(run := Run(*arguments, hooks=[gate.hook, _hurry_retries]))
        busy.set()
        gate.open()
        run.expect(5, "Storage failed", "503")
        busy.clear()
        Run(*arguments).expect(0, "Resuming")
        server.shutdown()


def is_server_or_worker(process):
    with suppress(psutil.NoSuchProcess):
        return any("forkserver" in word or "spawn_main" in word for word in process.cmdline())
    return False


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
@pytest.mark.parametrize(
    ("processes", "options"), [(1, []), (2, []), (1, ["--memory", "2GB"])], ids=["fork server", "forked", "spawned"]
)
def test_a_signal_while_workers_start_ends_the_run_quietly(small, tmp_path, number, processes, options):
    run = Run("fit", small, "-k", 2, "-o", tmp_path / "r", "--workers", 1, *options, hooks=[os.setsid])
    process = psutil.Process(run.process.pid)
    wait_until(lambda: sum(map(is_server_or_worker, process.children(recursive=True))) >= processes)
    os.killpg(process.pid, number)  # As a terminal or systemd sends it: to the workers too.
    run.expect(128 + number, "stopped by")
