"""Exact means and variances of columns. Scaling and filling are part of the model, so they cannot depend on chunks."""

from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkmeans.blocks.dense import NO_WEIGHTS, ONE, Extent, Floats, batch_scratch, weights_extent
from dkmeans.kernels.dense import scans
from dkmeans.kernels.dense.rows import view_rows
from dkmeans.kernels.space import DOUBLES
from dkmeans.kernels.sums.limbs import Sums, grid, zero_sums
from dkmeans.model import Space

Exact = NDArray[np.bytes_]
"""A row of exact binary numbers that a checkpoint can hold: an exponent, then whole multiples, all in hexadecimal."""


def _pack(exponent: int, multiples: Any) -> Exact:
    return np.array([hex(value) for value in (exponent, *multiples)], np.bytes_)


def _unpack(exact: Exact) -> tuple[int, Any]:
    exponent, *multiples = (int(text, 16) for text in exact.tolist())
    return exponent, np.array(multiples, object)


def _from_limbs(sums: Sums) -> tuple[int, Any]:
    exponents = np.frexp(sums.units)[1] - 1
    multiples = sums.limbs[0].astype(object) << (exponents - exponents[-1]).astype(object)[:, None]
    return int(exponents[-1]), multiples.sum(axis=1).ravel()


def moments(
    values: NDArray[Any], weights: Floats | None, space: Space, extent: Extent, usable: int
) -> tuple[Exact, Exact]:
    """Over the `usable` rows, whose points are finite: the sums of w x with that of w last, and the sums of w x^2."""
    rows, is_weighted = view_rows(values, space), weights is not None
    products = extent.including(ONE).times(ONE if weights is None else weights_extent(weights))
    plain = zero_sums(1, rows.width, grid(*products, 4 * rows.size), is_weighted)
    squares = zero_sums(1, rows.width, grid(*products.times(extent), 4 * rows.size), False)
    scans.add_moments(rows, NO_WEIGHTS if weights is None else weights, plain, squares, *batch_scratch(rows))
    exponent, totals = _from_limbs(plain)
    weight = totals[-DOUBLES] if is_weighted else usable << -exponent
    return _pack(exponent, [*totals[: rows.width], weight]), _pack(*_from_limbs(squares))


def add(parts: Sequence[Exact]) -> Exact:
    unpacked = [_unpack(part) for part in parts]
    lowest = min(exponent for exponent, _ in unpacked)
    return _pack(lowest, sum(multiples << (exponent - lowest) for exponent, multiples in unpacked))


def fractions(exact: Exact) -> list[Fraction]:
    exponent, multiples = _unpack(exact)
    return [multiple * Fraction(2) ** exponent for multiple in multiples]


def variances(plain: Exact, squares: Exact) -> Floats:
    *totals, weight = fractions(plain)
    pairs = zip(totals, fractions(squares), strict=False)
    return np.array([max(0.0, float(square / weight - (total / weight) ** 2)) for total, square in pairs])
