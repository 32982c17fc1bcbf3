import pickle
import shutil
from types import SimpleNamespace

import numcodecs
import numpy as np
import pytest
import xarray as xr
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

import dkmeans
from dkmeans import storage
from dkmeans.errors import DataError, OptionError
from dkmeans.options.reading import ReadOptions
from dkmeans.readers.boxes import boxes
from dkmeans.readers.cubes.reader import CubeReader
from dkmeans.readers.staging import ScratchCopy
from dkmeans.readers.zarr import chunks
from dkmeans.results.generate import generate
from dkmeans.storage.scratch import ScratchFolder
from tests.readers.helpers import whole, write_labels

pytestmark = pytest.mark.filterwarnings("ignore:.*onsolidated metadata")

X = np.arange(120, dtype=np.float32).reshape(20, 6)
CUBE = xr.Dataset(
    {
        "heat": (("time", "y", "x"), np.arange(120.0).reshape(4, 5, 6) / 2, {"grid_mapping": "crs"}),
        "rain": (("x", "time", "y"), np.arange(120, dtype=np.float32).reshape(6, 4, 5), {"grid_mapping": "crs"}),
        "height": (("y", "x"), np.arange(30).reshape(5, 6)),
        "crs": ((), 0, {"crs_wkt": "some projection"}),
    },
    coords={"time": np.arange(4).astype("datetime64[D]").astype("datetime64[ns]"), "y": np.arange(5.0), "x": range(6)},
)
CUBE["heat"][0, 0, 1] = np.nan
CELLS = np.stack(
    [CUBE[name].broadcast_like(CUBE.heat).transpose(*CUBE.heat.dims) for name in ("heat", "rain", "height")], -1
)


def save_cube(path, zarr_format=3, chunks=(3, 2, 4)):
    packed = {"dtype": "i2", "scale_factor": 0.5, "_FillValue": -99, "chunks": chunks}
    CUBE.to_zarr(path, zarr_format=zarr_format, encoding={"heat": packed, "rain": {"chunks": chunks}})
    return path


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.integers(1, 5), min_size=1, max_size=4), st.data())
def test_boxes_hold_exactly_their_rows(shape, data):
    cells = np.arange(np.prod(shape)).reshape(shape)
    start = data.draw(st.integers(0, cells.size))
    stop = data.draw(st.integers(start, cells.size))
    assert [cell for box in boxes(start, stop, shape) for cell in cells[box].ravel()] == list(range(start, stop))


@pytest.mark.parametrize(
    "layout",
    [
        {"zarr_format": 2, "order": "F"},
        {"zarr_format": 2, "dtype": ">f4"},
        {"zarr_format": 2, "filters": [numcodecs.Delta("<f4")]},
        {"shards": (14, 8)},
        {"chunks": (7, 6)},
        {"chunks": (7, 6), "zarr_format": 2, "compressors": numcodecs.Zstd()},
        {"chunks": (7, 6), "zarr_format": 2, "compressors": numcodecs.Zstd(), "order": "F"},
        {"chunks": (7, 6), "serializer": zarr.codecs.BytesCodec(endian="big")},
        {"dtype": "f2", "compressors": None},
    ],
    ids=str,
)
def test_zarr_layouts(tmp_path, layout):
    array = zarr.create_array(tmp_path / "x", **{"shape": X.shape, "dtype": X.dtype, "chunks": (7, 4), **layout})
    array[:] = X
    for source in map(dkmeans.open, (array, tmp_path / "x")):
        np.testing.assert_array_equal(whole(source.data), X)
        assert source.data.edges == [0, 7, 14, 20] and not source.has_nodata and not source.warnings


