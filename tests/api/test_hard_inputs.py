"""Inputs that break other k-means tools."""

import pickle

import dask.array as da
import numpy as np
import pytest
import zarr

from dkmeans import KMeans
from dkmeans.errors import ClusteringWarning
from tests.reference import BLOBS, GROUPS, nearest, overlapping, same_groups


def fit(rows, k=3, sample_weight=None, **options):
    return KMeans(k, **{"random_state": 0, **options}).fit(rows, sample_weight=sample_weight)


AWKWARD = {
    "float32 offset": (BLOBS + 1e5).astype("f4"),
    "float32 near a million": (BLOBS + 1e6).astype("f4"),
    "timestamps": BLOBS + 1.7e12,
    "float16": (BLOBS + 500).astype("f2"),
    "uint8": (BLOBS * 5 + 100).astype("u1"),
    "int8": (BLOBS * 5 - 50).astype("i1"),
    "uint16": (BLOBS * 50 + 40_000).astype("u2"),
    "int32": (BLOBS * 3 + 1.7e9).astype("i4"),
    "uint64": (BLOBS * 1e9 + 1.5e19).astype("u8"),
    "bool": np.eye(3, dtype=bool)[GROUPS],
    "big-endian": BLOBS.astype(">f4"),
    "long double": BLOBS.astype(np.longdouble),
    "small units": BLOBS * 1e-4,
    "tiny": BLOBS * 1e-120,
    "huge": BLOBS * 1e120,
    "strided": np.repeat(BLOBS, 2, axis=1)[:, ::2],
}


@pytest.mark.parametrize("name", AWKWARD)
def test_groups_labels_and_means_are_exact(name):
    rows = AWKWARD[name]
    model = fit(rows)
    assert same_groups(model.labels_, GROUPS)
    assert np.array_equal(model.labels_, nearest(rows, model.cluster_centers_))
    assert np.array_equal(model.labels_, model.predict(rows))
    assert np.array_equal(model.labels_, model.predict(rows.astype("f8")))
    means = [rows[model.labels_ == j].astype(np.longdouble).mean(axis=0) for j in range(3)]
    np.testing.assert_allclose(model.cluster_centers_, np.array(means, float), rtol=1e-15)


def test_tiny_inertia():
    assert fit(np.array([[-5.0001], [-4.9999], [4.9999], [5.0001]], "f4"), 2).inertia_ == pytest.approx(4e-8, rel=0.01)


@pytest.mark.parametrize("init", ["auto", "k-means++", "random", np.full((5, 2), 99.0)])
def test_fewer_distinct_rows_than_clusters(init):
    points = np.array([[0.1, 0.7], [1 / 3, 2.2], [5.1, 0.3]])
    with pytest.warns(ClusteringWarning, match="Only 3 of 5"):
        model = fit(np.tile(points, (33, 1)), 5, init=init)
    assert (model.inertia_, model.converged_) == (0, True)
    assert {*map(tuple, model.cluster_centers_)} == {*map(tuple, points)}


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_weighted_duplicates_converge(metric):
    rows = np.repeat(np.random.default_rng(0).normal(size=(3, 4)) * [1, 1e-4, 1, 7], 200, axis=0)
    with pytest.warns(ClusteringWarning, match="fewer distinct rows"):
        model = fit(rows, 5, np.random.default_rng(1).random(600), metric=metric)
    assert model.converged_ is True
    assert model.n_iter_ < 4
    assert model.inertia_ <= 1e-27 * (metric == "cosine")


@pytest.mark.parametrize("seed", range(6))
def test_a_constant_column_is_left_alone_under_any_weights(seed):
    rows, weights = np.c_[BLOBS, np.full(600, 0.1)], np.random.default_rng(seed).random(600)
    model = fit(rows, 3, weights, scale="standard")
    assert same_groups(model.labels_, GROUPS)
    assert (model.cluster_centers_[:, 2] == 0.1).all()
    assert np.allclose(model.transform([[10, 10, 1.1]]).min(), 1, atol=0.01)


