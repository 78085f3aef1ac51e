"""Batch-norm, an activation and max-pooling as one training step on the CPU.

The plain layers cross the full-size activations about ten times a step; this crosses them twice.
GELU falls and then rises, so whatever the sign of the scale, a window's winner is its largest or its
smallest input. Only those two are normalised and activated.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mer_core.fast import winograd
from mer_core.fast.pooling_passes import passes_for


def track_statistics(norm: Any, mean: Any, variance: Any, pixels: int) -> None:
    """Move a batch-norm's running statistics towards those of a batch."""
    unbiased = variance * (pixels / (pixels - 1))
    for running, latest in [(norm.running_mean.numpy(), mean), (norm.running_var.numpy(), unbiased)]:
        running += norm.momentum * (latest - running)
    norm.num_batches_tracked.numpy()[...] += 1


class _NormPool(torch.autograd.Function):
    """ReLU comes before the norm, or else GELU after it. The backward pass overwrites x.

    Values for each channel are worked out in numpy, whose calls cost a fraction of torch's.
    """

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        conv_bias: Tensor,
        weight: Tensor,
        bias: Tensor,
        norm: Any,
        shape: tuple[int, int, bool],
    ) -> Tensor:  # channels last
        (count, channels, height, width), (side, padding, relu) = x.shape, shape
        assert x.dtype == torch.float32
        ctx.passes, ctx.pixels = passes_for(channels, side, padding, relu), count * height * width
        pooled = count, channels, (height + 2 * padding) // side, (width + 2 * padding) // side
        output, winner = (
            torch.empty(pooled, dtype=x.dtype, memory_format=torch.channels_last) for _ in range(2)
        )
        mean, variance = ctx.passes.scan(_nhwc(x), _nhwc(output), _nhwc(winner))
        track_statistics(norm, mean, variance, ctx.pixels)

        precision = (variance + norm.eps) ** -0.5
        scale = weight.numpy() * precision
        shift = bias.numpy() - mean * scale
        ctx.passes.activate(_nhwc(output), _nhwc(winner), scale, shift)
        ctx.save_for_backward(x, winner)
        ctx.by_channel = mean, precision, scale, shift
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x, winner), (mean, precision, scale, shift) = ctx.saved_tensors, ctx.by_channel
        winners = _nhwc(winner)
        owed = np.empty_like(winners)
        to_bias, moment = ctx.passes.gather(
            np.ascontiguousarray(_nhwc(gradient)), winners, owed, mean, scale, shift
        )
        to_weight = moment * precision
        slope = -scale * precision * to_weight / ctx.pixels
        base = -scale * to_bias / ctx.pixels - slope * mean
        to_conv_bias = ctx.passes.spread(_nhwc(x), winners, owed, slope, base)
        torch.autograd.graph.increment_version(x)  # a second backward pass must fail, not misread it
        return x.detach(), *map(torch.from_numpy, (to_conv_bias, to_weight, to_bias)), None, None


def _nhwc(images: Tensor) -> np.ndarray:
    return images.numpy().transpose(0, 2, 3, 1)


def _stage(x: Tensor, conv: nn.Conv2d, norm: nn.BatchNorm2d, side: int, padding: int, relu: bool) -> Tensor:
    assert conv.bias is not None
    # The convolution's own backward pass would cross the activations once more for its bias.
    x, bias = x.contiguous(memory_format=torch.channels_last), conv.bias.detach()
    if winograd.is_quicker(x):
        x = winograd.Convolution.apply(x.permute(0, 2, 3, 1), conv.weight, bias).permute(0, 3, 1, 2)
    else:
        x = F.conv2d(x, conv.weight, bias, padding=1).contiguous(memory_format=torch.channels_last)
    return _NormPool.apply(x, conv.bias, norm.weight, norm.bias, norm, (side, padding, relu))


def conv_norm_gelu_pool(x: Tensor, conv: nn.Conv2d, norm: nn.BatchNorm2d) -> Tensor:
    """`max_pool2d(gelu(norm(conv(x))), 2)` in training mode, for a convolution with a padding of 1."""
    return _stage(x, conv, norm, side=2, padding=0, relu=False)


def conv_relu_norm_pool(x: Tensor, conv: nn.Conv2d, norm: nn.BatchNorm2d) -> Tensor:
    """Likewise `max_pool2d(norm(relu(conv(x))), 3, padding=1)`."""
    return _stage(x, conv, norm, side=3, padding=1, relu=True)
