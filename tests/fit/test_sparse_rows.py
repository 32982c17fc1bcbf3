"""Sparse rows give what their dense form gives."""

import dask
import dask.array as da
import numpy as np
import pytest
from scipy import sparse

from dkmeans import KMeans

pytestmark = pytest.mark.filterwarnings("ignore:.*(clusters have rows|converge|got a cluster)")


def topics(rows=3000, features=2000, k=6, words=12, seed=0):
    """Counts of words, of which half come from the row's topic; and the topics."""
    random = np.random.default_rng(seed)
    classes = random.integers(k, size=rows)
    own = classes[:, None] * 10 + random.integers(10, size=(rows, words // 2))
    columns = np.hstack([own, random.integers(features, size=(rows, words // 2))])
    entries = np.ones(columns.size), (np.repeat(np.arange(rows), columns.shape[1]), columns.ravel())
    return sparse.csr_array(entries, (rows, features)), classes


def awkward_case(seed):
    """Dense rows that are mostly zeros, the options of a fit, and weights."""
    random = np.random.default_rng(seed)
    rows, features = int(random.integers(40, 300)), int(random.choice([1, 3, 17, 70, 400]))
    kind = random.choice(["ones", "counts", "unit", "real", "offset", "wide range", "huge", "tiny"])
    X = random.normal(size=(rows, features))
    X = {"ones": X * 0 + 1, "counts": (X * 2).round(), "huge": X * 1e100, "tiny": X * 1e-100}.get(kind, X)
    X *= 10.0 ** random.integers(-12, 12, X.shape) if kind == "wide range" else 1
    X[random.random(X.shape) > max(random.choice([0.01, 0.1, 0.5]), 1 / features) * 0.9] = 0
    X /= np.linalg.norm(X, axis=1, keepdims=True).clip(1e-9) if kind == "unit" else 1
    X[:, 0] += 1e9 * (kind == "offset")
    X[random.integers(rows, size=10)] = X[random.integers(rows, size=10)]
    X[random.integers(rows, size=3)] = 0
    X = X.astype(np.float32) if seed % 3 == 0 and kind not in ("huge", "tiny") else X
    options = {"metric": "cosine"} if seed % 4 == 1 else {"scale": random.choice([None, None, "standard", "minmax"])}
    starts = X[np.flatnonzero(X.any(axis=1)) if "metric" in options else np.arange(rows)]
    k = min(int(random.choice([1, 2, 5, 16, 20, 37])), len(starts))
    options |= {"n_clusters": k, "init": starts[random.integers(len(starts), size=k)], "max_iter": 8, "tol": 0}
    if seed % 5 == 2:
        X[random.integers(1, rows, size=4), random.integers(features, size=4)] = np.nan
        options["missing"] = random.choice(["skip", "mean"])
    weights = random.choice([0, 1, 0.3, 7.7], rows) if seed % 7 < 2 else None
    return X, options, weights


@pytest.mark.parametrize("seed", range(150))
def test_sparse_and_dense_forms_give_the_same_fit(seed):
    X, options, weights = awkward_case(seed)
    S = sparse.csr_array(X)
    dense, ours = (KMeans(**options).fit(rows, sample_weight=weights) for rows in (X, S))
    np.testing.assert_array_equal(ours.labels_, dense.labels_)
    np.testing.assert_array_equal(ours.cluster_centers_, dense.cluster_centers_)
    assert [step["shift"] for step in ours.history_] == [step["shift"] for step in dense.history_]
    assert ours.inertia_ == pytest.approx(dense.inertia_, rel=1e-12, abs=0)
    np.testing.assert_array_equal(ours.predict(S), dense.labels_)
    assert ours.score(S) == pytest.approx(dense.score(X), rel=1e-12, abs=0)
    if not options.get("scale"):  # The dense table scales before it subtracts, and so is the less exact.
        np.testing.assert_allclose(ours.transform(S), dense.transform(X), rtol=1e-6 if X.itemsize == 4 else 1e-11)
    count = min(3, options["n_clusters"])
    (distances, labels), (expected_distances, expected) = ours.nearest(S, count), dense.nearest(X, count)
    np.testing.assert_array_equal(labels, expected)
    np.testing.assert_allclose(distances, expected_distances, rtol=1e-11)


def test_rows_that_share_no_column_with_any_centre_go_where_the_reference_puts_them():
    X = sparse.random_array((4000, 3000), density=0.01, rng=0, format="csr")
    model = KMeans(20, metric="cosine", random_state=0, effort="quick").fit(X.multiply(np.arange(3000) % 2))
    others = X[:300].multiply(1 - np.arange(3000) % 2).tocsr()
    labels = model.predict(others)
    assert len(set(labels)) > 1
    np.testing.assert_array_equal(labels, model.predict(others.toarray()))


@pytest.mark.parametrize("options", [{}, {"metric": "cosine"}, {"scale": "minmax"}, {"init": "k-means++", "n_init": 8}])
def test_the_search_finds_the_topics(options):
    X, classes = topics()
    X = X.minimum(1)
    labels = KMeans(6, random_state=0, **options).fit_predict(X)
    assert len(set(zip(labels, classes, strict=True))) == 6


def test_the_bits_do_not_depend_on_threads_chunks_or_budget():
    X = topics(60_000, 3000, 10)[0].multiply(np.random.default_rng(0).uniform(0.5, 1, 3000)).tocsr()
    weights = np.random.default_rng(1).random(X.shape[0])

    def fitted(rows, threads, memory=None):
        with dask.config.set(num_workers=threads):
            model = KMeans(14, random_state=0, memory=memory, effort="quick").fit(rows, sample_weight=weights)
        return model.cluster_centers_.tobytes(), model.inertia_, np.asarray(model.labels_).tobytes()

    expected = fitted(X, 1)
    assert fitted(X, 3) == expected
    assert fitted(X.tocsc(), 2, "90MB") == expected
    assert fitted(da.from_array(sparse.csr_matrix(X), chunks=(7000, 1000), asarray=False), 2) == expected


def test_many_clusters_and_hashed_features():
    X = topics(2000, 2**20 + 1, 3)[0]
    assert len(set(KMeans(3, random_state=0).fit_predict(X))) == 3
    X = topics(1500, 4000, 150, seed=1)[0]
    assert KMeans(150, random_state=0).fit(X).inertia_ < KMeans(150, init="random", random_state=0).fit(X).inertia_


@pytest.mark.parametrize("seed", range(6))
def test_rows_that_are_skipped_through_a_long_fit_keep_the_right_labels(seed):
    """With little structure, centres creep for many iterations, and most rows are skipped on their leads alone."""
    random = np.random.default_rng(seed)
    X = random.normal(seed % 2, size=(3000, 200)) * (random.random((3000, 200)) < 2 / np.arange(3, 203))
    X = (X[X.any(axis=1)] * 10.0 ** (4 * seed - 12)).astype(np.float32 if seed < 2 else float)
    options = [{}, {"metric": "cosine"}, {"scale": "standard"}][seed % 3] | {"init": X[:12], "tol": 0}
    dense, ours = (KMeans(12, **options).fit(rows) for rows in (X, sparse.csr_array(X)))
    assert [step["shift"] for step in ours.history_] == [step["shift"] for step in dense.history_]
    np.testing.assert_array_equal(ours.labels_, dense.labels_)


@pytest.mark.parametrize("options", [{"missing": "mean"}, {"missing": "skip", "metric": "cosine"}])
def test_leads_hold_beside_missing_values_a_huge_row_and_a_long_one(options):
    random = np.random.default_rng(0)
    X = random.normal(1, size=(1200, 5000)) * (random.random((1200, 5000)) < 3 / np.arange(3, 5003))
    X[100], X[700], X[20::7, 0] = random.normal(size=5000) / 20, X[700] * 1e15, np.nan
    init = np.vstack([X[:9], X[700]])
    dense, ours = (KMeans(10, init=init, tol=0, **options).fit(rows) for rows in (X, sparse.csr_array(X)))
    assert ours.n_iter_ > 5
    assert [step["shift"] for step in ours.history_] == [step["shift"] for step in dense.history_]
    np.testing.assert_array_equal(ours.labels_, dense.labels_)


def test_large_centres_that_threads_share_are_those_of_one_thread():
    X = topics(30_000, 50_000, 7, words=20)[0]
    found = set()
    for threads in 1, 2, 3:
        with dask.config.set(num_workers=threads):
            model = KMeans(7, init=X[:7], max_iter=3, tol=0).fit(X)
        found.add((model.cluster_centers_.tobytes(), *(step["shift"] for step in model.history_)))
    assert len(found) == 1 and np.count_nonzero(model.cluster_centers_) > 2**17
