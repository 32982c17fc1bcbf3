"""The search by shortlists finds good centres, and keeps every promise that a fit makes."""

import contextlib
import re
import tracemalloc

import dask
import dask.array as da
import numpy as np
import pytest
import sklearn.cluster
import zarr
from distributed import Client

import dkmeans
from dkmeans import KMeans
from dkmeans.errors import ClusteringWarning
from dkmeans.fit.planning.sampling import suits_growth
from dkmeans.fit.starts import coded_sample
from tests.fit.test_search import finds, lattice
from tests.reference import nearest, overlapping

ROWS = overlapping(9000, 48, 150).astype("f4")
WEIGHTS = np.random.default_rng(0).exponential(size=len(ROWS)).round(1)
JOBS = {
    "bytes": (ROWS, 300, {}, None),
    "cosine, weighted": (ROWS + 1, 300, {"metric": "cosine", "effort": "quick"}, WEIGHTS),
    "floats, sampled, in shards": (overlapping(600_000, 2, 9), 4100, {"effort": "quick", "scale": "standard"}, None),
}


def outcome(job, rows=None, **more):
    own, k, options, weights = JOBS[job]
    assert suits_growth(*own.shape, k)
    model = KMeans(k, random_state=1, **options, **more).fit(own if rows is None else rows, sample_weight=weights)
    return model.cluster_centers_.tobytes(), np.asarray(model.labels_).tobytes(), model.inertia_, model.n_iter_


def least_budget(fit):
    with pytest.raises(ValueError, match="would do") as refusal:
        fit(memory="100kB")
    return int(re.search(r"(\d+)MB would do", str(refusal.value))[1]) * 10**6


def test_a_million_centres_are_planned_within_four_times_their_size(tmp_path):
    k, features = 1_000_000, 128
    store = zarr.create_array(tmp_path / "rows.zarr", shape=(100 * k, features), chunks=(50_000, features), dtype="f4")
    assert least_budget(lambda memory: KMeans(k, memory=memory).fit(store)) <= 4 * k * features * 8


