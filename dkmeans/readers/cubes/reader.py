"""The cells of a cube's variables as rows."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import IO, Any, Protocol

import numpy as np
from numpy.typing import NDArray

from dkmeans.options.reading import ReadOptions
from dkmeans.readers import npy
from dkmeans.readers.boxes import Box, box_shape, boxes, boxes_of, run_edges, run_shape, slab_shape, tiles
from dkmeans.readers.rows import mask_nodata, with_nan
from dkmeans.readers.source import Reader
from dkmeans.readers.staging import via_scratch

PACKING = ("scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned")


class ChunkedArray(Protocol):
    """An array that is read by slices. `working_bytes` is what a read holds beside its result."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...
    @property
    def chunks(self) -> tuple[int, ...]: ...
    @property
    def working_bytes(self) -> int: ...
    def read(self, box: Box) -> NDArray[Any]: ...


@dataclass(frozen=True)
class Variable:
    """One array of a cube, with what turns its stored values into numbers."""

    dims: tuple[str, ...]
    stored: ChunkedArray
    packing: Mapping[str, Any] = field(default_factory=dict)
    """The CF attributes that say how stored values are decoded."""
    nodata: float | None = None
    """A further stored value that means no data."""

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        return self.decode(np.zeros(1, self.stored.dtype)).dtype

    @property
    def is_packed(self) -> bool:
        return bool(self.packing) or self.nodata is not None

    def decode(self, stored: NDArray[Any]) -> NDArray[Any]:
        if not self.packing:
            return stored if self.nodata is None else mask_nodata(stored, self.nodata)
        import xarray as xr

        packed = xr.Dataset({"values": ("cell", stored.reshape(-1), self.packing)})
        values = xr.decode_cf(packed, decode_times=False, decode_timedelta=False)["values"].to_numpy()
        if self.nodata is not None:
            values = values.astype(with_nan(values.dtype))
            values[np.isnan(mask_nodata(stored.reshape(-1), self.nodata))] = np.nan
        return values.reshape(stored.shape)


