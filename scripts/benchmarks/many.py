"""Thousands of clusters: each effort beside SuperKMeans, fits within a budget, and the recall of a faiss index."""

import hashlib
import time

import numpy as np

from benchmarks.harness import DKMEANS, Table, best_time, change, megabytes, ratio, run_command, seconds, show
from benchmarks.harness.embeddings import words
from benchmarks.harness.judging import nearest
from benchmarks.harness.programs import load_faiss
from benchmarks.harness.stores import read_summary
from benchmarks.harness.workloads import fashion, token_table

LIMIT = 1200
QUERIES = 2000


def quarters():
    return fashion().reshape(-1, 2, 14, 2, 14).transpose(0, 1, 3, 2, 4).reshape(-1, 196)


def multilingual():
    return token_table("google-bert/bert-base-multilingual-cased", "bert.embeddings.word_embeddings.weight")


def xlm():
    return token_table("FacebookAI/xlm-roberta-base", "roberta.embeddings.word_embeddings.weight")


def all_words():
    return words(2_000_000)


# The file, how it is made, the rows that are taken, and K.
SETS = {
    "words-250k": ("words", all_words, 250_000, 4096),
    "words-1M": ("words", all_words, 1_000_000, 16_384),
    "quarters": ("quarters", quarters, 280_000, 4096),
    "multilingual": ("multilingual", multilingual, 119_547, 2048),
    "xlm": ("xlm", xlm, 250_002, 4096),
}
STORED = {"stored-1M": (1_000_000, 16_384, ["8GB", "1GB"]), "stored-2M": (2_000_000, 65_536, ["2GB"])}


def _write(make, path):
    np.save(unfinished := path.with_suffix(".part.npy"), make())
    unfinished.replace(path)


def cached_rows(bench, name, make):
    if not (path := bench.cache / f"{name}.npy").exists():
        bench.prepare(_write, make, path)
    return path


def _load(path, rows):
    return np.load(path, mmap_mode="r")[:rows].astype(np.float32)


def _ours(rows, k, effort):
    import dkmeans

    model = dkmeans.KMeans(k, effort=effort, random_state=0).fit(rows)
    return model.cluster_centers_, model.labels_


def _superkmeans(rows, k, kind):
    from superkmeans import SuperKMeans

    model = SuperKMeans(k, rows.shape[1], hierarchical=kind == "hierarchical", sampling_fraction=1.0)
    centres = model.train(rows)
    return centres, model.assign_training_points(rows, centres)