def test_stores_in_memory_in_a_zip_and_on_s3(tmp_path, s3):
    zarr.create_array(tmp_path / "x.zarr", name="deep/x", data=X, chunks=(7, 6))
    zarr.create_array(storage.store(f"{s3}/x", writable=True), data=X, chunks=(7, 6))
    zips = [shutil.make_archive(tmp_path / "a", "zip", tmp_path / "x.zarr")]
    zips.append(shutil.make_archive(tmp_path / "b", "zip", tmp_path, "x.zarr"))
    storage.filesystem(s3)[0].put_file(zips[0], f"{s3}/x.zip")
    for value in (zarr.array(X), tmp_path / "x.zarr", f"{s3}/x", f"{s3}/x.zip", *zips):
        source = dkmeans.open(value)
        np.testing.assert_array_equal(whole(source.data), X)
        assert not source.warnings


def test_a_group_of_several_arrays_lists_them(tmp_path):
    for name, values in {"a": X, "w": X[:, 1]}.items():
        zarr.create_array(tmp_path, name=name, data=values)
    with pytest.raises(OptionError, match=r"a \(20, 6\), w \(20,\).*array=.a"):
        dkmeans.open(tmp_path)
    np.testing.assert_array_equal(whole(dkmeans.open(tmp_path, weights="w").weights), X[:, 1])
    np.testing.assert_array_equal(whole(dkmeans.open(tmp_path, array="w").data), X[:, 1:2])


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_packed_cube_is_decoded_and_labelled_on_its_grid(tmp_path, zarr_format):
    source = dkmeans.open(save_cube(tmp_path / "cube", zarr_format), variables="heat,rain,height")
    np.testing.assert_array_equal(whole(source.data), CELLS.reshape(-1, 3))
    assert source.has_nodata and source.locate(7, 1).startswith("rain, time=0, y=1, x=1")
    write_labels(source, tmp_path)
    for labels in (xr.open_zarr(tmp_path / "labels.zarr")["labels"], source.on_grid(np.arange(120) % 3)):
        assert labels.dtype.kind == "i" and labels.values.ravel().tolist() == [0, 1, 2] * 40
        assert all(labels[dim].variable.equals(CUBE[dim].variable) for dim in CUBE.heat.dims)
        assert labels[labels.attrs["grid_mapping"]].attrs["crs_wkt"] == "some projection"


@pytest.mark.filterwarnings("ignore:.*Zarr V3 specification")
def test_named_bands_in_a_subgroup_are_matched_by_name(tmp_path):
    scene = CUBE[["rain"]].assign_coords(x=list("rgbnst"), lat=CUBE["height"].isel(x=0, drop=True))
    scene.to_zarr(tmp_path, group="a/b")
    source = dkmeans.open(tmp_path, feature_dims="x")
    assert set(source.on_grid(np.zeros(20)).coords) == {"time", "y", "lat"}
    like = SimpleNamespace(feature_names=source.feature_names, reading=source.reading, centers=np.zeros((1, 6)))
    np.testing.assert_array_equal(whole(source.data), CUBE["rain"].values.reshape(6, 20).T)
    scene.isel(x=slice(None, None, -1)).to_zarr(tmp_path, group="a/b", mode="w")
    np.testing.assert_array_equal(whole(dkmeans.open(tmp_path, like=like).data), CUBE["rain"].values.reshape(6, 20).T)


def test_beyond_two_dimensions_nothing_is_guessed(tmp_path):
    with pytest.raises(OptionError, match=r"time \(4\), y \(5\), x \(6\).*feature_dims=.time"):
        dkmeans.open(save_cube(tmp_path), array="heat")
    source = dkmeans.open(tmp_path, variables="heat,rain,height", feature_dims="time")
    expected = np.concatenate([CELLS[..., 0], CELLS[..., 1], CELLS[:1, ..., 2]]).reshape(9, 30).T
    np.testing.assert_array_equal(whole(source.data), expected)
    assert source.feature_names[3:5] == ("heat[time=1970-01-04]", "rain[time=1970-01-01]")


