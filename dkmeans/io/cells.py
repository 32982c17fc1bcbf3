"""The cells of a cube's variables as rows."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from dkmeans.io import npy, storage
from dkmeans.io.arrays import blank, with_nan
from dkmeans.io.boxes import Box, boxes, extent, run_edges, run_shape, slab_shape, tiles
from dkmeans.io.options import Options
from dkmeans.io.scratch import Scratch
from dkmeans.io.source import Reader
from dkmeans.io.threads import for_each

PACKING = ("scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned")


class Boxed(Protocol):
    """An array that is read in boxes."""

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
    name: str
    dims: tuple[str, ...]
    stored: Boxed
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
            return stored if self.nodata is None else blank(stored, self.nodata)
        import xarray as xr

        packed = xr.Dataset({"values": ("cell", stored.reshape(-1), self.packing)})
        values = xr.decode_cf(packed, decode_times=False, decode_timedelta=False)["values"].to_numpy()
        if self.nodata is not None:
            values = values.astype(with_nan(values.dtype))
            values[np.isnan(blank(stored.reshape(-1), self.nodata))] = np.nan
        return values.reshape(stored.shape)


@dataclass(frozen=True)
class CellReader:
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
        return run_edges(self.grid, self.run or slab_shape(self.grid, self.chunks))

    @property
    def overhead(self) -> float:
        first = self.variables[0]
        as_stored = len(self.variables) == 1 and first.dims == self.dims + self.feature_dims and len(self.dims) == 1
        copies = 3 if any(variable.is_packed for variable in self.variables) else 0 if as_stored else 1
        # Against at least 4 MiB: what a smaller read needs beyond its share is too little to plan for.
        unit = max(4 << 20, math.prod(self.run or slab_shape(self.grid, self.chunks)) * self.row_bytes)
        working = max(variable.stored.working_bytes for variable in self.variables)
        return 1 + copies * max(self.widths) / max(1, self.shape[1]) + working / unit

    def read(self, start: int, stop: int) -> NDArray[Any]:
        parts = list(boxes(start, stop, self.grid))
        if len(parts) == 1 and len(self.variables) == 1:
            return np.ascontiguousarray(self._values(self.variables[0], parts[0])).reshape(stop - start, self.shape[1])
        out = np.empty((stop - start, self.shape[1]), self.dtype)
        at = 0
        for box in parts:
            count = math.prod(extent(box))
            self.read_box(box, out[at : at + count].reshape(*extent(box), self.shape[1]))
            at += count
        return out

    def read_box(self, box: Box, out: NDArray[Any]) -> None:
        at = 0
        for variable, width in zip(self.variables, self.widths, strict=True):
            values = self._values(variable, box)
            # Splitting the last axis never copies, so this writes into `out`.
            out[..., at : at + width].reshape(*extent(box), *values.shape[len(box) :])[...] = values
            at += width

    def _values(self, variable: Variable, box: Box) -> NDArray[Any]:
        """A view with the grid's dimensions first; of length 1 along those that the variable lacks."""
        sides = dict(zip(self.dims, box, strict=True))
        own = tuple(sides.get(d, slice(0, size)) for d, size in zip(variable.dims, variable.stored.shape, strict=True))
        order = [variable.dims.index(dim) for dim in self.dims + self.feature_dims if dim in variable.dims]
        values = variable.decode(variable.stored.read(own)).transpose(order)
        return np.expand_dims(values, [axis for axis, dim in enumerate(self.dims) if dim not in variable.dims])


def within_allowance(reader: CellReader, options: Options) -> tuple[Reader, tuple[str, ...]]:
    """A reader whose edges lie close enough for the memory, and any warning about what that costs.

    Rows keep the grid's order whatever the chunks are, so that the model does not depend on them. Where a slab of
    whole chunks is too large, each chunk is decoded once for every part of the slab, or the rows are copied once.
    """
    slab = math.prod(slab_shape(reader.grid, reader.chunks))
    room = max(1, options.allowance // reader.row_bytes)
    if slab <= room:
        return reader, ()
    cut = replace(reader, run=run_shape(reader.grid, room))
    repeats = math.prod(-(-min(c, size) // run) for c, size, run in zip(cut.chunks, cut.grid, cut.run, strict=True))
    if repeats <= 2:
        return cut, ()
    scratch = Scratch(options.scratch)
    if scratch.has_room(reader.shape[0] * reader.row_bytes):
        return npy.NpyReader.of([_copy_in_row_order(reader, scratch.new(".rows"), options)], owner=scratch), ()
    return cut, (f"Each chunk is decoded {repeats} times a pass to stay within the memory; more would be faster.",)


def _copy_in_row_order(reader: CellReader, location: str, options: Options) -> npy.Shard:
    """Decode each chunk once, and write its runs of rows where they belong in one file."""
    features, grid = reader.shape[1], reader.grid
    steps = [min(chunk, size) for chunk, size in zip(reader.chunks, grid, strict=True)]
    room = max(1, min(options.allowance, 16 << 20) // reader.row_bytes)
    for axis in reversed(range(len(grid))):
        steps[axis] = min(grid[axis], steps[axis] * max(1, room // math.prod(steps)))
    while math.prod(steps) > 1 and math.prod(steps) * reader.row_bytes > 2 * options.allowance:
        axis = next(axis for axis, step in enumerate(steps) if step > 1)
        steps[axis] = -(-steps[axis] // 2)
    Path(location).touch()

    def copy(tile: Box) -> None:
        values = np.empty((*extent(tile), features), reader.dtype)
        reader.read_box(tile, values)
        axis = max((axis for axis, size in enumerate(extent(tile)) if size < grid[axis]), default=0)
        corner = np.array([side.start for side in tile])
        with Path(location).open("r+b") as file:
            for index in np.ndindex(values.shape[:axis]):
                cell = corner + np.array(index + (0,) * (len(grid) - axis))
                file.seek(int(np.ravel_multi_index(tuple(cell), grid)) * reader.row_bytes)
                file.write(values[index].reshape(-1).view(np.uint8).data)

    working = 4 * math.prod(steps) * reader.row_bytes + max(v.stored.working_bytes for v in reader.variables)
    threads = max(1, min(options.threads, 8 * options.allowance // working))
    whole = tuple(slice(0, size) for size in grid)
    for_each(lambda tile: storage.retry(lambda: copy(tile), location), tiles(whole, steps), threads)
    return npy.Shard(location, 0, reader.shape, reader.dtype)
