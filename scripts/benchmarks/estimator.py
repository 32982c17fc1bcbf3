"""The estimator beside scikit-learn's: predict, transform, small fits, and each kind of input."""

import numpy as np

from benchmarks.harness import Table, best_time, change, ratio, seconds
from benchmarks.harness.programs import ITERATIONS, estimator, mean_fit
from benchmarks.harness.stores import CHUNK_ROWS, write_store
from benchmarks.harness.workloads import cached, chosen, mixture, speed_workloads, start_file

PROGRAMS = ("dkmeans", "scikit-learn")
SMALL = ((500, 2, 3), (1000, 4, 8), (2000, 10, 10), (5000, 20, 20))
KINDS = ("NumPy", "pandas", "Dask", "Zarr")
CALLS = ("predict", "predict, one row", "transform")


def warm_time(action, repeats=5):
    action()
    return {"seconds": best_time(action, repeats, patience=1)[0]}


def time_calls(program, path):
    rows, start = np.load(path), np.load(start_file(path))
    model = estimator(program)(len(start), init=start, max_iter=2).fit(rows[:20_000])
    timings = (
        warm_time(lambda: model.predict(rows)),
        warm_time(lambda: model.predict(rows[:1]), repeats=1000),
        warm_time(lambda: model.transform(rows)),
    )
    return dict(zip(CALLS, timings, strict=True))


def time_small_fits(program):
    options = {} if program == "dkmeans" else {"n_init": 10}
    return {str(shape): mean_fit(program, mixture(*shape), shape[2], seeds=10, **options) for shape in SMALL}


def time_kinds(program, path, store):
    """scikit-learn has to load Dask and Zarr input first, and both programs have to end with labels in memory."""
    import dask.array as da
    import pandas as pd
    import zarr

    rows, start = np.load(path), np.load(start_file(path))
    inputs = (rows, pd.DataFrame(rows), da.from_array(rows, chunks=(CHUNK_ROWS, -1)), zarr.open_array(store, mode="r"))
    model = estimator(program)(len(start), init=start, max_iter=ITERATIONS, tol=0)

    def time_kind(kind, data):
        def given():
            return np.asarray(data) if program != "dkmeans" and kind in ("Dask", "Zarr") else data

        return {
            f"fit, {kind}": warm_time(lambda: model.fit(given())),
            f"predict, {kind}": warm_time(lambda: np.asarray(model.predict(given()))),
        }

    return {name: result for pair in zip(KINDS, inputs, strict=True) for name, result in time_kind(*pair).items()}


def both(bench, key, function, *arguments):
    ours, peer = PROGRAMS
    return bench.ours(function, ours, *arguments), bench.peer(f"estimator/{key}/{peer}", function, peer, *arguments)


def compare(results, name):
    ours, peer = (result.part(name) for result in results)
    return seconds(ours), seconds(peer), ratio(peer, ours)


def run(bench):
    table = Table("Using a model", "workload", "call", *PROGRAMS, "ratio")
    for workload, path in chosen(bench, speed_workloads("mixture-3", "mixture-16", "mixture-64")):
        results = both(bench, workload.name, time_calls, path)
        for call in CALLS:
            table.row(workload.name, call, *compare(results, call))

    if bench.wants("small"):
        table = Table("Small default fits against ten restarts", "shape", "K", *PROGRAMS, "ratio", "inertia against it")
        results = both(bench, "small", time_small_fits)
        for shape in SMALL:
            excess = change(*(result.part(str(shape)) for result in results))
            table.row(f"{shape[0]:,} x {shape[1]}", shape[2], *compare(results, str(shape)), excess)

    if bench.wants("kinds"):
        table = Table("Kinds of input: thirty iterations, and predict, on mixture-16", "call", *PROGRAMS, "ratio")
        path = cached(bench, *speed_workloads("mixture-16"))
        with bench.scratch() as folder:
            bench.prepare(write_store, path, folder / "rows.zarr")
            results = both(bench, "kinds", time_kinds, path, folder / "rows.zarr")
        for name in (f"{call}, {kind}" for call in ("fit", "predict") for kind in KINDS):
            table.row(name, *compare(results, name))