def test_numpy_integers_are_options_too():
    rows = overlapping(60_000, 2, 9)
    model = fit(rows, np.uint8(100), random_state=np.int32(1), max_iter=np.int8(5), n_init=np.uint8(1))
    assert model.inertia_ == fit(rows, 100, random_state=1, max_iter=5).inertia_


def test_lazy_distances_come_in_chunks_that_fit_the_budget():
    model = fit(overlapping(2000, 2, 9), 500, init="random", max_iter=1, memory="100MB")
    distances = model.transform(da.zeros((2_000_000, 2), chunks=(100_000, 2)))
    assert np.prod(distances.chunksize) * 8 <= 25e6
    assert np.array_equal(distances[:1].compute(), model.transform([[0.0, 0.0]]))


def test_an_empty_cluster_restarts():
    model = fit(BLOBS + 100, init=[[100, 100], [115, 115], [999, 999]])
    assert model.cluster_sizes_.tolist() == [200] * 3
    assert round(model.inertia_) == 1131


def test_a_tie_goes_to_the_lower_label():
    model = fit(np.array([[0.0], [2.0], [4.0]]), init=[[4.0], [2.0], [0.0]])
    assert model.predict([[1.0], [3.0]]).tolist() == [1, 0]


@pytest.mark.parametrize(
    ("rows", "k", "options", "message"),
    [
        (BLOBS[:3], 5, {}, "fewer usable rows than clusters"),
        (BLOBS[:0], 5, {}, "no rows"),
        (BLOBS * 1e160, 3, {}, "too large to square"),
        (BLOBS * 1e160, 3, {"metric": "cosine"}, "too large to square"),
        (BLOBS * 1e-170, 3, {}, "too little to square"),
        (BLOBS * np.nan, 3, {"missing": "skip"}, "Every row"),
        (BLOBS * [1, np.nan], 3, {"missing": "mean"}, "Column 1 has no values"),
        (BLOBS, 3, {"sample_weight": -np.ones(600)}, "weight of row 0"),
        (BLOBS, 3, {"sample_weight": np.zeros(600)}, "Every weight is zero"),
        (BLOBS, 3, {"init": BLOBS[:2]}, "does not match"),
        (BLOBS, 3, {"init": BLOBS[:3] * np.nan}, "finite"),
        (BLOBS, 3, {"metric": "cosine", "scale": "standard"}, "cosine"),
        (BLOBS, 3, {"memory": "lots"}, "amount of memory"),
        (BLOBS, 0, {}, "at least 1"),
    ],
)
def test_refusals_say_why(rows, k, options, message):
    with pytest.raises(ValueError, match=message):
        fit(rows, k, **options)


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("wrap", [np.asarray, lambda rows: da.from_array(rows, chunks=(4, 2))])
def test_a_bad_value_is_named_by_every_method(value, wrap):
    rows, model = BLOBS.copy(), fit(BLOBS)
    rows[5, 0] = value
    for method in fit, model.predict, model.transform, model.score:
        with pytest.raises(ValueError, match=r"row 5, column 0.*missing="):
            np.asarray(method(wrap(rows)))


def test_missing_values_are_skipped_or_filled():
    rows = BLOBS.copy()
    rows[::7, 1] = np.nan
    is_whole = ~np.isnan(rows[:, 1])
    skipping, clean = fit(rows, init=BLOBS[:3], missing="skip"), fit(rows[is_whole], init=BLOBS[:3])
    assert np.array_equal(skipping.cluster_centers_, clean.cluster_centers_)
    assert skipping.inertia_ == clean.inertia_
    assert np.array_equal(skipping.labels_ < 0, ~is_whole)
    assert np.array_equal(skipping.predict(rows), skipping.labels_)
    assert np.array_equal(np.isnan(skipping.transform(rows)).all(axis=1), ~is_whole)
    for dtype in "f4", "f8":
        stored = rows.astype(dtype).astype(float)
        filling = fit(rows.astype(dtype), init=BLOBS[:3], missing="mean", scale="standard")
        filled = fit(np.where(np.isnan(rows), np.nanmean(stored, axis=0), stored), init=BLOBS[:3], scale="standard")
        assert np.array_equal(filling.labels_, filled.labels_)
        assert filling.inertia_ == pytest.approx(filled.inertia_, rel=1e-12)


