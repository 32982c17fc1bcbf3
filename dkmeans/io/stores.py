"""Writing Zarr stores of our own: every chunk is written and checksummed, and a store appears whole."""

from __future__ import annotations

import json
import os
import uuid
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import zarr
from numpy.typing import DTypeLike
from zarr.codecs import BloscCodec, Crc32cCodec

from dkmeans.errors import ResultError, RetryableError
from dkmeans.io import storage
from dkmeans.io.machine import for_each

if TYPE_CHECKING:
    from dkmeans.io.source import Grid

MARK = "dkmeans"
"""The attribute that says what kind of store or array of ours this is."""
_CHUNK_BYTES = 4 << 20
_COPIES_AT_ONCE = 32


def chunk_rows(rows: int, row_bytes: int) -> int:
    """A power of two that makes chunks of 2 to 4 MiB: few enough files, yet small against any budget."""
    return max(1, min(rows, 1 << max(0, (_CHUNK_BYTES // max(1, row_bytes)).bit_length() - 1)))


def create_group(location: str, kind: str, attributes: Mapping[str, Any] | None = None) -> zarr.Group:
    def create() -> zarr.Group:
        group = zarr.open_group(storage.store(location, writable=True), mode="a", zarr_format=3)
        return group.update_attributes({MARK: kind, **(attributes or {})})

    return storage.retry(create, location)


def create_array(
    group: zarr.Group,
    name: str,
    shape: Sequence[int],
    dtype: DTypeLike,
    chunks: Sequence[int],
    dims: Sequence[str],
    *,
    fill: Any = None,
    attributes: Mapping[str, Any] | None = None,
) -> zarr.Array[Any]:
    # Blosc gives up at once on bytes that do not compress, so noise is read at nearly the speed of a copy.
    packing = BloscCodec(cname="lz4", clevel=5, shuffle="shuffle", typesize=np.dtype(dtype).itemsize)
    return group.create_array(
        name,
        shape=tuple(map(int, shape)),
        dtype=dtype,
        chunks=tuple(max(1, int(size)) for size in chunks),
        compressors=[packing, Crc32cCodec()],
        fill_value=fill,
        dimension_names=tuple(dims),
        attributes={MARK: "array", **(attributes or {})},
        config={"write_empty_chunks": True},
    )


@contextmanager
def _beyond_the_specification() -> Iterator[None]:
    """xarray's stores have consolidated metadata and fixed-length text, of which zarr warns."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=".*(onsolidated metadata|does not have a Zarr V3 specification)")
        yield


def consolidate(location: str) -> None:
    """Gather the metadata in one file, without which xarray warns."""
    with _beyond_the_specification():
        storage.retry(lambda: zarr.consolidate_metadata(storage.store(location, writable=True)), location)


def write_coordinates(grid: Grid, location: str) -> dict[str, str]:
    """Returns the attributes by which an array on the grid refers to them."""
    coordinates = grid.coordinates().drop_encoding()
    with _beyond_the_specification():
        coordinates.to_zarr(storage.store(location, writable=True), mode="a", zarr_format=3, consolidated=False)
    others = [str(k) for k, v in coordinates.coords.items() if k not in v.dims and set(v.dims) <= set(grid.dims)]
    return {key: value for key, value in (("grid_mapping", grid.mapping), ("coordinates", " ".join(others))) if value}


def _attributes(location: str) -> dict[str, Any]:
    fs, path = storage.filesystem(storage.join(location, "zarr.json"))
    try:
        return dict(json.loads(storage.retry(lambda: fs.cat_file(path), location))["attributes"])
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError, ValueError, KeyError, TypeError):
        return {}


def kind_of(location: str) -> str | None:
    """What store of ours is at this location, if any."""
    return _attributes(location).get(MARK)


def _top_level(location: str) -> set[str]:
    # Where nothing stands, a listing would take a name such as "run[1]" for a pattern.
    listed = storage.files(location) if storage.is_url(location) or Path(location).exists() else []
    return {file.location[len(location) + 1 :].partition("/")[0] for file in listed}


@contextmanager
def building(location: storage.PathLike, kind: str, *, replace: bool) -> Iterator[str]:
    """A place to build a store in, which moves to `location` when the block ends well.

    Only a store of the same `kind` that holds nothing but what we put in it is ever replaced.
    """
    name, location = storage.display(location), storage.resolve_output(location)
    if not storage.is_url(location):
        location = os.path.realpath(location)
    present, attributes = _top_level(location), _attributes(location)
    if present and (attributes.get(MARK) != kind or present - {".DS_Store", *attributes.get("members", ())}):
        raise ResultError(f"{name} already holds something other than a dkmeans {kind} store; choose another place.")
    if present and not replace:
        raise ResultError(f"{name} already exists; replace it with --overwrite, or choose another place.")
    draft = f"{location}.{uuid.uuid4().hex[:8]}.partial"
    try:
        with storage.writing(name):
            yield draft
        create_group(draft, kind, {"members": sorted(_top_level(draft))})
        consolidate(draft)
        if not storage.is_url(location):
            _rename_into_place(draft, location)
            return
    except BaseException:
        storage.remove(draft)
        raise
    try:
        _copy_into_place(draft, location, kind, present)
    except OSError as error:  # The old store may be gone, so the draft stays.
        raise RetryableError(f"{storage.reason(error)}. The new store stands whole at {draft}.") from None
    storage.remove(draft)


def _rename_into_place(draft: str, location: str) -> None:
    old = Path(f"{draft}.old")
    if Path(location).exists():
        Path(location).rename(old)
    try:
        Path(draft).rename(location)
    except BaseException:
        if old.exists():
            old.rename(location)
        raise
    storage.remove(old)


def _copy_into_place(draft: str, location: str, kind: str, old: set[str]) -> None:
    """An object store cannot rename. Until the copy is whole its root does not open, but marks the place as ours."""
    fs, target = storage.filesystem(location)
    origin = storage.filesystem(draft)[1]
    keys = [file.location[len(draft) + 1 :] for file in storage.files(draft)]
    members = sorted(old | {key.partition("/")[0] for key in keys})
    root = {"zarr_format": 3, "node_type": "unfinished", "attributes": {MARK: kind, "members": members}}
    storage.retry(lambda: fs.pipe_file(f"{target}/zarr.json", json.dumps(root).encode()), location)
    for member in old - {"zarr.json"}:
        storage.remove(storage.join(location, member))

    def copy(key: str) -> None:
        storage.retry(lambda: fs.cp_file(f"{origin}/{key}", f"{target}/{key}"), location)

    for_each(copy, (key for key in keys if key != "zarr.json"), _COPIES_AT_ONCE)
    copy("zarr.json")
