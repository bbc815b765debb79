"""Four doubles in one register, for compiled loops. Numba itself vectorises only long loops.

These are LLVM's own vectors, which it lowers for any processor. Arrays are flat and contiguous, and
indices are not checked. See "Low-level extension API" in Numba's manual.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

_VECTOR, _LANE = ir.VectorType(ir.DoubleType(), 4), ir.IntType(32)
#: Callers do not give the first argument, which is Numba's context.
_operation: Callable[[Callable[..., Any]], Callable[..., Any]] = intrinsic


class _Four(types.Type):
    pass


_FOUR = _Four("four doubles")
register_model(_Four)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.bitcast(builder.gep(array.data, [arguments[1]]), _VECTOR.as_pointer())


def _is_flat(array: Any) -> bool:
    return bool((array.dtype, array.ndim, array.layout) == (types.float64, 1, "C"))


@_operation
def load(_: Any, array: Any, index: Any) -> Any:
    """array[index : index + 4]"""

    def code(context: Any, builder: Any, *given: Any) -> Any:
        return builder.load(_address(context, builder, *given), align=8)

    return (_FOUR(array, types.intp), code) if _is_flat(array) else None


@_operation
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """array[index : index + 4] = vector"""

    def code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=8)
        return context.get_dummy_value()

    return (types.void(array, types.intp, _FOUR), code) if _is_flat(array) else None


@_operation
def spread(_: Any, number: Any) -> Any:
    """Four copies of a number."""

    def code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        out = ir.Constant(_VECTOR, None)
        for lane in range(4):
            out = builder.insert_element(out, arguments[0], _LANE(lane))
        return out

    return _FOUR(types.float64), code


@_operation
def add_product(_: Any, start: Any, one: Any, other: Any) -> Any:
    """start + one·other"""

    def code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        product = builder.fmul(*arguments[1:], flags=["contract"])
        return builder.fadd(arguments[0], product, flags=["contract"])

    return _FOUR(_FOUR, _FOUR, _FOUR), code


@_operation
def summed(_: Any, vector: Any) -> Any:
    """The sum of the four."""

    def code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        a, b, c, d = (builder.extract_element(arguments[0], _LANE(lane)) for lane in range(4))
        return builder.fadd(builder.fadd(a, c), builder.fadd(b, d))

    return types.float64(_FOUR), code
