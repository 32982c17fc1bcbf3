"""Kernels for sparse rows, which cost by the values stored. Begin at `assignment`."""
