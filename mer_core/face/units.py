"""Action units (AUs), estimated from optical flow. No label or annotation is used."""

from functools import cache

import numpy as np

from mer_core.face.crop import CENTRE_BELOW_PUPILS, CROP_HEIGHT, CROP_WIDTH

# Each unit's pulls on an average face: the place, how far the pull reaches, and its way (outward, downward).
# Places are in pupil distances from between the pupils, on either half of the face.
FACS_REGIONS = {
    1: [((0.22, -0.2), 0.12, (0.0, -1.0))],  # inner brow raiser
    2: [((0.72, -0.26), 0.13, (0.0, -1.0))],  # outer brow raiser
    4: [((0.22, -0.2), 0.12, (-0.7, 0.7))],  # brow lowerer
    5: [((0.50, -0.08), 0.06, (0.0, -1.0))],  # upper lid raiser
    6: [((0.72, 0.45), 0.14, (0.0, -1.0))],  # cheek raiser
    7: [((0.50, 0.12), 0.07, (0.0, -1.0))],  # lid tightener
    9: [((0.27, 0.58), 0.11, (0.0, -1.0))],  # nose wrinkler
    10: [((0.22, 0.96), 0.10, (0.0, -1.0))],  # upper lip raiser
    12: [((0.42, 1.10), 0.12, (0.7, -0.7))],  # lip corner puller
    14: [((0.42, 1.10), 0.08, (1.0, 0.0))],  # dimpler
    15: [((0.42, 1.10), 0.10, (0.0, 1.0))],  # lip corner depressor
    16: [((0.12, 1.24), 0.09, (0.0, 1.0))],  # lower lip depressor
    17: [((0.15, 1.45), 0.13, (0.0, -1.0))],  # chin raiser
    20: [((0.52, 1.20), 0.13, (0.9, 0.4))],  # lip stretcher
    24: [((0.12, 1.00), 0.07, (0.0, 0.5)), ((0.12, 1.22), 0.07, (0.0, -0.5))],  # lip pressor
}
_TWELVE = (1, 2, 4, 6, 7, 9, 10, 12, 14, 15, 16, 17)
_EXTENT = np.array([2, 2 * CROP_HEIGHT / CROP_WIDTH])  # of the crop, in pupil distances


def unit_names(sides: bool) -> list[str]:
    """Return what each estimated strength stands for. R is the subject's right, on the picture's left."""
    if not sides:
        return [str(unit) for unit in _TWELVE]
    return [f"{side}{unit}" for unit in FACS_REGIONS for side in "RL"]


@cache
def _templates(size: int, sides: bool) -> np.ndarray:
    """Return each unit's pull on the skin, (units, size, size, 2), as weights that average the flow."""
    x, y = np.meshgrid(*np.outer(_EXTENT, (np.arange(size) + 0.5) / size - 0.5))
    halves = [x < 0, x > 0] if sides else [np.ones_like(x)]
    templates = []
    for unit in FACS_REGIONS if sides else _TWELVE:
        for half in halves:
            template = np.zeros((size, size, 2))
            for (at_x, at_y), reach, (outward, downward) in FACS_REGIONS[unit]:
                distance = np.hypot(abs(x) - at_x, y + CENTRE_BELOW_PUPILS - at_y)
                weight = half * np.exp(-0.5 * (distance / reach) ** 2)
                template += np.dstack([outward * np.sign(x) * weight, downward * weight]) / weight.sum()
            templates.append(template)
    return np.stack(templates)


def estimate_units(flow: np.ndarray, sides: bool = True) -> np.ndarray:
    """Return a signed strength for each of `unit_names`, from a square crop's flow, (size, size, 2)."""
    in_pupil_distances = flow * _EXTENT / len(flow)
    strengths = np.tensordot(_templates(len(flow), sides), in_pupil_distances, axes=3)
    # Which units move tells more than how far. The floor keeps a still face's noise small.
    return (strengths / (np.linalg.norm(strengths) + 0.001)).astype(np.float32)
