"""Putting each row's values in the order of their columns. scikit-learn's text vectorisers leave them in any order."""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkmeans.kernels.jit import for_kernels, helper, kernel
from dkmeans.kernels.simd.lanes import bits, count_bits
from dkmeans.kernels.simd.memory import load_first, pointer, pointer_at
from dkmeans.kernels.space import SINGLES
from dkmeans.threads import default_threads, map_directly

_LANES = 2 * SINGLES
_MOST_COUNTED = 16 * _LANES
"""In a row of up to so many values, a value's place is found by counting the lesser columns. Others are sorted."""
_VALUES_FOR_A_THREAD = 2**18


def in_order(values: NDArray[Any], columns: NDArray[np.int32], starts: NDArray[np.int64]) -> tuple[Any, Any] | None:
    """The values and columns in order, which are the same arrays if they are so already. None if a column repeats.

    The arrays are contiguous, `starts` do not fall, and no column is negative.
    """
    starts = for_kernels(starts)
    if _are_in_order(columns.ctypes.data, starts):
        return values, columns
    ordered = np.empty_like(values), np.empty_like(columns)
    addresses = tuple(array.ctypes.data for array in (values, columns, *ordered))
    threads = 1 if len(values) < _VALUES_FOR_A_THREAD else default_threads()
    edges = [0, *np.searchsorted(starts, np.arange(1, threads) * len(values) // threads), len(starts) - 1]
    parts = [starts[first : last + 1] for first, last in pairwise(edges)]
    map_directly(lambda part: _order_short_rows(*addresses, values.itemsize == 4, part), parts, threads)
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
        count += count_bits(bits(load_first(columns, p, left, _LANES) < column) & ~(-1 << left))
    return count


@kernel
def _order_short_rows(
    values: int, columns: int, new_values: int, new_columns: int, is_single: bool, starts: Any
) -> None:
    """A repeated column leaves a place unfilled, which keeps a -1 that is out of order."""
    for i in range(len(starts) - 1):
        start, size = starts[i], starts[i + 1] - starts[i]
        row, out = pointer(pointer_at(columns, np.int32), start), pointer(pointer_at(new_columns, np.int32), start)
        for q in range(size if size <= _MOST_COUNTED else 0):
            out[q] = -1
        for q in range(size if size <= _MOST_COUNTED else 0):
            place = _count_lesser(row, size, row[q])
            out[place] = row[q]
            if is_single:
                pointer_at(new_values, np.float32)[start + place] = pointer_at(values, np.float32)[start + q]
            else:
                pointer_at(new_values, np.float64)[start + place] = pointer_at(values, np.float64)[start + q]
