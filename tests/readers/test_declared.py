"""What a store or an xarray variable declares of its values is applied, wherever it is kept."""

import numpy as np
import pytest
import xarray as xr
import zarr

import dkmeans
from dkmeans.errors import DataError, OptionError
from tests.readers.helpers import whole

pytestmark = pytest.mark.filterwarnings("ignore:.*onsolidated metadata", "ignore:.*multiple fill values")

STORED = np.array([-9, -1, 0, 1, 50, 100, 101, 120])
WAYS = {
    "path": lambda path: path,
    "decoded": xr.open_zarr,
    "backend": lambda path: xr.open_zarr(path, chunks=None),
    "loaded": lambda path: xr.open_zarr(path).load(),
    "undecoded": lambda path: xr.open_zarr(path, mask_and_scale=False),
}


def save(path, values, attributes, zarr_format=3, fill=None):
    is_3 = zarr_format == 3
    named = {"dimension_names": ["cell"]} if is_3 else {}
    attributes = attributes | ({} if is_3 else {"_ARRAY_DIMENSIONS": ["cell"]})
    group = zarr.open_group(path, mode="w", zarr_format=zarr_format)
    group.create_array("v", data=values, attributes=attributes, fill_value=fill, **named)
    return path


def read(value, **options):
    return whole(dkmeans.open(value, **options).data).ravel()


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("scaling", [{}, {"scale_factor": 0.1, "add_offset": 273.15}, {"scale_factor": -2.5}], ids=str)
@pytest.mark.parametrize(
    ("attributes", "absent"),
    [
        ({"valid_range": [0, 100]}, [-9, -1, 101, 120]),
        ({"valid_min": 1}, [-9, -1, 0]),
        ({"valid_max": 50}, [100, 101, 120]),
        ({"_FillValue": -9, "missing_value": 50, "valid_min": -1, "valid_max": 101}, [-9, 50, 120]),
        ({"_FillValue": -9, "missing_value": [0, 1], "nodata": 100}, [-9, 0, 1, 100]),
    ],
    ids=str,
)
def test_nodata_is_in_stored_units_however_the_store_is_opened(tmp_path, way, scaling, attributes, absent):
    source = dkmeans.open(WAYS[way](save(tmp_path, STORED.astype("i2"), attributes | scaling)))
    scaled = STORED * scaling.get("scale_factor", 1) + scaling.get("add_offset", 0)
    np.testing.assert_array_equal(whole(source.data).ravel(), np.where(np.isin(STORED, absent), np.nan, scaled))
    assert source.has_nodata


@pytest.mark.parametrize("way", WAYS)
def test_a_range_of_floats_on_packed_integers_is_in_scaled_units(tmp_path, way):
    attributes = {"scale_factor": 0.1, "add_offset": 200.0, "valid_range": [200.1, 210.1]}
    assert STORED[~np.isnan(read(WAYS[way](save(tmp_path, STORED.astype("i2"), attributes))))].tolist() == [
        1,
        50,
        100,
        101,
    ]


@pytest.mark.parametrize("way", WAYS)
def test_unsigned_values_and_their_attributes(tmp_path, way):
    attributes = {"_Unsigned": "true", "_FillValue": -9, "valid_range": [1, -2]}
    found = read(WAYS[way](save(tmp_path, np.array([-9, -3, -1, 0, 5], "i1"), attributes)))
    np.testing.assert_array_equal(found, [np.nan, 253, np.nan, np.nan, 5])


@pytest.mark.parametrize("way", WAYS)
def test_the_users_nodata_is_a_stored_value(tmp_path, way):
    found = read(WAYS[way](save(tmp_path, STORED.astype("i2"), {"scale_factor": 2.0})), nodata=100)
    np.testing.assert_array_equal(found, np.where(STORED == 100, np.nan, STORED * 2))


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    ("dtype", "held", "declared"),
    [
        ("f4", 1e20, 1e20),
        ("f4", -999.9, -999.9),
        ("f8", np.float32(1e20), 1e20),
        ("f4", np.finfo("f4").min, -3.40282e38),
        ("f4", 9.96921e36, 9.969209968386869e36),
    ],
)
def test_nodata_written_with_other_digits(tmp_path, way, dtype, held, declared):
    values = np.array([0, held, 1], dtype)
    np.testing.assert_array_equal(read(WAYS[way](save(tmp_path, values, {"missing_value": declared}))), [0, np.nan, 1])
    np.testing.assert_array_equal(read(values[:, None], nodata=declared), [0, np.nan, 1])


