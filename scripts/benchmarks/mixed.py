"""A table of numbers and categories, beside the k-prototypes of kmodes with one start."""

import numpy as np

from benchmarks.harness import Table, best_time, change, ratio, seconds
from benchmarks.harness.workloads import read_flights

PROGRAMS = ("dkmeans", "KPrototypes")
ROWS, K = 100_000, 8
NUMBERS = ["sched_dep_time", "dep_delay", "arr_delay", "air_time", "distance"]
CATEGORIES = {"origins": ["carrier", "origin"], "destinations": ["carrier", "dest"]}


def time_fit(program, categories):
    """From a frame to its labels. The inertia is about the clusters' means, on the same features for both."""
    import pandas as pd

    frame = read_flights([*NUMBERS, *categories])[[*NUMBERS, *categories]].sample(ROWS, random_state=0)
    scaled = frame.assign(**(frame[NUMBERS] - frame[NUMBERS].mean()) / frame[NUMBERS].std(ddof=0))
    if program == "dkmeans":
        import dkmeans

        def fit():
            return dkmeans.KMeans(K, scale="standard", random_state=0).fit(dkmeans.open(frame, categories=categories))

        fit()
        taken, model = best_time(fit, 5)
    else:
        from kmodes.kprototypes import KPrototypes

        # A mismatch costs 2, as in dkmeans.
        peer, rows = KPrototypes(K, n_init=1, gamma=2, random_state=0), scaled.to_numpy(object)
        taken, model = best_time(lambda: peer.fit(rows, categorical=[len(NUMBERS), len(NUMBERS) + 1]), 1)
    points = pd.get_dummies(scaled, columns=categories, dtype=float)
    offsets = points - points.groupby(np.asarray(model.labels_)).transform("mean")
    return {"seconds": taken, "inertia": float((offsets.to_numpy() ** 2).sum())}


def run(bench):
    title = f"{ROWS:,} flights with {len(NUMBERS)} numbers and two categories, K={K}"
    table = Table(title, "categories", *PROGRAMS, "ratio", "inertia against it")
    for name, categories in CATEGORIES.items():
        if bench.wants(name):
            ours = bench.ours(time_fit, PROGRAMS[0], categories)
            peer = bench.peer(f"mixed/{name}", time_fit, PROGRAMS[1], categories)
            table.row(", ".join(categories), seconds(ours), seconds(peer), ratio(peer, ours), change(ours, peer))
