"""`mer_core.accumulation.image_at`, on tiles of bytes that stay in the cache."""

from functools import lru_cache

import numpy as np

from mer_core.lab.fast.vectors import PAIRS_AT_ONCE, TILE, distance, kernel, sum_gaps

_PAIRS_IN_MEMORY = 150**2


@kernel()
def _tiled(frames: np.ndarray) -> np.ndarray:
    """(T, pixels) to (tiles, T × TILE), padded with zeros. One tile of every frame fits in the cache."""
    count, length = -(-frames.shape[1] // TILE), len(frames) * TILE
    spare = np.zeros(count * length + 64, np.uint8)
    start = 64 - np.int64(spare.ctypes.data) % 64  # a vector across two cache lines loads at half speed
    tiles = spare[start : start + count * length].reshape(count, length)
    for number in range(count):
        for t in range(len(frames)):
            part, place = frames[t, number * TILE : (number + 1) * TILE], tiles[number, t * TILE :]
            for p in range(len(part)):
                place[p] = part[p]
    return tiles


@kernel()
def _pair_scores(tiles: np.ndarray, start: int, stop: int) -> np.ndarray:
    """(stop − start, stop): the Σ|difference| of each of these frames from each earlier one."""
    scores = np.zeros((stop - start, stop), np.int64)
    for tile in tiles:
        for i in range(start, stop):
            for j in range(i):
                scores[i - start, j] += distance(tile, i * TILE, j * TILE)  # type: ignore[call-arg]
    return scores


@kernel()
def _sum_differences(tiles: np.ndarray, later: np.ndarray, earlier: np.ndarray) -> np.ndarray:
    """Each pixel's Σ|difference| over these pairs of frames."""
    total, sums = np.zeros((len(tiles), TILE), np.int64), np.zeros(TILE, np.uint16)
    firsts, seconds = later * TILE, earlier * TILE
    for number, tile in enumerate(tiles):
        for start in range(0, len(later), PAIRS_AT_ONCE):
            stop = start + PAIRS_AT_ONCE
            sum_gaps(sums, tile, firsts[start:stop], seconds[start:stop])  # type: ignore[call-arg]
            for p in range(TILE):
                total[number, p] += sums[p]
    return total.ravel()


def accumulate(frames: np.ndarray, threshold: float) -> np.ndarray:
    """(T, H, W) uint8 to (H, W) float32, stretched over 0..255. A still clip gives zeros."""
    tiles = _tiled(np.ascontiguousarray(frames).reshape(len(frames), -1))
    step = max(1, _PAIRS_IN_MEMORY // len(frames))

    @lru_cache(maxsize=1)  # a long clip's pairs are scored twice, so that memory stays flat
    def scores(start: int) -> np.ndarray:
        return _pair_scores(tiles, start, min(start + step, len(frames)))

    starts, total = range(0, len(frames), step), np.zeros(frames[0].size, np.int64)
    cutoff = max(1, threshold * max(scores(start).max() for start in starts))  # equal frames add nothing
    for start in reversed(starts):
        later, earlier = np.nonzero(scores(start) >= cutoff)
        total += _sum_differences(tiles, start + later, earlier)[: total.size]
    total -= total.min()
    return (total * (255 / max(total.max(), 1))).astype(np.float32).reshape(frames.shape[1:])


@kernel()
def _add_motion(pixels: np.ndarray, motion: np.ndarray, gain: float) -> np.ndarray:
    magnified = np.empty_like(pixels)
    for i in range(pixels.size):
        value = np.rint(np.float32(pixels[i]) + np.float32(gain) * motion[i])
        magnified[i] = np.int32(min(max(value, np.float32(0)), np.float32(255)))
    return magnified


def image_at(frames: np.ndarray, motion: np.ndarray, alpha: float, threshold: float) -> np.ndarray:
    magnified = _add_motion(frames.ravel(), motion.ravel(), float(alpha) - 1)
    return accumulate(magnified.reshape(frames.shape), threshold)
