"""A vector type for Numba, and its operations."""
