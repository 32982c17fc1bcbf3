"""Whole chunks of a store that is still being built, encoded here as `stores.create_array` declares.

That spares the copies which a Zarr library makes of numbers, and the Python object which it makes of each string.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numcodecs import CRC32C, Blosc
from numpy.typing import NDArray

from dkmeans import storage
from dkmeans.readers.boxes import Box, box_shape
from dkmeans.readers.zarr.chunks import ArrayHandle

if TYPE_CHECKING:
    import pyarrow as pa


def write_chunk(array: ArrayHandle, box: Box, runs: Sequence[Any]) -> None:
    """`runs` of rows fill the `box`, which is as much of one chunk as lies within the array.

    They are NumPy arrays of numbers, or Arrow arrays of text.
    """
    plain = _numbers(array, box, runs) if isinstance(runs[0], np.ndarray) else _texts(array.chunks[0], runs)
    packed = Blosc("lz4", 5, Blosc.SHUFFLE).encode(plain)
    key = (str(side.start // size) for side, size in zip(box, array.chunks, strict=True))
    location = storage.join(array.location, array.path, "c", *key)

    def write() -> None:
        with storage.open_file(location, "wb") as file:
            file.write(packed)
            file.write(CRC32C.checksum(packed).to_bytes(4, "little"))

    storage.retry(write, array.name)


def _numbers(array: ArrayHandle, box: Box, runs: Sequence[NDArray[Any]]) -> NDArray[Any]:
    dtype, values = array.dtype.newbyteorder("<"), runs[0]
    if len(runs) > 1:  # Into rows, even if the runs lie column by column.
        values = np.concatenate(runs, out=np.empty((sum(map(len, runs)), *values.shape[1:]), dtype))
    values = values.reshape(box_shape(box))
    if values.shape != array.chunks:
        values = np.pad(values, [(0, size - filled) for size, filled in zip(array.chunks, values.shape, strict=True)])
    return np.ascontiguousarray(values, dtype)


def _texts(size: int, runs: Sequence[pa.Array]) -> bytes:
    """Zarr's `vlen-utf8`: the number of strings, then each one's length and bytes. Counts are 32-bit little-endian.

    A null is stored as an empty string, and so is the part of a last chunk that lies beyond the array.
    """
    import pyarrow as pa
    import pyarrow.compute as pc

    from dkmeans.readers import arrow

    nothing = arrow.from_strings([""]).cast(pa.binary())[0]
    texts = pc.coalesce(pa.concat_arrays(runs).cast(pa.binary()), nothing)
    lengths = arrow.to_numbers(pc.binary_length(texts)).astype("<u4")
    prefixes = pa.Array.from_buffers(pa.binary(4), len(texts), [None, pa.py_buffer(lengths)]).cast(pa.binary())
    records = pc.binary_join_element_wise(prefixes, texts, nothing).buffers()[2][: lengths.sum() + lengths.nbytes]
    return b"".join([size.to_bytes(4, "little"), records, bytes(4 * (size - len(texts)))])
