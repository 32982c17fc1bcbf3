"""What scores need from one read: each cluster's exact spread, and a sample stratified by cluster.

The survey's even sample misses small clusters, heavy rows and far rows. So each cluster also keeps the rows of
highest priority, a claim over a random draw, once with the weight as the claim and once with the row's error.
A row's chance of being kept is then its claim over the first priority that was refused (priority sampling).
"""

import math
import threading
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from dkmeans.blocks.block import Block, join
from dkmeans.blocks.centres import Centres
from dkmeans.blocks.dense_assignment import kernel_weights
from dkmeans.blocks.exact import AnySums, add_sums, means_of
from dkmeans.fit.labelling import Labelled
from dkmeans.fit.problem import Problem
from dkmeans.kernels.draws import uniform_at
from dkmeans.kernels.jit import aligned
from dkmeans.kernels.space import DOUBLES, as_padded
from dkmeans.kernels.sums.limbs import limb_units
from dkmeans.kernels.sums.spreads import add_spreads
from dkmeans.model import Floats, Labels, Space

_EVEN_ROWS, _EVEN_VALUES = 40_000, 2**23
"""Limits on the even sample. A mean of 40,000 silhouettes is good to about 0.003 (99%)."""
_STRATIFIED_ROWS, _STRATIFIED_VALUES, _TOP_UP_VALUES = 512, 2**13, 2**18
"""Limits on the rows that every block's result carries for each K, which keep it small beside the block."""
_SLAB_ROWS = 2**17
"""Rows taken at a time by steps that need several arrays of their length, so that those stay at a few megabytes."""
_STREAM = 2**33
"""Added to the seed, for draws that are independent of the fit's."""


