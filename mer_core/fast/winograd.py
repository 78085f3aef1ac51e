"""A 3 × 3 convolution with a quarter of the multiplications, by Winograd's F(4×4, 3×3).

Each 6 × 6 tile of the input and each filter is transformed. There the convolution is 36 matrix products,
whose result transforms back into a 4 × 4 tile of the output (Lavin and Gray, 2016). Tensors here are NHWC.
"""

from itertools import product
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

_IMAGES_AT_ONCE = 2  # their tiles stay in the cache


def _along_both_axes(rows: list[list[int]]) -> Tensor:
    matrix = torch.tensor(rows, dtype=torch.float32, device="cpu")
    return torch.kron(matrix, matrix)


# fmt: off
_INPUT = _along_both_axes([
    [4, 0, -5, 0, 1, 0], [0, -4, -4, 1, 1, 0], [0, 4, -4, -1, 1, 0],
    [0, -2, -1, 2, 1, 0], [0, 2, -1, -2, 1, 0], [0, 4, 0, -5, 0, 1],
])
# fmt: on
_FILTER = _along_both_axes([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24**2
_OUTPUT = _along_both_axes(
    [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]
)


def is_quicker(x: Tensor) -> bool:
    """The transforms pay only with many channels, and not where the direct way has AVX-512."""
    _, channels, height, width = x.shape
    fits = channels >= 32 and min(height, width) >= 16 and height % 4 == width % 4 == 0
    return fits and torch.backends.cpu.get_cpu_capability() == "AVX2"


def _by_tile(images: Tensor) -> Tensor:
    """View (N, H, W, C) as (4, 4, N, H / 4, W / 4, C)."""
    return images.unflatten(2, (-1, 4)).unflatten(1, (-1, 4)).permute(2, 4, 0, 1, 3, 5)


class Convolution(torch.autograd.Function):
    """It pads by 1, and gives the bias no gradient."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.filters = (_FILTER @ weight.permute(2, 3, 1, 0).reshape(9, -1)).view(36, x.shape[3], -1)
        ctx.tiles, output = [], x.new_empty(*x.shape[:3], len(weight))
        padded = F.pad(x, (0, 0, 1, 1, 1, 1))
        for images, results in zip(padded.split(_IMAGES_AT_ONCE), output.split(_IMAGES_AT_ONCE), strict=True):
            tiles = images.unfold(1, 6, 4).unfold(2, 6, 4).permute(4, 5, 0, 1, 2, 3).reshape(36, -1)
            ctx.tiles.append(tiles := (_INPUT @ tiles).view(36, -1, x.shape[3]))
            places = _by_tile(results)
            torch.add((_OUTPUT @ (tiles @ ctx.filters).view(36, -1)).view(places.shape), bias, out=places)
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        (count, height, width, _), channels = gradient.shape, ctx.filters.shape[1]
        to_padded = gradient.new_zeros(count, height + 4, width + 4, channels)
        to_filters, turned = torch.zeros_like(ctx.filters), ctx.filters.mT.contiguous()
        parts = zip(ctx.tiles, gradient.split(_IMAGES_AT_ONCE), to_padded.split(_IMAGES_AT_ONCE), strict=True)
        for tiles, to_results, to_images in parts:
            to_products = (_OUTPUT.T @ _by_tile(to_results).reshape(16, -1)).view(36, tiles.shape[1], -1)
            to_filters.baddbmm_(tiles.mT, to_products)
            to_tiles = _INPUT.T @ (to_products @ turned).view(36, -1)
            to_tiles = to_tiles.view(6, 6, -1, height // 4, width // 4, channels)
            for top, left in product((0, 4), repeat=2):  # a tile overlaps its neighbours by two pixels
                share = to_tiles[top : top + 4, left : left + 4]
                places = _by_tile(to_images[:, top : top + height, left : left + width])
                places[: share.shape[0], : share.shape[1]].add_(share)
        to_weight = (_FILTER.T @ to_filters.view(36, -1)).view(3, 3, channels, -1).permute(3, 2, 0, 1)
        return to_padded[:, 1 : height + 1, 1 : width + 1], to_weight, None
