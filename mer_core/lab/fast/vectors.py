"""Compiling loops with numba, and the LLVM vector code that they use. Arrays are flat and contiguous."""

import math
import operator
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

# numba notices an edit of a kernel's own file, but not one of the vector code that is compiled into it.
_VECTOR_CODE = zlib.crc32(Path(__file__).read_bytes())


def kernel(shape: tuple[int, ...] = (), **options: Any) -> Callable[[Callable], Any]:
    """Compile a function, and keep the result on disk if there is a folder that may be written to.

    `shape` holds the constants for which a nested function is compiled.
    """

    def compiled(function: Callable) -> Any:
        # numba's cache goes by name. Under one name, two workers could store each other's shapes.
        function.__qualname__ += "".join(f"_{constant}" for constant in (*shape, _VECTOR_CODE))
        try:
            return numba.njit(cache=True, nogil=True, **options)(function)
        except RuntimeError:  # as on a cluster's node with a read-only installation and home
            return numba.njit(nogil=True, **options)(function)

    return compiled


# Tiles of bytes, each named by the position of its first byte. Written as loops, their differences would be
# compiled at a fraction of the processor's width.
TILE = 256  # bytes
PAIRS_AT_ONCE = 256  # 256 × 255 < 2¹⁶

_BYTES, _SHORTS, _INTS = (ir.VectorType(ir.IntType(bits), TILE) for bits in (8, 16, 32))


def _load_tile(builder: Any, data: Any, start: Any) -> Any:
    return builder.load(builder.bitcast(builder.gep(data, [start]), _BYTES.as_pointer()), align=1)


@intrinsic
def distance(_: Any, pixels: Any, a: Any, b: Any) -> tuple[Any, Any]:
    """Σ|difference| of two tiles. LLVM makes this pattern into SAD instructions."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(pixels)(context, builder, args[0]).data
        difference = builder.sub(
            *(builder.zext(_load_tile(builder, data, start), _INTS) for start in args[1:])
        )
        negative = builder.icmp_signed("<", difference, _INTS(None))
        add_up = builder.module.declare_intrinsic(
            f"llvm.vector.reduce.add.v{TILE}i32", fnty=ir.FunctionType(ir.IntType(32), [_INTS])
        )
        return builder.call(add_up, [builder.select(negative, builder.neg(difference), difference)])

    return numba.uint32(pixels, a, b), build


@intrinsic
def sum_gaps(_: Any, sums: Any, pixels: Any, firsts: Any, seconds: Any) -> tuple[Any, Any]:
    """Set the uint16 `sums` to each pixel's Σ|difference| over at most PAIRS_AT_ONCE pairs of tiles."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        out, source, *starts = (
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args, args, strict=True)
        )
        total = cgutils.alloca_once_value(builder, _SHORTS(None))  # it stays in registers
        with cgutils.for_range(builder, starts[0].nitems) as loop:
            a, b = (
                _load_tile(builder, source.data, builder.load(builder.gep(each.data, [loop.index])))
                for each in starts
            )
            above = builder.icmp_unsigned(">", a, b)
            gaps = builder.sub(builder.select(above, a, b), builder.select(above, b, a))
            builder.store(builder.add(builder.load(total), builder.zext(gaps, _SHORTS)), total)
        builder.store(builder.load(total), builder.bitcast(out.data, _SHORTS.as_pointer()), align=2)

    return numba.void(sums, pixels, firsts, seconds), build


# Sixteen floats as one value, with the usual arithmetic. A number stands for sixteen alike.
# LLVM would leave a loop over a dozen channels unvectorised.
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
