"""GeoTIFF, and any other TIFF, as a cube: its bands, and its place on the earth."""

from __future__ import annotations

import math
import posixpath
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from affine import Affine, loadsw
from numpy.typing import NDArray
from rasterio.crs import CRS
from rasterio.enums import ColorInterp

from dkmeans import storage
from dkmeans.errors import DataError
from dkmeans.options.reading import ReadOptions
from dkmeans.readers.boxes import tiles
from dkmeans.readers.cubes.layout import open_cube
from dkmeans.readers.cubes.reader import tile_shape
from dkmeans.readers.grids.bands import DIMS, Band, band_cube
from dkmeans.readers.grids.rasters import Raster, is_side_file, opened, raster_at
from dkmeans.readers.source import LabelsFile, Source

_MAPPING = "spatial_ref"
_WORLD_FILE_BYTES = 4096  # It holds six numbers.
_ALPHA_SAMPLE = 1 << 18
"""Visible pixels that are enough to tell an alpha band, which is mostly of one value, from a measurement."""


class _Described(NamedTuple):
    raster: Raster
    bands: dict[str, Band]
    coordinates: dict[str, tuple[NDArray[Any], dict[str, Any]]]
    georeference: dict[str, Any]
    cautions: list[str]


def open_geotiff(locations: Sequence[str], name: str, options: ReadOptions) -> Source:
    """Several files are bands of one image."""
    names = [name] if len(locations) == 1 else list(map(storage.display, locations))
    files = [
        storage.fetch(partial(_describe, location, shown, options), location, (ValueError,))
        for location, shown in zip(locations, names, strict=True)
    ]
    first = files[0]
    for file, shown in zip(files[1:], names[1:], strict=True):
        if _grid_of(file) != _grid_of(first):
            raise DataError(
                f"{shown} and {names[0]} differ in their size or place, so they are not bands of one image; choose "
                "files with a glob, or resample or mosaic them first."
            )
    cube = band_cube(name, first.bands if len(files) == 1 else _named_by_file(files, names), first.coordinates)
    source = open_cube(replace(cube, labels_file=LabelsFile("labels.tif", first.georeference, DIMS)), options)
    return replace(source, warnings=(*source.warnings, *(caution for file in files for caution in file.cautions)))


def _grid_of(file: _Described) -> tuple[Any, ...]:
    place = file.georeference
    points = [(point.row, point.col, point.x, point.y) for point in place.get("gcps", ())]
    return file.raster.shape, place["crs"], place.get("transform"), place["rpcs"], points


def _named_by_file(files: Sequence[_Described], paths: Sequence[str]) -> dict[str, Band]:
    """`B04` for the one band of B04.tif, and `may_red` for one of several in may.tif."""
    folder = posixpath.commonprefix(list(paths)).rpartition("/")[0]
    bands: dict[str, Band] = {}
    for file, path in zip(files, paths, strict=True):
        stem = posixpath.splitext(path.removeprefix(f"{folder}/"))[0].replace("/", "_")
        for own, band in file.bands.items():
            name = stem if len(file.bands) == 1 else f"{stem}_{own}"
            if name in {*bands, *DIMS, _MAPPING}:
                raise DataError(f"A band of {path} would be called {name!r}, which is taken; rename the file.")
            bands[name] = band
    return bands


def _describe(location: str, name: str, options: ReadOptions) -> _Described:
    raster = raster_at(location, name)
    if not raster.has_mask and is_side_file(location, mask := f"{location}.msk"):
        raster = replace(raster, mask_file=storage.fetch(partial(raster_at, mask, f"{name}.msk"), mask, (ValueError,)))
        if raster.mask_file and raster.mask_file.shape != raster.shape:
            raise DataError(f"{name}.msk is not of the size of {name}.")
    with opened(location, with_side_files=True) as file:
        if ColorInterp.alpha in file.colorinterp:
            number = file.colorinterp.index(ColorInterp.alpha)
            if _is_alpha(raster, number, file.descriptions[number], options):
                raster = replace(raster, alpha=number)
        transform = _transform(file, location)
        bands, coordinates = _bands(file, raster, transform), _coordinates(file, transform)
        return _Described(raster, bands, coordinates, _georeference(file, transform), _cautions(file, name))


def _transform(file: Any, location: str) -> Affine:
    """GDAL reads a world file on a disk, but not through rasterio's opener."""
    world = f"{posixpath.splitext(location)[0]}.tfw"
    if file.transform.is_identity and storage.is_url(location) and is_side_file(location, world):
        return storage.parse_file(world, lambda text: loadsw(text.read(_WORLD_FILE_BYTES).decode()))
    return file.transform


def _is_alpha(raster: Raster, band: int, description: str | None, options: ReadOptions) -> bool:
    """By default GDAL calls the last of any four bands of bytes alpha, though it is often the near infrared.

    A true one says so, or is mostly of one value where it is not 0.
    """
    if re.search("alpha|mask|transparen", description or "", re.IGNORECASE):
        return True
    if options.memory and raster.working_bytes > options.memory:  # The fit will refuse such tiles.
        return True
    whole = tuple(slice(0, size) for size in raster.shape)
    cells = max(math.prod(raster.chunks), _ALPHA_SAMPLE // 4)  # So that it comes from several places.
    windows = list(tiles(whole, tile_shape(raster.shape, raster.chunks, cells)))
    visible = opaque = 0
    for index in np.random.default_rng(0).permutation(len(windows)):
        values = raster.read(windows[index], [band])
        visible += int(np.count_nonzero(values > 0))
        opaque += int(np.count_nonzero((values > 0) & (values == np.fmax.reduce(values, axis=None))))
        if visible >= _ALPHA_SAMPLE:
            break
    return 2 * opaque >= visible


def _bands(file: Any, raster: Raster, transform: Affine) -> dict[str, Band]:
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
        attributes |= {} if transform.is_identity else {"grid_mapping": _MAPPING}
        bands[name] = Band(raster, number, attributes)
    return bands


def _coordinates(file: Any, transform: Affine) -> dict[str, tuple[NDArray[Any], dict[str, Any]]]:
    """The pixels' centres and the grid mapping, as CF and rioxarray have them."""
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


def _georeference(file: Any, transform: Affine) -> dict[str, Any]:
    """The keywords with which rasterio makes a file in the same place."""
    points, points_crs = file.gcps
    place = {"gcps": points, "crs": points_crs or CRS()} if points else {"crs": file.crs}
    return place | {"rpcs": file.rpcs} | ({} if transform.is_identity else {"transform": transform})


def _cautions(file: Any, name: str) -> list[str]:
    cautions = [f"{name} holds {len(file.subdatasets)} images, and only the first is read."] if file.subdatasets else []
    if ColorInterp.palette in file.colorinterp:
        cautions.append(f"{name} has a colour table; its stored numbers are clustered, and not their colours.")
    return cautions
