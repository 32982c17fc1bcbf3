"""A point's dot product with every centre. No multiply-add is fused, so every processor gives the same bits."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkmeans.kernels.jit import aligned, helper
from dkmeans.kernels.simd.arithmetic import splat
from dkmeans.kernels.simd.memory import load, pointer, store
from dkmeans.kernels.space import SINGLES
from dkmeans.kernels.sparse.centres import ByFeature
from dkmeans.kernels.sparse.rows import Point, RowView, factors_of, point_buffer


class Workspace(NamedTuple):
    point: NDArray[np.float64]
    products: NDArray[Any]  # For each centre, in the type of the packed ones.
    values: NDArray[Any]  # Two rows: the point's rescaled values that meet a run, and those that meet a list.
    places: NDArray[np.int64]  # Three rows: where those runs begin, and where those lists begin and end.


def workspace_for(rows: RowView, packed: ByFeature) -> Workspace:
    dtype, room = packed.runs.dtype, rows.longest + 1
    products = aligned(packed.runs.shape[1], dtype)
    return Workspace(point_buffer(rows), products, np.empty((2, room), dtype), np.empty((3, room), np.int64))


def _run_adder(lanes: int) -> Any:
    @helper
    def add_runs(runs: Any, places: Any, values: Any, count: int, products: Any, first: int) -> None:
        """The products of `lanes` centres from `first` on are added up in registers."""
        sums = splat(products.dtype.type(0), lanes)
        for q in range(count):
            sums += load(runs, first + places[q], lanes) * values[q]
        store(products, first, sums)

    return add_runs


_add_one, _add_two, _add_four = (_run_adder(vectors * SINGLES) for vectors in (1, 2, 4))


@helper
def multiply(rows: RowView, point: Point, packed: ByFeature, scratch: Workspace) -> float:
    """Fill `scratch.products`. Returns the point's squared length; both are in the units of the packed centres."""
    room, pitch, factors = scratch.values.shape[1], packed.runs.shape[1], factors_of(rows)
    for_runs, for_lists = pointer(scratch.values, 0), pointer(scratch.values, room)
    places, begins, ends = pointer(scratch.places, 0), pointer(scratch.places, room), pointer(scratch.places, 2 * room)
    square, runs, lists = 0.0, 0, 0
    for q in range(point.size):  # Sorted into the two kinds with no branch, which would be mispredicted.
        value = point.values[q] * factors[point.columns[q]] if rows.is_scaled else point.values[q]
        value *= packed.scale
        square += value * value
        place = pointer(packed.places, 2 * point.columns[q])
        begin, end = int(place[0]), int(place[1])
        places[runs], for_runs[runs] = ~begin * pitch, value
        begins[lists], ends[lists], for_lists[lists] = begin, end, value
        runs, lists = runs + (begin < 0), lists + (begin > 0)
    j = 0
    while j < pitch:
        if pitch - j >= 4 * SINGLES:
            _add_four(packed.runs, places, for_runs, runs, scratch.products, j)
            j += 4 * SINGLES
        elif pitch - j >= 2 * SINGLES:
            _add_two(packed.runs, places, for_runs, runs, scratch.products, j)
            j += 2 * SINGLES
        else:
            _add_one(packed.runs, places, for_runs, runs, scratch.products, j)
            j += SINGLES
    products, owners, listed = pointer(scratch.products, 0), pointer(packed.owners, 0), pointer(packed.listed, 0)
    for q in range(lists):
        for p in range(begins[q], ends[q]):
            products[owners[p]] += listed[p] * for_lists[q]
    return square
