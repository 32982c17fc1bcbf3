"""Exact sums, and the means that come from them."""
