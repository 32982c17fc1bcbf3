import errno

import dask
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray as xr
import zarr

import dkmeans
from dkmeans import storage
from dkmeans.errors import DataError, OptionError, ResultError, RetryableError
from dkmeans.results import stores
from dkmeans.results.generate import generate
from dkmeans.results.importing import import_store
from tests.readers import test_cubes, test_parquet
from tests.readers.helpers import ids_of, whole, write_labels
from tests.readers.tables import test_saved_files


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(stores, "_CHUNK_BYTES", 1024)


def test_a_text_table_keeps_its_names_ids_and_classes(tmp_path):
    (tmp_path / "t.csv").write_text(test_saved_files.as_text(), encoding="utf-8")
    test_saved_files.assert_clean(import_store(tmp_path / "t.csv", tmp_path / "t.zarr", truth="last"))
    source = dkmeans.open(tmp_path / "t.zarr", columns="Income", truth="truth")
    np.testing.assert_array_equal(whole(source.data), test_saved_files.VALUES[:, 1:])
    assert [source.truth_names[code] for code in whole(source.truth)[:3]] == ["gold", "silver", "tin"]
    weighted = dkmeans.open(tmp_path / "t.zarr", weights="Age")
    assert weighted.feature_names == ("Income",)
    np.testing.assert_array_equal(whole(weighted.weights), test_saved_files.VALUES[:, 0])
    assert write_labels(source, tmp_path) == ["labels.zarr", "labels.csv"]
    np.testing.assert_array_equal(xr.open_zarr(tmp_path / "t.zarr")["data"], test_saved_files.VALUES)


@pytest.mark.parametrize("last", ["40000", "007", "0x10", "+5", "-0"])
def test_ids_are_stored_as_numbers_only_if_all_are_typed_as_such(tmp_path, monkeypatch, last):
    monkeypatch.setattr(stores, "_CHUNK_BYTES", 1 << 20)
    typed = [*map(str, range(40_000)), last]
    (tmp_path / "t.csv").write_text("id,x\n" + "".join(f"{id},0.5\n" for id in typed))
    ids = ids_of(import_store(tmp_path / "t.csv", tmp_path / "t.zarr"))
    assert list(map(str, ids)) == typed and isinstance(ids[0], int) == (last == "40000")


def test_parquet_to_a_store_on_s3(tmp_path, s3):
    source = import_store([test_parquet.save_parts(tmp_path / "in")], f"{s3}/t.zarr", weights="year")
    np.testing.assert_array_equal(whole(source.data), test_parquet.VECTORS)
    np.testing.assert_array_equal(whole(source.weights), np.arange(300) % 5)
    assert source.data.dtype == np.float16 and ids_of(source) == test_parquet.IDS
    write_labels(source, tmp_path)
    assert pq.read_table(tmp_path / "labels.parquet")["doc_id"].to_pylist() == test_parquet.IDS


@pytest.mark.filterwarnings("ignore:.*onsolidated metadata")
def test_a_cube_keeps_its_grid_and_its_nodata(tmp_path):
    test_cubes.save_cube(tmp_path / "cube")
    for _ in range(2):
        source = import_store(tmp_path / "cube", tmp_path / "t", variables="heat,rain,height", overwrite=True)
    np.testing.assert_array_equal(whole(source.data), test_cubes.CELLS.reshape(-1, 3))
    assert source.has_nodata and source.feature_names == ("heat", "rain", "height")
    assert set(source.on_grid(np.zeros(120)).coords) == {"time", "y", "x", "crs"}


def test_a_failed_import_leaves_nothing_and_no_store_is_replaced_unasked(tmp_path):
    (tmp_path / "t.csv").write_text("a\n1\n2\nx\n")
    with pytest.raises(DataError):
        import_store(tmp_path / "t.csv", tmp_path / "t.zarr")
    assert [path.name for path in tmp_path.iterdir()] == ["t.csv"]
    generate(tmp_path / "t.zarr", 5, 2, 2)
    with pytest.raises(ResultError, match="--overwrite"):
        import_store(np.ones((3, 2)), tmp_path / "t.zarr")
    with pytest.raises(OptionError, match="apart from the input"):
        import_store(tmp_path / "t.zarr", tmp_path / "t.zarr", overwrite=True)


