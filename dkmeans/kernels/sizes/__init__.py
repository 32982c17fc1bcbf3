"""Kernels for clusters of bounded size: the cheapest centres under prices, and the prices that keep the bounds."""