@pytest.mark.parametrize("has_room", [True, False])
@pytest.mark.parametrize("chunks", [(4, 2, 2), (4, 5, 1), (2, 1, 6)])
def test_rows_keep_their_order_however_the_cube_is_chunked(tmp_path, monkeypatch, chunks, has_room):
    monkeypatch.setattr(ReadOptions, "max_read_bytes", 13 * (24 + 48))
    monkeypatch.setattr(CubeReader, "_tile_cells", 17)
    monkeypatch.setattr(ScratchFolder, "has_room", lambda self, size: has_room)
    source = dkmeans.open(save_cube(tmp_path, chunks=chunks), variables="heat,rain,height")
    np.testing.assert_array_equal(whole(source.data), CELLS.reshape(-1, 3))
    assert isinstance(source.data, ScratchCopy) if has_room else "times a pass" in source.warnings[0]


@pytest.mark.parametrize("kind", ["memory", "dask", "backend", "packed"])
def test_xarray_objects(tmp_path, kind):
    options = {"dask": {}, "backend": {"chunks": None}, "packed": {"mask_and_scale": False}}
    cube = CUBE if kind == "memory" else xr.open_zarr(save_cube(tmp_path), **options[kind])
    source = dkmeans.open(cube, variables=["heat", "rain"], weights=cube["rain"])
    np.testing.assert_array_equal(whole(source.data), CELLS.reshape(-1, 3)[:, :2])
    np.testing.assert_array_equal(whole(source.weights), CELLS[..., 1].ravel())
    assert source.has_nodata == (kind != "memory")
    series = dkmeans.open(cube["rain"], feature_dims="time")
    xr.testing.assert_equal(series.on_grid(whole(series.data)[:, 0]), CUBE["rain"].isel(time=0, drop=True))


@pytest.mark.parametrize(("fill", "nodata", "gaps"), [(0, None, []), (99, None, [99]), (0, 7, [7])])
def test_a_format_2_fill_is_nodata_unless_it_is_the_default(tmp_path, fill, nodata, gaps):
    zarr.create_array(tmp_path, data=X.astype("i2"), fill_value=fill, zarr_format=2)
    source = dkmeans.open(tmp_path, nodata=nodata)
    assert np.flatnonzero(np.isnan(whole(source.data))).tolist() == gaps and source.has_nodata == bool(gaps)


def test_a_lost_chunk_is_an_error_in_our_store_and_a_warning_in_others(tmp_path):
    generate(tmp_path / "ours", 20, 6, 2)
    zarr.create_array(tmp_path / "theirs", data=X, chunks=(7, 6))
    (tmp_path / "ours/data/c/0/0").unlink()
    (tmp_path / "theirs/c/1/0").unlink()
    with pytest.raises(DataError, match="lost 1 of its 1 chunks; the first is c/0/0"):
        dkmeans.open(tmp_path / "ours")
    source = dkmeans.open(tmp_path / "theirs")
    assert "1 of the 3 chunks" in source.warnings[0] and not source.data.read(7, 14).any()


@pytest.mark.parametrize("layout", [{}, {"compressors": None}, {"zarr_format": 2}, {"shards": (14, 6)}], ids=str)
@pytest.mark.parametrize("size", [0, 30])
def test_a_corrupt_chunk_is_named(tmp_path, layout, size):
    key = zarr.create_array(tmp_path, data=X, chunks=(7, 6), **layout).metadata.encode_chunk_key((1, 0))
    (tmp_path / key).write_bytes((tmp_path / key).read_bytes()[:size])
    with pytest.raises(DataError, match=f"The chunk {tmp_path}/{key} is corrupt"):
        dkmeans.open(tmp_path).data.read(0, 20)


