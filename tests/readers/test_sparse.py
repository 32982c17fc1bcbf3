"""Every form of a sparse matrix gives the same rows, and a malformed one is refused before any kernel sees it."""

import gzip
import pickle
from itertools import pairwise

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import zarr
from scipy import sparse
from sklearn.datasets import dump_svmlight_file

import dkmeans
from dkmeans import KMeans
from dkmeans.errors import DataError, OptionError
from dkmeans.readers import spill
from dkmeans.readers.rows import read_rows
from dkmeans.readers.sparse import npz, stored, svmlight

_random = np.random.default_rng(0)
DENSE = _random.integers(1, 9, (300, 40)) * (_random.random((300, 40)) < 0.15) * (np.arange(300) % 50 > 0)[:, None] / 4
MATRIX = sparse.csr_array(DENSE)
NAMES = [f"gene {number}" for number in range(40)]


def dense_rows(source):
    cuts = [0, 1, source.rows // 3, source.rows]
    parts = [read_rows(source.data, *span) for span in pairwise(cuts)]
    assert all((np.diff(part.columns + part.owners * source.features) > 0).all() for part in parts)
    return np.vstack([part.to_dense() for part in parts])


def shuffled(matrix, repeats=False):
    """CSR whose rows are in no order, and whose values may each be stored as two halves."""
    entries = matrix.tocoo()
    order = np.tile(np.arange(entries.nnz), 1 + repeats)
    order = order[np.lexsort((_random.random(len(order)), entries.row[order]))]
    arrays = entries.data[order] / (1 + repeats), entries.col[order], matrix.indptr * (1 + repeats)
    return sparse.csr_array(arrays, matrix.shape)


@pytest.fixture
def small_pieces(monkeypatch):
    """So that these few rows go through scratch files in many slabs."""
    for module, name in (stored, "SLAB"), (npz, "SLAB"), (stored, "_EDGE_VALUES"), (spill, "IN_MEMORY_BYTES"):
        monkeypatch.setattr(module, name, 200)
    monkeypatch.setattr(svmlight, "_TEXT_BYTES", 2000)


@pytest.mark.filterwarnings("ignore:Constructing a DIA")
@pytest.mark.parametrize("format", ["csr", "csc", "coo", "bsr", "lil", "dok", "dia"])
@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.csr_matrix])
def test_scipys_formats(kind, format):
    np.testing.assert_array_equal(dense_rows(dkmeans.open(kind(DENSE).asformat(format))), DENSE)


@pytest.mark.parametrize("dtype", [bool, np.int8, np.int64, np.float32, np.longdouble])
@pytest.mark.parametrize("repeats", [False, True])
def test_any_type_and_order_is_read_and_never_changed(dtype, repeats):
    matrix = shuffled(MATRIX * 8, repeats)
    matrix.data, matrix.indices = matrix.data.astype(dtype), matrix.indices.astype(np.int64)
    matrix.indptr = matrix.indptr.astype(np.int64)
    for array in matrix.data, matrix.indices, matrix.indptr:
        array.flags.writeable = False
    np.testing.assert_array_equal(dense_rows(dkmeans.open(matrix)), (DENSE * 8).astype(dtype))


def test_long_rows_in_any_order():
    matrix = sparse.random_array((700, 1000), density=0.51, rng=0, format="csr")
    np.testing.assert_array_equal(dense_rows(dkmeans.open(shuffled(matrix))), matrix.toarray())


def _broken(format, member, place, value):
    matrix = MATRIX.asformat(format, copy=True)
    getattr(matrix, member)[place] = value
    return matrix


FAULTS = [
    (("csr", "indices", 7, 40), "40 columns, but a value in column 40"),
    (("csr", "indices", 7, -1), "a value in column -1"),
    (("csr", "indptr", 0, 1), "begins at 1"),
    (("csr", "indptr", 100, 3), "falls after entry 99"),
    (("csr", "indptr", -1, 10**6), "reaches 1,000,000"),
    (("csc", "indices", 7, 300), "a value in row 300"),
    (("csc", "indptr", 5, 10**6), "falls after entry 5"),
    (("coo", "row", 7, -5), "a value in row -5"),
    (("coo", "col", 7, 10**6), "a value in column 1,000,000"),
    (("csr", "data", 0, np.nan), f"NaN .* at row 1, column {MATRIX.indices[0]}"),
    (("coo", "data", 0, -np.inf), "an infinity at row 1"),
]


