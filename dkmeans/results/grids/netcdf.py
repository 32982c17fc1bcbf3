"""labels.nc, with the input's coordinates, and centers.nc where the features lie along dimensions."""

import errno
from pathlib import Path

import netCDF4
import numpy as np
import xarray as xr

from dkmeans import storage
from dkmeans.readers.cubes.features import KEY, centres_dataset
from dkmeans.readers.grids.netcdf import LIBRARY_LOCK
from dkmeans.results.grids.writing import GridResult
from dkmeans.results.stores import references_to


def write_netcdf(result: GridResult, folder: Path) -> None:
    try:
        with LIBRARY_LOCK:
            _write_labels(result, folder / "labels.nc")
            if result.model.reading.get(KEY, {}).get("dims"):
                centres_dataset(result.model).to_netcdf(folder / "centers.nc", engine="netcdf4")
    except RuntimeError as error:  # As the library reports a full disk.
        raise OSError(errno.EIO, storage.reason(error)) from None


def _write_labels(result: GridResult, path: Path) -> None:
    grid, labels = result.source.grid, result.labels
    coordinates, dims = (grid.coordinates(), grid.dims) if grid else (xr.Dataset(), ("row",))
    # xarray would give every coordinate of floats a fill value, which CF forbids.
    unfilled = {
        name: {"_FillValue": None} for name in coordinates.coords if "_FillValue" not in coordinates[name].attrs
    }
    writing = coordinates.reset_coords().to_netcdf(path, engine="netcdf4", encoding=unfilled, compute=False)
    writing.compute(scheduler="synchronous")  # A cluster's workers need not see this file.
    with netCDF4.Dataset(path, "a") as file:
        for dim, size in zip(dims, labels.shape, strict=True):
            if dim not in file.dimensions:
                file.createDimension(dim, size)
        name = "labels" if "labels" not in {*file.variables, *dims} else "dkmeans_labels"
        written = file.createVariable(
            name, np.int32, dims, "zlib", complevel=1, chunksizes=labels.chunks, fill_value=-1
        )
        written.set_var_chunk_cache(size=0)  # Each chunk is written whole, and once.
        written.setncatts({"long_name": "cluster", **(references_to(coordinates, grid) if grid else {})})
        for box, values in result.pieces():
            written[box] = values
