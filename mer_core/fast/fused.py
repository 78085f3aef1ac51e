"""Batch-norm, an activation and max-pooling as one training step on the CPU.

The plain layers cross the full-size activations about ten times a step; this crosses them twice.
GELU falls and then rises, so whatever the sign of the scale, a window's winner is its largest or its
smallest input. Only those two are normalised and activated.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir
from numba.extending import intrinsic
from torch import Tensor, nn
from torch.nn import functional as F

from mer_core.fast import winograd
from mer_core.fast.compiling import kernel

_kernel = kernel(error_model="numpy", fastmath={"contract"})


@_kernel
def _larger(a: Any, b: Any) -> Any:
    return a if a > b else b  # one instruction, unlike `max`


@_kernel
def _smaller(a: Any, b: Any) -> Any:
    return a if a < b else b


@intrinsic(prefer_literal=True)
def _pay(_: Any, channels: Any, paid: Any, row: Any, pixel: Any, owed: Any, best: Any, window: Any) -> Any:
    """In each channel where a pixel is its window's winner, move what the window is owed to the pixel.

    So of tied inputs only the first is paid, as in torch. LLVM would not vectorise so short a loop.
    """
    floats = ir.VectorType(ir.FloatType(), channels.literal_value)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def place(array: int, start: int) -> Any:
            data = context.make_array(signature.args[array])(context, builder, args[array]).data
            return builder.bitcast(builder.gep(data, [args[start]]), floats.as_pointer())

        value, due, winner = (builder.load(place(*at), align=4) for at in ((2, 3), (4, 6), (5, 6)))
        won = builder.fcmp_ordered("==", value, winner)
        builder.store(builder.select(won, due, floats(None)), place(1, 3), align=4)
        builder.store(builder.select(won, floats(None), due), place(4, 6), align=4)

    return numba.void(channels, paid, row, pixel, owed, best, window), build


@cache
def _kernels(channels: int, side: int, padding: int, relu: bool) -> tuple[Callable, Callable]:
    """Compiled for one shape of window, so that the loops over channels vectorise. Arrays are NHWC."""

    def compiled(function: Any) -> Callable:
        # numba's cache goes by name. Under one name, two workers could store each other's shapes.
        function.__qualname__ += f"_{channels}_{side}_{padding}_{relu}"
        return _kernel(function)

    @compiled
    def scan(x: np.ndarray, high: np.ndarray, low: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Fill in each window's extremes, and return the mean and variance per channel."""
        count, height, width, _ = x.shape
        rows, span, floor = x.reshape(count, height, -1), width * channels, np.float32(0 if relu else -np.inf)
        origin = np.maximum(rows[0, height // 2], floor)  # sums about a typical value lose less in float32
        totals, squares = np.zeros(span), np.zeros(span)
        # A row of windows' extremes down each column, with margins that never win.
        tops = np.full(span + 2 * padding * channels, -np.inf, x.dtype)
        bottoms = -tops
        top, bottom = tops[padding * channels :], bottoms[padding * channels :]
        row_high, row_low = np.empty((2, len(tops) - (side - 1) * channels), x.dtype)
        for n in range(count):
            total, square = np.zeros(span, x.dtype), np.zeros(span, x.dtype)
            for h in range(height):
                row = rows[n, h]
                for i in range(span):
                    offset = _larger(row[i], floor) - origin[i]
                    total[i] += offset
                    square[i] += offset * offset
                if h == 0 or (h + padding) % side == 0:
                    for i in range(span):
                        top[i] = bottom[i] = row[i]
                else:
                    for i in range(span):
                        top[i], bottom[i] = _larger(top[i], row[i]), _smaller(bottom[i], row[i])
                closes = h == height - 1 or (h + padding) % side == side - 1
                if closes and (h + padding) // side < high.shape[1]:
                    highs, lows = high[n, (h + padding) // side], low[n, (h + padding) // side]
                    for i in range(len(row_high)):  # most results are unused, but whole rows vectorise
                        largest, smallest = tops[i], bottoms[i]
                        for k in range(1, side):
                            largest = _larger(largest, tops[i + k * channels])
                            smallest = _smaller(smallest, bottoms[i + k * channels])
                        row_high[i], row_low[i] = _larger(largest, floor), _larger(smallest, floor)
                    for w in range(high.shape[2]):
                        for c in range(channels):
                            at = np.uint64(w * side * channels + c)  # unsigned needs no wrap-around check
                            highs[w, c], lows[w, c] = row_high[at], row_low[at]
            totals += total
            squares += square
        shift = totals / (count * height)
        means = (origin + shift).reshape(width, channels)
        mean = means.sum(0) / width
        within = (squares / (count * height) - shift**2).reshape(width, channels)
        return mean, (within + (means - mean) ** 2).sum(0) / width

    @compiled
    def spread(
        x: np.ndarray, winner: np.ndarray, direct: np.ndarray, slope: np.ndarray, base: np.ndarray
    ) -> np.ndarray:
        """Overwrite x with its gradient: slope·x + base everywhere, plus `direct` at each window's winner.

        Returns that gradient's sum per channel.
        """
        count, height, width, _ = x.shape
        zero, span = np.float32(0), width * channels
        rows, slopes, bases = x.reshape(count, height, span), np.empty(span, x.dtype), np.empty(span, x.dtype)
        for i in range(span):
            slopes[i], bases[i] = slope[i % channels], base[i % channels]
        paid, total = np.zeros(span, x.dtype), np.zeros(span, x.dtype)
        covered = min(width, winner.shape[2] * side - padding)  # columns that lie in a window
        for n in range(count):
            for h in range(height):
                row, down = rows[n, h], (h + padding) // side
                if down < winner.shape[1]:
                    best, owed = winner[n, down].ravel(), direct[n, down].ravel()
                    for w in range(covered):
                        window = (w + padding) // side * channels
                        _pay(channels, paid, row, w * channels, owed, best, window)  # type: ignore[call-arg]
                else:
                    paid[:] = 0
                for i in range(span):
                    gradient = slopes[i] * row[i] + bases[i] + paid[i]
                    row[i] = zero if relu and row[i] <= zero else gradient
                for i in range(span):
                    total[i] += row[i]
        return total.reshape(width, channels).sum(0)

    return scan, spread


class _NormPool(torch.autograd.Function):
    """ReLU comes before the norm, or else GELU after it. The backward pass overwrites x."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        conv_bias: Tensor,
        weight: Tensor,
        bias: Tensor,
        norm: Any,
        shape: tuple[int, int, bool],
    ) -> Tensor:  # NHWC
        (count, height, width, channels), (side, padding, relu) = x.shape, shape
        assert x.dtype == torch.float32
        scan, ctx.spread = _kernels(channels, side, padding, relu)
        pooled = ((length + 2 * padding) // side for length in (height, width))
        high, low = x.new_empty(2, count, *pooled, channels)
        moments = scan(x.detach().numpy(), high.numpy(), low.numpy())
        mean, variance = (torch.from_numpy(moment).to(x.dtype) for moment in moments)
        pixels = count * height * width
        norm.running_mean.lerp_(mean, norm.momentum)
        norm.running_var.lerp_(variance * pixels / (pixels - 1), norm.momentum)
        norm.num_batches_tracked += 1

        precision = (variance + norm.eps).rsqrt()
        scale = weight * precision
        shift = bias - mean * scale
        if relu:  # the norm alone keeps or reverses the order
            winner = high if scale.min() >= 0 else torch.where(scale >= 0, high, low)
            output = torch.addcmul(shift, winner, scale)
        else:
            from_high, from_low = (F.gelu(torch.addcmul(shift, extreme, scale)) for extreme in (high, low))
            winner, output = torch.where(from_high >= from_low, high, low), torch.maximum(from_high, from_low)
        ctx.relu = relu
        ctx.save_for_backward(x, winner, mean, precision, scale, shift)
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, winner, mean, precision, scale, shift = ctx.saved_tensors
        gradient = gradient.contiguous()
        if not ctx.relu:
            gradient = torch.ops.aten.gelu_backward(gradient, torch.addcmul(shift, winner, scale))
        to_bias = gradient.sum((0, 1, 2))
        to_weight = (winner - mean).mul_(gradient).sum((0, 1, 2)) * precision
        pixels = x[..., 0].numel()
        slope = -scale * precision * to_weight / pixels
        base = -scale * to_bias / pixels - slope * mean
        to_x = x.detach()
        total = ctx.spread(
            to_x.numpy(), winner.numpy(), (gradient * scale).numpy(), slope.numpy(), base.numpy()
        )
        torch.autograd.graph.increment_version(x)  # a second backward pass must fail, not misread it
        return to_x, torch.from_numpy(total), to_weight, to_bias, None, None


def _stage(x: Tensor, conv: nn.Conv2d, norm: nn.BatchNorm2d, side: int, padding: int, relu: bool) -> Tensor:
    assert conv.bias is not None
    # The convolution's own backward pass would cross the activations once more for its bias.
    x, bias = x.contiguous(memory_format=torch.channels_last), conv.bias.detach()
    if winograd.is_quicker(x):
        nhwc = winograd.Convolution.apply(x.permute(0, 2, 3, 1), conv.weight, bias)
    else:
        nhwc = F.conv2d(x, conv.weight, bias, padding=1).permute(0, 2, 3, 1).contiguous()
    return _NormPool.apply(nhwc, conv.bias, norm.weight, norm.bias, norm, (side, padding, relu)).permute(
        0, 3, 1, 2
    )


def conv_norm_gelu_pool(x: Tensor, conv: nn.Conv2d, norm: nn.BatchNorm2d) -> Tensor:
    """`max_pool2d(gelu(norm(conv(x))), 2)` in training mode, for a convolution with a padding of 1."""
    return _stage(x, conv, norm, side=2, padding=0, relu=False)


def conv_relu_norm_pool(x: Tensor, conv: nn.Conv2d, norm: nn.BatchNorm2d) -> Tensor:
    """Likewise `max_pool2d(norm(relu(conv(x))), 3, padding=1)`."""
    return _stage(x, conv, norm, side=3, padding=1, relu=True)
