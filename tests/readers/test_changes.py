"""Stored input that changes is never read as if it had not."""

import os

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

import dkmeans
from dkmeans.errors import DataError

pytestmark = pytest.mark.filterwarnings("ignore:.*onsolidated metadata")

X = np.random.default_rng(0).normal(size=(60, 3)) + 10 * (np.arange(60) % 2)[:, None]
SAVERS = {
    "x.npy": np.save,
    "x.zarr": lambda path, rows: zarr.create_array(path, data=rows, overwrite=True),
    "x.parquet": lambda path, rows: pd.DataFrame(rows, columns=list("abc")).to_parquet(path),
    "x.csv": lambda path, rows: pd.DataFrame(rows, columns=list("abc")).to_csv(path, index=False),
}


@pytest.mark.parametrize("name", SAVERS)
def test_an_input_rewritten_after_it_was_opened_is_refused(tmp_path, name):
    SAVERS[name](tmp_path / name, X)
    opened = dkmeans.open(tmp_path / name)
    model = dkmeans.KMeans(2).fit(opened)
    later = [model.predict(opened), model.transform(tmp_path / name), model.labels_]
    SAVERS[name](tmp_path / name, np.tile(X, (3, 1)).astype("f4"))
    for use in (model.predict, model.score, dkmeans.KMeans(2).fit, lambda source: dkmeans.sweep(source, [2])):
        with pytest.raises(DataError, match="has changed"):
            use(opened)
    for result in later:
        with pytest.raises(DataError, match=r"has changed|cannot be read"):  # Dask may read before it checks.
            result.compute()


@pytest.mark.parametrize("is_renamed", [False, True])
def test_a_map_whose_file_was_replaced_is_read_as_mapped(tmp_path, is_renamed):
    np.save(tmp_path / "x.npy", X)
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    np.save(tmp_path / "new.npy", X + 100)
    if is_renamed:
        (tmp_path / "x.npy").rename(tmp_path / "old.npy")
    os.replace(tmp_path / "new.npy", tmp_path / "x.npy")  # noqa: PTH105
    np.testing.assert_allclose(dkmeans.KMeans(1).fit(mapped[10:]).cluster_centers_[0], X[10:].mean(axis=0))


LAZY = {
    "from_zarr": lambda path: da.from_zarr(path / "v") * 2,
    "inlined": lambda path: da.from_array(zarr.open_array(path / "v"), chunks=20, inline_array=True)[:50],
    "xarray": lambda path: xr.open_zarr(path)["v"] - 1,
    "its Dask array": lambda path: xr.open_zarr(path)["v"].data,
    "backend": lambda path: xr.open_zarr(path, chunks=None)["v"][:50],
}


@pytest.mark.parametrize("kind", LAZY)
def test_the_store_behind_a_lazy_array_is_watched(tmp_path, kind):
    xr.Dataset({"v": (("row", "band"), X)}).to_zarr(tmp_path)
    source = dkmeans.open(LAZY[kind](tmp_path))
    check = source.watch()
    zarr.create_array(tmp_path, name="labels", data=np.arange(60))
    check()
    zarr.open_array(tmp_path / "v")[:] = X.round()
    with pytest.raises(DataError, match="has changed"):
        check()


def test_the_file_behind_an_xarray_backend_is_watched(tmp_path):
    xr.Dataset({"v": (("row", "band"), X)}).to_netcdf(tmp_path / "x.nc", engine="scipy")
    with xr.open_dataset(tmp_path / "x.nc") as dataset:
        check = dkmeans.open(dataset).watch()
    xr.Dataset({"v": (("row", "band"), X[:9])}).to_netcdf(tmp_path / "x.nc", engine="scipy")
    with pytest.raises(DataError, match="has changed"):
        check()
