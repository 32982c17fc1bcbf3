import shutil
from collections import Counter
from itertools import pairwise

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import dkmeans
from dkmeans import storage
from dkmeans.errors import DataError, OptionError
from dkmeans.options.reading import ReadOptions
from dkmeans.readers.parquet import row_groups
from dkmeans.readers.staging import ScratchCopy
from dkmeans.results import label_tables
from dkmeans.storage.scratch import ScratchFolder
from dkmeans.threads import in_order
from tests.readers.helpers import ids_of, whole, write_labels

VECTORS = np.random.default_rng(0).normal(size=(300, 8)).astype(np.float16)
IDS = (2**60 + 7 * np.arange(300)).tolist()


def save_parts(folder, kind=None, **options):
    lists = pa.FixedSizeListArray.from_arrays(VECTORS.reshape(-1), 8)
    table = pa.table({"doc_id": IDS, "year": np.arange(300) % 5, "vector": lists.cast(kind or lists.type)})
    for name, part in (("part-9", table[:100]), ("part-10", table[100:100]), ("part-11", table[100:])):
        with storage.open_file(storage.join(folder, f"{name}.parquet"), "wb") as file:
            pq.write_table(part, file, **options)
    return folder


@pytest.mark.parametrize("kind", [None, pa.list_(pa.float16()), pa.large_list(pa.float16())])
def test_embeddings_are_read_as_stored_and_labelled_by_id(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(row_groups, "_BATCH_BYTES", 16 * 16)
    monkeypatch.setattr(label_tables, "_BATCH_ROWS", 90)
    source = dkmeans.open(save_parts(tmp_path / "in", kind, row_group_size=70), truth="year", weights="year")
    assert source.data.dtype == np.float16 and source.data.edges == [0, 70, 100, 170, 240, 300]
    np.testing.assert_array_equal(whole(source.data), VECTORS)
    np.testing.assert_array_equal(whole(source.weights), np.arange(300) % 5)
    np.testing.assert_array_equal(whole(source.truth), np.arange(300) % 5)
    assert "row 2, column 'vector'" in source.locate(101, 3) and "part-11" in source.locate(101, 3)
    assert write_labels(source, tmp_path) == ["labels.zarr", "labels.parquet"]
    expected = {"doc_id": IDS, "cluster": [row % 3 for row in range(300)], "distance": [row / 2 for row in range(300)]}
    assert pq.read_table(tmp_path / "labels.parquet").to_pydict() == expected


@pytest.mark.parametrize("has_room", [True, False])
def test_a_huge_row_group_is_read_in_parts(tmp_path, monkeypatch, has_room):
    monkeypatch.setattr(ReadOptions, "max_read_bytes", 20 * 64)
    monkeypatch.setattr(ScratchFolder, "has_room", lambda self, size: has_room)
    source = dkmeans.open(save_parts(tmp_path))
    assert isinstance(source.data, ScratchCopy) if has_room else np.diff(source.data.edges).max() == 20
    np.testing.assert_array_equal(whole(source.data), VECTORS)


def test_threads_decode_each_huge_row_group_once_between_them(tmp_path, monkeypatch):
    monkeypatch.setattr(ReadOptions, "max_read_bytes", 5 * 16)
    source = dkmeans.open(save_parts(tmp_path / "in"), scratch=tmp_path / "scratch")
    decoded, stream = [], row_groups._stream
    monkeypatch.setattr(row_groups, "_stream", lambda group, *rest: decoded.append(group) or stream(group, *rest))
    blocks = in_order(lambda span: source.data.read(*span), pairwise(range(0, 301, 10)), threads=4)
    np.testing.assert_array_equal(np.concatenate(list(blocks)), VECTORS)
    assert len(decoded) == 2
    shutil.rmtree(tmp_path / "scratch")
    np.testing.assert_array_equal(source.data.read(0, 300), VECTORS)


def test_plain_columns_nulls_and_an_index(tmp_path):
    frame = pd.DataFrame({"a": pd.array([2**40, None, 3]), "b": np.float32([1, 2, 4]), "on": True}, index=list("xyz"))
    frame.assign(day=pd.Timestamp(0)).to_parquet(tmp_path / "t.parquet")
    source = dkmeans.open(tmp_path / "t.parquet")
    np.testing.assert_array_equal(whole(source.data), [[2**40, 1], [np.nan, 2], [3, 4]])
    assert ids_of(source) == list("xyz")


def test_a_null_list_is_missing_and_a_short_one_is_named(tmp_path):
    pq.write_table(pa.table({"v": [None, [1, 2], [3, None]]}), tmp_path / "t.parquet")
    np.testing.assert_array_equal(whole(dkmeans.open(tmp_path).data), [[np.nan] * 2, [1, 2], [3, np.nan]])
    pq.write_table(pa.table({"v": [[1, 2], [3]], "w": [[1.0], [2.0]]}), tmp_path / "t.parquet")
    with pytest.raises(OptionError, match='columns="v"'):
        dkmeans.open(tmp_path)
    with pytest.raises(DataError, match=r"row 2, column 'v' .* has 1 elements, not 2"):
        dkmeans.open(tmp_path, columns="v").data.read(0, 2)


def test_a_file_that_differs_or_is_cut_short_is_named(tmp_path):
    pq.write_table(pa.table({"other": [1.0]}), save_parts(tmp_path) / "part-12.parquet")
    with pytest.raises(DataError, match=r"part-12.parquet lacks the columns 'vector', 'doc_id'"):
        dkmeans.open(tmp_path)
    (tmp_path / "part-12.parquet").write_bytes(b"PAR1 and no more")
    with pytest.raises(DataError, match=r"part-12.parquet cannot be read"):
        dkmeans.open(tmp_path)


def test_parquet_on_s3(s3):
    source = dkmeans.open(f"{save_parts(s3 + '/in')}/*.parquet")
    np.testing.assert_array_equal(whole(source.data), VECTORS)
    before = source.fingerprint()
    write_labels(source, f"{s3}/out")
    with storage.open_file(f"{s3}/out/labels.parquet") as file:
        assert pq.read_table(file)["doc_id"].to_pylist() == IDS
    assert source.fingerprint() == before
    save_parts(f"{s3}/in", row_group_size=10)
    assert source.fingerprint() != before


def test_the_index_of_joined_frames_is_no_feature(tmp_path):
    pd.concat([pd.DataFrame({"a": [0.5, 2.5]})] * 3).to_parquet(tmp_path / "t.parquet")
    source = dkmeans.open(tmp_path / "t.parquet")
    assert source.feature_names == ("a",) and ids_of(source) == [0, 1] * 3
    pd.DataFrame({"a": [0.5, 2.5]}, index=[0.1, 0.7]).to_parquet(tmp_path / "t.parquet")
    assert dkmeans.open(tmp_path / "t.parquet").feature_names == ("a",)


def test_a_column_that_only_later_files_fill_is_not_dropped_unasked(tmp_path):
    pd.DataFrame({"a": [0.5, 2.5], "b": [None, None]}).to_parquet(tmp_path / "0.parquet")
    pd.DataFrame({"a": [0.5, 2.5], "b": [1.5, 3.5], "session_id": ["x", "y"]}).to_parquet(tmp_path / "1.parquet")
    source = dkmeans.open(tmp_path)
    np.testing.assert_array_equal(whole(source.data)[:, 1], [np.nan, np.nan, 1.5, 3.5])
    assert "Left out, since some files lack them: 'session_id'." in source.notes
    pd.DataFrame({"a": [0.5, 2.5]}).to_parquet(tmp_path / "0.parquet")
    with pytest.raises(DataError, match=r"0.parquet lacks the columns 'b'"):
        dkmeans.open(tmp_path)
    assert dkmeans.open(tmp_path, columns="a").rows == 4


@pytest.mark.parametrize(
    "index",
    [
        pd.Index([907, 13, 5500, 13], name="customer"),
        pd.Index([0.5, 7.25, 1.5, 3.5], name="depth"),
        pd.RangeIndex(10, 50, 10, name="plot"),
        pd.RangeIndex(4, name="plot"),
        pd.date_range("2020-01-01", periods=4, name="day"),
        pd.MultiIndex.from_arrays([[7, 7, 2, 2], [31, 4, 31, 4]], names=["shop", "shelf"]),
    ],
)
@pytest.mark.parametrize("is_split", [False, True])
def test_a_declared_index_is_the_id(tmp_path, index, is_split):
    frame = pd.DataFrame({"a": [0.5, 2.5, 1.5, 9], "b": [4, 1, 4, 2]}, index)
    (tmp_path / "in").mkdir()
    for number, part in enumerate([frame.iloc[:3], frame.iloc[3:]] if is_split else [frame]):
        part.to_parquet(tmp_path / f"in/{number}.parquet", row_group_size=2)
    source = dkmeans.open(tmp_path / "in")
    assert source.feature_names == ("a", "b")
    write_labels(source, tmp_path)
    labels = pd.read_parquet(tmp_path / "labels.parquet")
    assert list(labels) == [*index.names, "cluster", "distance"]
    assert labels.set_index(index.names).index.tolist() == index.tolist()


def test_an_unnamed_range_comes_back_only_if_it_is_more_than_the_positions(tmp_path):
    frame, path = pd.DataFrame({"a": np.arange(9) / 2, "kind": 1}), tmp_path / "t.parquet"
    frame.to_parquet(path)
    assert dkmeans.open(path).records.ids == ()
    frame[3::2].to_parquet(path)
    source = dkmeans.open(path, truth="last")
    assert ids_of(source) == [3, 5, 7] and source.feature_names == ("a",)
    pq.write_table(pa.Table.from_pandas(frame.rename_axis("n"))[2:], path)
    assert dkmeans.open(path).records.ids == ()


def test_an_index_that_starts_again_in_each_of_dasks_parts_gets_file_and_row_too(tmp_path):
    frame = dd.from_pandas(pd.DataFrame({"a": np.arange(6) / 2}), 2).reset_index(drop=True)
    frame.to_parquet(tmp_path / "in")
    source = dkmeans.open(tmp_path / "in")
    write_labels(source, tmp_path)
    labels = pd.read_parquet(tmp_path / "labels.parquet")
    assert source.feature_names == ("a",) and labels["__null_dask_index__"].tolist() == [0, 1, 2] * 2
    assert labels["file"].tolist() == ["part.0.parquet"] * 3 + ["part.1.parquet"] * 3


def spark_vectors(*vectors):
    kind = {"type": pa.int8(), "size": pa.int32(), "indices": pa.list_(pa.int32()), "values": pa.list_(pa.float64())}
    return pa.array([vector and dict(zip(kind, vector, strict=True)) for vector in vectors], pa.struct(kind))


def test_sparks_vectors_are_read_dense_or_sparse(tmp_path):
    vectors = spark_vectors(None, (0, 3, [], []), (1, None, None, [1, 2, 3]), (0, 3, [0, 2], [4, 5]), (0, 3, [1], [6]))
    pq.write_table(pa.table({"clicks": [5, 1, 9, 2, 2], "features": vectors}), tmp_path / "t.parquet", row_group_size=3)
    source = dkmeans.open(tmp_path)
    np.testing.assert_array_equal(whole(source.data), [[np.nan] * 3, [0, 0, 0], [1, 2, 3], [4, 0, 5], [0, 6, 0]])
    for bad, words in (
        ((0, 3, [3], [1]), "beyond its size"),
        ((0, 3, [-1], [1]), "beyond"),
        ((0, 3, [], [1]), "one index"),
    ):
        pq.write_table(pa.table({"features": spark_vectors((0, 3, [], []), bad)}), tmp_path / "t.parquet")
        with pytest.raises(DataError, match=f"row 2, column 'features' .* {words}"):
            whole(dkmeans.open(tmp_path).data)


@pytest.mark.parametrize("repeats_at", [None, 280, 4500, 8999])
def test_a_count_is_an_id_only_if_it_holds_in_every_file(tmp_path, repeats_at):
    frame = pd.DataFrame({"a": np.arange(9000) % 7 / 2, "x": np.arange(9000) % (repeats_at or 9000)})
    for part in range(3):
        frame[3000 * part : 3000 * (part + 1)].to_parquet(tmp_path / f"{part}.parquet", row_group_size=2000)
    assert dkmeans.open(tmp_path).feature_names == (("a", "x") if repeats_at else ("a",))


def test_only_columns_in_doubt_are_decoded_to_choose_the_roles(tmp_path, monkeypatch):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(400_000, 4)), columns=list("abcd"))
    frame.assign(n=np.arange(400_000)).to_parquet(tmp_path / "t.parquet")
    cells, stream = Counter(), row_groups._stream

    def counted(*arguments):
        for batch in stream(*arguments):
            cells.update(dict.fromkeys(batch.schema.names, batch.num_rows))
            yield batch

    monkeypatch.setattr(row_groups, "_stream", counted)
    assert dkmeans.open(tmp_path).records.ids == ("n",)
    assert cells["a"] <= 1 << 16 and 400_000 <= cells["n"] < 500_000


def test_ids_of_different_widths_come_back_as_one_column(tmp_path):
    (tmp_path / "in").mkdir()
    for number, ids in enumerate([pa.array([5], pa.int8()), pa.nulls(1), pa.array([2**60 + 1])]):
        pq.write_table(pa.table({"id": ids, "a": [0.5]}), tmp_path / f"in/{number}.parquet")
    write_labels(dkmeans.open(tmp_path / "in"), tmp_path)
    assert pq.read_table(tmp_path / "labels.parquet")["id"].to_pylist() == [5, None, 2**60 + 1]
