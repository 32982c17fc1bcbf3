"""`partial_fit` beside that of scikit-learn's MiniBatchKMeans, over batches of 4,096 rows."""

import statistics
import time

import numpy as np

from benchmarks import sparse
from benchmarks.harness import Table, change, ratio, seconds
from benchmarks.harness.workloads import chosen, describe, speed_workloads

PROGRAMS = ("dkmeans", "MiniBatchKMeans")
BATCH_ROWS, SEEDS = 4096, 3
SORTED = ("mixture-16", "flights")
SPARSE_KS = 20, 200


def time_stream(program, path, k, is_sorted):
    """The time for all batches, the first included, and the final centres' inertia on all of them."""
    from sklearn.cluster import MiniBatchKMeans
    from sklearn.metrics import pairwise_distances_argmin_min

    import dkmeans

    is_sparse = path.suffix == ".npz"
    rows = sparse.load(path) if is_sparse else np.load(path, mmap_mode="r")
    rows = rows[np.random.default_rng(0).permutation(rows.shape[0])]
    rows = rows[np.argsort(rows[:, 0], kind="stable")] if is_sorted else rows
    batches = [rows[first : first + BATCH_ROWS] for first in range(0, rows.shape[0], BATCH_ROWS)]

    def stream(seed, batches):
        model = (dkmeans.KMeans if program == "dkmeans" else MiniBatchKMeans)(k, random_state=seed)
        began = time.perf_counter()
        for batch in batches:
            model.partial_fit(batch)
        return time.perf_counter() - began, model.cluster_centers_.astype(rows.dtype)

    def inertia(centres):
        if is_sparse:
            return sparse.inertia(rows, centres)
        return np.square(pairwise_distances_argmin_min(rows, centres)[1], dtype=float).sum()

    stream(0, batches if is_sorted else batches[:2])  # Sorted rows also load the kernels for regrouping.
    times, centres = zip(*(stream(seed, batches) for seed in range(SEEDS)), strict=True)
    return {"seconds": statistics.median(times), "inertia": statistics.fmean(map(inertia, centres))}


def run(bench):
    columns = "workload", "shape", "K", "order", *PROGRAMS, "ratio", "inertia against it"
    table = Table(f"partial_fit over all rows, in batches of {BATCH_ROWS:,} rows", *columns)

    def compare(name, shape, path, k, order):
        arguments = path, k, order == "sorted"
        ours = bench.ours(time_stream, PROGRAMS[0], *arguments)
        peer = bench.peer(f"streams/{name}/{order}", time_stream, PROGRAMS[1], *arguments)
        table.row(name, shape, k, order, seconds(ours), seconds(peer), ratio(peer, ours), change(ours, peer))

    names = "mixture-3", "mixture-16", "mixture-64", "flights", "patches", "fashion-10", "fashion-256", "tokens"
    for workload, path in chosen(bench, speed_workloads(*names)):
        for order in ("shuffled", "sorted")[: 1 + (workload.name in SORTED)]:
            compare(workload.name, describe(path), path, workload.k, order)
    for k in SPARSE_KS:
        if bench.wants(f"text-{k}"):
            compare(f"text-{k}", "sparse TF-IDF", sparse.cached(bench, "text"), k, "shuffled")
