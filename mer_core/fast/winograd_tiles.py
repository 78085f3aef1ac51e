"""Winograd's transforms between NHWC images and their tiles, (36, tiles, C). A tile starts every 4 pixels."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from torch import Tensor

from mer_core.fast.compiling import kernel
from mer_core.fast.float_vectors import LANES, filled, lanes_for, load, store

# fmt: off
_MATRICES = {  # by a tile's side in the image: Lavin and Gray's Bᵀ for inputs, and their A for outputs
    6: [[4, 0, -5, 0, 1, 0], [0, -4, -4, 1, 1, 0], [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0], [0, 2, -1, -2, 1, 0], [0, 4, 0, -5, 0, 1]],
    4: [[1, 0, 0, 0], [1, 1, 1, 1], [1, -1, 1, -1], [1, 2, 4, 8], [1, -2, 4, -8], [0, 0, 0, 1]],
}
# fmt: on


def to_tiles(images: Tensor, side: int) -> Tensor:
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
