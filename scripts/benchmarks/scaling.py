"""Time against threads and rows, and the share of the machine's memory bandwidth that a pass reaches."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from benchmarks.harness import Table, best_time, ratio, seconds, show
from benchmarks.harness.programs import ITERATIONS, estimator
from benchmarks.harness.workloads import Workload, chosen, describe, mixture, speed_workloads, start_file

TALL = Workload("tall", 32, partial(mixture, 10_000_000, 16, 32))
FEW_CENTRES = 4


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