def test_mostly_missing_rows_still_give_a_good_sample():
    rows = np.full((400_000, 2), np.nan, "f4")
    rows[1000:1600] = BLOBS
    assert same_groups(fit(rows, missing="skip").labels_[1000:1600], GROUPS)


def test_cosine_is_spherical_k_means_and_skips_zero_rows():
    rows = overlapping(3000, 40, 8) * np.random.default_rng(0).lognormal(size=(3000, 1))
    rows[17] = 0
    model = fit(rows, 8, metric="cosine", tol=0)
    units, labels = np.delete(rows, 17, axis=0), np.delete(model.labels_, 17)
    units /= np.linalg.norm(units, axis=1, keepdims=True)
    means = np.array([units[labels == j].mean(axis=0) for j in range(8)])
    assert model.labels_[17] == -1
    assert np.array_equal(labels, (units @ model.cluster_centers_.T).argmax(axis=1))
    assert np.array_equal(model.predict(rows * 8), model.labels_)
    np.testing.assert_allclose(model.cluster_centers_, means / np.linalg.norm(means, axis=1, keepdims=True), atol=1e-14)
    assert model.inertia_ == pytest.approx(((units - model.cluster_centers_[labels]) ** 2).sum())


@pytest.mark.parametrize("scale", [1e-170, 1e200])
def test_cosine_refuses_rows_that_it_cannot_normalise(scale):
    model = fit(BLOBS, metric="cosine")
    for method in model.fit, model.predict, model.transform, model.score:
        with pytest.raises(ValueError, match="to square"):
            method(BLOBS * scale)


def test_a_sentinel_gets_its_own_centre():
    rows = np.concatenate([BLOBS, np.full((20, 2), np.finfo("f4").min)]).astype("f4")
    model = fit(rows, 4)
    assert same_groups(model.labels_, np.r_[GROUPS, np.full(20, 3)])
    assert model.inertia_ == pytest.approx(1131, abs=1)


def test_a_huge_value_passing_through_a_cluster_leaves_its_mean_whole():
    rows = np.concatenate([BLOBS, [[1e30, 1e30]]])
    model = fit(rows, 4, init=[[0, 0], [10, 10], [20, 20], [-50, -50]], tol=0)
    assert model.inertia_ == pytest.approx(1131, abs=1)


def test_whole_weights_are_repeats():
    weights = np.arange(600) % 4
    weighted, repeated = (
        fit(BLOBS, 7, weights, init=BLOBS[1:8], scale="standard", tol=0),
        fit(np.repeat(BLOBS, weights, axis=0), 7, init=BLOBS[1:8], scale="standard", tol=0),
    )
    np.testing.assert_allclose(weighted.cluster_centers_, repeated.cluster_centers_, rtol=1e-13)
    assert weighted.inertia_ == pytest.approx(repeated.inertia_, rel=1e-13)


def test_lazy_labels_notice_a_changed_store_and_are_not_pickled(tmp_path):
    store = zarr.create_array(tmp_path / "rows.zarr", data=BLOBS, chunks=(100, 2))
    model = fit(tmp_path / "rows.zarr")
    assert isinstance(model.labels_, da.Array)
    assert same_groups(model.labels_.compute(), GROUPS)
    assert not hasattr(pickle.loads(pickle.dumps(model)), "labels_")
    store[:100] = 0.5
    with pytest.raises(ValueError, match="has changed"):
        model.labels_.compute()


def test_a_huge_value_is_refused_by_score_even_with_one_centre():
    with pytest.raises(ValueError, match="too large to square"):
        fit(np.eye(2), 1).score(np.full((1, 2), 1e131))
