"""Which files a gridded input gets back. Their libraries write to a local file, from labels.zarr and in parts."""

import math
import pkgutil
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkmeans import storage
from dkmeans.model import Model
from dkmeans.readers.boxes import Box, tiles, within
from dkmeans.readers.source import Source
from dkmeans.readers.zarr.chunks import ArrayHandle
from dkmeans.results.labels import open_labels
from dkmeans.storage.folders import Folder

TILE = 256
"""The side of a tile of labels.tif, as GDAL has it by default."""
_WRITERS = {"labels.tif": "geotiff:write_geotiff", "labels.nc": "netcdf:write_netcdf", "labels.png": "png:write_png"}
_LIBRARY_BYTES = 32 << 20
"""A chunk of labels in a few types, and what the writing library caches."""


@dataclass(frozen=True)
class GridResult:
    source: Source
    model: Model
    labels: ArrayHandle
    colour: Callable[[int], str]
    """Of a cluster's number, as "#rrggbb"."""

    @property
    def palette(self) -> list[tuple[int, ...]]:
        """The red, green and blue of each cluster."""
        return [tuple(bytes.fromhex(self.colour(number)[1:])) for number in self.model.cluster_ids.tolist()]

    @property
    def details(self) -> dict[str, Any]:
        assert self.source.labels_file
        return dict(self.source.labels_file.details)

    def pieces(self, box: Box | None = None) -> Iterator[tuple[Box, NDArray[np.int32]]]:
        """The labels in a box, a chunk at a time, each with its place in the box."""
        box = box or tuple(slice(0, size) for size in self.labels.shape)
        return ((within(part, box), self.labels.read(part)) for part in tiles(box, self.labels.chunks))


def grid_files_bytes(source: Source, k: int) -> int:
    """What writing them takes: a row of tiles of a raster, or the whole of a picture."""
    if not source.labels_file:
        return 0
    shape = source.grid.shape if source.grid else (source.rows,)
    held = {"labels.tif": 4 * TILE * shape[-1], "labels.png": math.prod(shape) * (1 if k < 256 else 4)}
    return _LIBRARY_BYTES + held.get(source.labels_file.name, 24 * k * source.features)


def write_grid_files(source: Source, model: Model, folder: Folder, colour: Callable[[int], str], scratch: Any) -> None:
    """Call it after `LabelWriter.close`."""
    if not source.labels_file:
        return
    write = pkgutil.resolve_name(f"{__package__}.{_WRITERS[source.labels_file.name]}")
    result = GridResult(source, model, open_labels(folder.location), colour)

    def attempt() -> None:
        with TemporaryDirectory(prefix="dkmeans-", dir=scratch) as local:
            write(result, Path(local))
            for path in Path(local).iterdir():
                with path.open("rb") as written, folder.create(path.name) as file:
                    shutil.copyfileobj(written, file)

    storage.retry(attempt, folder.location)
