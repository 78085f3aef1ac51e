"""Speed paths. Each does what some plain code of the science defines, and is tested against it.

Importing this package makes accumulation images quick. Quick layers are put in by `run/tasks.py`.
"""

import numpy as np

import mer_core.accumulation
from mer_core.accumulation import accumulation_images

__all__ = ["accumulation_images"]


def _compiled_image_at(frames: np.ndarray, motion: np.ndarray, alpha: float, threshold: float) -> np.ndarray:
    from mer_core.lab.fast.accumulation import image_at

    return image_at(frames, motion, alpha, threshold)


mer_core.accumulation.quick_image_at = _compiled_image_at