def time_fit(fit, path, count, k, how):
    """A fit with the labels of all rows. The inertia is that of those labels, some of which are checked."""
    rows = _load(path, count)
    if fit is _ours:
        fit(rows[: 2 * min(k, 4100)], min(k, 4100), "quick")
    taken, (centres, labels) = best_time(lambda: fit(rows, k, how), repeats=3, patience=6)
    centres, slabs = np.float64(centres), range(0, count, 4096)
    inertia = sum(np.square(rows[at : at + 4096] - centres[labels[at : at + 4096]]).sum() for at in slabs)
    some = slice(0, count, count // QUERIES)
    right = np.mean(nearest(np.float64(rows[some]), centres) == labels[some])
    return {"seconds": taken, "inertia": float(inertia), "right": float(right)}


def _race(bench, name, path, count, k):
    flat, tree = (
        bench.peer(f"many/{name}/{kind}", time_fit, _superkmeans, path, count, k, kind, limit=LIMIT)
        for kind in ("flat", "hierarchical")
    )
    columns = ("program", "time", "inertia", "nearest labels", "speed against flat", "inertia against flat")
    width = np.load(path, mmap_mode="r").shape[1]
    table = Table(f"{name}: {count:,} x {width}, K={k:,}", *columns, "speed against hierarchical", "inertia against it")
    results = {"SuperKMeans, flat": flat, "SuperKMeans, hierarchical": tree}
    for effort in ("quick", "default", "thorough"):
        results[f"dkmeans, {effort}"] = bench.ours(time_fit, _ours, path, count, k, effort, limit=LIMIT)
    for program, own in results.items():
        against = (cell for peer in (flat, tree) for cell in (ratio(peer, own), change(own, peer)))
        table.row(program, seconds(own), show(own["inertia"], "{:,.6g}"), show(own["right"], "{:.1%}"), *against)


def write_store(path, count, store):
    import zarr

    zarr.create_array(store, data=np.load(path, mmap_mode="r")[:count], chunks=(8192, 384))


def time_stored(store, k, budget):
    import zarr

    result = store.with_name(f"result-{budget}")
    ran = run_command([DKMEANS, "fit", store, "-k", k, "--memory", budget, "-o", result])
    arrays = zarr.open_array(result / "model.zarr/centers")[:], zarr.open_array(result / "labels.zarr/labels")[:]
    digest = hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()[:8]
    return ran | {"digest": digest} | {name: read_summary(result)[name] for name in ("reads", "inertia")}


def _stored(bench, path):
    columns = ("rows", "K", "--memory", "time", "peak memory", "reads", "inertia", "digest of centres and labels")
    table = Table("A whole `dkmeans fit` of a Zarr store of words, with its report", *columns)
    for count, k, budgets in (job for name, job in STORED.items() if bench.wants(name)):
        with bench.scratch() as folder:
            bench.prepare(write_store, path, count, store := folder / "rows.zarr")
            for budget in budgets:
                own = bench.ours(time_stored, store, k, budget, limit=LIMIT)
                figures = megabytes(own["peak"]), show(own["reads"], "{:.1f}"), show(own["inertia"], "{:,.0f}")
                table.row(f"{count:,}", f"{k:,}", budget, seconds(own), *figures, own["digest"])


def recalls(program, path, count, k, scanned):
    """Of the 10 nearest rows to queries from outside the index, interpolated at these numbers of rows scanned."""
    faiss, everything = load_faiss(), _load(path, count + 50 * QUERIES)
    rows, queries = everything[:count], everything[count::50].copy()
    quantiser, began = faiss.IndexFlatL2(rows.shape[1]), time.perf_counter()
    index = faiss.IndexIVFFlat(quantiser, rows.shape[1], k)
    if program == "dkmeans":
        quantiser.add(np.float32(_ours(rows, k, "default")[0]))
    index.train(rows)  # With centres in the quantiser, there is nothing left to train.
    taken = time.perf_counter() - began
    index.add(rows)
    truth, curve = faiss.knn(queries, rows, 10)[1], []
    for index.nprobe in (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128):
        faiss.cvar.indexIVF_stats.reset()
        found = index.search(queries, 10)[1]
        recall = (found[:, :, None] == truth[:, None]).any(axis=1).mean()
        curve.append((faiss.cvar.indexIVF_stats.ndis / len(queries), recall))
    return {"seconds": taken, "recalls": np.interp(scanned, *np.transpose(curve)).tolist()}


def _index(bench, path):
    scanned, shape = [250, 500, 1000, 2000, 4000], (250_000, 4096)
    table = Table(
        "Recall at 10 of an IVF index, words-250k", "centres from", "training", *(f"{n:,} scanned" for n in scanned)
    )
    theirs = bench.peer("many/index/faiss", recalls, "faiss", path, *shape, scanned, limit=LIMIT)
    for program, own in ("faiss", theirs), ("dkmeans", bench.ours(recalls, "dkmeans", path, *shape, scanned)):
        if isinstance(own["recalls"], list):
            table.row(program, seconds(own), *(f"{recall:.3f}" for recall in own["recalls"]))


def run(bench):
    for name, (file, make, count, k) in SETS.items():
        if bench.wants(name):
            _race(bench, name, cached_rows(bench, file, make), count, k)
    if any(map(bench.wants, STORED)):
        _stored(bench, cached_rows(bench, "words", all_words))
    if bench.wants("index"):
        _index(bench, cached_rows(bench, "words", all_words))
