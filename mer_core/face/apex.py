"""The frame at which a face starts to move, and the one at which it has moved farthest."""

import cv2
import numpy as np

from mer_core.face.alignment import without_head
from mer_core.face.flow import Head, flows_from_first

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
