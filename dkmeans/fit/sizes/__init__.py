"""Clusters of bounded size. Begin at `balancing`."""
