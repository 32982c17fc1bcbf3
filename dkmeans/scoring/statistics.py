"""What scores need from one read: each cluster's exact spread, and a sample stratified by cluster.

The survey's even sample misses small clusters, heavy rows and far rows. So each cluster also keeps the rows of
highest priority, a claim over a random draw, once with the weight as the claim and once with the row's error.
A row's chance of being kept is then its claim over the first priority that was refused (priority sampling).
"""

import math
import threading
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkmeans.blocks.dense import NO_WEIGHTS, Floats, labelled_distances, labelled_sums, means_of, to_points
from dkmeans.engine.context import Arrays
from dkmeans.engine.loading import Block
from dkmeans.fit.problem import Problem
from dkmeans.fit.sampling import Sample, join
from dkmeans.kernels.draws import uniform
from dkmeans.kernels.jit import aligned
from dkmeans.kernels.space import DOUBLES
from dkmeans.kernels.sums.limbs import Sums, grid
from dkmeans.kernels.sums.spreads import tally
from dkmeans.model import Space

_EVEN_ROWS, _EVEN_VALUES = 40_000, 2**23
_STRATIFIED_ROWS, _STRATIFIED_VALUES, _TOP_UP_VALUES = 512, 2**13, 2**18
_STREAM = 2**33
"""Added to the seed, for draws that are independent of the fit's."""


