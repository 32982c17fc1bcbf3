"""The table of Lloyd's iterations from one start, which several suites print for their own workloads."""

import math

from benchmarks.harness.programs import ITERATIONS, time_lloyd
from benchmarks.harness.table import Result, Table, change, geometric_mean, ratio, seconds, times
from benchmarks.harness.workloads import chosen, describe

EXACT_PEERS = ("scikit-learn", "intelex", "faiss")


def _cell(result):
    early = result["iterations"] < ITERATIONS
    return seconds(result) + (f" ({result['iterations']} iterations)" if early else "")


def race(bench, suite, title, workloads, peers=EXACT_PEERS, env=None):
    """Print the table, and give dkmeans's result for each workload by name."""
    columns = ("workload", "shape", "K", "dkmeans", *peers, "fastest peer / dkmeans", f"inertia against {peers[0]}")
    table = Table(title, *columns)
    results, factors = {}, []
    for workload, path in chosen(bench, workloads):
        ours = results[workload.name] = bench.ours(time_lloyd, "dkmeans", path, env=env)
        theirs = [bench.peer(f"{suite}/{workload.name}/{peer}", time_lloyd, peer, path, env=env) for peer in peers]
        finished = [result for result in theirs if not math.isnan(result["seconds"])]
        fastest = min(finished, key=lambda result: result["seconds"], default=Result())
        factors.append(fastest["seconds"] / ours["seconds"])
        cells = map(_cell, (ours, *theirs))
        table.row(workload.name, describe(path), workload.k, *cells, ratio(fastest, ours), change(ours, theirs[0]))
    if len(factors) > 1:
        table.row("geometric mean", *[""] * (len(columns) - 3), times(geometric_mean(factors)), "")
    return results
