import numpy as np
import pytest
import rasterio.shutil
from PIL import Image

import dkmeans
from dkmeans.errors import DataError
from tests.grids import pixels, scene, write_raster
from tests.readers.helpers import whole

PHOTO = scene(dtype="uint8").transpose(1, 2, 0)


def rows_of(path):
    return whole(dkmeans.open(path).data)


@pytest.mark.parametrize("kind", ["png", "jpeg", "gif", "bmp", "webp", "avif", "jpeg2000", "ppm"])
def test_a_picture_is_known_by_its_first_bytes(tmp_path, kind):
    Image.fromarray(PHOTO).save(tmp_path / "photo", kind)
    with Image.open(tmp_path / "photo") as image:
        np.testing.assert_array_equal(rows_of(tmp_path / "photo"), np.reshape(image.convert("RGB"), (-1, 3)))
    assert dkmeans.open(tmp_path).feature_names == ("red", "green", "blue")


@pytest.mark.parametrize("grey", [PHOTO[..., 0], PHOTO[..., 0].astype("uint16") * 257])
def test_grey_keeps_its_depth(tmp_path, grey):
    Image.fromarray(grey).save(tmp_path / "a.png")
    np.testing.assert_array_equal(rows_of(tmp_path / "a.png"), grey.reshape(-1, 1))


@pytest.mark.parametrize("count", [3, 4])
def test_colour_keeps_its_depth_and_is_brought_to_a_models(tmp_path, count):
    bands = (scene() * 257 + 100)[[0, 1, 2, 0][:count]]
    rasterio.shutil.copy(write_raster(tmp_path / "a.tif", bands), tmp_path / "deep.png", driver="PNG")
    np.testing.assert_array_equal(rows_of(tmp_path / "deep.png"), pixels(bands[:3]))
    Image.fromarray(PHOTO).save(tmp_path / "plain.png")
    model = dkmeans.KMeans(3).fit(tmp_path / "plain.png")
    np.testing.assert_array_equal(model.predict(tmp_path / "deep.png"), model.labels_)


def test_transparent_pixels_are_nodata(tmp_path):
    Image.fromarray(np.array([[[1, 2, 3, 0], [4, 5, 6, 9]]], np.uint8)).save(tmp_path / "alpha.png")
    paletted = Image.fromarray(np.array([[0, 1]], np.uint8))
    paletted.putpalette([1, 2, 3, 4, 5, 6])
    paletted.save(tmp_path / "palette.png", transparency=0)
    for name in "alpha.png", "palette.png":
        np.testing.assert_array_equal(rows_of(tmp_path / name), [[np.nan] * 3, [4, 5, 6]])
        assert dkmeans.open(tmp_path / name).has_nodata


def test_a_photograph_is_turned_as_its_camera_was(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # Orientation: a quarter turn clockwise.
    Image.fromarray(PHOTO).save(tmp_path / "a.png", exif=exif)
    np.testing.assert_array_equal(rows_of(tmp_path / "a.png"), np.rot90(PHOTO, -1).reshape(-1, 3))


def test_a_picture_past_the_budget_is_refused_from_its_header(tmp_path):
    Image.new("1", (6000, 6000)).save(path := tmp_path / "a.png")
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(DataError, match="only be decoded whole, which takes 870 MB"):
        dkmeans.open(path, memory="500MB")
    with pytest.raises(DataError, match="truncated"):
        dkmeans.open(path)
