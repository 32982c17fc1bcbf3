"""Compiled code: arrays in, arrays out. Imports point down: dense, sums, space, simd, jit, target, numba_internals."""
