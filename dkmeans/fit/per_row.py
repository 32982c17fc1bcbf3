"""Results with a value for each row: NumPy arrays for rows in memory, lazy Dask arrays for the others."""

import uuid
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkmeans.blocks.dense import Floats
from dkmeans.engine.budget import Budget, row_cost
from dkmeans.engine.context import Arrays, Context
from dkmeans.engine.loading import Block, as_dask
from dkmeans.errors import DataError
from dkmeans.fit.checks import BadValue, Checks
from dkmeans.fit.labelling import Predictor
from dkmeans.fit.runner import needs_of
from dkmeans.kernels.dense.rows import as_stored
from dkmeans.readers.arrays.inputs import read_rows
from dkmeans.readers.source import Source
from dkmeans.threads import default_threads, map_directly

_CHUNK_BYTES = 2**27
_SLAB_COST = 1e6
"""In the unit of `row_cost`: long enough to hide the calls, short enough that a slab's scratch stays in cache."""


class LabelGatherer:
    """A probe that collects the labels of rows in memory: in place, or by returning them from a cluster."""

    def __init__(self, out: NDArray[np.int32] | None) -> None:
        self.out = out

    def take(self, block: Block, centres: Floats, labels: NDArray[np.int32], squared: Floats) -> Arrays:
        if self.out is None:
            return {"labels": labels.copy()}
        self.out[block.start : block.start + len(labels)] = labels
        return {}

    def merge(self, parts: Sequence[Arrays]) -> Arrays:
        return {} if self.out is not None else {"labels": np.concatenate([part["labels"] for part in parts])}


def _in_memory(source: Source, k: int, fill: Callable[[Block, slice], Any]) -> None:
    length = max(1024, int(_SLAB_COST / row_cost(source.features, k)))

    def visit(start: int) -> None:
        span = slice(start, start + length)
        fill(Block(start, as_stored(read_rows(source.data, start, min(span.stop, source.rows))), None, None), span)

    try:
        map_directly(visit, range(0, source.rows, length), default_threads() if source.rows > length else 1)
    except BadValue as bad:
        raise bad.explain(source) from None


class _Unchanged(NamedTuple):
    name: str
    fingerprint: Callable[[], str]
    expected: str

    def __call__(self) -> None:
        if self.fingerprint() != self.expected:
            raise DataError(
                f"{self.name} has changed since it was fitted, so these labels no longer describe it; call predict."
            )


def _lazy_block(work: Callable[[Block], Any], wording: Source, rows: NDArray[Any], start: NDArray[Any], *_: Any) -> Any:
    try:
        return work(Block(int(start.item()), as_stored(rows), None, None))
    except BadValue as bad:
        raise bad.explain(wording) from None


def _lazily(
    source: Source, k: int, context: Context, work: Callable[[Block], Any], meta: NDArray[Any], fingerprint: str | None
) -> Any:
    import dask.array as da
    from dask.delayed import delayed

    needs = needs_of(source, [k])._replace(passes_once=True)
    plan = Budget(source, context, None, needs).plan(needs)
    # A row's distances can be far larger than the row.
    room = min(_CHUNK_BYTES, (context.memory or 2**62) // (4 * plan.threads))
    length = max(1, room // (meta.itemsize * k)) if meta.ndim == 2 else source.rows
    edges = [*(start for span in pairwise(plan.edges) for start in range(*span, length)), source.rows]
    rows, starts = as_dask(source.data, edges), da.from_array(np.array(edges[:-1]), chunks=1, name=False)
    wording = Source(np.empty((0, 0)), name=source.name, feature_names=source.feature_names, locate=source.locate)
    guards = (
        [delayed(_Unchanged(source.name, source.fingerprint, fingerprint).__call__)(), None]
        if fingerprint and source.fingerprint
        else []
    )
    function, index, axes = partial(_lazy_block, work, wording), "ik"[: meta.ndim], {"k": k} if meta.ndim == 2 else None
    options = {"concatenate": True, "align_arrays": False, "adjust_chunks": {"i": rows.chunks[0]}, "new_axes": axes}
    return da.blockwise(
        function,
        index,
        rows,
        "if",
        starts,
        "i",
        *guards,
        meta=meta,
        name=f"{rows.name}-{uuid.uuid4().hex}",
        **options,
    )


def predict(
    source: Source,
    predictor: Predictor,
    checks: Checks,
    context: Context,
    is_eager: bool,
    fingerprint: str | None = None,
) -> Any:
    """Lazy labels refuse to be computed unless the source still has the `fingerprint`, if one is given."""
    if not is_eager:
        return _lazily(
            source, predictor.k, context, partial(predictor.labels, checks=checks), np.empty(0, np.int32), fingerprint
        )
    out = np.empty(source.rows, np.int32)
    _in_memory(source, predictor.k, lambda block, span: np.copyto(out[span], predictor.labels(block, checks)))
    return out


def _new_distances(predictor: Predictor, checks: Checks, dtype: Any, block: Block) -> NDArray[Any]:
    return predictor.distances(block, checks, np.empty((len(block.rows), predictor.k), dtype))


def transform(source: Source, predictor: Predictor, checks: Checks, context: Context, is_eager: bool) -> Any:
    """float32 for float32 rows, as in scikit-learn, and otherwise float64."""
    dtype = np.float32 if source.data.dtype == np.float32 else np.float64
    if not is_eager:
        return _lazily(
            source,
            predictor.k,
            context,
            partial(_new_distances, predictor, checks, dtype),
            np.empty((0, 0), dtype),
            None,
        )
    out = np.empty((source.rows, predictor.k), dtype)
    _in_memory(source, predictor.k, lambda block, span: predictor.distances(block, checks, out[span]))
    return out
