"""Operations on vectors. A place in memory is an array, read as flat, or a pointer; indices are unchecked."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from dkmeans.kernels import target
from dkmeans.kernels.simd.emitting import INT64, LLVM_VERSION, Operand, call_llvm, join, no_result, operation, split
from dkmeans.kernels.simd.vector import INT32, Vector, common_vector, half, shuffle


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


@operation(lambda place, dtype: types.CPointer(dtype.dtype))
def recast(builder: Any, result: Any, place: Operand, dtype: Operand) -> Any:
    return builder.bitcast(place.at(INT64(0)), place.context.get_value_type(result))


@operation(_loaded)
def load(builder: Any, result: Vector, place: Operand, index: Operand, lanes: Operand) -> Any:
    return place.load(index.integer, result.lanes)


@operation(_loaded)
def load_first(builder: Any, result: Vector, place: Operand, index: Operand, count: Operand, lanes: Operand) -> Any:
    """`load` that touches only the first `count` values, and gives zeros for the rest."""
    zeros = place.context.get_value_type(result)(None)
    return call_llvm(
        builder, f"masked.load.{result.suffix}.p0", zeros.type, *_masked(result, place, index, count), zeros
    )


@operation(no_result)
def store_first(builder: Any, result: Any, place: Operand, index: Operand, count: Operand, vector: Operand) -> None:
    call_llvm(
        builder,
        f"masked.store.{vector.kind.suffix}.p0",
        ir.VoidType(),
        vector.value,
        *_masked(vector.kind, place, index, count),
    )


@operation(no_result)
def store(builder: Any, result: Any, place: Operand, index: Operand, vector: Operand) -> None:
    assert place.kind.dtype == vector.kind.dtype, (place.kind, vector.kind)
    place.store(index.integer, vector.value)


@operation(lambda table, size, indices: Vector(table.dtype, indices.lanes))
def lookup(builder: Any, result: Vector, table: Operand, size: Operand, indices: Operand) -> Any:
    """`table[indices]`, for a float32 table of `size` entries that has room for at least 32."""
    found = cgutils.alloca_once(builder, table.context.get_value_type(result))
    fits_registers = builder.icmp_signed("<=", size.integer, INT64(32 if target.AVX512 else -1))
    with builder.if_else(fits_registers) as (small, large):
        with small:
            if target.AVX512:
                low, high = table.load(INT64(0), 16), table.load(INT64(16), 16)
                parts = split(builder, indices.value, 16)
                parts = [
                    call_llvm(builder, "x86.avx512.vpermi2var.ps.512", low.type, low, part, high) for part in parts
                ]
                builder.store(join(builder, parts), found)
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
    place = (builder.bitcast if is_pointer else builder.inttoptr)(address.value, cgutils.voidptr_t)
    call_llvm(builder, "prefetch.p0", ir.VoidType(), place, INT32(0), INT32(3), INT32(1))


@operation(no_result)
def transpose(builder: Any, result: Any, rows: Operand, stride: Operand, columns: Operand, pitch: Operand) -> None:
    """Write four columns of a register's worth of `rows` as four vectors, `pitch` apart."""
    lanes = target.REGISTER
    quads = [rows.load(builder.mul(stride.integer, INT64(row)), 4) for row in range(lanes)]
    a, b, c, d = (join(builder, quads[i::4]) for i in range(4))

    def mix(left: Any, right: Any, pattern: tuple[int, ...]) -> Any:
        return shuffle(builder, left, right, [quad + i for quad in range(0, lanes, 4) for i in pattern])

    for first in 0, 2:
        pairs = [mix(*both, (first, lanes + first, first + 1, lanes + first + 1)) for both in ((a, b), (c, d))]
        for odd in 0, 1:
            column = mix(pairs[0], pairs[1], (2 * odd, 2 * odd + 1, lanes + 2 * odd, lanes + 2 * odd + 1))
            columns.store(builder.mul(pitch.integer, INT64(first + odd)), column)


@operation(lambda value, lanes: Vector(types.unliteral(value), lanes.literal_value))
def splat(builder: Any, result: Vector, value: Operand, lanes: Operand) -> Any:
    return value.like(result)


@operation(lambda lanes: Vector(types.int32, lanes.literal_value))
def lane_numbers(builder: Any, result: Vector, lanes: Operand) -> Any:
    return ir.VectorType(INT32, result.lanes)(list(range(result.lanes)))


