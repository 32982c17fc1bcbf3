"""Results with a value for each row: NumPy arrays for rows in memory, lazy Dask arrays for the others."""

import math
import uuid
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from operator import itemgetter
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
from dkmeans.fit.planning.needs import needs_of
from dkmeans.options.spelling import for_python
from dkmeans.readers.rows import as_values, read_rows
from dkmeans.readers.source import Source
from dkmeans.threads import default_threads, map_directly

_CHUNK_BYTES = 2**27
"""The most in a chunk of a lazy result: Dask's own default."""
_SLAB_COST = 1e6
"""In `row_cost`'s nanoseconds: long enough to hide the calls, short enough that a slab's results stay in cache."""
_SLAB_BYTES = 2**24
"""The most in a slab of an eager result, which is held once more while it is made."""


class PerRow(NamedTuple):
    """One or more results for each row: how a block's part of them is filled in, a row's shape, and their types."""

    fill: Callable[..., object]
    """Takes the block, and then an array for each result."""
    k: int
    shape: tuple[int, ...]
    dtypes: tuple[Any, ...]
    record: LabelRecord | None = None
    """For the labels of rows that were fitted: what they must come to."""

    @classmethod
    def labels(cls, labeller: Labeller, record: LabelRecord | None = None) -> "PerRow":
        return cls(partial(_fill_labels, labeller), labeller.k, (), (np.int32,), record)

    @classmethod
    def distances(cls, labeller: Labeller, source: Source) -> "PerRow":
        """float32 for float32 rows, as in scikit-learn, and otherwise float64."""
        dtype = np.float32 if source.data.dtype == np.float32 else np.float64
        return cls(labeller.distances, labeller.k, (labeller.k,), (dtype,))

    @classmethod
    def nearest(cls, labeller: Labeller, count: int) -> "PerRow":
        return cls(partial(_fill_nearest, labeller), labeller.k, (count,), (np.float64, np.int32))

    def over(self, source: Source, context: Context, is_eager: bool, check: Callable[[], None] | None = None) -> Any:
        """A NumPy array now, or else a Dask array; a list of them if there are several results.

        Before any is computed, `check` sees that the input is unchanged.
        """
        if is_eager:
            results = self._eagerly(source, context, check)
        else:
            results = self._lazily(source, context, check or (source.watch() if source.fingerprint else None))
        return results if len(results) > 1 else results[0]

    def _eagerly(self, source: Source, context: Context, check: Callable[[], None] | None) -> list[Any]:
        if check:
            check()
        outs = self._empty(source.rows)
        length = max(1024, int(_SLAB_COST / row_cost(source.width, self.k)))
        threads = default_threads() if source.rows > length else 1
        length = min(length, self._most_rows(_SLAB_BYTES, context, threads))

        def visit(start: int) -> None:
            stop = min(start + length, source.rows)
            self._fill(source, read_rows(source.data, start, stop), start, [out[start:stop] for out in outs])

        map_directly(visit, range(0, source.rows, length), threads)
        if self.record:
            for start, stop in self.record.checksums:
                self.record.check(source.name, start, outs[0][start:stop])
        return outs

    def _lazily(self, source: Source, context: Context, check: Callable[[], None] | None) -> list[Any]:
        import dask.array as da
        from dask.delayed import delayed

        edges = self._edges(source, context)
        rows, starts = as_dask(source.data, edges), da.from_array(np.array(edges[:-1]), chunks=1, name=False)
        inputs = [rows, "if", starts, "i", *([delayed(check)(), None] if check else [])]
        # Tasks carry only what words an error, and not the rows.
        wording = Source(np.empty((0, 0)), name=source.name, feature_names=source.feature_names, locate=source.locate)
        metas = [np.empty((0,) * (1 + len(self.shape)), dtype) for dtype in self.dtypes]
        together = da.blockwise(
            partial(self._chunk, wording),
            "ik" if self.shape else "i",
            *inputs,
            meta=metas[0],
            name=f"{rows.name}-{uuid.uuid4().hex}",
            align_arrays=False,
            adjust_chunks={"i": rows.chunks[0]},
            new_axes={"k": self.shape[0]} if self.shape else None,
        )
        return [together.map_blocks(itemgetter(position), meta=meta) for position, meta in enumerate(metas)]

    def _edges(self, source: Source, context: Context) -> list[int]:
        """Of the chunks of a lazy result. With a record they are the fit's blocks, which are checked one by one."""
        if self.record:
            return [0, *(stop for _, stop in self.record.checksums)]
        needs = needs_of(source, [self.k])
        plan = Budget(source, context, None, needs).plan(needs)
        length = self._most_rows(_CHUNK_BYTES, context, plan.threads) if self.shape else source.rows
        return [*(start for span in pairwise(plan.edges) for start in range(*span, length)), source.rows]

    def _most_rows(self, most_bytes: int, context: Context, threads: int) -> int:
        """That a thread takes at once: a row's results can be far larger than the row."""
        room = min(most_bytes, (context.memory or 2**62) // (4 * threads))
        return max(1, room // (math.prod(self.shape) * sum(np.dtype(dtype).itemsize for dtype in self.dtypes)))

    def _empty(self, rows: int) -> list[NDArray[Any]]:
        return [np.empty((rows, *self.shape), dtype) for dtype in self.dtypes]

    def _chunk(self, source: Source, across: list[Any], start: NDArray[Any], *_: Any) -> list[NDArray[Any]]:
        """`across` lists the chunks of some rows, which are only one."""
        rows = as_values(across[0])
        try:
            self._fill(source, rows, int(start.item()), outs := self._empty(len(rows)))
        except DataError as error:  # The public call that made the graph has returned.
            raise DataError(for_python(str(error), [source.name])) from None
        if self.record:
            self.record.check(source.name, int(start.item()), outs[0])
        return outs

    def _fill(self, source: Source, rows: Any, start: int, outs: Sequence[NDArray[Any]]) -> None:
        try:
            self.fill(as_block(rows, start=start), *outs)
        except BadValue as bad:
            raise bad.explain(source) from None


def _fill_labels(labeller: Labeller, block: Block, out: NDArray[Any]) -> None:
    out[:] = labeller.numbered(labeller.assign(block))


def _fill_nearest(labeller: Labeller, block: Block, distances: NDArray[Any], labels: NDArray[Any]) -> None:
    distances[:], labels[:] = labeller.nearest(block, labels.shape[1])