@dataclass(frozen=True)
class CubeReader:
    """One row for each cell of the grid; its features are each variable's values along `feature_dims`."""

    variables: tuple[Variable, ...]
    dims: tuple[str, ...]
    grid: tuple[int, ...]
    feature_dims: tuple[str, ...]
    run: tuple[int, ...] = ()
    """The box between two edges, where the smallest one of whole chunks would be too large."""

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
    def row_bytes(self) -> int:
        return max(1, self.shape[1] * self.dtype.itemsize)

    @property
    def chunks(self) -> tuple[int, ...]:
        """The largest chunk of any variable, along each dimension of the grid."""
        return tuple(max(v.stored.chunks[v.dims.index(d)] for v in self.variables if d in v.dims) for d in self.dims)

    @property
    def edges(self) -> Sequence[int]:
        return run_edges(self.grid, self.run) if self.run else self.part_edges

    @property
    def overhead(self) -> float:
        first = self.variables[0]
        as_stored = len(self.variables) == 1 and first.dims == self.dims + self.feature_dims and len(self.dims) == 1
        copies = 3 if any(variable.is_packed for variable in self.variables) else 0 if as_stored else 1
        return 1 + copies * max(self.widths) / max(1, self.shape[1])

    @property
    def reserve(self) -> int:
        return max(variable.stored.working_bytes for variable in self.variables)

    @property
    def copy_bytes(self) -> int:
        return self.reserve + int(self._tile_cells * self.row_bytes * (self.overhead + 1))

    @property
    def _tile_cells(self) -> int:
        """One chunk of each variable, or several small ones; less where a row spans very many chunks.

        8 MiB makes the writes long, and 32 MiB keeps a copy small against any budget.
        """
        return max(1, min(max(math.prod(self.chunks), (8 << 20) // self.row_bytes), (32 << 20) // self.row_bytes))

    def read(self, start: int, stop: int) -> NDArray[Any]:
        parts = list(boxes(start, stop, self.grid))
        if len(parts) == 1 and len(self.variables) == 1:
            return np.ascontiguousarray(self._values(self.variables[0], parts[0])).reshape(stop - start, self.shape[1])
        out = np.empty((stop - start, self.shape[1]), self.dtype)
        for box, values in boxes_of(out, start, self.grid):
            self.read_box(box, values)
        return out

    @cached_property
    def part_edges(self) -> Sequence[int]:
        return run_edges(self.grid, slab_shape(self.grid, self.chunks))

    def copy_part(self, index: int, file: IO[bytes]) -> None:
        """Decode a slab tile by tile, and write each tile's runs of rows where they belong."""
        (slab,) = boxes(self.part_edges[index], self.part_edges[index + 1], self.grid)
        for tile in tiles(slab, _tile_shape(box_shape(slab), self.chunks, self._tile_cells)):
            values = np.empty((*box_shape(tile), self.shape[1]), self.dtype)
            self.read_box(tile, values)
            axis = max((axis for axis, size in enumerate(box_shape(tile)) if size < self.grid[axis]), default=0)
            corner = [side.start for side in tile]
            for place in np.ndindex(values.shape[:axis]):
                cell = [low + step for low, step in zip(corner, place, strict=False)] + corner[axis:]
                file.seek((int(np.ravel_multi_index(cell, self.grid)) - self.part_edges[index]) * self.row_bytes)
                file.write(npy.as_bytes(values[place]))

    def read_box(self, box: Box, out: NDArray[Any]) -> None:
        at = 0
        for variable, width in zip(self.variables, self.widths, strict=True):
            values = self._values(variable, box)
            # Splitting the last axis never copies, so this writes into `out`.
            out[..., at : at + width].reshape(*box_shape(box), *values.shape[len(box) :])[...] = values
            at += width

    def _values(self, variable: Variable, box: Box) -> NDArray[Any]:
        """A view with the grid's dimensions first; of length 1 along those that the variable lacks."""
        sides = dict(zip(self.dims, box, strict=True))
        own = tuple(sides.get(d, slice(0, size)) for d, size in zip(variable.dims, variable.stored.shape, strict=True))
        order = [variable.dims.index(dim) for dim in self.dims + self.feature_dims if dim in variable.dims]
        values = variable.decode(variable.stored.read(own)).transpose(order)
        return np.expand_dims(values, [axis for axis, dim in enumerate(self.dims) if dim not in variable.dims])


def within_memory(reader: CubeReader, options: ReadOptions) -> tuple[Reader, tuple[str, ...]]:
    """A reader whose edges lie close enough for the memory, and any warning about what that costs.

    Rows keep the grid's order whatever the chunks are, so that the model does not depend on them. Where a slab of
    whole chunks is too large, each chunk is decoded once for every part of the slab, or the rows are copied once.
    """
    slab = math.prod(slab_shape(reader.grid, reader.chunks))
    one_chunk = max(math.prod(variable.stored.chunks) for variable in reader.variables) * reader.dtype.itemsize
    room = max(1, max(options.max_read_bytes, one_chunk) // reader.row_bytes)
    if slab <= room:
        return reader, ()
    cut = replace(reader, run=run_shape(reader.grid, room))
    if copied := via_scratch(cut, options.scratch):
        return copied, ()
    repeats = math.prod(-(-min(c, size) // run) for c, size, run in zip(cut.chunks, cut.grid, cut.run, strict=True))
    return cut, (f"Each chunk is decoded {repeats} times a pass to stay within the memory; more would be faster.",)


def _tile_shape(slab: Sequence[int], chunks: Sequence[int], cells: int) -> list[int]:
    """At most so many cells: whole chunks if they fit, and as long along the last dimensions as can be."""
    steps = [min(chunk, size) for chunk, size in zip(chunks, slab, strict=True)]
    for axis in reversed(range(len(steps))):
        steps[axis] = min(slab[axis], steps[axis] * max(1, cells // math.prod(steps)))
    return list(run_shape(steps, cells))