@pytest.mark.parametrize("stop", [1, 200])
@pytest.mark.parametrize("shards", [None, (400, 6)])
def test_one_flipped_bit_under_a_checksum_is_caught(tmp_path, stop, shards):
    generate(tmp_path / "x", 200, 6, 2)
    if shards:
        layout = {"chunks": (100, 6), "shards": shards, "compressors": zarr.codecs.Crc32cCodec()}
        zarr.create_array(
            tmp_path / "x/data", data=np.ones((200, 6)), overwrite=True, dimension_names=["row", "feature"], **layout
        )
    stored = bytearray((tmp_path / "x/data/c/0/0").read_bytes())
    stored[100] ^= 1
    (tmp_path / "x/data/c/0/0").write_bytes(stored)
    with pytest.raises(DataError, match="c/0/0 is corrupt"):
        dkmeans.open(tmp_path / "x").data.read(0, stop)


def test_a_sound_chunk_of_the_wrong_length_is_named(tmp_path):
    zarr.create_array(tmp_path, data=X, chunks=(7, 6))
    (tmp_path / "c/1/0").write_bytes(numcodecs.Zstd().encode(X[:6]))
    with pytest.raises(DataError, match="c/1/0 is corrupt"):
        dkmeans.open(tmp_path).data.read(0, 20)


def test_a_worker_with_no_view_of_the_store_says_so(tmp_path):
    zarr.create_array(tmp_path / "x", data=X)
    parcel = pickle.dumps(dkmeans.open(tmp_path / "x").data)
    shutil.rmtree(tmp_path / "x")
    chunks._open_once.cache_clear()
    with pytest.raises(DataError, match="Every worker must see"):
        pickle.loads(parcel).read(0, 20)


@pytest.mark.parametrize("is_remote", [False, True])
def test_a_rewritten_store_is_not_mistaken_for_the_old_one(tmp_path, s3, is_remote):
    place = storage.store(f"{s3}/x" if is_remote else tmp_path, writable=True)
    old = dkmeans.open(zarr.create_array(place, data=X, chunks=(2, 6)))
    before, _ = old.fingerprint(), whole(old.data)
    new = zarr.create_array(place, data=X[:9] + 1, chunks=(3, 6), overwrite=True)
    assert old.fingerprint() != before
    np.testing.assert_array_equal(whole(dkmeans.open(new).data), X[:9] + 1)


def test_a_zip_store_that_is_open_for_writing_is_refused(tmp_path):
    with zarr.storage.ZipStore(tmp_path / "x.zip", mode="w") as store, pytest.raises(DataError, match="mode='r'"):
        dkmeans.open(zarr.create_array(store, data=X))


def test_a_huge_chunk_is_refused(tmp_path):
    zarr.create_array(tmp_path, shape=(1 << 31, 2), chunks=(1 << 31, 2), dtype="f4")
    with pytest.raises(DataError, match=r"16\.0 GiB, and the limit"):
        dkmeans.open(tmp_path)


def test_bands_are_matched_by_name_under_any_variable_name():
    scene = xr.DataArray(X.reshape(4, 10, 3), {"band": ["red", "green", "nir"]}, ("y", "x", "band"), "monday")
    fitted = dkmeans.open(scene, feature_dims="band")
    like = SimpleNamespace(feature_names=fitted.feature_names, reading=fitted.reading, centers=np.zeros((1, 3)))
    for other in (scene.rename("tuesday").isel(band=[2, 0, 1]), scene.drop_vars("band")):
        np.testing.assert_array_equal(whole(dkmeans.open(other, like=like).data), X.reshape(-1, 3))
    with pytest.raises(DataError, match=r"lacks the model's features .*nir"):
        dkmeans.open(scene.assign_coords(band=["blue", "green", "red"]), like=like)


def test_values_given_for_an_opened_cube_replace_its_own_and_go_by_their_dimensions():
    square = xr.DataArray(np.arange(9.0).reshape(3, 3), dims=("y", "x"))
    source = dkmeans.open(xr.Dataset({"a": square, "b": square * 0}), variables="a", weights="b", truth="b")
    given = dkmeans.open(source, weights=square.T, truth=square)
    assert whole(given.weights).tolist() == whole(given.truth).tolist() == list(range(9))