def test_values_near_the_nodata_are_data():
    assert read(np.array([[1e8], [99999999]]), nodata=99999999)[0] == 1e8
    assert read(np.array([[0], [np.inf]], "f4"), nodata=1e-300).tolist() == [0, np.inf]
    assert read(np.array([[0], [np.inf]], "f4"), nodata=1e300).tolist() == [0, np.inf]


@pytest.mark.parametrize(
    ("attributes", "kept"),
    [
        ({"missing_value": "255", "nodata": "None"}, [0, 7, 254]),
        ({"nodatavals": [255.0, 255.0]}, [0, 7, 254]),
        ({"valid_range": "1, 254"}, [7, 254]),
        ({"valid_range": [0, -2]}, [0, 7, 254]),
    ],
)
def test_attributes_as_text_or_in_the_signed_type(tmp_path, attributes, kept):
    found = read(save(tmp_path, np.array([0, 7, 254, 255], "u1"), attributes))
    assert found[~np.isnan(found)].tolist() == kept


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"missing_value": "lots"}, "not a number"),
        ({"valid_range": [1]}, "must have 2"),
        ({"valid_range": [2, 1]}, "no value"),
    ],
)
def test_attributes_that_mean_nothing_are_refused(tmp_path, attributes, message):
    with pytest.raises(DataError, match=message):
        dkmeans.open(save(tmp_path, STORED, attributes))


def test_a_range_of_stored_integers_is_not_applied_to_what_was_computed_from_them():
    packed = xr.Dataset({"v": ("cell", STORED.astype("i2"), {"scale_factor": 10.0, "valid_range": np.int16([0, 100])})})
    computed = xr.decode_cf(packed)["v"].drop_encoding()
    assert read(computed).tolist() == (STORED * 10).tolist() and "not applied" in dkmeans.open(computed).warnings[0]


@pytest.mark.parametrize("dtype", ["i2", "f4"])
@pytest.mark.parametrize("fill", [0, 1, -9])
def test_in_format_2_xarrays_fill_value_is_nodata(tmp_path, dtype, fill):
    save(tmp_path, STORED.astype(dtype), {}, zarr_format=2, fill=fill)
    np.testing.assert_array_equal(read(tmp_path), np.where(fill == STORED, np.nan, STORED))
    np.testing.assert_array_equal(read(tmp_path), read(xr.open_zarr(tmp_path)))


def test_zeros_can_be_declared_data_and_are_always_weights(tmp_path):
    save(tmp_path, STORED.astype("i2"), {}, zarr_format=2, fill=0)
    assert "0 marks no data" in dkmeans.open(tmp_path).notes[-1]
    assert read(tmp_path, nodata=np.nan).tolist() == STORED.tolist()
    assert whole(dkmeans.open(tmp_path, array="v", weights="v").weights).tolist() == STORED.tolist()


@pytest.mark.parametrize("fill", [1, -1, 50])
def test_a_plain_format_2_fill_that_may_be_data_is_refused_where_it_occurs(tmp_path, fill):
    array = zarr.create_array(tmp_path, data=STORED.astype("f4"), fill_value=fill, zarr_format=2)
    with pytest.raises(OptionError, match=f"--nodata {fill} to skip"):
        read(tmp_path)
    np.testing.assert_array_equal(read(tmp_path, nodata=fill), np.where(fill == STORED, np.nan, STORED))
    assert read(tmp_path, nodata=np.nan).tolist() == STORED.tolist()
    array[:] = STORED + 0.5
    assert read(tmp_path).tolist() == (STORED + 0.5).tolist()


@pytest.mark.parametrize(("dtype", "fill"), [("i2", -9999), ("u1", 255), ("i2", -32768), ("f4", 1e20), ("f4", -999.9)])
def test_a_plain_format_2_fill_that_is_a_usual_marker_is_nodata(tmp_path, dtype, fill):
    zarr.create_array(tmp_path, data=np.array([0, fill, 1], dtype), fill_value=fill, zarr_format=2)
    np.testing.assert_array_equal(read(tmp_path), [0, np.nan, 1])
