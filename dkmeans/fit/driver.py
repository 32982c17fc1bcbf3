"""The course of a fit, which the estimator and the command line both follow.

1. `Problem` surveys the input in one read, and draws a sample.
2. `make_starts` searches the sample for good centres.
3. `iterate` runs Lloyd's algorithm on all rows.
4. `measure` labels every row, and adds up the inertia.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkmeans.blocks.prices import Pricing
from dkmeans.errors import EmptyClusters
from dkmeans.fit.baseline import ThinSample, ThinSampler, baseline_of
from dkmeans.fit.iteration import Solution, iterate
from dkmeans.fit.labelling import Collector, Labeller
from dkmeans.fit.measure import Measured, measure
from dkmeans.fit.problem import Problem
from dkmeans.fit.renumbering import Previous, renumber
from dkmeans.fit.starts.balanced import balanced_starts, exact_pricing
from dkmeans.fit.starts.making import make_starts
from dkmeans.model import Model


class Fit(NamedTuple):
    model: Model
    measured: Measured
    next_id: int
    """The first cluster number that neither this model nor those before it have used."""


def fit(
    problem: Problem,
    collectors: Sequence[Collector[Any]] = (),
    previous: Previous | None = None,
    solution: Solution | None = None,
) -> Fit:
    """Fit the problem's one K, or go on from the `solution` that a sweep chose.

    The clusters keep the numbers of the `previous` ones, and `collectors` see every row with its final label.
    """
    solution = solution or solve(problem, problem.ks)[problem.ks[0]]
    order, ids, next_id = renumber(solution.centers, previous, problem.space)
    if previous:
        solution = solution._replace(centers=solution.centers[order], trail=solution.trail[:, order])
    pricing = _pricing(problem, solution, order, "prices")
    labeller = Labeller.of(solution.centers, problem.space, ids, pricing)
    [measured] = measure(problem, [labeller], [*collectors, ThinSampler.plan(problem.source)], "label", is_last=True)
    model = replace(build_model(problem, solution, measured, ids), baseline=baseline_of(measured.find(ThinSample)))
    if pricing:  # A new row has no weight, and so counts as one of the mean weight.
        prices = pricing.for_new_rows() * (measured.sizes.sum() / measured.masses.sum())
        model = replace(model, prices=prices, fitted_pricing=pricing)
    return Fit(model, measured, next_id)


def solve(problem: Problem, ks: Sequence[int], with_means: bool = False) -> dict[int, Solution]:
    """For each K, the best of its restarts."""
    problem.make_room(ks)
    name, restarts = f"{ks[0]}-{ks[-1]}-{len(ks)}", problem.settings.restarts
    starts, balancings = balanced_starts(problem) if problem.settings.is_bounded else (make_starts(problem, ks), [])
    solutions = iterate(problem, starts, f"lloyd-{name}", with_means, balancings)
    if restarts > 1:
        labellers = []
        for restart, solution in enumerate(solutions):
            pricing = _pricing(problem, solution, np.arange(len(solution.centers)), f"prices-{restart}")
            labellers.append(Labeller.of(solution.centers, problem.space, None, pricing))
        inertias = [measured.inertia for measured in measure(problem, labellers, name=f"restarts-{name}")]
        best = np.reshape(inertias, (len(ks), restarts)).argmin(axis=1)
        solutions = [solutions[position * restarts + restart] for position, restart in enumerate(best)]
    return dict(zip(ks, solutions, strict=True))


def _pricing(problem: Problem, solution: Solution, order: NDArray[Any], name: str) -> Pricing | None:
    return exact_pricing(problem, solution.centers, solution.balancing, order, name) if solution.balancing else None


def build_model(problem: Problem, solution: Solution, measured: Measured, ids: Any = None) -> Model:
    # Bounds count the rows of no weight too.
    k, used = len(solution.centers), int(np.count_nonzero(measured.sizes if solution.balancing else measured.masses))
    if used < k:
        cause = "there are fewer distinct rows than clusters" if solution.converged else "the iterations ran out"
        problem.warnings.append(EmptyClusters(f"Only {used} of {k} clusters have rows: {cause}."))
    return Model(
        centers=solution.centers,
        space=problem.space,
        options=problem.settings.describe(),
        sizes=measured.sizes,
        masses=measured.masses,
        inertia=measured.inertia,
        n_iter=len(solution.shifts),
        converged=solution.converged,
        shifts=solution.shifts,
        trail=solution.trail,
        tolerance=solution.tolerance,
        feature_names=problem.source.feature_names,
        reading=problem.source.reading,
        ids=ids,
    )
