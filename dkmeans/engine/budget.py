"""The one place that divides memory: first what a pass needs, then the sample, then cached assignments and rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkmeans.blocks.block import ASSIGNMENT_FIXED_BYTES, ASSIGNMENT_ROW_BYTES
from dkmeans.engine.context import Context
from dkmeans.engine.loading import is_read_directly, is_resident
from dkmeans.engine.resources import MB, find_resources
from dkmeans.errors import OptionError
from dkmeans.readers.rows import cut, is_reader, natural_edges
from dkmeans.readers.source import Source

_BLOCK_BYTES, _BLOCK_ROWS = 32 * 2**20, 2**20
"""The usual limits on a block: large enough that a task's fixed cost is lost in it."""
_LEAST_ROWS, _LEAST_BYTES = 4096, 2**24
"""Under a tight budget blocks shrink to the less of these, and no further: the calls would cost more than the work."""
_PER_ROW = 72
"""Bytes of labels, margins, distances and a writer's copies, for a row in flight."""
_ENOUGH_KEPT = 1 / 8
"""The share of the rows worth caching at the cost of threads. Replayed on overlapping Gaussians, four fits of 8 to 36
iterations took 3 to 5 reads with this share cached, and 7 to 18 with 2%."""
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
    quantised: float = 0
    """For each row, if there is still room: to keep its tile in bytes."""
    passes_once: bool = False
    coded: int = 0
    """The sample of a search for many centres. What has no room goes to scratch space."""
    shares_sums: bool = False
    kernels: tuple[str, ...] = ("assign",)
    """The modules of the large kernels, which take memory to compile."""
    routines: tuple[str, ...] = ()
    """Those of the large routines that they call, which are compiled apart, in the same room."""
    leaner: Any = None
    """Other needs to go by, unless these can be met in full."""
    sums_a_row: int | None = None
    """For sparse rows, whose sums grow with the values that are added to them."""

    @property
    def per_row(self) -> float:
        """For the cached assignments of all models, with their tile bounds."""
        return ASSIGNMENT_ROW_BYTES * self.models + self.tile_bounds

    def kept_by(self, blocks: int, rows: int) -> int:
        """The sums and the last centres that cached assignments hold. Sparse ones share their centres."""
        if self.sums_a_row is None:
            return blocks * (self.sums + self.centres // 4)
        return min(blocks * self.sums, rows * self.sums_a_row) + min(blocks, 8) * self.centres // 4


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
    keeps_rows: bool = False
    assignment_bytes: float = 0
    """For the cached assignments of all models together, for each row."""
    cache_bytes: int = 0
    shares_sums: bool = False
    """Whether blocks add to one set of sums, and keep only their labels."""
    coded_bytes: float = 0
    """For the sample of a search for many centres."""
    idle_readers: int = 0
    """How many threads wait their turn to read while assignments are cached. The cache gets their blocks' room."""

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
        self._row_bytes = source.row_bytes + 8 * extras
        self._resident = client is None and is_resident(source.data)
        self._set_aside = context.set_aside if client is None else 0
        self._for_result = context.set_aside_for_result if client is None else 0
        self._natural = natural_edges(source.data)
        self._longest_piece = 1 if self._natural is None else self._longest(self._natural)
        self._least_rows = max(self._longest_piece, min(source.rows, _LEAST_ROWS, -(-_LEAST_BYTES // self._row_bytes)))
        job_bytes = (
            source.rows * int(self._row_bytes + needs.per_row + needs.quantised) + 16 * needs.sums + 4 * needs.coded
        )
        least = needs.leaner or needs
        self._resources = find_resources(context, client, job_bytes, least.kernels, least.routines)

    def plan(self, needs: Needs, earlier: Plan | None = None) -> Plan:
        """It keeps the blocks of an `earlier` plan if they still fit, so that what is cached can stay."""
        if needs.leaner:
            if self._shortfall(needs) <= 0:
                plan = self.plan(needs._replace(leaner=None), earlier)
                has_rows = plan.resident or plan.keeps_rows
                if has_rows and plan.assignment_bytes >= needs.per_row and plan.threads == self._resources.threads:
                    return plan
            needs = needs.leaner
        resources = self._resources
        if self._is_given and self._shortfall(needs) > 0:
            enough = math.ceil(((resources.budget or 0) + self._shortfall(needs)) * 1.03 / (10 * MB)) * 10
            job = f"{self._source.features:,} features, K={needs.largest_k:,} and blocks of {self._least_rows:,} rows"
            processes = f" in {resources.shares + 1} processes" if resources.taken and self._client else ""
            given = f"{(resources.budget or 0) / MB:,.0f}MB"
            raise OptionError(f"A memory budget of {given} is too small for {job}{processes}; {enough}MB would do.")
        if earlier and self._working(needs, earlier.threads, self._longest(earlier.edges)) <= resources.per_worker:
            return self._with_caches(earlier, needs)
        return self._with_caches(self._blocks(needs), needs)

    def _shortfall(self, needs: Needs) -> float:
        """How much the budget lacks for the smallest blocks on the fewest threads, if kernels must be compiled."""
        resources = self._resources
        least = self._working(needs, resources.threads if self._client else 1, self._least_rows)
        return (least + resources.unused_for_compiling - resources.per_worker) * resources.shares

    def _blocks(self, needs: Needs) -> Plan:
        """Blocks as large as are useful, on as many threads as fit."""
        resources = self._resources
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
        edges = self._cut(None if is_too_coarse and not is_reader(self._source.data) else self._natural, target)
        return Plan(edges, threads, resources.workers, resources.budget, 8 if needs.sums < MB else 2, self._resident)

    def _bytes_before(self, edges: Any) -> NDArray[np.int64]:
        """About what the sparse rows before each edge take in flight."""
        assert self._source.sparsity
        stored = np.interp(edges, *self._source.sparsity).astype(np.int64)
        return np.asarray(stored * (self._source.data.dtype.itemsize + 4) + np.multiply(edges, _PER_ROW))

    def _longest(self, edges: Any) -> int:
        """The most rows between two edges. Sparse rows differ in length, so they are counted as average ones."""
        if not self._source.sparsity:
            return int(np.diff(edges).max())
        before = self._bytes_before(edges)
        return math.ceil(float(np.diff(before).max() / before[-1]) * self._source.rows)

    def _cut(self, natural: NDArray[np.int64] | None, target: int) -> list[int]:
        """Edges of blocks of up to `target` rows, which are counted as by `_longest`."""
        rows, sparsity = self._source.rows, self._source.sparsity
        if not sparsity:
            return cut(rows, natural, target)
        before = self._bytes_before(known := sparsity.edges if natural is None else natural)
        if natural is None:
            ends = np.linspace(0, before[-1], 1 - -rows // target)
        else:
            ends = np.array(cut(before[-1], before, math.ceil(before[-1] / rows * target)))
        return np.unique(np.interp(ends, before, known).round().astype(int)).tolist()  # type: ignore[no-any-return]

    def _with_caches(self, plan: Plan, needs: Needs) -> Plan:
        """The same blocks, and what can be kept beside them for these needs."""
        resources, rows = self._resources, self._source.rows
        plan = replace(plan, keeps_rows=False, assignment_bytes=0, cache_bytes=0, idle_readers=0)
        plan = replace(plan, shares_sums=needs.shares_sums)
        working = self._working(needs, plan.threads, self._longest(plan.edges))
        spare = max(0, resources.per_worker - working)
        for_rows = 0 if self._resident else rows * self._row_bytes
        if needs.coded:
            # Codes are gone before there are any sums. They may turn out to need float32, at four times the size.
            free = 0.95 * (
                resources.per_worker - self._working(needs._replace(sums=0), plan.threads, self._longest(plan.edges))
            )
            coded = max(0, min(free, max(needs.coded, min(4 * needs.coded, free - 1.1 * for_rows - 16 * rows))))
            plan, spare = replace(plan, coded_bytes=coded), min(spare, free - coded)
        if needs.passes_once:
            return plan
        # Blocks do not divide evenly among workers.
        spare *= plan.blocks / -(-plan.blocks // resources.workers) * 0.95
        if needs.shares_sums:
            labels = 4 * rows * needs.models
            labels *= labels <= (resources.per_worker - working) * resources.workers  # They come after the codes.
            for_rows *= spare >= for_rows + labels
            return replace(
                plan, keeps_rows=bool(for_rows), assignment_bytes=labels / rows, cache_bytes=for_rows + labels
            )
        fixed = needs.kept_by(plan.blocks, rows) + plan.blocks * ASSIGNMENT_FIXED_BYTES * needs.models
        whole = int(rows * (needs.per_row + needs.quantised))
        if spare >= for_rows + whole + fixed:
            return replace(
                plan, keeps_rows=not self._resident, assignment_bytes=math.inf, cache_bytes=for_rows + whole + fixed
            )
        if for_rows and spare >= for_rows:
            return replace(
                plan, keeps_rows=True, assignment_bytes=max(0, spare - for_rows - fixed) / rows, cache_bytes=int(spare)
            )
        if not self._resident:
            return self._with_boundary_rows(plan, needs, spare, fixed)
        return self._with_assignments(plan, spare, fixed, least=ASSIGNMENT_ROW_BYTES)

    def _with_boundary_rows(self, plan: Plan, needs: Needs, spare: float, fixed: int) -> Plan:
        """Cache the rows nearest a boundary, where not all fit.

        They are held only during the iterations, so they may use the room for joining the sample and for the result.
        """
        longest = self._longest(plan.edges)
        working = self._working(needs, plan.threads, longest)
        fixed -= plan.blocks * needs.models * ASSIGNMENT_FIXED_BYTES * 3 // 4

        def room(idle: int) -> float:
            later = self._working(needs, plan.threads, longest, has_sampled=True, idle_readers=idle)
            return spare + 0.9 * ((working - later) * plan.workers + self._for_result)

        # A read on half of the threads takes twice as long at most, and a cache that is too small costs many reads.
        wanted = fixed + _ENOUGH_KEPT * self._source.rows * self._row_bytes * needs.models
        can_take_turns = self._client is None and is_read_directly(self._source.data)
        most_idle = plan.threads // 2 if can_take_turns else 0
        idle = next((idle for idle in range(most_idle + 1) if room(idle) >= wanted), 0)
        # Fewer than one row in 500 are too few to spare a read.
        return self._with_assignments(replace(plan, idle_readers=idle), room(idle), fixed, self._row_bytes / 500)

    def _with_assignments(self, plan: Plan, room: float, fixed: int, least: float) -> Plan:
        """All the `room` goes to assignments, unless each row would get under the `least` bytes."""
        per_row = (room - fixed) / self._source.rows
        return replace(plan, assignment_bytes=per_row, cache_bytes=int(room)) if per_row >= least else plan

    def _useful_rows(self, needs: Needs, threads: int) -> int:
        rows, width = self._source.rows, self._source.width
        work = rows * row_cost(width, needs.largest_k) / WORK_FOR_A_THREAD
        if needs.shares_sums:  # Then many blocks cost nothing, and they even out the load.
            return min(_BLOCK_BYTES // self._row_bytes + 1, _BLOCK_ROWS // 8, -(-rows // (4 * threads)))
        # Several blocks for each thread even out their loads, unless the blocks' sums would cost more than that gains.
        per_thread = int(np.clip(min(rows * self._row_bytes / (32 * needs.sums + 1), work / 8) // threads, 1, 4))
        blocks = max(1, min(int(work), threads * per_thread))
        most = 2**21 if self._resident else min(_BLOCK_ROWS, max(_BLOCK_BYTES, 4 * needs.sums) // self._row_bytes)
        blocks = max(blocks, threads * -(-rows // (threads * max(most, 1))) if rows > most else 1)
        return int(-(-rows // blocks)) if self._natural is None else int(min(max(most, 1), -(-rows // blocks)))

    def _working(
        self, needs: Needs, threads: int, block_rows: int, has_sampled: bool = False, idle_readers: int = 0
    ) -> int:
        """The bytes that one worker needs, before anything is cached."""
        block_rows = max(block_rows, self._longest_piece)
        copies = 0 if self._resident else 1 if self._natural is None else 2
        overhead = getattr(self._source.data, "overhead", copies)
        reserve = getattr(self._source.data, "reserve", 0)
        reading = block_rows * (self._row_bytes * overhead + _PER_ROW) + reserve
        in_flight = (threads - idle_readers) * reading + threads * needs.workspace
        # Each thread has a block's sums, its running total and their sum; the merge tree holds one at each level.
        sums = needs.sums * (3 * threads + 2 + math.log2(8 * threads))
        if needs.shares_sums and self._client is None:
            sums = needs.sums * (1 if needs.sums_a_row is None else 3)  # Sparse sums are not added to in place.
        elif needs.shares_sums:
            sums = needs.sums * (2 * threads + 2)  # Those of two tasks for each thread, and two in a merge.
        # The sample is copied as its parts are joined, before there are any sums, and before what is set aside is used.
        copy = 0 if has_sampled else needs.sample - self._set_aside
        searches = needs.search * min(threads, needs.models)
        if needs.coded:  # A block's codes are in flight beside it.
            in_flight += threads * block_rows * min(self._row_bytes + 100, 4 * self._source.features + 100)
        return int(needs.centres + needs.sample + max(in_flight + max(sums, copy), searches))
