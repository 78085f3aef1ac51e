"""Two hand-crafted descriptions of facial motion."""

import numpy as np

_RING = ((-1, -1), (-1, 0), (-1, 1), (0, 1), (1, 1), (1, 0), (1, -1), (0, -1))
_CODES = np.arange(256)
_TURNED = _CODES >> 1 | (_CODES & 1) << 7
_UNIFORM = np.bitwise_count(_CODES ^ _TURNED) <= 2  # at most two changes round the ring
_LBP_BINS = 59
_BIN_OF_CODE = np.where(_UNIFORM, _UNIFORM.cumsum() - 1, _LBP_BINS - 1)


def _block_numbers(shape: tuple[int, ...], blocks: int) -> np.ndarray:
    rows, columns = (np.arange(length) * blocks // length for length in shape)
    return rows[:, None] * blocks + columns


def lbp_top(frames: np.ndarray, blocks: int) -> np.ndarray:
    """(T, H, W) to (3 planes, blocks², 59): the shares of each uniform local binary pattern."""
    inside = (slice(1, -1),) * 3
    centre, histograms = frames[inside], []
    block = _block_numbers(centre.shape[1:], blocks)
    for plane in ((1, 2), (0, 2), (0, 1)):  # XY, XT, YT
        codes = sum((np.roll(frames, step, plane)[inside] >= centre) << bit for bit, step in enumerate(_RING))
        counts = np.bincount(
            (block * _LBP_BINS + _BIN_OF_CODE[codes]).ravel(), minlength=blocks**2 * _LBP_BINS
        )
        histograms.append(counts.reshape(-1, _LBP_BINS))
    return np.array(histograms) / np.sum(histograms, axis=2, keepdims=True)


def bi_woof(field: np.ndarray, blocks: int, directions: int) -> np.ndarray:
    """u, v and strain, (3, H, W), to (blocks², directions): flow weighted by magnitude, blocks by strain."""
    u, v, strain = field
    direction = np.rint(np.arctan2(v, u) / (2 * np.pi) * directions).astype(int) % directions
    block = _block_numbers(u.shape, blocks).ravel()
    histograms = np.bincount(
        block * directions + direction.ravel(), np.hypot(u, v).ravel(), blocks**2 * directions
    )
    return (
        histograms.reshape(-1, directions)
        * (np.bincount(block, strain.ravel()) / np.bincount(block))[:, None]
    )
