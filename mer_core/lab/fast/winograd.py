"""A 3 × 3 convolution with a quarter of the multiplications, by Winograd's F(4×4, 3×3).

Each 6 × 6 tile of the input and each filter is transformed. There the convolution is 36 matrix products,
whose result transforms back into a 4 × 4 tile of the output (Lavin and Gray, 2016). Images here are NHWC.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from mer_core.lab.fast.vectors import LANES, filled, kernel, lanes_for, load, store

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


class WinogradConvolution(torch.autograd.Function):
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


# fmt: off
_MATRICES = {  # by a tile's side in the image: Lavin and Gray's Bᵀ for inputs, and their A for outputs
    6: [[4, 0, -5, 0, 1, 0], [0, -4, -4, 1, 1, 0], [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0], [0, 2, -1, -2, 1, 0], [0, 4, 0, -5, 0, 1]],
    4: [[1, 0, 0, 0], [1, 1, 1, 1], [1, -1, 1, -1], [1, 2, 4, 8], [1, -2, 4, -8], [0, 0, 0, 1]],
}
# fmt: on


def to_tiles(images: Tensor, side: int) -> Tensor:
    """Transform NHWC images to (36, tiles, C). A tile starts every 4 pixels."""
    count, height, width, channels = images.shape
    tiles = images.new_empty(36, count * (height // 4) * (width // 4), channels)
    _transform(side, lanes_for(channels), back=False)(images.contiguous().numpy(), tiles.numpy())
    return tiles


def from_tiles(tiles: Tensor, images: Tensor, side: int) -> None:
    """The transpose of `to_tiles`. Tiles of side 6 overlap, and add to the images. Those of 4 fill them."""
    assert tiles.is_contiguous() and images.is_contiguous()
    _transform(side, lanes_for(images.shape[3]), back=True)(images.numpy(), tiles.numpy())


@cache
def _transform(side: int, lanes: int, back: bool) -> Callable:
    matrix = np.array(_MATRICES[side], np.float32)
    if back:
        matrix = matrix.T.copy()
    (outputs, inputs), overlaps = matrix.shape, back and side == 6

    @kernel(shape=(side, lanes, back))
    def transform(images: np.ndarray, tiles: np.ndarray) -> None:
        (count, height, width, channels), plane = images.shape, tiles[0].size
        source, target = (tiles.ravel(), images.ravel()) if back else (images.ravel(), tiles.ravel())
        half_done, tile = np.empty(36 * LANES, np.float32), 0

        def multiply(origin: np.ndarray, start: int, step: int, i: int) -> Any:
            """Return the matrix's row i times one row or column of a tile."""
            total = filled(-0.0)  # which, unlike 0, the compiler may drop from a sum
            for j in range(inputs):
                if matrix[i, j]:
                    total = total + matrix[i, j] * load(origin, start + j * step, lanes)
            return total

        for n in range(count):
            for top in range(0, height - side + 1, 4):
                for left in range(0, width - side + 1, 4):
                    for block in range(0, channels, lanes):
                        # Where the tile starts, and the steps down and across it.
                        corner = ((n * height + top) * width + left) * channels + block
                        in_image = corner, width * channels, channels
                        in_tiles = tile * channels + block, 6 * plane, plane
                        start, down, across = in_tiles if back else in_image
                        for column in range(inputs):
                            for row in range(outputs):
                                value = multiply(source, start + column * across, down, row)
                                store(half_done, (row * 6 + column) * LANES, lanes, value)
                        start, down, across = in_image if back else in_tiles
                        for row in range(outputs):
                            for column in range(outputs):
                                place = start + row * down + column * across
                                value = multiply(half_done, row * 6 * LANES, LANES, column)
                                if overlaps:
                                    value = value + load(target, place, lanes)
                                store(target, place, lanes, value)
                    tile += 1

    return transform
