"""Clusters of bounded size: beside k-means-constrained, and beside the same fit with no bounds."""

import statistics
import time

import numpy as np

from benchmarks.harness import DKMEANS, Table, best_time, change, megabytes, ratio, run_command, seconds
from benchmarks.harness.stores import read_summary
from benchmarks.harness.workloads import flights, mixture, retina
from benchmarks.many import SETS, cached_rows

ROWS, SEEDS = 20_000, 3
SMALL = {
    "mixture": (lambda: mixture(ROWS, 16, 20), 20),
    "flights": (lambda: flights()[::16][:ROWS], 20),
    "retina": (lambda: retina()[::99][:ROWS], 16),
}


def time_small(program, name):
    """The median time and the mean inertia, of one start with each seed."""
    make, k = SMALL[name]
    rows = np.ascontiguousarray(make())

    def fit(seed):
        if program == "dkmeans":
            from dkmeans import KMeans

            model = KMeans(k, equal_sizes=True, random_state=seed)
        else:
            from k_means_constrained import KMeansConstrained

            model = KMeansConstrained(k, size_min=ROWS // k, size_max=ROWS // k, n_init=1, random_state=seed)
        began = time.perf_counter()
        model.fit(rows)
        taken = time.perf_counter() - began
        assert (np.bincount(model.labels_) == ROWS // k).all()
        return taken, np.square(np.float64(rows) - model.cluster_centers_[model.labels_]).sum()

    if program == "dkmeans":
        fit(SEEDS)
    times, inertias = zip(*map(fit, range(SEEDS)), strict=True)
    return {"seconds": statistics.median(times), "inertia": statistics.fmean(inertias)}


def write_store(store):
    import zarr

    zarr.create_array(store, data=mixture(10_000_000, 16, 100), chunks=(65_536, 16))


def time_stored(store, *options):
    result = store.with_name(f"result-{len(options)}")
    ran = run_command([DKMEANS, "fit", store, "-k", 100, "--memory", "1GB", "-o", result, *options])
    return ran | {"inertia": read_summary(result)["inertia"]}


def time_words(path, size_max):
    from dkmeans import KMeans

    rows = np.load(path, mmap_mode="r")[:250_000].astype(np.float32)
    KMeans(256, size_max=size_max).fit(rows[:4096])
    taken, model = best_time(lambda: KMeans(1024, size_max=size_max, random_state=0).fit(rows), repeats=3, patience=6)
    return {"seconds": taken, "inertia": model.inertia_}


def run(bench):
    table = Table(
        f"Equal sizes on {ROWS:,} rows", "set", "K", "dkmeans", "k-means-constrained", "ratio", "inertia against it"
    )
    for name in filter(bench.wants, SMALL):
        ours = bench.ours(time_small, "dkmeans", name)
        peer = bench.peer(f"sizes/{name}", time_small, "k-means-constrained", name)
        table.row(name, SMALL[name][1], seconds(ours), seconds(peer), ratio(peer, ours), change(ours, peer))

    table = Table("What the bounds cost", "job", "no bounds", "bounds", "ratio", "inertia against it", "peak memory")
    if bench.wants("stored"):
        with bench.scratch() as folder:
            bench.prepare(write_store, store := folder / "rows.zarr")
            free, bound = (bench.ours(time_stored, store, *options) for options in ([], ["--equal-sizes"]))
        figures = seconds(free), seconds(bound), ratio(bound, free), change(bound, free), megabytes(bound["peak"])
        table.row("10M x 16 in Zarr, K=100, --equal-sizes, --memory 1GB", *figures)
    if bench.wants("words"):
        path = cached_rows(bench, *SETS["words-250k"][:2])
        free, bound = (bench.ours(time_words, path, size_max) for size_max in (None, 293))
        table.row(
            "words-250k, K=1,024, size_max=293",
            seconds(free),
            seconds(bound),
            ratio(bound, free),
            change(bound, free),
            "",
        )
