"""The default fit of the nine workloads, beside scikit-learn's default fit."""

import numpy as np

from benchmarks.harness import Table, change, geometric_mean, ratio, seconds, show, times
from benchmarks.harness.programs import mean_fit
from benchmarks.harness.workloads import SPEED, chosen, describe


def time_default(program, path, k):
    return mean_fit(program, np.load(path), k, seeds=3, patience=6)


def run(bench):
    columns = ("workload", "shape", "K", "dkmeans", "scikit-learn", "ratio", "inertia against it", "seeds")
    table, factors = Table("Default fits in memory", *columns), []
    for workload, path in chosen(bench, SPEED):
        ours = bench.ours(time_default, "dkmeans", path, workload.k)
        peer = bench.peer(f"defaults/{workload.name}/scikit-learn", time_default, "scikit-learn", path, workload.k)
        figures = (seconds(ours), seconds(peer), ratio(peer, ours), change(ours, peer))
        table.row(workload.name, describe(path), workload.k, *figures, f"{show(ours['seeds'])}; {show(peer['seeds'])}")
        factors.append(peer["seconds"] / ours["seconds"])
    if len(factors) > 1:
        table.row("geometric mean", "", "", "", "", times(geometric_mean(factors)), "", "")
