"""Peak resident memory of `dkmeans fit` on a 4 GB store under 700 MB, and on a 30 GB store under 2 GB."""

import shutil

from benchmarks.harness import DKMEANS, Table, megabytes, run_command, seconds, show
from benchmarks.harness.stores import read_summary

FEATURES, K = 32, 32
STORES = {"4GB": (4 * 10**9, "700MB"), "30GB": (30 * 10**9, "2GB")}
LIMIT = 3600


def time_fit(store, budget):
    result = store.with_name("result")
    ran = run_command([DKMEANS, "fit", store, "-k", K, "--memory", budget, "-o", result])
    summary = read_summary(result)
    return ran | {"reads": summary["reads"], "iterations": summary["n_iter"]}


def run(bench):
    columns = ("store", "rows", "generate", "--memory", "peak memory", "fit", "reads", "iterations on all rows")
    table = Table(f"Default fits of {FEATURES} float32 features, K={K}", *columns)
    for name, (size, budget) in STORES.items():
        if not bench.wants(name) or bench.peers_only:
            continue
        rows = size // (4 * FEATURES)
        if shutil.disk_usage(bench.cache).free < 1.2 * size:
            table.row(name, show(rows), "no room on the disk", budget, *["n/a"] * 4)
            continue
        with bench.scratch() as folder:
            store = folder / "rows.zarr"
            shape = ["--rows", rows, "--features", FEATURES, "--clusters", K]
            made = bench.ours(run_command, [DKMEANS, "generate", "-o", store, *shape], limit=LIMIT)
            ours = bench.ours(time_fit, store, budget, limit=LIMIT)
        costs = (megabytes(ours["peak"]), seconds(ours), show(ours["reads"], "{:.2f}"), show(ours["iterations"]))
        table.row(name, show(rows), seconds(made), budget, *costs)