def test_a_seed_gives_one_store_of_true_clusters(tmp_path):
    for threads in (1, 2):
        with dask.config.set(num_workers=threads):
            generate(tmp_path / str(threads), 1000, 4, 5, seed=3)
    one, two = (dkmeans.open(tmp_path / name, truth="truth") for name in "12")
    rows, centers = whole(one.data), xr.open_zarr(tmp_path / "1")["centers"].values
    np.testing.assert_array_equal(rows, whole(two.data))
    assert np.std(rows - centers[whole(one.truth)]) == pytest.approx(1, abs=0.05)
    assert len(storage.files(tmp_path / "1/data/c")) == 16


def test_the_options_of_an_import_do_not_turn_a_feature_into_classes(tmp_path):
    (tmp_path / "t.csv").write_text(test_saved_files.as_text(), encoding="utf-8")
    import_store(tmp_path / "t.csv", tmp_path / "t.zarr", truth="last")
    with pytest.raises(OptionError, match=r"'Income' .* give truth='truth'"):
        dkmeans.open(tmp_path / "t.zarr", truth="last")
    assert dkmeans.open(tmp_path / "t.zarr", truth="Income").notes == ("Features: 'Age'.",)
    import_store(np.full((60, 1), 2.0), tmp_path / "w.zarr")
    assert whole(dkmeans.open(tmp_path / "t.zarr", weights=str(tmp_path / "w.zarr")).weights).tolist() == [2] * 60


def test_a_name_like_a_pattern_leaves_its_matches_alone(tmp_path, s3):
    for place in (tmp_path, s3):
        generate(f"{place}/x1.zarr", 5, 2, 2)
    generate(tmp_path / "x[1].zarr", 7, 2, 2)
    with pytest.raises(OptionError, match="must not hold"):
        generate(f"{s3}/x[1].zarr", 7, 2, 2, overwrite=True)
    assert [dkmeans.open(at).rows for at in (f"{s3}/x1.zarr", tmp_path / "x1.zarr", tmp_path / "x[1].zarr")] == [
        5,
        5,
        7,
    ]


def test_a_copy_that_fails_on_s3_keeps_the_new_store_and_can_be_repeated(s3, monkeypatch):
    generate(f"{s3}/x.zarr", 5, 2, 2)
    filesystem = storage.filesystem(s3)[0]
    copy = filesystem.cp_file

    def fail_on_data(origin, target):
        if "/data/c/" in target:
            raise OSError(errno.ENOSPC, "No space")
        copy(origin, target)

    with monkeypatch.context() as patch, pytest.raises(RetryableError, match="stands whole") as caught:
        patch.setattr(storage, "filesystem", lambda at, real=storage.filesystem: (filesystem, real(at)[1]))
        patch.setattr(filesystem, "cp_file", fail_on_data)
        generate(f"{s3}/x.zarr", 7, 2, 2, overwrite=True)
    assert dkmeans.open(str(caught.value).split()[-1].rstrip(".")).rows == 7
    with pytest.raises(DataError, match="cannot be opened"):
        dkmeans.open(f"{s3}/x.zarr")
    generate(f"{s3}/x.zarr", 9, 2, 2, overwrite=True)
    assert whole(dkmeans.open(f"{s3}/x.zarr").data).shape == (9, 2)


def test_any_zarr_reader_gets_the_ids_and_numbers_back(tmp_path, monkeypatch):
    monkeypatch.setattr("dkmeans.results.stores._CHUNK_BYTES", 2000)
    ids, values = [None, "", *(f"Zoë {'x' * (at % 9)}{at}" for at in range(299))], np.arange(301) / 4
    pq.write_table(pa.table({"id": ids, "x": values}), tmp_path / "t.parquet", row_group_size=70)
    import_store(tmp_path / "t.parquet", tmp_path / "t.zarr")
    group = zarr.open_group(tmp_path / "t.zarr", mode="r")
    assert group["id_0"].nchunks > 2 and group["id_0"][:].tolist() == [id or "" for id in ids]
    np.testing.assert_array_equal(group["data"][:, 0], values)


@pytest.mark.parametrize("dtype", [">f4", ">i2", "?"])
def test_any_byte_order_is_imported(tmp_path, dtype):
    values = np.asfortranarray(np.arange(12).reshape(4, 3).astype(dtype))
    np.testing.assert_array_equal(whole(import_store(values, tmp_path / "t.zarr").data), values)
