"""Sparse points that lie part of the way between others, with the bits of the same arithmetic on their dense form."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkmeans.kernels.jit import for_kernels, kernel
from dkmeans.kernels.simd.memory import pointer
from dkmeans.kernels.sparse.rows import Points, point_at


def blend(origins: Points, targets: Points, shares: NDArray[np.float64]) -> Points:
    """`origin + (target - origin) * share` for each pair, with no zero stored. A share of 1 gives the target itself."""
    assert len(origins.starts) == len(targets.starts) == len(shares) + 1, "Kernels do not check their indices."
    room = len(origins.values) + len(targets.values)
    out = Points(np.empty(room), np.empty(room, np.int32), np.zeros(len(shares) + 1, np.int64))
    _blend(origins, targets, for_kernels(shares, np.float64), out)
    return Points(out.values[: out.starts[-1]], out.columns[: out.starts[-1]], out.starts)


@kernel
def _blend(origins: Points, targets: Points, shares: Any, out: Points) -> None:
    values, columns, at = pointer(out.values, 0), pointer(out.columns, 0), 0
    for j, share in enumerate(shares):
        origin, target, p = point_at(origins, j), point_at(targets, j), 0
        for q in range(target.size + 1):
            column = target.columns[q] if q < target.size else 2**31
            while p < origin.size and origin.columns[p] < column:
                value = origin.values[p] - origin.values[p] * share
                values[at], columns[at] = value, origin.columns[p]
                at, p = at + (value != 0), p + 1
            if q < target.size:
                is_shared = p < origin.size and origin.columns[p] == column
                before = origin.values[p] if is_shared and share < 1 else 0.0
                value = before + (target.values[q] - before) * share
                values[at], columns[at] = value, column
                at, p = at + (value != 0), p + is_shared
        out.starts[j + 1] = at
