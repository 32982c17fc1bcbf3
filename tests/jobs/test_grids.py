"""What the commands hand back for a raster, a climate file and a picture."""

import json

import h5py
import numpy as np
import pytest
import rasterio
import xarray as xr
import zarr
from click.testing import CliRunner
from PIL import Image
from rasterio.control import GroundControlPoint

from dkmeans import storage
from dkmeans.cli.commands import dkmeans
from tests.grids import PLACE, TILES, ocean, scene, write_raster
from tests.memory import assert_within_cap


def run(*words):
    CliRunner().invoke(dkmeans, list(map(str, words)), catch_exceptions=False, standalone_mode=False)


def stored(result, name="labels.zarr/labels"):
    return zarr.open_array(f"{result}/{name}", mode="r")[:]


@pytest.mark.parametrize(("k", "dtype", "nodata"), [(3, "uint8", 255), (256, "uint16", 65535)])
def test_a_raster_comes_back_in_its_place(tmp_path, k, dtype, nodata):
    bands = scene(300, 30)
    bands[:, :4] = 0
    path = write_raster(tmp_path / "a.tif", bands, nodata=0, **TILES)
    run("fit", path, "-k", k, "-o", tmp_path / "fit", "--no-report", "--init", "random", "--max-iter", 3)
    run("predict", tmp_path / "fit", path, "-o", tmp_path / "again")
    labels = stored(tmp_path / "fit")
    for result in "fit", "again":
        with rasterio.open(tmp_path / result / "labels.tif") as file:
            assert (file.crs, file.transform, file.nodata, file.dtypes) == (*PLACE.values(), nodata, (dtype,))
            assert file.profile["tiled"] and file.compression and file.colormap(1)[0] == (0x3B, 0x76, 0xD9, 255)
            np.testing.assert_array_equal(file.read(1), np.where(labels < 0, nodata, labels))
    assert (labels[:4] == -1).all()


def test_control_points_go_to_a_store_and_a_later_result_removes_the_map(tmp_path, s3):
    points = [GroundControlPoint(row, column, 10 + column, 50 - row) for row, column in [(0, 0), (0, 9), (9, 0)]]
    run("fit", write_raster(tmp_path / "a.tif", scene(), transform=None, gcps=points), "-k", 3, "-o", f"{s3}/r")
    with storage.open_file(f"{s3}/r/labels.tif") as remote, rasterio.open(remote) as file:
        assert [point.x for point in file.gcps[0]] == [10, 19, 10] and file.gcps[1] == PLACE["crs"]
    np.save(tmp_path / "a.npy", np.eye(3))
    run("fit", tmp_path / "a.npy", "-k", 2, "-o", f"{s3}/r", "--overwrite", "--no-report")
    assert not storage.exists(f"{s3}/r/labels.tif")


def test_regimes_come_back_with_their_dates_and_as_maps(tmp_path):
    ocean().to_netcdf(path := tmp_path / "a.nc")
    reading = "--feature-dims", "lat,lon", "--feature-weights", "cos(lat)"
    run("sweep", path, "-k", "2:4", *reading, "-o", result := tmp_path / "r")
    labels, centres = xr.load_dataset(result / "labels.nc")["labels"], xr.load_dataset(result / "centers.nc")["sst"]
    means = ocean().sst.groupby(labels.astype(int).rename("cluster")).mean()
    xr.testing.assert_allclose(centres, means.astype(float), atol=1e-5)
    assert (
        centres.shape == (3, 9, 8) and centres.attrs["units"] == "K" and centres.lat.attrs["units"] == "degrees_north"
    )
    page = (result / "report.html").read_text("utf-8")
    assert page.count('alt="The centre of cluster') == 3 and "lat from 80°N to 20°N" in page and "2020-03-30" in page
    assert "9 of 72 features" in json.loads((result / "summary.json").read_text("utf-8"))["notes"][-1]

    run("fit", path, "-k", 3, *reading, "--previous", result, "--init", result, "-o", tmp_path / "next", "--no-report")
    run("predict", result, path, "-o", tmp_path / "again")
    for later in "next", "again":
        xr.testing.assert_equal(xr.load_dataset(tmp_path / later / "labels.nc")["labels"], labels)


def test_regions_keep_their_coordinates_and_bounds(tmp_path):
    field = ocean(12).assign_coords(crs=((), 0, {"grid_mapping_name": "latitude_longitude"}))
    field = field.assign(lat_bounds=field.lat + xr.DataArray([-3.75, 3.75], dims="side"))
    field.lat.attrs["bounds"], field.sst.attrs["grid_mapping"] = "lat_bounds", "crs"
    field.to_netcdf(tmp_path / "a.nc", format="NETCDF3_CLASSIC")
    run("fit", tmp_path / "a.nc", "-k", 3, "--feature-dims", "time", "--weights", "cos(lat)", "-o", tmp_path / "r")
    found = xr.load_dataset(tmp_path / "r/labels.nc")
    xr.testing.assert_equal(found.labels.isnull(), field.sst.isnull().all("time"))
    xr.testing.assert_equal(found.lat_bounds, field.lat_bounds)
    assert found.labels.attrs["grid_mapping"] == "crs"


