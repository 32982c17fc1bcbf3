"""Thirty rows far from ten million others, and rows sorted by group."""

from functools import partial
from statistics import fmean

import numpy as np

from benchmarks.harness import Table, change, seconds, show
from benchmarks.harness.judging import inertia, nearest
from benchmarks.harness.programs import default_fits, mean_fit
from benchmarks.harness.workloads import Workload, cached, mixture, start_file

CROWD = Workload("crowd", 12, partial(mixture, 10_000_000, 6, 12))
SEEDS = 5


def fit_plain(path):
    return mean_fit("dkmeans", np.load(path), CROWD.k, SEEDS)


def fit_sorted(path):
    rows = np.load(path)
    order = np.argsort(nearest(rows, np.load(start_file(path))).astype(np.uint8), kind="stable")
    return mean_fit("dkmeans", rows[order], CROWD.k, SEEDS)


def fit_with_far_rows(path):
    """The far rows get one more centre. The inertia is that of the other rows."""
    crowd = np.load(path)
    generator = np.random.default_rng(0)
    far = np.float32(generator.normal(1000, 1, (30, crowd.shape[1])))
    rows = np.insert(crowd, generator.choice(len(crowd), len(far)), far, axis=0)
    taken, centres = default_fits("dkmeans", rows, CROWD.k + 1, SEEDS)
    # One row of the crowd among them would move their centre by more than 30.
    own = sum(bool(np.abs(found - far.mean(axis=0)).max(axis=1).min() < 0.01) for found in centres)
    return {"seconds": fmean(taken), "inertia": fmean(inertia(crowd, found) for found in centres), "own": own}


def run(bench):
    cases = {name: fit for name, fit in (("far", fit_with_far_rows), ("sorted", fit_sorted)) if bench.wants(name)}
    if not cases:
        return
    path = cached(bench, CROWD)
    columns = ("rows", "mean time", "inertia against plain", f"seeds, of {SEEDS}, that give the far rows a centre")
    table = Table("Default fits of ten million rows", *columns)
    plain = bench.ours(fit_plain, path)
    table.row("plain", seconds(plain), "", "")
    for name, fit in cases.items():
        ours = bench.ours(fit, path)
        table.row(name, seconds(ours), change(ours, plain), show(ours["own"]))
