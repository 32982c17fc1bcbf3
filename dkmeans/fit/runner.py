"""Passes over one source within one budget, with progress and checkpoints."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from dkmeans.blocks.block import Block
from dkmeans.engine import cluster
from dkmeans.engine.budget import Budget, Needs
from dkmeans.engine.context import Context, Progress
from dkmeans.engine.passes import Passes
from dkmeans.engine.tasks import BlockHandle
from dkmeans.fit.checks import BadValue
from dkmeans.kernels.jit import announcing_compiles
from dkmeans.readers.source import Source

T = TypeVar("T")


class Runner:
    """Plans the blocks and the memory when it is made, and lets go of all that is cached when it is left."""

    def __init__(self, source: Source, context: Context, needs: Needs) -> None:
        self.source, self.context = source, context
        if client := cluster.active_client():
            cluster.check_workers(client)
        self._budget = Budget(source, context, client, needs)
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
        # Where the rows are not cached, the caches serve only the iterations and a pass that prepares for them.
        uses_caches = self.plan.keeps_rows or self.plan.resident or self.plan.shares_sums or stage == "measure"
        if stage == "label" and not uses_caches:
            self.passes.close()
        try:
            if name is None or not (journal := self.context.journal):
                return self.passes.over_rows(visit, merge, self.counter(Progress(stage)), None, uses_caches)
            digests, edges = [zlib.crc32(np.ascontiguousarray(values).data) for values in inputs], self.plan.edges
            saved, saved_digests, done = journal.recall(name) or (None, None, 0)
            # A retry may have other blocks; it can go on only from one of their edges.
            done = done if saved_digests == digests and done in edges else 0
            parts: list[Any] = [saved] if done else []
            count = self.counter(Progress(stage, done))
            for batch in self.passes.batches(edges.index(done), uses_caches):
                parts = [merge([*parts, self.passes.over_rows(visit, merge, count, batch, uses_caches)])]
                journal.record(name, (parts[0], digests, edges[batch.stop]))
            return parts[0]  # type: ignore[no-any-return]
        except BadValue as bad:
            raise bad.explain(self.source) from None
