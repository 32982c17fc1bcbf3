"""Passes over one source within one budget, with progress and checkpoints."""

import math
import zlib
from collections.abc import Callable, Sequence
from typing import Self

import numpy as np

from dkmeans.engine import cluster
from dkmeans.engine.budget import Budget, Needs
from dkmeans.engine.context import Arrays, Context, NoJournal, Progress
from dkmeans.engine.loading import Block, Slot
from dkmeans.engine.passes import Passes
from dkmeans.fit.checks import BadValue
from dkmeans.fit.starts.seeding import SEEDING_VALUES
from dkmeans.kernels.dense.screen import TILE
from dkmeans.kernels.dense.tile_bounds import tile_bound_bytes
from dkmeans.kernels.jit import announcing_compiles
from dkmeans.kernels.space import stride_of
from dkmeans.kernels.sums.limbs import sums_shape
from dkmeans.readers.source import Source

_PER_CENTRE_VALUE = 48
"""The start, the centres, their means, the result, and the packed's three copies."""


def needs_of(source: Source, ks: Sequence[int], limbs: int = 0, sample_rows: int = 0, search_rows: int = 0) -> Needs:
    """What it takes to run a model for each of `ks` together."""
    features, largest, stride = source.features, max(ks), stride_of(source.features)
    row_bytes = features * source.data.dtype.itemsize + 24
    sums = 8 * int(np.prod(sums_shape(sum(ks), features, limbs, source.weights is not None))) + 32 * sum(ks)
    scratch = 4 * TILE * (3 * stride + largest) + 8 * largest * stride + 2**20
    seeding = 8 * min(search_rows * stride, max(SEEDING_VALUES, 16 * math.isqrt(largest) * stride))
    search = (
        seeding
        + search_rows * (row_bytes + 160 + tile_bound_bytes(min(largest, 2048), features))
        + largest * stride * 3 * _PER_CENTRE_VALUE
    )
    search = int(search) if search_rows else 0
    return Needs(
        len(ks),
        largest,
        sum(ks) * stride * _PER_CENTRE_VALUE,
        sums,
        scratch,
        sample_rows * row_bytes,
        search,
        sum(tile_bound_bytes(k, features) for k in ks),
    )


class Run:
    def __init__(self, source: Source, context: Context, needs: Needs) -> None:
        self.source, self.context = source, context
        self._client = cluster.active_client()
        if self._client:
            cluster.check_workers(self._client)
        self._budget = Budget(source, context, self._client, needs)
        self.plan = self._budget.plan(needs)
        self.passes = Passes(source, self.plan, self._client)
        self.is_journaled = not isinstance(context.journal, NoJournal)
        self._announcing = announcing_compiles(lambda: context.observe(Progress("compile")))

    def __enter__(self) -> Self:
        self._announcing.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self._announcing.__exit__(None, None, None)
        self.passes.close()

    @property
    def edges(self) -> Sequence[int]:
        return self.plan.edges

    @property
    def reads(self) -> float:
        """Rows read, over the rows that there are."""
        return self.passes.rows_read / self.source.rows

    def revise(self, needs: Needs) -> None:
        self.plan = self._budget.revise(self.plan, needs)
        self.passes.replan(self.plan)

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
        function: Callable[[Block, Slot], Arrays],
        merge: Callable[[Sequence[Arrays]], Arrays],
        inputs: Sequence[np.ndarray] = (),
    ) -> Arrays:
        """One pass over every row. Under a `name` it resumes from its checkpoint, if that had the same `inputs`."""
        # Without the rows, what shelves hold serves only the iterations, and a pass that prepares for them.
        shelved = self.plan.keeps_rows or self.plan.resident or stage == "measure"
        if stage == "label" and not shelved:
            self.passes.close()
        try:
            if name is None or not self.is_journaled:
                return self.passes.over_rows(function, merge, self.counter(Progress(stage)), None, shelved)
            digests = [zlib.crc32(np.ascontiguousarray(values).data) for values in inputs]
            found = dict(self.context.journal.recall(name) or {})
            *known, rows = found.pop("place", np.zeros(1, int)).tolist()
            # A retry may have other blocks; it can go on only from one of their edges.
            parts, rows = ([found], rows) if rows and known == digests and rows in self.edges else ([], 0)
            count = self.counter(Progress(stage, rows))
            for wave in self.passes.waves(self.edges.index(rows), shelved):
                parts = [merge([*parts, self.passes.over_rows(function, merge, count, wave, shelved)])]
                self.context.journal.record(name, {**parts[0], "place": np.array([*digests, self.edges[wave.stop]])})
            return parts[0]
        except BadValue as bad:
            raise bad.explain(self.source) from None
