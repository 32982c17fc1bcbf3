"""A fit: starts from the sample, then Lloyd's algorithm on all rows, for any number of models in lock-step."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkmeans.algorithms.anchors import Centres
from dkmeans.algorithms.dataset import Dataset
from dkmeans.algorithms.lloyd import Descent, Farthest
from dkmeans.algorithms.measure import Measured, as_models, measure
from dkmeans.algorithms.points import Floats, means_of
from dkmeans.algorithms.sampling import join
from dkmeans.algorithms.starts import Start, from_centres, make_starts
from dkmeans.algorithms.stepping import names_for, step
from dkmeans.engine.blocks import Block
from dkmeans.engine.context import Arrays
from dkmeans.kernels.rows import pad_rows
from dkmeans.model import Model


@dataclass(frozen=True)
class Solution:
    centers: Floats
    n_iter: int
    converged: bool
    shifts: Floats
    trail: Floats
    tolerance: float


def solve(data: Dataset, ks: Sequence[int]) -> dict[int, Solution]:
    """For each K, the best of its restarts."""
    data.make_room(ks)
    name, restarts = f"{ks[0]}-{ks[-1]}-{len(ks)}", data.settings.restarts
    solutions = _descend(data, make_starts(data, ks), f"lloyd-{name}")
    if restarts > 1:
        inertias = [
            found.inertia for found in measure(data, [one.centers for one in solutions], name=f"restarts-{name}")
        ]
        solutions = [
            solutions[first + int(np.argmin(inertias[first : first + restarts]))]
            for first in range(0, len(solutions), restarts)
        ]
    return dict(zip(ks, solutions, strict=True))


def finish(data: Dataset, starts: Mapping[int, Floats], name: str) -> dict[int, Solution]:
    """Lloyd's algorithm on all rows, from centres that were fitted before."""
    data.make_room(list(starts))
    return dict(
        zip(
            starts,
            _descend(data, [from_centres(data, centres, True) for centres in starts.values()], name),
            strict=True,
        )
    )


def label_means(data: Dataset, centres: Mapping[int, Floats]) -> dict[int, Floats]:
    """The means of the rows that each K's centres label: not normalised, and zero for an empty cluster."""
    waiting = as_models(list(centres.values()))
    means = {}
    while waiting:
        for name, sums in step(data, waiting).items():
            means[len(waiting.pop(name).values)] = means_of(sums, data.space)[0]
    return means


def build_model(data: Dataset, solution: Solution, measured: Measured) -> Model:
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


def _tolerance(data: Dataset, start: Start) -> float:
    """One far row inflates the variance, so from a good start it counts as at most ten times that within clusters."""
    variance = float(np.mean(data.survey.variance * data.space.factors**2))
    return data.settings.tol * min(variance, 10 * start.spread / data.source.features)


def _descend(data: Dataset, starts: Sequence[Start], entry: str) -> list[Solution]:
    journal, width = data.context.journal, data.source.features
    descents: dict[Hashable, Descent] = {}
    for name, start in zip(names_for([start.centres for start in starts]), starts, strict=True):
        descent = descents[name] = Descent(
            pad_rows(start.centres), data.space, _tolerance(data, start), data.settings.max_iter, True
        )
        if saved := journal.recall(f"{entry}-{name[0]}-{name[1]}"):
            descent.centres, descent.shifts, descent.trail = (
                pad_rows(saved["centres"]),
                saved["shifts"].tolist(),
                list(saved["trail"]),
            )
    laid_out = {name: Centres(descent.centres) for name, descent in descents.items()}
    while running := {name: descent for name, descent in descents.items() if not descent.is_done}:
        slowest = max(running.values(), key=lambda descent: descent.shifts[-1:])
        facts = {
            "iteration": len(slowest.shifts) + 1,
            "shift": (slowest.shifts or [None])[-1],
            "tolerance": slowest.tolerance,
        }
        laid_out = {name: laid_out[name].moved_to(descent.centres) for name, descent in running.items()}
        for name, sums in step(data, laid_out, **facts).items():
            descent = running[name]
            descent.advance(sums, partial(_find_farthest, data, name, descent.centres))
            if data.is_journaled:
                arrays = {
                    "centres": descent.centres[:, :width],
                    "shifts": np.array(descent.shifts),
                    "trail": np.array(descent.trail),
                }
                journal.record(f"{entry}-{name[0]}-{name[1]}", arrays)  # type: ignore[index]
    return [
        Solution(
            one.unpadded,
            len(one.shifts),
            one.converged,
            np.array(one.shifts),
            np.reshape(one.trail, (-1, len(one.centres), width)),
            one.tolerance,
        )
        for one in descents.values()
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


def _find_farthest(data: Dataset, name: Hashable, centres: Floats, count: int) -> Farthest:
    (found,) = measure(data, [centres[:, : data.source.features]], [_FarthestRows(count)], None, names=[name])[0].probed
    return Farthest(found["rows"], found.get("weights"), found["labels"], found["squared"])
