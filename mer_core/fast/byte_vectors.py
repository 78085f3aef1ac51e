"""Differences between tiles of bytes, as LLVM vector code for numba kernels.

Written as loops, they would be compiled at a fraction of the processor's width. Arrays are flat and
contiguous, and a tile is named by the position of its first byte.
"""

from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

TILE = 256  # bytes
PAIRS_AT_ONCE = 256  # 256 × 255 < 2¹⁶

_BYTES, _SHORTS, _INTS = (ir.VectorType(ir.IntType(bits), TILE) for bits in (8, 16, 32))


def _load(builder: Any, data: Any, start: Any) -> Any:
    return builder.load(builder.bitcast(builder.gep(data, [start]), _BYTES.as_pointer()), align=1)


@intrinsic
def distance(_: Any, pixels: Any, a: Any, b: Any) -> tuple[Any, Any]:
    """Σ|difference| of two tiles. LLVM makes this pattern into SAD instructions."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(pixels)(context, builder, args[0]).data
        difference = builder.sub(*(builder.zext(_load(builder, data, start), _INTS) for start in args[1:]))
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
                _load(builder, source.data, builder.load(builder.gep(each.data, [loop.index])))
                for each in starts
            )
            above = builder.icmp_unsigned(">", a, b)
            gaps = builder.sub(builder.select(above, a, b), builder.select(above, b, a))
            builder.store(builder.add(builder.load(total), builder.zext(gaps, _SHORTS)), total)
        builder.store(builder.load(total), builder.bitcast(out.data, _SHORTS.as_pointer()), align=2)

    return numba.void(sums, pixels, firsts, seconds), build
