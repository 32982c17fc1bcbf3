"""Sparse rows: the TF-IDF of a dictionary and other shapes beside the peers, and a store four times `--memory`."""

import gzip
import os
import re
from functools import partial
from pathlib import Path
from statistics import fmean

import numpy as np

from benchmarks.harness import DKMEANS, Table, best_time, change, megabytes, ratio, run_command, seconds, show
from benchmarks.harness.programs import estimator
from benchmarks.harness.stores import read_summary

GCIDE = Path(os.environ.get("GCIDE", "/usr/share/dictd/gcide.dict.dz"))
"""From Debian's dict-gcide."""
ITERATIONS = 20
BUDGET, STORE_K = 800 * 10**6, 20


def paragraphs():
    text = gzip.decompress(GCIDE.read_bytes()).decode("latin-1")
    return [paragraph for paragraph in re.split(r"\n\s*\n", text) if len(paragraph) > 80]


def tf_idf(joined=1):
    from sklearn.feature_extraction.text import TfidfVectorizer

    texts = paragraphs()
    texts = [" ".join(texts[first : first + joined]) for first in range(0, len(texts), joined)]
    return TfidfVectorizer(stop_words="english", min_df=3).fit_transform(texts)


def hashed():
    from sklearn.feature_extraction.text import HashingVectorizer

    return HashingVectorizer(stop_words="english").transform(paragraphs())


def one_hot():
    """Twelve categories of 4 to 8,192 values, which follow one of 30 groups half of the time."""
    from sklearn.preprocessing import OneHotEncoder

    generator, sizes = np.random.default_rng(0), 2 ** np.arange(2, 14)
    usual = generator.integers(sizes, size=(30, 12))[generator.integers(30, size=300_000)]
    table = np.where(generator.random(usual.shape) < 0.5, usual, generator.integers(sizes, size=usual.shape))
    return OneHotEncoder().fit_transform(table)


def tiny():
    rows = tf_idf()[:200]
    return rows[:, np.unique(rows.indices)]


MATRICES = {"text": tf_idf, "long-rows": partial(tf_idf, 100), "hashed": hashed, "one-hot": one_hot, "tiny": tiny}
JOBS = ("text", 20), ("text", 200), ("long-rows", 20), ("hashed", 20), ("one-hot", 30), ("tiny", 5)


def write_matrix(name, path):
    from scipy.sparse import save_npz

    save_npz(unfinished := path.with_suffix(".part.npz"), MATRICES[name](), compressed=False)
    unfinished.replace(path)


def cached(bench, name):
    if not (path := bench.cache / f"sparse-{name}.npz").exists():
        bench.prepare(write_matrix, name, path)
    return path


def load(path):
    from scipy.sparse import csr_matrix, load_npz

    return csr_matrix(load_npz(path))


def inertia(rows, centres):
    centres = np.asarray(centres)
    scores = (centres**2).sum(axis=1) - 2 * (rows @ centres.T)
    return float(scores.min(axis=1).sum() + rows.data @ rows.data)


def time_lloyd(program, path, k):
    """From K different rows. sparsekmeans takes no start, so its own k-means++ is timed by itself and taken off."""
    rows = load(path)
    if program == "sparsekmeans":
        return _time_sparsekmeans(rows, k)
    start = rows[np.random.default_rng(1).choice(rows.shape[0], k, replace=False)].toarray()
    make = partial(estimator(program), k, init=start, n_init=1, tol=0)
    make(max_iter=2).fit(rows[: 10 * k])
    taken, model = best_time(partial(make(max_iter=ITERATIONS).fit, rows), patience=3)
    return {"seconds": taken, "iterations": int(model.n_iter_), "inertia": inertia(rows, model.cluster_centers_)}


