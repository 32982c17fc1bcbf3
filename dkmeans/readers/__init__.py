"""What is read: every kind of input becomes a `Source`. Begin at `opening`; file formats are listed in `formats`.

Imports point one way: opening, finding, formats; zarr, cubes, parquet, tables, arrays; then the shared modules.
"""
