"""The swap search: on a sample, add centres where the error is largest, then merge those that are missed least."""

import math
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkmeans.blocks.assignment import Assignment, Centres
from dkmeans.blocks.dense import Floats, column_table, distances_to, extent_of, to_points, weights_extent
from dkmeans.engine.budget import WORK_FOR_A_THREAD, row_cost
from dkmeans.fit.lloyd import LloydState
from dkmeans.fit.problem import units_for
from dkmeans.fit.sampling import search_effort
from dkmeans.fit.starts.seeding import plus_plus
from dkmeans.kernels.dense.centres import empty_packed
from dkmeans.kernels.dense.placing import cheapest_merges
from dkmeans.kernels.dense.rows import as_stored, view_rows
from dkmeans.kernels.space import FACTOR, pad_rows, space_table
from dkmeans.kernels.sums.limbs import add_sums
from dkmeans.model import Space
from dkmeans.threads import map_directly

_CALL_COST = 30_000
"""What an iteration costs however few the rows, in the unit of `row_cost`."""
_TRIAL_GAIN, _FINAL_GAIN = 3e-4, 2e-5
"""The share of the error that an iteration must still gain, for Lloyd to go on."""
_WORTHWHILE = 1e-4
_FEW = 12
"""So few centres are often better seeded afresh than swapped, and take turns at each."""


class Layout(NamedTuple):
    """Padded centres, and how they divide the sample."""

    centres: Floats
    masses: Floats
    errors: Floats
    labels: NDArray[np.int32]
    squared: Floats

    @property
    def error(self) -> float:
        return math.fsum(self.errors.tolist())


