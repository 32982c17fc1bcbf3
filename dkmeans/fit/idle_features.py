"""Features that can take no part in a fit: those of weight zero, and those that are nodata in every row."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from dkmeans.blocks.block import Block
from dkmeans.engine.context import Context
from dkmeans.engine.tasks import BlockHandle
from dkmeans.fit.planning.needs import needs_of
from dkmeans.fit.runner import Runner
from dkmeans.readers.cubes.features import KEY
from dkmeans.readers.names import listing
from dkmeans.readers.rows import cut, leave_out, natural_edges, read_rows
from dkmeans.readers.source import Source

_GLANCES = (0.5, 0.25, 0.75, 0)
"""How far through the rows to look for values before reading them all. A map's edges are its emptiest parts."""
_GLANCE_VALUES = 2**18


def without_idle_features(source: Source, missing: str, context: Context) -> Source:
    """With a note of those that are left out. It takes a read of all rows only if some features seem to be empty."""
    if source.feature_weights is not None:
        source = _without(source, source.feature_weights == 0, "of weight 0")
    # xarray's arithmetic drops a field's `_FillValue`, and its land is no less land for that.
    is_field = len(source.reading.get(KEY, {}).get("dims", ())) > 0
    may_be_empty = (source.has_nodata or is_field) and source.data.dtype.kind == "f" and not source.sparsity
    if (
        may_be_empty
        and source.rows
        and source.features > 1
        and missing != "error"
        and _seem_empty(source, context.memory)
    ):
        with Runner(source, context, needs_of(source, [1])) as runner:
            source = _without(source, runner.read("survey", None, _empty_in, _empty_in_all), "nodata in every row")
    return source


def _without(source: Source, is_idle: NDArray[np.bool_], why: str) -> Source:
    if is_idle.all() or not is_idle.any():
        return source
    positions = np.flatnonzero(is_idle)
    names = [source.feature_names[at] if source.feature_names else str(at + 1) for at in positions]
    note = f"Left out, as {why}: {len(names):,} of {source.features:,} features ({listing(names, 3)})."
    return replace(leave_out(source, is_idle), notes=(*source.notes, note))


def _seem_empty(source: Source, memory: int | None) -> bool:
    edges = cut(source.rows, natural_edges(source.data), max(1, _GLANCE_VALUES // source.features))
    read_bytes = np.diff(edges).max() * source.row_bytes * getattr(source.data, "overhead", 1)
    if memory and read_bytes + getattr(source.data, "reserve", 0) > memory // 2:
        return True  # So large a read is left to a pass, which first checks it against the budget.
    is_empty = np.ones(source.features, bool)
    for piece in dict.fromkeys(int(share * (len(edges) - 1)) for share in _GLANCES):
        is_empty &= np.isnan(np.fmax.reduce(read_rows(source.data, *edges[piece : piece + 2]), axis=0))
        if not is_empty.any():
            return False
    return True


def _empty_in(block: Block, _: BlockHandle) -> NDArray[np.bool_]:
    return np.equal(block.count_missing(np.arange(block.size))[1], block.size)


def _empty_in_all(parts: Sequence[NDArray[np.bool_]]) -> NDArray[np.bool_]:
    return np.asarray(np.all(parts, axis=0))