def _even_size(data: Problem) -> int:
    return max(256, min(_EVEN_ROWS, _EVEN_VALUES // data.source.features))


def even_sample(data: Problem) -> Sample:
    sample, size = data.survey.sample, _even_size(data)
    if len(sample.rows) <= size:
        return sample
    return sample.take(np.sort(np.random.default_rng(data.settings.seed).choice(len(sample.rows), size, replace=False)))


def weights_of(sample: Sample) -> Floats:
    return np.ones(len(sample.index)) if sample.weights is None else sample.weights


def effective_rows(weights: Floats) -> float:
    """How many rows of equal weight would tell as much."""
    if not weights.any():
        return 0.0
    relative = weights / weights.max()
    return float(relative.sum() ** 2 / (relative**2).sum())


def middle_of(sample: Sample, space: Space) -> Floats:
    """An origin for the points that, unlike their mean, no far row can drag away."""
    some = sample.rows[:: 1 + sample.rows.size // 2**16]
    return np.asarray(np.median(to_points(some, space), axis=0))


class _Draws(threading.local):
    """A thread measures one block against every K in turn, and needs the same draws for each."""

    place: tuple[int, int, int] | None = None

    def of(self, *place: Any) -> Floats:
        if place != self.place:
            self.place, self.values = place, uniform(*place)
        return self.values


_draws = _Draws()


class ClusterStatistics(NamedTuple):
    """Of each cluster, with distances to its pivot."""

    counts: NDArray[np.int64]
    """Rows that have weight."""
    masses: Floats
    distances: Floats
    errors: Floats
    """The weighted sums of distances and of squared distances."""
    pivots: Floats
    means: Floats
    even_labels: NDArray[np.int32]
    strata: Sample
    strata_labels: NDArray[np.int32]
    refused: Floats
    """Cluster by 2: the highest priorities that were not kept, by weight and by error."""


class StatisticsProbe(NamedTuple):
    space: Space
    seed: int
    even_index: NDArray[np.int64]
    wants_strata: bool
    level: float
    """Every row whose weight over its draw is above this is kept too."""
    scales: Floats
    units: Floats
    means: Mapping[int, Floats]
    """The labels' own means, by K. They are the pivots; for any other K the centres are, and the rows are summed."""
    sum_units: Floats

    @classmethod
    def plan(cls, data: Problem, even: Sample, means: Mapping[int, Floats], counted: Any = True) -> "StatisticsProbe":
        """`counted` marks the rows of `even` that will have a label."""
        survey, space = data.survey, data.space
        reach = 4.0 if space.cosine else float((((survey.maximum - survey.minimum) * space.factors) ** 2).sum()) or 1.0
        some = to_points(even.rows[:: 1 + even.rows.size // 2**16], space)
        usual = float(np.median((((some - middle_of(even, space)) * space.factors) ** 2).sum(axis=1))) or reach
        heaviest, finest = survey.weights_extent or (1.0, 1.0)
        scales = np.ldexp(1.0, -np.frexp([heaviest, reach])[1] - 1)
        # Rounding to this grid is far below what tight clusters, or a far row among them, can notice.
        units = grid(1.0, 2.0**-70 * (usual * scales[1]) * (finest * scales[0]), data.source.rows)
        # Where weights are uneven, or most rows have no label, the even sample tells little and needs topping up.
        wanted, weights = min(_even_size(data) // 2, _TOP_UP_VALUES // len(space.factors)), weights_of(even)
        is_partial, level = len(even.rows) < survey.weighty_rows, math.inf
        if is_partial and effective_rows(weights * counted) < 0.75 * wanted:
            share = max(1, int(np.broadcast_to(counted, len(weights)).sum())) / len(weights)
            # The total weight's last bits depend on the blocks.
            level = float(f"{survey.weight * share / wanted:.1e}")
        return cls(space, data.settings.seed + _STREAM, even.index, is_partial, level, scales, units, means, data.units)

    def _heap_size(self, k: int) -> int:
        """Every block's result holds this many rows for each heap of each K, so wide data gets few."""
        width = len(self.space.factors)
        rows = max(2, min(8, 64 // width), min(_STRATIFIED_ROWS, _STRATIFIED_VALUES // width) // k)
        return 1 + rows * self.wants_strata

    def take(self, block: Block, centres: Floats, labels: NDArray[np.int32], squared: Floats) -> Arrays:
        k, size = len(centres), len(labels)
        if k in self.means and not np.array_equal(centres, self.means[k]):
            squared = labelled_distances(block.rows, None, labels, self.means[k], self.space).squared
        limbs, counts = aligned((k, len(self.units), DOUBLES), np.int64), np.zeros(k, np.int64)
        keys = np.zeros((2 * k, self._heap_size(k)))
        picks, weights = np.zeros(keys.shape, np.int64), NO_WEIGHTS if block.weights is None else block.weights
        draws = _draws.of(self.seed, block.start, size)
        tally(labels, weights, squared, draws, self.scales, self.units, limbs, counts, keys, picks)
        heaps, places = np.nonzero(keys)
        priorities, chosen = keys[heaps, places], picks[heaps, places]
        if self.level < math.inf:
            more = np.flatnonzero((labels >= 0) & ((1 if block.weights is None else weights) > self.level * draws))
            heaps, chosen = np.append(heaps, 2 * k + labels[more]), np.append(chosen, more)
            priorities = np.append(priorities, np.full(len(more), math.inf))
        even = self.even_index[slice(*np.searchsorted(self.even_index, [block.start, block.start + size]))]
        part = {
            "spreads": limbs[..., :3],
            "counts": counts,
            "even_labels": (labels[even - block.start] + 1).astype(np.min_scalar_type(k)),
            "heap": heaps,
            "key": priorities,
            **Sample.drawn(block, chosen).arrays(),
        }
        if k not in self.means:
            part["sums"] = labelled_sums(block.rows, block.weights, labels, k, self.space, self.sum_units).limbs
        return part

    def merge(self, parts: Sequence[Arrays]) -> Arrays:
        totals = {
            name: np.sum([part[name] for part in parts], axis=0)
            for name in ("spreads", "counts", "sums")
            if name in parts[0]
        }
        picked = join(parts, ("heap", "key", *Sample._fields))
        order = np.lexsort((-picked["key"], picked["heap"]))
        heaps, k = picked["heap"][order], len(totals["counts"])
        kept = order[(np.arange(len(heaps)) - np.searchsorted(heaps, heaps) < self._heap_size(k)) | (heaps >= 2 * k)]
        return totals | join(parts, ["even_labels"]) | {name: values[kept] for name, values in picked.items()}

    def conclude(self, found: Arrays, centres: Floats) -> ClusterStatistics:
        k, heaps, keys = len(centres), found["heap"], found["key"]
        weight, square = self.scales
        masses, distances, errors = (found["spreads"] * self.units[:, None]).sum(axis=1).T / weight
        # After the two heaps of every cluster comes each cluster's top-up, which refuses nothing.
        refused = np.full(3 * k, math.inf)
        np.minimum.at(refused, heaps, keys)
        refused[np.bincount(heaps, minlength=3 * k) < self._heap_size(k)] = refused[2 * k :] = 0
        kept = np.flatnonzero(keys > refused[heaps])
        kept = kept[np.unique(found["index"][kept], return_index=True)[1]]
        if k in self.means:
            pivots = means = self.means[k]
        else:
            sums = Sums(
                np.require(found["sums"], requirements=["C", "W"]),
                found["counts"].copy(),
                self.sum_units,
                "weights" in found,
            )
            pivots, means = centres, means_of(sums, self.space)[0]
        return ClusterStatistics(
            found["counts"],
            masses,
            distances / np.sqrt(square),
            errors / square,
            pivots,
            means,
            found["even_labels"].astype(np.int32) - 1,
            Sample.from_arrays(found).take(kept),
            np.where(heaps < 2 * k, heaps // 2, heaps - 2 * k)[kept].astype(np.int32),
            np.minimum(refused[: 2 * k].reshape(k, 2) / [weight, weight * square], [self.level, math.inf]),
        )