class SampleLloyd:
    """Rows in memory, on which up to `most` centres can be tried again and again."""

    def __init__(self, rows: NDArray[Any], weights: Floats | None, space: Space, most: int, threads: int = 1) -> None:
        self.rows, self.weights, self.space = as_stored(rows), weights, space
        size, self.width = rows.shape
        self._whole = view_rows(self.rows, space)
        self.weight = float(size if weights is None else weights.sum())
        extent = extent_of(column_table(self.rows, space)[1])
        units = units_for(
            extent._replace(finest=max(extent.finest, 2.0**-62 * space.cosine)),
            None if weights is None else weights_extent(weights),
            size,
        )
        parts = int(max(1, min(threads, size * row_cost(self.width, most) // WORK_FOR_A_THREAD)))
        spans = [slice(*span) for span in pairwise(size * i // parts for i in range(parts + 1))]
        self._packed = empty_packed(most, self.width)
        self._parts = [
            Assignment(self.rows[span], None if weights is None else weights[span], space, most, units, most <= 2048)
            for span in spans
        ]
        self.iterations = 0

    def _step(self, values: Floats) -> Any:
        centres = Centres(values, self._packed)
        self.iterations += 1
        return add_sums(map_directly(lambda part: part.step(centres), self._parts, len(self._parts)))

    def relax(self, centres: Floats, tolerance: float, max_iter: int) -> Layout:
        """Lloyd's algorithm. An empty cluster is left for the search to move."""
        descent = LloydState(centres, self.space, tolerance, max_iter)
        while not descent.is_done:
            descent.advance(self._step(descent.centres))
        labels = np.concatenate([part.labels for part in self._parts])
        squared, errors, _ = distances_to(self._whole, self.weights, labels, descent.centres)
        return Layout(descent.centres, descent.masses, errors, labels, squared)

    def tolerance(self, layout: Layout, gain: float) -> float:
        """Moving each of K equal clusters' centres by s gains s^2 for each unit of weight."""
        return gain * len(layout.centres) * layout.error / self.weight


def merge_costs(centres: Floats, masses: Floats, space: Space) -> tuple[Floats, NDArray[np.int64]]:
    costs, partners = np.full(len(centres), math.inf), np.zeros(len(centres), np.int64)
    cheapest_merges(centres, space_table(space)[FACTOR], len(space.factors), masses, costs, partners)
    return costs, partners


def _split(bench: SampleLloyd, layout: Layout, count: int, noise: float, random: np.random.Generator) -> Floats:
    """Add a centre to each of the clusters with most error, a little way towards a row drawn by its error."""
    claims = layout.errors * (1 + noise * random.random(len(layout.errors)))
    chosen = np.argsort(-claims, kind="stable")[:count]
    is_chosen = np.zeros(len(claims), bool)
    is_chosen[chosen] = True
    members = np.flatnonzero(is_chosen[layout.labels])
    shares = layout.squared[members] * (1 if bench.weights is None else bench.weights[members])
    # The largest of shares over exponential waits is a draw in proportion to the shares.
    draws, labels, highest = (
        shares / random.standard_exponential(len(members)),
        layout.labels[members],
        np.zeros(len(claims)),
    )
    np.maximum.at(highest, labels, draws)
    winners = members[(draws == highest[labels]) & (draws > 0)][:count]
    added = layout.centres[layout.labels[winners]]
    added[:, : bench.width] += (to_points(bench.rows[winners], bench.space) - added[:, : bench.width]) / 8
    if bench.space.cosine:
        added /= np.sqrt((added * added).sum(axis=1, keepdims=True))
    return np.concatenate([layout.centres, added])


def _merge(layout: Layout, k: int, space: Space) -> Floats:
    """Join the cheapest pairs until `k` centres are left. The others keep their places, and so their margins."""
    centres, masses = layout.centres.copy(), layout.masses.copy()
    while len(centres) > k:
        costs, partners = merge_costs(centres, masses, space)
        touched: set[int] = set()
        dropped: list[int] = []
        for a in np.argsort(costs, kind="stable")[: 2 * (len(centres) - k)].tolist():
            kept, gone = sorted((a, int(partners[a])))
            if len(dropped) < len(centres) - k and not touched & {kept, gone}:
                touched |= {kept, gone}
                dropped.append(gone)
                masses[kept] += masses[gone]
                share = masses[gone] / (masses[kept] or 1)
                centres[kept] = centres[gone] if share == 1 else centres[kept] + (centres[gone] - centres[kept]) * share
        left = len(centres) - len(dropped)
        holes, last = [j for j in dropped if j < left], sorted(set(range(left, len(centres))) - set(dropped))
        centres[holes], masses[holes] = centres[last], masses[last]
        centres, masses = centres[:left], masses[:left]
    return centres


def first_depth(k: int) -> int:
    """How many centres the first swaps add and remove."""
    return min(k, max(3, k // 8))


def improve(bench: SampleLloyd, start: Floats, effort: float, random: np.random.Generator) -> Layout:
    """Swap until swapping stops helping, or has cost `effort`. The bench has room for `first_depth` more centres."""
    k, size = len(start), len(bench.rows)
    # In few dimensions a swap disturbs only the rows near it.
    cost = _CALL_COST + size * row_cost(bench.width, min(k, 4 << min(bench.width, 20))) + k * k * (bench.width <= 8) / 4
    last_iteration = bench.iterations + max(40, effort / cost)
    best = bench.relax(start, 0, 1)
    best = bench.relax(best.centres, bench.tolerance(best, _TRIAL_GAIN), 20)
    depth, failures, patience = first_depth(k), 0, min(k + 1 + size // 2000, 7) + min(k, 32) // 10
    while k > 1 and best.error > 0 and failures < patience and bench.iterations < last_iteration:
        tolerance = bench.tolerance(best, _TRIAL_GAIN * min(0.3, 8 * depth / k))
        if failures % 2 and k <= _FEW:
            start = pad_rows(plus_plus(bench.rows, bench.weights, bench.space, k, random))
        else:
            # After a failure the next try differs: in how many it adds, where, for how long, and which it joins.
            added = _split(
                bench, best, depth - (failures // 2 if k <= _FEW else failures) % depth, 1 + failures, random
            )
            grown = bench.relax(added, tolerance, 4 + failures)
            masses = grown.masses * (1 + failures * random.random(len(added)))
            start = _merge(grown._replace(masses=masses), k, bench.space)
        trial = bench.relax(start, tolerance, 20)
        if trial.error > best.error * (1 - _WORTHWHILE):
            depth, failures = (depth * 3 // 4, 0) if depth > 3 else (depth, failures + 1)
        else:
            failures = 0
        best = trial if trial.error < best.error else best
    return bench.relax(best.centres, bench.tolerance(best, _FINAL_GAIN), 30)


def search_layout(
    rows: NDArray[Any],
    weights: Floats | None,
    space: Space,
    start: Floats | int,
    effort: float,
    random: np.random.Generator,
    threads: int = 1,
) -> Layout:
    """From given centres, or from k-means++ for a given K."""
    centres = start if isinstance(start, np.ndarray) else plus_plus(rows, weights, space, start, random)
    bench = SampleLloyd(rows, weights, space, len(centres) + first_depth(len(centres)), threads)
    return improve(bench, pad_rows(centres), effort, random)


def search(rows: NDArray[Any], weights: Floats | None, space: Space, k: int, seed: int) -> Floats:
    """Good centres for a small array, on this thread."""
    size, width = rows.shape
    layout = search_layout(rows, weights, space, k, search_effort(size, width, k), np.random.default_rng(seed))
    return layout.centres[:, :width].copy()
