"""Results with a value for each row: NumPy arrays for rows in memory, lazy Dask arrays for the others."""

import uuid
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkmeans.api.label_records import LabelRecord
from dkmeans.blocks.block import Block
from dkmeans.blocks.dense import as_block
from dkmeans.engine.budget import Budget, row_cost
from dkmeans.engine.context import Context
from dkmeans.engine.loading import as_dask
from dkmeans.errors import DataError
from dkmeans.fit.checks import BadValue
from dkmeans.fit.labelling import Labeller
from dkmeans.fit.needs import needs_of
from dkmeans.options.spelling import for_python
from dkmeans.readers.rows import read_rows
from dkmeans.readers.source import Source
from dkmeans.threads import default_threads, map_directly

_CHUNK_BYTES = 2**27
"""The most in a chunk of a lazy result: Dask's own default."""
_SLAB_COST = 1e6
"""In `row_cost`'s nanoseconds: long enough to hide the calls, short enough that a slab's results stay in cache."""


class PerRow(NamedTuple):
    """A result for each row: how a block's part of it is filled in, and the shape and type of a row's."""

    fill: Callable[[Block, NDArray[Any]], object]
    k: int
    shape: tuple[int, ...]
    dtype: Any
    record: LabelRecord | None = None
    """For the labels of rows that were fitted: what they must come to."""

    @classmethod
    def labels(cls, labeller: Labeller, record: LabelRecord | None = None) -> "PerRow":
        return cls(partial(_fill_labels, labeller), labeller.k, (), np.int32, record)

    @classmethod
    def distances(cls, labeller: Labeller, source: Source) -> "PerRow":
        """float32 for float32 rows, as in scikit-learn, and otherwise float64."""
        dtype = np.float32 if source.data.dtype == np.float32 else np.float64
        return cls(labeller.distances, labeller.k, (labeller.k,), dtype)

    def over(self, source: Source, context: Context, is_eager: bool, check: Callable[[], None] | None = None) -> Any:
        """A NumPy array now, or else a Dask array. Before any is computed, `check` sees that the input is unchanged."""
        if not is_eager:
            return self._lazily(source, context, check or (source.watch() if source.fingerprint else None))
        if check:
            check()
        out = np.empty((source.rows, *self.shape), self.dtype)
        length = max(1024, int(_SLAB_COST / row_cost(source.features, self.k)))

        def visit(start: int) -> None:
            stop = min(start + length, len(out))
            self._fill(source, read_rows(source.data, start, stop), start, out[start:stop])

        map_directly(visit, range(0, len(out), length), default_threads() if len(out) > length else 1)
        if self.record:
            for start, stop in self.record.checksums:
                self.record.check(source.name, start, out[start:stop])
        return out

    def _lazily(self, source: Source, context: Context, check: Callable[[], None] | None) -> Any:
        import dask.array as da
        from dask.delayed import delayed

        edges = self._edges(source, context)
        rows, starts = as_dask(source.data, edges), da.from_array(np.array(edges[:-1]), chunks=1, name=False)
        inputs = [rows, "if", starts, "i", *([delayed(check)(), None] if check else [])]
        # Tasks carry only what words an error, and not the rows.
        wording = Source(np.empty((0, 0)), name=source.name, feature_names=source.feature_names, locate=source.locate)
        return da.blockwise(
            partial(self._chunk, wording),
            "ik" if self.shape else "i",
            *inputs,
            meta=np.empty((0,) * (1 + len(self.shape)), self.dtype),
            name=f"{rows.name}-{uuid.uuid4().hex}",
            concatenate=True,
            align_arrays=False,
            adjust_chunks={"i": rows.chunks[0]},
            new_axes={"k": self.shape[0]} if self.shape else None,
        )

    def _edges(self, source: Source, context: Context) -> list[int]:
        """Of the chunks of a lazy result. With a record they are the fit's blocks, which are checked one by one."""
        if self.record:
            return [0, *(stop for _, stop in self.record.checksums)]
        needs = needs_of(source, [self.k])
        plan = Budget(source, context, None, needs).plan(needs)
        # A row's distances can be far larger than the row.
        room = min(_CHUNK_BYTES, (context.memory or 2**62) // (4 * plan.threads))
        length = max(1, room // (np.dtype(self.dtype).itemsize * self.shape[0])) if self.shape else source.rows
        return [*(start for span in pairwise(plan.edges) for start in range(*span, length)), source.rows]

    def _chunk(self, source: Source, rows: NDArray[Any], start: NDArray[Any], *_: Any) -> NDArray[Any]:
        try:
            out = self._fill(source, rows, int(start.item()), np.empty((len(rows), *self.shape), self.dtype))
        except DataError as error:  # The public call that made the graph has returned.
            raise DataError(for_python(str(error), [source.name])) from None
        if self.record:
            self.record.check(source.name, int(start.item()), out)
        return out

    def _fill(self, source: Source, rows: NDArray[Any], start: int, out: NDArray[Any]) -> NDArray[Any]:
        try:
            self.fill(as_block(rows, start=start), out)
        except BadValue as bad:
            raise bad.explain(source) from None
        return out


def _fill_labels(labeller: Labeller, block: Block, out: NDArray[Any]) -> None:
    out[:] = labeller.numbered(labeller.assign(block))
