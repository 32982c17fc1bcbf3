"""How each program is asked for a fit."""

import math
import os
from functools import cache, partial
from importlib import import_module
from statistics import fmean

import numpy as np

from benchmarks.harness.child import best_time
from benchmarks.harness.judging import inertia
from benchmarks.harness.workloads import start_file

ITERATIONS = 30
_ESTIMATORS = {
    "dkmeans": ("dkmeans", "KMeans"),
    "scikit-learn": ("sklearn.cluster", "KMeans"),
    "intelex": ("sklearnex.cluster", "KMeans"),
    "dask-ml": ("dask_ml.cluster", "KMeans"),
    "bkmeans": ("bkmeans", "BKMeans"),
}


def estimator(program):
    module, name = _ESTIMATORS[program]
    return getattr(import_module(module), name)


def _estimator_lloyd(program, rows, start, iterations):
    model = estimator(program)(len(start), init=start, n_init=1, max_iter=iterations, tol=0).fit(rows)
    if program == "intelex" and not hasattr(model, "_onedal_estimator"):
        raise RuntimeError("scikit-learn-intelex fell back on scikit-learn.")
    return model.cluster_centers_, model.n_iter_


@cache
def load_faiss():
    """Its old OpenBLAS takes recent processors for ones without AVX, so it is told the kernel that NumPy's chose."""
    from threadpoolctl import threadpool_info

    for library in threadpool_info():
        if library["internal_api"] == "openblas":
            os.environ.setdefault("OPENBLAS_CORETYPE", library["architecture"])
    return import_module("faiss")


def _faiss_lloyd(rows, start, iterations):
    every_row = {"min_points_per_centroid": 1, "max_points_per_centroid": len(rows)}
    model = load_faiss().Kmeans(rows.shape[1], len(start), niter=iterations, **every_row)
    model.train(rows, init_centroids=start)
    return model.centroids, len(model.iteration_stats)


def _superkmeans_lloyd(rows, start, iterations):
    """It takes no starting centres, and draws rows of its own."""
    from superkmeans import SuperKMeans

    every_row = {"sampling_fraction": 1.0, "max_points_per_cluster": len(rows)}
    model = SuperKMeans(*start.shape, hierarchical=False, iters=iterations, early_termination=False, **every_row)
    return model.train(rows), len(model.iteration_stats)


_LLOYD = {"faiss": _faiss_lloyd, "SuperKMeans": _superkmeans_lloyd}


def _in_best_type(program, values):
    """Peers get their fastest type without paying for the conversion; dkmeans gets the data as stored."""
    if program == "dkmeans" or (values.dtype == np.float64 and program not in _LLOYD):
        return values
    return values.astype(np.float32, copy=False)


def time_lloyd(program, path):
    """A whole fit from the workload's start, with a fixed number of iterations."""
    rows, start = (_in_best_type(program, np.load(file)) for file in (path, start_file(path)))
    fit = _LLOYD.get(program) or partial(_estimator_lloyd, program)
    if program == "dkmeans":
        fit(rows, start, ITERATIONS)  # The whole job, since it compiles each kernel only when it first needs it.
    else:
        fit(rows[: max(2 * len(start), len(rows) // 20)], start, 2)
    taken, (centres, iterations) = best_time(lambda: fit(rows, start, ITERATIONS))
    return {"seconds": taken, "iterations": int(iterations), "inertia": inertia(rows, centres)}


def default_fits(program, rows, k, seeds, patience=math.inf, **options):
    """The time and centres of default fits with seeds 0, 1, ..., for as many as begin within `patience` seconds."""
    make = partial(estimator(program), **options)
    if program == "dkmeans":
        make(n_clusters=k, random_state=0).fit(rows)
    else:
        make(n_clusters=4, random_state=0).fit(rows[:200])
    taken, centres = [], []
    while len(taken) < seeds and sum(taken) < patience:
        once, model = best_time(partial(make(n_clusters=k, random_state=len(taken)).fit, rows), repeats=1)
        taken.append(once)
        centres.append(model.cluster_centers_)
    return taken, centres


def mean_fit(program, rows, k, seeds, patience=math.inf, **options):
    taken, centres = default_fits(program, rows, k, seeds, patience, **options)
    return {"seconds": fmean(taken), "inertia": fmean(inertia(rows, found) for found in centres), "seeds": len(taken)}
