"""Distances between points, for the silhouette. All are taken from differences in float64, so no offset hurts."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkmeans.kernels import target
from dkmeans.kernels.jit import aligned, helper, kernel, padded
from dkmeans.kernels.simd.arithmetic import root, splat
from dkmeans.kernels.simd.lanes import total
from dkmeans.kernels.simd.memory import load, load_first, pointer, store
from dkmeans.kernels.space import DOUBLES, add_square

_BATCH = target.SPAN // 2
"""Points measured at once, one in each float64 lane."""


@helper
def _add_to_slots(weighted: Any, slots: Any, count: int, sums: Any, pitch: int) -> None:
    for s in range(count):
        at = slots[s] * pitch
        store(sums, at, load(sums, at, _BATCH) + weighted)


@kernel
def _distance_sums(
    points: Any, which: Any, others: Any, floors: Any, weights: Any, slots: Any, tile: Any, sums: Any
) -> None:
    (size, width), count, pitch = others.shape, slots.shape[1], sums.shape[1]
    lanes = pointer(tile, 0)
    for first in range(0, len(which), _BATCH):
        for lane in range(min(_BATCH, len(which) - first)):
            point = pointer(points, which[first + lane] * width)
            for f in range(width):
                lanes[f * _BATCH + lane] = point[f]
        out = pointer(sums, first)
        for j in range(0, size, 2):
            k = min(j + 1, size - 1)
            one, two = pointer(others, j * width), pointer(others, k * width)
            a, b = splat(floors[j], _BATCH), splat(floors[k], _BATCH)
            for f in range(width):
                x = load(tile, f * _BATCH, _BATCH)
                a, b = add_square(a, x - one[f]), add_square(b, x - two[f])
            _add_to_slots(root(a) * weights[j], pointer(slots, j * count), count, out, pitch)
            _add_to_slots(root(b) * weights[k], pointer(slots, k * count), count * (k - j), out, pitch)


def distance_sums(
    points: NDArray[np.float64],
    which: NDArray[np.intp],
    others: NDArray[np.float64],
    floors: NDArray[np.float64],
    weights: NDArray[np.float64],
    slots: NDArray[np.int32],
    size: int,
) -> NDArray[np.float64]:
    """A table of `size` slots by `points[which]`, of weighted sums of distances to `others`.

    `floors[j]` is added to each squared distance to `others[j]`, whose distances count in every slot of `slots[j]`.
    """
    # An odd number of cache lines between slots spreads them over the cache's sets.
    sums = aligned((size, padded(len(which), max(_BATCH, 16)) + DOUBLES), np.float64)
    _distance_sums(points, which, others, floors, weights, slots, aligned(points.shape[1] * _BATCH, np.float64), sums)
    return sums[:, : len(which)]


def distances(
    points: NDArray[np.float64], which: NDArray[np.intp], others: NDArray[np.float64], floors: NDArray[np.float64]
) -> NDArray[np.float64]:
    """`others` by `points[which]`, with `floors` as in `distance_sums`."""
    slots = np.arange(len(others), dtype=np.int32).reshape(-1, 1)
    return distance_sums(points, which, others, floors, np.ones(len(others)), slots, len(others))


@kernel
def distance_moments(points: Any, which: Any, begins: Any, ends: Any, others: Any, weights: Any, out: Any) -> None:
    """Weighted sums of 1, d and d squared, from each `points[which[i]]` to `points[others[begins[i] : ends[i]]]`.

    A point's distance to itself is left out. `out` is 3 by `len(which)`.
    """
    width = points.shape[1]
    whole = (width - 1) // DOUBLES * DOUBLES
    for i in range(len(which)):
        x = pointer(points, which[i] * width)
        mass = first = second = 0.0
        for j in range(begins[i], ends[i]):
            y = pointer(points, others[j] * width)
            rest = load_first(x, whole, width - whole, DOUBLES) - load_first(y, whole, width - whole, DOUBLES)
            squares = rest * rest
            for f in range(0, whole, DOUBLES):
                squares = add_square(squares, load(x, f, DOUBLES) - load(y, f, DOUBLES))
            squared, weight = total(squares), weights[j] * (others[j] != which[i])
            mass += weight
            first += weight * np.sqrt(squared)
            second += weight * squared
        out[0, i], out[1, i], out[2, i] = mass, first, second
