"""Feature weights, weights that are repeated by dimension, and features that are left out."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import sparse

import dkmeans
from dkmeans.errors import DataError, OptionError
from dkmeans.fit.renumbering import centers_for
from dkmeans.readers.cubes.naming import names_of
from dkmeans.results.importing import import_store
from tests.grids import ocean
from tests.readers.helpers import whole

X = np.random.default_rng(0).normal(size=(300, 3)) * [1, 5, 25]
FRAME = pd.DataFrame(X, columns=["a", "b, c", "d"])
FIELD = {"feature_dims": "lat,lon"}


def fitted(source, k=3, **options):
    return dkmeans.KMeans(k, random_state=0, **options).fit(source)


@pytest.mark.parametrize("weights", ["a=4,b, c=0.25", {"a": 4, 2: 0.25}, [4, 0.25, 1]])
def test_weights_multiply_squared_differences_after_scaling(tmp_path, weights):
    model = fitted(dkmeans.open(FRAME, feature_weights=weights), scale="standard")
    by_hand = fitted(X / X.std(axis=0) * [2, 0.5, 1])
    np.testing.assert_array_equal(model.labels_, by_hand.labels_)
    assert model.inertia_ == pytest.approx(by_hand.inertia_)
    model.save(tmp_path / "model.zarr")
    np.testing.assert_array_equal(dkmeans.load(tmp_path / "model.zarr").predict(FRAME), model.labels_)


@pytest.mark.parametrize("rows", [X, FRAME, sparse.csr_array(X)])
def test_a_feature_of_no_weight_is_left_out(rows):
    model = fitted(dkmeans.open(rows, feature_weights=[9, 1, 0]))
    assert model.n_features_in_ == 2 and "Left out, as of weight 0: 1 of 3" in model.notes_[-1]
    distances = (((X[:, None, :2] - model.cluster_centers_) * [3, 1]) ** 2).sum(axis=2)
    np.testing.assert_array_equal(model.predict(rows), distances.argmin(axis=1))


@pytest.mark.parametrize(
    ("weights", "words"),
    [
        ("e=2", "has no feature 'e'"),
        ("a=much", "must be numbers"),
        ("a", "write it as"),
        ("a=-1", "feature 'a' is -1"),
        ("a=nan", "feature 'a' is nan"),
        ([0, 0, 0], "Every feature weight is zero"),
        ([1, 2], "3 features"),
    ],
)
def test_bad_weights_are_refused(weights, words):
    with pytest.raises((OptionError, DataError), match=words):
        dkmeans.open(FRAME, feature_weights=weights)


def test_the_cosine_metric_takes_none():
    with pytest.raises(OptionError, match="cosine"):
        fitted(dkmeans.open(FRAME, feature_weights="a=2"), metric="cosine")


def test_feature_weights_go_by_dimension_name_and_coordinate(tmp_path):
    field = ocean().assign(area=lambda self: np.cos(np.deg2rad(self.lat)))
    expected = np.repeat(field.area.values, 8)
    np.save(tmp_path / "area.npy", expected)
    for weights in "cos(lat)", "area", field.area[::-1], (field.area + 0 * field.lon).T, tmp_path / "area.npy":
        source = dkmeans.open(field, array="sst", feature_weights=weights, **FIELD)
        np.testing.assert_allclose(source.feature_weights, expected)
    imported = import_store(field, tmp_path / "a.zarr", feature_weights="area", **FIELD)
    np.testing.assert_allclose(imported.feature_weights, expected)
    with pytest.raises(DataError, match="go in"):
        dkmeans.open(ocean(), weights="cos(lat)", **FIELD)


def test_row_weights_go_by_dimension_name(tmp_path):
    field = ocean(4).assign(area=lambda self: np.cos(np.deg2rad(self.lat)))
    field.to_netcdf(tmp_path / "a.nc")
    for source in field, field.chunk(time=2), tmp_path / "a.nc":
        for weights in "cos(lat)", "area", field.area:
            found = dkmeans.open(source, variables="sst", weights=weights).weights
            np.testing.assert_allclose(whole(found), np.tile(np.repeat(field.area.values, 8), 4))


def test_land_is_left_out_and_predict_follows(tmp_path):
    field = ocean()
    model = fitted(dkmeans.open(field, feature_weights="cos(lat)", **FIELD))
    by_hand = (field.sst * np.cos(np.deg2rad(field.lat)) ** 0.5).stack(cell=["lat", "lon"]).dropna("cell")
    np.testing.assert_array_equal(model.labels_, fitted(by_hand.values).labels_)
    assert "nodata in every row: 9 of 72 features ('sst[35°N, 10°E]'" in model.notes_[-1]

    model.save(tmp_path / "model.zarr")
    loaded, turned = dkmeans.load(tmp_path / "model.zarr"), field.isel(lat=slice(None, None, -1)).transpose(..., "lat")
    for other in field, field.fillna(7), turned, field.sst.values.reshape(90, -1):
        np.testing.assert_array_equal(loaded.predict(other), model.labels_)
    means = field.sst.groupby(xr.DataArray(model.labels_, dims="time", name="cluster")).mean()
    xr.testing.assert_allclose(loaded.centers_on_grid()["sst"], means.astype(float), atol=1e-5)


def test_a_feature_with_one_value_stays():
    field = ocean()
    field.sst[-1, 2, 5] = 1
    model = fitted(dkmeans.open(field, **FIELD), missing="mean")
    assert model.n_features_in_ == 72 - 8


def test_a_model_that_names_features_by_position_still_finds_them():
    field = ocean().fillna(0).assign(wind=lambda self: self.sst * 3 + 1)
    model = fitted(dkmeans.open(field, variables="sst,wind", **FIELD))
    reading = dict(model._model.reading)
    old = replace(model._model, feature_names=names_of(reading.pop("cube"), by_position=True), reading=reading)
    assert old.feature_names[1] == "sst[lat=0, lon=1]"
    swapped = dkmeans.open(field, variables="wind,sst", **FIELD)
    np.testing.assert_array_equal(dkmeans.KMeans._from_model(old).predict(swapped), model.labels_)
    np.testing.assert_array_equal(centers_for(swapped, old, "--init"), np.roll(old.centers, 72, axis=1))
