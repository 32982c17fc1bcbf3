"""Writing Zarr stores of our own: every chunk is written and checksummed."""

import json
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import zarr
from numpy.typing import DTypeLike
from zarr.codecs import BloscCodec, Crc32cCodec

from dkmeans import storage
from dkmeans.readers.npy import rows_within
from dkmeans.readers.source import Grid
from dkmeans.readers.zarr.chunks import MARK, quietly

if TYPE_CHECKING:
    import xarray as xr

_CHUNK_BYTES = 4 << 20


def chunk_rows(rows: int, row_bytes: int) -> int:
    """A power of two that makes chunks of 2 to 4 MiB: few enough files, yet small against any budget."""
    return max(1, min(rows, rows_within(_CHUNK_BYTES, row_bytes)))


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


def consolidate(location: str) -> None:
    """Gather the metadata in one file, without which xarray warns."""
    with quietly():
        storage.retry(lambda: zarr.consolidate_metadata(storage.store(location, writable=True)), location)


def write_coordinates(grid: Grid, location: str) -> dict[str, str]:
    """Returns the attributes by which an array on the grid refers to them."""
    coordinates = grid.coordinates().drop_encoding()
    with quietly():
        coordinates.to_zarr(storage.store(location, writable=True), mode="a", zarr_format=3, consolidated=False)
    return references_to(coordinates, grid)


def references_to(coordinates: "xr.Dataset", grid: Grid) -> dict[str, str]:
    """The CF attributes by which an array on the grid names its coordinates."""
    others = [str(k) for k, v in coordinates.coords.items() if k not in v.dims and set(v.dims) <= set(grid.dims)]
    return {key: value for key, value in (("grid_mapping", grid.mapping), ("coordinates", " ".join(others))) if value}


def attributes_of(location: str) -> dict[str, Any]:
    fs, path = storage.filesystem(storage.join(location, "zarr.json"))
    try:
        return dict(json.loads(storage.retry(lambda: fs.cat_file(path), location))["attributes"])
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError, ValueError, KeyError, TypeError):
        return {}


def kind_of(location: str) -> str | None:
    """What store of ours is at this location, if any."""
    return attributes_of(location).get(MARK)
