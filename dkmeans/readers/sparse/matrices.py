"""Sparse matrices in memory, in any of SciPy's formats, and Dask arrays whose blocks are such."""

from typing import Any

import numpy as np

from dkmeans.blocks.sparse_rows import SparseRows, starts_of
from dkmeans.errors import DataError
from dkmeans.limits import MAX_SPARSE_FEATURES
from dkmeans.readers.arrays.backing import fingerprint_behind
from dkmeans.readers.source import Source, Sparsity
from dkmeans.readers.sparse.checks import check_indices, check_starts, checked_rows, malformed, value_type

_MOST_EDGES = 4096
"""Enough to give blocks about equal numbers of values."""


def check_shape(shape: tuple[int, ...], name: str) -> None:
    if len(shape) != 2:
        raise DataError(
            f"{name} must have two dimensions, but its shape is {shape}. Reshape your data to rows by features."
        )
    if shape[1] > MAX_SPARSE_FEATURES:
        raise DataError(f"{name} has {shape[1]:,} features, past the limit of {MAX_SPARSE_FEATURES:,} for sparse rows.")


def as_sparse_rows(matrix: Any, name: str = "X") -> SparseRows:
    """SciPy converts without checking, so each format is checked as it is."""
    if hasattr(matrix, "fill_value"):  # Of the `sparse` package.
        if matrix.fill_value != 0:
            raise DataError(f"What {name} does not store is {matrix.fill_value}, but it must be zero.")
        matrix = matrix.asformat("coo").to_scipy_sparse()
    check_shape(matrix.shape, name)
    value_type(matrix.dtype, name)
    rows, features = matrix.shape
    if matrix.format in ("csc", "bsr"):
        high, wide = getattr(matrix, "blocksize", (1, 1))
        lines, size, what = (
            (features, rows, "row") if matrix.format == "csc" else (rows // high, features // wide, "column")
        )
        starts = check_starts(matrix.indptr, lines, min(len(matrix.data), len(matrix.indices)), name)
        check_indices(matrix.indices[: starts[-1]], size, what, name)
    elif matrix.format == "coo":
        if not matrix.data.shape == matrix.row.shape == matrix.col.shape:
            raise malformed(name, "its values, rows and columns differ in number")
        check_indices(matrix.row, rows, "row", name)
        check_indices(matrix.col, features, "column", name)
    matrix = matrix.tocsr()
    starts = check_starts(matrix.indptr, rows, len(matrix.data), name)
    return checked_rows(matrix.data, matrix.indices, starts, features, name)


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
    rows = array.map_blocks(_as_csr, meta=meta)
    if np.isnan(rows.shape).any():
        rows.compute_chunk_sizes()
    rows = rows.rechunk({1: -1}, method="tasks")
    counts = dask.compute(*(dask.delayed(_stored)(block) for block in rows.to_delayed().ravel()))  # type: ignore[attr-defined, no-untyped-call]
    sparsity = Sparsity(starts_of(rows.chunks[0]), starts_of(counts))
    return Source(rows, sparsity=sparsity, fingerprint=fingerprint_behind([array]))


def _as_csr(block: Any) -> Any:
    return as_sparse_rows(block).to_scipy()


def _stored(block: Any) -> int:
    return int(block.nnz)
