import os
import signal
import socket
import subprocess
import sys
import time

import dask
import pytest

from dkmeans.engine.cluster import active_client, check_workers, connect, gather, workers_of
from dkmeans.errors import OptionError, RetryableError
from tests.jobs.clusters import Cluster


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path) as cluster:
        yield cluster


def test_looking_for_a_client_does_not_import_distributed():
    code = "import sys; from dkmeans.engine.cluster import *; print(active_client(), 'distributed' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["None", "False"]


def test_gather_keeps_order_and_passes_errors_on(cluster):
    cluster.add_worker()
    with connect(scheduler=cluster.address) as client:
        assert active_client() is client
        assert [worker.threads for worker in workers_of(client).values()] == [1]
        futures = [client.submit(abs, -3), client.submit(time.sleep, 0.5), client.submit(abs, -1)]
        assert gather(client, futures) == [3, None, 1]
        with pytest.raises(ZeroDivisionError):
            gather(client, [client.submit(divmod, 1, 0)])
    assert active_client() is None


@pytest.mark.parametrize(
    ("victim", "number", "words"),
    [
        ("worker", signal.SIGKILL, "no workers"),
        ("scheduler", signal.SIGKILL, "scheduler was lost"),
        ("scheduler", signal.SIGSTOP, "scheduler was lost"),
    ],
)
def test_gather_gives_up_on_a_cluster_that_cannot_finish(cluster, victim, number, words):
    processes = {"worker": cluster.add_worker(), "scheduler": cluster.scheduler}
    with pytest.raises(RetryableError, match=words), connect(scheduler=cluster.address, timeout=2) as client:
        future = client.submit(time.sleep, 1000)
        os.kill(processes[victim].pid, number)
        gather(client, [future])
    assert active_client() is None


def test_a_worker_of_another_version_is_found_even_if_it_joins_late(cluster):
    cluster.add_worker()
    with connect(scheduler=cluster.address) as client:
        check_workers(client)
        cluster.add_worker(version="0.0.1")
        with pytest.raises(RetryableError, match=r"worker tcp://127.0.0.1:\d+ has dkmeans 0.0.1"):
            gather(client, [client.submit(time.sleep, 1000)])


def test_a_worker_that_cannot_be_checked_is_named_and_not_waited_on(cluster, monkeypatch):
    cluster.add_worker()
    monkeypatch.setattr("dkmeans.engine.cluster._inspector", lambda: int)  # It fails on a tuple of paths.
    with connect(scheduler=cluster.address) as client, pytest.raises(RetryableError, match=r"tcp://.*TypeError"):
        workers_of(client)


def test_a_bad_address_is_an_option_error_and_a_dead_one_is_worth_a_retry():
    with pytest.raises(OptionError, match="smoke"), connect(scheduler="smoke://127.0.0.1:1"):
        pass
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(RetryableError, match="Cannot reach"), connect(scheduler=address, timeout=0.5):
            pass
    assert dask.delayed(abs)(-1).compute() == 1
