"""The mixer as one training step on the CPU, for images that need no gradient.

A blend is linear in a level and its two neighbours. So its batch-norm needs only their means and
covariances, and all five gradients follow from four sums.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mer_core.lab.fast.fused import track_statistics
from mer_core.lab.fast.vectors import kernel

# The kernels' `padded` is (N, levels + 2, pixels), with a level of zeros at each end.
_summing = kernel(fastmath={"reassoc", "contract"})


@_summing
def _moments(padded: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the means, (3,), and the mean products, (3, 3), of a level and its neighbours."""
    count, levels, pixels = padded.shape[0], padded.shape[1] - 2, padded.shape[2]
    sums, products = np.zeros(levels + 2), np.zeros((levels + 2, levels + 2))
    for n in range(count):
        for first in range(1, levels + 1):
            for second in range(first, min(first + 2, levels) + 1):
                total = product = 0.0
                for pixel in range(pixels):
                    value = np.float64(padded[n, first, pixel])
                    total += value
                    product += value * padded[n, second, pixel]
                products[first, second] = products[second, first] = products[first, second] + product
            sums[first] += total
    means, squares = np.zeros(3), np.zeros((3, 3))
    for level in range(levels):
        for i in range(3):
            means[i] += sums[level + i] / (count * levels * pixels)
            for j in range(3):
                squares[i, j] += products[level + i, level + j] / (count * levels * pixels)
    return means, squares


@_summing
def _mix(padded: np.ndarray, taps: tuple, shift: float, output: np.ndarray) -> None:
    for n, level in np.ndindex(output.shape[:2]):
        below, own, above = padded[n, level], padded[n, level + 1], padded[n, level + 2]
        for pixel in range(len(own)):
            blend = taps[0] * below[pixel] + taps[1] * own[pixel] + taps[2] * above[pixel] + shift
            output[n, level, pixel] = own[pixel] + max(blend, np.float32(0))


@_summing
def _gather(padded: np.ndarray, taps: tuple, shift: float, gradient: np.ndarray) -> np.ndarray:
    """Return Σg·x for each of the three levels and then Σg, where g is the normed blend's gradient."""
    sums = np.zeros(4)
    for n, level in np.ndindex(gradient.shape[:2]):
        below, own, above = padded[n, level], padded[n, level + 1], padded[n, level + 2]
        to_below = to_own = to_above = total = np.float32(0)
        for pixel in range(len(own)):
            blend = taps[0] * below[pixel] + taps[1] * own[pixel] + taps[2] * above[pixel] + shift
            g = gradient[n, level, pixel] * np.float32(blend > 0)
            to_below += g * below[pixel]
            to_own += g * own[pixel]
            to_above += g * above[pixel]
            total += g
        for at, part in enumerate((to_below, to_own, to_above, total)):
            sums[at] += part
    return sums


class _Mix(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, conv_weight: Tensor, weight: Tensor, bias: Tensor, norm: Any) -> Tensor:
        padded = F.pad(x.flatten(2), (0, 0, 1, 1)).contiguous().numpy()
        taps, (means, squares) = conv_weight.numpy().ravel(), _moments(padded)
        with_blend = (squares - np.outer(means, means)) @ taps  # each level's covariance with the blend
        mean, variance = taps @ means, max(taps @ with_blend, 0)
        track_statistics(norm, mean, variance, x.numel())

        precision = (variance + norm.eps) ** -0.5
        scale = weight.item() * precision
        ctx.blend = padded, tuple(np.float32(scale) * taps), np.float32(bias.item() - mean * scale)
        ctx.statistics = taps.copy(), means, with_blend, precision, scale
        output = torch.empty(x.shape)
        _mix(*ctx.blend, output.flatten(2).numpy())
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        taps, means, with_blend, precision, scale = ctx.statistics
        sums = _gather(*ctx.blend, gradient.contiguous().flatten(2).numpy())
        to_bias = sums[3]
        moments = sums[:3] - means * to_bias
        to_weight = taps @ moments * precision
        to_taps = scale * (moments - with_blend * precision * to_weight)
        gradients = torch.tensor([*to_taps, to_weight, to_bias], dtype=torch.float32)
        return None, gradients[:3].view(1, 1, 3, 1, 1), gradients[3:4], gradients[4:], None


def mix(x: Tensor, conv: nn.Conv3d, norm: nn.BatchNorm3d) -> Tensor:
    """`x + relu(norm(conv(x)))` in training mode, for a convolution along the levels of NCHW images."""
    assert x.dtype == torch.float32
    return _Mix.apply(x, conv.weight, norm.weight, norm.bias, norm)
