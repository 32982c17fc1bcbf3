"""Working across a vector's lanes: reductions, and the masks that comparisons give."""

from typing import Any

from llvmlite import ir
from numba import types

from dkmeans.kernels.simd.emitting import INT64, Operand, call_llvm, operation, split
from dkmeans.kernels.simd.vector import INT32, Vector, common_vector


@operation(lambda lanes: Vector(types.int32, lanes.literal_value))
def lane_numbers(builder: Any, result: Vector, lanes: Operand) -> Any:
    return ir.VectorType(INT32, result.lanes)(list(range(result.lanes)))


@operation(lambda vector, index: vector.dtype)
def lane(builder: Any, result: Any, vector: Operand, index: Operand) -> Any:
    return builder.extract_element(vector.value, index.integer)


@operation(lambda vector: vector.dtype)
def total(builder: Any, result: Any, vector: Operand) -> Any:
    """The sum of float lanes, by halves: the same order on every processor."""
    value = vector.value
    while value.type.count > 1:
        value = builder.fadd(*split(builder, value, value.type.count // 2))
    return builder.extract_element(value, INT32(0))


@operation(lambda vector: vector.dtype)
def least(builder: Any, result: Any, vector: Operand) -> Any:
    """The minimum of float lanes, none of which is NaN."""
    value = vector.value
    while value.type.count > 1:
        low, high = split(builder, value, value.type.count // 2)
        value = builder.select(builder.fcmp_ordered("<", low, high), low, high)
    return builder.extract_element(value, INT32(0))


@operation(lambda mask, *values: common_vector(*values))
def where(builder: Any, result: Vector, mask: Operand, then: Operand, otherwise: Operand) -> Any:
    return builder.select(mask.value, then.like(result), otherwise.like(result))


@operation(lambda mask: types.int64)
def bits(builder: Any, result: Any, mask: Operand) -> Any:
    """One bit for each lane of a comparison."""
    packed = builder.bitcast(mask.value, ir.IntType(mask.kind.lanes))
    return builder.zext(packed, INT64)


@operation(lambda value: types.int64)
def count_bits(builder: Any, result: Any, value: Operand) -> Any:
    return builder.ctpop(value.integer)


@operation(lambda value: types.int64)
def lowest_bit(builder: Any, result: Any, value: Operand) -> Any:
    return builder.cttz(value.integer, ir.IntType(1)(1))


@operation(lambda vector, mask: vector)
def compress(builder: Any, result: Vector, vector: Operand, mask: Operand) -> Any:
    """The chosen lanes, moved to the front; the others are undefined."""
    kind, name = vector.value.type, f"experimental.vector.compress.{result.suffix}"
    return call_llvm(builder, name, kind, vector.value, mask.value, kind(ir.Undefined))
