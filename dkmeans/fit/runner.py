"""Passes over one source within one budget, with progress and checkpoints."""

import math
import zlib
from collections.abc import Callable, Sequence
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
from dkmeans.fit.sampling import MOST_FOR_TILE_BOUNDS, SEEDING_VALUES
from dkmeans.kernels.dense.screen import TILE
from dkmeans.kernels.dense.tile_bounds import tile_bound_bytes
from dkmeans.kernels.jit import announcing_compiles
from dkmeans.kernels.space import stride_of
from dkmeans.kernels.sums.limbs import sums_shape
from dkmeans.readers.source import Source

T = TypeVar("T")

_PER_CENTRE_VALUE = 48
"""Bytes: the start, the centres, their means and the result in float64, and the three packed copies."""
_PER_SAMPLED_ROW, _PER_SEARCHED_ROW = 24, 160
"""Bytes beside a row's values: its index, weight and class; and the labels, distances and draws of a search."""


def needs_of(source: Source, ks: Sequence[int], limbs: int = 0, sample_rows: int = 0, search_rows: int = 0) -> Needs:
    """What it takes to run a model for each of `ks` together. With no `limbs` for sums, they only label, once."""
    features, largest, stride = source.features, max(ks), stride_of(source.features)
    row_bytes = features * source.data.dtype.itemsize + _PER_SAMPLED_ROW
    seeding = 8 * min(search_rows * stride, max(SEEDING_VALUES, 16 * math.isqrt(largest) * stride))
    searched_row = row_bytes + _PER_SEARCHED_ROW + tile_bound_bytes(min(largest, MOST_FOR_TILE_BOUNDS), features)
    search = seeding + search_rows * searched_row + 3 * largest * stride * _PER_CENTRE_VALUE
    return Needs(
        models=len(ks),
        largest_k=largest,
        centres=sum(ks) * stride * _PER_CENTRE_VALUE,
        sums=8 * math.prod(sums_shape(sum(ks), features, limbs, source.weights is not None)) + 32 * sum(ks),
        workspace=4 * TILE * (3 * stride + largest) + 8 * largest * stride + 2**20,
        sample=sample_rows * row_bytes,
        search=int(search) if search_rows else 0,
        tile_bounds=sum(tile_bound_bytes(k, features) for k in ks),
        passes_once=not limbs,
    )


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
        uses_caches = self.plan.keeps_rows or self.plan.resident or stage == "measure"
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
