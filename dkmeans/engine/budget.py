"""The one place that divides memory: first what a pass needs, then the sample, then cached assignments and rows."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from dkmeans.blocks.block import ASSIGNMENT_FIXED_BYTES, ASSIGNMENT_ROW_BYTES
from dkmeans.engine.context import Context
from dkmeans.engine.loading import is_resident
from dkmeans.engine.resources import MB, find_resources
from dkmeans.errors import OptionError
from dkmeans.readers.rows import cut, is_reader, natural_edges
from dkmeans.readers.source import Source

_BLOCK_BYTES, _BLOCK_ROWS = 32 * 2**20, 2**20
"""The usual limits on a block: large enough that a task's fixed cost is lost in it."""
_LEAST_ROWS = 4096
"""Under a tight budget blocks shrink to this, and no further: the calls would cost more than the work."""
_PER_ROW = 48
"""Bytes of labels, margins, distances and a writer's copies, for a row in flight."""
WORK_FOR_A_THREAD = 400_000
"""In `row_cost`'s nanoseconds: less work than this is not worth waking a thread for."""


def row_cost(features: int, k: int) -> float:
    """Roughly the nanoseconds to assign one row, for weighing one piece of work against another."""
    return 3 + features / 3 + k * (features + 8) / 250


class Needs(NamedTuple):
    """What the algorithm asks for, in bytes, summed over the models that it runs together."""

    models: int
    largest_k: int
    centres: int
    sums: int
    workspace: int
    """For each thread."""
    sample: int
    search: int
    """For each search that runs at once."""
    tile_bounds: float
    """For each row, if there is room."""
    passes_once: bool = False
    coded: int = 0
    """The sample of a search for many centres. What has no room goes to scratch space."""
    shares_sums: bool = False
    leaner: Any = None
    """Other needs to go by, unless these can be met in full."""


@dataclass(frozen=True)
class Plan:
    edges: Sequence[int]
    threads: int
    """In each worker."""
    workers: int
    memory: int | None
    """The budget; None where the job is too small to need one."""
    fan_in: int
    """How many results are merged at once."""
    resident: bool
    """Whether kernels read the rows where they are, in the caller's own array."""
    keeps_rows: bool
    assignment_bytes: float
    """For the cached assignments of all models together, for each row."""
    cache_bytes: int
    shares_sums: bool = False
    """Whether blocks add to one set of sums, and keep only their labels."""
    coded_bytes: float = 0

    @property
    def blocks(self) -> int:
        return len(self.edges) - 1

    @property
    def block_rows(self) -> int:
        return int(np.diff(self.edges).max())

    @property
    def keeps(self) -> str:
        if self.resident or self.keeps_rows:
            return "all the rows"
        return "the rows nearest a boundary" if self.assignment_bytes else "nothing"


