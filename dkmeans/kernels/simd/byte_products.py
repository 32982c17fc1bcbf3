"""Dot products of bytes, by the best instruction that the processor has."""

from typing import Any

from llvmlite import ir

from dkmeans.kernels import target
from dkmeans.kernels.simd.emitting import LLVM_VERSION, Operand, call_llvm, join, operation, split
from dkmeans.kernels.simd.vector import Vector, common_vector

BYTE_LEVELS = 127 if target.BYTE_DOTS else 63
"""The largest magnitude of a row's bytes. With AVX2 alone, pairs of products must fit in 16 bits."""
BYTE_OFFSET = 0 if target.ARM_DOTS else BYTE_LEVELS + 1
"""To be added to a row's bytes: x86 takes them as unsigned, and Arm as signed. From 0 to 127 the two agree."""


@operation(common_vector)
def dot_bytes(builder: Any, result: Vector, row: Operand, signed: Operand, sums: Operand) -> Any:
    """`multiply_add` on four bytes in each int32 lane."""
    if not target.BYTE_PRODUCTS:
        x, y, total = (operand.like(result) for operand in (row, signed, sums))
        for up in (x.type([shift] * result.lanes) for shift in (0, 8, 16, 24)):  # Each byte to the top, and down.
            down = x.type([24] * result.lanes)
            a, b = builder.lshr(builder.shl(x, up), down), builder.ashr(builder.shl(y, up), down)
            total = builder.add(total, builder.mul(a, b))
        return total
    lanes, width = target.REGISTER, 32 * target.REGISTER
    int32s, int16s, int8s = (ir.VectorType(ir.IntType(size), width // size) for size in (32, 16, 8))

    def register(x: Any, y: Any, z: Any) -> Any:
        if target.ARM_DOTS:
            x, y = builder.bitcast(x, int8s), builder.bitcast(y, int8s)
            return call_llvm(builder, "aarch64.neon.sdot.v4i32.v16i8", int32s, z, x, y)
        if target.VNNI:
            x, y = (builder.bitcast(value, int8s if LLVM_VERSION >= 22 else int32s) for value in (x, y))
            return call_llvm(builder, f"x86.avx512.vpdpbusd.{width}", int32s, z, x, y)
        first = "avx512.pmaddubs.w.512" if target.AVX512 else "avx2.pmadd.ub.sw"
        second = "avx512.pmaddw.d.512" if target.AVX512 else "avx2.pmadd.wd"
        pairs = call_llvm(builder, f"x86.{first}", int16s, builder.bitcast(x, int8s), builder.bitcast(y, int8s))
        return builder.add(z, call_llvm(builder, f"x86.{second}", int32s, pairs, int16s([1] * (2 * lanes))))

    parts = zip(*(split(builder, operand.like(result), lanes) for operand in (row, signed, sums)), strict=True)
    return join(builder, [register(*part) for part in parts])
