"""Accumulation images, which fold a clip's time into one picture and need no apex."""

from collections.abc import Sequence
from itertools import combinations

import cv2
import numpy as np

from mer_core.errors import UserError
from mer_core.face.alignment import without_head
from mer_core.magnification import ALPHAS, BAND, GAINS, add_motion, motion_signal

PAIR_THRESHOLD = 0.5  # of the largest score


def accumulate(frames: np.ndarray, threshold: float = PAIR_THRESHOLD) -> np.ndarray:
    """Return the paper's accumulation image, stretched over 0..255.

    Parameters
    ----------
    frames : array of shape (T, H, W), uint8
    threshold : float
        A pair of frames counts if it differs by at least this share of the largest difference.
    """
    pairs = list(combinations(frames, 2))
    scores = np.array([cv2.norm(first, second, cv2.NORM_L1) for first, second in pairs])
    total = np.zeros(frames.shape[1:], np.int64)
    for (first, second), score in zip(pairs, scores, strict=True):
        if score >= threshold * scores.max():
            total += cv2.absdiff(first, second)
    total -= total.min()
    return (total * (255 / max(int(total.max()), 1))).astype(np.float32)


def image_at(frames: np.ndarray, motion: np.ndarray, alpha: float, threshold: float) -> np.ndarray:
    return accumulate(add_motion(frames, motion, alpha), threshold)


quick_image_at = image_at  # the lab puts a compiled twin here, which gives the same bits many times sooner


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
    motion = motion_signal(frames, fps, band, gains)
    return np.stack([quick_image_at(frames, motion, alpha, threshold) for alpha in alphas])


def directed_images(frames: np.ndarray, size: int, windows: Sequence[float] = (2, 4)) -> np.ndarray:
    """Return accumulations that keep the direction of the movement. They are ours, not the paper's.

    An absolute difference is about |gradient · movement|. It shows a person's edges more than their
    movement, and a raised brow looks like a lowered one. Here the differences keep their sign, and are
    divided by the gradient. `frames` is an aligned square clip. The result is (4 × windows, size, size)
    in 0..1: left, right, up and down for each window, whose widths are in the frames' pixels.
    """
    start, peak = _start_and_peak(frames.astype(np.float32), PAIR_THRESHOLD)
    return np.concatenate([_by_direction(_lucas_kanade(start, peak, window), size) for window in windows])


def movement_and_edges(frames: np.ndarray, size: int) -> np.ndarray:
    """Return where the skin goes, and how the face then looks: (8, size, size) in 0..1. They are ours too.

    The first four images are left, right, up and down, as in `directed_images`. Here the movement is found
    from coarse to fine, so it may be large, and under even light. The other four are the face's edges at
    the peak, which show bared teeth and folds: the two diagonals, then upright and level ones.
    """
    pixels = np.stack([100 * frame / (_blur(frame, 10) + 10) for frame in frames.astype(np.float32)])
    start, peak = _start_and_peak(pixels, PAIR_THRESHOLD)
    rows, columns = np.indices(start.shape, np.float32)
    places = np.dstack([columns, rows])  # each pixel's x and y
    movement = np.zeros_like(places)
    for blur in (2, 1, 0):
        undone = cv2.remap(peak, places + movement, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)  # type: ignore[call-overload]
        movement += _lucas_kanade(_blur(start, blur), _blur(undone, blur), window=max(2, 2 * blur))
    _, very_peak = _start_and_peak(pixels, 0.85)  # fewer frames, so that their mean stays sharp
    return np.concatenate([_by_direction(movement, size), _edges(very_peak, size)])


def _blur(image: np.ndarray, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(image, (0, 0), sigma) if sigma else image


def _start_and_peak(pixels: np.ndarray, threshold: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean of the first frames, and of those that differ from it by this share of the most."""
    start = pixels[: max(1, min(3, len(pixels) // 8))].mean(axis=0)
    scores = np.array([np.abs(_blur(frame - start, 1)).mean() for frame in pixels])
    return start, pixels[scores >= threshold * scores.max()].mean(axis=0)


def _by_direction(movement: np.ndarray, size: int) -> np.ndarray:
    """Turn (H, W, 2) into left, right, up and down without the head's motion, (4, size, size)."""
    movement = cv2.resize(without_head(movement), (size, size), interpolation=cv2.INTER_AREA)
    # Where the skin moves tells more than how far.
    right, down = np.moveaxis(movement, 2, 0) / (np.percentile(np.hypot(*movement.T), 99) + 1e-4)
    return np.sqrt(np.stack([-right, right, -down, down]).clip(0, 1), dtype=np.float32)


def _edges(image: np.ndarray, size: int) -> np.ndarray:
    """Return the strength of the slope in four directions, beside that of its surroundings."""
    slope_y, slope_x = np.gradient(_blur(image, 0.7))
    slopes = [(slope_x + slope_y) / 2**0.5, (slope_x - slope_y) / 2**0.5, slope_x, slope_y]
    edges = np.stack([_blur(abs(slope), 2) for slope in slopes])
    edges /= 2 * (_blur(edges.mean(axis=0), 6) + 0.3 * edges.mean()) + 1e-6
    small = [cv2.resize(each, (size, size), interpolation=cv2.INTER_AREA) for each in edges]
    return np.stack(small).clip(0, 1)


def _lucas_kanade(before: np.ndarray, after: np.ndarray, window: float) -> np.ndarray:
    """Return the movement, (H, W, 2), that best explains the difference around each pixel."""
    slope_y, slope_x = np.gradient((before + after) / 2)
    change = before - after
    products = [slope_x**2, slope_x * slope_y, slope_y**2, slope_x * change, slope_y * change]
    xx, xy, yy, pull_x, pull_y = (cv2.GaussianBlur(product, (0, 0), window) for product in products)
    damping = 0.05 * np.median(xx + yy) + 1e-3  # smooth skin does not show which way it moved
    xx, yy = xx + damping, yy + damping
    return np.dstack([yy * pull_x - xy * pull_y, xx * pull_y - xy * pull_x]) / (xx * yy - xy**2)[..., None]
