"""How a cube's rows are cut into pieces that fit the memory."""

import math
from dataclasses import replace

from dkmeans.options.reading import ReadOptions
from dkmeans.readers import npy
from dkmeans.readers.boxes import run_shape, slab_shape
from dkmeans.readers.cubes.reader import CubeReader, read_whole
from dkmeans.readers.rows import held
from dkmeans.readers.source import Rows
from dkmeans.readers.staging import via_scratch

_RESULT_BYTES = 48
"""What a pass holds for each row beside its values: label, distance and their copies. It outweighs a narrow row."""


def from_memory(reader: CubeReader) -> Rows:
    """The caller's own array if its values lie as rows already; otherwise rows that are gathered block by block."""
    first, *others = reader.variables
    if not (others or first.encoding.copies or reader.is_repeated):
        values = reader.arrange(first, read_whole(first.stored))
        if values.flags.c_contiguous or (len(reader.dims) == 1 and values.ndim == 2):
            return values.reshape(reader.shape)
    cells = npy.rows_within(npy.EDGE_BYTES, reader.row_bytes)
    return held(replace(reader, run=run_shape(reader.grid, cells), in_memory=True))  # type: ignore[no-any-return]


def within_memory(reader: CubeReader, options: ReadOptions) -> tuple[Rows, tuple[str, ...]]:
    """Rows whose edges lie close enough for the memory, and any warning about what that costs.

    Rows keep the grid's order whatever the chunks are, so that the model does not depend on them. Where a slab of
    whole chunks is too large, each chunk is decoded once for every part of the slab, or the rows are copied once.
    """
    if reader.is_repeated:  # Few values stand for many rows, so it matters little where they are cut.
        return replace(reader, run=run_shape(reader.grid, npy.rows_within(npy.EDGE_BYTES, reader.row_bytes))), ()
    slab = math.prod(slab_shape(reader.grid, reader.chunks))
    one_chunk = max(math.prod(variable.stored.chunks) for variable in reader.variables) * reader.dtype.itemsize
    room = max(1, options.max_read_bytes // (reader.row_bytes + _RESULT_BYTES), one_chunk // reader.row_bytes)
    if slab <= room and reader.dask_arrays and math.prod(reader.shape):
        from dkmeans.readers.cubes.lazy import as_dask_rows

        return as_dask_rows(reader), ()
    if slab <= room:
        return reader, ()
    # A tile that is less than a chunk of each variable would decode every chunk several times.
    tile_bytes = min(reader.tile_bytes, max(one_chunk * len(reader.variables), options.max_read_bytes // 4))
    cut = replace(reader, run=run_shape(reader.grid, room), tile_bytes=tile_bytes)
    if copied := via_scratch(cut, options.scratch):
        return copied, ()
    repeats = math.prod(-(-min(c, size) // run) for c, size, run in zip(cut.chunks, cut.grid, cut.run, strict=True))
    return cut, (f"Each chunk is decoded {repeats} times a pass to stay within the memory; more would be faster.",)
