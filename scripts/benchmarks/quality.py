"""How often a default fit finds the true clusters, and its inertia where there is no true K."""

from statistics import fmean

import numpy as np

from benchmarks.harness import Table, change, geometric_mean, ratio, seconds, show, times
from benchmarks.harness.judging import centroid_index
from benchmarks.harness.programs import default_fits, mean_fit
from benchmarks.harness.workloads import chosen, speed_workloads

SEEDS = 20
PEERS = {"scikit-learn": {"n_init": 10}, "bkmeans": {}}
REAL = {"retina": (10_000, 64), "flights": (5000, 50), "patches": (5000, 100), "fashion-10": (2000, 20)}
"""Rows drawn from a speed workload, and their K."""


def read_labelled(path):
    with np.load(path) as arrays:
        return arrays["X"].astype(np.float64), arrays["y"]


def count_successes(program, paths):
    counts = {}
    for path in paths:
        rows, truth = read_labelled(path)
        means = np.array([rows[truth == label].mean(axis=0) for label in np.unique(truth)])
        taken, centres = default_fits(program, rows, len(means), SEEDS)
        counts[path.stem] = {"seconds": fmean(taken), "found": sum(centroid_index(one, means) == 0 for one in centres)}
    return counts


def true_clusters(bench, paths):
    columns = ("set", "dkmeans", "its time", "scikit-learn", "its time")
    table = Table(f"Default fits, of {SEEDS}, that find the true clusters", *columns)
    key = f"quality/true/{','.join(path.stem for path in paths)}/scikit-learn"
    results = (bench.ours(count_successes, "dkmeans", paths), bench.peer(key, count_successes, "scikit-learn", paths))
    for path in paths:
        ours, peer = (result.part(path.stem) for result in results)
        table.row(path.stem, show(ours["found"]), seconds(ours), show(peer["found"]), seconds(peer))
    ours, peer = (fmean(result.part(path.stem)["found"] for path in paths) / SEEDS for result in results)
    table.row("all", show(ours, "{:.1%}"), "", show(peer, "{:.1%}"), "")


def fit_cases(program, cases):
    options = PEERS.get(program, {})
    return {name: mean_fit(program, rows, k, seeds=5, patience=1, **options) for name, (rows, k) in cases.items()}


def batches(bench, paths):
    """Cases by name. Small ones go together, since starting a process takes longer than fitting them."""
    small, large = {}, []
    for path in paths:
        rows, truth = read_labelled(path)
        for k in (2 * len(set(truth)), 5 * len(set(truth))):
            case = {f"{path.stem}, K={k}": (rows, k)}
            if len(rows) > 20_000:
                large.append(case)
            else:
                small |= case
    for workload, path in chosen(bench, speed_workloads(*REAL)):
        count, k = REAL[workload.name]
        rows = np.random.default_rng(0).choice(np.load(path), count, replace=False)
        small[f"{count:,} rows of {workload.name}, K={k}"] = (rows, k)
    return filter(None, [small, *large])


def no_true_k(bench, paths):
    headings = (heading for peer in PEERS for heading in (peer, "ratio", "inertia against it"))
    table = Table("No true K: against scikit-learn with ten restarts, and bkmeans", "data", "dkmeans", *headings)
    pairs = {peer: [] for peer in PEERS}
    for cases in batches(bench, paths):
        our_batch = bench.ours(fit_cases, "dkmeans", cases)
        theirs = {peer: bench.peer(f"quality/{'; '.join(cases)}/{peer}", fit_cases, peer, cases) for peer in PEERS}
        for name in cases:
            ours, cells = our_batch.part(name), []
            for peer, batch in theirs.items():
                other = batch.part(name)
                pairs[peer].append((ours, other))
                cells += [seconds(other), ratio(other, ours), change(ours, other)]
            table.row(name, seconds(ours), *cells)
    if all(pairs.values()):
        table.row("geometric mean", "", *(cell for peer in PEERS for cell in summarise(pairs[peer])))


def summarise(pairs):
    speed = geometric_mean(other["seconds"] / ours["seconds"] for ours, other in pairs)
    excess = geometric_mean(ours["inertia"] / other["inertia"] for ours, other in pairs) - 1
    return "", times(speed), show(excess, "{:+.3%}")


def run(bench):
    paths = [path for path in sorted(bench.data.glob("quality/*.npz")) if bench.wants(path.stem)] if bench.data else []
    if paths:
        true_clusters(bench, paths)
    else:
        print("\nNo labelled set was found in quality/ under --data.")
    no_true_k(bench, paths)
