"""Sparse matrices in memory, in any of SciPy's formats, and Dask arrays whose blocks are such."""

from functools import partial
from typing import Any

import numpy as np

from dkmeans.blocks.sparse_rows import SparseRows, starts_of
from dkmeans.errors import DataError
from dkmeans.limits import MAX_SPARSE_FEATURES
from dkmeans.readers.arrays.backing import fingerprint_behind
from dkmeans.readers.rows import is_sparse
from dkmeans.readers.source import Source, Sparsity
from dkmeans.readers.sparse.checks import (
    check_index_type,
    check_indices,
    check_starts,
    checked_rows,
    malformed,
    value_type,
)

_MOST_EDGES = 4096
"""Enough to give blocks about equal numbers of values."""
_VALUE_DIMENSIONS = {"csr": 1, "csc": 1, "coo": 1, "lil": 1, "dia": 2, "bsr": 3}


def check_shape(shape: tuple[int, ...], name: str) -> None:
    if len(shape) != 2:
        raise DataError(
            f"{name} must have two dimensions, but its shape is {shape}. Reshape your data to rows by features."
        )
    if shape[1] > MAX_SPARSE_FEATURES:
        raise DataError(f"{name} has {shape[1]:,} features, past the limit of {MAX_SPARSE_FEATURES:,} for sparse rows.")


def as_sparse_rows(matrix: Any, name: str = "X") -> SparseRows:
    if hasattr(matrix, "fill_value"):  # Of the `sparse` package.
        if matrix.fill_value != 0:
            raise DataError(f"What {name} does not store is {matrix.fill_value}, but it must be zero.")
        matrix = matrix.asformat("coo").to_scipy_sparse()
    check_shape(matrix.shape, name)
    value_type(matrix.dtype, name)
    _check_convertible(matrix, name)
    matrix = matrix.tocsr()
    starts = check_starts(matrix.indptr, matrix.shape[0], matrix.data.size, name)
    return checked_rows(matrix.data, matrix.indices, starts, matrix.shape[1], name)


def _check_convertible(matrix: Any, name: str) -> None:
    """SciPy's conversions trust a matrix's arrays, and write out of bounds if they have been changed to disagree."""
    (rows, features), form = matrix.shape, matrix.format
    if form in _VALUE_DIMENSIONS and matrix.data.ndim != _VALUE_DIMENSIONS[form]:
        raise malformed(name, f"its values have the shape {matrix.data.shape}")
    if form == "csc":
        _check_compressed(matrix, features, rows, "row", name)
    elif form == "bsr":
        high, wide = matrix.blocksize
        if not (high and wide) or rows % high or features % wide:
            raise malformed(name, f"blocks of {high:,} by {wide:,} do not divide it")
        _check_compressed(matrix, rows // high, features // wide, "column", name)
    elif form == "coo":
        if not matrix.data.shape == matrix.row.shape == matrix.col.shape:
            raise malformed(name, "its values, rows and columns differ in number")
        check_indices(matrix.row, rows, "row", name)
        check_indices(matrix.col, features, "column", name)
    elif form == "dia":
        check_index_type(matrix.offsets.shape, matrix.offsets.dtype, "offsets", name)
        if not len(matrix.data) == len(matrix.offsets) == len(np.unique(matrix.offsets)):
            raise malformed(name, "it needs a different offset for each diagonal")
    elif form == "lil" and (len(matrix.rows) != rows or list(map(len, matrix.rows)) != list(map(len, matrix.data))):
        raise malformed(name, "its lists of values and of columns differ in length")


def _check_compressed(matrix: Any, lines: int, size: int, what: str, name: str) -> None:
    starts = check_starts(matrix.indptr, lines, min(len(matrix.data), len(matrix.indices)), name)
    check_indices(matrix.indices[: starts[-1]], size, what, name)


def open_matrix(matrix: Any) -> Source:
    rows = as_sparse_rows(matrix)
    edges = np.append(np.arange(0, len(rows), 1 + len(rows) // _MOST_EDGES), len(rows))
    return Source(rows, sparsity=Sparsity(edges, rows.starts[edges]))


def open_lazy(array: Any) -> Source:
    """The blocks are computed once here, to check them and to count their values."""
    import dask
    from scipy.sparse import csr_array

    check_shape(array.shape, "X")
    meta = csr_array((0, 0), dtype=value_type(array.dtype, "X"))
    if np.isnan(array.shape).any():
        array = array.copy().compute_chunk_sizes()
    rows = array.map_blocks(partial(_as_csr, meta.dtype), meta=meta)
    rows = rows.rechunk({1: -1}, method="tasks")
    counts = dask.compute(*(dask.delayed(_stored)(block) for block in rows.to_delayed().ravel()))  # type: ignore[attr-defined, no-untyped-call]
    sparsity = Sparsity(starts_of(rows.chunks[0]), starts_of(counts))
    return Source(rows, sparsity=sparsity, fingerprint=fingerprint_behind([array]))


def _as_csr(dtype: np.dtype[Any], block: Any, block_info: Any) -> Any:
    """Dask does not check that a block has the kind, the type or the shape that its array declares."""
    from scipy.sparse import csr_array

    if block.shape != (declared := block_info[None]["chunk-shape"]):
        raise DataError(f"A block of X has the shape {block.shape}, where its Dask array declares {declared}.")
    return as_sparse_rows(block if is_sparse(block) else csr_array(block)).to_scipy().astype(dtype, copy=False)


def _stored(block: Any) -> int:
    return int(block.nnz)