@pytest.mark.parametrize("job", JOBS)
def test_one_model_for_any_threads_chunks_budget_and_cluster(job, tmp_path, cluster_address, monkeypatch):
    expected, rows = outcome(job), JOBS[job][0]
    store = zarr.create_array(tmp_path / "rows.zarr", data=rows, chunks=(len(rows) // 13, rows.shape[1]))
    with dask.config.set(num_workers=3):
        assert outcome(job, da.from_array(rows, chunks=(len(rows) // 3, 20))) == expected
    with Client(cluster_address):
        assert outcome(job, store) == expected
    budget = least_budget(lambda memory: outcome(job, store, memory=memory))
    make = coded_sample.Chunks.__init__
    monkeypatch.setattr(coded_sample.Chunks, "__init__", lambda self, room, folder: make(self, room // 50, folder))
    assert outcome(job, store, memory=budget) == expected


@pytest.mark.parametrize("effort", ["quick", "default", "thorough"])
def test_labels_are_exact_and_the_inertia_beats_scikit_learn(effort):
    model = KMeans(300, effort=effort, random_state=0).fit(ROWS)
    assert np.array_equal(model.labels_, nearest(ROWS, model.cluster_centers_))
    assert model.inertia_ == pytest.approx(np.square(ROWS - model.cluster_centers_[model.labels_]).sum())
    assert model.converged_
    assert model.inertia_ < 0.995 * sklearn.cluster.KMeans(300, random_state=0).fit(ROWS).inertia_


def test_more_effort_gives_less_inertia():
    inertias = [
        KMeans(600, effort=each, random_state=0).fit(ROWS).inertia_ for each in ("thorough", "default", "quick")
    ]
    assert inertias == sorted(set(inertias))


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_with_no_tolerance_centres_are_their_rows_weighted_means(metric):
    model = KMeans(300, tol=0, metric=metric, random_state=0).fit(ROWS, sample_weight=WEIGHTS)
    means = np.zeros((300, ROWS.shape[1]))
    lengths = np.linalg.norm(np.float64(ROWS), axis=1) if metric == "cosine" else 1
    np.add.at(means, model.labels_, ROWS * (WEIGHTS / lengths)[:, None])
    means /= (np.linalg.norm(means, axis=1) if metric == "cosine" else np.bincount(model.labels_, WEIGHTS))[:, None]
    np.testing.assert_allclose(model.cluster_centers_, means, atol=1e-12)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("side", "sizes"), [(16, [25]), (48, [60, 25])])
def test_true_clusters_of_sorted_rows(side, sizes, seed):
    rows, means = lattice(side, sizes, seed)
    rows = (rows + np.repeat(means, np.resize(sizes, len(means)), axis=0)) / 2  # So few rows need tighter groups.
    assert finds(KMeans(len(means), random_state=seed).fit(rows).cluster_centers_, means)


def test_clusters_too_tight_for_bytes_are_still_found():
    random = np.random.default_rng(0)
    means = np.repeat(1e4 * random.normal(size=(10, 32)), 20, axis=0) + random.normal(size=(200, 32))
    rows = np.repeat(means, 20, axis=0) + random.normal(size=(4000, 32)) / 20
    assert finds(KMeans(200, random_state=0).fit(rows).cluster_centers_, means)


@pytest.mark.parametrize("far", [1e3, -1e30])
def test_a_few_far_rows_that_an_even_sample_would_miss_get_a_centre(far):
    rows = np.random.default_rng(0).random((900_000, 2))
    alone = KMeans(2100, effort="quick", random_state=0).fit(rows)
    rows[[5, 400_000]] = far
    beside = KMeans(2101, effort="quick", random_state=0).fit(rows)
    assert beside.cluster_sizes_[beside.labels_[5]] == 2
    assert beside.inertia_ < 1.01 * alone.inertia_


@pytest.mark.parametrize("width", [2, 30])
@pytest.mark.parametrize("distinct", [1, 150])
def test_fewer_distinct_rows_than_clusters(width, distinct):
    rows = np.tile(overlapping(distinct, width, 3), (600 // distinct, 1))
    with pytest.warns(ClusteringWarning, match=f"Only {distinct} of 200"):
        model = KMeans(200, random_state=0).fit(rows)
    assert model.inertia_ == 0
    assert len(np.unique(model.cluster_centers_, axis=0)) == distinct


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_as_many_clusters_as_rows_but_two(metric):
    rows = np.random.default_rng(0).normal(size=(3002, 5))
    model = KMeans(3000, metric=metric, random_state=0).fit(rows)
    assert model.cluster_sizes_.min() == 1
    assert model.n_iter_ <= 3


def test_skipped_rows_and_rows_of_no_weight_move_no_centre():
    rows, weights = np.vstack([ROWS, np.full((50, 48), np.nan), np.full((50, 48), 99)]), np.r_[[1] * 9050, [0] * 50]
    model = KMeans(300, missing="skip", random_state=0).fit(rows, sample_weight=weights)
    assert (model.labels_[9000:9050] == -1).all()
    assert np.abs(model.cluster_centers_).max() < 20


def test_a_sweep_and_restarts_mix_few_and_many_centres(cluster_address):
    def inertias():
        return dkmeans.sweep(ROWS, [20, 300, 400], n_init=2, random_state=0).table["inertia"].tolist()

    expected = inertias()
    assert expected == sorted(expected, reverse=True)
    with Client(cluster_address):
        assert inertias() == expected


@pytest.mark.parametrize("on_cluster", [False, True])
def test_given_starts_stay_plain_lloyd_where_many_blocks_share_their_sums(on_cluster, cluster_address):
    rows = overlapping(170_000, 3, 9)
    start = rows[:4200]

    def fit(memory):
        return KMeans(4200, init=start, max_iter=2, tol=0, memory=memory).fit(da.from_array(rows, chunks=2000))

    theirs = sklearn.cluster.KMeans(4200, init=start, n_init=1, max_iter=2, tol=0).fit(rows)
    with Client(cluster_address) if on_cluster else contextlib.nullcontext():
        roomy, tight = fit(None), fit(least_budget(fit))
    assert np.array_equal(roomy.cluster_centers_, tight.cluster_centers_)
    np.testing.assert_allclose(tight.cluster_centers_, theirs.cluster_centers_, atol=1e-9)


def test_memory_stays_within_the_least_budget_that_is_accepted(tmp_path):
    store = zarr.create_array(tmp_path / "rows.zarr", data=overlapping(60_000, 64, 50).astype("f2"), chunks=(4096, 64))

    def fit(memory):
        return KMeans(8192, effort="quick", random_state=0, memory=memory).fit(store)

    budget = least_budget(fit)
    fit(None)
    tracemalloc.start()
    fit(budget)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < budget <= 80_000_000


def inertia_of(rows, groups):
    sums = np.zeros((groups.max() + 1, rows.shape[1]))
    np.add.at(sums, groups, rows)
    return np.square(rows - (sums / np.bincount(groups)[:, None])[groups]).sum()


@pytest.mark.parametrize(
    ("width", "k", "size", "apart"), [(64, 500, None, 20), (256, 1000, None, 3), (256, 1000, 20, 3), (128, 3000, 10, 3)]
)
def test_true_clusters_in_many_dimensions(width, k, size, apart):
    random = np.random.default_rng(0)
    groups = random.permutation(np.repeat(np.arange(k), size or np.minimum(random.zipf(1.6, k) + 1, 60)))
    rows = apart * random.normal(size=(k, width))[groups] + random.normal(size=(len(groups), width))
    assert KMeans(k, random_state=0).fit(rows).inertia_ <= inertia_of(rows, groups) * (1 + 1e-9)


@pytest.mark.parametrize("hands_labels_on", [True, False])
def test_centres_are_exact_means_even_in_a_column_that_the_codes_lose(hands_labels_on, monkeypatch):
    monkeypatch.setattr(coded_sample, "MOST_LABELLED", 10**6 * hands_labels_on)
    random = np.random.default_rng(0)
    groups = random.integers(150, size=4000)
    rows = 900 * random.normal(size=(150, 30))[groups] + 100 * random.normal(size=(4000, 30))
    rows[:, 0], rows[::97, 1] = groups % 2, np.nan
    model = KMeans(150, random_state=0, missing="skip").fit(rows)
    assert set(model.cluster_centers_[:, 0]) == {0, 1}
    means = [rows[model.labels_ == label].mean(axis=0) for label in range(150)]
    np.testing.assert_allclose(model.cluster_centers_, means, atol=1e-9)


@pytest.mark.parametrize("far", [1e15 * np.arange(1, 31), np.full(1200, 1e10), np.repeat([1e20, -1e20, 1e36], 200)])
def test_values_too_far_apart_for_float32_are_searched_exactly(far):
    rows = overlapping(3000, 3, 100)
    rows[: len(far), 0] += far
    _, groups = np.unique(np.append(far, np.zeros(3000 - len(far))), return_inverse=True)
    parts = [rows[groups == group] - rows[groups == group][0] for group in range(groups.max() + 1)]
    shares = [max(1, 150 * len(part) // 3000) for part in parts]
    alone = [sklearn.cluster.KMeans(k, random_state=0).fit(part) for k, part in zip(shares, parts, strict=True)]
    assert KMeans(sum(shares), random_state=0).fit(rows).inertia_ <= sum(one.inertia_ for one in alone)
