import http.server
import importlib.util
import threading

import numpy as np
import pytest
import rasterio
from distributed import Client
from rasterio.enums import ColorInterp

import dkmeans
from dkmeans import storage
from dkmeans.errors import DataError, OptionError, RetryableError
from dkmeans.readers.grids import rasters
from dkmeans.results.importing import import_store
from tests.grids import TILES, pixels, scene, write_raster
from tests.readers.helpers import whole

BANDS = scene()
NAMES = {"descriptions": ("red", "green", "nir")}


@pytest.mark.parametrize(
    "layout",
    [
        {},
        {"compress": "lzw", "predictor": 2, "blockysize": 50},
        {**TILES, "compress": "zstd", "interleave": "band"},
        {**TILES, "compress": "deflate", "bigtiff": "yes", "endianness": "big"},
    ],
)
def test_every_layout_gives_the_same_pixels(tmp_path, layout, monkeypatch):
    monkeypatch.setattr(rasters, "_CACHED_BYTES", 4000)
    source = dkmeans.open(write_raster(tmp_path / "scene", BANDS, **layout))
    np.testing.assert_array_equal(whole(source.data), pixels(BANDS))
    assert source.feature_names == ("band_1", "band_2", "band_3") and source.data.dtype == np.uint16
    on_grid = source.on_grid(np.arange(source.rows))
    assert on_grid.sel(x=500_015, y=5_799_995) == 1 and "32633" in on_grid["spatial_ref"].attrs["crs_wkt"]


def test_nodata_and_each_bands_own_scale(tmp_path):
    bands = BANDS.copy()
    bands[1, 0, :3] = 0
    packing = {"scales": (0.5, 0.5, 2), "offsets": (0, 0, -7)}
    source = dkmeans.open(write_raster(tmp_path / "a.tif", bands, NAMES | packing, nodata=0, **TILES))
    expected = np.where(pixels(bands) == 0, np.nan, pixels(bands) * np.array([0.5, 0.5, 2]) + [0, 0, -7])
    np.testing.assert_array_equal(whole(source.data), expected)
    assert source.has_nodata and source.feature_names == ("red", "green", "nir")


@pytest.mark.parametrize("kind", ["mask", "alpha"])
def test_masked_pixels_are_skipped(tmp_path, kind):
    bands, mask = scene(dtype="uint8"), np.full(BANDS.shape[1:], 255, np.uint8)
    mask[3:20, 5:9] = 0
    if kind == "mask":
        write_raster(tmp_path / "a.tif", bands, mask=mask, **TILES)
    else:
        colours = {"colorinterp": [ColorInterp.red, ColorInterp.green, ColorInterp.blue, ColorInterp.alpha]}
        write_raster(tmp_path / "a.tif", np.concatenate([bands, mask[None]]), colours, photometric="rgb", alpha="yes")
    source = dkmeans.open(tmp_path / "a.tif")
    np.testing.assert_array_equal(whole(source.data), np.where(mask.reshape(-1, 1), pixels(bands), np.nan))
    np.testing.assert_array_equal(dkmeans.KMeans(3).fit(source).labels_ < 0, mask.ravel() == 0)


def test_bands_can_be_chosen_and_given_roles(tmp_path):
    path = write_raster(tmp_path / "a.tif", BANDS, NAMES)
    np.testing.assert_array_equal(whole(dkmeans.open(path, variables="nir,1").data), pixels(BANDS[[2, 0]]))
    weighted = dkmeans.open(path, weights="green")
    assert weighted.feature_names == ("red", "nir")
    np.testing.assert_array_equal(whole(weighted.weights), BANDS[1].ravel())


def test_a_model_finds_its_bands_by_name_and_refuses_another_number_of_unnamed_ones(tmp_path):
    model = dkmeans.KMeans(3, random_state=0).fit(write_raster(tmp_path / "a.tif", BANDS, NAMES))
    turned = write_raster(tmp_path / "b.tif", BANDS[::-1], {"descriptions": ("nir", "green", "red")})
    np.testing.assert_array_equal(model.predict(turned), model.labels_)
    plain, more = write_raster(tmp_path / "c.tif", BANDS), write_raster(tmp_path / "d.tif", BANDS[[0, 0, 1, 2]])
    for fitted, other in (model, plain), (dkmeans.KMeans(3).fit(plain), more):
        with pytest.raises(DataError, match="say which stand for them"):
            fitted.predict(other)
    np.testing.assert_array_equal(
        model.predict(dkmeans.open(more, variables="2,3,4", like=model._model)), model.labels_
    )


def test_an_import_a_url_and_a_cluster_give_the_same_model(tmp_path, s3, cluster_address):
    path = write_raster(tmp_path / "a.tif", BANDS, compress="deflate", **TILES)
    expected = dkmeans.KMeans(3, random_state=0).fit(pixels(BANDS)).cluster_centers_
    filesystem, key = storage.filesystem(f"{s3}/a.tif")
    filesystem.put_file(str(path), key)
    for source in f"{s3}/a.tif", import_store(path, tmp_path / "a.zarr"):
        np.testing.assert_array_equal(dkmeans.KMeans(3, random_state=0).fit(source).cluster_centers_, expected)
    with Client(cluster_address):
        np.testing.assert_array_equal(dkmeans.KMeans(3, random_state=0).fit(path).cluster_centers_, expected)


