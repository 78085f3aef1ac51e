"""Filming a drawn face: a brief, slight movement under head drift, blinks and sensor noise."""

import numpy as np

from mer_core.data.demo.face import Face

_STRENGTH = 0.012  # pupil distances at the apex, on median: about a pixel at CASME II's resolution
_DRIFT = 0.003  # pupil distances over a clip
_BLINK_CHANCE, _BLINK_STRENGTH = 0.2, 0.03
_NOISE = 1.5  # grey levels


def film(
    face: Face,
    units: tuple[int, ...],
    length: int,
    apex: int,
    size: tuple[int, int],
    rng: np.random.Generator,
    view: float = 2.0,
) -> np.ndarray:
    """(length, height, width, 3) uint8 BGR, `view` pupil distances wide and framed like a CASME II crop."""
    width, height = size
    x, y = np.meshgrid(np.arange(width) - width / 2, np.arange(height) - height / 2)
    x, y = x * view / width + rng.normal(0, 0.02), y * view / width + rng.normal(0.42, 0.02)
    time = np.arange(length)
    rise = np.interp(time, [0, apex, length - 1], [0, 1, rng.uniform(0, 0.4)])
    expression = face.movement(units, x, y) * _STRENGTH * rng.lognormal(0, 0.4)
    lids = face.movement((45,), x, y) * _BLINK_STRENGTH * (rng.random() < _BLINK_CHANCE)
    closed = np.exp(-(((time - rng.uniform(0, length)) / (0.1 * length)) ** 2))
    drift = np.outer(time / length, rng.normal(0, _DRIFT, 2))
    frames = np.float32(_NOISE) * rng.standard_normal((length, height, width, 1), np.float32).repeat(
        3, axis=3
    )
    for t, eased in enumerate(rise**2 * (3 - 2 * rise)):
        moved = expression * eased + lids * closed[t] + drift[t, :, None, None]
        frames[t] += face.sample(x - moved[0], y - moved[1])
    return frames.round().clip(0, 255).astype(np.uint8)