@pytest.mark.parametrize(("fault", "message"), FAULTS)
def test_a_malformed_matrix_is_refused_in_memory_and_in_a_file(fault, message, tmp_path):
    matrix, model = _broken(*fault), KMeans(3, init=DENSE[1:4]).fit(MATRIX)
    sparse.save_npz(tmp_path / "m.npz", matrix, compressed=False)
    for call in KMeans(3).fit, model.predict, model.transform, model.score, lambda X: model.nearest(X, 2):
        with pytest.raises(DataError, match=message):
            call(matrix)
    with pytest.raises(DataError, match=message):
        KMeans(3).fit(tmp_path / "m.npz")


def test_other_refusals(tmp_path):
    np.savez(tmp_path / "dense.npz", X=DENSE)
    sparse.save_npz(tmp_path / "cut.npz", MATRIX)
    (tmp_path / "cut.npz").write_bytes((tmp_path / "cut.npz").read_bytes()[:-100])
    (tmp_path / "bad.svm").write_text("1 1:2\n" * 20 + "1 3:x\n1 2:1\n")
    for source, message in [
        (MATRIX * 1j, "Complex"),
        (sparse.coo_array(DENSE[1]), "two dimensions"),
        (sparse.csr_array((3, 2**25)), "past the limit"),
        (tmp_path / "dense.npz", "not of a sparse matrix"),
        (tmp_path / "cut.npz", "cannot be read"),
        (tmp_path / "bad.svm", "Line 21 of"),
    ]:
        with pytest.raises(DataError, match=message):
            dkmeans.open(source)


def test_frames_and_dask_arrays():
    frame = pd.DataFrame(DENSE, columns=NAMES).astype(pd.SparseDtype(float, 0))
    assert dkmeans.open(frame).sparsity
    model = KMeans(3, random_state=0).fit(frame)
    assert list(model.feature_names_in_) == NAMES
    np.testing.assert_array_equal(model.predict(frame[NAMES[::-1]]), model.labels_)
    lazy = da.from_array(DENSE, chunks=(70, 25)).map_blocks(sparse.coo_matrix)
    np.testing.assert_array_equal(model.predict(lazy).compute(), model.labels_)
    np.testing.assert_array_equal(model.transform(lazy).compute(), model.transform(MATRIX))


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize(
    "kind", [sparse.csr_array, sparse.csc_matrix, sparse.coo_array, sparse.coo_matrix, sparse.bsr_array]
)
def test_npz_files(kind, compressed, tmp_path, small_pieces):
    sparse.save_npz(tmp_path / "a.npz", kind(shuffled(MATRIX[:200], True)), compressed)
    sparse.save_npz(tmp_path / "b.npz", kind(MATRIX[200:].astype(np.float32)), compressed)
    np.testing.assert_array_equal(dense_rows(dkmeans.open(tmp_path / "a.npz")), DENSE[:200])
    source = dkmeans.open(tmp_path)
    np.testing.assert_array_equal(dense_rows(source), DENSE)
    assert len(pickle.dumps(source.data)) < MATRIX.data.nbytes or kind is not sparse.csr_array or compressed


@pytest.mark.parametrize(("name", "zero_based"), [("rows.svm", True), ("rows", False), ("rows.libsvm.gz", False)])
def test_svmlight_files(name, zero_based, tmp_path, small_pieces):
    classes, path = np.arange(299) % 3 - 1, tmp_path / name
    with (gzip.open if name.endswith("gz") else open)(path, "wb") as file:
        dump_svmlight_file(DENSE[1:], classes, file, zero_based=zero_based, comment="made for a test")
    source = dkmeans.open(path, truth="label")
    np.testing.assert_array_equal(dense_rows(source), DENSE[1:])
    np.testing.assert_array_equal(read_rows(source.truth, 0, 299), classes)
    # Later rows may happen to lack the first and the last features.
    model, later = KMeans(4, random_state=0).fit(path), DENSE * (np.arange(40) % 38 > 1)
    dump_svmlight_file(later, np.zeros(300), str(tmp_path / "later.svm"), zero_based=zero_based)
    np.testing.assert_array_equal(model.predict(tmp_path / "later.svm"), model.predict(later))
    model = KMeans(4, random_state=0).fit(MATRIX)
    with pytest.raises(OptionError, match="from 0 or from 1"):
        model.predict(tmp_path / "later.svm")


