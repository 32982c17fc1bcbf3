"""Sparse matrices in memory, in any of SciPy's formats, and Dask arrays whose blocks are such."""

from functools import partial
from typing import Any

import numpy as np

from dkmeans.blocks.sparse_checks import (
    as_sparse_rows,
    check_shape,
    value_type,
)
from dkmeans.blocks.sparse_rows import starts_of
from dkmeans.errors import DataError
from dkmeans.readers.arrays.backing import fingerprint_behind
from dkmeans.readers.rows import is_sparse
from dkmeans.readers.source import Source, Sparsity

_MOST_EDGES = 4096
"""Enough to give blocks about equal numbers of values."""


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
