"""Starting centres that are rows of a sample."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkmeans.blocks.block import Block
from dkmeans.blocks.sparse_centres import SparseCentres, ViewedRows
from dkmeans.blocks.sparse_rows import SparseRows
from dkmeans.fit.planning.sampling import SEEDING_VALUES, seeds_wanted, thinned
from dkmeans.kernels.dense.placing import LANES, greedy_plus_plus
from dkmeans.kernels.jit import aligned, padded
from dkmeans.model import Floats, Space
from dkmeans.threads import raise_if_cancelled

_DIRECT_WORK = 3e8
"""Rows x features x K above which k-means++ would take tenths of a second, and goes by two levels."""
_FEWEST_SEEDED = 1024
"""Seeding on fewer rows saves nothing."""


def random_rows(sample: Block, space: Space, k: int, random: np.random.Generator) -> Floats:
    """Different rows, each drawn in proportion to its weight."""
    with np.errstate(divide="ignore"):
        waits = random.exponential(size=sample.size) / sample.weights_or_ones
    order = np.argsort(waits)[:k]
    return sample.points(space, np.resize(order[np.isfinite(waits[order])], k))


def plus_plus(sample: Block, space: Space, k: int, random: np.random.Generator) -> Floats:
    """Greedy k-means++. It costs a pass for each centre, so many centres are seeded around each of a first few."""
    weights, values = sample.weights_or_ones, min(sample.size, _most_rows(sample, k)) * sample.width
    groups = k if values * k <= _DIRECT_WORK else min(k, 2 * math.isqrt(k))
    centres = sample.points(space, _greedy(sample, weights, np.arange(sample.size), space, groups, random))
    if groups == k:
        return centres
    labels, squared = sample.nearest(space, centres)
    sizes = np.bincount(labels, minlength=groups)
    members = np.split(np.argsort(labels, kind="stable"), np.cumsum(sizes)[:-1])
    shares = _apportion(k, np.bincount(labels, weights * squared, groups), sizes)
    picks = [_greedy(sample, weights, own, space, n, random) for own, n in zip(members, shares, strict=True) if n]
    return sample.points(space, np.resize(np.concatenate(picks), k))


def seeds_to_search(sample: Block, space: Space, k: int, random: np.random.Generator, surplus: bool = True) -> Floats:
    """`k` seeds and the search's surplus, by k-means++ on a few dense rows. Swaps find the groups that those miss."""
    is_sparse = isinstance(sample.values, SparseRows)
    few = sample if is_sparse else thinned(sample, max(_FEWEST_SEEDED, 8 * k), int(random.integers(2**32)))
    return plus_plus(few, space, seeds_wanted(k, is_sparse) if surplus else k, random)


def _most_rows(sample: Block, k: int) -> int:
    return max(8 * k, SEEDING_VALUES // sample.width)


def _apportion(k: int, errors: NDArray[Any], sizes: NDArray[Any]) -> NDArray[np.intp]:
    """Each group with rows gets a centre; the next always goes where the error for each centre is largest."""
    group = np.repeat(np.arange(len(sizes)), np.minimum(sizes, k).astype(int))
    rank = np.arange(len(group)) - np.searchsorted(group, group)
    claims = np.where(rank == 0, math.inf, errors[group] / np.maximum(rank, 1))
    return np.bincount(group[np.argsort(-claims, kind="stable")[:k]], minlength=len(sizes))


def _greedy(
    sample: Block, weights: Floats, among: NDArray[np.intp], space: Space, k: int, random: np.random.Generator
) -> NDArray[np.intp]:
    """Which `k` of the rows `among` to take. Each is the best of as many draws as scikit-learn makes."""
    raise_if_cancelled()
    width, trials = sample.features, 2 + int(math.log(k))
    if len(among) > _most_rows(sample, k):
        among = np.sort(random.choice(among, _most_rows(sample, k), replace=False))
    if isinstance(sample.values, SparseRows):
        points = sample.held_points(space, among)
        return among[_greedy_sparsely(points, weights[among], space, random.random((k, trials)))]
    size = len(among)
    room = max(padded(size, LANES), trials * LANES)
    # The kernel takes the points transposed in groups of LANES rows. They are converted a slab at a time.
    columns, shares = aligned((room // LANES, width, LANES), np.float64), np.zeros(room)
    length = LANES * max(1, 2**13 // width)
    for first in range(0, size, length):
        slab = np.resize(among[first : first + length], padded(min(length, size - first), LANES))
        groups = (sample.points(space, slab) * space.factors).reshape(-1, LANES, width)
        columns[first // LANES :][: len(groups)] = groups.transpose(0, 2, 1)
    shares[:size] = weights[among]
    chosen, work = np.empty(k, np.int64), aligned((3 + trials, room), np.float64)
    work[0] = 1
    greedy_plus_plus(columns, shares, random.random((k, trials)), chosen, work, np.empty(trials, np.int64))
    return among[chosen]


def _greedy_sparsely(points: Any, weights: Floats, space: Space, fractions: Floats) -> NDArray[np.intp]:
    """As `greedy_plus_plus`. The points are packed like centres, so that a draw costs by the columns that it has."""
    plain, packed = replace(space, cosine=False), SparseCentres(points, space.factors)
    nearest, chosen = np.full(len(points), math.inf), np.empty(len(fractions), np.intp)
    for j, tries in enumerate(fractions):
        running = np.cumsum(weights * nearest if j else weights)
        drawn = np.searchsorted(running, tries[: None if j else 1] * running[-1], "right") % len(points)
        tried = np.minimum(nearest, packed.squared_table(ViewedRows(points[drawn], plain)))
        best = int((tried * weights).sum(axis=1).argmin())
        nearest, chosen[j] = tried[best], drawn[best]
    return chosen
