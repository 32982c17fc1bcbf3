"""Starting centres, from a sample."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkmeans.blocks.assignment import nearest
from dkmeans.blocks.dense import Floats, to_points
from dkmeans.kernels.dense.placing import LANES, greedy_plus_plus
from dkmeans.kernels.jit import aligned, padded
from dkmeans.model import Space

SEEDING_VALUES = 2**20
"""One run of k-means++ takes a float64 copy of no more than this, unless its K needs more."""
_DIRECT_WORK = 3e8
"""Rows x features x K above which seeding goes by two levels."""


def random_rows(
    rows: NDArray[Any], weights: Floats | None, space: Space, k: int, random: np.random.Generator
) -> Floats:
    """Different rows, each drawn in proportion to its weight."""
    with np.errstate(divide="ignore"):
        waits = random.exponential(size=len(rows)) / (1 if weights is None else weights)
    order = np.argsort(waits)[:k]
    return to_points(rows[np.resize(order[np.isfinite(waits[order])], k)], space)


def plus_plus(rows: NDArray[Any], weights: Floats | None, space: Space, k: int, random: np.random.Generator) -> Floats:
    """Greedy k-means++. It costs a pass for each centre, so many centres are seeded around each of a first few."""
    weights = np.ones(len(rows)) if weights is None else weights
    everyone = np.arange(len(rows))
    first = (
        k
        if min(rows.size, max(SEEDING_VALUES, 8 * k * rows.shape[1])) * k <= _DIRECT_WORK
        else min(k, 2 * math.isqrt(k))
    )
    centres = to_points(rows[_greedy(rows, weights, everyone, space, first, random)], space)
    if first == k:
        return centres
    owners, squared = nearest(rows, centres, space)
    members = np.split(np.argsort(owners, kind="stable"), np.cumsum(np.bincount(owners, minlength=first))[:-1])
    shares = _apportion(k, np.bincount(owners, weights * squared, first), np.bincount(owners, minlength=first))
    picks = [
        _greedy(rows, weights, own, space, share, random) for own, share in zip(members, shares, strict=True) if share
    ]
    return to_points(rows[np.resize(np.concatenate(picks), k)], space)


def _apportion(k: int, errors: NDArray[Any], sizes: NDArray[Any]) -> NDArray[np.intp]:
    """Each group with rows gets a centre; the next always goes where the error for each centre is largest."""
    group = np.repeat(np.arange(len(sizes)), np.minimum(sizes, k).astype(int))
    rank = np.arange(len(group)) - np.searchsorted(group, group)
    claims = np.where(rank == 0, math.inf, errors[group] / np.maximum(rank, 1))
    return np.bincount(group[np.argsort(-claims, kind="stable")[:k]], minlength=len(sizes))


def _greedy(
    rows: NDArray[Any], weights: Floats, among: NDArray[np.intp], space: Space, k: int, random: np.random.Generator
) -> NDArray[np.intp]:
    """Which `k` of the rows `among` to take."""
    width, trials = rows.shape[1], 2 + int(math.log(k))
    if len(among) > (most := max(8 * k, SEEDING_VALUES // width)):
        among = np.sort(random.choice(among, most, replace=False))
    size = len(among)
    room = max(padded(size, LANES), trials * LANES)
    columns, shares = aligned((room // LANES, width, LANES), np.float64), np.zeros(room)
    length = LANES * max(1, 2**13 // width)
    for first in range(0, size, length):
        slab = np.resize(among[first : first + length], padded(min(length, size - first), LANES))
        points = to_points(rows[slab], space) * space.factors
        columns[first // LANES : (first + length) // LANES][: len(slab) // LANES] = points.reshape(
            -1, LANES, width
        ).transpose(0, 2, 1)
    shares[:size] = weights[among]
    chosen, work = np.empty(k, np.int64), aligned((3 + trials, room), np.float64)
    work[0] = 1
    greedy_plus_plus(columns, shares, random.random((k, trials)), chosen, work, np.empty(trials, np.int64))
    return among[chosen]
