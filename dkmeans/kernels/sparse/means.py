"""From sparse sums to sparse centres, with the bits that `sums.means` gives."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkmeans.kernels.jit import helper, kernel
from dkmeans.kernels.simd.memory import load, pointer, store
from dkmeans.kernels.simd.segments import column
from dkmeans.kernels.space import DOUBLES
from dkmeans.kernels.sparse.rows import Point, Points, point_at, squared_length
from dkmeans.kernels.sparse.sums import SparseSums, copy_values
from dkmeans.kernels.sums.limbs import Sums, zero_sums
from dkmeans.kernels.sums.means import mass_at, mean_at

_BATCH = 16 * DOUBLES
"""Entries that are put in the dense layout at a time."""
_TWO_LIMBS = 2 * DOUBLES


def sparse_means(sums: SparseSums, width: int, cosine: bool, centres: Points) -> tuple[Points, NDArray[np.float64]]:
    """For each of the `centres`, its cluster's mean and weight. An empty cluster keeps its centre."""
    sums, k = sums.writable(), len(centres.starts) - 1
    room = int(np.maximum(np.diff(sums.starts[: k + 1]), np.diff(centres.starts)).sum()) + _BATCH
    means, masses = Points(np.empty(room), np.empty(room, np.int32), np.zeros(k + 1, np.int64)), np.empty(k)
    _means(sums, width, cosine, centres, means, masses, zero_sums(1, _BATCH, sums.units, False))
    return Points(means.values[: means.starts[-1]], means.columns[: means.starts[-1]], means.starts), masses


@helper
def _lay_out(sums: SparseSums, first: int, count: int, batch: Sums) -> None:
    depth = len(sums.units)
    limbs, out = pointer(sums.limbs, first * depth), pointer(batch.limbs, 0)
    whole = count & -DOUBLES if depth == 2 else 0  # The usual depth, for which one shuffle takes each limb apart.
    for p in range(0, 2 * whole, _TWO_LIMBS):
        pairs = load(limbs, p, _TWO_LIMBS)
        store(out, p, column(pairs, 0, 2))
        store(out, p + DOUBLES, column(pairs, 1, 2))
    for limb in range(depth):
        for p in range(whole, count):
            out[(p & -DOUBLES) * depth + limb * DOUBLES + (p & DOUBLES - 1)] = limbs[p * depth + limb]


@kernel
def _means(
    sums: SparseSums, width: int, cosine: bool, centres: Points, means: Points, masses: Any, batch: Sums
) -> None:
    zero = width - width  # A plain 0 has a type of its own, for which helpers would be compiled once more.
    for j in range(len(masses)):
        first, last, at = sums.starts[j], sums.starts[j + 1], means.starts[j]
        mass, mass_rest = 0.0 if sums.weighted else float(sums.counts[j]), 0.0
        if last > first and sums.columns[last - 1] == width:
            last -= 1
            _lay_out(sums, last, zero + 1, batch)
            mass, mass_rest = mass_at(batch, zero)
        mean = Point(pointer(means.values, at), pointer(sums.columns, first), last - first)
        for p in range(0, mean.size, _BATCH):
            count = min(_BATCH, mean.size - p)
            _lay_out(sums, first + p, count, batch)
            for q in range(0, count, DOUBLES):
                store(mean.values, p + q, mean_at(batch, q * len(sums.units), mass, mass_rest))
        length = np.sqrt(squared_length(mean)) if cosine else 1.0
        values, columns = pointer(means.values, at), pointer(means.columns, at)
        if not (mass > 0 and length > 0):
            mean = point_at(centres, j)
            copy_values(mean.values, mean.size, values)
        elif cosine:
            for p in range(mean.size):
                values[p] /= length
        copy_values(mean.columns, mean.size, columns)
        masses[j], means.starts[j + 1] = mass, at + mean.size
