"""Dense optical flow of a face, without the motion of its head."""

from collections.abc import Iterator
from typing import Any, Literal

import cv2
import numpy as np

from mer_core.face.alignment import align, without_head

FLOW_SIZE = 128  # pixels across the frames of which flow is taken

# How the head's motion is taken out of flow: as a robust affine fit, or only as the median shift.
Head = Literal["affine", "shift"]


def flows_from_first(frames: np.ndarray) -> Iterator[np.ndarray]:
    """Yield each later frame's shift from the first of (T, H, W) uint8, as (H, W, 2) pixels."""
    dis: Any = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    dis.setFinestScale(0)
    return (dis.calc(frames[0], frame, None) for frame in frames[1:])


def around_apex(apex: int, length: int, head: Head) -> list[int]:
    """Return the positions of the onset and of a few frames around the apex, whose flow is averaged."""
    reach = max(1, int(0.08 * length)) if head == "affine" else 1
    return [0, *range(max(1, apex - reach), min(length, apex + reach + 1), max(1, reach // 2))]


def mean_flow(frames: np.ndarray, head: Head = "affine") -> np.ndarray:
    """Return the mean flow from the first of these square frames to the others, less the head's motion."""
    if head == "shift":
        flow = np.mean(list(flows_from_first(frames)), axis=0)
        return flow - np.median(flow, axis=(0, 1))
    # Flow is more exact between frames that already lie on each other.
    return without_head(np.mean(list(flows_from_first(align(frames))), axis=0))


def with_strain(flow: np.ndarray) -> np.ndarray:
    """Add a third channel to (H, W, 2) flow: how much the skin is stretched or sheared."""
    (u_y, u_x), (v_y, v_x) = np.gradient(flow[..., 0]), np.gradient(flow[..., 1])
    return np.dstack([flow, np.sqrt(u_x**2 + v_y**2 + (u_y + v_x) ** 2 / 2)])
