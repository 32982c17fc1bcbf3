"""Kernels for dense rows. Begin at `assign`."""