def test_a_failing_store_is_not_taken_for_a_damaged_file(tmp_path, monkeypatch):
    filesystem, key = storage.filesystem(url := f"memory://{tmp_path.name}/a.tif")
    filesystem.put_file(str(write_raster(tmp_path / "a.tif", BANDS)), key)
    source = dkmeans.open(url)

    def fail(*_, **__):
        raise ConnectionResetError

    monkeypatch.setattr(storage, "open_file", fail)
    monkeypatch.setattr(storage.faults, "PAUSES", ())
    with pytest.raises(RetryableError):
        source.data.read(0, 1)


@pytest.mark.parametrize("kept", [6, 5000])
def test_a_file_that_is_cut_short_is_refused(tmp_path, kept):
    path = write_raster(tmp_path / "a.tif", BANDS, compress="deflate", **TILES)
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(DataError, match=r"a\.tif cannot be read"):
        dkmeans.KMeans(3).fit(path)


def test_rasters_are_no_parts_of_a_table(tmp_path):
    for name in "ab":
        write_raster(tmp_path / f"{name}.tif", BANDS)
    (tmp_path / "table.csv").write_text("a,b\n1.5,2\n0.5,7\n")
    assert dkmeans.open(tmp_path).feature_names == ("a", "b")


def test_without_the_extra_the_message_says_how_to_get_it(tmp_path, monkeypatch):
    path = write_raster(tmp_path / "a.tif", BANDS)
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(OptionError, match=r"pip install '\.\[geo\]'"):
        dkmeans.open(path)


def test_a_fourth_band_of_bytes_is_no_alpha_just_because_gdal_calls_it_so(tmp_path):
    bands = scene(dtype="uint8")[[0, 1, 2, 0]]
    bands[3, :5] = 0
    with rasterio.open(write_raster(tmp_path / "a.tif", bands)) as file:
        assert file.colorinterp[3] == ColorInterp.alpha
    np.testing.assert_array_equal(whole(dkmeans.open(tmp_path / "a.tif").data), pixels(bands))


def test_a_named_weight_of_nan_is_refused(tmp_path):
    with pytest.raises(OptionError, match="'band_1' is nan"):
        dkmeans.open(write_raster(tmp_path / "a.tif", BANDS), feature_weights="band_1=nan")


def test_a_folder_of_rasters_is_one_image(tmp_path):
    write_raster(tmp_path / "B2.tif", BANDS[:1], nodata=BANDS[0, 0, 0], tfw="yes", **TILES)
    write_raster(tmp_path / "B10.tif", BANDS[1:].astype("f4"))
    source = dkmeans.open(tmp_path)
    assert source.feature_names == ("B2", "B10_band_1", "B10_band_2") and not source.warnings
    expected = pixels(BANDS).astype(float)
    expected[expected[:, 0] == BANDS[0, 0, 0], 0] = np.nan
    np.testing.assert_array_equal(whole(source.data), expected)
    write_raster(tmp_path / "next.tif", BANDS, transform=rasterio.Affine(10, 0, 500_700, 0, -10, 5_800_000))
    with pytest.raises(DataError, match="differ in their size or place"):
        dkmeans.open(tmp_path)


def test_side_files_count_on_a_disk_and_in_a_store(tmp_path, s3):
    mask = np.full(BANDS.shape[1:], 255, np.uint8)
    mask[3:20, 5:9] = 0
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False):
        write_raster(tmp_path / "a.tif", BANDS, NAMES, mask, profile="baseline", tfw="yes")
    filesystem, key = storage.filesystem(f"{s3}/a.tif")
    for name in "a.tif", "a.tif.msk", "a.tif.aux.xml", "a.tfw":
        filesystem.put_file(str(tmp_path / name), key.replace("a.tif", name))
    for location in tmp_path / "a.tif", f"{s3}/a.tif":
        source = dkmeans.open(location)
        assert source.feature_names == NAMES["descriptions"] and source.grid.coordinates().x[0] == 500_005
        np.testing.assert_array_equal(whole(source.data), np.where(mask.reshape(-1, 1), pixels(BANDS), np.nan))


@pytest.mark.parametrize("name", ["a.tif", "a.tif.msk", "a.tif.ovr"])
def test_a_file_cannot_send_gdal_to_a_host(tmp_path, name):
    requests = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def log_message(self, *words):
            requests.append(words)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        write_raster(tmp_path / "a.tif", BANDS)
        (tmp_path / name).write_text(
            '<VRTDataset rasterXSize="70" rasterYSize="50" subClass="VRTWarpedDataset"><GDALWarpOptions>'
            f"<SourceDataset>/vsicurl/http://127.0.0.1:{server.server_port}/b.tif</SourceDataset>"
            "</GDALWarpOptions></VRTDataset>"
        )
        try:
            if name.endswith(".ovr"):
                np.testing.assert_array_equal(whole(dkmeans.open(tmp_path / "a.tif").data), pixels(BANDS))
            else:
                with pytest.raises(DataError, match=name):
                    dkmeans.open(tmp_path / "a.tif")
        finally:
            server.shutdown()
    assert not requests
