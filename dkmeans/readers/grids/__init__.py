"""Files of gridded data, each read as a cube: GeoTIFF, NetCDF, HDF5 and pictures."""
