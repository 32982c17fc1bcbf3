"""A vector type for Numba, with arithmetic operators.

A vector may have any number of lanes: LLVM maps it onto the registers that the processor has, so one kernel
serves every target. A scalar beside a vector is converted to the vector's type and repeated in every lane.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model, type_callable

INT32 = ir.IntType(32)

half = types.Integer("half", 16, signed=False)
"""The bits of a float16, which Numba lacks."""


class Vector(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"{dtype}x{lanes}")

    @property
    def is_float(self) -> bool:
        return isinstance(self.dtype, types.Float)

    @property
    def suffix(self) -> str:
        """The type as LLVM spells it in an intrinsic's name."""
        return f"v{self.lanes}{'f' if self.is_float else 'i'}{self.dtype.bitwidth}"


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.dtype).get_value_type(), vector.lanes))


def shuffle(builder: Any, left: Any, right: Any, lanes: Any) -> Any:
    lanes = list(lanes)
    return builder.shuffle_vector(left, right, ir.Constant(ir.VectorType(INT32, len(lanes)), lanes))


def spread(context: Any, builder: Any, value: Any, kind: Any, vector: Vector) -> Any:
    """`value`, of the Numba type `kind`, as a `vector`."""
    if isinstance(kind, Vector):
        return value
    blank = ir.Constant(context.get_value_type(vector), ir.Undefined)
    first = builder.insert_element(blank, context.cast(builder, value, kind, vector.dtype), INT32(0))
    return shuffle(builder, first, blank, [0] * vector.lanes)


def common_vector(*kinds: Any) -> Vector | None:
    vectors = {kind for kind in kinds if isinstance(kind, Vector)}
    return vectors.pop() if len(vectors) == 1 else None


def _define(operation: Any, emit: Callable[[Any, Vector, Any, Any], Any], compares: bool = False) -> None:
    def result_type(left: Any, right: Any) -> Vector | None:
        vector = common_vector(left, right)
        return Vector(types.boolean, vector.lanes) if vector and compares else vector

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = common_vector(*signature.args)
        assert vector
        left, right = (spread(context, builder, *pair, vector) for pair in zip(values, signature.args, strict=True))
        return emit(builder, vector, left, right)

    type_callable(operation)(lambda _: result_type)
    for kinds in (Vector, Vector), (Vector, types.Number), (types.Number, Vector):
        lower_builtin(operation, *kinds)(lower)


def _arithmetic(name: str, for_floats: str, for_integers: str) -> None:
    def emit(builder: Any, vector: Vector, left: Any, right: Any) -> Any:
        return getattr(builder, for_floats if vector.is_float else for_integers)(left, right)

    _define(getattr(operator, f"__{name}__"), emit)
    _define(getattr(operator, f"__i{name}__"), emit)


def _comparison(operation: Any, symbol: str) -> None:
    def emit(builder: Any, vector: Vector, left: Any, right: Any) -> Any:
        if not vector.is_float:
            return builder.icmp_signed(symbol, left, right)
        return (builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered)(symbol, left, right)

    _define(operation, emit, compares=True)


_arithmetic("add", "fadd", "add")
_arithmetic("sub", "fsub", "sub")
_arithmetic("mul", "fmul", "mul")
_arithmetic("truediv", "fdiv", "")
_arithmetic("and", "", "and_")
_arithmetic("or", "", "or_")
_arithmetic("lshift", "", "shl")
_comparison(operator.lt, "<")
_comparison(operator.le, "<=")
_comparison(operator.gt, ">")
_comparison(operator.eq, "==")
_comparison(operator.ne, "!=")
