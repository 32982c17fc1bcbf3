"""A block of rows in memory, and the four things that k-means does with one. Begin at `block`."""