def write_anndata(path, matrix, zarr_format=3):
    """As AnnData's specification of its files lays a store out."""
    root = zarr.create_group(path, zarr_format=zarr_format, attributes={"encoding-type": "anndata"})
    group = root.create_group("X", attributes={"encoding-type": f"{matrix.format}_matrix", "shape": matrix.shape})
    for member in "data", "indices", "indptr":
        group.create_array(member, data=getattr(matrix, member), chunks=(500,))
    obs, var = (root.create_group(name, attributes={"_index": "_index"}) for name in ("obs", "var"))
    kinds = obs.create_group("kind")
    for owner, member, texts in [
        (obs, "_index", [f"cell {row}" for row in range(matrix.shape[0])]),
        (var.create_group("_index"), "values", NAMES),
        (kinds, "categories", ["B", "T"]),
    ]:
        owner.create_array(member, shape=(len(texts),), dtype=str)[:] = np.array(texts, object)
    kinds.create_array("codes", data=np.int8(np.arange(matrix.shape[0]) % 3 - 1))
    obs.create_array("depth", data=np.arange(matrix.shape[0]) + 1.0)


@pytest.mark.parametrize(("format", "zarr_format"), [("csr", 2), ("csr", 3), ("csc", 3)])
def test_anndata_stores(format, zarr_format, tmp_path, small_pieces):
    write_anndata(path := tmp_path / "cells.zarr", MATRIX.asformat(format), zarr_format)
    source = dkmeans.open(path, truth="kind", weights="depth")
    np.testing.assert_array_equal(dense_rows(source), DENSE)
    assert (list(source.feature_names), source.truth_names) == (NAMES, ["B", "T"])
    assert read_rows(source.weights, 0, 2).tolist() == [1, 2]
    assert next(source.records.batches())["obs_names"][299].as_py() == "cell 299"
    np.testing.assert_array_equal(dense_rows(dkmeans.open(path / "X")), DENSE)
    model = KMeans(3, random_state=0).fit(path)
    np.testing.assert_array_equal(model.labels_, KMeans(3, random_state=0).fit_predict(MATRIX))


@pytest.mark.filterwarnings("ignore:Constructing a DIA")
@pytest.mark.parametrize(
    ("format", "damage", "message"),
    [
        ("lil", lambda matrix: matrix.data[1].append(3.0), "differ in length"),
        ("lil", lambda matrix: matrix.rows[1].append(39), "differ in length"),
        ("dia", lambda matrix: setattr(matrix, "offsets", matrix.offsets[:-5]), "offset for each diagonal"),
        ("bsr", lambda matrix: setattr(matrix, "data", np.ones((len(matrix.data), 7, 7))), "do not divide"),
        ("csc", lambda matrix: setattr(matrix, "data", matrix.data[:, None]), "values have the shape"),
    ],
)
def test_a_damaged_matrix_is_refused_before_scipy_converts_it(format, damage, message):
    damage(matrix := MATRIX.asformat(format).copy())
    with pytest.raises(DataError, match=message):
        dkmeans.open(matrix)


def test_a_sparse_start_is_checked():
    with pytest.raises(DataError, match="init is not a valid sparse matrix"):
        KMeans(2, init=sparse.csr_array((np.ones(2), [0, 41], [0, 1, 2]), (2, 40))).fit(MATRIX)


def test_an_npz_file_of_an_unknown_format(tmp_path):
    np.savez(tmp_path / "odd.npz", format=3, shape=MATRIX.shape, data=MATRIX.data)
    with pytest.raises(DataError, match="its format is '3'"):
        dkmeans.open(tmp_path / "odd.npz")


def test_dask_blocks_that_are_not_as_declared():
    counts, start = (4 * DENSE).astype(np.int64), 4 * DENSE[1:4]
    expected, dense = KMeans(3, init=start).fit(counts), da.from_array(counts, chunks=(70, 40))
    lazy = dense.map_blocks(sparse.csr_matrix)
    for rows in (
        dense.map_blocks(sparse.csr_matrix, meta=dense._meta),
        lazy.map_blocks(sparse.csr_matrix.toarray, meta=lazy._meta),
    ):
        np.testing.assert_array_equal(KMeans(3, init=start).fit(rows).cluster_centers_, expected.cluster_centers_)
        np.testing.assert_array_equal(expected.predict(rows).compute(), expected.labels_)
    for change in (lambda block: block[:-1]), (lambda block: sparse.hstack([block, block])):
        with pytest.raises(DataError, match="where its Dask array declares"):
            dkmeans.open(lazy.map_blocks(change, meta=lazy._meta))
    unknown = lazy.map_blocks(lambda block: block[:-1], meta=lazy._meta, chunks=((np.nan,) * 5, (40,)))
    assert dkmeans.open(unknown).rows == 295
