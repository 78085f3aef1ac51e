"""Sixteen floats as one value in numba kernels, with the usual arithmetic. A number stands for sixteen alike.

LLVM would leave a loop over a dozen channels unvectorised. Arrays are flat, contiguous and float32.
"""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 16


def lanes_for(channels: int) -> int:
    """Return how many channels to take at a time, so that none is left over."""
    return channels if channels < LANES else math.gcd(channels, LANES)


class _Vector(types.Type):
    def __init__(self, element: ir.Type) -> None:
        super().__init__(f"{LANES} × {element}")
        self.llvm = ir.VectorType(element, LANES)


register_model(_Vector)(lambda manager, vector: models.PrimitiveModel(manager, vector, vector.llvm))
_FLOATS, _TRUTHS = _Vector(ir.FloatType()), _Vector(ir.IntType(1))


def _reordered(builder: Any, vector: Any, order: list[int]) -> Any:
    """Lanes past the vector's end are zeros."""
    indices = ir.VectorType(ir.IntType(32), len(order))([min(lane, vector.type.count) for lane in order])
    return builder.shuffle_vector(vector, vector.type(None), indices)


def _as_vector(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    if isinstance(kind, _Vector):
        return value
    number = context.cast(builder, value, kind, types.float32)
    return _reordered(
        builder, builder.insert_element(_FLOATS.llvm(None), number, ir.IntType(32)(0)), [0] * LANES
    )


def _lane_by_lane(operation: Callable, result: _Vector, instruction: Callable) -> None:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return instruction(builder)(
            *map(partial(_as_vector, context, builder), args, signature.args, strict=True)
        )

    type_callable(operation)(lambda _: lambda a, b: result if _FLOATS in (a, b) else None)
    for operands in [(_Vector, _Vector), (_Vector, types.Number), (types.Number, _Vector)]:
        lower_builtin(operation, *operands)(build)


_lane_by_lane(operator.add, _FLOATS, lambda builder: partial(builder.fadd, flags=["contract"]))
_lane_by_lane(operator.sub, _FLOATS, lambda builder: partial(builder.fsub, flags=["contract"]))
_lane_by_lane(operator.mul, _FLOATS, lambda builder: partial(builder.fmul, flags=["contract"]))
_lane_by_lane(operator.truediv, _FLOATS, lambda builder: builder.fdiv)
_lane_by_lane(operator.gt, _TRUTHS, lambda builder: partial(builder.fcmp_ordered, ">"))
_lane_by_lane(operator.eq, _TRUTHS, lambda builder: partial(builder.fcmp_ordered, "=="))

_intrinsic: Any = intrinsic(prefer_literal=True)


@_intrinsic
def filled(_: Any, number: Any) -> tuple[Any, Any]:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _as_vector(context, builder, args[0], number)

    return _FLOATS(number), build


@_intrinsic
def where(_: Any, condition: Any, then: Any, otherwise: Any) -> tuple[Any, Any]:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(*map(partial(_as_vector, context, builder), args, signature.args, strict=True))

    return _FLOATS(condition, then, otherwise), build


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """The arguments begin with an array, a position in it, and a constant count of lanes."""
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    floats = ir.VectorType(ir.FloatType(), signature.args[2].literal_value)
    return builder.bitcast(builder.gep(data, [args[1]]), floats.as_pointer())


@_intrinsic
def load(_: Any, array: Any, start: Any, count: Any) -> tuple[Any, Any]:
    """Return `array[start : start + count]`, and zeros in the other lanes."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        loaded = builder.load(_address(context, builder, signature, args), align=4)
        return _reordered(builder, loaded, list(range(LANES)))

    return _FLOATS(array, types.intp, count), build


@_intrinsic
def store(_: Any, array: Any, start: Any, count: Any, vector: Any) -> tuple[Any, Any]:
    """Put the vector's first lanes into `array[start : start + count]`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        first_lanes = _reordered(builder, args[3], list(range(count.literal_value)))
        builder.store(first_lanes, _address(context, builder, signature, args), align=4)

    return types.void(array, types.intp, count, vector), build
