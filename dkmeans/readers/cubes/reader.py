"""The cells of a cube's variables as rows."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import IO, Any, Protocol

import numpy as np
from numpy.typing import NDArray

from dkmeans.errors import DataError
from dkmeans.limits import MAX_CHUNK_BYTES
from dkmeans.readers import npy
from dkmeans.readers.boxes import Box, box_shape, boxes, boxes_of, run_edges, run_shape, slab_shape, tiles, within
from dkmeans.readers.cubes.encoding import Encoding


class Chunked(Protocol):
    """Values that are stored in chunks. `working_bytes` is what a read holds beside its result."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...
    @property
    def chunks(self) -> tuple[int, ...]: ...
    @property
    def working_bytes(self) -> int: ...


class ChunkedArray(Chunked, Protocol):
    """An array that is read by slices. One that is computed by Dask has its Dask array as `lazy` too."""

    def read(self, box: Box) -> NDArray[Any]: ...


def read_whole(array: ChunkedArray) -> NDArray[Any]:
    return array.read(tuple(slice(0, size) for size in array.shape))


def check_chunk(size: int, name: str) -> None:
    if size > MAX_CHUNK_BYTES:
        raise DataError(
            f"One chunk of {name} decodes to {size / 2**30:,.1f} GiB, and the limit is {MAX_CHUNK_BYTES >> 30} GiB; "
            "save it in smaller chunks."
        )


class InMemory:
    """A small array as a `ChunkedArray`."""

    working_bytes = 0

    def __init__(self, values: NDArray[Any]) -> None:
        self.values, self.shape, self.chunks, self.dtype = values, values.shape, values.shape, values.dtype

    def read(self, box: Box) -> NDArray[Any]:
        return self.values[box]


@dataclass(frozen=True)
class Variable:
    """One array of a cube, with what turns its stored values into numbers."""

    dims: tuple[str, ...]
    stored: ChunkedArray
    encoding: Encoding

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        return self.encoding.decode(np.zeros(0, self.stored.dtype)).dtype

    @property
    def value_bytes(self) -> int:
        """What decoding holds for each value: as read, as decoded, three masks, and as recovered in float64."""
        if not self.encoding.copies:
            return self.stored.dtype.itemsize
        return self.stored.dtype.itemsize + self.dtype.itemsize + 3 + 8 * self.encoding.is_decoded


