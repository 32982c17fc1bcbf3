"""Moving vectors to and from memory. A `place` is an array, read as flat, or a pointer; indices are unchecked.

A `dtype` is a NumPy type, or an array of that type.
"""

from typing import Any

from llvmlite import ir
from numba import types

from dkmeans.kernels import target
from dkmeans.kernels.simd.emitting import INT64, LLVM_VERSION, Operand, call_llvm, join, no_result, operation, split
from dkmeans.kernels.simd.vector import INT32, Vector


def _loaded(place: Any, *rest: Any) -> Vector:
    return Vector(place.dtype, rest[-1].literal_value)


def _masked(vector: Vector, place: Operand, index: Operand, count: Operand) -> list[Any]:
    """The address and the mask, as LLVM's masked moves take them."""
    builder, numbers = place.builder, ir.VectorType(INT32, vector.lanes)(list(range(vector.lanes)))
    mask = builder.icmp_signed("<", numbers, count.like(Vector(types.int32, vector.lanes)))
    address = builder.bitcast(place.at(index.integer), place.context.get_value_type(vector).as_pointer())
    return [address, INT32(1), mask] if LLVM_VERSION < 22 else [address, mask]


@operation(lambda place, index: types.CPointer(place.dtype))
def pointer(builder: Any, result: Any, place: Operand, index: Operand) -> Any:
    """A pointer, which Numba indexes with no test for a negative index."""
    return place.at(index.integer)


@operation(lambda address, dtype: types.CPointer(dtype.dtype))
def pointer_at(builder: Any, result: Any, address: Operand, dtype: Operand) -> Any:
    return builder.inttoptr(address.integer, address.context.get_value_type(result))


@operation(lambda place: types.int64)
def address_of(builder: Any, result: Any, place: Operand) -> Any:
    return builder.ptrtoint(place.at(INT64(0)), INT64)


@operation(lambda size, dtype: types.CPointer(dtype.dtype))
def on_stack(builder: Any, result: Any, size: Operand, dtype: Operand) -> Any:
    """Room for a constant number of values, which starts on a cache line and lasts until the kernel returns."""
    with builder.goto_entry_block():
        room = builder.alloca(ir.ArrayType(size.context.get_data_type(result.dtype), size.kind.literal_value))
    room.align = 64
    return builder.bitcast(room, size.context.get_value_type(result))


@operation(lambda place, dtype: types.CPointer(dtype.dtype))
def recast(builder: Any, result: Any, place: Operand, dtype: Operand) -> Any:
    return builder.bitcast(place.at(INT64(0)), place.context.get_value_type(result))


@operation(_loaded)
def load(builder: Any, result: Vector, place: Operand, index: Operand, lanes: Operand) -> Any:
    return place.load(index.integer, result.lanes)


@operation(_loaded)
def load_first(builder: Any, result: Vector, place: Operand, index: Operand, count: Operand, lanes: Operand) -> Any:
    """`load` that touches only the first `count` values, and gives zeros for the rest."""
    zeros, masked = place.context.get_value_type(result)(None), _masked(result, place, index, count)
    return call_llvm(builder, f"masked.load.{result.suffix}.p0", zeros.type, *masked, zeros)


@operation(no_result)
def store(builder: Any, result: Any, place: Operand, index: Operand, vector: Operand) -> None:
    assert place.kind.dtype == vector.kind.dtype, (place.kind, vector.kind)
    place.store(index.integer, vector.value)


@operation(no_result)
def store_first(builder: Any, result: Any, place: Operand, index: Operand, count: Operand, vector: Operand) -> None:
    masked = _masked(vector.kind, place, index, count)
    call_llvm(builder, f"masked.store.{vector.kind.suffix}.p0", ir.VoidType(), vector.value, *masked)


def _permute_32(table: Operand, indices: Any) -> Any:
    """With AVX2: one register of `table[indices]`, from the four registers that the table fills."""
    builder, eighths = table.builder, [table.load(INT64(first), 8) for first in range(0, 32, 8)]
    found = [call_llvm(builder, "x86.avx2.permps", part.type, part, indices) for part in eighths]
    for bit in 8, 16:
        is_high = builder.icmp_signed("!=", builder.and_(indices, indices.type([bit] * 8)), indices.type(None))
        found = [builder.select(is_high, high, low) for low, high in zip(found[::2], found[1::2], strict=True)]
    return found[0]


@operation(lambda table, size, indices: Vector(table.dtype, indices.lanes))
def lookup(builder: Any, result: Vector, table: Operand, size: Operand, indices: Operand) -> Any:
    """`table[indices]`, for a float32 table of `size` entries that has room for at least 32."""
    with builder.goto_entry_block():
        found = builder.alloca(table.context.get_value_type(result))
    fits_registers = builder.icmp_signed("<=", size.integer, INT64(32 if target.AVX2 else -1))
    with builder.if_else(fits_registers) as (small, large):
        with small:
            if target.AVX512:
                low, high = table.load(INT64(0), 16), table.load(INT64(16), 16)
                permute, parts = "x86.avx512.vpermi2var.ps.512", split(builder, indices.value, 16)
                parts = [call_llvm(builder, permute, low.type, low, part, high) for part in parts]
                builder.store(join(builder, parts), found)
            elif target.AVX2:
                builder.store(
                    join(builder, [_permute_32(table, part) for part in split(builder, indices.value, 8)]), found
                )
        with large:
            vector = found.allocated_type(ir.Undefined)
            for lane in map(INT32, range(result.lanes)):
                index = builder.zext(builder.extract_element(indices.value, lane), INT64)
                vector = builder.insert_element(vector, builder.load(table.at(index)), lane)
            builder.store(vector, found)
    return builder.load(found)


@operation(no_result)
def prefetch(builder: Any, result: Any, address: Operand) -> None:
    is_pointer = isinstance(address.kind, types.CPointer)
    place = (builder.bitcast if is_pointer else builder.inttoptr)(address.value, ir.IntType(8).as_pointer())
    call_llvm(builder, "prefetch.p0", ir.VoidType(), place, INT32(0), INT32(3), INT32(1))  # Read, keep, data.


@operation(no_result)
def call_routine(builder: Any, result: Any, address: Operand, arguments: Operand) -> None:
    """Call a `jit.routine` that returns nothing. Its parameters must have the sizes of the tuple's values."""
    values = [builder.extract_value(arguments.value, i) for i in range(len(arguments.kind))]
    _call_at(address, ir.VoidType(), values)


def routine_caller(signature: Any) -> Any:
    """As `call_routine` for routines of this `signature`, which the arguments are checked against."""

    @operation(lambda address, arguments: signature.return_type)
    def call(builder: Any, result: Any, address: Operand, arguments: Operand) -> Any:
        context = arguments.context
        cast = context.cast(builder, arguments.value, arguments.kind, types.Tuple(signature.args))
        values = [builder.extract_value(cast, i) for i in range(len(signature.args))]
        return _call_at(address, context.get_value_type(result), values)

    return call


def _call_at(address: Operand, result: Any, values: list[Any]) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    return address.builder.call(address.builder.inttoptr(address.integer, kind.as_pointer()), values)
