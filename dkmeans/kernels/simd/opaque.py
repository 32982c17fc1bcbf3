"""Hiding a number from the compiler, where its usual optimisations would cost mispredicted branches."""

from typing import Any

from llvmlite import ir
from numba import types

from dkmeans.kernels.simd.emitting import INT64, Operand, operation


@operation(lambda value: types.int64)
def opaque(builder: Any, result: Any, value: Operand) -> Any:
    """The same integer, at no cost. A loop that calls this is neither unrolled nor vectorised.

    That suits a short loop of varying length, whose unrolled part and remainder would each end in a misprediction.
    """
    identity = ir.InlineAsm(ir.FunctionType(INT64, [INT64]), "", "=r,0")
    return builder.call(identity, [value.integer], attrs=("readnone", "nounwind"))
