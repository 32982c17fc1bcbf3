"""Sparse rows: SciPy's matrices, Dask arrays of them, and files. Whatever a kernel gets has passed `checks`."""
