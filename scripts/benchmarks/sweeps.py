"""Choosing K: the sweep's speed, reads and use of a cluster, its choices and verdicts, and the estimated silhouette."""

import collections
import json
import warnings
from functools import partial

import numpy as np

from benchmarks.harness import DKMEANS, Table, best_time, megabytes, ratio, run_command, seconds, show, times
from benchmarks.harness.judging import inertia
from benchmarks.harness.stores import two_workers, write_store
from benchmarks.harness.workloads import Workload, cached, mixture

SWEPT = Workload("swept", 8, partial(mixture, 2_000_000, 16, 8))
KS = range(2, 21)
BUDGETS = ("550MB", "700MB")
KINDS = ("plain", "sizes", "spreads", "stretched", "nested", "flat", "tails", "outliers")


def time_sweep(path):
    import dkmeans

    rows = np.load(path)
    dkmeans.sweep(rows[:100_000], KS, random_state=0)
    taken, found = best_time(lambda: dkmeans.sweep(rows, KS, random_state=0), repeats=3, patience=6)
    return {"seconds": taken, "inertias": found.table["inertia"].tolist()}


def time_loop(path):
    from sklearn.cluster import KMeans
    from sklearn.metrics import silhouette_score

    rows = np.load(path)

    def fit(k):
        model = KMeans(k, random_state=0).fit(rows)
        silhouette_score(rows, model.labels_, sample_size=10_000, random_state=0)
        return model.cluster_centers_

    taken, centres = best_time(lambda: [fit(k) for k in KS], repeats=1)
    return {"seconds": taken, "inertias": [inertia(rows, found) for found in centres]}


def longest_fits(path):
    """The three Ks that need the most iterations."""
    import dkmeans

    models = dkmeans.sweep(np.load(path), KS, random_state=0).models
    return sorted(KS, key=lambda k: models[k].n_iter_)[-3:]


def count_reads(store, command, k, budget):
    result = store.with_name(f"{command}-{k}-{budget}".replace(":", "-"))
    done = run_command([DKMEANS, command, store, "-k", k, "-o", result, "--memory", budget, "--json"])
    return {"seconds": done["seconds"], "peak": done["peak"], "reads": json.loads(done["out"])["reads"]}


def busy_workers(store):
    from distributed import get_task_stream

    import dkmeans

    with two_workers() as client:
        dkmeans.sweep(store, [2, 3], random_state=0)
        with get_task_stream(client) as stream:
            taken, _ = best_time(lambda: dkmeans.sweep(store, KS, random_state=0), repeats=1)
    busy = collections.Counter()
    for task in stream.data:
        busy[task["worker"]] += sum(s["stop"] - s["start"] for s in task["startstops"] if s["action"] == "compute")
    return {"seconds": taken, "busy": sorted(busy.values())}


