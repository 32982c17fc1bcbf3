import tracemalloc

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import dkmeans
from dkmeans.errors import DataError, OptionError
from dkmeans.options.reading import ReadOptions
from dkmeans.readers.rows import is_reader
from tests.readers.helpers import whole

X = np.random.default_rng(0).normal(size=(50, 3))


@pytest.mark.parametrize("dtype", ["f8", "f2", "u1", "?"])
def test_an_array_in_memory_is_not_copied(dtype):
    values = np.abs(X).astype(dtype)
    assert dkmeans.open(values).data is values


@pytest.mark.parametrize("view", [np.s_[:], np.s_[7:40], np.s_[::2], np.s_[:, 1:]])
@pytest.mark.parametrize("order", "CF")
def test_a_memmap_is_read_from_its_file_where_it_can_be(tmp_path, view, order):
    np.save(tmp_path / "x.npy", np.asarray(X, order=order))
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")[view]
    source = dkmeans.open(mapped)
    assert is_reader(source.data) == mapped.flags.forc
    np.testing.assert_array_equal(whole(source.data), X[view])


def test_a_map_that_differs_from_its_file_is_read_as_mapped(tmp_path):
    np.save(tmp_path / "x.npy", X)
    private, replaced = np.load(tmp_path / "x.npy", mmap_mode="c"), np.load(tmp_path / "x.npy", mmap_mode="r")
    private[0] = 9
    assert whole(dkmeans.open(private).data)[0, 0] == 9
    (tmp_path / "x.npy").unlink()
    np.testing.assert_array_equal(whole(dkmeans.open(replaced).data), X)


def test_shards_of_any_order_and_type(tmp_path):
    for name, part in {"1": X[:9], "2": np.asfortranarray(X[9:30]), "3": X[:0], "10": X[30:].astype(">f8")}.items():
        np.save(tmp_path / f"part-{name}.npy", part)
    np.save(tmp_path / "weights.npy", X[:, 0])
    source = dkmeans.open(tmp_path / "part-*.npy", weights=tmp_path / "weights.npy")
    np.testing.assert_array_equal(whole(source.data), X)
    np.testing.assert_array_equal(whole(source.weights), X[:, 0])
    with pytest.raises(DataError, match=r"weights.npy .* differ"):
        dkmeans.open(tmp_path)
    (tmp_path / "part-10.npy").write_bytes((tmp_path / "part-10.npy").read_bytes()[:-8])
    with pytest.raises(DataError, match=r"part-10.npy is cut short"):
        source.data.read(0, 50)


def test_dask_chunks_of_unknown_length():
    lazy = da.from_array(X, chunks=((20, 0, 30), (1, 2)))
    np.testing.assert_array_equal(whole(dkmeans.open(lazy[lazy[:, 0] > 0]).data), X[X[:, 0] > 0])


@pytest.mark.parametrize("lazy", [False, True])
def test_frames(lazy):
    frame = pd.DataFrame({"a": pd.array([1, None, 3]), "b": [True, False, True], "kind": list("xyx"), "w": [1, 2, 3]})
    frame = dd.from_pandas(frame, 2) if lazy else frame
    with pytest.raises(DataError, match="'kind' of X is not numeric"):
        dkmeans.open(frame)
    source = dkmeans.open(frame, truth="kind", weights="last")
    np.testing.assert_array_equal(whole(source.data), [[1, 1], [np.nan, 0], [3, 1]])
    assert (source.feature_names, list(source.truth), list(whole(source.weights))) == (("a", "b"), [0, 1, 0], [1, 2, 3])


@pytest.mark.parametrize("wrap", [np.asarray, da.from_array])
def test_nodata_and_masks_become_nan(wrap):
    values = np.array([[1, -9], [3, 4]], np.int16)
    for source in (dkmeans.open(wrap(values), nodata=-9), dkmeans.open(np.ma.masked_equal(values, -9))):
        assert source.has_nodata
        np.testing.assert_array_equal(whole(source.data), [[1, np.nan], [3, 4]])


@pytest.mark.parametrize(
    ("value", "options", "error", "message"),
    [
        (X, {"weights": scipy.sparse.csr_array(X[:, :1])}, TypeError, "sparse"),
        (X.astype(complex), {}, DataError, "Complex"),
        (X[:, 0], {}, DataError, "Reshape your data"),
        ([[1, 2], [3]], {}, DataError, "rectangle"),
        ([["a", "b"]], {}, DataError, "must hold numbers"),
        (None, {}, TypeError, "not NoneType"),
        (np.empty((1, 1_000_001), "f4"), {}, DataError, "limit is 1,000,000"),
        (X, {"weights": [1, 2]}, DataError, "each of the 50 rows"),
        (X, {"columns": "a"}, OptionError, "columns= does not apply"),
        ("no/such.csv", {}, DataError, "no/such.csv does not exist"),
    ],
)
def test_refusals(value, options, error, message):
    with pytest.raises(error, match=message):
        dkmeans.open(value, **options)


def test_a_large_frame_is_converted_block_by_block(monkeypatch):
    monkeypatch.setattr(ReadOptions, "max_read_bytes", 100)
    frame = pd.DataFrame(
        {"a": X[:, 0], "b": np.arange(50), "c": pd.array([None, *range(49)]), "d": X[:, 1].astype(object), "e": True}
    )
    expected = np.c_[X[:, 0], np.arange(50), [np.nan, *range(49)], X[:, 1], np.ones(50)]
    for columns, values in [(None, expected), (["e", "b"], expected[:, [4, 1]])]:
        source = dkmeans.open(frame, columns=columns, memory=10**9)
        assert is_reader(source.data)
        np.testing.assert_array_equal(whole(source.data), values)
    np.testing.assert_array_equal(whole(dkmeans.open(frame, weights="b", memory=10**9).weights), np.arange(50))
    with pytest.raises(DataError, match="'d' of X is not numeric"):
        whole(dkmeans.open(frame.assign(d=np.array([*[1] * 49, "x"], object)), memory=10**9).data)
    assert np.shares_memory(dkmeans.open(pd.DataFrame(X, copy=False), memory=10**9).data, X)
    with dask.config.set(scheduler="dask.distributed"):
        assert not is_reader(dkmeans.open(frame, memory=10**9).data)


def test_a_frame_of_mixed_types_is_fitted_within_the_budget():
    groups = np.arange(600_000) % 2
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(len(groups), 15))).assign(far=100 * groups)
    plain = dkmeans.KMeans(2, random_state=0).fit(frame)
    model = dkmeans.KMeans(2, random_state=0, memory="60MB")
    model.fit(frame[:150_000])  # Compiling is no part of the budget.
    tracemalloc.start()
    try:
        model.fit(frame)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 60e6 < frame.memory_usage().sum()
    np.testing.assert_array_equal(model.cluster_centers_, plain.cluster_centers_)
    swept = dkmeans.sweep(frame[:100_000], [2], random_state=0, memory="120MB").models[2]
    for labels in (model.labels_, model.predict(frame), model.transform(frame).argmin(axis=1), swept.labels_):
        assert isinstance(labels, np.ndarray) and (labels == labels[0] ^ groups[: len(labels)]).all()
