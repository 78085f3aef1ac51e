"""Batch-norm, an activation and max-pooling as one training step on the CPU.

The plain layers cross the full-size activations about ten times a step; this crosses them twice.
GELU falls and then rises, so whatever the sign of the scale, a window's winner is its largest or its
smallest input. Only those two are normalised and activated.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mer_core.lab.fast.vectors import filled, kernel, lanes_for, load, store, where
from mer_core.lab.fast.winograd import WinogradConvolution, is_quicker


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
        to_winners = np.empty_like(winners)
        to_bias, moment = ctx.passes.gather(
            np.ascontiguousarray(_nhwc(gradient)), winners, to_winners, mean, scale, shift
        )
        to_weight = moment * precision
        slope = -scale * precision * to_weight / ctx.pixels
        base = -scale * to_bias / ctx.pixels - slope * mean
        to_conv_bias = ctx.passes.spread(_nhwc(x), winners, to_winners, slope, base)
        torch.autograd.graph.increment_version(x)  # a second backward pass must fail, not misread it
        return x.detach(), *map(torch.from_numpy, (to_conv_bias, to_weight, to_bias)), None, None


def _nhwc(images: Tensor) -> np.ndarray:
    return images.numpy().transpose(0, 2, 3, 1)


def _stage(x: Tensor, conv: nn.Conv2d, norm: nn.BatchNorm2d, side: int, padding: int, relu: bool) -> Tensor:
    assert conv.bias is not None
    # The convolution's own backward pass would cross the activations once more for its bias.
    x, bias = x.contiguous(memory_format=torch.channels_last), conv.bias.detach()
    if is_quicker(x):
        x = WinogradConvolution.apply(x.permute(0, 2, 3, 1), conv.weight, bias).permute(0, 3, 1, 2)
    else:
        x = F.conv2d(x, conv.weight, bias, padding=1).contiguous(memory_format=torch.channels_last)
    return _NormPool.apply(x, conv.bias, norm.weight, norm.bias, norm, (side, padding, relu))


def conv_norm_gelu_pool(x: Tensor, conv: nn.Conv2d, norm: nn.BatchNorm2d) -> Tensor:
    """`max_pool2d(gelu(norm(conv(x))), 2)` in training mode, for a convolution with a padding of 1."""
    return _stage(x, conv, norm, side=2, padding=0, relu=False)


def conv_relu_norm_pool(x: Tensor, conv: nn.Conv2d, norm: nn.BatchNorm2d) -> Tensor:
    """Likewise `max_pool2d(norm(relu(conv(x))), 3, padding=1)`."""
    return _stage(x, conv, norm, side=3, padding=1, relu=True)


@kernel(forceinline=True)
def _gelu(x: Any) -> tuple[Any, Any]:
    """Return GELU and its slope, to float32's precision (Abramowitz and Stegun, 7.1.26)."""
    size = where(x > 0, x, 0 - x)
    # exp(−x²/2) − 1, from the series for its 16th root. Without the 1, squaring loses no digits.
    z = size * size * (-1 / 32)
    bell = z * (1 + z * (1 / 2 + z * (1 / 6 + z * (1 / 24 + z * (1 / 120 + z * (1 / 720))))))
    for _ in range(4):
        bell = bell * (bell + 2)
    bell = where(size > 6, 0, bell + 1)
    t = 1 / (1 + 0.231641888 * size)
    series = 0.127414796 + t * (-0.142248368 + t * (0.710706871 + t * (-0.726576014 + t * 0.530702715)))
    tail = bell * t * series
    share = where(x > 0, 1 - tail, tail)  # of a normal distribution, below x
    return x * share, share + x * bell * (1 / math.sqrt(2 * math.pi))


class Passes(NamedTuple):
    scan: Callable
    activate: Callable
    gather: Callable
    spread: Callable


