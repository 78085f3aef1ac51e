"""A user's video as a clip, through the very steps that a dataset's clips take."""

from pathlib import Path
from typing import Any

import numpy as np

from mer_core.data.clips import Clip
from mer_core.data.entries import Entry, resolve
from mer_core.data.footage import Footage
from mer_core.data.inspection import NoCrop, as_inspected, inspect_clip
from mer_core.errors import UserError


def open_clip(
    video: str | Path | np.ndarray,
    fps: float | None = None,
    cropped: bool = False,
    box: Any = None,
    onset: int | None = None,
    offset: int | None = None,
    units: Any = None,
) -> Clip:
    """Frames in memory are (T, H, W) grey or (T, H, W, 3) RGB."""
    cells = {"fps": fps and f"{fps:f}", "box": box, "onset": onset, "offset": offset, "units": units}
    clip, _ = resolve(
        Entry(
            Clip("video", "1", "", "", cropped=cropped),
            _in_memory(video, fps) if isinstance(video, np.ndarray) else Path(video).expanduser(),
            {name: str(cell) for name, cell in cells.items() if cell is not None},
        )
    )
    try:
        return as_inspected(clip, inspect_clip(clip))
    except NoCrop as error:
        raise NoCrop(f"{error}; else give --box X,Y,WIDTH,HEIGHT") from None


def _in_memory(frames: np.ndarray, fps: float | None) -> Footage:
    if frames.dtype != np.uint8 or frames.ndim < 3 or frames.shape[3:] not in ((), (3,)) or not fps:
        raise UserError(
            f"give fps, and uint8 frames as (T, H, W) or (T, H, W, 3), not {frames.dtype} {frames.shape}"
        )
    return Footage.of(np.ascontiguousarray(frames))
