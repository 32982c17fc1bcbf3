"""Where a source is cut into blocks of rows, and how a task loads one."""

from __future__ import annotations

import uuid
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from dkmeans.blocks.sparse_rows import SparseRows
from dkmeans.readers.rows import as_values, is_reader
from dkmeans.readers.source import Rows

if TYPE_CHECKING:
    import dask.array as da


Loader = Callable[[], Any] | None


def is_resident(data: Rows) -> bool:
    """Whether kernels can read the rows where they are."""
    if isinstance(data, SparseRows):
        return True
    return isinstance(data, np.ndarray) and data.flags.c_contiguous and data.dtype.isnative and data.itemsize <= 8


def is_read_directly(data: Rows) -> bool:
    """Whether a pass's own task reads each block. A Dask array's may be computed ahead, by tasks of its own."""
    return isinstance(data, np.ndarray | SparseRows) or is_reader(data)


def as_dask(data: Rows, edges: Sequence[int]) -> da.Array:
    """The rows as a Dask array with one chunk for each block."""
    import dask.array as da
    from dask.task_spec import Task

    chunks = (tuple(np.diff(edges).tolist()), *((size,) for size in data.shape[1:]))
    if isinstance(data, da.Array):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", da.PerformanceWarning)
            rechunked: da.Array = data.rechunk(chunks, method="tasks")
        return rechunked
    name, rest = f"read-{uuid.uuid4().hex}", (0,) * (len(chunks) - 1)
    tasks = [Task((name, i, *rest), _loader(data, *span)) for i, span in enumerate(pairwise(edges))]
    return da.Array({task.key: task for task in tasks}, name, chunks, meta=np.empty((0,) * len(chunks), data.dtype))


def _loader(data: Any, start: int, stop: int) -> Callable[[], Any]:
    return partial(data.read, start, stop) if is_reader(data) else constant(data[start:stop])


def constant(value: Any) -> Callable[[], Any]:
    return partial(as_values, value)


class BlockLoaders:
    """The blocks of one of a source's arrays: each is a call that any task can make, or else a key in `graph`."""

    def __init__(self, data: Rows | None, edges: Sequence[int]) -> None:
        self.graph: dict[Any, Any] = {}
        self.keys: list[Any] = []
        self.loaders: list[Loader] = [None] * (len(edges) - 1)
        if data is not None and is_read_directly(data):
            self.loaders = [_loader(data, *span) for span in pairwise(edges)]
        elif data is not None:
            self._from_dask(as_dask(data, edges))

    def _from_dask(self, array: da.Array) -> None:
        from dask.base import optimize
        from dask.core import flatten

        (array,) = optimize(array)
        graph, keys = dict(array.__dask_graph__()), list(flatten(array.__dask_keys__()))
        if graphs := _separate(graph, keys):
            self.loaders = [
                partial(_compute_alone, own_graph, key) for own_graph, key in zip(graphs, keys, strict=True)
            ]
        else:
            self.graph, self.keys = graph, keys


def _compute_alone(own_graph: dict[Any, Any], key: Any) -> Any:
    from dask.core import get

    return as_values(get(own_graph, [key])[0])


def _separate(graph: dict[Any, Any], keys: Sequence[Any]) -> list[dict[Any, Any]] | None:
    """A graph of its own for each key, if they share no work. A block is then made where it is used."""
    from dask.task_spec import DataNode, GraphNode

    taken: set[Any] = set()
    graphs = []
    for key in keys:
        own_graph, waiting = {}, {key}
        while waiting:
            node = graph.get(name := waiting.pop())
            if not isinstance(node, GraphNode) or (name in taken and not isinstance(node, DataNode)):
                return None
            own_graph[name] = node
            waiting |= {dependency for dependency in node.dependencies if dependency not in own_graph}
        taken.update(own_graph)
        graphs.append(own_graph)
    return graphs
