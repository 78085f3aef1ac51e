"""Dense optical flow of a face without the motion of its head, and the apex that it shows."""

from collections.abc import Callable, Iterator
from typing import Any, Literal

import cv2
import numpy as np

from mer_core.errors import UserError
from mer_core.face.alignment import align, without_head

FLOW_SIZE = 128  # pixels across the frames of which flow is taken

# How the head's motion is taken out of flow: as a robust affine fit, or only as the median shift.
Head = Literal["affine", "shift"]
# From two grey uint8 frames to how far each pixel of the first has gone: (H, W, 2), right and down.
FlowFunction = Callable[[np.ndarray, np.ndarray], np.ndarray]


def flows_from_first(frames: np.ndarray) -> Iterator[np.ndarray]:
    """Yield each later frame's shift from the first of (T, H, W) uint8, as (H, W, 2) pixels."""
    dis: Any = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    dis.setFinestScale(0)
    return (dis.calc(frames[0], frame, None) for frame in frames[1:])


def around_apex(apex: int, length: int, head: Head) -> list[int]:
    """Return the positions of the onset and of a few frames around the apex, whose flow is averaged."""
    reach = max(1, int(0.08 * length)) if head == "affine" else 1
    return [0, *range(max(1, apex - reach), min(length, apex + reach + 1), max(1, reach // 2))]


def mean_flow(frames: np.ndarray, head: Head = "affine", function: FlowFunction | None = None) -> np.ndarray:
    """Return the mean flow from the first of these square frames to the others, less the head's motion."""
    if head == "affine":
        frames = align(frames)  # flow is more exact between frames that already lie on each other
    if function:
        flows = [np.array(function(frames[0].copy(), frame.copy()), np.float32) for frame in frames[1:]]
        if any(flow.shape != (*frames.shape[1:], 2) for flow in flows):
            raise UserError(f"flow_function must give (H, W, 2), not {flows[0].shape}")
        if not np.isfinite(flows).all():
            raise UserError("flow_function gave NaN or infinity")
    else:
        flows = list(flows_from_first(frames))
    flow = np.mean(flows, axis=0)
    return without_head(flow) if head == "affine" else flow - np.median(flow, axis=(0, 1))


def with_strain(flow: np.ndarray) -> np.ndarray:
    """Add a third channel to (H, W, 2) flow: how much the skin is stretched or sheared."""
    (u_y, u_x), (v_y, v_x) = np.gradient(flow[..., 0]), np.gradient(flow[..., 1])
    return np.dstack([flow, np.sqrt(u_x**2 + v_y**2 + (u_y + v_x) ** 2 / 2)])


APEX_SIZE = 96  # pixels across the frames that `estimate_apex` expects
_UNDER_WAY = 0.3
_CELLS = 24  # across the grid over which flow is averaged
_EYE_ROWS = (0.29, 0.39)  # of a face crop's height: a blink outruns any micro-expression


def movement_start(frames: np.ndarray) -> int:
    """Return the first of these aligned frames whose change from the very first is 30% of the largest."""
    first = frames[0].astype(np.float32)
    changes = np.array([abs(cv2.GaussianBlur(frame - first, (0, 0), 1)).mean() for frame in frames])
    return int(np.argmax(changes >= _UNDER_WAY * changes.max()))


def estimate_apex(frames: np.ndarray, head: Head = "affine") -> int:
    """Return the apex's position in square uint8 face crops, (T, size, size). It is never the first."""
    fine = flows_from_first(frames)
    flows = np.stack([cv2.resize(flow, (_CELLS, _CELLS), interpolation=cv2.INTER_AREA) for flow in fine])
    if head == "affine":
        flows = np.stack([without_head(flow) for flow in flows])
    else:
        flows -= np.median(flows, axis=(1, 2), keepdims=True)
    rows = (np.arange(_CELLS) + 0.5) / _CELLS
    flows[:, (rows > _EYE_ROWS[0]) & (rows < _EYE_ROWS[1])] = 0
    motion = flows[:, 2:-2, 2:-2].reshape(len(flows), -1)
    # One pattern swells and fades. Its strength is far less noisy than the flow's magnitude.
    strength = abs(motion @ np.linalg.svd(motion, full_matrices=False)[2][0])
    smooth = cv2.GaussianBlur(
        strength[None], (0, 0), max(0.5, len(frames) / 30), borderType=cv2.BORDER_REPLICATE
    )
    return 1 + int(smooth.argmax())
