"""Eulerian motion magnification.

Every step is linear, so the frames are filtered once for all α, and the pyramid runs on the few DCT
coefficients inside the band rather than on every frame.
"""

from collections.abc import Iterator, Sequence

import cv2
import numba
import numpy as np

from mer_core.errors import UserError

ALPHAS = (1.0, 5.0, 9.0, 13.0, 17.0, 21.0, 25.0, 29.0)
BAND = (1.0, 15.0)  # Hz
GAINS = (0.0, 1.0, 1.0, 1.0, 0.0)  # Laplacian bands from the finest, then the residual


def band_basis(length: int, fps: float, band: tuple[float, float] = BAND) -> np.ndarray:
    """The orthonormal DCT-II vectors inside the band, (K, length). `basis.T @ basis` is the filter."""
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
    """Split an image into a Laplacian pyramid, scale each level by its gain, and collapse it."""
    if len(gains) == 1:
        return gains[0] * image
    coarse = cv2.pyrDown(image)
    coarser_bands = weigh_bands(coarse, gains[1:]) - gains[0] * coarse
    return gains[0] * image + cv2.pyrUp(coarser_bands, dstsize=image.shape[::-1])


@numba.njit(cache=True, nogil=True)
def _add_motion(pixels: np.ndarray, motion: np.ndarray, gain: float) -> np.ndarray:
    magnified = np.empty_like(pixels)
    for i in range(pixels.size):
        value = np.rint(np.float32(pixels[i]) + np.float32(gain) * motion[i])
        magnified[i] = np.int32(min(max(value, np.float32(0)), np.float32(255)))
    return magnified


def magnify(
    frames: np.ndarray,
    fps: float,
    alphas: Sequence[float] = ALPHAS,
    band: tuple[float, float] = BAND,
    gains: Sequence[float] = GAINS,
) -> Iterator[np.ndarray]:
    """Yield the clip, (T, H, W) uint8, magnified by each α in turn. α = 1 changes nothing."""
    if frames.ndim != 3 or frames.dtype != np.uint8:
        raise UserError(f"frames must be grey uint8 of shape (T, H, W), not {frames.dtype} {frames.shape}")
    basis = band_basis(len(frames), fps, band)
    coefficients = basis @ frames.reshape(len(frames), -1).astype(np.float32)  # (K, H·W)
    weighed = np.stack(
        [weigh_bands(image.reshape(frames.shape[1:]), gains).ravel() for image in coefficients]
    )
    motion = (basis.T @ weighed).ravel()
    for alpha in alphas:
        yield _add_motion(frames.ravel(), motion, float(alpha) - 1).reshape(frames.shape)
