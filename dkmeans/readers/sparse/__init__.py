"""Sparse rows: SciPy's matrices, Dask arrays of them, and files."""
