"""Vectors that are made of equal segments, each from a row of its own."""

from functools import reduce
from typing import Any

from dkmeans.kernels.simd.emitting import INT64, Operand, join, operation, split
from dkmeans.kernels.simd.vector import INT32, Vector, shuffle


@operation(lambda place, rows, pitch, lanes: Vector(place.dtype, rows.lanes * lanes.literal_value))
def gather(builder: Any, result: Vector, place: Operand, rows: Operand, pitch: Operand, lanes: Operand) -> Any:
    """The first `lanes` values of each of these `rows`, which are `pitch` apart. A negative row is read as 0."""
    zeros = rows.value.type(None)
    numbers = builder.select(builder.icmp_signed(">", rows.value, zeros), rows.value, zeros)
    starts = [builder.zext(builder.extract_element(numbers, INT32(row)), INT64) for row in range(rows.kind.lanes)]
    return join(builder, [place.load(builder.mul(start, pitch.integer), lanes.kind.literal_value) for start in starts])


@operation(lambda vector, count: Vector(vector.dtype, vector.lanes * count.literal_value))
def repeat(builder: Any, result: Vector, vector: Operand, count: Operand) -> Any:
    return join(builder, [vector.value] * count.kind.literal_value)


def _one_segment(vector: Vector, count: Any) -> Vector:
    return Vector(vector.dtype, vector.lanes // count.literal_value)


@operation(_one_segment)
def sum_of(builder: Any, result: Vector, vector: Operand, count: Operand) -> Any:
    """Of `count` segments of floats, lane by lane."""
    return reduce(builder.fadd, split(builder, vector.value, result.lanes))


@operation(_one_segment)
def largest_of(builder: Any, result: Vector, vector: Operand, count: Operand) -> Any:
    """Of `count` segments of floats, lane by lane. It may pass over a NaN."""
    segments = split(builder, vector.value, result.lanes)
    return reduce(lambda x, y: builder.select(builder.fcmp_ordered(">", x, y), x, y), segments)


@operation(lambda vector, first, length: Vector(vector.dtype, vector.lanes // length.literal_value))
def column(builder: Any, result: Vector, vector: Operand, first: Operand, length: Operand) -> Any:
    """Lane `first` of each segment of this `length`."""
    lanes = range(first.kind.literal_value, vector.kind.lanes, length.kind.literal_value)
    return shuffle(builder, vector.value, vector.value, lanes)


@operation(lambda vector, count: Vector(vector.dtype, count.literal_value))
def totals(builder: Any, result: Vector, vector: Operand, count: Operand) -> Any:
    """The sum of each of `count` segments, by pairs: the same order on every processor."""
    value, add = vector.value, builder.fadd if result.is_float else builder.add
    while value.type.count > result.lanes:
        value = add(*(shuffle(builder, value, value, range(odd, value.type.count, 2)) for odd in (0, 1)))
    return value
