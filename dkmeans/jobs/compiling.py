"""Filling the kernels' cache, by running small jobs that between them call every kernel in every form."""

import warnings
from collections.abc import Callable
from itertools import product

import numpy as np
from scipy import sparse

from dkmeans.api.choosing_k import silhouette_score, sweep
from dkmeans.api.kmeans import KMeans
from dkmeans.errors import ClusteringWarning, RetryableError
from dkmeans.kernels.dense.rows import as_stored
from dkmeans.kernels.dense.transposing import LEAST_TRANSPOSED
from dkmeans.kernels.jit import cache_folder, can_keep_kernels
from dkmeans.model import Floats

_STORED_TYPES = "?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"
_MANY = 128
"""The least K whose search goes on by shortlists, given few rows for each centre."""
_ESTIMATED = 20_000
"""Rows that are too many for an exact silhouette."""


def compile_all(note: Callable[[str], None]) -> str:
    """Returns the folder that holds the kernels."""
    if not can_keep_kernels():
        raise RetryableError(f"Cannot write to {cache_folder()}; set NUMBA_CACHE_DIR to a folder that can be written.")
    rows = np.random.default_rng(0).integers(1, 100, size=(8 * _MANY, 32)).astype(float)
    parts: dict[str, Callable[[Floats], None]] = {
        "dense rows": _use,
        "each stored type": _use_stored_types,
        "many clusters": _use_many_clusters,
        "sparse rows": _use_sparse_rows,
    }
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ClusteringWarning)
        for name, use in parts.items():
            note(f"Compiling the kernels for {name}.")
            use(rows)
    return str(cache_folder())


def _use(rows: Floats | sparse.csr_array) -> None:
    model = KMeans(3, random_state=0, scale="standard").fit(rows)
    model.transform(rows)
    model.nearest(rows, 2)
    model.linkage()
    KMeans(3, random_state=0).partial_fit(rows).partial_fit(rows)
    KMeans(_MANY // 8, random_state=0, equal_sizes=True).fit(rows).predict(rows)
    sweep(rows, [2, 3], random_state=0)
    repeated = np.arange(_ESTIMATED) % rows.shape[0]
    silhouette_score(rows[repeated], model.labels_[repeated])


def _use_stored_types(rows: Floats) -> None:
    for dtype, metric in product(_STORED_TYPES, ("euclidean", "cosine")):
        stored = rows.astype(dtype)
        model = KMeans(3, random_state=0, metric=metric, init="random").partial_fit(stored).partial_fit(stored)
        stored.flags.writeable = False  # To Numba that is another type.
        model.partial_fit(stored)
        KMeans(3, random_state=0, metric=metric, init="random", missing="mean").fit(stored)
    for dtype in "f4", "f8":
        as_stored(np.zeros((LEAST_TRANSPOSED, 2), dtype, order="F"))


def _use_many_clusters(rows: Floats) -> None:
    KMeans(_MANY, random_state=0).fit(rows)


def _use_sparse_rows(rows: Floats) -> None:
    for dtype in "f4", "f8":
        matrix = sparse.csr_array(np.where(rows > 70, rows, 0).astype(dtype))
        _use(matrix)
        KMeans(3, random_state=0).fit(matrix[:, ::-1])  # Its columns are out of order.
