"""Damaged input is the input's fault, and a bug is ours."""

import shutil

import numcodecs
import numpy as np
import pandas as pd
import pytest
import zarr
from scipy.sparse import csr_array

import dkmeans
from dkmeans.errors import DataError
from dkmeans.readers import formats
from dkmeans.readers.rows import read_rows
from dkmeans.results.importing import import_store
from tests.readers.test_sparse import MATRIX, dense_rows, write_anndata

FRAME = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 3)), columns=list("abc"))
CODECS = {"zstd": numcodecs.Zstd(), "zlib": numcodecs.Zlib(), "lzma": numcodecs.LZMA(), "bz2": numcodecs.BZ2()}
FILES = ["x.npy", "x.parquet", "x.xlsx", "x.csv.gz", "x.csv.bz2", "x.csv.xz", "x.csv.zip", "x.zip", "zstd.zarr/.zarray"]


def save(path):
    if path.suffix == ".zarr":
        zarr.create_array(path, data=FRAME.to_numpy(), zarr_format=2, compressors=CODECS[path.stem])
    elif path.name == "x.zip":
        shutil.make_archive(path.with_suffix(""), "zip", save(path.with_name("zstd.zarr")))
    elif path.suffix == ".npy":
        np.save(path, FRAME.to_numpy())
    else:
        {".parquet": FRAME.to_parquet, ".xlsx": FRAME.to_excel}.get(path.suffix, FRAME.to_csv)(path, index=False)
    return path


def read(path):
    return read_rows(dkmeans.open(path).data, 0, len(FRAME))


@pytest.mark.parametrize("is_cut", [True, False])
@pytest.mark.parametrize("name", FILES + [f"{codec}.zarr/0.0" for codec in CODECS])
def test_a_truncated_or_corrupt_file_is_named(tmp_path, name, is_cut):
    path, file = save(tmp_path / name.partition("/")[0]), tmp_path / name
    np.testing.assert_allclose(read(path), FRAME)
    content = file.read_bytes()
    file.write_bytes(content[: len(content) // 2] if is_cut else content[:6] + b"\xff" * (len(content) - 6))
    with pytest.raises(DataError, match=path.name):
        read(path)


@pytest.mark.parametrize(
    ("name", "function", "error"),
    [
        ("x.npy", "npy._read_runs", ValueError),
        ("x.parquet", "arrow.to_numbers", ValueError),
        ("x.parquet", "parquet.row_groups._stream", TypeError),
        ("x.xlsx", "tables.workbooks._rows", ValueError),
        ("x.csv.zip", "folders.packed._only_member", AttributeError),
        ("zstd.zarr", "zarr.zarrs_internals.chunk_key", IndexError),
    ],
)
def test_a_bug_of_ours_is_not_blamed_on_the_input(tmp_path, monkeypatch, name, function, error):
    def bug(*_):
        raise error("a bug")

    path = save(tmp_path / name)
    monkeypatch.setattr(f"dkmeans.readers.{function}", bug)
    with pytest.raises(error) as caught:
        read(path)
    assert caught.type is error


def test_every_format_has_its_opener():
    assert all(callable(format.load_opener()) for format in (formats.ZARR, *formats.FORMATS))


def test_an_imported_store_that_lost_its_ids_is_refused(tmp_path):
    FRAME.assign(id=range(60)).to_csv(tmp_path / "x.csv", index=False)
    import_store(tmp_path / "x.csv", tmp_path / "x.zarr")
    (tmp_path / "x.zarr/id_0/zarr.json").unlink()
    with pytest.raises(DataError, match="lost its array 'id_0'"):
        dkmeans.open(tmp_path / "x.zarr")


def test_an_archive_that_points_before_its_start_is_not_retried(tmp_path):
    path = save(tmp_path / "x.csv.zip")
    content = bytearray(path.read_bytes())
    content[-3] = 1  # The top byte of the offset of its directory.
    path.write_bytes(content)
    with pytest.raises(DataError, match="cannot be read"):
        read(path)


@pytest.mark.parametrize(
    ("format", "lost", "message"),
    [
        ("csr", "X/data/c/1", "X has lost some of its values: 1 of the 4 chunks"),
        ("csr", "X/indices/c/0", "X has lost some of its values"),
        ("csc", "X/indptr/c/0", "X has lost some of its values"),
        ("csr", "X/indices/zarr.json", "lacks 'X/indices'"),
        ("csr", "var/zarr.json", "index of var .* is lost"),
        ("csr", "obs/_index/zarr.json", "index of obs .* is lost"),
        ("csr", "obs/kind/categories/zarr.json", "categories of obs/kind .* are lost"),
    ],
)
def test_an_anndata_store_that_lost_a_file_is_refused(tmp_path, format, lost, message):
    write_anndata(path := tmp_path / "cells.zarr", MATRIX.asformat(format))
    (path / lost).unlink()
    with pytest.raises(DataError, match=message):
        dkmeans.open(path, truth="kind")


def test_a_chunk_of_true_zeros_may_be_absent_from_an_anndata_store(tmp_path):
    write_anndata(path := tmp_path / "cells.zarr", csr_array(dense := np.eye(1, MATRIX.shape[1]).repeat(9, axis=0)))
    assert not (path / "X/indices/c/0").exists()
    np.testing.assert_array_equal(dense_rows(dkmeans.open(path)), dense)
