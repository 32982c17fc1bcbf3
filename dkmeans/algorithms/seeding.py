"""Starting centres, from a sample."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkmeans.algorithms.points import Floats, to_points
from dkmeans.kernels.jit import aligned, padded
from dkmeans.kernels.placing import LANES, greedy_plus_plus
from dkmeans.model import Space

_DIRECT_WORK = 4e8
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
    """Greedy k-means++. It costs a pass for each centre, so many centres are seeded within cells of a first few."""
    weights = np.ones(len(rows)) if weights is None else weights
    cells = k if rows.size * k <= _DIRECT_WORK else min(k, 2 * math.isqrt(k))
    chosen, owners, squared = _greedy(rows, weights, space, cells, random)
    if cells < k:
        members = np.split(np.argsort(owners, kind="stable"), np.cumsum(np.bincount(owners, minlength=cells))[:-1])
        shares = _apportion(k, np.bincount(owners, weights * squared, cells), np.bincount(owners, weights > 0, cells))
        picks = [
            cell[_greedy(rows[cell], weights[cell], space, share, random)[0]]
            for cell, share in zip(members, shares, strict=True)
            if share
        ]
        chosen = np.resize(np.concatenate(picks), k)
    return to_points(rows[chosen], space)


def _apportion(k: int, errors: Floats, sizes: NDArray[Any]) -> NDArray[np.intp]:
    """Each cell with rows gets a centre; the next always goes where the error for each centre is largest."""
    cell = np.repeat(np.arange(len(sizes)), np.minimum(sizes, k).astype(int))
    rank = np.arange(len(cell)) - np.searchsorted(cell, cell)
    claims = np.where(rank == 0, math.inf, errors[cell] / np.maximum(rank, 1))
    return np.bincount(cell[np.argsort(-claims, kind="stable")[:k]], minlength=len(sizes))


def _greedy(
    rows: NDArray[Any], weights: Floats, space: Space, k: int, random: np.random.Generator
) -> tuple[NDArray[np.int64], NDArray[np.int64], Floats]:
    (size, width), trials = rows.shape, 2 + int(math.log(k))
    room = max(padded(size, LANES), trials * LANES)
    columns, shares = aligned((room // LANES, width, LANES), np.float64), np.zeros(room)
    length = LANES * max(1, 2**13 // width)
    for first in range(0, size, length):
        slab = np.resize(np.arange(first, min(size, first + length)), padded(min(length, size - first), LANES))
        points = to_points(rows[slab], space) * space.factors
        columns[first // LANES : (first + length) // LANES][: len(slab) // LANES] = points.reshape(
            -1, LANES, width
        ).transpose(0, 2, 1)
    shares[:size] = weights
    chosen, owners, work = np.empty(k, np.int64), np.zeros(room, np.int64), aligned((3 + trials, room), np.float64)
    work[0] = 1
    greedy_plus_plus(columns, shares, random.random((k, trials)), chosen, owners, work, np.empty(trials, np.int64))
    return chosen, owners[:size], work[0, :size]
