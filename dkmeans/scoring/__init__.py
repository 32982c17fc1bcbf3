"""Judging clusters: sweeps over K, the silhouette, tests against noise, and agreement with known classes."""
