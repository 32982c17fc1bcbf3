"""The model that a stream begins with: the space and the centres that its first batch suggests, and no rows yet."""

from dataclasses import replace

import numpy as np

from dkmeans.engine.context import Context
from dkmeans.errors import DataError
from dkmeans.fit.driver import solve
from dkmeans.fit.planning.sampling import thinned
from dkmeans.fit.problem import Problem
from dkmeans.fit.starts.making import make_starts
from dkmeans.fit.starts.search import SampleLloyd
from dkmeans.fit.starts.seeding import plus_plus
from dkmeans.fit.streaming.running_means import Clusters, in_form, joined
from dkmeans.model import Floats, Model
from dkmeans.options.fitting import Settings
from dkmeans.readers.source import Source

_MOST_BRIEF = 2**14
"""The rows of the largest first batch that gets the brief search. A larger one is worth a fit."""
_ROWS_A_SEED, _ROWS_A_CENTRE, _LEAST_ROWS, _ITERATIONS = 4, 16, 2048, 4
"""Of the brief search. On the benchmarks' streams a whole fit of the batch ends under 1% lower, in thrice the time."""


def first_model(source: Source, settings: Settings, context: Context, k: int) -> Model:
    """If the batch has fewer rows than K, the spare centres repeat the others until regrouping finds them rows."""
    if settings.scale and source.rows < max(k, 2):
        raise DataError(f"The first batch decides the scaling, so it needs at least {max(k, 2):,} rows.")
    # Later batches move the centres far more than a longer search of this one would.
    searching = replace(settings, effort="quick") if settings.effort == "default" else settings
    with Problem(source, searching, context, [min(k, source.rows)], wants_sample=False) as problem:
        found = min(k, problem.survey.rows)
        is_brief = settings.has_auto_init and settings.effort != "thorough" and settings.restarts == 1
        if settings.has_centres:
            centres = make_starts(problem, [k])[0].centres
        elif is_brief and source.rows <= _MOST_BRIEF and not problem.grows_to(found):
            centres = _brief_search(problem, found)
        else:
            centres = solve(problem, [found])[found].centers
    centres = centres if len(centres) == k else np.resize(centres, (k, source.features))
    return Model(
        centers=centres,
        space=problem.space,
        options=settings.describe(),
        sizes=np.zeros(k, np.int64),
        inertia=0.0,
        n_iter=0,
        converged=False,
        shifts=np.empty(0),
        trail=np.empty((0, *centres.shape)),
        tolerance=0.0,
        feature_names=source.feature_names,
        reading=source.reading,
        may_regroup=not settings.has_centres,
    )


def _brief_search(problem: Problem, k: int) -> Floats:
    """Seed twice as many centres, iterate a little, and join the cheapest pairs. It is one large swap."""
    space, seed = problem.space, problem.settings.seed
    sample = problem.sample(max(_LEAST_ROWS, _ROWS_A_CENTRE * k))
    most, is_sparse = max(k, min(2 * k, sample.size)), problem.source.sparsity is not None
    # A good sparse seed shares its columns with many rows, which a few rows do not show.
    seeded = sample if is_sparse else thinned(sample, _ROWS_A_SEED * most, seed)
    seeds = sample.hold_centres(plus_plus(seeded, space, most, np.random.default_rng(seed)))
    found = SampleLloyd(sample, space, most, problem.plan.threads).iterate(seeds, 0, _ITERATIONS)
    centres = found.centres if is_sparse else found.centres[:, : sample.features]
    grown = Clusters.empty(in_form(centres, is_sparse))._replace(masses=found.masses)
    return in_form(joined(grown, k, space).centres, is_sparse=False)  # type: ignore[no-any-return]
