"""Arithmetic on each lane of a vector, beyond the operators that `vector` defines."""

from typing import Any

from llvmlite import ir
from numba import types

from dkmeans.kernels import target
from dkmeans.kernels.simd.emitting import Operand, call_llvm, operation
from dkmeans.kernels.simd.vector import INT32, Vector, common_vector, half


@operation(lambda value, lanes: Vector(types.unliteral(value), lanes.literal_value))
def splat(builder: Any, result: Vector, value: Operand, lanes: Operand) -> Any:
    return value.like(result)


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
