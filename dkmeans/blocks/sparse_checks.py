"""From a matrix or its three arrays, as anybody may have written them, to `SparseRows` that kernels can trust.

The caller's arrays are never changed, and are copied only where they are of another type or out of order.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkmeans.blocks.sparse_rows import SparseRows
from dkmeans.errors import DataError, check_numeric
from dkmeans.kernels.sparse.ordering import in_order
from dkmeans.limits import MAX_SPARSE_FEATURES

_VALUE_DIMENSIONS = {"csr": 1, "csc": 1, "coo": 1, "lil": 1, "dia": 2, "bsr": 3}


def malformed(name: str, fault: str) -> DataError:
    return DataError(f"{name} is not a valid sparse matrix: {fault}.")


def value_type(dtype: np.dtype[Any], name: str) -> np.dtype[Any]:
    """float32 for the types that it holds exactly, and otherwise float64."""
    check_numeric(dtype, name)
    return np.dtype(np.float32 if np.can_cast(dtype, np.float32) else np.float64)


def check_index_type(shape: tuple[int, ...], dtype: np.dtype[Any], what: str, name: str) -> None:
    if len(shape) != 1 or dtype.kind not in "iu":
        raise malformed(name, f"its {what} must be a list of whole numbers, not {dtype} of shape {shape}")


def check_starts(starts: NDArray[Any], count: int, stored: int, name: str, first: int = 0) -> NDArray[np.int64]:
    """An `indptr`, or its part from row `first` on, for `count` rows of a matrix that has `stored` values."""
    check_index_type(starts.shape, starts.dtype, "indptr", name)
    if len(starts) != count + 1:
        raise malformed(name, f"its indptr has {len(starts):,} entries where its shape calls for {count + 1:,}")
    if starts[0] < 0 or (starts[0] and not first):
        raise malformed(name, f"its indptr begins at {starts[0]:,}, not at 0")
    if (falls := starts[1:] < starts[:-1]).any():
        raise malformed(name, f"its indptr falls after entry {first + int(falls.argmax()):,}")
    if starts[-1] > stored:
        raise malformed(name, f"its indptr reaches {starts[-1]:,}, but it has only {stored:,} values")
    return np.ascontiguousarray(starts, np.int64)


def check_indices(indices: NDArray[Any], size: int, what: str, name: str) -> None:
    """`what` they count is "row" or "column"."""
    check_index_type(indices.shape, indices.dtype, f"{what} indices", name)
    if len(indices) and not 0 <= indices.min() <= indices.max() < size:
        bad = indices[(indices < 0) | (indices >= size)][0]
        raise malformed(name, f"it has {size:,} {what}s, but a value in {what} {bad:,}")


def checked_rows(
    values: NDArray[Any], columns: NDArray[Any], starts: NDArray[np.int64], features: int, name: str
) -> SparseRows:
    """`starts` have been checked, and begin at 0. Repeated entries are added up, as in SciPy."""
    if values.shape != columns.shape:
        raise malformed(name, f"it has {values.size:,} values for {columns.size:,} indices")
    values, columns = values[: starts[-1]], columns[: starts[-1]]
    check_indices(columns, features, "column", name)
    converted = (
        np.require(values, value_type(values.dtype, name), ["C", "A"]),
        np.require(columns, np.int32, ["C", "A"]),
    )
    rows = SparseRows(*converted, starts, features)
    if ordered := in_order(rows.values, rows.columns, starts):
        return SparseRows(*ordered, starts, features)
    matrix = rows.with_values(values.astype(rows.dtype if values.dtype == np.float16 else values.dtype.type))
    summed = SparseRows.of_scipy(matrix.to_scipy())  # In the stored type, in which true and true are true.
    return summed.with_values(summed.values.astype(rows.dtype, copy=False))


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
