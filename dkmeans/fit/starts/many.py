"""The starts for many centres: k-means++ gives the first few, one read codes the rows, and the centres grow."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dkmeans.blocks.block import Block
from dkmeans.engine.context import Journal, Progress
from dkmeans.fit.planning.sampling import FIRST_CENTRES, thinned
from dkmeans.fit.problem import Problem
from dkmeans.fit.sizes.bounds import Bounds
from dkmeans.fit.starts.coded_sample import CodedSample, draw_coded
from dkmeans.fit.starts.growth import Growth, Unfinished
from dkmeans.fit.starts.search import FAR_ERROR, Partition, SampleLloyd, Start
from dkmeans.fit.starts.seeding import plus_plus
from dkmeans.kernels.coded.codes import suits_bytes
from dkmeans.kernels.jit import for_kernels
from dkmeans.threads import default_threads

_MOST_SENT = 2**28
"""A larger coded sample is not sent to a cluster's workers: its searches take turns on this machine."""


def grown_starts(problem: Problem, ks: Sequence[int]) -> list[Start]:
    """`restarts` of them for each K, in order, but none for a K whose clusters are too tight even for float32."""
    settings, journal = problem.settings, problem.context.journal
    rows = problem.survey.rows
    largest = Bounds.of(settings, rows, ks[0]).most / rows
    searches = [
        Growth(k, settings.effort, settings.seed, restart, largest) for k in ks for restart in range(settings.restarts)
    ]
    starts = {
        one: journal.take(one.name) for one in searches if journal and isinstance(journal.recall(one.name), Start)
    }
    if len(starts) < len(searches):
        sample = thinned(replace(problem.survey.sample, truth=None), 64 * FIRST_CENTRES, settings.seed)
        first = _first_centres(problem, sample)
        spread, far = first.error / sample.total_weight, FAR_ERROR * first.error / sample.size
        draw = partial(draw_coded, problem, max(ks), first.centres[:, : sample.features], spread, far)
        # Any search that finds bytes too coarse is made again in float32.
        for in_bytes in (True, False) if suits_bytes(sample.features) else (False,):
            waiting = [one for one in searches if one not in starts and not (in_bytes and _left_bytes(journal, one))]
            if waiting:
                starts |= _grow(problem, draw(in_bytes), waiting)
    failed = {one.k for one in searches if one not in starts}
    return [starts[one] for one in searches if one.k not in failed]


def _first_centres(problem: Problem, sample: Block) -> Partition:
    """Rough ones will do, since the growth goes past K and removes those that are least use."""
    space, seed = problem.space, problem.settings.seed
    seeds = plus_plus(thinned(sample, 16 * FIRST_CENTRES, seed), space, FIRST_CENTRES, np.random.default_rng(seed))
    return SampleLloyd(sample, space, FIRST_CENTRES, problem.plan.threads).run(sample.hold_centres(seeds), 0, 4)


def _left_bytes(journal: Journal | None, one: Growth) -> bool:
    saved = journal and journal.recall(one.name)
    return isinstance(saved, Unfinished) and not saved.in_bytes


def _grow(problem: Problem, sample: CodedSample, searches: list[Growth]) -> dict[Growth, Start]:
    context, plan = problem.context, problem.plan
    found: dict[Growth, Start] = {}

    def keep(one: Growth, start: Start | None) -> None:
        if start:
            found[one] = start._replace(centres=for_kernels(start.centres))
            if context.journal:
                context.journal.offer(one.name, start)

    def on_progress(before: int, done: int, total: int) -> None:
        context.observe(Progress("grow", before * total + done, len(searches) * total))

    if plan.workers > 1 and len(searches) > 1 and sample.chunks.is_in_memory and sample.chunks.size <= _MOST_SENT:
        on_progress(0, 0, 1)
        calls: list[Any] = [(Growth.run, one, sample) for one in searches]
        for one, start in zip(searches, problem.passes.run_tasks(calls), strict=True):
            keep(one, start)
        return found
    threads = context.threads or default_threads() if problem.passes.client else plan.threads
    for position, one in enumerate(searches):
        keep(one, one.run(sample, threads, context.scratch, partial(on_progress, position), context.journal))
    return found