def _time_sparsekmeans(rows, k):
    from sparsekmeans import LloydKmeans

    seeding = []

    class Timed(LloydKmeans):
        def _initialize_centroids(self, X):
            once, centres = best_time(partial(super()._initialize_centroids, X), repeats=1)
            seeding.append(once)
            return centres

    model = Timed(n_clusters=k, max_iter=ITERATIONS, tol=0, n_threads=os.cpu_count(), random_state=0)
    taken, _ = best_time(partial(model.fit, rows), repeats=1)
    return {"seconds": taken - sum(seeding)}


def time_default(program, path, k):
    """The mean of seeds 0, 1 and 2, or of as many as begin within 30 seconds."""
    rows, taken, inertias = load(path), [], []
    estimator(program)(4, random_state=0).fit(rows[:200])
    while len(taken) < 3 and sum(taken) < 30:
        once, model = best_time(partial(estimator(program)(k, random_state=len(taken)).fit, rows), repeats=1)
        taken.append(once)
        inertias.append(inertia(rows, model.cluster_centers_))
    return {"seconds": fmean(taken), "inertia": fmean(inertias)}


def write_store(path, store):
    """The text over and over, uncompressed in AnnData's CSR layout, to four times the budget. Gives rows and bytes."""
    import zarr

    rows = load(path).astype(np.float32).sorted_indices()
    copies = -(-4 * BUDGET // (8 * rows.nnz))
    shape = [copies * rows.shape[0], rows.shape[1]]
    group = zarr.create_group(store, attributes={"encoding-type": "csr_matrix", "shape": shape})
    starts = np.append(0, np.tile(np.diff(rows.indptr), copies).cumsum())
    group.create_array("indptr", data=starts, chunks=(2**17,), compressors=None)
    for name, values in ("data", rows.data), ("indices", rows.indices):
        options = {"shape": (copies * rows.nnz,), "dtype": values.dtype, "chunks": (2**18,), "compressors": None}
        array = group.create_array(name, **options)
        for copy in range(copies):
            array[copy * rows.nnz : (copy + 1) * rows.nnz] = values
    return shape[0], sum(file.stat().st_size for file in store.rglob("*") if file.is_file())


def time_store(store):
    result = store.with_name("result")
    ran = run_command([DKMEANS, "fit", store, "-k", STORE_K, "--memory", BUDGET, "-o", result])
    return ran | {"reads": read_summary(result)["reads"]}


def run(bench):
    def both(kind, function, name, k):
        path = cached(bench, name)
        theirs = bench.peer(f"sparse/{kind}/{name}/{k}/scikit-learn", function, "scikit-learn", path, k)
        ours = bench.ours(function, "dkmeans", path, k)
        return ours, [name, k, seconds(ours), seconds(theirs), ratio(theirs, ours), change(ours, theirs)]

    columns = "rows", "K", "dkmeans", "scikit-learn", "speed-up", "inertia"
    table = Table(f"Up to {ITERATIONS} iterations from the same start", *columns, "sparsekmeans", "speed-up")
    for name, k in JOBS:
        if bench.wants(f"lloyd-{name}-{k}"):
            ours, cells = both("lloyd", time_lloyd, name, k)
            key = f"sparse/lloyd/{name}/{k}/sparsekmeans"
            other = bench.peer(key, time_lloyd, "sparsekmeans", cached(bench, name), k) if name == "text" else None
            table.row(*cells, *([seconds(other), ratio(other, ours)] if other else ["", ""]))
    table = Table("Default fits", *columns)
    for name, k in JOBS:
        if bench.wants(f"default-{name}-{k}"):
            table.row(*both("default", time_default, name, k)[1])
    if bench.wants("store") and not bench.peers_only:
        with bench.scratch() as folder:
            rows, size = bench.prepare(write_store, cached(bench, "text"), store := folder / "texts.zarr")
            ours = bench.ours(time_store, store, limit=1800)
        table = Table(f"`dkmeans fit -k {STORE_K}` on a store", "rows", "size", "--memory", "peak", "fit", "reads")
        sizes = map(megabytes, (size, BUDGET, ours["peak"]))
        table.row(show(rows), *sizes, seconds(ours), show(ours["reads"], "{:.1f}"))
