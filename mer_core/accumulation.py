"""Accumulation images, which fold a clip's time into one picture and need no apex."""

from collections.abc import Sequence
from itertools import combinations

import cv2
import numpy as np

from mer_core import deferred
from mer_core.errors import UserError
from mer_core.face.alignment import without_head
from mer_core.magnification import ALPHAS, BAND, GAINS, motion_signal

PAIR_THRESHOLD = 0.5  # of the largest score


def accumulate(frames: np.ndarray, threshold: float = PAIR_THRESHOLD) -> np.ndarray:
    """Return the paper's accumulation image, stretched over 0..255.

    This is the definition. `fast/accumulation.py` gives the same image many times sooner.

    Parameters
    ----------
    frames : array of shape (T, H, W), uint8
    threshold : float
        A pair of frames counts if it differs by at least this share of the largest difference.
    """
    pairs = list(combinations(frames, 2))
    scores = np.array([cv2.norm(first, second, cv2.NORM_L1) for first, second in pairs])
    total = np.zeros(frames.shape[1:], np.float32)
    for (first, second), score in zip(pairs, scores, strict=True):
        if score >= threshold * scores.max():
            total += cv2.absdiff(first, second)
    return 255 * (total - total.min()) / max(np.ptp(total), 1)


def accumulation_images(
    frames: np.ndarray,
    fps: float,
    alphas: Sequence[float] = ALPHAS,
    band: tuple[float, float] = BAND,
    gains: Sequence[float] = GAINS,
    threshold: float = PAIR_THRESHOLD,
) -> np.ndarray:
    """Return `accumulate(magnify(frames, fps, alpha))` for each α.

    Parameters
    ----------
    frames : array of shape (T, H, W), uint8
    fps : float
    alphas : sequence of float
        The magnification factors.
    band, gains
        As in `magnify`.
    threshold : float
        As in `accumulate`.

    Returns
    -------
    array of shape (len(alphas), H, W), float32 in 0..255. A clip without motion gives zeros.
    """
    if frames.ndim != 3 or frames.dtype != np.uint8:
        raise UserError(f"frames must be grey uint8 of shape (T, H, W), not {frames.dtype} {frames.shape}")
    fast, motion = deferred.fast_accumulation, motion_signal(frames, fps, band, gains)
    return np.stack([fast.accumulate(fast.add_motion(frames, motion, alpha), threshold) for alpha in alphas])


def directed_images(frames: np.ndarray, size: int, windows: Sequence[float] = (2, 4)) -> np.ndarray:
    """Return accumulations that keep the direction of the movement. They are ours, not the paper's.

    An absolute difference is about |gradient · movement|. It shows a person's edges more than their
    movement, and a raised brow looks like a lowered one. Here the differences keep their sign, and are
    divided by the gradient. `frames` is an aligned square clip. The result is (4 × windows, size, size)
    in 0..1: left, right, up and down for each window, whose widths are in the frames' pixels.
    """
    pixels = frames.astype(np.float32)
    start = pixels[: max(1, min(3, len(pixels) // 8))].mean(axis=0)
    scores = np.array([np.abs(cv2.GaussianBlur(frame - start, (0, 0), 1)).mean() for frame in pixels])
    peak = pixels[scores >= PAIR_THRESHOLD * scores.max()].mean(axis=0)
    images = []
    for window in windows:
        movement = without_head(_lucas_kanade(start, peak, window))
        movement = cv2.resize(movement, (size, size), interpolation=cv2.INTER_AREA)
        # Where the skin moves tells more than how far.
        right, down = np.moveaxis(movement, 2, 0) / (np.percentile(np.hypot(*movement.T), 99) + 1e-4)
        images += [-right, right, -down, down]
    return np.sqrt(np.stack(images).clip(0, 1), dtype=np.float32)


def _lucas_kanade(before: np.ndarray, after: np.ndarray, window: float) -> np.ndarray:
    """Return the movement, (H, W, 2), that best explains the difference around each pixel."""
    slope_y, slope_x = np.gradient((before + after) / 2)
    change = before - after
    products = [slope_x**2, slope_x * slope_y, slope_y**2, slope_x * change, slope_y * change]
    xx, xy, yy, pull_x, pull_y = (cv2.GaussianBlur(product, (0, 0), window) for product in products)
    damping = 0.05 * np.median(xx + yy) + 1e-3  # smooth skin does not show which way it moved
    xx, yy = xx + damping, yy + damping
    return np.dstack([yy * pull_x - xy * pull_y, xx * pull_y - xy * pull_x]) / (xx * yy - xy**2)[..., None]
