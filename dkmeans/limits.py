"""Sizes past which input is refused at once."""

MAX_FEATURES = 1_000_000
MAX_CLUSTERS = 1_000_000
