"""A fit: starts from the sample, then Lloyd's algorithm on all rows, for any number of models in lock-step."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkmeans.blocks.assignment import Centres
from dkmeans.blocks.dense import Floats, means_of
from dkmeans.engine.context import Arrays, Progress
from dkmeans.engine.loading import Block
from dkmeans.fit.iteration import Name, names_for, step
from dkmeans.fit.lloyd import Farthest, LloydState
from dkmeans.fit.measure import Measured, measure
from dkmeans.fit.problem import Problem
from dkmeans.fit.sampling import join
from dkmeans.fit.starts.making import Start, from_centres, make_starts
from dkmeans.kernels.space import pad_rows
from dkmeans.model import Model


@dataclass(frozen=True)
class Solution:
    centers: Floats
    n_iter: int
    converged: bool
    shifts: Floats
    trail: Floats
    tolerance: float
    means: Floats | None = None
    """On request: of the rows that `centers` label. They are not normalised, and zero for an empty cluster."""


def solve(data: Problem, ks: Sequence[int], with_means: bool = False) -> dict[int, Solution]:
    """For each K, the best of its restarts."""
    ks = [int(k) for k in ks]
    data.make_room(ks)
    name, restarts = f"{ks[0]}-{ks[-1]}-{len(ks)}", data.settings.restarts
    solutions = _descend(data, make_starts(data, ks), f"lloyd-{name}", with_means)
    if restarts > 1:
        inertias = [
            found.inertia for found in measure(data, [one.centers for one in solutions], name=f"restarts-{name}")
        ]
        solutions = [
            solutions[first + int(np.argmin(inertias[first : first + restarts]))]
            for first in range(0, len(solutions), restarts)
        ]
    return dict(zip(ks, solutions, strict=True))


def finish(data: Problem, starts: Mapping[int, Floats], name: str, with_means: bool = False) -> dict[int, Solution]:
    """Lloyd's algorithm on all rows, from centres that were fitted before."""
    data.make_room(list(starts))
    return dict(
        zip(
            starts,
            _descend(data, [from_centres(data, centres, True) for centres in starts.values()], name, with_means),
            strict=True,
        )
    )


def build_model(data: Problem, solution: Solution, measured: Measured) -> Model:
    k, used = len(solution.centers), int(np.count_nonzero(measured.masses))
    if used < k:
        cause = "there are fewer distinct rows than clusters" if solution.converged else "the iterations ran out"
        data.warnings.append(f"Only {used} of {k} clusters have rows: {cause}.")
    return Model(
        centers=solution.centers,
        space=data.space,
        options=data.settings.describe(),
        sizes=measured.sizes,
        inertia=measured.inertia,
        n_iter=solution.n_iter,
        converged=solution.converged,
        shifts=solution.shifts,
        trail=solution.trail,
        tolerance=solution.tolerance,
        feature_names=data.source.feature_names,
        reading=data.source.reading,
    )


def _tolerance(data: Problem, start: Start) -> float:
    """One far row inflates the variance, so from a good start it counts as at most ten times that within clusters."""
    variance = float(np.mean(data.survey.variance * data.space.factors**2))
    return data.settings.tol * min(variance, 10 * start.spread / data.source.features)


def _descend(data: Problem, starts: Sequence[Start], entry: str, with_means: bool) -> list[Solution]:
    journal, width = data.context.journal, data.source.features
    descents: dict[Name, LloydState] = {}
    for name, start in zip(names_for([start.centres for start in starts]), starts, strict=True):
        tolerance = _tolerance(data, start)
        descents[name] = LloydState(pad_rows(start.centres), data.space, tolerance, data.settings.max_iter, True)
        if saved := journal.recall(f"{entry}-{name[0]}-{name[1]}"):
            descents[name].restore(saved)
    laid_out = {name: Centres(descent.centres) for name, descent in descents.items()}
    means: dict[Name, Floats] = {}
    # The means take one more step, while a model's anchors are still there.
    while running := {
        name: one for name, one in descents.items() if not one.is_done or (with_means and name not in means)
    }:
        slowest = max(running.values(), key=lambda descent: descent.shifts[-1:])
        shift = slowest.shifts[-1] if slowest.shifts else None
        progress = Progress("iterate", iteration=len(slowest.shifts) + 1, shift=shift, tolerance=slowest.tolerance)
        laid_out = {name: laid_out[name].moved_to(descent.centres) for name, descent in running.items()}
        for name, sums in step(data, laid_out, progress).items():
            descent = running[name]
            if descent.is_done:
                means[name] = means_of(sums, data.space)[0]
                continue
            descent.advance(sums, partial(_find_farthest, data, name, descent.centres))
            if data.is_journaled:
                journal.record(f"{entry}-{name[0]}-{name[1]}", descent.state())
    return [
        Solution(
            one.unpadded,
            len(one.shifts),
            one.converged,
            np.array(one.shifts),
            np.reshape(one.trail, (-1, name[0], width)),
            one.tolerance,
            means.get(name),
        )
        for name, one in descents.items()
    ]


class _FarthestRows(NamedTuple):
    wanted: int

    def take(self, block: Block, centres: Floats, labels: NDArray[np.int32], squared: Floats) -> Arrays:
        counts = labels >= 0 if block.weights is None else (labels >= 0) & (block.weights > 0)
        keys = np.where(counts, squared, -1)
        cut = np.partition(keys, -self.wanted)[-self.wanted] if self.wanted < len(keys) else -1
        chosen = np.union1d(np.flatnonzero(keys > cut), np.flatnonzero(counts & (keys == cut))[: self.wanted])
        columns = zip(Farthest._fields, (block.rows, block.weights, labels, squared), strict=True)
        return self.merge([{name: values[chosen] for name, values in columns if values is not None}])

    def merge(self, parts: Sequence[Arrays]) -> Arrays:
        joined = join(parts, Farthest._fields)
        order = np.argsort(-joined["squared"], kind="stable")[: self.wanted]
        return {name: values[order] for name, values in joined.items()}


def _find_farthest(data: Problem, name: Name, centres: Floats, count: int) -> Farthest:
    (found,) = measure(data, [centres[:, : data.source.features]], [_FarthestRows(count)], None, names=[name])[0].probed
    return Farthest(found["rows"], found.get("weights"), found["labels"], found["squared"])
