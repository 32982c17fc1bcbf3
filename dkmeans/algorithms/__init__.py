"""Seeding, Lloyd, the swap search, sweeps and scores, told in passes."""
