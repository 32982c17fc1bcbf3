"""The distance from every row to every centre, from differences in float64: right at any offset."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkmeans.kernels.dense.rows import RowView, read_points
from dkmeans.kernels.dense.scans import BATCH, list_rows
from dkmeans.kernels.dense.screens.centres import SETTLE_GROUP
from dkmeans.kernels.jit import aligned, kernel, padded
from dkmeans.kernels.simd.arithmetic import convert, root, splat
from dkmeans.kernels.simd.lanes import lane
from dkmeans.kernels.simd.memory import load, on_stack, pointer, store_first
from dkmeans.kernels.space import DOUBLES, FACTOR, add_square


def scaled_columns(centres: NDArray[np.float64], rows: RowView) -> NDArray[np.float64]:
    """The centres times their columns' factors: group by column by centre."""
    scaled = np.zeros((padded(len(centres), SETTLE_GROUP), rows.width))
    np.multiply(centres[:, : rows.width], rows.space[FACTOR, : rows.width], out=scaled[: len(centres)])
    columns = aligned((len(scaled) // SETTLE_GROUP, rows.width, SETTLE_GROUP), np.float64)
    columns[:] = scaled.reshape(-1, SETTLE_GROUP, rows.width).transpose(0, 2, 1)
    return columns


def distance_table(rows: RowView, columns: NDArray[np.float64], out: NDArray[Any]) -> float:
    """Fill `out`, rows by centres. Returns the summed distance to the first centre, which shows any bad value."""
    return float(_fill(rows, columns, out, aligned((16, rows.stride), np.float64)))


@kernel
def _fill(rows: RowView, columns: Any, out: Any, points: Any) -> float:
    k, stride, checksum, which = out.shape[1], rows.stride, 0.0, on_stack(BATCH, np.int32)
    for first in range(0, rows.size, len(points)):
        count = list_rows(rows, first, which, points)
        read_points(rows, which, count, pointer(points, 0))
        for f in range(0, rows.width, DOUBLES):
            for at in range(f, count * stride, stride):
                scaled = load(points, at, DOUBLES) * load(rows.space, FACTOR * stride + f, DOUBLES)
                store_first(points, at, DOUBLES, scaled)
        for j in range(0, k, SETTLE_GROUP):
            for r in range(0, count, 4):  # Four rows share each load of the centres.
                x = pointer(points, r * stride)
                a = b = c = d = splat(0.0, SETTLE_GROUP)
                for f in range(rows.width):
                    centres = load(columns, j * rows.width + f * SETTLE_GROUP, SETTLE_GROUP)
                    a, b = add_square(a, x[f] - centres), add_square(b, x[stride + f] - centres)
                    c, d = add_square(c, x[2 * stride + f] - centres), add_square(d, x[3 * stride + f] - centres)
                for i in range(min(4, count - r)):
                    distances, a, b, c = root(a), b, c, d
                    store_first(out, (first + r + i) * k + j, k - j, convert(distances, out.dtype))
                    checksum += lane(distances, 0)
    return checksum
