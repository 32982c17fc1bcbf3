"""The rows of a cube whose variables are Dask arrays, as one Dask array, so that work they share is done once."""

import uuid
from copy import copy
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef
from numpy.typing import NDArray

from dkmeans.readers.boxes import box_shape, boxes, slab_shape
from dkmeans.readers.cubes.reader import CubeReader, Variable


class _CubeRows(da.Array):
    overhead: float
    """Tells the budget what making a block takes, as a `Reader` does."""


def as_dask_rows(reader: CubeReader) -> da.Array:
    """One chunk of rows for each slab of whole chunks."""
    slab = dict(zip(reader.dims, slab_shape(reader.grid, reader.chunks), strict=True))
    lazy = {
        index: array.rechunk(tuple(slab.get(dim, -1) for dim in reader.variables[index].dims), method="tasks")
        for index, array in reader.dask_arrays.items()
    }
    # Tasks get their values from the graph, and must not each carry the whole of it.
    bare = tuple(_without_values(each) if index in lazy else each for index, each in enumerate(reader.variables))
    assemble = partial(_assemble, replace(reader, variables=bare), tuple(lazy))
    name, tasks = f"cube-rows-{uuid.uuid4().hex}", {}
    for number, span in enumerate(pairwise(reader.part_edges)):
        (box,) = boxes(*span, reader.grid)
        place = {dim: side.start // slab[dim] for dim, side in zip(reader.dims, box, strict=True)}
        keys = [(array.name, *(place.get(dim, 0) for dim in bare[index].dims)) for index, array in lazy.items()]
        tasks[name, number, 0] = Task((name, number, 0), assemble, *span, *map(TaskRef, keys))
    graph = HighLevelGraph.from_collections(name, tasks, dependencies=list(lazy.values()))  # type: ignore[arg-type]
    chunks = tuple(np.diff(reader.part_edges).tolist()), (reader.shape[1],)
    rows = _CubeRows(graph, name, chunks, meta=np.empty((0, 0), reader.dtype))  # type: ignore[no-untyped-call]
    rows.overhead = reader.overhead + 1  # Chunks are joined into slabs, and slabs into blocks.
    return rows


def _without_values(variable: Variable) -> Variable:
    stored = copy(variable.stored)
    stored.variable = None  # type: ignore[attr-defined]
    return replace(variable, stored=stored)


def _assemble(reader: CubeReader, lazy: tuple[int, ...], start: int, stop: int, *chunks: NDArray[Any]) -> NDArray[Any]:
    (box,) = boxes(start, stop, reader.grid)
    out = np.empty((stop - start, reader.shape[1]), reader.dtype)
    reader.read_box(box, out.reshape(*box_shape(box), -1), dict(zip(lazy, chunks, strict=True)))
    return out
