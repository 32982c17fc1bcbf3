"""One visit to each labelled row: its cluster's spread, and its chance of a place in the cluster's sample."""

from typing import Any

import numpy as np

from dkmeans.kernels.jit import helper, kernel
from dkmeans.kernels.simd.arithmetic import splat
from dkmeans.kernels.simd.lanes import lane_numbers, where
from dkmeans.kernels.simd.memory import pointer
from dkmeans.kernels.space import DOUBLES
from dkmeans.kernels.sums.limbs import grid_of, transfer


@helper
def _replace_least(keys: Any, picks: Any, size: int, key: float, pick: int) -> None:
    """In a min-heap of `keys`, each with its row in `picks`."""
    at, child = 0, 1
    while child < size:
        if keys[min(child + 1, size - 1)] < keys[child]:
            child += 1
        if keys[child] >= key:
            break
        keys[at], picks[at] = keys[child], picks[child]
        at, child = child, 2 * child + 1
    keys[at], picks[at] = key, pick


@kernel
def add_spreads(
    labels: Any,
    weights: Any,
    squared: Any,
    draws: Any,
    scales: Any,
    units: Any,
    limbs: Any,
    counts: Any,
    keys: Any,
    picks: Any,
) -> None:
    """Add w, w r and w r^2 to the first lanes of each cluster's `limbs`, and count the rows that have weight.

    `scales` bring w and r^2 to at most one. `keys` and `picks` are two heaps for each cluster, which keep the rows
    with the largest w / u and w r^2 / u, where u is the row's draw. A label of -1 is left out.
    """
    size, depth, lanes = keys.shape[1], len(units), lane_numbers(DOUBLES)
    weight_scale, square_scale, grid = scales[0], scales[1], grid_of(units)
    for i in range(len(labels)):
        label, square, draw = pointer(labels, 0)[i], pointer(squared, 0)[i] * square_scale, pointer(draws, 0)[i]
        weight = (pointer(weights, 0)[i] if len(weights) else 1.0) * weight_scale
        if label < 0 or weight == 0:
            continue
        terms = where(lanes == 1, np.sqrt(square), where(lanes == 2, square, splat(1.0, DOUBLES))) * weight
        transfer(terms, grid, pointer(limbs, 0), label * depth * DOUBLES, -1)
        pointer(counts, 0)[label] += 1
        for heap in range(2):
            at, priority = (2 * label + heap) * size, weight * square if heap else weight
            # The first test, slack by more than any rounding, spares most rows the division.
            if priority >= pointer(keys, 0)[at] * draw * 0.999 and priority / draw > pointer(keys, 0)[at]:
                _replace_least(pointer(keys, at), pointer(picks, at), size, priority / draw, i)
