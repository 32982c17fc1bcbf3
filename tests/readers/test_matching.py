"""A model finds its features in a new cube by their coordinates, or refuses."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

import dkmeans
from dkmeans.errors import DataError
from dkmeans.fit.renumbering import centers_for
from dkmeans.results.importing import import_store
from tests.readers.helpers import whole

pytestmark = pytest.mark.filterwarnings("ignore:.*onsolidated metadata", "ignore:.*Zarr V3 specification")

VALUES = np.random.default_rng(0).normal(size=(12, 5, 6))
MAPS = xr.DataArray(VALUES, {"lat": np.arange(5) * 10.1, "lon": np.arange(6) * 60.0}, ("day", "lat", "lon"), "v")
MONTHS = xr.DataArray(VALUES, {"time": pd.date_range("2020", periods=12, freq="MS")}, ("time", "y", "x"), "v")


def fitted(value, folder, **options):
    source = dkmeans.open(value, **options)
    dkmeans.KMeans(3, random_state=0).fit(source).save(folder / "model")
    return dkmeans.load(folder / "model"), whole(source.data)


def seen_by(model, value, **options):
    """The rows as the model gets them, from the value itself and from an opened input, which is matched twice."""
    rows = whole(dkmeans.open(value, like=model._model, **options).data)
    twice = dkmeans.open(dkmeans.open(value, like=model._model, **options), like=model._model)
    np.testing.assert_array_equal(whole(twice.data), rows)
    return rows


SAME_GRID = {
    "descending": lambda maps: maps.isel(lat=slice(None, None, -1)),
    "from -180": lambda maps: maps.assign_coords(lon=(maps.lon + 180) % 360 - 180).sortby("lon"),
    "float32": lambda maps: maps.assign_coords(lat=maps.lat.astype("f4")).isel(lat=[3, 1, 0, 2, 4]),
    "renamed": lambda maps: maps.rename("w").rename(lat="latitude").isel(latitude=slice(None, None, -1)),
    "wider": lambda maps: maps.reindex(lat=[-5, *maps.lat.values], fill_value=0),
    "transposed": lambda maps: maps.transpose("lon", "day", "lat"),
    "no coordinates": lambda maps: maps.drop_vars(["lat", "lon"]),
}


@pytest.mark.parametrize("change", SAME_GRID)
def test_the_same_grid_in_another_order(tmp_path, change):
    model, rows = fitted(MAPS, tmp_path, feature_dims="lat,lon")
    other = SAME_GRID[change](MAPS)
    other.to_zarr(tmp_path / "other")
    dims = [dim for dim in other.dims if dim != "day"]
    for value in (other, other.chunk(day=5), tmp_path / "other"):
        np.testing.assert_array_equal(seen_by(model, value, feature_dims=dims), rows)
    np.testing.assert_array_equal(model.predict(dkmeans.open(other, feature_dims=dims)), model.predict(rows))


@pytest.mark.parametrize("options", [{}, {"variables": "v"}])
@pytest.mark.parametrize("shift", [1, 10.1, 0.001])
def test_another_grid_is_refused(tmp_path, shift, options):
    model, _ = fitted(MAPS, tmp_path, feature_dims="lat,lon")
    with pytest.raises(DataError, match=r"'lat' of X lacks the model's features at 0\.0"):
        seen_by(model, MAPS.assign_coords(lat=MAPS.lat + shift), **options)


def test_close_steps_of_large_coordinates_are_told_apart(tmp_path):
    maps = MAPS.assign_coords(lat=5e6 + np.arange(5) / 2)
    model, _ = fitted(maps, tmp_path, feature_dims="lat,lon")
    with pytest.raises(DataError, match="lacks the model's features"):
        seen_by(model, maps.assign_coords(lat=maps.lat + 0.5))


@pytest.mark.parametrize(
    ("then", "now"),
    [
        (MONTHS.time.values, pd.date_range("2021", periods=12, freq="MS")),
        (MONTHS.time.values, pd.date_range("2020-03", periods=12, freq="MS")),
        (np.arange(2000, 2012), np.arange(2001, 2013)),
        (pd.to_timedelta(np.arange(12), "h"), pd.to_timedelta(np.arange(12) + 6, "h")),
    ],
)
def test_other_times_are_matched_from_the_earliest_on(tmp_path, then, now):
    MONTHS.assign_coords(time=then).to_zarr(tmp_path / "then")
    model, rows = fitted(tmp_path / "then", tmp_path, feature_dims="time")
    for step in (1, -1):
        later = MONTHS.assign_coords(time=now).isel(time=slice(None, None, step))
        later.to_zarr(tmp_path / "now", mode="w")
        for value in (later, tmp_path / "now"):
            np.testing.assert_array_equal(seen_by(model, value), rows)


def test_more_times_give_the_models_own_or_a_refusal(tmp_path):
    model, rows = fitted(MONTHS[4:8], tmp_path, feature_dims="time")
    np.testing.assert_array_equal(seen_by(model, MONTHS), rows)
    with pytest.raises(DataError, match="has 7 steps, but the model's has 4"):
        seen_by(model, MONTHS[5:])


@pytest.mark.parametrize("bands", [[490, 560, 665, 705, 842], list("bgren")])
def test_the_columns_of_a_matrix_go_by_their_coordinate(tmp_path, bands):
    matrix = xr.DataArray(VALUES[..., 0], {"band": bands}, ("sample", "band"))
    model, rows = fitted(matrix, tmp_path)
    np.testing.assert_array_equal(seen_by(model, matrix[:, ::-1].T), rows)
    np.testing.assert_array_equal(seen_by(model, rows), rows)


@pytest.mark.parametrize("labels", [["red", "green", "blue"], [2019, 2020, 2021], [0, 1, 2]])
def test_labelled_columns_are_matched_between_frames_and_matrices(tmp_path, labels):
    frame = pd.DataFrame(np.random.default_rng(0).random((30, 3)), columns=labels)
    for first, then in product([pd.DataFrame, xr.DataArray], repeat=2):
        model, rows = fitted(first(frame), tmp_path)
        np.testing.assert_array_equal(seen_by(model, then(frame.iloc[:, [2, 0, 1]])), rows)


def test_other_numeric_labels_of_a_frame_go_by_position(tmp_path):
    frame = pd.DataFrame(np.random.default_rng(0).random((30, 3)), columns=[2019, 2020, 2021])
    model, rows = fitted(frame, tmp_path)
    np.testing.assert_array_equal(seen_by(model, frame.set_axis([2020, 2021, 2022], axis=1)), rows)


def test_stacked_dimensions_go_by_their_coordinates(tmp_path):
    model, rows = fitted(MAPS.stack(cell=("lat", "lon")), tmp_path)
    np.testing.assert_array_equal(seen_by(model, MAPS[:, ::-1].stack(cell=("lat", "lon"))), rows)


def test_variables_go_by_name_and_keep_their_own_dimensions(tmp_path):
    cube = xr.Dataset({"a": MAPS, "b": MAPS.isel(lon=0, drop=True), "c": MAPS.sum(["lat", "lon"])})
    model, rows = fitted(cube, tmp_path, variables="a,b,c", feature_dims="lat,lon")
    other = dkmeans.open(cube.isel(lat=[4, 2, 3, 0, 1]), variables="c,b,a", feature_dims="lon,lat")
    np.testing.assert_array_equal(seen_by(model, other), rows)


def test_an_imported_cube_keeps_the_coordinates_of_its_features(tmp_path):
    model, rows = fitted(MAPS, tmp_path, feature_dims="lat,lon")
    MAPS[:, ::-1].to_zarr(tmp_path / "turned")
    import_store(tmp_path / "turned", tmp_path / "imported", feature_dims="lat,lon")
    np.testing.assert_array_equal(seen_by(model, tmp_path / "imported"), rows)


def test_stored_integers_are_not_taken_for_scaled_values(tmp_path):
    stored = (VALUES[..., 0] * 100).astype("i2")
    packed = zarr.create_array(tmp_path / "packed", data=stored, attributes={"scale_factor": 0.01})
    finer = zarr.create_array(tmp_path / "finer", data=stored * 2, attributes={"scale_factor": 0.005})
    bare = zarr.create_array(tmp_path / "bare", data=stored)
    model, rows = fitted(packed, tmp_path)
    for value in (finer, rows):
        np.testing.assert_allclose(seen_by(model, value), rows)
    for model, value in [(model, stored), (model, bare), (fitted(bare, tmp_path)[0], packed)]:  # noqa: B020
        with pytest.raises(DataError, match=r"scale_factor 0\.01"):
            model.predict(value)


def test_other_units_are_warned_of(tmp_path):
    model, _ = fitted(MAPS.assign_attrs(units="K"), tmp_path, feature_dims="lat,lon")
    assert (
        "'degC', but the model was fitted in 'K'"
        in dkmeans.open(MAPS.assign_attrs(units="degC"), like=model._model).warnings[0]
    )


def test_weights_for_an_opened_cube_go_by_their_coordinates():
    source, weights = dkmeans.open(MAPS, feature_dims="day"), abs(MAPS[0])
    assert whole(dkmeans.open(source, weights=weights[::-1].T).weights).tolist() == weights.values.ravel().tolist()
    with pytest.raises(DataError, match="differ in their coordinate 'lat'"):
        dkmeans.open(source, weights=weights.assign_coords(lat=weights.lat + 1))


def test_an_earlier_models_centres_follow_the_coordinates(tmp_path):
    model, _ = fitted(MAPS, tmp_path, feature_dims="lat,lon")
    order = [4, 2, 3, 0, 1]
    centres = centers_for(dkmeans.open(MAPS[:, order], feature_dims="lat,lon"), model._model, "--previous")
    np.testing.assert_array_equal(centres.reshape(3, 5, 6), model.cluster_centers_.reshape(3, 5, 6)[:, order])


def test_a_dimension_with_no_coordinate_of_its_own_goes_by_another_along_it(tmp_path):
    scene = xr.DataArray(VALUES, {"wavelength": ("band", np.arange(6) * 50 + 400)}, ("y", "x", "band"), "v")
    model, rows = fitted(scene, tmp_path, feature_dims="band")
    scene[..., ::-1].to_zarr(tmp_path / "turned")
    for value in (scene[..., ::-1], tmp_path / "turned", scene.assign_coords(band=range(6))):
        np.testing.assert_array_equal(seen_by(model, value), rows)
