"""Scoring a tile of rows against packed centres, quickly and within a proven error: see `dense.assign`."""
