"""Putting each row's values in the order of their columns. scikit-learn's text vectorisers leave them in any order."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkmeans.kernels.jit import for_kernels, helper, kernel
from dkmeans.kernels.simd.arithmetic import splat
from dkmeans.kernels.simd.lanes import bits, count_bits
from dkmeans.kernels.simd.memory import load_first, pointer, pointer_at, store_first
from dkmeans.kernels.simd.opaque import opaque
from dkmeans.kernels.space import SINGLES
from dkmeans.kernels.sparse.threaded import map_spans

_LANES = 2 * SINGLES
_MOST_COUNTED = 16 * _LANES
"""In a row of up to so many values, a value's place is found by counting the lesser columns. Others are sorted."""


def in_order(values: NDArray[Any], columns: NDArray[np.int32], starts: NDArray[np.int64]) -> tuple[Any, Any] | None:
    """The values and columns in order, which are the same arrays if they are so already. None if a column repeats.

    The arrays are contiguous, `starts` do not fall, and no column is negative.
    """
    starts = for_kernels(starts)
    if _are_in_order(columns.ctypes.data, starts):
        return values, columns
    ordered = np.empty_like(values), np.empty_like(columns)
    addresses = tuple(array.ctypes.data for array in (values, columns, *ordered))
    is_single = values.itemsize == 4
    map_spans(lambda first, last: _order_short_rows(*addresses, is_single, starts[first : last + 1]), starts)
    for row in np.flatnonzero(np.diff(starts) > _MOST_COUNTED):
        stored = slice(starts[row], starts[row + 1])
        order = np.argsort(columns[stored])
        ordered[0][stored], ordered[1][stored] = values[stored][order], columns[stored][order]
    return ordered if _are_in_order(ordered[1].ctypes.data, starts) else None


@kernel
def _are_in_order(address: int, starts: Any) -> bool:
    """Whether columns fail to rise only where a row begins."""
    columns, falls = pointer_at(address, np.int32), 0
    for i in range(len(starts) - 1):
        if 0 < starts[i] < starts[i + 1]:
            falls -= columns[starts[i]] <= columns[starts[i] - 1]
    for p in range(1, starts[-1]):
        falls += columns[p] <= columns[p - 1]
    return falls == 0


@helper
def _count_lesser(columns: Any, size: int, column: Any) -> int:
    count = 0
    for p in range(0, size, _LANES):
        left = min(size - p, _LANES)
        count += count_bits(bits(load_first(columns, opaque(p), left, _LANES) < column) & ~(-1 << left))
    return count


@kernel
def _order_short_rows(
    values: int, columns: int, new_values: int, new_columns: int, is_single: bool, starts: Any
) -> None:
    """A repeated column leaves a place unfilled, which keeps a -1 that is out of order."""
    for i in range(len(starts) - 1):
        start, size = starts[i], starts[i + 1] - starts[i]
        row, out = pointer(pointer_at(columns, np.int32), start), pointer(pointer_at(new_columns, np.int32), start)
        for q in range(0, size, _LANES):
            store_first(out, opaque(q), min(size - q, _LANES), splat(np.int32(-1), _LANES))
        for q in range(size if size <= _MOST_COUNTED else 0):
            place = _count_lesser(row, size, row[opaque(q)])
            out[place] = row[q]
            if is_single:
                pointer_at(new_values, np.float32)[start + place] = pointer_at(values, np.float32)[start + q]
            else:
                pointer_at(new_values, np.float64)[start + place] = pointer_at(values, np.float64)[start + q]
