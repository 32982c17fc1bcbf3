import h5py
import hdf5plugin
import netCDF4
import numpy as np
import pytest
import xarray as xr
from distributed import Client

import dkmeans
from dkmeans import storage
from dkmeans.errors import DataError, OptionError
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


@pytest.mark.parametrize("format", ["NETCDF4", "NETCDF3_CLASSIC", "NETCDF3_64BIT", "NETCDF3_64BIT_DATA"])
@pytest.mark.parametrize("unlimited", [[], ["time"]])
def test_a_file_that_is_cut_short_by_one_byte_is_refused(tmp_path, format, unlimited):
    dataset = ocean().assign_attrs(title="odd", levels=np.int16([1, 2, 3]))
    dataset.to_netcdf(path := tmp_path / "a.nc", format=format, engine="netcdf4", unlimited_dims=unlimited)
    assert dkmeans.open(path, **FIELD).rows == 90
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(DataError, match=r"cut short|truncated"):
        dkmeans.open(path, **FIELD)


@pytest.mark.parametrize("variables", [1, 2])
def test_records_of_an_odd_size_are_whole(tmp_path, variables):
    rows = np.arange(15, dtype="i2").reshape(5, 3)
    dataset = xr.Dataset(dict.fromkeys("ab"[:variables], (("time", "band"), rows)))
    dataset.to_netcdf(path := tmp_path / "a.nc", format="NETCDF3_CLASSIC", unlimited_dims="time")
    np.testing.assert_array_equal(whole(dkmeans.open(path, array="a").data), rows)


@pytest.mark.parametrize("format", ["NETCDF3_CLASSIC", "NETCDF4_CLASSIC"])
def test_text_that_is_stored_as_characters_names_bands_and_rows(tmp_path, format):
    coordinates = {"site": ["Oslo", "Århus", "Bø"], "band": ["red", "près"]}
    dataset = xr.Dataset({"v": (("site", "band"), [[0.0, 9], [9, 0], [1, 8]])}, coordinates)
    dataset.to_netcdf(tmp_path / "a.nc", format=format)
    dataset.isel(band=[1, 0]).to_netcdf(tmp_path / "turned.nc", format=format)
    source = dkmeans.open(tmp_path / "a.nc", variables="v", feature_dims="band")
    model = dkmeans.KMeans(2, random_state=0).fit(source)
    assert source.on_grid(model.labels_).site.values.tolist() == coordinates["site"]
    np.testing.assert_array_equal(model.predict(tmp_path / "turned.nc"), model.labels_)


def test_coordinates_of_a_parent_group_and_integers_that_were_never_written(tmp_path):
    with netCDF4.Dataset(tmp_path / "a.nc", "w") as file:
        for dim in "lat", "lon":
            file.createDimension(dim, 2)
            file.createVariable(dim, "f4", (dim,))[:] = [10, 20]
        file.createGroup("day").createVariable("t", "i2", ("lat", "lon"))[0] = [1, 2]
    source = dkmeans.open(tmp_path / "a.nc", variables="day/t", feature_dims="lon")
    assert source.feature_names[0] == "day/t[10°E]" and source.grid.coordinates().lat.values.tolist() == [10, 20]
    np.testing.assert_array_equal(whole(source.data), [[1, 2], [np.nan, np.nan]])


def test_a_fill_value_of_hdf5_is_nodata_if_it_is_a_usual_marker(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", (2, 2), "f4", fillvalue=-9999)[0] = [0, 1]
    np.testing.assert_array_equal(whole(dkmeans.open(tmp_path / "a.h5").data), [[0, 1], [np.nan, np.nan]])


@pytest.mark.parametrize("array", ["external", "virtual", "link"])
def test_values_in_other_files_are_not_read(tmp_path, array):
    with h5py.File(other := str(tmp_path / "other.h5"), "w") as file:
        file["x"] = np.ones((4, 3))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("external", (4, 3), "u1", external=[(other, 0, 12)])
        layout = h5py.VirtualLayout((4, 3), "f8")
        layout[:] = h5py.VirtualSource(other, "x", (4, 3))
        file.create_virtual_dataset("virtual", layout)
        file["link"] = h5py.ExternalLink(other, "x")
    with pytest.raises((DataError, OptionError), match=r"in other files|has no array 'link'"):
        whole(dkmeans.open(tmp_path / "a.h5", array=array).data)


@pytest.mark.parametrize("reading", [FIELD, {"feature_dims": "time"}])
@pytest.mark.parametrize("scales", [(0.01, 0.01, 0.01), (0.01, 0.02, 0.005)])
def test_a_folder_is_joined_in_the_order_of_time(tmp_path, reading, scales):
    for name, month, scale in zip(["jan", "feb", "mar"], ["2020-01", "2020-02", "2020-03"], scales, strict=True):
        packed = {"dtype": "int16", "scale_factor": scale, "_FillValue": -9999}
        ocean().sel(time=month).to_netcdf(tmp_path / f"{name}.nc", encoding={"sst": packed})
    months = [xr.load_dataset(tmp_path / f"{name}.nc") for name in ("jan", "feb", "mar")]
    ours, theirs = dkmeans.open(tmp_path, **reading), dkmeans.open(xr.concat(months, "time"), **reading)
    np.testing.assert_array_equal(whole(ours.data), whole(theirs.data))
    assert ours.feature_names == theirs.feature_names and ours.has_nodata
    xr.testing.assert_equal(ours.on_grid(np.arange(ours.rows)), theirs.on_grid(np.arange(ours.rows)))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda later: later.assign_coords(lon=later.lon + 5), "differ in 'lon'"),
        (lambda later: later.assign(sst=later.sst.assign_attrs(units="degC")), "dimensions and units"),
        (lambda later: later.rename(sst="wind"), "has no 'sst'"),
        (lambda _: ocean(), "overlap in 'time'"),
    ],
)
def test_files_that_do_not_follow_on_are_refused(tmp_path, spoil, message):
    ocean().isel(time=slice(40)).to_netcdf(tmp_path / "a.nc")
    spoil(ocean().isel(time=slice(40, None))).to_netcdf(tmp_path / "b.nc")
    with pytest.raises(DataError, match=message):
        dkmeans.open(tmp_path, **FIELD)