def even_size(width: int) -> int:
    return max(256, min(_EVEN_ROWS, _EVEN_VALUES // width))


def top_up_size(width: int) -> int:
    return min(even_size(width) // 2, _TOP_UP_VALUES // width)


def stratum_size(width: int, k: int) -> int:
    """Every block's result holds this many rows for each heap of each K, so wide data gets few."""
    return max(2, min(8, 64 // width), min(_STRATIFIED_ROWS, _STRATIFIED_VALUES // width) // k)


def even_sample(problem: Problem) -> Block:
    sample, size = problem.survey.sample, even_size(problem.source.width)
    if sample.size <= size:
        return sample
    return sample.take(np.sort(np.random.default_rng(problem.settings.seed).choice(sample.size, size, replace=False)))


def effective_rows(weights: Floats) -> float:
    """How many rows of equal weight would tell as much."""
    if not weights.any():
        return 0.0
    relative = weights / weights.max()
    return float(relative.sum() ** 2 / (relative**2).sum())


def _some_rows(sample: Block) -> Block:
    return sample.take(slice(None, None, 1 + sample.size * sample.width // 2**16))


def middle_of(sample: Block, space: Space) -> Floats:
    """An origin for the points that, unlike their mean, no far row can drag away."""
    return _some_rows(sample).medians(space)


def sums_by_label(block: Block, labels: Labels, k: int, space: Space, units: Floats) -> AnySums:
    sums = block.zero_sums(k, units)
    for first in range(0, block.size, _SLAB_ROWS):
        slab = slice(first, first + _SLAB_ROWS)
        sums = block.take(slab).move_rows(sums, space, labels[slab])
    return sums


class _Draws(threading.local):
    """A thread measures one block against every K in turn, and needs the same draws for each."""

    place: tuple[int, int, int] | None = None

    def of(self, seed: int, block: Block) -> Floats:
        if (place := (seed, block.start, block.size)) != self.place:
            self.place, self.values = None, np.empty(block.size)
            for first in range(0, block.size, _SLAB_ROWS):
                slab = self.values[first : first + _SLAB_ROWS]
                slab[:] = uniform_at(seed, np.arange(len(slab)) + (block.start + first))
            self.place = place
        return self.values


_draws = _Draws()


class ClusterStatistics(NamedTuple):
    """Of each cluster, with distances taken to its pivot: its mean where that was known, or else its centre."""

    counts: NDArray[np.int64]
    """Rows that have weight."""
    masses: Floats
    distances: Floats
    errors: Floats
    """The weighted sums of distances and of squared distances."""
    pivots: Floats
    means: Floats
    even_labels: Labels
    strata: Block
    strata_labels: Labels
    refused: Floats
    """Cluster by 2: the highest priorities that were not kept, by weight and by error."""


class PartialStatistics(NamedTuple):
    """What some blocks contribute to `ClusterStatistics`."""

    spreads: NDArray[np.int64]
    """Cluster by limb by 3: exact sums of weights, distances and squared distances."""
    counts: NDArray[np.int64]
    sums: AnySums | None
    even_labels: NDArray[Any]
    """Plus one, in the smallest type that holds them."""
    picked: Block
    heaps: NDArray[np.intp]
    """Of each picked row: twice its label, plus one if it was picked by its error; or 2 K plus its label, to top up."""
    priorities: Floats


class StatisticsCollector(NamedTuple):
    seed: int
    even_index: NDArray[np.int64]
    wants_strata: bool
    level: float
    """Every row whose weight over its draw is above this is kept too, to top up the even sample."""
    scales: Floats
    """Powers of two that bring weights and squared distances to at most one."""
    units: Floats
    means: Mapping[int, Centres]
    """The labels' own means, by K. For any other K the rows are summed, in `sum_units`."""
    sum_units: Floats
    space: Space
    width: int

    @classmethod
    def plan(cls, problem: Problem, even: Block, means: Mapping[int, Floats], counted: Any = True) -> Self:
        """`counted` marks the rows of `even` that will have a label."""
        survey, space = problem.survey, problem.space
        farthest = 4.0 if space.cosine else float(((survey.spans * space.factors) ** 2).sum()) or 1.0
        offsets = _some_rows(even).scaled_points(space, middle_of(even, space))
        usual = float(np.median((offsets**2).sum(axis=1))) or farthest
        heaviest, finest = survey.weights_extent or (1.0, 1.0)
        scales = np.ldexp(1.0, -np.frexp([heaviest, farthest])[1] - 1)
        # Rounding to this grid is far below what tight clusters, or a far row among them, can notice.
        units = limb_units(1.0, 2.0**-70 * (usual * scales[1]) * (finest * scales[0]), problem.source.rows)
        # Where weights are uneven, or most rows have no label, the even sample tells little and needs topping up.
        wanted, weights = top_up_size(problem.source.width), even.weights_or_ones
        is_partial, level = even.size < survey.weighted_rows, math.inf
        if is_partial and effective_rows(weights * counted) < 0.75 * wanted:
            share = max(1, int(np.broadcast_to(counted, even.size).sum())) / even.size
            level = float(f"{survey.weight * share / wanted:.1e}")  # The total weight's last bits depend on the blocks.
        seed = problem.settings.seed + _STREAM
        padded = {k: Centres(as_padded(values)) for k, values in means.items()}
        return cls(
            seed, even.index, is_partial, level, scales, units, padded, problem.units, space, problem.source.width
        )

    def _heap_size(self, k: int) -> int:
        return 1 + stratum_size(self.width, k) * self.wants_strata

    def collect(self, labelled: Labelled) -> PartialStatistics:
        block, labels, squared, k = labelled.block, labelled.labels, labelled.squared, labelled.labeller.k
        if k in self.means and not np.array_equal(labelled.labeller.centres.values, self.means[k].values):
            squared = block.distances(self.space, self.means[k], labels).squared
        limbs, counts = aligned((k, len(self.units), DOUBLES), np.int64), np.zeros(k, np.int64)
        keys = np.zeros((2 * k, self._heap_size(k)))
        picks, draws = np.zeros(keys.shape, np.int64), _draws.of(self.seed, block)
        add_spreads(
            labels, kernel_weights(block.weights), squared, draws, self.scales, self.units, limbs, counts, keys, picks
        )
        heaps, places = np.nonzero(keys)
        priorities, chosen = keys[heaps, places], picks[heaps, places]
        if self.level < math.inf:
            more = np.flatnonzero((labels >= 0) & (block.weights_or_ones > self.level * draws))
            heaps, chosen = np.append(heaps, 2 * k + labels[more]), np.append(chosen, more)
            priorities = np.append(priorities, np.full(len(more), math.inf))
        even = self.even_index[slice(*np.searchsorted(self.even_index, [block.start, block.start + block.size]))]
        even_labels = (labels[even - block.start] + 1).astype(np.min_scalar_type(k))
        sums = None if k in self.means else sums_by_label(block, labels, k, self.space, self.sum_units)
        return PartialStatistics(limbs[..., :3], counts, sums, even_labels, block.take(chosen), heaps, priorities)

    def merge(self, parts: Sequence[PartialStatistics]) -> PartialStatistics:
        spreads, counts, sums, even_labels, picked, all_heaps, all_priorities = zip(*parts, strict=True)
        heaps, priorities, k = np.concatenate(all_heaps), np.concatenate(all_priorities), len(counts[0])
        order = np.lexsort((-priorities, heaps))
        ranks = np.arange(len(order)) - np.searchsorted(heaps[order], heaps[order])
        kept = order[(ranks < self._heap_size(k)) | (heaps[order] >= 2 * k)]
        totals = np.sum(spreads, axis=0), np.sum(counts, axis=0), sums[0] and add_sums(sums)
        picks = join(picked).take(kept), heaps[kept], priorities[kept]
        return PartialStatistics(*totals, np.concatenate(even_labels), *picks)

    def conclude(self, found: PartialStatistics, centres: Floats) -> ClusterStatistics:
        k, heaps, (weight, square) = len(centres), found.heaps, self.scales
        masses, distances, errors = (found.spreads * self.units[:, None]).sum(axis=1).T / weight
        # After the two heaps of every cluster comes each cluster's top-up, which refuses nothing.
        refused = np.full(3 * k, math.inf)
        np.minimum.at(refused, heaps, found.priorities)
        refused[np.bincount(heaps, minlength=3 * k) < self._heap_size(k)] = refused[2 * k :] = 0
        kept = np.flatnonzero(found.priorities > refused[heaps])
        kept = kept[np.unique(found.picked.index[kept], return_index=True)[1]]
        means = means_of(found.sums, self.space)[0] if found.sums else self.means[k].values[:, : centres.shape[1]]
        return ClusterStatistics(
            counts=found.counts,
            masses=masses,
            distances=distances / np.sqrt(square),
            errors=errors / square,
            pivots=centres if found.sums else means,
            means=means,
            even_labels=found.even_labels.astype(np.int32) - 1,
            strata=found.picked.take(kept),
            strata_labels=np.where(heaps < 2 * k, heaps // 2, heaps - 2 * k)[kept].astype(np.int32),
            refused=np.minimum(refused[: 2 * k].reshape(k, 2) / [weight, weight * square], [self.level, math.inf]),
        )