def _from_half(builder: Any, bits: Any) -> Any:
    lanes = bits.type.count
    floats, words = ir.VectorType(ir.FloatType(), lanes), ir.VectorType(INT32, lanes)
    if "f16c" in target.FEATURES or not target.X86:
        return builder.fpext(builder.bitcast(bits, ir.VectorType(ir.HalfType(), lanes)), floats)
    # LLVM would call a helper that the JIT cannot link: move the fields into place and correct the exponent's bias.
    wide, exponent = builder.sext(bits, words), words([0x7C00] * lanes)
    moved = builder.and_(builder.shl(wide, words([13] * lanes)), words([~0x70001FFF] * lanes))
    finite = builder.fmul(builder.bitcast(moved, floats), floats([2.0**112] * lanes))
    special = builder.bitcast(builder.or_(moved, words([0x7F800000] * lanes)), floats)
    return builder.select(builder.icmp_signed("==", builder.and_(wide, exponent), exponent), special, finite)


@operation(lambda vector, dtype: Vector(dtype.dtype, vector.lanes))
def convert(builder: Any, result: Vector, vector: Operand, dtype: Operand) -> Any:
    """The nearest values of a float type, or integers of another size."""
    source, value, kind = vector.kind.dtype, vector.value, vector.context.get_value_type(result)
    if source == half:
        source, value = types.float32, _from_half(builder, value)
    if not result.is_float:
        return (builder.trunc if result.dtype.bitwidth < source.bitwidth else builder.sext)(value, kind)
    if isinstance(source, types.Integer):
        return (builder.sitofp if source.signed else builder.uitofp)(value, kind)
    if source == result.dtype:
        return value
    return (builder.fpext if source == types.float32 else builder.fptrunc)(value, kind)


@operation(lambda vector, dtype: Vector(dtype.dtype, vector.lanes))
def view(builder: Any, result: Vector, vector: Operand, dtype: Operand) -> Any:
    return builder.bitcast(vector.value, vector.context.get_value_type(result))


def _elementwise(builder: Any, name: str, result: Vector, *operands: Operand) -> Any:
    values = [operand.like(result) for operand in operands]
    return call_llvm(builder, f"{name}.{result.suffix}", values[0].type, *values)


@operation(common_vector)
def multiply_add(builder: Any, result: Vector, x: Operand, y: Operand, z: Operand) -> Any:
    """`x * y + z`, rounded once or twice as suits the processor. Not for anything that a model depends on."""
    return _elementwise(builder, "fmuladd", result, x, y, z)


@operation(common_vector)
def fused_multiply_add(builder: Any, result: Vector, x: Operand, y: Operand, z: Operand) -> Any:
    """`x * y + z`, rounded once on every processor."""
    return _elementwise(builder, "fma", result, x, y, z)


@operation(common_vector)
def root(builder: Any, result: Vector, x: Operand) -> Any:
    return _elementwise(builder, "sqrt", result, x)


@operation(common_vector)
def magnitude(builder: Any, result: Vector, x: Operand) -> Any:
    return _elementwise(builder, "fabs", result, x)


@operation(common_vector)
def lesser(builder: Any, result: Vector, x: Operand, y: Operand) -> Any:
    """The minimum; `y` if either is NaN."""
    left, right = x.like(result), y.like(result)
    return builder.select(builder.fcmp_ordered("<", left, right), left, right)


@operation(common_vector)
def greater(builder: Any, result: Vector, x: Operand, y: Operand) -> Any:
    """The maximum; `y` if either is NaN."""
    left, right = x.like(result), y.like(result)
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


@operation(lambda mask, *choices: common_vector(*choices))
def where(builder: Any, result: Vector, mask: Operand, then: Operand, otherwise: Operand) -> Any:
    return builder.select(mask.value, then.like(result), otherwise.like(result))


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


@operation(lambda vector, index: vector.dtype)
def lane(builder: Any, result: Any, vector: Operand, index: Operand) -> Any:
    return builder.extract_element(vector.value, index.integer)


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
    return builder.cttz(value.integer, cgutils.true_bit)


@operation(lambda vector, mask: vector)
def compress(builder: Any, result: Vector, vector: Operand, mask: Operand) -> Any:
    """The chosen lanes, moved to the front; the others are undefined."""
    kind = vector.value.type
    return call_llvm(
        builder, f"experimental.vector.compress.{result.suffix}", kind, vector.value, mask.value, kind(ir.Undefined)
    )


@operation(no_result)
def call_routine(builder: Any, result: Any, address: Operand, arguments: Operand) -> None:
    """Call a `jit.routine` that returns nothing. Its parameters must have the sizes of the tuple's values."""
    values = cgutils.unpack_tuple(builder, arguments.value)
    kind = ir.FunctionType(ir.VoidType(), [value.type for value in values])
    builder.call(builder.inttoptr(address.integer, kind.as_pointer()), values)
