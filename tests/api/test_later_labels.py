"""Labels that are made after the call are those of the rows that were fitted, or an error."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

import dkmeans
from dkmeans.api import choosing_k

GROUPS = np.repeat(np.arange(3), 200)
X = np.random.default_rng(0).normal(size=(600, 2)) + 20 * GROUPS[:, None]


def swept(rows, **options):
    return dkmeans.sweep(rows, range(2, 5), random_state=0, **options).models[3]


def fitted(rows):
    return dkmeans.KMeans(3, random_state=0).fit(rows)


@pytest.mark.parametrize("wrap", [np.asarray, lambda values: pd.DataFrame(values, copy=False)])
def test_a_small_sweep_keeps_its_labels_whatever_becomes_of_the_rows(wrap):
    values = X.copy()
    values[7] = np.nan
    model = swept(wrap(values), missing="skip")
    expected = model.predict(values)
    values[:] = X[::-1]
    assert model.labels_.dtype == np.int32 and model.labels_[7] == -1
    np.testing.assert_array_equal(model.labels_, expected)


def test_a_large_sweep_notices_two_rows_that_changed_places(monkeypatch):
    monkeypatch.setattr(choosing_k, "_MOST_KEPT_LABELS", 100)
    values = X.copy()
    model = swept(values)
    values[[0, -1]] = values[[-1, 0]]
    with pytest.raises(ValueError, match="changed since it was fitted"):
        model.labels_  # noqa: B018
    values[:] = X
    np.testing.assert_array_equal(model.labels_, model.predict(X))


def behind_a_function(store):
    """Nothing in this graph tells which store it reads."""
    starts = da.from_array(np.arange(0, 600, 100), chunks=1)[:, None]
    return starts.map_blocks(lambda at: store[at.item() : at.item() + 100], chunks=(100, 2), meta=X[:0])


@pytest.mark.parametrize("fit", [fitted, swept])
@pytest.mark.parametrize(
    "lazily",
    [
        behind_a_function,
        lambda store: da.from_zarr(store) * 2,
        lambda store: dkmeans.open(xr.DataArray(da.from_zarr(store), dims=("row", "band")), feature_dims="band"),
    ],
)
def test_lazy_labels_of_a_rewritten_store_raise(tmp_path, fit, lazily):
    store = zarr.create_array(tmp_path / "rows.zarr", data=X, chunks=(100, 2))
    model = fit(lazily(store))
    labels = model.labels_.compute()
    assert len(set(zip(labels, GROUPS, strict=True))) == len(set(labels)) == 3
    store[:] = X[::-1]
    for part in model.labels_, model.labels_[:5]:
        with pytest.raises(ValueError, match="changed"):
            part.compute()


def test_a_lazy_prediction_of_a_replaced_file_raises(tmp_path):
    np.save(path := tmp_path / "rows.npy", X)
    labels = fitted(X).predict(path)
    np.save(path, np.vstack([X[::-1], X]))
    with pytest.raises(ValueError, match="changed"):
        labels.compute()
