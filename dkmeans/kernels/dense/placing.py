"""Seeding and merging centres. No multiply-add is fused here, so every processor places them alike."""

import math
from typing import Any

from dkmeans.kernels.jit import helper, kernel
from dkmeans.kernels.simd.arithmetic import lesser, splat
from dkmeans.kernels.simd.lanes import total
from dkmeans.kernels.simd.memory import load, pointer, store
from dkmeans.kernels.space import squared_distance

LANES = 16
"""Rows in a group."""


@helper
def _draw(shares: Any, groups: int, weights: Any, nearest: Any, fraction: float) -> int:
    """The row at `fraction` of the running total of weight times squared distance; `shares` has it by group."""
    target, low, high = fraction * shares[groups - 1], 0, groups - 1
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if shares[middle] > target else (middle + 1, high)
    target -= shares[low - 1] if low else 0.0
    drawn = 0  # When every row lies on a centre already.
    for i in range(low * LANES, (low + 1) * LANES):
        if target >= 0 and weights[i] * nearest[i] > 0:
            drawn = i
        target -= weights[i] * nearest[i]
    return drawn


@kernel
def greedy_plus_plus(columns: Any, weights: Any, fractions: Any, chosen: Any, work: Any, trials: Any) -> None:
    """Of several rows drawn by their weighted squared distance, choose the one that leaves the least error; repeat.

    `columns` is group by column by row, and `fractions` is centre by trial. `work[0]` starts as ones and ends as
    each row's squared distance to the nearest chosen; `work` has two more rows, and one for each trial.
    """
    groups, width, size = len(columns), columns.shape[1], work.shape[1]
    nearest, shares = pointer(work, 0), pointer(work, size)
    errors, tried = pointer(work, 2 * size), pointer(work, 3 * size)
    rows, drawn = pointer(columns, 0), pointer(trials, 0)
    for j in range(len(chosen)):
        running, count = 0.0, len(trials) if j else 1
        for g in range(groups):
            running += total(load(nearest, g * LANES, LANES) * load(weights, g * LANES, LANES))
            shares[g] = running
        for t in range(count):
            drawn[t] = _draw(shares, groups, pointer(weights, 0), nearest, pointer(fractions, j * len(trials))[t])
            store(errors, t * LANES, splat(0.0, LANES))
        for i in range(0, groups * LANES, LANES):
            before = load(nearest, i, LANES) if j else splat(math.inf, LANES)
            for t in range(count):
                centre, squares = pointer(rows, (drawn[t] & -LANES) * width + (drawn[t] & LANES - 1)), splat(0.0, LANES)
                for f in range(0, width * LANES, LANES):
                    difference = load(rows, i * width + f, LANES) - centre[f]
                    squares += difference * difference
                squares = lesser(squares, before)
                store(tried, t * size + i, squares)
                store(errors, t * LANES, load(errors, t * LANES, LANES) + squares * load(weights, i, LANES))
        best, least = 0, math.inf
        for t in range(count):
            error = total(load(errors, t * LANES, LANES))
            best, least = (t, error) if error < least else (best, least)
        pointer(chosen, 0)[j] = drawn[best]
        for i in range(0, groups * LANES, LANES):
            store(nearest, i, load(tried, best * size + i, LANES))


@kernel
def cheapest_merges(centres: Any, factors: Any, width: int, masses: Any, costs: Any, partners: Any) -> None:
    """For each cluster, the other that it joins at the least rise in error (Ward's cost). `costs` start infinite."""
    k, stride = centres.shape
    mass, cost, partner = pointer(masses, 0), pointer(costs, 0), pointer(partners, 0)
    for a in range(k):
        for b in range(a):
            one, other = pointer(centres, a * stride), pointer(centres, b * stride)
            square = squared_distance(one, other, pointer(factors, 0), width)
            both = mass[a] + mass[b]
            if square * mass[a] * mass[b] <= max(cost[a], cost[b]) * both or both == 0:
                rise = square * (mass[a] * mass[b] / both) if both else 0.0
                if rise < cost[a]:
                    cost[a], partner[a] = rise, b
                if rise < cost[b]:
                    cost[b], partner[b] = rise, a
