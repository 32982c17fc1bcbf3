"""GeoTIFF, and any other TIFF, through rasterio."""

import math
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import IO, Any

import numpy as np
import rasterio
from numpy.typing import NDArray
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.windows import Window

from dkmeans import storage
from dkmeans.errors import DataError
from dkmeans.options.reading import ReadOptions
from dkmeans.readers.boxes import Box, box_shape, tiles, within
from dkmeans.readers.cubes.layout import open_cube
from dkmeans.readers.cubes.reader import check_chunk, tile_shape
from dkmeans.readers.grids.bands import DIMS, band_cube
from dkmeans.readers.rows import with_nan
from dkmeans.readers.source import LabelsFile, Source

_MAPPING = "spatial_ref"
_CACHED_BYTES = 16 << 20
"""GDAL keeps the tiles that it has decoded until the file is closed, so the file is opened anew after so many."""
_opening = threading.Lock()  # The filters of `warnings` belong to the whole process.


def open_quietly(path: str, mode: str = "r", **options: Any) -> Any:
    """Without rasterio's warning that a TIFF has no place on the earth."""
    with _opening, warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning):
        return rasterio.open(path, mode, driver="GTiff", **options)


@contextmanager
def _opened(location: str, **options: Any) -> Iterator[Any]:
    """A URL is read through fsspec, with the credentials and retries of any other input."""
    failures: list[Exception] = []

    def opener(path: str, mode: str = "rb") -> IO[bytes]:
        if path != "remote.tif":  # GDAL looks for files beside it.
            raise FileNotFoundError(path)
        file: Any = noting(storage.open_file, None, location, block_size=1 << 20)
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
        stack.enter_context(rasterio.Env(GDAL_ENABLE_TIFF_SPLIT=False))
        try:
            if storage.is_url(location):
                yield stack.enter_context(open_quietly("remote.tif", opener=opener, **options))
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

    @property
    def is_masked(self) -> bool:
        return self.has_mask or self.alpha is not None

    @property
    def dtype(self) -> np.dtype[Any]:
        return with_nan(self.stored_type) if self.is_masked else self.stored_type

    @property
    def working_bytes(self) -> int:
        """GDAL's cache, and a tile as stored and as decoded."""
        tile = math.prod(self.chunks) * self.pixel_bytes
        return max(_CACHED_BYTES, tile) + 2 * tile

    def read(self, window: Box, bands: Sequence[int]) -> NDArray[Any]:
        out = np.empty((*box_shape(window), len(bands)), self.dtype)
        cells = max(math.prod(self.chunks), _CACHED_BYTES // self.pixel_bytes)
        for part in tiles(window, tile_shape(self.shape, self.chunks, cells)) if out.size else ():
            storage.fetch(partial(self._fill, part, bands, out[within(part, window)]), self.location, (ValueError,))
        return out

    def _fill(self, part: Box, bands: Sequence[int], out: NDArray[Any]) -> None:
        window = Window.from_slices(*part)
        with _opened(self.location, GEOREF_SOURCES="NONE") as file:  # Looking up the CRS is most of an opening.
            file.read([band + 1 for band in bands], out=out.transpose(2, 0, 1), window=window)
            if self.has_mask:
                out[file.read_masks(1, window=window) == 0] = np.nan
            if self.alpha is not None:
                out[file.read(self.alpha + 1, window=window) == 0] = np.nan


def open_geotiff(locations: Sequence[str], name: str, options: ReadOptions) -> Source:
    def describe() -> Source:
        with _opened(locations[0]) as file:
            raster = _raster(file, locations[0], name)
            cube = band_cube(name, raster, _bands(file, raster), _coordinates(file))
            labels_file, cautions = LabelsFile("labels.tif", _georeference(file), DIMS), _cautions(file, name)
        source = open_cube(replace(cube, labels_file=labels_file), options)
        return replace(source, warnings=(*source.warnings, *cautions))

    return storage.fetch(describe, locations[0], (ValueError,))


def _raster(file: Any, location: str, name: str) -> Raster:
    if file.dtypes[0].startswith("complex"):
        raise DataError(f"{name} holds complex numbers; save their real and imaginary parts as bands.")
    dtype, flags = np.dtype(file.dtypes[0]), file.mask_flag_enums[0]
    alpha = file.colorinterp.index(ColorInterp.alpha) if ColorInterp.alpha in file.colorinterp else None
    has_mask = MaskFlags.per_dataset in flags and MaskFlags.alpha not in flags
    chunks = tuple(map(min, file.block_shapes[0], file.shape))
    check_chunk(math.prod(file.block_shapes[0]) * file.count * dtype.itemsize, name)
    return Raster(location, file.shape, chunks, dtype, file.count * dtype.itemsize, alpha, has_mask)


def _bands(file: Any, raster: Raster) -> dict[str, tuple[int, dict[str, Any]]]:
    """Named by their descriptions if those tell them apart, and otherwise band_1, band_2 and so on."""
    numbers = [number for number in range(file.count) if number != raster.alpha]
    names = [file.descriptions[number] for number in numbers]
    if len(set(names) - {None, *DIMS, _MAPPING}) < len(names) or any("/" in name for name in names):
        names = [f"band_{number + 1}" for number in numbers]
    # Each of these properties asks GDAL about every band.
    scales, offsets, units, nodata = file.scales, file.offsets, file.units, file.nodatavals
    bands = {}
    for name, number in zip(names, numbers, strict=True):
        is_nan = raster.is_masked if nodata[number] is None else math.isnan(nodata[number])
        attributes = {"nodata": np.nan if is_nan else nodata[number], "units": units[number]}
        if (scales[number], offsets[number]) != (1, 0):
            attributes |= {"scale_factor": scales[number], "add_offset": offsets[number]}
        bands[name] = number, attributes | ({} if file.transform.is_identity else {"grid_mapping": _MAPPING})
    return bands


def _coordinates(file: Any) -> dict[str, tuple[NDArray[Any], dict[str, Any]]]:
    """The pixels' centres and the grid mapping, as CF and rioxarray have them."""
    transform = file.transform
    if transform.is_identity:
        return {}
    mapping = {"GeoTransform": " ".join(map(repr, transform.to_gdal()))}
    mapping |= dict.fromkeys(("crs_wkt", "spatial_ref"), file.crs.to_wkt()) if file.crs else {}
    coordinates = {_MAPPING: (np.array(0), mapping)}
    if transform.b == transform.d == 0:  # A rotated grid has no coordinate along either side.
        is_degrees = file.crs and file.crs.is_geographic
        north, east = ({"units": f"degrees_{way}"} if is_degrees else {} for way in ("north", "east"))
        coordinates["y"] = transform.f + transform.e * (np.arange(file.height) + 0.5), north
        coordinates["x"] = transform.c + transform.a * (np.arange(file.width) + 0.5), east
    return coordinates


def _georeference(file: Any) -> dict[str, Any]:
    """The keywords with which rasterio makes a file in the same place."""
    points, points_crs = file.gcps
    place = {"gcps": points, "crs": points_crs} if points else {"crs": file.crs}
    return place | {"rpcs": file.rpcs} | ({} if file.transform.is_identity else {"transform": file.transform})


def _cautions(file: Any, name: str) -> list[str]:
    cautions = [f"{name} holds {len(file.subdatasets)} images, and only the first is read."] if file.subdatasets else []
    if ColorInterp.palette in file.colorinterp:
        cautions.append(f"{name} has a colour table; its stored numbers are clustered, and not their colours.")
    return cautions
