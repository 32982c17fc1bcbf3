"""Labels in the format of a gridded input: GeoTIFF, NetCDF or a picture."""
