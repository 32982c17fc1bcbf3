"""Moving rows between clusters' exact sums, once their labels are settled."""

from typing import Any

from dkmeans.kernels.dense.rows import RowView, point_batch, point_start, point_values
from dkmeans.kernels.jit import helper, kernel
from dkmeans.kernels.simd.arithmetic import splat
from dkmeans.kernels.simd.memory import pointer
from dkmeans.kernels.space import DOUBLES
from dkmeans.kernels.sums.limbs import Sums, grid_of, product_error, transfer


@helper
def move_rows(rows: RowView, weights: Any, which: Any, new: Any, old: Any, count: int, sums: Sums, points: Any) -> None:
    """Move rows from their `old` cluster, or from none if that is -1, to their `new` one."""
    limbs, counts, grid = pointer(sums.limbs, 0), pointer(sums.counts, 0), grid_of(sums.units)
    depth = len(sums.units)
    pitch = sums.limbs.shape[1] * depth * DOUBLES
    for first in range(0, count, len(points)):
        last = min(count, first + len(points))
        batch = point_batch(rows, pointer(which, first), last - first, points)
        for r in range(first, last):
            start, to, away = point_start(batch, r - first), new[r] * pitch, old[r] * pitch
            if not sums.weighted:
                for f in range(0, rows.width, DOUBLES):
                    transfer(point_values(batch, start, f), grid, pointer(limbs, f * depth), to, away)
            for f in range(0, pitch // depth if sums.weighted else 0, DOUBLES):
                x, weight = point_values(batch, start, f) if f < rows.width else splat(1.0, DOUBLES), weights[which[r]]
                for part in range(2):  # The rounded product, then what rounding lost.
                    term = product_error(x, weight) if part else x * weight
                    transfer(term, grid, pointer(limbs, f * depth), to, away)
            counts[new[r]] += 1
            if away >= 0:
                counts[old[r]] -= 1


@kernel
def add_rows(rows: RowView, weights: Any, which: Any, labels: Any, old: Any, sums: Sums, points: Any) -> None:
    """`move_rows` for Python. `which`, `labels` and `old` are int32, of one length; `points` is a `points_buffer`."""
    move_rows(
        rows, pointer(weights, 0), pointer(which, 0), pointer(labels, 0), pointer(old, 0), len(which), sums, points
    )
