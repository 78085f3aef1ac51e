"""Dense optical flow, and the action units that it suggests."""

from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np

from mer_core.motion.crop import CENTRE_BELOW_PUPILS, CROP_HEIGHT, CROP_WIDTH

UNIT_FLOW_SIZE = 128  # pixels across the frames that `estimate_units` expects

# Action unit: where it acts on an average face, how far it reaches, and its pull (outward, downward).
# Places are in pupil distances from between the pupils, on either half of the face.
FACS_REGIONS = {
    1: ((0.22, -0.2), 0.12, (0.0, -1.0)),  # inner brow raiser
    2: ((0.72, -0.26), 0.13, (0.0, -1.0)),  # outer brow raiser
    4: ((0.22, -0.2), 0.12, (-0.7, 0.7)),  # brow lowerer
    6: ((0.72, 0.45), 0.14, (0.0, -1.0)),  # cheek raiser
    7: ((0.50, 0.12), 0.07, (0.0, -1.0)),  # lid tightener
    9: ((0.27, 0.58), 0.11, (0.0, -1.0)),  # nose wrinkler
    10: ((0.22, 0.96), 0.10, (0.0, -1.0)),  # upper lip raiser
    12: ((0.42, 1.10), 0.12, (0.7, -0.7)),  # lip corner puller
    14: ((0.42, 1.10), 0.08, (1.0, 0.0)),  # dimpler
    15: ((0.42, 1.10), 0.10, (0.0, 1.0)),  # lip corner depressor
    16: ((0.12, 1.24), 0.09, (0.0, 1.0)),  # lower lip depressor
    17: ((0.15, 1.45), 0.13, (0.0, -1.0)),  # chin raiser
}


def flows_from_first(frames: np.ndarray) -> Iterator[np.ndarray]:
    """For each later frame of (T, H, W) uint8, its (H, W, 2) shift in pixels from the first."""
    dis: Any = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    dis.setFinestScale(0)
    return (dis.calc(frames[0], frame, None) for frame in frames[1:])


def apex_flow(frames: np.ndarray, apex: int) -> np.ndarray:
    """(H, W, 2) from the onset to the frames around the apex, less the head's drift."""
    around_apex = frames[max(1, apex - 1) : apex + 2]
    flow = np.mean(list(flows_from_first(np.concatenate([frames[:1], around_apex]))), axis=0)
    return flow - np.median(flow, axis=(0, 1))


def with_strain(flow: np.ndarray) -> np.ndarray:
    """(H, W, 2) to (H, W, 3), adding how much the skin is stretched or sheared."""
    (u_y, u_x), (v_y, v_x) = np.gradient(flow[..., 0]), np.gradient(flow[..., 1])
    return np.dstack([flow, np.sqrt(u_x**2 + v_y**2 + (u_y + v_x) ** 2 / 2)])


def estimate_units(frames: np.ndarray, apex: int) -> np.ndarray:
    """One signed strength per entry of FACS_REGIONS, from square face crops; about unit length in all."""
    flow = apex_flow(frames, apex)
    extent = np.array([2, 2 * CROP_HEIGHT / CROP_WIDTH])  # of the crop, in pupil distances
    flow *= extent / len(flow)
    x, y = np.meshgrid(*np.outer(extent, (np.arange(len(flow)) + 0.5) / len(flow) - 0.5))
    strengths = []
    for (at_x, at_y), reach, (outward, downward) in FACS_REGIONS.values():
        weight = np.exp(-((abs(x) - at_x) ** 2 + (y + CENTRE_BELOW_PUPILS - at_y) ** 2) / (2 * reach**2))
        strengths.append(
            np.average(outward * np.sign(x) * flow[..., 0] + downward * flow[..., 1], weights=weight)
        )
    # Which units move tells more than how far. The floor keeps a still face's noise small.
    return (np.array(strengths) / (np.linalg.norm(strengths) + 0.001)).astype(np.float32)
