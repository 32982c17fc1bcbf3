"""Whole processes on small input: --help, fit and predict on a CSV, the report's cost, and the first compile."""

import sys

import numpy as np

from benchmarks.harness import DKMEANS, Result, Table, ratio, run_command, seconds
from benchmarks.harness.workloads import mixture

K = 5
FIT_SCRIPT = """
import sys, pandas, sklearn.cluster
table = pandas.read_csv(sys.argv[1])
model = sklearn.cluster.KMeans(int(sys.argv[2]), random_state=0).fit(table)
pandas.DataFrame({"cluster": model.labels_}).to_csv(sys.argv[1] + ".labels")
"""


def time_job(words, output, attempts=3):
    """Each attempt has its own result folder, since a finished job is not done again."""
    runs = [run_command([DKMEANS, *words, "-o", f"{output}-{attempt}"]) for attempt in range(attempts)]
    return min(runs, key=lambda ran: ran["seconds"])


def beyond(result, plain):
    return seconds(Result(seconds=result["seconds"] - plain["seconds"]))


def run(bench):
    table = Table("Whole processes", "command", "dkmeans", "beside", "its time", "ratio")
    if bench.wants("help"):
        ours = bench.ours(run_command, [DKMEANS, "--help"], 5)
        peer = bench.peer("commands/import", run_command, [sys.executable, "-c", "import sklearn.cluster"], 3)
        table.row("`--help`", seconds(ours), "`import sklearn.cluster`", seconds(peer), ratio(peer, ours))
    if not bench.wants("csv"):
        return
    with bench.scratch() as folder:
        path = folder / "table.csv"
        np.savetxt(path, mixture(2000, 6, K), "%.4f", ",", header="a,b,c,d,e,f", comments="")
        fit = ["fit", path, "-k", K]
        plain = bench.ours(time_job, [*fit, "--no-report"], folder / "plain")
        peer = bench.peer("commands/script", run_command, [sys.executable, "-c", FIT_SCRIPT, path, K], 3)
        script = ("pandas and scikit-learn", seconds(peer), ratio(peer, plain))
        table.row("`fit --no-report`, 2,000 x 6 CSV", seconds(plain), *script)
        predicted = bench.ours(time_job, ["predict", folder / "plain-0", path], folder / "predicted")
        table.row("`predict`, the same CSV", seconds(predicted), "", "", "")

        table = Table("Costs beyond that fit", "run", "time", "added", "says that it compiles")
        reported = bench.ours(time_job, fit, folder / "reported")
        table.row("with the report", seconds(reported), beyond(reported, plain), "")
        empty_caches = dict.fromkeys(("NUMBA_CACHE_DIR", "XDG_CACHE_HOME"), str(folder / "caches"))
        first = bench.ours(time_job, [*fit, "--no-report"], folder / "first", 1, env=empty_caches)
        says = "yes" if "compil" in first.get("err", "").lower() else "no"
        table.row("first ever", seconds(first), beyond(first, plain), says)
