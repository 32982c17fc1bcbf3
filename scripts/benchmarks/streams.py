"""`partial_fit` beside that of scikit-learn's MiniBatchKMeans, over batches of 4,096 rows."""

import statistics
import time

import numpy as np

from benchmarks.harness import Table, change, ratio, seconds
from benchmarks.harness.workloads import chosen, describe, speed_workloads

PROGRAMS = ("dkmeans", "MiniBatchKMeans")
BATCH_ROWS, SEEDS = 4096, 3
SORTED = ("mixture-16", "flights")


def time_stream(program, path, k, is_sorted):
    """The time for all batches, the first included, and the final centres' inertia on all of them."""
    from sklearn.cluster import MiniBatchKMeans
    from sklearn.metrics import pairwise_distances_argmin_min

    import dkmeans

    rows = np.load(path, mmap_mode="r")
    rows = rows[np.random.default_rng(0).permutation(len(rows))]
    rows = rows[np.argsort(rows[:, 0], kind="stable")] if is_sorted else rows
    batches = [rows[first : first + BATCH_ROWS] for first in range(0, len(rows), BATCH_ROWS)]

    def stream(seed, batches):
        model = (dkmeans.KMeans if program == "dkmeans" else MiniBatchKMeans)(k, random_state=seed)
        began = time.perf_counter()
        for batch in batches:
            model.partial_fit(batch)
        return time.perf_counter() - began, model.cluster_centers_.astype(rows.dtype)

    stream(0, batches[:2])
    times, centres = zip(*(stream(seed, batches) for seed in range(SEEDS)), strict=True)
    inertias = [np.square(pairwise_distances_argmin_min(rows, each)[1], dtype=float).sum() for each in centres]
    return {"seconds": statistics.median(times), "inertia": statistics.fmean(inertias)}


def run(bench):
    columns = "workload", "shape", "K", "order", *PROGRAMS, "ratio", "inertia against it"
    table = Table(f"partial_fit over all rows, in batches of {BATCH_ROWS:,} rows", *columns)
    names = "mixture-3", "mixture-16", "mixture-64", "flights", "patches", "fashion-10", "fashion-256", "tokens"
    for workload, path in chosen(bench, speed_workloads(*names)):
        for order in ("shuffled", "sorted")[: 1 + (workload.name in SORTED)]:
            arguments = path, workload.k, order == "sorted"
            ours = bench.ours(time_stream, PROGRAMS[0], *arguments)
            peer = bench.peer(f"streams/{workload.name}/{order}", time_stream, PROGRAMS[1], *arguments)
            figures = seconds(ours), seconds(peer), ratio(peer, ours), change(ours, peer)
            table.row(workload.name, describe(path), workload.k, order, *figures)