@cache
def passes_for(channels: int, side: int, padding: int, relu: bool) -> Passes:
    """Compiled for one shape of window. Arrays are NHWC, or hold a value for each channel."""
    compiled = kernel(shape=(channels, side, padding, relu), error_model="numpy")
    lanes = lanes_for(channels)

    @compiled
    def scan(x: np.ndarray, high: np.ndarray, low: np.ndarray) -> np.ndarray:
        """Fill in each window's extremes, and return the mean and the variance."""
        (count, height, width, _), (_, downs, acrosses, _) = x.shape, high.shape
        origins = x[0, height // 2, width // 2].copy()  # sums about a typical value lose less in float32
        if relu:
            origins = np.maximum(origins, np.float32(0))
        sums, row_sums = np.zeros((2, channels)), np.empty((2, channels), x.dtype)
        for n in range(count):
            for down in range((height + padding + side - 1) // side):
                for block in range(0, channels, lanes):
                    origin, total, square = load(origins, block, lanes), filled(0), filled(0)
                    for across in range((width + padding + side - 1) // side):
                        largest, smallest = filled(-np.inf), filled(np.inf)
                        for place in range(side * side):
                            h = down * side + place // side - padding
                            w = across * side + place % side - padding
                            if 0 <= h < height and 0 <= w < width:
                                value = load(x, ((n * height + h) * width + w) * channels + block, lanes)
                                if relu:
                                    value = where(value > 0, value, 0)
                                total = total + (value - origin)
                                square = square + (value - origin) * (value - origin)
                                largest = where(value > largest, value, largest)
                                smallest = where(smallest > value, value, smallest)
                        if down < downs and across < acrosses:
                            window = ((n * downs + down) * acrosses + across) * channels + block
                            store(high, window, lanes, largest)
                            store(low, window, lanes, smallest)
                    store(row_sums, block, lanes, total)
                    store(row_sums, channels + block, lanes, square)
                for channel in range(channels):
                    sums[0, channel] += row_sums[0, channel]
                    sums[1, channel] += row_sums[1, channel]
        for channel in range(channels):
            offset = sums[0, channel] / (count * height * width)
            row_sums[0, channel] = origins[channel] + offset
            row_sums[1, channel] = sums[1, channel] / (count * height * width) - offset**2
        return row_sums

    @compiled
    def activate(high: np.ndarray, low: np.ndarray, scales: np.ndarray, shifts: np.ndarray) -> None:
        """Overwrite `high` with each window's output, and `low` with the input that won."""
        for window in range(0, high.size, channels):
            for block in range(0, channels, lanes):
                scale, shift = load(scales, block, lanes), load(shifts, block, lanes)
                largest, smallest = load(high, window + block, lanes), load(low, window + block, lanes)
                from_largest, from_smallest = largest * scale + shift, smallest * scale + shift
                if not relu:
                    from_largest, from_smallest = _gelu(from_largest)[0], _gelu(from_smallest)[0]
                upset = from_smallest > from_largest
                store(high, window + block, lanes, where(upset, from_smallest, from_largest))
                store(low, window + block, lanes, where(upset, smallest, largest))

    @compiled
    def gather(
        gradient: np.ndarray,
        winner: np.ndarray,
        to_winners: np.ndarray,
        means: np.ndarray,
        scales: np.ndarray,
        shifts: np.ndarray,
    ) -> np.ndarray:
        """Fill in the winners' gradients. Return Σg and Σg·(x − mean) for the normed values' gradient g."""
        sums = np.zeros((2, channels), gradient.dtype)
        row = gradient.shape[2] * channels
        for start in range(0, gradient.size, row):
            for block in range(0, channels, lanes):
                scale, shift = load(scales, block, lanes), load(shifts, block, lanes)
                mean, total, moment = load(means, block, lanes), filled(0), filled(0)
                for window in range(start + block, start + row, channels):
                    to_normed, value = load(gradient, window, lanes), load(winner, window, lanes)
                    if not relu:
                        to_normed = to_normed * _gelu(value * scale + shift)[1]
                    total, moment = total + to_normed, moment + to_normed * (value - mean)
                    store(to_winners, window, lanes, to_normed * scale)
                store(sums, block, lanes, load(sums, block, lanes) + total)
                store(sums, channels + block, lanes, load(sums, channels + block, lanes) + moment)
        return sums

    @compiled
    def spread(
        x: np.ndarray, winner: np.ndarray, to_winners: np.ndarray, slopes: np.ndarray, bases: np.ndarray
    ) -> np.ndarray:
        """Overwrite x with its gradient: slope·x + base everywhere, plus the pooled gradient at a winner.

        Of tied inputs only the first gets it, as in torch. Returns the gradient's sum.
        """
        (count, height, width, _), (_, downs, acrosses, _) = x.shape, winner.shape
        sums = np.zeros(channels, x.dtype)
        for n in range(count):
            for down in range((height + padding + side - 1) // side):
                for block in range(0, channels, lanes):
                    slope, base, total = load(slopes, block, lanes), load(bases, block, lanes), filled(0)
                    for across in range((width + padding + side - 1) // side):
                        best, to_winner = filled(0), filled(0)
                        if down < downs and across < acrosses:
                            window = ((n * downs + down) * acrosses + across) * channels + block
                            best, to_winner = load(winner, window, lanes), load(to_winners, window, lanes)
                        for place in range(side * side):
                            h = down * side + place // side - padding
                            w = across * side + place % side - padding
                            if 0 <= h < height and 0 <= w < width:
                                pixel = ((n * height + h) * width + w) * channels + block
                                value = load(x, pixel, lanes)
                                gradient = slope * value + base + where(value == best, to_winner, 0)
                                to_winner = where(value == best, 0, to_winner)
                                if relu:
                                    gradient = where(value > 0, gradient, 0)
                                store(x, pixel, lanes, gradient)
                                total = total + gradient
                    store(sums, block, lanes, load(sums, block, lanes) + total)
        return sums

    return Passes(scan, activate, gather, spread)
