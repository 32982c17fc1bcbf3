"""Codes: points in a compact form, in which distances are quick and only nearly right.

A code is a rescaled point in float32 or, for wide rows, in 7 bits a value with a step of its own. Seven bits are what
every processor can multiply without overflow. Nothing here is contracted or reordered, so unlike the screens' scores,
these distances have the same bits everywhere, and a search that acts on them has one outcome.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkmeans.kernels.dense.screens.centres import BYTE_ROUNDER
from dkmeans.kernels.jit import aligned, helper, kernel, padded
from dkmeans.kernels.simd.arithmetic import convert, greater, lesser, magnitude, splat, view
from dkmeans.kernels.simd.byte_products import dot_bytes
from dkmeans.kernels.simd.lanes import least, total
from dkmeans.kernels.simd.memory import load, pointer, recast, store
from dkmeans.kernels.simd.segments import column, gather, repeat, totals
from dkmeans.kernels.space import SINGLES
from dkmeans.kernels.target import REGISTER

STEP, SQUARE, BIAS, WEIGHT = range(4)
"""The columns of `Codes.scalars`. A product of two codes' bytes, less both BIASes, is in units of both STEPs."""
SCALARS = 4
LISTED = 8
"""Centres on a row's shortlist, which it is measured against at once."""
_LISTED_SINGLES, _LISTED_REGISTERS = LISTED * SINGLES, LISTED * REGISTER
_LEVELS, _ZERO = 63, 64
"""A value is a whole number of steps, of at most this magnitude, stored with this added."""
_FARTHEST = 2.0**40
"""Rescaled values are held within this, so that float32 can add their squares."""


class Codes(NamedTuple):
    words: NDArray[np.int32]
    """Row by word: four bytes, or the bits of one float32. Rows are padded to whole vectors."""
    scalars: NDArray[np.float32]
    width: int
    in_bytes: bool


def suits_bytes(width: int) -> bool:
    """Narrower rows gain little, and the products of wider ones could overflow."""
    return 24 <= width <= 2**15


def words_for(width: int, in_bytes: bool) -> int:
    return padded(-(-width // 4) if in_bytes else width, SINGLES)


def empty_codes(size: int, width: int, in_bytes: bool) -> Codes:
    words = aligned((size, words_for(width, in_bytes)), np.int32)
    return Codes(words, np.zeros((size, SCALARS), np.float32), width, in_bytes)


def rounding_error(codes: Codes) -> float:
    """About the weighted sum of squares that coding has lost. Rounding to a step loses a twelfth of its square."""
    if codes.in_bytes:
        steps = codes.scalars[:, STEP].astype(float) ** 2 * codes.width
    else:
        steps = np.square(codes.words.view(np.float32)[:, : codes.width], dtype=float).sum(axis=1) * 2.0**-46
    return float((steps * codes.scalars[:, WEIGHT]).sum()) / 12


@helper
def encode_one(values: Any, codes: Codes, i: int) -> None:
    """Write code `i` from float32 `values`, which are padded with zeros to a whole vector."""
    words, scalars = pointer(codes.words, i * codes.words.shape[1]), pointer(codes.scalars, i * SCALARS)
    if not codes.in_bytes:
        for f in range(0, codes.width, SINGLES):
            store(words, f, view(load(values, f, SINGLES), np.int32))
        return
    peaks = splat(np.float32(2.0**-60), SINGLES)  # Not zero, which would be divided by.
    for f in range(0, codes.width, SINGLES):
        peaks = greater(magnitude(load(values, f, SINGLES)), peaks)
    step = -least(peaks * -1) / np.float32(_LEVELS)
    sums = squares = splat(np.float32(0), SINGLES)
    for f in range(0, codes.width, SINGLES):
        rounded = load(values, f, SINGLES) * (1 / step) + (BYTE_ROUNDER + _ZERO)
        store(recast(words, np.int8), f, convert(view(rounded, np.int32), np.int8))
        whole = rounded - (BYTE_ROUNDER + _ZERO)
        sums, squares = sums + whole, squares + whole * whole
    scalars[STEP], scalars[SQUARE] = step, total(squares) * step * step
    scalars[BIAS] = _ZERO * total(sums) + _ZERO * _ZERO // 2 * (codes.width + -codes.width % SINGLES)


@helper
def decode(codes: Codes, i: int, values: Any) -> None:
    words, step = pointer(codes.words, i * codes.words.shape[1]), pointer(codes.scalars, i * SCALARS)[STEP]
    for f in range(0, codes.width, SINGLES):
        if codes.in_bytes:
            store(values, f, (convert(load(recast(words, np.int8), f, SINGLES), np.float32) - _ZERO) * step)
        else:
            store(values, f, view(load(words, f, SINGLES), np.float32))


@helper
def squared_between(a: Any, b: Any, width: int) -> Any:
    """Of two padded rows of float32."""
    squares = splat(np.float32(0), SINGLES)
    for f in range(0, width, SINGLES):
        difference = load(a, f, SINGLES) - load(b, f, SINGLES)
        squares += difference * difference
    return total(squares)


@helper
def from_product(product: Any, step: Any, square: Any, bias: Any, scalars: Any) -> Any:
    """The squared distance between two codes in bytes, one with these `scalars`, from the product of their bytes."""
    return square + scalars[SQUARE] - (product - bias - scalars[BIAS]) * step * (scalars[STEP] + scalars[STEP])


@helper
def squares_apart(rows: Codes, i: int, others: Codes, listed: Any) -> Any:
    """The squared distances from a row to each of a vector of LISTED codes."""
    pitch = rows.words.shape[1]
    if not rows.in_bytes:
        squares = splat(np.float32(0), _LISTED_SINGLES)
        for f in range(0, pitch, SINGLES):
            own = view(repeat(load(rows.words, i * pitch + f, SINGLES), LISTED), np.float32)
            difference = own - view(gather(pointer(others.words, f), listed, pitch, SINGLES), np.float32)
            squares += difference * difference
        return totals(squares, LISTED)
    products = splat(np.int32(0), _LISTED_REGISTERS)
    for f in range(0, pitch, REGISTER):
        row = repeat(load(rows.words, i * pitch + f, REGISTER), LISTED)
        products = dot_bytes(row, gather(pointer(others.words, f), listed, pitch, REGISTER), products)
    theirs, product = gather(others.scalars, listed, SCALARS, SCALARS), convert(totals(products, LISTED), np.float32)
    steps, biases = column(theirs, STEP, SCALARS), column(theirs, BIAS, SCALARS)
    return from_product(product, steps, column(theirs, SQUARE, SCALARS), biases, pointer(rows.scalars, i * SCALARS))


@kernel
def encode_points(points: Any, rescaling: Any, codes: Codes, first: int, values: Any) -> None:
    """Write codes from `first` on. `points` is padded, as are the rows of `rescaling`: origin and stretch."""
    stride = points.shape[1]
    for r in range(len(points)):
        for f in range(0, stride, SINGLES):
            x = load(points, r * stride + f, SINGLES) - load(rescaling, f, SINGLES)
            x = greater(lesser(x * load(rescaling, stride + f, SINGLES), _FARTHEST), -_FARTHEST)
            store(values, f, convert(x, np.float32))
        encode_one(pointer(values, 0), codes, first + r)
