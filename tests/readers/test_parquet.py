import shutil
from itertools import pairwise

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
    monkeypatch.setattr(ReadOptions, "max_read_bytes", 20 * 16)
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
    with pytest.raises(OptionError, match="--columns v"):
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


def test_a_delta_table_is_not_read_with_its_old_versions(tmp_path):
    (save_parts(tmp_path) / "_delta_log").mkdir()
    (tmp_path / "_delta_log/0.json").write_text("{}")
    with pytest.raises(DataError, match="Delta table"):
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


@pytest.mark.parametrize("first", [{}, {"b": [None, None]}])
@pytest.mark.parametrize("kind", ["parquet", "csv"])
def test_a_column_that_only_later_files_fill_is_not_dropped_unasked(tmp_path, first, kind):
    for number, more in enumerate([first, {"b": [1.5, 3.5]}]):
        getattr(pd.DataFrame({"a": [0.5, 2.5], **more}), f"to_{kind}")(tmp_path / f"{number}.{kind}", index=False)
    with pytest.raises(DataError, match=f"1.{kind} has numbers in the column 'b'"):
        dkmeans.open(tmp_path)
    assert dkmeans.open(tmp_path, columns="a").rows == 4