def test_a_matrix_in_hdf5_comes_back_as_a_column(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["train"] = np.random.default_rng(0).normal(size=(50, 4))
    run("fit", tmp_path / "a.h5", "-k", 3, "-o", tmp_path / "r", "--no-report")
    with h5py.File(tmp_path / "r/labels.nc") as file:
        np.testing.assert_array_equal(file["labels"], stored(tmp_path / "r"))


def test_coordinates_that_netcdf_cannot_hold_as_they_are(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["light"], file["x"] = scene()[0].T, np.arange(70, dtype="f2")
        file["x"].make_scale()
        file["x"].attrs.update({"matrix": np.eye(2), "half": np.float16(1), "a/b": "c", "empty": h5py.Empty("f")})
        file["light"].dims[0].attach_scale(file["x"])
        file["light"].dims[1].label = "band"
    run("fit", tmp_path / "a.h5", "-k", 3, "-o", tmp_path / "r", "--no-report")
    assert xr.load_dataset(tmp_path / "r/labels.nc").x.values.tolist() == [*range(70)]


@pytest.mark.parametrize("k", [3, 255, 256])
def test_a_picture_is_painted_in_its_centres_colours(tmp_path, k):
    photo = np.dstack([*scene(dtype="uint8"), np.full((50, 70), 255, np.uint8)])
    photo[:2, :, 3] = 0
    Image.fromarray(photo).save(tmp_path / "a.png")
    run("fit", tmp_path / "a.png", "-k", k, "--init", "random", "-o", tmp_path / "r", "--no-report")
    labels, centres = stored(tmp_path / "r"), stored(tmp_path / "r", "model.zarr/centers")
    with Image.open(tmp_path / "r/labels.png") as image:
        painted = np.asarray(image.convert("RGBA"))
    np.testing.assert_array_equal(painted[2:, :, :3], np.rint(centres)[labels[2:]])
    np.testing.assert_array_equal(painted[..., 3], photo[..., 3])


def test_a_raster_larger_than_the_budget(tmp_path):
    bands = np.broadcast_to(scene(1, 4096, "float32")[[0, 1, 2] * 4], (12, 3072, 4096))  # 600 MB.
    path = write_raster(tmp_path / "a.tif", bands, tiled=True, compress="zstd", zstd_level=1)
    done = assert_within_cap(tmp_path, 600, "fit", path, "-k", "3", "-o", "r", "--no-report", may_refuse=False)
    with rasterio.open(done.folder / "r/labels.tif") as file:
        assert sorted(np.bincount(file.read(1).ravel())) == [3072 * 1365, 3072 * 1365, 3072 * 1366]


def test_a_folder_of_years_larger_than_the_budget(tmp_path):
    (tmp_path / "years").mkdir()
    fields = np.random.default_rng(0).integers(0, 9, (3, 100, 200), np.int16)[np.arange(2400) % 3]
    for year in range(4):  # 770 MB as float32.
        hours = ("time", np.arange(2400), {"units": f"hours since {2000 + year}-01-01"})
        packed = (("time", "y", "x"), fields, {"scale_factor": np.float32(1 + year / 100)})
        xr.Dataset({"v": packed}, {"time": hours}).to_netcdf(tmp_path / f"years/{year}.nc")
    words = "fit", tmp_path / "years", "--feature-dims", "y,x", "-k", "3", "-o", "r", "--no-report"
    done = assert_within_cap(tmp_path, 700, *words, may_refuse=False)
    labels = xr.load_dataset(done.folder / "r/labels.nc")["labels"]
    assert (labels.values.reshape(-1, 3) == labels.values[:3]).all() and len(set(labels.values[:3])) == 3
    assert labels.time.dt.year.values[::2400].tolist() == [2000, 2001, 2002, 2003]


def test_control_points_need_no_crs(tmp_path):
    points = [GroundControlPoint(row, column, 10 + column, 50 - row) for row, column in [(0, 0), (0, 9), (9, 0)]]
    path = write_raster(tmp_path / "a.tif", scene(), transform=None, gcps=points, crs=rasterio.CRS())
    run("fit", path, "-k", 3, "-o", tmp_path / "r", "--no-report")
    with rasterio.open(tmp_path / "r/labels.tif") as file:
        assert [point.x for point in file.gcps[0]] == [10, 19, 10]


def test_a_projected_map_has_north_up(tmp_path):
    dataset = ocean().rename(lat="y", lon="x")
    dataset["y"].attrs["units"] = "km"
    dataset.to_netcdf(tmp_path / "a.nc")
    run("fit", tmp_path / "a.nc", "--feature-dims", "y,x", "-k", 3, "-o", tmp_path / "r")
    assert "y from 80 km to 20 km" in (tmp_path / "r/report.html").read_text()


def test_a_large_picture_keeps_to_the_budget(tmp_path):
    Image.fromarray(np.dstack([*scene(1, 5000, "uint8"), np.arange(5000)[None] > 9]).repeat(4000, 0)).save(
        tmp_path / "a.png", compress_level=1
    )
    assert_within_cap(tmp_path, 550, "fit", tmp_path / "a.png", "-k", "3", "-o", "r", "--no-report")
