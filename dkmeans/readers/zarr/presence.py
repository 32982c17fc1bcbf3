"""Which of a Zarr array's chunks are absent, and would read as the fill value."""

from __future__ import annotations

import math
import operator
import re
from functools import partial
from typing import Any

import numpy as np
import zarr
from zarr.abc.store import RangeByteRequest, SuffixByteRequest

from dkmeans import storage
from dkmeans.errors import DataError
from dkmeans.readers.boxes import Box, box_shape, tiles
from dkmeans.readers.zarr.chunks import MARK, is_regular
from dkmeans.readers.zarr.zarrs_internals import chunk_key
from dkmeans.storage.zarr_files import is_http
from dkmeans.storage.zarr_internals import answers_head, get_bytes
from dkmeans.threads import in_order

_AT_ONCE = 16  # Small requests, whose time is all in waiting.


def check_present(array: zarr.Array[Any], location: str, listed: list[storage.File]) -> tuple[str, ...]:
    """Refuse an array of ours that has lost a chunk. For another's, give a warning that counts them."""
    if not is_regular(array):
        return ()
    prefix = storage.join(location, array.path) + "/"
    name, whole = storage.display(prefix[:-1]), tuple(slice(0, size) for size in array.shape)
    stored_tiles = partial(tiles, whole, array.shards or array.chunks)
    if is_http(array.store):  # A web server has no listing, so it is asked for each file.
        asked = [chunk_key(array, tile) for tile in stored_tiles()]
        answers = in_order(partial(_is_served, array, name), asked, _AT_ONCE)
        keys = {key for key, is_served in zip(asked, answers, strict=True) if is_served}
    elif names := [file.location[len(prefix) :] for file in listed if file.location.startswith(prefix)]:
        keys = _chunk_keys_among(names, array)
    else:
        return ()
    present, expected = len(keys), math.prod(_chunk_counts(array, whole))
    if array.shards:
        shards = (tile for tile in stored_tiles() if chunk_key(array, tile) in keys)
        present = sum(in_order(partial(_chunks_in_shard, array, name), shards, _AT_ONCE))
    if (absent := expected - present) <= 0:
        return ()
    if array.attrs.get(MARK) == "array":
        lost = next((key for tile in stored_tiles() if (key := chunk_key(array, tile)) not in keys), "within a shard")
        raise DataError(f"{name} has lost {absent:,} of its {expected:,} chunks; the first is {lost}.")
    fill = 0 if array.fill_value is None else array.fill_value
    return (f"{absent:,} of the {expected:,} chunks of {name} are absent, and read as the fill value ({fill}).",)


def _chunk_keys_among(names: list[str], array: zarr.Array[Any]) -> set[str]:
    """Not those that an earlier array has left beyond this one's shape or under other keys: they would hide a loss."""
    counts = [-(-size // step) for size, step in zip(array.shape, array.shards or array.chunks, strict=True)]

    def is_key(name: str) -> bool:
        position = tuple(map(int, re.findall(r"\d+", name))) if counts else ()
        is_inside = len(position) == len(counts) and all(map(operator.lt, position, counts))
        return is_inside and array.metadata.encode_chunk_key(position) == name

    return set(filter(is_key, names))


def _chunk_counts(array: zarr.Array[Any], box: Box) -> list[int]:
    return [-(-size // step) for size, step in zip(box_shape(box), array.chunks, strict=True)]


def _get(array: zarr.Array[Any], name: str, key: str, part: Any) -> bytes | None:
    return storage.fetch(partial(get_bytes, array.store, storage.join(array.path, key).lstrip("/"), part), name)


def _is_served(array: zarr.Array[Any], name: str, key: str) -> bool:
    return storage.fetch(partial(answers_head, array.store, storage.join(array.path, key).lstrip("/")), name)


def _chunks_in_shard(array: zarr.Array[Any], name: str, shard: Box) -> int:
    """A shard's index has an offset and a length for each chunk, with every bit set where the chunk is absent."""
    counts = _chunk_counts(array, shard)
    metadata: Any = array.metadata.to_dict()
    layout = metadata["codecs"][0]["configuration"]
    codecs = [codec["name"] for codec in layout["index_codecs"]]
    if codecs not in (["bytes"], ["bytes", "crc32c"]):
        return math.prod(counts)
    shape = (*(outer // inner for outer, inner in zip(array.shards or (), array.chunks, strict=True)), 2)
    size = 8 * math.prod(shape) + 4 * ("crc32c" in codecs)
    is_first = layout.get("index_location") == "start"
    read = _get(
        array, name, chunk_key(array, shard), RangeByteRequest(0, size) if is_first else SuffixByteRequest(size)
    )
    if read is None or len(read) < size:  # Reading its rows will name the damage.
        return math.prod(counts)
    index = np.frombuffer(read[:size] if is_first else read[-size:], np.int64, math.prod(shape)).reshape(shape)
    return int(np.count_nonzero(index[tuple(map(slice, counts))][..., 0] != -1))