def groups(seed):
    """2 to 16 groups in 1 to 100 dimensions, 4 to 14 standard deviations apart at the closest, and of one kind."""
    random, kind = np.random.default_rng(seed), KINDS[seed % len(KINDS)]
    width, k = random.choice([1, 2, 2, 2, 3, 5, 10, 30, 100]), random.choice([2, 3, 4, 5, 6, 8, 12, 16])
    apart = random.choice([4, 5, 6, 8, 12]) + 2 * (width >= 30)
    draw = random.standard_normal if width > 3 else random.random
    means = draw((1, width))
    while len(means) < k:
        offered = draw((4, width))
        means = np.vstack([means, offered[np.linalg.norm(offered[:, None] - means, axis=2).min(axis=1).argmax()]])
    if kind == "nested":
        families = random.normal(size=(max(2, k // 3), width))
        families *= 4 * np.ptp(means, axis=0).max() / np.linalg.norm(families[0] - families[1])
        means += families[np.arange(k) % len(families)]
    means *= apart / np.linalg.norm(means[:, None] - means, axis=2)[np.triu_indices(k, 1)].min()
    sizes = random.choice([40, 100]) * np.exp(random.uniform(-1, 1.6, k) * (kind == "sizes"))
    rows = np.vstack([mean + _scatter(kind, int(size), width, random) for mean, size in zip(means, sizes, strict=True)])
    strays = random.uniform(rows.min(axis=0), rows.max(axis=0), (len(rows) // 30 * (kind == "outliers"), width))
    return kind, np.vstack([rows, strays]), int(k)


def _scatter(kind, size, width, random):
    values = random.normal(size=(size, width))
    match kind:
        case "spreads":
            return values * random.uniform(0.3, 1.3)
        case "stretched":
            return values * random.uniform(0.3, 1.4, width) @ _rotation(width, random)
        case "flat":
            return random.uniform(-1.7, 1.7, values.shape)
        case "tails":
            return values / np.sqrt(random.chisquare(5, (size, 1)) / 3)
    return values


def _rotation(width, random):
    return np.linalg.qr(random.normal(size=(width, width)))[0]


def count_choices(folder):
    """For each kind of set: how many there are, how often each rule names the true K, and how often it is "none"."""
    import dkmeans

    warnings.simplefilter("ignore")
    files = map(np.load, sorted(folder.glob("quality/*.npz")) if folder else [])
    labelled = [("labelled", file["X"], len(np.unique(file["y"]))) for file in files]
    counts = collections.defaultdict(lambda: np.zeros(6, int))
    for kind, rows, k in [*labelled, *map(groups, range(5000, 5200))]:
        found = dkmeans.sweep(rows, range(2, int(1.5 * k) + 5), random_state=0)
        named = found.best_k, found.elbow_k, *found.table[["silhouette", "calinski_harabasz"]].idxmax()
        counts[kind] += [1, *(choice == k for choice in named), found.structure == "none"]
    return {kind: row.tolist() for kind, row in counts.items()}


def count_verdicts(rows, seeds):
    """Uniform and Gaussian noise, round or stretched and turned."""
    import dkmeans

    warnings.simplefilter("ignore")
    verdicts = collections.Counter()
    for seed in range(seeds):
        random = np.random.default_rng(seed)
        for width in 1, 2, 3, 10:
            for draw in random.random, random.standard_normal:
                for shape in np.eye(width), np.exp(random.uniform(-1.5, 1.5, (width, 1))) * _rotation(width, random):
                    verdicts[dkmeans.sweep(draw((rows, width)) @ shape, range(2, 11), random_state=seed).structure] += 1
    return dict(verdicts)


ESTIMATED = {
    "mixture, 16 features": (lambda random: mixture(100_000, 16, 8), 8),
    "mixture, 3 features": (lambda random: mixture(100_000, 3, 8), 12),
    "mixture, 500 features": (lambda random: mixture(30_000, 500, 8), 8),
    "one Gaussian feature": (lambda random: random.normal(size=(100_000, 1)), 2),
    "uniform square": (lambda random: random.random((100_000, 2)), 500),
    "log-normal": (lambda random: random.lognormal(0, 1.5, (100_000, 3)), 2),
    "Cauchy": (lambda random: random.standard_cauchy((100_000, 2)), 30),
}


def check_estimates(name, seeds=50):
    """One labelling, estimated with many seeds, against all pairs of rows."""
    import dkmeans
    from dkmeans.blocks.pairs import DensePairs
    from dkmeans.engine.context import Context
    from dkmeans.fit.problem import Problem
    from dkmeans.options.fitting import Settings
    from dkmeans.scoring.labelled import labelled_silhouette
    from dkmeans.scoring.silhouette import row_silhouettes

    make, k = ESTIMATED[name]
    rows = make(np.random.default_rng(0))
    labels = dkmeans.KMeans(k, random_state=0).fit(rows).labels_
    pairs = DensePairs(np.float64(rows))
    exact = row_silhouettes(pairs, np.ones(len(rows)), labels[None], np.arange(len(rows))).mean()
    found = []
    for seed in range(seeds):
        with Problem(dkmeans.open(rows, truth=labels), Settings(seed=seed), Context(), [k]) as data:
            found.append(labelled_silhouette(data, np.arange(k), True)[:2])
    scores, errors = np.transpose(found)
    misses = np.abs(scores - exact)
    return {"exact": exact, "worst": misses.max(), "bar": errors.mean(), "covered": np.mean(misses <= errors)}


def _speed(bench, path):
    table = Table("K = 2 to 20 on 2,000,000 x 16", "dkmeans", "scikit-learn loop", "ratio", "mean inertia against it")
    ours, theirs = bench.ours(time_sweep, path), bench.peer("sweeps/speed/scikit-learn", time_loop, path)
    excess = np.mean(np.divide(ours["inertias"], theirs["inertias"])) - 1
    table.row(seconds(ours), seconds(theirs), ratio(theirs, ours), show(excess, "{:+.2%}"))


def _from_store(bench, path):
    with bench.scratch() as folder:
        bench.prepare(write_store, path, store := folder / "rows.zarr")
        if bench.wants("reads"):
            slowest = bench.prepare(longest_fits, path)
            columns = "--memory", "slowest fit", "its reads", "sweep's reads", "ratio", "sweep's time", "sweep's peak"
            table = Table("Reads of a zstd store", *columns)
            for budget in BUDGETS:
                sweep = bench.ours(count_reads, store, "sweep", "2:20", budget)
                fits = {k: bench.ours(count_reads, store, "fit", k, budget) for k in slowest}
                k = max(fits, key=lambda k: fits[k]["reads"])
                reads = [show(one["reads"], "{:.1f}") for one in (fits[k], sweep)]
                factor = times(sweep["reads"] / fits[k]["reads"])
                table.row(budget, f"K={k}", *reads, factor, seconds(sweep), megabytes(sweep["peak"]))
        if bench.wants("workers"):
            found = bench.ours(busy_workers, store)
            shares = ", ".join(f"{busy / found['seconds']:.0%}" for busy in found.get("busy", ()))
            Table("The sweep on two workers", "time", "share of it that each worker computes").row(
                seconds(found), shares
            )


def run(bench):
    if bench.wants("speed"):
        _speed(bench, cached(bench, SWEPT))
    if bench.peers_only:
        return
    if bench.wants("reads") or bench.wants("workers"):
        _from_store(bench, cached(bench, SWEPT))
    if bench.wants("choices"):
        rules = "best_k", "elbow_k", "best silhouette", "best Calinski-Harabasz"
        table = Table("Sets on which the true K is named", "kind", "sets", *rules, 'called "none"')
        for kind, counts in bench.prepare(count_choices, bench.data).items():
            table.row(kind, *counts)
    if bench.wants("noise"):
        table = Table("Verdicts on noise", "rows", "none", "weak", "clear")
        for rows, seeds in (100, 10), (500, 10), (1_000_000, 1):
            verdicts = bench.prepare(count_verdicts, rows, seeds)
            table.row(f"{rows:,}", *(verdicts.get(name, 0) for name in ("none", "weak", "clear")))
    if bench.wants("estimates"):
        table = Table("The estimated silhouette", "data", "K", "exact", "worst miss", "mean error bar", "covered")
        for name, (_, k) in ESTIMATED.items():
            found = bench.prepare(check_estimates, name)
            table.row(name, k, *(f"{found[key]:.4f}" for key in ("exact", "worst", "bar")), f"{found['covered']:.0%}")
