"""polars, Arrow, and frames with a column of vectors."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

import dkmeans
from dkmeans.errors import DataError
from dkmeans.options.reading import ReadOptions
from dkmeans.readers import spill
from dkmeans.readers.rows import is_reader
from dkmeans.results.importing import import_store
from tests.memory import MB, run_python
from tests.readers.helpers import ids_of, whole

GROUPS = np.arange(90) % 3
X = (np.array([[10, 40, 70], [40, 70, 10], [70, 10, 40]])[GROUPS] + np.arange(270).reshape(90, 3) / 256).astype("f4")
NAMES = [f"row {number}" for number in range(90)]
TABLE = pa.table({"c": X[:, 2], "name": NAMES, "a": X[:, 0], "b": X[:, 1], "v": list(X), "group": GROUPS})


class Foreign:
    """A table of a library that dkmeans has never heard of."""

    def __init__(self, table):
        self._table = table

    def __arrow_c_stream__(self, requested_schema=None):
        return self._table.__arrow_c_stream__(requested_schema)


def saved(table, folder, format):
    for number, part in enumerate([table[:40], table[40:]]):
        ds.write_dataset(part, folder, format=format, basename_template=f"{number}-{{i}}", **OVERWRITE)
    return ds.dataset(folder, format=format)


def dask_frame(table):
    with dask.config.set({"dataframe.convert-string": False}):
        return dd.from_pandas(table.to_pandas(), 3)


OVERWRITE = {"existing_data_behavior": "overwrite_or_ignore"}
HELD = {
    "table": lambda table, _: pa.Table.from_batches(table.to_batches(25)),
    "batch": lambda table, _: table.combine_chunks().to_batches()[0],
    "polars": lambda table, _: pl.from_arrow(table),
    "pandas": lambda table, _: table.to_pandas(),
    "pandas on Arrow": lambda table, _: table.to_pandas(types_mapper=pd.ArrowDtype),
}
LAZY = {
    "reader": lambda table, _: table.to_reader(25),
    "foreign": lambda table, _: Foreign(table),
    "lazy polars": lambda table, _: pl.from_arrow(table).lazy(),
    "Parquet data set": lambda table, folder: saved(table, folder, "parquet"),
    "Feather data set": lambda table, folder: saved(table, folder, "ipc"),
    "filtered data set": lambda table, folder: saved(table, folder, "parquet").filter(ds.scalar(True)),
    "scanner": lambda table, folder: saved(table, folder, "parquet").scanner(),
    "Dask": lambda table, _: dask_frame(table),
}


@pytest.fixture(params=HELD | LAZY)
def make(request, tmp_path_factory):
    return lambda table: (HELD | LAZY)[request.param](table, tmp_path_factory.mktemp("frame"))


@pytest.mark.parametrize("columns", ["a,b,c", "v"])
def test_columns_are_read_and_matched_by_name(make, columns):
    source = dkmeans.open(make(TABLE), columns=columns, id="name", weights="a", truth="group")
    np.testing.assert_array_equal(whole(source.data), X)
    np.testing.assert_array_equal(whole(source.weights), X[:, 0])
    np.testing.assert_array_equal(whole(source.truth), GROUPS)
    assert ids_of(source) == NAMES
    model = dkmeans.KMeans(3, random_state=0).fit(source)
    assert len(set(zip(GROUPS, np.asarray(model.labels_), strict=True))) == 3
    np.testing.assert_array_equal(model.predict(make(TABLE)), model.labels_)
    with pytest.raises(DataError, match=f"lacks the model's features '{columns[0]}'"):
        model.predict(make(TABLE.drop_columns(columns[0])))


def test_nothing_is_guessed(make):
    assert dkmeans.open(make(TABLE.select(["group", "a"]))).feature_names == ("group", "a")
    assert dkmeans.open(make(TABLE.select(["name", "v"])), id="name").feature_names == ("v[0]", "v[1]", "v[2]")
    with pytest.raises(DataError, match="'name' of X is not numeric"):
        dkmeans.open(make(TABLE.select(["name", "a"])))
    with pytest.raises(DataError, match=r"vectors 'v' beside 'group'.*columns='v'"):
        dkmeans.open(make(TABLE.select(["group", "v"])))


def test_nulls_are_missing_and_a_short_vector_is_named(make):
    table = pa.table({"n": [1] * 49 + [None], "v": [None] * 45 + [[1, 2]] * 3 + [[], [3, None]]})
    expected = [[1, np.nan, np.nan]] * 45 + [[1, 1, 2]] * 3 + [[1, np.nan, np.nan], [np.nan, 3, np.nan]]
    np.testing.assert_array_equal(whole(dkmeans.open(make(table), columns="n,v").data), expected)
    with pytest.raises(DataError, match="column 'v' of X has 1 elements, not 2"):
        whole(dkmeans.open(make(pa.table({"v": [[1.0, 2.0]] * 49 + [[3.0]]}))).data)


@pytest.mark.parametrize("kind", HELD)
def test_a_large_frame_in_memory_is_not_copied_and_gives_numpy_arrays(kind, monkeypatch):
    monkeypatch.setattr(ReadOptions, "max_read_bytes", 100)
    frame = HELD[kind](TABLE.select(["v"]), None)
    source = dkmeans.open(frame, memory="4GB")
    assert is_reader(source.data) and source.data.dtype == np.float32
    np.testing.assert_array_equal(whole(source.data), X)
    model = dkmeans.KMeans(3, random_state=0, memory="4GB").fit(frame)
    assert all(isinstance(each, np.ndarray) for each in (model.labels_, model.predict(frame), model.transform(frame)))


def test_a_model_goes_between_a_frame_and_parquet(tmp_path):
    pq.write_table(TABLE.append_column("w", TABLE["v"]), path := tmp_path / "t.parquet")
    for fitted, later in (pl.from_arrow(TABLE), path), (path, TABLE.to_pandas()):
        model = dkmeans.KMeans(3, random_state=0).fit(dkmeans.open(fitted, columns="v"))
        np.testing.assert_array_equal(model.predict(later), model.labels_)


def test_polars_categories_are_classes_and_ids():
    frame = pl.DataFrame({"a": [0.5, 1.5, 2.5], "kind": pl.Series(["x", None, "y"], dtype=pl.Categorical)})
    for given in (frame, frame.lazy()):
        source = dkmeans.open(given, truth="kind", id="kind")
        assert source.truth_names == ["x", "y"] and whole(source.truth).tolist() == [0, -1, 1]
        assert ids_of(source) == ["x", None, "y"]


def test_a_column_of_vectors_by_itself_is_an_array():
    fixed = pl.Series(X)
    for column in (TABLE["v"], fixed, fixed.arr.to_list(), pd.Series(X.tolist()), dask_frame(TABLE)["v"]):
        source = dkmeans.open(column)
        np.testing.assert_array_equal(whole(source.data), X)
        assert source.feature_names is None
    for column in (TABLE["a"], pl.Series(X[:, 0]), pd.Series(X[:, 0], dtype=object)):
        with pytest.raises(DataError, match="two dimensions"):
            dkmeans.open(column)


def test_a_declared_index_and_partition_keys_are_ids(tmp_path):
    frame = pd.DataFrame({"a": X[:, 0], "day": np.sort(GROUPS)}, pd.Index(np.arange(90) ** 2, name="customer"))
    assert dkmeans.open(pa.Table.from_pandas(frame)).feature_names == ("a", "day")
    frame.to_parquet(tmp_path, partition_cols="day")
    for partitioning in ("hive", ds.HivePartitioning.discover(infer_dictionary=True)):
        dataset = ds.dataset(tmp_path, partitioning=partitioning)
        source = dkmeans.open(dataset)
        assert source.feature_names == ("a",) and source.records.ids == ("customer", "day")
        np.testing.assert_array_equal(whole(dkmeans.open(dataset, columns="a,day").data), frame)
    assert dkmeans.open(dataset.filter(ds.field("a") > 60)).rows == 30


def test_a_stream_is_kept_for_later_passes_and_says_when_it_is_spent(tmp_path, monkeypatch):
    monkeypatch.setattr(spill, "IN_MEMORY_BYTES", 100)
    reader = TABLE.to_reader(10)
    source = import_store(reader, tmp_path / "t.zarr", columns="v", id="name", memory=10**9)
    np.testing.assert_array_equal(whole(source.data), X)
    assert ids_of(source) == NAMES
    with pytest.raises(DataError, match="only once"):
        dkmeans.open(reader, columns="v")


@pytest.mark.parametrize("opened", ["ds.dataset(path)", "pl.scan_parquet(path)"])
def test_lazy_input_is_not_collected_whole(tmp_path, opened):
    table = pa.table({"id": np.arange(4000), "v": pa.FixedSizeListArray.from_arrays(np.zeros(4000 * 256), 256)})
    with pq.ParquetWriter(tmp_path / "t.parquet", table.schema) as writer:
        for _ in range(80):  # 655 MB when decoded.
            writer.write_table(table)
    program = f"""
import os
os.environ["POLARS_MAX_THREADS"] = "2"
import dkmeans, polars as pl, pyarrow.dataset as ds
path = {str(tmp_path / "t.parquet")!r}
print(dkmeans.open({opened}, id="id", memory="600MB", scratch=".").rows)
"""
    run = run_python(tmp_path, program)
    assert run.out == "320000\n" and run.peak < 600 * MB, run


def test_sparse_columns_beside_dense_ones_are_read_as_dense():
    frame = pd.DataFrame({"x": [1.5, 2.5, 0.5], "city": ["a", "b", "a"], "gaps": [np.nan, 2, np.nan]})
    mixed = pd.get_dummies(frame, sparse=True).astype({"gaps": pd.SparseDtype(float)})
    np.testing.assert_array_equal(whole(dkmeans.open(mixed).data), pd.get_dummies(frame).to_numpy(float))
    np.testing.assert_array_equal(dkmeans.open(mixed, columns="city_a,x").data, [[1, 1.5], [0, 2.5], [1, 0.5]])
    np.testing.assert_array_equal(dkmeans.open(mixed, columns="city_b").data, [[0], [1], [0]])
