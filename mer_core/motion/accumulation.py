"""Accumulation images: where a clip's most different pairs of frames differ."""

from collections.abc import Sequence
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from mer_core.motion.magnification import ALPHAS, BAND, GAINS, magnify

PAIR_THRESHOLD = 0.5  # of the largest pair score
_LANES = 256  # pixels compared at once
_PAIRS_PER_UINT16 = 256  # 256 × 255 < 2¹⁶


@intrinsic
def _lane_distance(_: Any, a: Any, b: Any, start: Any) -> tuple[Any, Any]:
    """Σ|a − b| over _LANES bytes. LLVM turns this into full-width SAD instructions, unlike a loop."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        narrow, wide = (ir.VectorType(ir.IntType(bits), _LANES) for bits in (8, 32))

        def load(array: Any) -> Any:
            pointer = builder.gep(context.make_array(a)(context, builder, array).data, [args[2]])
            return builder.zext(builder.load(builder.bitcast(pointer, narrow.as_pointer()), align=1), wide)

        difference = builder.sub(load(args[0]), load(args[1]))
        negative = builder.icmp_signed("<", difference, wide(None))
        add_up = builder.module.declare_intrinsic(
            f"llvm.vector.reduce.add.v{_LANES}i32", fnty=ir.FunctionType(ir.IntType(32), [wide])
        )
        return builder.call(add_up, [builder.select(negative, builder.neg(difference), difference)])

    return numba.uint32(a, b, start), build


@numba.njit(cache=True, nogil=True)
def _distance(a: np.ndarray, b: np.ndarray) -> int:
    total, whole = 0, a.size - a.size % _LANES
    for start in range(0, whole, _LANES):
        total += _lane_distance(a, b, start)  # type: ignore[call-arg]  # numba passes the first
    for p in range(whole, a.size):
        total += _gap(a[p], b[p])
    return total


@numba.njit(inline="always")
def _gap(a: Any, b: Any) -> Any:
    return np.uint16(np.uint8(max(a, b) - min(a, b)))


@numba.njit(cache=True, nogil=True)
def _sum_differences(frames: np.ndarray, threshold: float) -> np.ndarray:
    """(T, pixels) to (pixels,). Pairs are scored twice rather than remembered, so memory stays flat."""
    farthest = np.zeros(len(frames), np.int64)  # from each frame to any earlier one
    for i in range(len(frames)):
        for j in range(i):
            farthest[i] = max(farthest[i], _distance(frames[i], frames[j]))
    cutoff = threshold * farthest.max()
    total = np.zeros(frames.shape[1], np.int64)
    recent, pending = np.zeros(frames.shape[1], np.uint16), 0
    for i, a in enumerate(frames):
        if farthest[i] < cutoff:
            continue
        partners = [j for j in range(i) if _distance(a, frames[j]) >= cutoff] + [i, i, i]  # i adds nothing
        for k in range(0, len(partners) - 3, 4):
            b, c, d, e = (
                frames[partners[k]],
                frames[partners[k + 1]],
                frames[partners[k + 2]],
                frames[partners[k + 3]],
            )
            for p in range(a.size):
                recent[p] += _gap(a[p], b[p]) + _gap(a[p], c[p]) + _gap(a[p], d[p]) + _gap(a[p], e[p])
            pending += 4
            if pending == _PAIRS_PER_UINT16:
                total += recent
                recent[:], pending = 0, 0
    return total + recent


def accumulate(frames: np.ndarray, threshold: float = PAIR_THRESHOLD) -> np.ndarray:
    """(T, H, W) uint8 to (H, W) float32, stretched over 0..255. A still clip gives zeros."""
    total = _sum_differences(np.ascontiguousarray(frames).reshape(len(frames), -1), threshold)
    total -= total.min()
    return (total * (255 / max(total.max(), 1))).astype(np.float32).reshape(frames.shape[1:])


def accumulation_images(
    frames: np.ndarray,
    fps: float,
    alphas: Sequence[float] = ALPHAS,
    band: tuple[float, float] = BAND,
    gains: Sequence[float] = GAINS,
    threshold: float = PAIR_THRESHOLD,
) -> np.ndarray:
    """One accumulation image per α: (T, H, W) uint8 to (len(alphas), H, W) float32 in 0..255."""
    return np.stack([accumulate(clip, threshold) for clip in magnify(frames, fps, alphas, band, gains)])
