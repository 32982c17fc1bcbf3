import tracemalloc
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.exceptions import NotFittedError

import dkmeans
from dkmeans import KMeans
from dkmeans.fit.labelling import Labeller

ROWS = np.random.default_rng(0).normal(size=(3000, 5))
HOLED = np.where(np.arange(3000)[:, None] % 500 == 7, np.nan, ROWS)


@pytest.fixture(scope="module")
def model():
    return KMeans(30, effort="quick", missing="skip", random_state=0).fit(HOLED)


@pytest.mark.parametrize("n", [1, 4, 30])
@pytest.mark.parametrize("kind", ["array", "frame", "dask", "path"])
def test_the_nearest_centres_are_those_of_all_distances(model, tmp_path, kind, n):
    np.save(path := tmp_path / "rows.npy", HOLED)
    X = {"array": HOLED, "frame": pd.DataFrame(HOLED), "dask": da.from_array(HOLED, (700, 2)), "path": path}[kind]
    found = model.nearest(X, n)
    assert [isinstance(part, da.Array) for part in found] == [kind in ("dask", "path")] * 2
    assert [(part.shape, part.dtype) for part in found] == [((3000, n), np.float64), ((3000, n), np.int32)]
    (distances, labels), table = dask.compute(*found), cdist(HOLED, model.cluster_centers_)
    np.testing.assert_allclose(distances, np.sort(table)[:, :n], rtol=1e-12)
    np.testing.assert_array_equal(labels, np.where(np.isnan(table), -1, np.argsort(table))[:, :n])
    np.testing.assert_array_equal(labels[:, 0], model.predict(HOLED))


def test_both_lazy_results_come_from_one_search(model, monkeypatch):
    searched, nearest = [], Labeller.nearest
    monkeypatch.setattr(Labeller, "nearest", lambda *args: searched.append(args[1].size) or nearest(*args))
    found = model.nearest(da.from_array(ROWS, (700, 5)), 3)
    assert not searched
    dask.compute(*found)
    assert sum(searched) == len(ROWS)


def test_a_large_n_takes_little_beside_its_result():
    model = KMeans(1000, init=ROWS[:1000], max_iter=1).fit(ROWS).set_params(memory="16MB")
    model.nearest(ROWS[:10], 2)
    tracemalloc.start()
    found = model.nearest(ROWS, 1000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak - sum(part.nbytes for part in found) < 16e6
    assert model.nearest(da.from_array(ROWS), 1000)[0].blocks[0].nbytes < 4e6


def test_bad_arguments(model):
    for n, error, words in (0, ValueError, "least 1"), (31, ValueError, "clusters, 30,"), (2.0, TypeError, "whole"):
        with pytest.raises(error, match=words):
            model.nearest(ROWS, n)
    with pytest.raises(NotFittedError):
        KMeans(3).nearest(ROWS, 2)
    with pytest.raises(ValueError, match="NaN"):
        KMeans(3).fit(ROWS).nearest(HOLED, 2)


def test_effort_is_kept_by_a_saved_model_and_a_sweep(model, tmp_path):
    model.save(tmp_path / "model.zarr")
    assert dkmeans.load(tmp_path / "model.zarr").effort == "quick"
    assert dkmeans.load(Path(__file__).parents[1] / "results/model-format-1.zarr").effort == "default"
    assert dkmeans.sweep(ROWS, [2, 3], effort="thorough").models[3].effort == "thorough"
