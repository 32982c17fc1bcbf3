"""From the same start, the results are scikit-learn's; and the estimator behaves as its tools expect."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn.cluster
from sklearn.base import clone
from sklearn.datasets import make_blobs
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import dkmeans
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
    failures.pop("check_sample_weight_equivalence_on_dense_data", None)  # As for scikit-learn's own KMeans.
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
