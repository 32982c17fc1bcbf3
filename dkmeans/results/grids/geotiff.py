"""labels.tif: tiled and compressed, in the input's place on the earth, with the report's colours."""

import errno
from pathlib import Path

import numpy as np
import rasterio
from rasterio.errors import RasterioError
from rasterio.windows import Window

from dkmeans import storage
from dkmeans.readers.grids.rasters import open_quietly
from dkmeans.results.grids.writing import TILE, GridResult

_CACHE_BYTES = 16 << 20


def write_geotiff(result: GridResult, folder: Path) -> None:
    path = str(folder / "labels.tif")
    try:
        with rasterio.Env(GDAL_CACHEMAX=_CACHE_BYTES):
            _write(result, path)
            # rasterio does not report a failure to write what GDAL had cached, but does a tile that is not there.
            with open_quietly(path) as file:
                for (row, column), _ in file.block_windows(1):
                    file.block_size(1, row, column)
                file.read(1, window=Window(file.width - 1, file.height - 1, 1, 1))
    except RasterioError as error:
        raise OSError(errno.EIO, storage.reason(error.__cause__ or error)) from None


def _write(result: GridResult, path: str) -> None:
    (height, width), ids = result.labels.shape, result.model.cluster_ids
    # Only these unsigned types can have a colour table. In them, -1 wraps round to the largest value.
    dtype = np.dtype(next((kind for kind in (np.uint8, np.uint16) if ids[-1] < np.iinfo(kind).max), np.int32))
    band = {"count": 1, "dtype": dtype, "nodata": np.array(-1).astype(dtype).item()}
    layout = {"tiled": True, "blockxsize": TILE, "blockysize": TILE, "bigtiff": "if_safer"}
    codec = {"compress": "deflate", "zlevel": 1}  # Every program reads it, and higher levels take most of the time.
    with open_quietly(path, "w", height=height, width=width, **band, **layout, **codec, **result.details) as file:
        file.set_band_description(1, "cluster")
        if dtype.kind == "u":
            file.write_colormap(1, dict(zip(ids.tolist(), result.palette, strict=True)))
        for top in range(0, height, TILE):
            rows = slice(top, min(top + TILE, height))
            strip = np.empty((1, rows.stop - top, width), dtype)
            for place, labels in result.pieces((rows, slice(0, width))):
                strip[0][place] = labels
            file.write(strip, window=Window.from_slices(rows, (0, width)))
