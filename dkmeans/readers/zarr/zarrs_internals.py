"""Every use of zarrs' private API: local chunks, decoded on the caller's thread and straight into the result.

Its public pipeline goes through zarr-python's event loop and global configuration. On two threads, that took a
quarter to a third longer to read unsharded chunks, and a fifth longer to write them.
"""

from __future__ import annotations

import json
import os
import re
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from numcodecs import Zstd
from numpy.typing import NDArray
from zarr.storage import LocalStore
from zarrs._internal import ChunkItem, CodecPipelineImpl

from dkmeans.readers.boxes import Box, box_shape, tiles, within

_EXACT_CODECS = {"bytes", "transpose", "sharding_indexed", "blosc", "zstd", "gzip", "zlib", "bz2", "crc32c"}
"""Those that only move or compress bytes. One that computes, such as FixedScaleOffset, rounds otherwise in zarrs."""


def _codec_names(metadata: dict[str, Any]) -> set[str]:
    if "codecs" not in metadata:  # Format 2.
        return {codec["id"] for codec in (*(metadata["filters"] or ()), metadata["compressor"]) if codec}
    shards = [codec["configuration"] for codec in metadata["codecs"] if codec["name"] == "sharding_indexed"]
    return {codec["name"].removeprefix("numcodecs.") for codec in metadata["codecs"]}.union(*map(_codec_names, shards))


def chunk_key(array: zarr.Array[Any], tile: Box) -> str:
    """The file that holds a tile."""
    unit = array.shards or array.chunks
    return array.metadata.encode_chunk_key(tuple(side.start // size for side, size in zip(tile, unit, strict=True)))


class LocalCodec:
    """Reads and writes one local array. Damaged chunks raise one of `storage.BAD_BYTES`."""

    def __init__(self, array: zarr.Array[Any], root: Path) -> None:
        metadata: dict[str, Any] = json.loads(json.dumps(array.metadata.to_dict() | {"attributes": {}}))
        self._array, self._folder, self._chunks = array, root / array.path, array.chunks
        self._pipeline = CodecPipelineImpl(
            json.dumps(metadata),
            array.store,
            validate_checksums=True,
            chunk_concurrent_minimum=1,
            chunk_concurrent_maximum=1,
            num_threads=1,
        )
        self._is_checksummed = bool(re.search("(?i)crc32|adler|fletcher", repr((array.filters, array.compressors))))
        if array.metadata.zarr_format == 3:
            self._is_plain_zstd = [codec["name"] for codec in metadata["codecs"]] == ["bytes", "zstd"]
            self._is_plain_zstd &= metadata["codecs"][0].get("configuration", {}).get("endian") != "big"
        else:
            layout = metadata["order"], metadata["filters"] or None, (metadata["compressor"] or {}).get("id")
            self._is_plain_zstd = layout == ("C", None, "zstd")

    @classmethod
    def of(cls, array: zarr.Array[Any]) -> LocalCodec | None:
        """None for an array that is left to zarr-python."""
        if type(array.store) is not LocalStore or array.dtype.kind not in "biuf" or not array.dtype.isnative:
            return None
        if not _codec_names(array.metadata.to_dict()) <= _EXACT_CODECS:
            return None
        try:
            native = cls(array, array.store.root)
        except (TypeError, ValueError, RuntimeError):  # A codec or a chunk grid that zarrs lacks.
            return None
        # zarrs checks only the chunks that it is asked for whole, and never those within a shard.
        return None if array.shards and native._is_checksummed else native

    def read(self, box: Box, out: NDArray[Any]) -> None:
        if self._array.shards or not (self._is_checksummed or self._is_plain_zstd):
            self._decode(box, box, out)
            return
        for tile in tiles(box, self._chunks):
            if box_shape(tile) != self._chunks:
                corner = (side.start - side.start % size for side, size in zip(tile, self._chunks, strict=True))
                whole = tuple(slice(low, low + size) for low, size in zip(corner, self._chunks, strict=True))
                chunk = np.empty(self._chunks, out.dtype)
                self.read(whole, chunk)
                out[within(tile, box)] = chunk[within(tile, whole)]
            elif not (self._is_plain_zstd and self._unzip(tile, out[within(tile, box)])):
                self._decode(tile, box, out)

    def _unzip(self, tile: Box, out: NDArray[Any]) -> bool:
        """Zarr's default codec, without the buffer that halves zarrs' speed on large chunks. Says if that worked."""
        path = self._folder / chunk_key(self._array, tile)
        if not out.flags.c_contiguous or out.nbytes < 64 or not path.is_file():
            return False
        # A frame that is too short decodes without complaint, but leaves this mark in place.
        end, mark = out.reshape(-1).view(np.uint8)[-16:].data, os.urandom(16)
        end[:] = mark
        Zstd().decode(np.fromfile(path, np.uint8), out)
        return bytes(end) != mark

    def _decode(self, part: Box, box: Box, out: NDArray[Any]) -> None:
        self._pipeline.retrieve_chunks_and_apply_index(self._items(part, box), out)

    def write(self, box: Box, values: NDArray[Any]) -> None:
        self._pipeline.store_chunks_with_indices(self._items(box, box), values, True)

    def _items(self, part: Box, box: Box) -> list[Any]:
        """Where each stored piece of `part` lies in its chunk, and in the array that holds `box`."""
        unit, prefix = self._array.shards or self._chunks, f"{self._array.path}/".lstrip("/")
        items = []
        for tile in tiles(part, unit):
            inside = [slice(t.start % size, (t.stop - 1) % size + 1) for t, size in zip(tile, unit, strict=True)]
            items.append(
                ChunkItem(prefix + chunk_key(self._array, tile), inside, unit, within(tile, box), box_shape(box))
            )
        return items
