"""Eulerian video magnification (EVM).

    magnified = frame + (α − 1) × motion

`motion` is the clip after two filters. One keeps the middle scales of a Laplacian pyramid, and the other
keeps a band of frequencies in time. Both are linear, so their order does not matter. We filter in time
first, because the pyramid then runs on a few DCT coefficients and not on every frame.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from mer_core.errors import UserError

ALPHAS = (1.0, 5.0, 9.0, 13.0, 17.0, 21.0, 25.0, 29.0)
BAND = (1.0, 15.0)  # Hz
GAINS = (0.0, 1.0, 1.0, 1.0, 0.0)  # of the Laplacian bands from the finest, then of the residual


def band_basis(length: int, fps: float, band: tuple[float, float] = BAND) -> np.ndarray:
    """Return the orthonormal DCT-II vectors inside the band, (K, length). `basis.T @ basis` is the filter."""
    hertz = np.arange(length) * fps / (2 * length)
    orders = np.flatnonzero((hertz >= band[0]) & (hertz <= band[1]))
    if not orders.size:
        raise UserError(
            f"{length} frames at {fps:g} fps hold no frequency between {band[0]:g} and {band[1]:g} Hz: "
            "check the frame rate, use a longer clip, or widen the band"
        )
    norms = np.sqrt(np.where(orders == 0, 1, 2) / length)[:, None]
    return (norms * np.cos(np.pi * np.outer(orders, np.arange(length) + 0.5) / length)).astype(np.float32)


def weigh_bands(image: np.ndarray, gains: Sequence[float]) -> np.ndarray:
    """Split an image into a Laplacian pyramid, scale each level by its gain, and collapse it again."""
    if len(gains) == 1:
        return gains[0] * image
    coarse = cv2.pyrDown(image)
    coarser_bands = weigh_bands(coarse, gains[1:]) - gains[0] * coarse
    return gains[0] * image + cv2.pyrUp(coarser_bands, dstsize=image.shape[1::-1])


def motion_signal(
    frames: np.ndarray, fps: float, band: tuple[float, float] = BAND, gains: Sequence[float] = GAINS
) -> np.ndarray:
    """Return the part of a clip that is amplified, as float32 of the clip's shape."""
    basis = band_basis(len(frames), fps, band)
    coefficients = basis @ frames.reshape(len(frames), -1).astype(np.float32)  # (K, pixels)
    weighed = [weigh_bands(image.reshape(frames.shape[1:]), gains).ravel() for image in coefficients]
    return (basis.T @ np.stack(weighed)).reshape(frames.shape)


def add_motion(frames: np.ndarray, motion: np.ndarray, alpha: float) -> np.ndarray:
    magnified = frames + np.float32(alpha - 1) * motion
    return magnified.round().clip(0, 255).astype(np.uint8)


def magnify(
    frames: np.ndarray,
    fps: float,
    alpha: float,
    band: tuple[float, float] = BAND,
    gains: Sequence[float] = GAINS,
) -> np.ndarray:
    """Make a clip's small movements larger.

    Parameters
    ----------
    frames : array of uint8
        Grey, (T, H, W), or in colour, (T, H, W, 3).
    fps : float
        Frames a second.
    alpha : float
        The magnification factor. 1 changes nothing.
    band : (float, float)
        The frequencies to amplify, in Hz.
    gains : sequence of float
        How much each level of the pyramid is amplified, from the finest.

    Returns
    -------
    array of the same shape and type
    """
    if frames.dtype != np.uint8 or frames.ndim < 3 or frames.shape[3:] not in ((), (3,)):
        raise UserError(f"frames must be uint8, (T, H, W) or (T, H, W, 3), not {frames.dtype} {frames.shape}")
    return add_motion(frames, motion_signal(frames, fps, band, gains), alpha)
