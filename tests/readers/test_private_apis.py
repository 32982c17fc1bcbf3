"""Each test fails when a library changes something that we use and that it does not promise."""

import pickle
import shutil

import numpy as np
import pytest
import xarray as xr
import zarr
from zarr.codecs import BloscCodec, Crc32cCodec

import dkmeans
from dkmeans import storage
from dkmeans.readers.rows import is_reader
from dkmeans.readers.zarr.zarrs_internals import LocalCodec
from dkmeans.storage.zarr_internals import ZipAnywhere, find_files
from tests.readers.helpers import whole

X = np.arange(240.0).reshape(40, 6)


@pytest.mark.parametrize("layout", [{}, {"compressors": [BloscCodec(), Crc32cCodec()]}, {"shards": (20, 6)}])
def test_zarrs_reads_and_writes_what_zarr_python_does(tmp_path, layout):
    """Without this, a change in zarrs would only make us fall back on zarr-python, unnoticed."""
    array = zarr.create_array(tmp_path, shape=X.shape, dtype=X.dtype, chunks=(10, 6), **layout)
    codec, out = LocalCodec.of(array), np.empty((30, 4))
    codec.write((slice(0, 40), slice(0, 6)), X)
    np.testing.assert_array_equal(array[...], X)
    codec.read((slice(5, 35), slice(1, 5)), out)
    np.testing.assert_array_equal(out, X[5:35, 1:5])


def test_zarr_lets_us_open_an_archive_at_a_url(tmp_path, s3):
    zarr.create_array(tmp_path / "x", data=X)
    storage.filesystem(s3)[0].put_file(shutil.make_archive(tmp_path / "x", "zip", tmp_path / "x"), f"{s3}/x.zip")
    store = ZipAnywhere(f"{s3}/x.zip")
    for opened in (store, pickle.loads(pickle.dumps(store))):
        np.testing.assert_array_equal(zarr.open_array(opened, mode="r")[...], X)


def test_zarr_lets_us_list_through_a_store(s3):
    store = storage.store(f"{s3}/x", writable=True)
    zarr.create_array(store, name="a", data=X, chunks=(20, 6))
    assert {key.partition("/x/a/")[2] for key in find_files(store, "a")} == {"zarr.json", "c/0/0", "c/1/0"}


def test_xarray_tells_a_loaded_variable_from_a_lazy_one(tmp_path):
    holed = np.where(X == 7, np.nan, X)
    xr.Dataset({"a": (("y", "x"), holed)}).to_zarr(tmp_path, encoding={"a": {"_FillValue": -9.5}}, consolidated=False)
    dataset = xr.open_zarr(tmp_path, chunks=None, consolidated=False)
    assert is_reader(dkmeans.open(dataset).data)
    assert not is_reader(dkmeans.open(dataset.load()).data)
    # We decode xarray's spelling of a fill value ourselves.
    np.testing.assert_array_equal(whole(dkmeans.open(tmp_path).data), holed)
