"""Passes over one source within one budget, with progress and checkpoints."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from dkmeans.blocks.block import Block
from dkmeans.engine import cluster
from dkmeans.engine.budget import Budget, Needs
from dkmeans.engine.context import Context, Progress
from dkmeans.engine.passes import Passes
from dkmeans.engine.resources import needs_new_plan
from dkmeans.engine.tasks import BlockHandle
from dkmeans.fit.checks import BadValue
from dkmeans.kernels.jit import announcing_compiles
from dkmeans.readers.source import Source

T = TypeVar("T")

_ENOUGH_BLOCKS = 4
"""For each thread, to even out the load. So many stay as they are in a new plan, since labels' chunks follow them."""


class Runner:
    """Plans the blocks and the memory when it is made, and lets go of all that is cached when it is left."""

    def __init__(self, source: Source, context: Context, needs: Needs) -> None:
        self.source, self.context = source, context
        if client := cluster.active_client():
            cluster.check_workers(client)
        self._workers = cluster.await_workers(client) if client else {}
        self._budget, self._current_needs = Budget(source, context, client, needs), needs
        self.plan = self._budget.plan(needs)
        self.passes = Passes(source, self.plan, client)
        self._announcing = announcing_compiles(lambda: context.observe(Progress("compile")))

    def __enter__(self) -> Self:
        self._announcing.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self._announcing.__exit__(None, None, None)
        self.passes.close()

    @property
    def reads(self) -> float:
        """Rows read, over the rows that there are."""
        return self.passes.rows_read / self.source.rows

    def replan(self, needs: Needs) -> None:
        """Divide the memory anew, for other needs."""
        self.plan, self._current_needs = self._budget.plan(needs, self.plan), needs
        self.passes.replan(self.plan)

    def follow_cluster(self, edge: int = 0) -> None:
        """Between passes: plan again if the workers have changed enough. A block will still begin at the row `edge`."""
        client, needs, plan = self.passes.client, self._current_needs, self.plan
        if client is None or not needs_new_plan(self._workers, workers := cluster.await_workers(client)):
            return
        if self.context.memory_covers == "processes":
            # These are our own workers, which share one budget, and one that dies is started again.
            if len(workers) < plan.workers:
                return
        else:
            self.passes.close()
            self._budget = Budget(self.source, self.context, client, needs)
            fresh = self._budget.plan(needs)
            has_enough = plan.blocks >= min(fresh.blocks, _ENOUGH_BLOCKS * fresh.threads * fresh.workers)
            plan = self._budget.plan(needs, replace(fresh, edges=plan.edges)) if has_enough else fresh
        self._workers, self.plan = workers, replace(plan, edges=sorted({*plan.edges, edge}))
        self.passes.lay_out(self.plan)

    def counter(self, progress: Progress) -> Callable[[int], None]:
        """Reports the start of a pass now, and its progress when called with more finished rows."""
        stage, done, _, *facts = progress

        def count(rows: int) -> None:
            nonlocal done
            done += rows
            self.context.observe(Progress(stage, done, self.source.rows, *facts))  # type: ignore[arg-type]

        count(0)
        return count

    def stream(
        self, stage: str, visit: Callable[[Block, BlockHandle], T], merge: Callable[[Sequence[T]], T]
    ) -> Iterator[T]:
        """One pass over every row whose result is large: it comes in parts, each of a block for every thread."""
        self.follow_cluster()
        count, plan = self.counter(Progress(stage)), self.plan
        length = plan.threads * plan.workers
        for first in range(0, plan.blocks, length):
            yield self.passes.over_rows(
                visit, merge, count, range(plan.blocks)[first : first + length], plan.keeps_rows
            )

    def read(
        self,
        stage: str,
        name: str | None,
        visit: Callable[[Block, BlockHandle], T],
        merge: Callable[[Sequence[T]], T],
        inputs: Sequence[NDArray[Any]] = (),
    ) -> T:
        """One pass over every row. Under a `name` it resumes from its checkpoint, if that had the same `inputs`."""
        planned = self.plan

        def uses_caches() -> bool:
            plan = self.plan
            # `visit` was made to fill the room that was planned, which a cluster that has shrunk no longer has.
            if plan.assignment_bytes < planned.assignment_bytes or plan.keeps_rows < planned.keeps_rows:
                return False
            # Where the rows are not cached, the caches serve only the iterations and a pass that prepares for them.
            return plan.keeps_rows or plan.resident or plan.shares_sums or stage == "measure"

        self.follow_cluster()
        if stage == "label" and not uses_caches():
            self.passes.close()
        try:
            if name is None or not (journal := self.context.journal):
                return self.passes.over_rows(visit, merge, self.counter(Progress(stage)), None, uses_caches())
            digests = [zlib.crc32(np.ascontiguousarray(values).data) for values in inputs]
            saved, saved_digests, done = journal.recall(name) or (None, None, 0)
            # A retry may have other blocks; it can go on only from one of their edges.
            done = done if saved_digests == digests and done in self.plan.edges else 0
            parts: list[Any] = [saved] if done else []
            count = self.counter(Progress(stage, done))
            while done < self.source.rows:
                self.follow_cluster(done)
                batch = self.passes.batch(self.plan.edges.index(done), uses_caches())
                parts = [merge([*parts, self.passes.over_rows(visit, merge, count, batch, uses_caches())])]
                done = self.plan.edges[batch.stop]
                journal.record(name, (parts[0], digests, done))
            return parts[0]  # type: ignore[no-any-return]
        except BadValue as bad:
            raise bad.explain(self.source) from None
