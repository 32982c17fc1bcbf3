"""Vectors that are made of equal segments, each from a row of its own."""

from collections.abc import Iterable
from functools import reduce
from typing import Any

from llvmlite import ir

from dkmeans.kernels import target
from dkmeans.kernels.simd.emitting import INT64, Operand, join, no_result, operation, split
from dkmeans.kernels.simd.lanes import by_halves, emit_lesser
from dkmeans.kernels.simd.vector import INT32, Vector, shuffle


@operation(lambda place, rows, pitch, lanes: Vector(place.dtype, rows.lanes * lanes.literal_value))
def gather(builder: Any, result: Vector, place: Operand, rows: Operand, pitch: Operand, lanes: Operand) -> Any:
    """The first `lanes` values of each of these `rows`, which are `pitch` apart. A negative row is read as 0."""
    zeros = rows.value.type(None)
    numbers = builder.select(builder.icmp_signed(">", rows.value, zeros), rows.value, zeros)
    starts = [builder.zext(builder.extract_element(numbers, INT32(row)), INT64) for row in range(rows.kind.lanes)]
    return join(builder, [place.load(builder.mul(start, pitch.integer), lanes.kind.literal_value) for start in starts])


def _load_at_starts(place: Operand, starts: Operand, which: Iterable[int], lanes: int) -> Any:
    return join(place.builder, [place.load(place.builder.load(starts.at(INT64(i))), lanes) for i in which])


@operation(lambda place, starts, count, lanes: Vector(place.dtype, count.literal_value * lanes.literal_value))
def load_rows(builder: Any, result: Vector, place: Operand, starts: Operand, count: Operand, lanes: Operand) -> Any:
    """A segment of `lanes` values from each of the first `count` indices in `starts`, which is int64."""
    return _load_at_starts(place, starts, range(count.kind.literal_value), lanes.kind.literal_value)


@operation(no_result)
def store_rows(builder: Any, result: Any, place: Operand, pitch: Operand, vector: Operand, count: Operand) -> None:
    """Write the `count` equal segments of a vector, `pitch` apart."""
    for i, segment in enumerate(split(builder, vector.value, vector.kind.lanes // count.kind.literal_value)):
        place.store(builder.mul(pitch.integer, INT64(i)), segment)


@operation(lambda place, starts: Vector(place.dtype, 4 * target.REGISTER))
def load_quads(builder: Any, result: Vector, place: Operand, starts: Operand) -> Any:
    """`load_rows` of four values from a register's worth of rows, in the order that is cheapest to `transpose`."""
    return _load_at_starts(place, starts, (row for i in range(4) for row in range(i, target.REGISTER, 4)), 4)


@operation(lambda quads: quads)
def transpose(builder: Any, result: Vector, quads: Operand) -> Any:
    """From `load_quads`, four registers that each hold one column."""
    lanes = target.REGISTER
    a, b, c, d = split(builder, quads.value, lanes)

    def mix(left: Any, right: Any, pattern: tuple[int, ...]) -> Any:
        return shuffle(builder, left, right, [quad + i for quad in range(0, lanes, 4) for i in pattern])

    columns = []
    for first in 0, 2:
        pairs = [mix(*both, (first, lanes + first, first + 1, lanes + first + 1)) for both in ((a, b), (c, d))]
        columns += [mix(pairs[0], pairs[1], (i, i + 1, lanes + i, lanes + i + 1)) for i in (0, 2)]
    return join(builder, columns)


@operation(lambda vector, count: Vector(vector.dtype, vector.lanes * count.literal_value))
def repeat(builder: Any, result: Vector, vector: Operand, count: Operand) -> Any:
    return join(builder, [vector.value] * count.kind.literal_value)


def _one_segment(vector: Vector, count: Any) -> Vector:
    return Vector(vector.dtype, vector.lanes // count.literal_value)


@operation(_one_segment)
def sum_of(builder: Any, result: Vector, vector: Operand, count: Operand) -> Any:
    """Of `count` segments of floats, lane by lane."""
    return reduce(builder.fadd, split(builder, vector.value, result.lanes))


@operation(lambda vector, first, length: Vector(vector.dtype, vector.lanes // length.literal_value))
def column(builder: Any, result: Vector, vector: Operand, first: Operand, length: Operand) -> Any:
    """Lane `first` of each segment of this `length`."""
    lanes = range(first.kind.literal_value, vector.kind.lanes, length.kind.literal_value)
    return shuffle(builder, vector.value, vector.value, lanes)


def _one_for_each(vector: Vector, count: Any) -> Vector:
    return Vector(vector.dtype, count.literal_value)


@operation(_one_for_each)
def least_of_each(builder: Any, result: Vector, vector: Operand, count: Operand) -> Any:
    """The `least` of each of `count` segments."""
    return by_halves(builder, vector.value, result.lanes, emit_lesser)


@operation(_one_for_each)
def total_of_each(builder: Any, result: Vector, vector: Operand, count: Operand) -> Any:
    """The `total` of each of `count` segments of floats, to the bit."""
    return by_halves(builder, vector.value, result.lanes, ir.IRBuilder.fadd)


@operation(_one_for_each)
def totals(builder: Any, result: Vector, vector: Operand, count: Operand) -> Any:
    """The sum of each of `count` segments, by neighbouring pairs: a fixed order, but not that of `total`."""
    value, add = vector.value, builder.fadd if result.is_float else builder.add
    while value.type.count > result.lanes:
        value = add(*(shuffle(builder, value, value, range(odd, value.type.count, 2)) for odd in (0, 1)))
    return value