class Budget:
    """Plans a run on one source."""

    def __init__(self, source: Source, context: Context, client: Any, needs: Needs) -> None:
        self._source, self._client, self._is_given = source, client, context.memory is not None
        extras = (source.weights is not None) + (source.truth is not None)
        self._row_bytes = source.features * source.data.dtype.itemsize + 8 * extras
        self._resident = client is None and is_resident(source.data)
        self._natural = natural_edges(source.data)
        self._longest_piece = 1 if self._natural is None else int(np.diff(self._natural).max())
        self._least_rows = max(self._longest_piece, min(source.rows, _LEAST_ROWS))
        job_bytes = (
            source.rows * (self._row_bytes + ASSIGNMENT_ROW_BYTES * needs.models + int(needs.tile_bounds))
            + 16 * needs.sums
        )
        self._resources = find_resources(context, client, job_bytes)

    def plan(self, needs: Needs) -> Plan:
        """Blocks as large as are useful, on as many threads as fit."""
        if needs.leaner:
            with suppress(OptionError):
                plan = self.plan(needs._replace(leaner=None))
                if plan.assignment_bytes == math.inf and plan.threads == self._resources.threads:
                    return plan
            needs = needs.leaner
        resources, rows = self._resources, self._source.rows
        threads, least = resources.threads, self._least_rows
        while threads > 1 and self._client is None and self._working(needs, threads, least) > resources.per_worker:
            threads -= 1
        target = self._useful_rows(needs, threads * resources.workers)
        # Blocks in flight earn nothing by being large: they get a quarter of what is left at most.
        ceiling = (resources.per_worker + 3 * self._working(needs, threads, least)) / 4
        while target > least and self._working(needs, threads, target) > min(ceiling, resources.per_worker):
            target = max(least, target // 2)
        # A Dask array of too few chunks is split for the threads; a stored chunk would be decoded again for each part.
        is_too_coarse = self._natural is not None and len(self._natural) <= threads * resources.workers
        edges = cut(rows, None if is_too_coarse and not is_reader(self._source.data) else self._natural, target)
        fan_in = 8 if needs.sums < MB else 2
        return self.revise(
            Plan(edges, threads, resources.workers, resources.budget, fan_in, self._resident, False, 0, 0), needs
        )

    def revise(self, plan: Plan, needs: Needs) -> Plan:
        """The same blocks, and what can be kept beside them for these needs."""
        if needs.leaner:
            with suppress(OptionError):
                if (roomy := self.revise(plan, needs._replace(leaner=None))).assignment_bytes == math.inf:
                    return roomy
            needs = needs.leaner
        resources, rows = self._resources, self._source.rows
        working = self._working(needs, plan.threads, plan.block_rows)
        least = self._working(needs, plan.threads if self._client else 1, self._least_rows)
        if self._is_given and (
            working > resources.per_worker or least > resources.per_worker - resources.unused_for_compiling
        ):
            needed = resources.taken + (working if working > resources.per_worker else least) * resources.shares
            enough = math.ceil(needed * 1.03 / (10 * MB)) * 10
            job = f"{self._source.features:,} features, K={needs.largest_k:,} and blocks of {plan.block_rows:,} rows"
            processes = f" in {resources.shares + 1} processes" if resources.taken and self._client else ""
            given = f"{(resources.budget or 0) / MB:,.0f}MB"
            raise OptionError(f"A memory budget of {given} is too small for {job}{processes}; {enough}MB would do.")
        spare = max(0, resources.per_worker - working)
        # Codes may turn out to need float32, at four times the size. Short of that, cached rows get the room.
        coded = min(0.95 * spare, max(needs.coded, min(4 * needs.coded, spare - rows * (self._row_bytes + 16))))
        plan = replace(plan, shares_sums=needs.shares_sums, coded_bytes=coded)
        if needs.passes_once:
            return plan
        # Blocks do not divide evenly among workers.
        spare = (spare - coded) * plan.blocks / -(-plan.blocks // resources.workers) * 0.95
        fixed = plan.blocks * (needs.sums + needs.centres // 4 + ASSIGNMENT_FIXED_BYTES * needs.models)
        for_rows = 0 if self._resident else rows * self._row_bytes
        if needs.shares_sums:
            labels = 4 * rows * needs.models * (spare + coded >= 4 * rows * needs.models)  # They come after the codes.
            for_rows *= spare >= for_rows + labels
            return replace(
                plan, keeps_rows=bool(for_rows), assignment_bytes=labels / rows, cache_bytes=for_rows + labels
            )
        whole = int(rows * (ASSIGNMENT_ROW_BYTES * needs.models + needs.tile_bounds))
        if spare >= for_rows + whole + fixed:
            return replace(
                plan, keeps_rows=not self._resident, assignment_bytes=math.inf, cache_bytes=for_rows + whole + fixed
            )
        if for_rows and spare >= for_rows:
            return replace(
                plan, keeps_rows=True, assignment_bytes=max(0, spare - for_rows - fixed) / rows, cache_bytes=int(spare)
            )
        if not self._resident:  # Assignments come after the sample's parts are joined.
            later = self._working(needs, plan.threads, plan.block_rows, has_sampled=True)
            spare += (working - later) * resources.workers * 0.9
        per_row = (spare - fixed) / rows
        # Of stored rows, fewer than one in 500 are too few to spare a read.
        is_useful = per_row >= (ASSIGNMENT_ROW_BYTES if self._resident else self._row_bytes / 500)
        return replace(plan, keeps_rows=False, assignment_bytes=per_row * is_useful, cache_bytes=int(spare) * is_useful)

    def _useful_rows(self, needs: Needs, threads: int) -> int:
        rows, features = self._source.rows, self._source.features
        work = rows * row_cost(features, needs.largest_k) / WORK_FOR_A_THREAD
        if needs.shares_sums:  # Then many blocks cost nothing, and they even out the load.
            return min(max(_LEAST_ROWS, _BLOCK_BYTES // self._row_bytes), _BLOCK_ROWS // 8, -(-rows // (4 * threads)))
        # Several blocks for each thread even out their loads, unless the blocks' sums would cost more than that gains.
        per_thread = int(np.clip(min(rows * self._row_bytes / (32 * needs.sums + 1), work / 8) // threads, 1, 4))
        blocks = max(1, min(int(work), threads * per_thread))
        most = 2**21 if self._resident else min(_BLOCK_ROWS, max(_BLOCK_BYTES, 4 * needs.sums) // self._row_bytes)
        blocks = max(blocks, threads * -(-rows // (threads * max(most, 1))) if rows > most else 1)
        return int(-(-rows // blocks)) if self._natural is None else int(min(max(most, 1), -(-rows // blocks)))

    def _working(self, needs: Needs, threads: int, block_rows: int, has_sampled: bool = False) -> int:
        """The bytes that one worker needs, before anything is cached."""
        block_rows = max(block_rows, self._longest_piece)
        copies = 0 if self._resident else 1 if self._natural is None else 2
        overhead = getattr(self._source.data, "overhead", copies)
        reserve = getattr(self._source.data, "reserve", 0)
        in_flight = threads * (block_rows * (self._row_bytes * overhead + _PER_ROW) + reserve + needs.workspace)
        # Each thread has a block's sums, its running total and their sum; the merge tree holds one at each level.
        sums = needs.sums * (3 * threads + 2 + math.log2(8 * threads))
        if needs.shares_sums and self._client is None:
            sums = needs.sums
        elif needs.shares_sums:
            sums = needs.sums * (2 * threads + 2)  # Those of two tasks for each thread, and two in a merge.
        # The sample is copied as its parts are joined, before there are any sums.
        searches = needs.search * min(threads, needs.models)
        if needs.coded:  # A block's codes are in flight beside it.
            in_flight += threads * block_rows * min(self._row_bytes + 100, 4 * self._source.features + 100)
        return int(
            needs.centres + needs.sample + max(in_flight + max(sums, 0 if has_sampled else needs.sample), searches)
        )
