"""Time against threads and rows, and the share of the machine's memory bandwidth that a pass reaches.

Also how the work spreads over a cluster that grows during a fit.
"""

import logging
import os
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from benchmarks.harness import Table, best_time, ratio, seconds, show
from benchmarks.harness.programs import ITERATIONS, estimator
from benchmarks.harness.workloads import Workload, chosen, describe, mixture, speed_workloads, start_file

TALL = Workload("tall", 32, partial(mixture, 10_000_000, 16, 32))
FEW_CENTRES = 4
GROWN_WORKERS = 12


def time_fit(path, threads=None, share=1):
    import dask

    stored, start = np.load(path, mmap_mode="r"), np.load(start_file(path))
    rows = np.array(stored[: len(stored) // share])
    model = estimator("dkmeans")(len(start), init=start, max_iter=ITERATIONS, tol=0)
    with dask.config.set(num_workers=threads):
        model.fit(rows)
        return {"seconds": best_time(lambda: model.fit(rows), patience=3)[0]}


def time_reading():
    """Every core takes the maximum of its part of 1 GB, which waits for nothing but memory."""
    values = np.ones(250_000_000, np.int32)
    parts = np.array_split(values, os.cpu_count())
    with ThreadPoolExecutor(len(parts)) as pool:
        taken, _ = best_time(lambda: list(pool.map(np.max, parts)), repeats=10)
    return {"seconds": taken, "rate": values.nbytes / taken}


def time_pass(path):
    """`predict` reads every row exactly once, where a fit skips those that have settled."""
    rows = np.load(path)
    model = estimator("dkmeans")(FEW_CENTRES, random_state=0).fit(rows[:2000])
    model.predict(rows)
    taken, _ = best_time(lambda: model.predict(rows))
    return {"seconds": taken, "rate": rows.nbytes / taken}


def grow_cluster(rows=2_000_000, k=256, iterations=150):
    """A fit starts on one worker process, and more are asked for once it is under way. Nothing waits for them."""
    import zarr
    from distributed import Client, LocalCluster, get_task_stream

    values = np.random.default_rng(0).random((rows, 16), np.float32)
    model = estimator("dkmeans")(k, init=values[:k], max_iter=iterations, tol=0)
    expected = model.fit(values).cluster_centers_.tobytes(), np.asarray(model.labels_).tobytes()
    loopback = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    with (
        tempfile.TemporaryDirectory() as folder,
        LocalCluster(1, threads_per_worker=1, memory_limit="2GB", silence_logs=logging.CRITICAL, **loopback) as cluster,
        Client(cluster),
        ThreadPoolExecutor(1) as beside,
    ):

        def grow():
            while not any(task.prefix.name == "pass" for task in list(cluster.scheduler.tasks.values())):
                time.sleep(0.05)
            cluster.scale(GROWN_WORKERS)
            cluster.wait_for_workers(GROWN_WORKERS)
            return time.time()

        zarr.create_array(folder, data=values, chunks=(20_000, 16))
        with get_task_stream() as stream:
            grown = beside.submit(grow)
            model.fit(folder)
        is_same = (model.cluster_centers_.tobytes(), np.asarray(model.labels_).tobytes()) == expected
        busy = Counter()
        for task in stream.data:
            span = task["startstops"][-1]
            if str(task["key"]).startswith("('pass-") and span["start"] > grown.result():
                busy[task["worker"]] += span["stop"] - span["start"]
    shares = sorted((spent / busy.total() for spent in busy.values()), reverse=True)
    return {"used": sum(share > 0.5 / GROWN_WORKERS for share in shares), "top": sum(shares[:2]), "same": is_same}


def run(bench):
    table = Table("Threads", "workload", "one thread", "two threads", "speed-up")
    for workload, path in chosen(bench, speed_workloads("mixture-64", "patches", "fashion-256")):
        one, two = (bench.ours(time_fit, path, threads) for threads in (1, 2))
        table.row(workload.name, seconds(one), seconds(two), ratio(one, two))

    table = Table("Rows", "workload", "shape", "a tenth of the rows", "all rows", "growth")
    for workload, path in chosen(bench, [TALL]):
        tenth, whole = (bench.ours(time_fit, path, None, share) for share in (10, 1))
        table.row(workload.name, describe(path), seconds(tenth), seconds(whole), ratio(whole, tenth))

    table = Table(f"One pass with K={FEW_CENTRES}", "workload", "shape", "rows read", "memory bandwidth", "share")
    reading = None
    for workload, path in chosen(bench, [TALL, *speed_workloads("mixture-64", "fashion-10")]):
        reading = reading or bench.prepare(time_reading)
        ours = bench.ours(time_pass, path)
        rates = (show(result["rate"] / 1e9, "{:.1f} GB/s") for result in (ours, reading))
        table.row(workload.name, describe(path), *rates, show(ours["rate"] / reading["rate"], "{:.0%}"))

    if bench.wants("growing-cluster"):
        title = f"A cluster that grows from 1 to {GROWN_WORKERS} workers, once all have joined"
        table = Table(title, "workers with half a fair share", "the busiest two", "same bits")
        grown = bench.ours(grow_cluster)
        table.row(show(grown["used"], "{}"), show(grown["top"], "{:.0%}"), show(grown["same"], "{}"))
