"""`dkmeans fit` of a 1 GB zstd store as a whole process, beside dask-ml: on threads, in 600 MB and on a cluster."""

import sys
from contextlib import nullcontext
from functools import partial

import numpy as np

from benchmarks.harness import DKMEANS, Table, change, megabytes, ratio, run_command, seconds, show
from benchmarks.harness.judging import inertia
from benchmarks.harness.stores import read_centres, read_summary, two_workers, write_store
from benchmarks.harness.workloads import Workload, cached, mixture

GIGABYTE = Workload("gigabyte", 32, partial(mixture, 8_000_000, 32, 32))
RUNS = {
    "threads": [],
    "no-report": ["--no-report"],
    "600MB": ["--memory", "600MB"],
    "workers": ["--workers", "2"],
    "cluster": [],
}
DASK_ML = """
import sys, dask.array, dask_ml.cluster, distributed, numpy
store, k, output, *address = sys.argv[1:]
client = distributed.Client(*address) if address else None
model = dask_ml.cluster.KMeans(int(k), random_state=0).fit(dask.array.from_zarr(store))
numpy.save(output, model.cluster_centers_)
"""


def time_dask_ml(path, store, on_cluster):
    output = store.with_name("centres.npy")
    with two_workers() if on_cluster else nullcontext() as client:
        address = [client.scheduler.address] if client else []
        taken = run_command([sys.executable, "-c", DASK_ML, store, GIGABYTE.k, output, *address])["seconds"]
    return {"seconds": taken, "inertia": inertia(np.load(path, mmap_mode="r"), np.load(output))}


def time_dkmeans(path, store, name):
    with two_workers() if name == "cluster" else nullcontext() as client:
        options = [*RUNS[name], *(["--scheduler", client.scheduler.address] if client else [])]
        # The first run may compile, and on a cluster it makes the workers' imports.
        folders = [store.with_name(f"{name}-{attempt}") for attempt in range(3)]
        runs = [run_command([DKMEANS, "fit", store, "-k", GIGABYTE.k, "-o", folder, *options]) for folder in folders]
    return {
        "seconds": min(one["seconds"] for one in runs),
        "peak": runs[-1]["peak"] if name not in ("workers", "cluster") else np.nan,
        "reads": read_summary(folders[-1])["reads"],
        "inertia": inertia(np.load(path, mmap_mode="r"), read_centres(folders[-1])),
    }


def run(bench):
    names = [name for name in RUNS if bench.wants(name)]
    if not names:
        return
    path = cached(bench, GIGABYTE)
    columns = ("run", "dkmeans", "reads", "peak memory", "over threads", "dask-ml", "ratio", "inertia against it")
    table = Table(f"A whole default fit of 8,000,000 x 32, K={GIGABYTE.k}", *columns)
    with bench.scratch() as folder:
        store = folder / "rows.zarr"
        bench.prepare(write_store, path, store)
        results, peers = {}, {}
        for name in names:
            ours = results[name] = bench.ours(time_dkmeans, path, store, name)
            place = "cluster" if name in ("workers", "cluster") else "threads"
            if place not in peers:
                peers[place] = bench.peer(f"store/{place}/dask-ml", time_dask_ml, path, store, place == "cluster")
            peer = peers[place]
            slowdown = ratio(ours, results["threads"]) if "threads" in results else "n/a"
            costs = (seconds(ours), show(ours["reads"], "{:.2f}"), megabytes(ours["peak"]), slowdown)
            table.row(name, *costs, seconds(peer), ratio(peer, ours), change(ours, peer))
