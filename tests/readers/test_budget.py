"""Arrays and cubes are converted block by block, and lazy ones are computed once a pass."""

import tracemalloc

import dask.array as da
import numpy as np
import pytest
import xarray as xr
import zarr
from distributed import Client

import dkmeans
from dkmeans.options.reading import ReadOptions
from dkmeans.readers.rows import read_rows
from tests.memory import assert_within_cap

pytestmark = pytest.mark.filterwarnings("ignore:.*onsolidated metadata")

ROWS, FEATURES = 800_000, 32
GROUPS = np.arange(ROWS) % 2


@pytest.fixture(scope="module")
def stored():
    """102 MB as float32. Row 5 has nodata."""
    values = (
        np.random.default_rng(0).integers(9, size=(ROWS, FEATURES), dtype="i2") + 100 * GROUPS.astype("i2")[:, None]
    )
    values[5, 3] = -99
    return values


def as_scene(values, **attributes):
    return xr.DataArray(values.T.copy().reshape(FEATURES, 1000, -1), dims=("band", "y", "x"), attrs=attributes)


INPUTS = {
    "masked": lambda values: (np.ma.masked_equal(values, -99), {}),
    "nodata": lambda values: (values, {"nodata": -99}),
    "big-endian": lambda values: (values.astype(">f4"), {"nodata": -99}),
    "xarray": lambda values: (as_scene(values, _FillValue=-99, scale_factor=0.5), {"feature_dims": "band"}),
    "variables": lambda values: (
        xr.Dataset({f"b{i}": band for i, band in enumerate(as_scene(values, valid_min=0))}),
        {"variables": [f"b{i}" for i in range(FEATURES)]},
    ),
    "lazy xarray": lambda values: (as_scene(values, _FillValue=-99).chunk(y=20), {"feature_dims": "band"}),
}


@pytest.mark.parametrize("kind", INPUTS)
def test_what_needs_converting_is_fitted_within_the_budget(stored, kind):
    value, options = INPUTS[kind](stored)
    model = dkmeans.KMeans(2, random_state=0, memory="70MB")
    model.fit(dkmeans.open(value, **options))  # Compiling is no part of the budget.
    tracemalloc.start()
    try:
        source = dkmeans.open(value, **options)
        results = [model.fit(source).labels_, model.predict(source)]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 70e6
    for labels in results:
        assert isinstance(labels, np.ndarray) == (kind != "lazy xarray")
        labels = np.asarray(labels)
        np.testing.assert_array_equal(labels, np.where(np.arange(ROWS) == 5, -1, labels[0] ^ GROUPS))


def test_an_xarray_that_lies_as_rows_is_not_copied(stored):
    scene = xr.DataArray(stored.reshape(1000, -1, FEATURES), dims=("y", "x", "band"))
    assert np.shares_memory(dkmeans.open(scene, feature_dims="band").data, stored)


def test_masked_blocks_of_a_dask_array_are_nodata():
    masked = da.ma.masked_equal(da.from_array(np.array([[1, -9], [3, 4], [5, 6]]), chunks=2), -9)
    assert np.asarray(dkmeans.KMeans(1).fit(masked).labels_).tolist() == [-1, 0, 0]


@pytest.mark.parametrize("kind", ["variables", "anomalies", "copied"])
def test_work_that_lazy_variables_share_is_done_once_a_pass(monkeypatch, kind):
    calls = []

    def costly(block):
        calls.append(1)
        return block

    values = np.random.default_rng(0).normal(size=(200, 30))
    chunks = (200, 3) if kind == "copied" else (20, 30)
    base = xr.DataArray(da.from_array(values, chunks).map_blocks(costly, meta=values[:0]), dims=("y", "x"))
    first, expected = (base - base.max(), values - values.max()) if kind == "anomalies" else (base, values)
    if kind == "copied":
        monkeypatch.setattr(ReadOptions, "max_read_bytes", 10_000)
    source = dkmeans.open(xr.Dataset({"a": first, "b": base * 2, "c": -base}), variables="a,b,c")
    model = dkmeans.KMeans(1).fit(np.zeros((1, 3)))
    assert -model.score(source) == pytest.approx((expected**2 + 5 * values**2).sum())
    assert len(calls) == 10
    np.testing.assert_array_equal(
        read_rows(source.data, 0, 6000), np.stack([expected, values * 2, -values], -1).reshape(-1, 3)
    )


@pytest.mark.parametrize("kind", ["npy", "zarr", "cube"])
def test_stored_input_too_large_to_hold_is_fitted_within_the_cap(tmp_path, stored, kind):
    """Decoded, each is 410 MB, and the runtime takes 300 MB; more with xarray."""
    path, options = tmp_path / f"x.{kind}", ["--feature-dims", "band"] * (kind == "cube")
    if kind == "npy":
        np.save(path, np.tile(stored, (2, 1)).astype("f8"))
    elif kind == "zarr":
        zarr.create_array(path, data=np.tile(stored, (2, 1)).astype("f8"), chunks=(20_000, FEATURES), compressors=None)
    else:
        scene = as_scene(np.tile(stored, (2, 1)), _FillValue=-99, scale_factor=0.5).to_dataset(name="v")
        scene.to_zarr(path, encoding={"v": {"chunks": (1, 500, 400)}})
    cap = 640 if kind == "cube" else 480
    words = ["fit", path, *options, "-k", 3, "--max-iter", 2, "-o", "result"]
    run = assert_within_cap(tmp_path, cap, *words, may_refuse=False)
    labels = zarr.open_array(run.folder / "result/labels.zarr/labels")[...].ravel()
    assert not set(labels[10:1000:2]) & set(labels[11:1000:2]) and (labels[5] == -1) == (kind == "cube")


def test_converted_rows_give_one_model_on_a_cluster(stored):
    inputs = [INPUTS[kind](stored[:80_000]) for kind in ("masked", "variables", "lazy xarray")]

    def centres():
        return [dkmeans.KMeans(2, random_state=0).fit(dkmeans.open(x, **how)).cluster_centers_ for x, how in inputs]

    here = centres()
    with Client(n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address="127.0.0.1:0"):
        np.testing.assert_array_equal(centres(), [here[0]] * 3)
    np.testing.assert_array_equal(here, [here[0]] * 3)


def test_a_cube_of_narrow_rows_is_cut_for_its_labels_too(tmp_path):
    zarr.create_array(tmp_path, shape=(3, 4000, 4000), chunks=(3, 500, 500), dtype="u1")
    edges = dkmeans.open(tmp_path, feature_dims=1, memory=480_000_000).data.edges
    assert np.diff(edges).max() <= 500_000


def test_the_size_that_a_refusal_names_will_do_for_very_wide_rows(tmp_path):
    np.save(tmp_path / "wide.npy", np.random.default_rng(0).random((300, 40_000), "f4"))
    assert_within_cap(tmp_path, 400, "fit", tmp_path / "wide.npy", "-k", 4, "--max-iter", 2, "-o", "result")
