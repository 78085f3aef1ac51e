"""Batch-norm, GELU and 2×2 max-pooling as one training step on the CPU.

The plain layers cross the full-size activations about ten times a step; this crosses them twice.
GELU falls and then rises, so whatever the sign of the scale, a window's winner is its largest or its
smallest input. Only those two are normalised and activated.
"""

from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

_kernel = numba.njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract"})


@_kernel
def _scan(x: np.ndarray, high: np.ndarray, low: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fill in each window's extremes, and return the mean and variance per channel. Arrays are NHWC."""
    count, height, width, channels = x.shape
    rows, span = x.reshape(count, height, -1), width * channels
    origin = rows[0, height // 2].copy()  # sums about a typical value lose less in float32
    totals, squares = np.zeros(span), np.zeros(span)
    top, bottom = np.empty(span, x.dtype), np.empty(span, x.dtype)
    for n in range(count):
        total, square = np.zeros(span, x.dtype), np.zeros(span, x.dtype)
        for h in range(height):
            row = rows[n, h]
            for i in range(span):
                offset = row[i] - origin[i]
                total[i] += offset
                square[i] += offset * offset
            if h % 2:
                above, beside, row_beside = rows[n, h - 1], rows[n, h - 1, channels:], row[channels:]
                for i in range(span - channels):  # every other result is unused, but whole rows vectorise
                    top[i] = max(max(above[i], beside[i]), max(row[i], row_beside[i]))
                    bottom[i] = min(min(above[i], beside[i]), min(row[i], row_beside[i]))
                for w in range(width // 2):
                    for c in range(channels):
                        at = np.uint64(2 * w * channels + c)  # unsigned, to spare the wrap-around check
                        high[n, h // 2, w, c], low[n, h // 2, w, c] = top[at], bottom[at]
        totals += total
        squares += square
    shift = totals / (count * height)
    means = (origin + shift).reshape(width, channels)
    mean = means.sum(0) / width
    within = (squares / (count * height) - shift**2).reshape(width, channels)
    return mean, (within + (means - mean) ** 2).sum(0) / width


@_kernel
def _spread(
    x: np.ndarray, winner: np.ndarray, direct: np.ndarray, slope: np.ndarray, base: np.ndarray
) -> None:
    """Overwrite x with its gradient: slope·x + base everywhere, plus `direct` at each window's winner."""
    count, height, width, channels = x.shape
    for n in range(count):
        for h in range(height):
            for w in range(width):
                pixel = x[n, h, w]
                if h // 2 < height // 2 and w // 2 < width // 2:
                    best, owed = winner[n, h // 2, w // 2], direct[n, h // 2, w // 2]
                    for c in range(channels):
                        paid = owed[c] if pixel[c] == best[c] else np.float32(0)
                        owed[c] -= paid  # of tied inputs only the first is paid, as in torch
                        pixel[c] = slope[c] * pixel[c] + base[c] + paid
                else:
                    for c in range(channels):
                        pixel[c] = slope[c] * pixel[c] + base[c]


class _NormGeluPool(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, norm: Any) -> Tensor:  # NHWC
        count, height, width, channels = x.shape
        high, low = x.new_empty(2, count, height // 2, width // 2, channels)
        moments = _scan(x.detach().numpy(), high.numpy(), low.numpy())
        mean, variance = (torch.from_numpy(moment).to(x.dtype) for moment in moments)
        pixels = count * height * width
        norm.running_mean.lerp_(mean, norm.momentum)
        norm.running_var.lerp_(variance * pixels / (pixels - 1), norm.momentum)
        norm.num_batches_tracked += 1

        precision = (variance + norm.eps).rsqrt()
        scale = weight * precision
        shift = bias - mean * scale
        from_high, from_low = (F.gelu(torch.addcmul(shift, extreme, scale)) for extreme in (high, low))
        ctx.save_for_backward(x, torch.where(from_high >= from_low, high, low), mean, precision, scale, shift)
        return torch.maximum(from_high, from_low)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        x, winner, mean, precision, scale, shift = ctx.saved_tensors
        gradient = torch.ops.aten.gelu_backward(gradient.contiguous(), torch.addcmul(shift, winner, scale))
        to_bias = gradient.sum((0, 1, 2))
        to_weight = (winner - mean).mul_(gradient).sum((0, 1, 2)) * precision
        pixels = x[..., 0].numel()
        slope = -scale * precision * to_weight / pixels
        base = -scale * to_bias / pixels - slope * mean
        to_x = x.detach()
        _spread(to_x.numpy(), winner.numpy(), gradient.mul_(scale).numpy(), slope.numpy(), base.numpy())
        torch.autograd.graph.increment_version(x)  # a second backward pass must fail, not misread it
        return to_x, to_weight, to_bias, None


def norm_gelu_pool(x: Tensor, norm: nn.BatchNorm2d) -> Tensor:
    """`max_pool2d(gelu(norm(x)), 2)` in training mode. The backward pass overwrites x."""
    pooled = _NormGeluPool.apply(x.permute(0, 2, 3, 1).contiguous(), norm.weight, norm.bias, norm)
    return pooled.permute(0, 3, 1, 2)
