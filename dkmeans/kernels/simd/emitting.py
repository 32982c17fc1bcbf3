"""How an operation that kernels call is written in LLVM's terms."""

import inspect
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.extending import intrinsic

from dkmeans.kernels.jit import Compiled
from dkmeans.kernels.simd.vector import Vector, shuffle, spread

INT64 = ir.IntType(64)
LLVM_VERSION = binding.llvm_version_info[0]


class Operand:
    """An argument of an operation: its Numba type and its LLVM value, with the means to emit code for it."""

    def __init__(self, context: Any, builder: Any, kind: Any, value: Any) -> None:
        self.context, self.builder, self.kind, self.value = context, builder, kind, value

    def like(self, vector: Vector) -> Any:
        return spread(self.context, self.builder, self.value, self.kind, vector)

    @property
    def integer(self) -> Any:
        return self.context.cast(self.builder, self.value, self.kind, types.int64)

    def at(self, index: Any) -> Any:
        start = self.value
        if isinstance(self.kind, types.Array):
            start = self.context.make_array(self.kind)(self.context, self.builder, start).data
        return self.builder.gep(start, [index])

    def load(self, index: Any, lanes: int) -> Any:
        place = self.at(index)
        vector = ir.VectorType(self.context.get_data_type(self.kind.dtype), lanes)
        return self.builder.load(self.builder.bitcast(place, vector.as_pointer()), align=1)

    def store(self, index: Any, value: Any) -> None:
        self.builder.store(value, self.builder.bitcast(self.at(index), value.type.as_pointer()), align=1)


def operation(result_type: Callable[..., Any]) -> Callable[[Callable[..., Any]], Compiled]:
    """Make `emit(builder, result type, *operands)` callable from kernels."""

    def decorate(emit: Callable[..., Any]) -> Compiled:
        def typer(_: Any, *kinds: Any) -> Any:
            def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
                operands = (Operand(context, builder, *pair) for pair in zip(kinds, values, strict=True))
                value = emit(builder, signature.return_type, *operands)
                return context.get_dummy_value() if value is None else value

            return result_type(*kinds)(*kinds), lower

        typer.__name__ = emit.__name__
        parameters = list(inspect.signature(emit).parameters.values())[1:]
        typer.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        compiled: Compiled = intrinsic(prefer_literal=True)(typer)
        return compiled

    return decorate


def call_llvm(builder: Any, name: str, result: Any, *values: Any) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(builder.module.declare_intrinsic(f"llvm.{name}", fnty=kind), values)


def no_result(*_: Any) -> Any:
    return types.void


def join(builder: Any, parts: list[Any]) -> Any:
    while len(parts) > 1:
        lanes = range(2 * parts[0].type.count)
        parts = [shuffle(builder, parts[i], parts[i + 1], lanes) for i in range(0, len(parts), 2)]
    return parts[0]


def split(builder: Any, value: Any, lanes: int) -> list[Any]:
    return [shuffle(builder, value, value, range(i, i + lanes)) for i in range(0, value.type.count, lanes)]
