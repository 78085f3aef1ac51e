"""A 3 × 3 convolution with a quarter of the multiplications, by Winograd's F(4×4, 3×3).

Each 6 × 6 tile of the input and each filter is transformed. There the convolution is 36 matrix products,
whose result transforms back into a 4 × 4 tile of the output (Lavin and Gray, 2016). Images here are NHWC.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from mer_core.fast.winograd_tiles import from_tiles, to_tiles

_PIXELS_AT_ONCE = 2048  # their tiles stay in the cache
_ALONG_ONE_AXIS = torch.tensor(
    [[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]], device="cpu"
)
_FILTER = torch.kron(_ALONG_ONE_AXIS, _ALONG_ONE_AXIS) / 24**2
_EVERYWHERE = 7  # the product that adds alike to all of a tile's output


def is_quicker(x: Tensor) -> bool:
    """The transforms do not pay with few channels or pixels, nor where the direct way has AVX-512."""
    _, channels, height, width = x.shape
    fits = channels >= 12 and min(height, width) >= 8 and height % 4 == width % 4 == 0
    return fits and torch.backends.cpu.get_cpu_capability() == "AVX2"


class Convolution(torch.autograd.Function):
    """It pads by 1, and gives the bias no gradient."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        count, height, width, channels = x.shape
        ctx.at_once = max(1, _PIXELS_AT_ONCE // (height * width))
        ctx.filters = (_FILTER @ weight.permute(2, 3, 1, 0).reshape(9, -1)).view(36, channels, -1)
        ctx.tiles, output = [], x.new_empty(count, height, width, len(weight))
        for images, results in zip(x.split(ctx.at_once), output.split(ctx.at_once), strict=True):
            ctx.tiles.append(to_tiles(F.pad(images, (0, 0, 1, 1, 1, 1)), side=6))
            products = ctx.tiles[-1] @ ctx.filters
            products[_EVERYWHERE] += bias
            from_tiles(products, results, side=4)
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        (count, height, width, _), channels = gradient.shape, ctx.filters.shape[1]
        to_padded = gradient.new_zeros(count, height + 2, width + 2, channels)
        to_filters = torch.zeros_like(ctx.filters)
        parts = zip(ctx.tiles, gradient.split(ctx.at_once), to_padded.split(ctx.at_once), strict=True)
        for tiles, to_results, to_images in parts:
            to_products = to_tiles(to_results, side=4)
            to_filters.baddbmm_(tiles.mT, to_products)
            from_tiles(to_products @ ctx.filters.mT, to_images, side=6)
        to_weight = (_FILTER.T @ to_filters.view(36, -1)).view(3, 3, channels, -1).permute(3, 2, 0, 1)
        return to_padded[:, 1:-1, 1:-1], to_weight, None
