"""Clusters that grow, shrink, or start with no workers: the work follows them, and the result has the same bits."""

import logging
import time
from collections import Counter
from contextlib import contextmanager
from unittest.mock import MagicMock

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster, get_task_stream

import dkmeans
from dkmeans.blocks.centres import Centres
from dkmeans.engine.context import Context, Progress
from dkmeans.fit import iteration
from dkmeans.fit.problem import Problem
from dkmeans.kernels.space import pad_rows
from dkmeans.options.fitting import Settings
from tests.jobs.killing import write_store
from tests.jobs.processes import Run, array_of, wait_until

ROWS = np.random.default_rng(0).random((400_000, 16), np.float32)
START = ROWS[:64].astype(float)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return write_store(tmp_path_factory.mktemp("changing") / "rows.zarr", ROWS, 5000)


@pytest.fixture(autouse=True)
def look_at_the_workers_before_every_pass(monkeypatch):
    monkeypatch.setattr("dkmeans.engine.cluster._WORKERS_INTERVAL", 0)


@contextmanager
def cluster_of(workers):
    """Its workers are threads of this process, which start at once."""
    loopback = {"host": "127.0.0.1", "protocol": "tcp", "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    quiet = {"dashboard_address": None, "worker_dashboard_address": None, "silence_logs": logging.CRITICAL}
    with (
        LocalCluster(
            n_workers=workers, threads_per_worker=1, processes=False, memory_limit="64GB", **loopback, **quiet
        ) as cluster,
        Client(cluster),
    ):
        yield cluster


def resize(cluster, workers):
    cluster.scale(workers)
    wait_until(lambda: len(cluster.scheduler.running) == len(cluster.scheduler.workers) == workers)


def fitted(rows):
    model = dkmeans.KMeans(len(START), init=START, max_iter=5, tol=0).fit(rows)
    return model.cluster_centers_.tobytes(), np.asarray(model.labels_).tobytes()


def tasks_by_worker(stream):
    return Counter(task["worker"] for task in stream.data if str(task["key"]).startswith("('pass-"))


@pytest.mark.parametrize(("first", "then"), [(1, 12), (6, 2)])
def test_the_work_follows_a_cluster_that_changes_during_a_fit(store, monkeypatch, first, then):
    expected, sum_clusters, shares = fitted(ROWS), iteration.sum_clusters, []

    def watched(problem, models, progress):
        if progress.iteration == 2:
            resize(cluster, then)
        with get_task_stream() as stream:
            sums = sum_clusters(problem, models, progress)
        shares.append(tasks_by_worker(stream))
        return sums

    monkeypatch.setattr(iteration, "sum_clusters", watched)
    # A process takes one worker's share of the caches, and this one stands for all the workers.
    monkeypatch.setattr("dkmeans.engine.cache._caches", MagicMock())
    with cluster_of(first) as cluster:
        assert fitted(store) == expected
    later = sum(shares[2:], Counter())
    assert len(later) >= min(then, 10) and max(later.values()) <= 2 * later.total() / then


def test_a_checkpointed_pass_goes_on_in_new_blocks_when_workers_join(store, monkeypatch):
    class Journal(dict):
        recall = dict.get

        def record(self, name, entry):
            resize(cluster, 12)

    monkeypatch.setattr("dkmeans.engine.passes._BLOCKS_A_CHECKPOINT", 1)
    with cluster_of(1) as cluster:
        context = Context(journal=Journal(any=0), memory=30 * 10**6)
        with Problem(dkmeans.open(store), Settings(init=START), context, [64], wants_sample=False) as problem:
            before = problem.plan.blocks
            spans = problem.read("survey", "spans", lambda _, at: [(at.start, at.size)], np.concatenate)
    assert len(spans) > before and problem.plan.workers == 12
    assert np.concatenate([np.arange(start, start + size) for start, size in spans]).tolist() == [*range(len(ROWS))]


def test_a_worker_with_less_memory_gets_a_plan_that_fits_it(store):
    with cluster_of(8) as cluster, Problem(dkmeans.open(store), Settings(), Context(), [4]) as problem:
        assert problem.plan.keeps_rows
        cluster.new_spec["options"] = cluster.new_spec["options"] | {"memory_limit": "610MB"}
        # It shares this process, so it must not act on the process's size.
        with dask.config.set({"distributed.worker.memory.spill": False, "distributed.worker.memory.pause": False}):
            resize(cluster, 9)
        assert problem.survey.rows == len(ROWS)
        assert (problem.plan.workers, problem.plan.keeps_rows) == (9, False) and problem.plan.memory < 10**7


def test_a_steady_cluster_keeps_its_caches(store, cluster_address):
    with Client(cluster_address), Problem(dkmeans.open(store), Settings(), Context(), [64]) as problem:
        for step in range(4):
            iteration.sum_clusters(problem, {(64, 0): Centres(pad_rows(START + step / 100))}, Progress("iterate"))
        assert problem.reads == 1


def test_an_adaptive_cluster_is_woken_from_no_workers(store, tmp_path):
    expected = fitted(ROWS)
    with cluster_of(0) as cluster:
        cluster.adapt(minimum=0, maximum=3, interval="50ms")
        assert fitted(store) == expected
    np.save(tmp_path / "start.npy", START)
    with cluster_of(0) as cluster:
        cluster.adapt(minimum=0, maximum=3, interval="50ms")
        options = ["--init", tmp_path / "start.npy", "--max-iter", 5, "--tol", 0, "--no-report", "-o", tmp_path / "r"]
        on_cluster = ["--scheduler", cluster.scheduler_address, "--cluster-timeout", 20]
        Run("fit", store, "-k", 64, *options, *on_cluster).expect(0)
    assert array_of(tmp_path / "r", "labels").tobytes() == expected[1]


def slow_chunk():
    time.sleep(0.03)
    return ROWS[:10]


def test_workers_that_join_during_one_long_pass_take_part_in_it(monkeypatch):
    monkeypatch.setattr("dkmeans.engine.budget._BLOCK_ROWS", 10)
    rows = da.map_blocks(slow_chunk, chunks=((10,) * 640, (16,)), meta=ROWS[:0])
    with cluster_of(1) as cluster, Problem(dkmeans.open(rows), Settings(), Context(), [2]) as problem:
        cluster.scale(12)  # Unknown to the plan, and to the pass.
        with get_task_stream() as stream:
            counted = problem.passes.over_rows(lambda block, _: block.size, sum, lambda rows: None, uses_caches=False)
    assert counted == 6400 and len(tasks_by_worker(stream)) >= 10
