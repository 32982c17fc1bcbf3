"""From the three arrays of compressed rows, as anybody may have written them, to `SparseRows` that kernels can trust.

The caller's arrays are never changed, and are copied only where they are of another type or out of order.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkmeans.blocks.sparse_rows import SparseRows
from dkmeans.errors import DataError
from dkmeans.kernels.sparse.ordering import in_order
from dkmeans.readers.rows import check_numeric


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
