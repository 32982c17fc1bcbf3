import h5py
import hdf5plugin
import netCDF4
import numpy as np
import pytest
import xarray as xr
from distributed import Client

import dkmeans
from dkmeans import storage
from dkmeans.errors import DataError
from tests.grids import ocean
from tests.readers.helpers import whole

FIELD = {"feature_dims": "lat,lon"}


@pytest.mark.parametrize("format", ["NETCDF4", "NETCDF4_CLASSIC", "NETCDF3_CLASSIC", "NETCDF3_64BIT_DATA"])
@pytest.mark.parametrize("reading", [FIELD, {"feature_dims": "time"}])
def test_a_file_gives_the_rows_that_xarray_does(tmp_path, format, reading):
    packed = {"dtype": "int16", "scale_factor": 0.01, "add_offset": 1.0, "_FillValue": -9999}
    packed |= {"zlib": True, "chunksizes": (7, 4, 4)} if "4" in format[:7] else {}
    ocean().to_netcdf(
        tmp_path / "a.nc", format=format, engine="netcdf4", encoding={"sst": packed}, unlimited_dims="time"
    )
    ours = dkmeans.open(tmp_path / "a.nc", **reading)
    theirs = dkmeans.open(xr.load_dataset(tmp_path / "a.nc"), **reading)
    np.testing.assert_array_equal(whole(ours.data), whole(theirs.data))
    assert ours.feature_names[1] == ("sst[20°N, 30°W]" if reading is FIELD else "sst[time=2020-01-02]")
    xr.testing.assert_equal(ours.on_grid(np.arange(ours.rows)), theirs.on_grid(np.arange(ours.rows)))


def test_groups_names_of_bands_and_values_that_were_never_written(tmp_path):
    with netCDF4.Dataset(tmp_path / "a.nc", "w") as file:
        file.createDimension("site", 3)
        group = file.createGroup("day")
        group.createDimension("band", 2)
        group.createVariable("band", str, ("band",))[:] = np.array(["red", "près"], object)
        group.createVariable("light", "f4", ("site", "band"))[:2] = [[1, 2], [3, 4]]
    source = dkmeans.open(tmp_path / "a.nc", variables="day/light", feature_dims="band")
    assert source.feature_names == ("day/light[band=red]", "day/light[band=près]")
    np.testing.assert_array_equal(whole(source.data), [[1, 2], [3, 4], [np.nan, np.nan]])


@pytest.mark.parametrize("storing", [{}, {"chunks": (16, 3), **hdf5plugin.Zstd()}])
def test_plain_hdf5(tmp_path, storing):
    rows = np.random.default_rng(0).normal(size=(100, 5)).astype(">f2")
    with h5py.File(tmp_path / "a.mat", "w", userblock_size=512) as file:
        file.create_dataset("set/train", data=rows, **storing)
        file["set/weights"], file["title"], file["count"] = np.arange(100), "vectors", 100
    source = dkmeans.open(tmp_path / "a.mat", weights="set/weights")
    np.testing.assert_array_equal(whole(source.data), rows)
    np.testing.assert_array_equal(whole(source.weights), np.arange(100))


def test_a_url_and_a_cluster_give_the_same_model(tmp_path, s3, cluster_address):
    def centres(source):
        return dkmeans.KMeans(3, random_state=0).fit(dkmeans.open(source, **FIELD)).cluster_centers_

    filesystem, key = storage.filesystem(f"{s3}/a.nc")
    for name, format in ("a.nc", "NETCDF4"), ("old.nc", "NETCDF3_CLASSIC"):
        ocean().to_netcdf(tmp_path / name, format=format)
        filesystem.put_file(str(tmp_path / name), key.replace("a.nc", name))
    expected = centres(ocean())
    np.testing.assert_array_equal(centres(f"{s3}/a.nc"), expected)
    with pytest.raises(DataError, match="only from a disk"):
        centres(f"{s3}/old.nc")
    with Client(cluster_address):
        for name in "a.nc", "old.nc":
            np.testing.assert_array_equal(centres(tmp_path / name), expected)


@pytest.mark.parametrize("format", ["NETCDF4", "NETCDF3_CLASSIC"])
def test_a_file_that_is_cut_short_is_refused(tmp_path, format):
    ocean().to_netcdf(path := tmp_path / "a.nc", format=format)
    path.write_bytes(path.read_bytes()[:-2000])
    with pytest.raises(DataError, match=r"cut short|truncated"):
        dkmeans.open(path, **FIELD)
