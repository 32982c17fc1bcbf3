"""More than 2^31 lazily made rows in 10,000 blocks on a cluster: counts, client memory, graph size and traffic."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import psutil

from benchmarks.harness import Table, best_time, megabytes, seconds, show
from benchmarks.harness.child import peak_memory
from benchmarks.harness.programs import estimator
from benchmarks.harness.stores import two_workers

RUNS = {
    "base": (200, 22_000, 2),
    "longer-blocks": (200, 220_000, 2),
    "more-iterations": (200, 220_000, 10),
    "more-blocks": (10_000, 220_000, 2),
}
"""Blocks, rows in a block, and iterations."""
START = np.array([[0.0], [3.0], [6.0], [9.0]])


def make_block(rows):
    """Zeros but for one row in 44, so that the largest run has one cluster of more than 2^31 rows."""
    block = np.zeros((rows, 1), np.uint8)
    block[::44, 0] = 1 + np.arange(rows // 44) % 250
    return block


def loopback_bytes():
    return sum(card.bytes_sent for name, card in psutil.net_io_counters(pernic=True).items() if name in ("lo", "lo0"))


def watch_graphs(dask_scheduler):
    from distributed import SchedulerPlugin

    class GraphSizes(SchedulerPlugin):
        def __init__(self):
            self.sizes = []

        def update_graph(self, scheduler, *, tasks, **details):
            self.sizes.append(len(tasks))

    dask_scheduler.add_plugin(GraphSizes(), name="graph-sizes")


def graph_sizes(dask_scheduler):
    return dask_scheduler.plugins["graph-sizes"].sizes


def fit_as_client(address, blocks, block_rows, iterations):
    import dask.array as da
    from distributed import Client

    def fit(count):
        chunks = ((block_rows,) * count, (1,))
        rows = da.map_blocks(partial(make_block, block_rows), chunks=chunks, meta=np.empty((0, 0), np.uint8))
        return estimator("dkmeans")(len(START), init=START, max_iter=iterations, tol=0).fit(rows)

    with Client(address) as client:
        fit(8)
        client.run_on_scheduler(watch_graphs)
        before = loopback_bytes()
        taken, model = best_time(partial(fit, blocks), repeats=1)
        moved = loopback_bytes() - before
        sizes = client.run_on_scheduler(graph_sizes)
    labels = np.abs(make_block(block_rows) - model.cluster_centers_.T).argmin(axis=1)
    passes = model.n_iter_ + 2  # The survey and the final measure are passes too.
    return {
        "seconds": taken,
        "passes": passes,
        "exact": np.array_equal(model.cluster_sizes_, blocks * np.bincount(labels, minlength=len(START))),
        "largest": int(max(model.cluster_sizes_)),
        "peak": peak_memory(),
        "graph": max(sizes),
        "tasks": sum(sizes) / passes,
        "moved": moved / passes,
    }


def measure(*run):
    """The client has a process of its own, so that its memory is not the scheduler's."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pool.submit(os.getpid).result()  # A process inherits its parent's peak, so it starts while that is small.
        with two_workers() as client:
            return pool.submit(fit_as_client, client.scheduler.address, *run).result()


def run(bench):
    table = Table(
        "A lazy array on two workers",
        *("run", "rows", "blocks", "passes", "time", "exact counts", "largest cluster", "client's peak memory"),
        *("largest graph", "tasks a pass", "moved a pass", "moved a block and pass"),
    )
    for name, (blocks, block_rows, iterations) in RUNS.items():
        if bench.wants(name):
            ours = bench.ours(measure, blocks, block_rows, iterations, limit=1800)
            exact = {True: "yes", False: "NO"}.get(ours["exact"], "n/a")
            table.row(
                *(name, show(blocks * block_rows), show(blocks), show(ours["passes"]), seconds(ours), exact),
                *(show(ours["largest"]), megabytes(ours["peak"]), show(ours["graph"]), show(ours["tasks"], "{:,.0f}")),
                *(show(ours["moved"] / 1e6, "{:.2f} MB"), show(ours["moved"] / blocks / 1e3, "{:.1f} kB")),
            )
