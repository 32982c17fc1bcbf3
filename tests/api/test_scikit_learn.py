"""From the same start, the results are scikit-learn's; and the estimator behaves as its tools expect."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn.cluster
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import make_blobs
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import dkmeans
from dkmeans.errors import ClusteringWarning
from tests.reference import BLOBS, overlapping


def test_the_worked_example():
    rows, _ = make_blobs(500, 2, centers=3, random_state=20220929)
    model = dkmeans.KMeans(3, init=[[3, -1], [5, -2.5], [8, -2]]).fit(rows)
    assert (model.n_iter_, model.converged_, round(model.inertia_, 4)) == (6, True, 943.5292)
    assert [entry["shift"] > 0 for entry in model.history_[:5]] == [True] * 5
    assert np.array_equal(model.history_[-1]["centers"], model.cluster_centers_)


@pytest.mark.parametrize(("features", "k"), [(1, 5), (3, 20), (20, 7), (70, 60)])
@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize(("tol", "max_iter"), [(1e-4, 300), (0, 300), (1e-2, 300), (0, 3)])
def test_same_start_same_fit(features, k, is_weighted, tol, max_iter):
    rows = overlapping(3000, features, 10)
    weights = np.random.default_rng(1).exponential(size=3000) if is_weighted else None
    options = {"init": rows[:k], "n_init": 1, "tol": tol, "max_iter": max_iter}
    ours, theirs = (
        kind(k, **options).fit(rows, sample_weight=weights) for kind in (dkmeans.KMeans, sklearn.cluster.KMeans)
    )
    assert ours.n_iter_ == theirs.n_iter_
    assert np.array_equal(ours.labels_, theirs.labels_)
    assert np.array_equal(ours.cluster_sizes_, np.bincount(theirs.labels_))
    np.testing.assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, atol=1e-11)
    np.testing.assert_allclose(ours.inertia_, theirs.inertia_, rtol=1e-12)
    np.testing.assert_allclose(ours.transform(rows), theirs.transform(rows), atol=1e-6)
    np.testing.assert_allclose(
        ours.score(rows[:99], sample_weight=np.arange(99)), theirs.score(rows[:99], sample_weight=np.arange(99))
    )


def test_check_estimator():
    results = check_estimator(dkmeans.KMeans(), on_fail=None, on_skip=None)
    failures = {one["check_name"]: one["exception"] for one in results if one["status"] == "failed"}
    for kind in "dense", "sparse":  # As for scikit-learn's own KMeans.
        failures.pop(f"check_sample_weight_equivalence_on_{kind}_data", None)
    assert any(one["check_name"] == "check_estimator_sparse_tag" for one in results)
    assert len(results) > 40
    assert not failures


@pytest.mark.parametrize(("scale", "scaler"), [("standard", StandardScaler), ("minmax", MinMaxScaler)])
def test_scaling_on_the_fly_is_a_scaler_before_the_fit(scale, scaler):
    rows = overlapping(2000, 4, 6) * [1, 1e3, 1e-3, 0] + [0, 1e9, 5, 7]
    ours = dkmeans.KMeans(5, init=rows[:5], scale=scale).fit(rows)
    fitted = scaler().fit(rows)
    theirs = sklearn.cluster.KMeans(5, init=fitted.transform(rows[:5])).fit(fitted.transform(rows))
    assert np.array_equal(ours.labels_, theirs.labels_)
    assert np.array_equal(ours.predict(rows), theirs.labels_)
    np.testing.assert_allclose(ours.cluster_centers_, fitted.inverse_transform(theirs.cluster_centers_), rtol=1e-12)
    np.testing.assert_allclose(ours.inertia_, theirs.inertia_, rtol=1e-9)
    np.testing.assert_allclose(ours.transform(rows), theirs.transform(fitted.transform(rows)), atol=1e-7)


def test_frames_pipelines_and_names():
    frame = pd.DataFrame(BLOBS, columns=["a", "b"])
    model = dkmeans.KMeans(3, random_state=0).set_output(transform="pandas").fit(frame)
    assert list(model.feature_names_in_) == ["a", "b"]
    assert list(model.transform(frame).columns) == ["kmeans0", "kmeans1", "kmeans2"]
    assert np.array_equal(model.predict(frame[["b", "a"]]), model.labels_)
    assert len(set(make_pipeline(StandardScaler(), dkmeans.KMeans(3)).fit_predict(frame))) == 3


def test_a_fitted_model_is_a_start_and_survives_cloning():
    first = dkmeans.KMeans(3, random_state=0).fit(BLOBS)
    again = clone(dkmeans.KMeans(3, init=first)).fit(BLOBS)
    assert again.n_iter_ == 1
    assert np.array_equal(again.cluster_centers_, first.cluster_centers_)


def test_a_starting_model_is_matched_by_name():
    frame = pd.DataFrame(BLOBS * [1, 100], columns=["a", "b"])
    first = dkmeans.KMeans(3, random_state=0).fit(frame, sample_weight=2)
    again = dkmeans.KMeans(3, init=first).fit(frame[["b", "a"]])
    assert (again.n_iter_, 2 * again.inertia_) == (1, pytest.approx(first.inertia_))
    with pytest.raises(ValueError, match="has 3 columns"):
        again.fit(frame.assign(c=1))


def test_saved_and_pickled_models_predict_alike(tmp_path):
    model = dkmeans.KMeans(3, scale="standard", missing="mean", random_state=0).fit(BLOBS)
    model.save(tmp_path / "model.zarr")
    rows = np.where(BLOBS > 21, np.nan, BLOBS)
    for copy in dkmeans.load(tmp_path / "model.zarr"), pickle.loads(pickle.dumps(model)):
        assert copy.get_params() == model.get_params()
        assert np.array_equal(copy.transform(rows), model.transform(rows))
        assert np.array_equal(copy.predict(rows), model.predict(rows))


def test_edited_centres_are_used():
    model = dkmeans.KMeans(3, random_state=0).fit(BLOBS)
    before = model.predict(BLOBS)
    model.cluster_centers_[:] = model.cluster_centers_[::-1].copy()
    assert np.array_equal(model.predict(BLOBS), 2 - before)
    for centres in np.zeros((3, 1)), np.full((3, 2), np.nan):
        model.cluster_centers_ = centres
        with pytest.raises(ValueError, match="finite, with 2 columns"):
            model.predict(BLOBS)


def test_its_keywords_are_taken_and_change_nothing():
    rows = BLOBS.copy()
    plain = dkmeans.KMeans(3, init="k-means++", random_state=0).fit(rows)
    theirs = sklearn.cluster.KMeans(3, algorithm="elkan", copy_x=False, random_state=0)
    model = dkmeans.KMeans(**theirs.get_params()).fit(rows)
    assert np.array_equal(model.cluster_centers_, plain.cluster_centers_) and np.array_equal(rows, BLOBS)
    with pytest.raises(ValueError, match="algorithm must be one of"):
        dkmeans.KMeans(algorithm="full").fit(rows)


def test_a_function_chooses_the_centres_of_each_restart():
    drawn = []

    def init(X, n_clusters, random_state):
        assert np.array_equal(X, rows)
        drawn.append(X[random_state.choice(len(X), n_clusters, replace=False)])
        return drawn[-1]

    rows = overlapping(1000, 2, 10)
    model = clone(dkmeans.KMeans(6, init=init, n_init="auto", random_state=0)).fit(rows)
    assert len({centres.tobytes() for centres in drawn}) == 10
    assert model.inertia_ == min(dkmeans.KMeans(6, init=centres).fit(rows).inertia_ for centres in drawn)
    with pytest.raises(ValueError, match="shape of the initial centers"):
        dkmeans.KMeans(6, init=lambda X, k, random_state: X[:2]).fit(rows)


def test_auto_restarts_are_ten_from_random_rows():
    auto, ten = (dkmeans.KMeans(9, init="random", n_init=n, random_state=0).fit(BLOBS) for n in ("auto", 10))
    assert np.array_equal(auto.cluster_centers_, ten.cluster_centers_)


@pytest.mark.parametrize("make", [np.array, np.ndarray.tolist, pd.DataFrame, sklearn.cluster.KMeans(3).fit])
def test_any_init_survives_cloning(make):
    model = dkmeans.KMeans(3, init=make(BLOBS[:3]))
    assert np.array_equal(clone(model).fit(BLOBS).cluster_centers_, model.fit(BLOBS).cluster_centers_)


def test_weights_are_routed_through_a_pipeline():
    weights = np.random.default_rng(0).exponential(size=len(BLOBS))
    with sklearn.config_context(enable_metadata_routing=True):
        model = dkmeans.KMeans(1).set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
        pipeline = clone(make_pipeline(MinMaxScaler(), model)).fit(BLOBS, sample_weight=weights)
        assert pipeline.score(BLOBS, sample_weight=weights) == pytest.approx(-pipeline[-1].inertia_)
    np.testing.assert_allclose(pipeline[-1].cluster_centers_[0], np.average(pipeline[0].transform(BLOBS), 0, weights))


@pytest.mark.parametrize("category", [ConvergenceWarning, ClusteringWarning])
def test_too_few_distinct_rows_give_a_warning_of_both_libraries(category):
    with pytest.warns(category, match="Only 2 of 3 clusters"):
        dkmeans.KMeans(3).fit([[0], [0], [1], [1]])


@pytest.mark.parametrize("missing", ["auto", "mean"])
def test_a_function_sees_sparse_rows_as_a_sparse_array(missing):
    rows = sparse.csr_array(BLOBS)
    called = dkmeans.KMeans(3, init=lambda X, k, random_state: X[:k].toarray(), missing=missing).fit(rows)
    assert np.array_equal(called.labels_, dkmeans.KMeans(3, init=BLOBS[:3]).fit(BLOBS).labels_)
