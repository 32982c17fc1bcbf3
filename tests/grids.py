"""Small rasters and climate files."""

import numpy as np
import pandas as pd
import rasterio
import xarray as xr
from rasterio.transform import from_origin

PLACE = {"crs": "EPSG:32633", "transform": from_origin(500_000, 5_800_000, 10, 10)}
TILES = {"tiled": True, "blockxsize": 16, "blockysize": 16}


def scene(height=50, width=70, dtype="uint16"):
    """Bands by rows by columns: three covers, side by side."""
    covers = np.array([[20, 30, 200], [90, 150, 40], [200, 60, 110]])[np.arange(width) * 3 // width].T
    return (covers[:, None] + np.random.default_rng(0).integers(-9, 10, (3, height, width))).astype(dtype)


def write_raster(path, bands, attributes=None, mask=None, **profile):
    count, height, width = bands.shape
    with rasterio.open(path, "w", "GTiff", width, height, count, dtype=bands.dtype, **PLACE | profile) as file:
        for name, value in (attributes or {}).items():
            setattr(file, name, value)
        file.write(bands)
        if mask is not None:
            file.write_mask(mask)
    return path


def pixels(bands):
    return bands.reshape(len(bands), -1).T


def ocean(days=90):
    """Three regimes of a field that has no values over a continent."""
    random, lat, lon = np.random.default_rng(0), np.arange(20, 85, 7.5), np.arange(-40, 40, 10.0)
    values = random.normal(size=(3, len(lat), len(lon)))[np.arange(days) // 5 % 3]
    values += random.normal(0, 0.8, values.shape)
    values[:, 2:5, 5:] = np.nan
    coordinates = {"time": pd.date_range("2020-01-01", periods=days), "lat": lat, "lon": lon}
    dataset = xr.Dataset({"sst": (("time", "lat", "lon"), values.astype("f4"), {"units": "K"})}, coordinates)
    dataset["lat"].attrs["units"] = "degrees_north"
    return dataset
