"""Working across a vector's lanes: reductions, and the masks that comparisons give."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types

from dkmeans.kernels import target
from dkmeans.kernels.simd.emitting import INT64, Operand, call_llvm, operation, split
from dkmeans.kernels.simd.vector import INT32, Vector, common_vector, shuffle


@operation(lambda lanes: Vector(types.int32, lanes.literal_value))
def lane_numbers(builder: Any, result: Vector, lanes: Operand) -> Any:
    return ir.VectorType(INT32, result.lanes)(list(range(result.lanes)))


@operation(lambda vector, index: vector.dtype)
def lane(builder: Any, result: Any, vector: Operand, index: Operand) -> Any:
    return builder.extract_element(vector.value, index.integer)


def emit_lesser(builder: Any, x: Any, y: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", x, y), x, y)


def by_halves(builder: Any, value: Any, segments: int, combine: Callable[[Any, Any, Any], Any]) -> Any:
    """Reduce each of the equal `segments` of a vector to one lane: the same order on every processor."""
    while (half := value.type.count // segments // 2) > 0:
        low = [2 * half * segment + i for segment in range(segments) for i in range(half)]
        value = combine(builder, *(shuffle(builder, value, value, [i + up for i in low]) for up in (0, half)))
    return value


@operation(lambda vector: vector.dtype)
def total(builder: Any, result: Any, vector: Operand) -> Any:
    """The sum of float lanes."""
    return builder.extract_element(by_halves(builder, vector.value, 1, ir.IRBuilder.fadd), INT32(0))


@operation(lambda vector: vector.dtype)
def least(builder: Any, result: Any, vector: Operand) -> Any:
    """The minimum of float lanes, none of which is NaN."""
    return builder.extract_element(by_halves(builder, vector.value, 1, emit_lesser), INT32(0))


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


_SET_BITS = b"".join(bytes(i for i in range(8) if byte >> i & 1).ljust(8, b"\0") for byte in range(256))
"""For each byte, the positions of its set bits."""


@operation(lambda place, count, first, mask: types.int64)
def append_lanes(builder: Any, result: Any, place: Operand, count: Operand, first: Operand, mask: Operand) -> Any:
    """To the `count` int32 at `place`, append `first` plus each chosen lane's number. Returns the new count.

    It may overwrite as many values past those as the mask has lanes.
    """
    size, end = mask.kind.lanes if target.AVX512 else 8, count.integer
    numbers = ir.VectorType(INT32, size)
    for part, chosen in enumerate(split(builder, mask.value, size)):
        pattern = builder.zext(builder.bitcast(chosen, ir.IntType(size)), INT64)
        if target.AVX512:  # On no other processor: LLVM 22 miscompiles this intrinsic for Arm's SVE.
            compress = f"experimental.vector.compress.v{size}i32"
            lanes = call_llvm(builder, compress, numbers, numbers(list(range(size))), chosen, numbers(ir.Undefined))
        else:
            table = place.context.insert_const_bytes(builder.module, _SET_BITS)
            entry = builder.gep(builder.bitcast(table, ir.VectorType(ir.IntType(8), 8).as_pointer()), [pattern])
            lanes = builder.zext(builder.load(entry, align=1), numbers)
        start = builder.add(first.like(Vector(types.int32, size)), numbers([part * size] * size))
        place.store(end, builder.add(lanes, start))
        end = builder.add(end, builder.ctpop(pattern))
    return end
