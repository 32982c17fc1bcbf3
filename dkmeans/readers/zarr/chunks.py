"""One Zarr array, read and written in boxes from any thread or worker, with its faults named."""

from __future__ import annotations

import math
import uuid
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any, Literal

import numpy as np
import zarr
from numpy.typing import NDArray
from zarr.abc.store import Store
from zarr.storage import MemoryStore

from dkmeans import storage
from dkmeans.errors import DataError
from dkmeans.readers.boxes import Box, box_shape, tiles, within
from dkmeans.readers.cubes.reader import check_chunk
from dkmeans.readers.zarr.zarrs_internals import LocalCodec, chunk_key
from dkmeans.storage.zarr_files import is_http

MARK = "dkmeans"
"""The attribute that says what kind of store or array of ours this is."""


@dataclass(frozen=True)
class ArrayHandle:
    """A handle on an array. Each process opens the array for itself, so that one which cannot see it says so
    rather than read fill values."""

    location: str
    """The store, for messages and listings."""
    path: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    chunks: tuple[int, ...]
    """The unit of decoding: the inner chunks, where there are shards."""
    store: Store = field(compare=False)
    zarr_format: Literal[2, 3]
    token: str = field(default_factory=lambda: uuid.uuid4().hex)
    """Keeps a store that was rewritten at the same path apart from what was cached of the old one."""

    @classmethod
    def of(cls, array: zarr.Array[Any], location: str) -> ArrayHandle:
        if is_regular(array):
            chunks = tuple(map(int, array.chunks))
        else:  # A rectilinear grid: any regular tiling reads it correctly.
            chunks = tuple(int(max(sizes)) for sizes in array.read_chunk_sizes)  # type: ignore[attr-defined,unused-ignore]
        dtype = array.dtype if array.dtype.isnative else array.dtype.newbyteorder()
        handle = cls(location, array.path, array.shape, dtype, chunks, array.store, array.metadata.zarr_format)
        check_chunk(handle.chunk_bytes, handle.name)
        return handle

    @property
    def name(self) -> str:
        return storage.display(storage.join(self.location, self.path))

    @property
    def chunk_bytes(self) -> int:
        return math.prod(self.chunks) * self.dtype.itemsize

    @property
    def working_bytes(self) -> int:
        """What a read holds beside its result: chunks as stored and as decoded, and zarr-python takes ten at once."""
        return 2 * self.chunk_bytes * (1 if _opened(self)[1] else _at_once(self.chunk_bytes))

    def read(self, box: Box) -> NDArray[Any]:
        out = np.empty(box_shape(box), self.dtype)
        if out.size:
            storage.retry(lambda: self._fill(box, out), self.name)
        return out

    def _fill(self, box: Box, out: NDArray[Any]) -> None:
        array, codec = _opened(self)
        if codec:
            # zarrs says neither which chunk failed, nor whether it was the storage that did. zarr-python will.
            with suppress(DataError), storage.blaming(self.name, storage.BAD_BYTES):
                codec.read(box, out)
                return
        steps = list(self.chunks)
        room = _at_once(self.chunk_bytes)
        for axis in reversed(range(len(steps))):
            count = min(room, -(-self.shape[axis] // steps[axis]))
            steps[axis], room = steps[axis] * count, room // count
        for part in tiles(box, steps):
            with suppress(DataError), storage.blaming(self.name, storage.BAD_BYTES):
                out[within(part, box)] = array[part]
                continue
            for tile in tiles(part, self.chunks):  # One at a time, to name the one that fails.
                what = f"The chunk {self.name}/{_key(array, tile)} is corrupt or unreadable"
                if is_http(self.store) and array.shards:
                    what += ", or its server ignores the range requests that shards need"
                with storage.blaming(what, storage.BAD_BYTES):
                    values = array[tile]
                out[within(tile, box)] = values

    def write(self, box: Box, values: NDArray[Any], *, atomic: bool = True) -> None:
        """Write to an array of ours. Concurrent writes must not share a chunk.

        zarrs is quicker, but its death can leave half a chunk, which only a store still in the making can afford.
        """
        array, codec = _opened(self)
        values = np.ascontiguousarray(values).reshape(box_shape(box))
        if codec and not atomic:
            with suppress(RuntimeError):  # zarr-python will meet the same fault, and say what it is.
                codec.write(box, values.astype(self.dtype, copy=False))
                return
        storage.retry(lambda: array.__setitem__(box, values), self.name)

    def check_visible(self) -> None:
        _opened(self)


def open_array(store: Store, path: str, name: str, zarr_format: Literal[2, 3] = 3) -> zarr.Array[Any]:
    open_it = partial(zarr.open_array, store, path=path, mode="r" if store.read_only else "r+", zarr_format=zarr_format)
    array = storage.fetch(open_it, name, storage.BAD_METADATA)
    return array.with_config({"write_empty_chunks": True})


@contextmanager
def quietly() -> Iterator[None]:
    """Without zarr's warnings of stray files, of metadata of both formats, and of what xarray's stores have beyond
    the specification. None is the user's concern."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message="Object at .* is not recognized|Both zarr.json")
        warnings.filterwarnings("ignore", message=".*(onsolidated metadata|does not have a Zarr V3 specification)")
        yield


def _at_once(chunk_bytes: int) -> int:
    """How many chunks to ask zarr-python for: the ten that it fetches together, if they fit in 32 MiB."""
    return max(1, min(10, (32 << 20) // max(1, chunk_bytes)))


def is_regular(array: zarr.Array[Any]) -> bool:
    try:
        return array.chunks is not None
    except NotImplementedError:
        return False


def _key(array: zarr.Array[Any], tile: Box) -> str:
    return chunk_key(array, tile) if is_regular(array) else f"at {tuple(side.start for side in tile)}"


def _opened(handle: ArrayHandle) -> tuple[zarr.Array[Any], LocalCodec | None]:
    # The cache would keep a store in memory alive after its user has dropped it.
    return (_open if isinstance(handle.store, MemoryStore) else _open_once)(handle)


def _open(handle: ArrayHandle) -> tuple[zarr.Array[Any], LocalCodec | None]:
    array = open_array(handle.store, handle.path, handle.name, handle.zarr_format)
    return array, LocalCodec.of(array) if array.ndim and is_regular(array) else None


_open_once = lru_cache(maxsize=256)(_open)  # More arrays than one job reads; each entry is only metadata.