@dataclass(frozen=True)
class CubeReader:
    """One row for each cell of the grid; its features are each variable's values along `feature_dims`."""

    variables: tuple[Variable, ...]
    dims: tuple[str, ...]
    grid: tuple[int, ...]
    feature_dims: tuple[str, ...]
    run: tuple[int, ...] = ()
    """The box between two edges, where the smallest one of whole chunks would be too large."""
    in_memory: bool = False
    tile_bytes: int = 32 << 20
    """The most of rows that a copy to scratch space decodes at once."""

    @property
    def dask_arrays(self) -> dict[int, Any]:
        """Those of the variables that have one, by position."""
        arrays = (getattr(variable.stored, "lazy", None) for variable in self.variables)
        return {index: array for index, array in enumerate(arrays) if array is not None}

    @cached_property
    def widths(self) -> list[int]:
        return [
            math.prod(size for dim, size in zip(v.dims, v.stored.shape, strict=True) if dim in self.feature_dims)
            for v in self.variables
        ]

    @property
    def shape(self) -> tuple[int, ...]:
        return math.prod(self.grid), sum(self.widths)

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        return np.result_type(*(variable.dtype for variable in self.variables))

    @property
    def is_repeated(self) -> bool:
        """Whether the grid has a dimension that no variable has, as it may for weights."""
        return not set(self.dims) <= {dim for variable in self.variables for dim in variable.dims}

    @property
    def row_bytes(self) -> int:
        return max(1, self.shape[1] * self.dtype.itemsize)

    @property
    def chunks(self) -> tuple[int, ...]:
        """The largest chunk of any variable, along each dimension of the grid."""
        own = [dict(zip(variable.dims, variable.stored.chunks, strict=True)) for variable in self.variables]
        return tuple(max(chunks.get(dim, 1) for chunks in own) for dim in self.dims)

    @property
    def edges(self) -> Sequence[int]:
        return run_edges(self.grid, self.run) if self.run else self.part_edges

    @property
    def overhead(self) -> float:
        first = self.variables[0]
        as_stored = len(self.variables) == 1 and first.dims == self.dims + self.feature_dims and len(self.dims) == 1
        if as_stored and not first.encoding.copies and not self.dask_arrays:
            return 1
        # One variable is decoded at a time, but those that Dask computes are all held.
        decoding = max(v.value_bytes * width for v, width in zip(self.variables, self.widths, strict=True))
        return 1 + bool(self.dask_arrays) + decoding / self.row_bytes

    @property
    def reserve(self) -> int:
        return max(variable.stored.working_bytes for variable in self.variables)

    @property
    def copy_bytes(self) -> int:
        return self.reserve + int(self._tile_cells * self.row_bytes * (self.overhead + 1))

    @property
    def _tile_cells(self) -> int:
        """One chunk of each variable, or several small ones; less where a row spans very many chunks.

        8 MiB makes the writes long.
        """
        return max(1, min(max(math.prod(self.chunks), (8 << 20) // self.row_bytes), self.tile_bytes // self.row_bytes))

    def read(self, start: int, stop: int) -> NDArray[Any]:
        parts = list(boxes(start, stop, self.grid))
        if len(parts) == 1 and len(self.variables) == 1 and not (self.in_memory or self.is_repeated):
            variable = self.variables[0]
            values = self.arrange(variable, variable.stored.read(self._own_box(variable, parts[0])))
            return np.ascontiguousarray(values).reshape(stop - start, self.shape[1])
        out = np.empty((stop - start, self.shape[1]), self.dtype)
        for box, values in boxes_of(out, start, self.grid):
            # In memory small pieces cost no more, and keep the copies that decoding makes small.
            for piece in tiles(box, self.run) if self.in_memory else [box]:
                self.read_box(piece, values[within(piece, box)])
        return out

    @cached_property
    def part_edges(self) -> Sequence[int]:
        return run_edges(self.grid, slab_shape(self.grid, self.chunks))

    def copy_part(self, index: int, file: IO[bytes]) -> None:
        """Decode a slab tile by tile, and write each tile's runs of rows where they belong."""
        (slab,) = boxes(self.part_edges[index], self.part_edges[index + 1], self.grid)
        for tile in tiles(slab, tile_shape(box_shape(slab), self.chunks, self._tile_cells)):
            values = np.empty((*box_shape(tile), self.shape[1]), self.dtype)
            self.read_box(tile, values)
            axis = max((axis for axis, size in enumerate(box_shape(tile)) if size < self.grid[axis]), default=0)
            corner = [side.start for side in tile]
            for place in np.ndindex(values.shape[:axis]):
                cell = [low + step for low, step in zip(corner, place, strict=False)] + corner[axis:]
                file.seek((int(np.ravel_multi_index(cell, self.grid)) - self.part_edges[index]) * self.row_bytes)
                file.write(npy.as_bytes(values[place]))

    def read_box(self, box: Box, out: NDArray[Any], computed: Mapping[int, NDArray[Any]] | None = None) -> None:
        """`computed` has the values in the box of the `dask_arrays`, if the caller has them."""
        computed = computed or self._compute(box)
        at = 0
        for index, (variable, width) in enumerate(zip(self.variables, self.widths, strict=True)):
            stored = computed[index] if index in computed else variable.stored.read(self._own_box(variable, box))
            values = self.arrange(variable, np.asarray(stored, variable.stored.dtype))
            # Splitting the last axis never copies, so this writes into `out`.
            out[..., at : at + width].reshape(*box_shape(box), *values.shape[len(box) :])[...] = values
            at += width

    def _compute(self, box: Box) -> dict[int, NDArray[Any]]:
        """All together, for they may share work; and on this thread, since a task must not wait for other tasks."""
        parts = {index: array[self._own_box(self.variables[index], box)] for index, array in self.dask_arrays.items()}
        if not parts:
            return {}
        from dask.base import compute

        return dict(zip(parts, compute(*parts.values(), scheduler="synchronous"), strict=True))

    def _own_box(self, variable: Variable, box: Box) -> Box:
        sides = dict(zip(self.dims, box, strict=True))
        return tuple(sides.get(d, slice(0, size)) for d, size in zip(variable.dims, variable.stored.shape, strict=True))

    def arrange(self, variable: Variable, stored: NDArray[Any]) -> NDArray[Any]:
        """A decoded view with the grid's dimensions first; of length 1 along those that the variable lacks."""
        order = [variable.dims.index(dim) for dim in self.dims + self.feature_dims if dim in variable.dims]
        values = variable.encoding.decode(stored).transpose(order)
        return np.expand_dims(values, [axis for axis, dim in enumerate(self.dims) if dim not in variable.dims])


def tile_shape(slab: Sequence[int], chunks: Sequence[int], cells: int) -> list[int]:
    """At most so many cells: whole chunks if they fit, and as long along the last dimensions as can be."""
    steps = [min(chunk, size) for chunk, size in zip(chunks, slab, strict=True)]
    for axis in reversed(range(len(steps))):
        steps[axis] = min(slab[axis], steps[axis] * max(1, cells // math.prod(steps)))
    return list(run_shape(steps, cells))
