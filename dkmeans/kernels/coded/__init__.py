"""Kernels for the search for many centres, on compact codes of the rows. Begin at `codes`."""
