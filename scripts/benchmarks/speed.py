"""Thirty iterations from one start on the nine workloads, beside scikit-learn, intelex, faiss and SuperKMeans."""

from benchmarks.harness import Table, change, ratio, seconds
from benchmarks.harness.programs import time_lloyd
from benchmarks.harness.race import race
from benchmarks.harness.workloads import SPEED, chosen, speed_workloads


def run(bench):
    ours = race(bench, "speed", "Thirty iterations from the same start", SPEED)
    table = Table("Against an approximate method", "workload", "dkmeans", "SuperKMeans", "ratio", "inertia against it")
    for workload, path in chosen(bench, speed_workloads("tokens")):
        mine = ours[workload.name]
        peer = bench.peer(f"speed/{workload.name}/SuperKMeans", time_lloyd, "SuperKMeans", path)
        table.row(workload.name, seconds(mine), seconds(peer), ratio(peer, mine), change(mine, peer))
