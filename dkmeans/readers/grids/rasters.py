"""The pixels of a TIFF file, through rasterio."""

from __future__ import annotations

import math
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import IO, Any

import numpy as np
import rasterio
from numpy.typing import NDArray
from rasterio.enums import MaskFlags
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.windows import Window

from dkmeans import storage
from dkmeans.errors import DataError
from dkmeans.readers.boxes import Box, box_shape, tiles, within
from dkmeans.readers.cubes.reader import check_chunk, tile_shape
from dkmeans.readers.rows import with_nan

_CACHED_BYTES = 16 << 20
"""GDAL keeps the tiles that it has decoded until the file is closed, so the file is opened anew after so many."""
_REMOTE = "remote.tif"
"""What GDAL is told that a URL is called."""
_opening = threading.Lock()  # The filters of `warnings` belong to the whole process.


def open_quietly(path: str, mode: str = "r", **options: Any) -> Any:
    """Without rasterio's warning that a TIFF has no place on the earth."""
    with _opening, warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning):
        return rasterio.open(path, mode, driver="GTiff", **options)


def is_side_file(location: str, other: str) -> bool:
    """A URL's query is for one file, and a store that may not be listed forbids whatever it lacks."""
    try:
        return not (storage.is_url(location) and "?" in location) and storage.exists(other)
    except PermissionError:
        return False


@contextmanager
def opened(location: str, *, with_side_files: bool = False, **options: Any) -> Iterator[Any]:
    """A URL is read through fsspec, with the credentials and retries of any other input.

    Never ask for masks or overviews `with_side_files`: GDAL would open a .msk or .ovr file in whatever format it is,
    and some formats name other files and hosts.
    """
    failures: list[Exception] = []
    remote = {_REMOTE: location}
    if with_side_files and storage.is_url(location) and is_side_file(location, f"{location}.aux.xml"):
        remote[f"{_REMOTE}.aux.xml"] = f"{location}.aux.xml"

    def opener(path: str, mode: str = "rb") -> IO[bytes]:
        file: Any = noting(storage.open_file, None, remote[path], block_size=1 << 20) if path in remote else None
        if file is None:
            raise FileNotFoundError(path)
        file.read = partial(noting, file.read, b"")
        return file  # type: ignore[no-any-return]

    def noting(action: Any, otherwise: Any, *arguments: Any, **more: Any) -> Any:
        """An exception cannot pass through GDAL, which would report a damaged file in its place."""
        try:
            return action(*arguments, **more)
        except Exception as error:
            failures.append(error)
            return otherwise

    with ExitStack() as stack:
        # GDAL would pass off one large compressed strip as lines, each of which takes decoding all before it.
        settings = {} if with_side_files else {"GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR"}
        stack.enter_context(rasterio.Env(GDAL_ENABLE_TIFF_SPLIT=False, **settings))
        try:
            if storage.is_url(location):
                yield stack.enter_context(open_quietly(_REMOTE, opener=opener, **options))
            else:
                stack.enter_context(storage.open_file(location))  # Says whether the file is absent or forbidden.
                yield stack.enter_context(open_quietly(location, **options))
        except RasterioError as error:
            failures.append(ValueError(storage.reason(error.__cause__ or error)))
    if failures:
        raise failures[0]


@dataclass(frozen=True)
class Raster:
    """A file as an `Image`. It holds nothing open, so any thread or worker can read it."""

    location: str
    shape: tuple[int, ...]
    chunks: tuple[int, ...]
    stored_type: np.dtype[Any]
    pixel_bytes: int
    """Of all bands."""
    alpha: int | None
    has_mask: bool
    """Within the file."""
    mask_file: Raster | None = None

    @property
    def is_masked(self) -> bool:
        return self.has_mask or self.alpha is not None or self.mask_file is not None

    @property
    def dtype(self) -> np.dtype[Any]:
        return with_nan(self.stored_type) if self.is_masked else self.stored_type

    @property
    def working_bytes(self) -> int:
        """GDAL's cache, and a tile as stored and as decoded."""
        tile = math.prod(self.chunks) * self.pixel_bytes
        return max(_CACHED_BYTES, tile) + 2 * tile + (self.mask_file.working_bytes if self.mask_file else 0)

    def read(self, window: Box, bands: Sequence[int]) -> NDArray[Any]:
        out = np.empty((*box_shape(window), len(bands)), self.dtype)
        cells = max(math.prod(self.chunks), _CACHED_BYTES // self.pixel_bytes)
        for part in tiles(window, tile_shape(self.shape, self.chunks, cells)) if out.size else ():
            storage.fetch(partial(self._fill, part, bands, out[within(part, window)]), self.location, (ValueError,))
        return out

    def _fill(self, part: Box, bands: Sequence[int], out: NDArray[Any]) -> None:
        window = Window.from_slices(*part)
        with opened(self.location, GEOREF_SOURCES="NONE") as file:  # Looking up the CRS is most of an opening.
            file.read([band + 1 for band in bands], out=out.transpose(2, 0, 1), window=window)
            if self.has_mask:
                out[file.read_masks(1, window=window) == 0] = np.nan
            if self.alpha is not None:
                out[file.read(self.alpha + 1, window=window) == 0] = np.nan
        if self.mask_file:
            out[self.mask_file.read(part, [0])[..., 0] == 0] = np.nan


def raster_at(location: str, name: str) -> Raster:
    with opened(location, GEOREF_SOURCES="NONE") as file:
        if file.dtypes[0].startswith("complex"):
            raise DataError(f"{name} holds complex numbers; save their real and imaginary parts as bands.")
        if file.get_tag_item("OVERVIEW_FILE", "OVERVIEWS"):  # GDAL may open it in looking for a mask.
            raise DataError(f"{name} has an OVERVIEW_FILE tag, which can name any file or host; save it without.")
        dtype, flags = np.dtype(file.dtypes[0]), file.mask_flag_enums[0]
        has_mask = MaskFlags.per_dataset in flags and MaskFlags.alpha not in flags
        chunks = tuple(map(min, file.block_shapes[0], file.shape))
        check_chunk(math.prod(file.block_shapes[0]) * file.count * dtype.itemsize, name)
        return Raster(location, file.shape, chunks, dtype, file.count * dtype.itemsize, None, has_mask)
