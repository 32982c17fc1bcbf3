"""Where Lloyd's algorithm on all rows starts: the work on the sample, and the look for what the sample missed."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkmeans.blocks.assignment import nearest
from dkmeans.blocks.dense import Floats, to_points
from dkmeans.engine.context import Arrays, Progress
from dkmeans.engine.loading import Block
from dkmeans.errors import OptionError
from dkmeans.fit.checks import LARGEST_VALUE
from dkmeans.fit.measure import measure
from dkmeans.fit.problem import Problem
from dkmeans.fit.sampling import Sample, join, search_effort, search_rows
from dkmeans.fit.starts.search import SampleLloyd, merge_costs, search_layout
from dkmeans.fit.starts.seeding import plus_plus, random_rows
from dkmeans.kernels.draws import uniform_at
from dkmeans.kernels.space import pad_rows
from dkmeans.model import Model, Space

_FAR = 8
"""A row is far when its error is this many times the mean."""
_POLISH_GAIN = 2e-7


class Start(NamedTuple):
    centres: Floats
    spread: float = math.inf
    """An estimate of the mean squared distance to a centre; infinite where the stopping rule does not use it."""
    cheapest: float = math.inf
    """What doing without one centre would add to that, at least."""


class _Recipe(NamedTuple):
    """All that a task needs, beside the sample, to make one start."""

    init: str
    space: Space
    rows: int
    k: int
    seed: int
    restart: int
    threads: int

    @property
    def size(self) -> int:
        return search_rows(self.rows, len(self.space.factors), self.k)

    def random(self, purpose: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, self.k, self.restart, purpose])

    def thin(self, sample: Sample) -> Sample:
        return sample.thinned(self.size, self.seed + 2 + self.restart)

    def search(self, sample: Sample, start: Floats | int, purpose: int) -> Start:
        width = len(self.space.factors)
        effort = search_effort(self.rows, width, self.k) / (1 if isinstance(start, int) else 3)
        layout = search_layout(
            sample.rows, sample.weights, self.space, start, effort, self.random(purpose), self.threads
        )
        weight = layout.masses.sum()
        cheapest = merge_costs(layout.centres, layout.masses, self.space)[0].min()
        return Start(layout.centres[:, :width], layout.error / weight, cheapest / weight)

    def polish(self, sample: Sample, start: Start) -> Start:
        bench = SampleLloyd(sample.rows, sample.weights, self.space, self.k, self.threads)
        layout = bench.relax(pad_rows(start.centres), _POLISH_GAIN * self.k * start.spread, 100)
        return start._replace(centres=layout.centres[:, : bench.width], spread=layout.error / bench.weight)


def _make(sample: Sample, recipe: _Recipe) -> Start:
    searched = recipe.thin(sample)
    if recipe.init != "auto":
        seed = random_rows if recipe.init == "random" else plus_plus
        return Start(seed(searched.rows, searched.weights, recipe.space, recipe.k, recipe.random(0)))
    start = recipe.search(searched, recipe.k, 0)
    return recipe.polish(sample, start) if searched is not sample and len(sample.rows) < recipe.rows else start


def _errors(sample: Sample, centres: Floats, space: Space) -> Floats:
    return nearest(sample.rows, centres, space)[1] * (1 if sample.weights is None else sample.weights)


class _FarRows(NamedTuple):
    """Draws far rows, each with a chance in proportion to its error, and so finds small groups that a sample missed."""

    seed: int
    levels: dict[bytes, tuple[float, float]]
    """For each set of centres: the error above which a row is far, and that at which it is certain to be drawn."""

    def take(self, block: Block, centres: Floats, labels: NDArray[np.int32], squared: Floats) -> Arrays:
        far, certain = self.levels[centres.tobytes()]
        errors = squared if block.weights is None else squared * block.weights
        positions = np.flatnonzero(errors > far)
        positions = positions[uniform_at(self.seed, positions + block.start) * certain < errors[positions]]
        return {**Sample.drawn(block._replace(truth=None), positions).arrays(), "error": errors[positions]}

    def merge(self, parts: Sequence[Arrays]) -> Arrays:
        return join(parts, list(parts[0]))


def _mend(sample: Sample, recipe: _Recipe, start: Start, drawn: Arrays, level: tuple[float, float]) -> Start:
    """Search again, with the drawn rows standing for all far rows, and the sample for the others."""

    def with_far_rows(even: Sample) -> Sample:
        near = even.take(np.flatnonzero(_errors(even, start.centres, recipe.space) <= level[0]))
        stands_for = np.concatenate(
            [np.full(len(near.rows), recipe.rows / len(even.rows)), np.maximum(1, level[1] / drawn["error"])]
        )
        both = join([near._replace(truth=None).arrays(), drawn])
        return Sample(both["rows"], both["index"], stands_for.round(1) * both.get("weights", np.ones(1)))

    return recipe.polish(with_far_rows(sample), recipe.search(with_far_rows(recipe.thin(sample)), start.centres, 1))


def _with_far_groups(data: Problem, sample: Sample, recipes: list[_Recipe], starts: list[Start]) -> list[Start]:
    mean_weight = 1.0 if sample.weights is None else float(sample.weights.mean())
    levels = {}
    for recipe, start in zip(recipes, starts, strict=True):
        far = _FAR * start.spread * mean_weight
        levels[start.centres.tobytes()] = far, far * recipe.rows / len(recipe.thin(sample).rows)
    probe = _FarRows(data.settings.seed + 2**32, levels)
    measured = measure(data, [start.centres for start in starts], [probe], f"far-{_name(recipes)}", anchors=True)
    calls = {}
    for position, (recipe, start, found) in enumerate(zip(recipes, starts, measured, strict=True)):
        level, drawn = levels[start.centres.tobytes()], found.probed[0]
        # The search saw rows that are not much farther than `far` about as often as this draw does.
        unseen = np.maximum(drawn["error"], level[1])[drawn["error"] > 4 * level[0]].sum()
        if unseen > start.cheapest * mean_weight * recipe.rows / 2:
            calls[position] = (_mend, sample, recipe, start, drawn, level)
    mended = dict(zip(calls, _run(data, list(calls.values())), strict=True))
    return [mended.get(position, start) for position, start in enumerate(starts)]


def _name(recipes: Sequence[_Recipe]) -> str:
    return f"{recipes[0].k}-{recipes[-1].k}-{len(recipes)}"


def _run(data: Problem, calls: list[tuple[object, ...]], names: Sequence[str] = ()) -> list[Start]:
    """Named results are checkpointed, a few rounds of tasks at a time."""
    journal, done = data.context.journal, {}
    for position, name in enumerate(names):
        if entry := journal.recall(name):
            done[position] = Start(entry["centres"], *entry["figures"].tolist())
    # The largest K takes longest: begin with it.
    waiting = [position for position in reversed(range(len(calls))) if position not in done]
    length = 8 * data.plan.threads * data.plan.workers if data.is_journaled else len(waiting) + 1
    for first in range(0, len(waiting), length):
        data.context.observe(Progress("search", len(done), len(calls)))
        batch = waiting[first : first + length]
        done.update(zip(batch, data.run_tasks([calls[position] for position in batch]), strict=True))
        for position in batch if names else ():
            journal.record(
                names[position], {"centres": done[position].centres, "figures": np.array(done[position][1:])}
            )
    return [done[position] for position in range(len(calls))]


def from_centres(data: Problem, centres: Floats, is_fitted: bool) -> Start:
    if not is_fitted:
        return Start(centres)
    sample = data.sample(16 * len(centres) + 4096)
    weight = len(sample.rows) if sample.weights is None else sample.weights.sum()
    return Start(centres, float(_errors(sample, centres, data.space).sum() / weight) if weight else math.inf)


def given_centres(data: Problem, k: int) -> Floats:
    init = data.settings.init
    try:
        centres = np.array(init.centers if isinstance(init, Model) else init, np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise OptionError(f"init must be a method's name, an array of centres or a fitted model: {error}") from None
    if centres.shape != (k, data.source.features):
        raise OptionError(
            f"The shape of the initial centers, {centres.shape}, does not match {(k, data.source.features)}."
        )
    if data.settings.metric == "cosine":
        centres = to_points(centres, Space.plain(centres.shape[1], cosine=True))
    if not (np.abs(centres) <= LARGEST_VALUE).all():
        raise OptionError("The initial centers must be finite and below 1e+130, and not zero under the cosine metric.")
    return centres


def make_starts(data: Problem, ks: Sequence[int]) -> list[Start]:
    """`restarts` of them for each K, in order."""
    settings = data.settings
    if not isinstance(settings.init, str):
        return [from_centres(data, given_centres(data, k), isinstance(settings.init, Model)) for k in ks]
    survey, plan = data.survey, data.plan
    sample, rows = survey.sample._replace(truth=None), survey.weighty_rows
    threads = max(1, plan.threads // math.ceil(len(ks) * settings.restarts / plan.workers))
    recipes = [
        _Recipe(settings.init, data.space, rows, int(k), settings.seed, restart, threads)
        for k in ks
        for restart in range(settings.restarts)
    ]
    starts = _run(
        data,
        [(_make, sample, recipe) for recipe in recipes],
        [f"search-{recipe.k}-{recipe.restart}" for recipe in recipes],
    )
    saw_everything = survey.period == 1 and all(sample.period_for(recipe.size) == 1 for recipe in recipes)
    return starts if settings.init != "auto" or saw_everything else _with_far_groups(data, sample, recipes, starts)
