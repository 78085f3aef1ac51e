"""A user's video as a clip, through the very steps that a dataset's clips take."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from mer_core.data.clips import Clip
from mer_core.data.entries import Entry, is_renumbered, resolve
from mer_core.data.footage import Footage, open_footage
from mer_core.data.inspection import NoCrop, as_inspected, inspect_clip
from mer_core.errors import UserError
from mer_core.face.alignment import without_head
from mer_core.face.flow import flows_from_first
from mer_core.video.filming import Filming, timing_of

_LONGEST = 2  # seconds; past this, a clip is hardly one micro-expression
_STILL = 0.004  # pupil distances; the flow of a still face under video compression is about as large


class _Cut(Filming):
    onset: int | None = None
    offset: int | None = None


def open_clip(
    video: str | Path | np.ndarray,
    fps: float | None = None,
    cropped: bool = False,
    box: Any = None,
    onset: int | None = None,
    offset: int | None = None,
    units: Any = None,
) -> Clip:
    """Return a video as a cropped clip. Frames in memory are (T, H, W) grey or (T, H, W, 3) RGB."""
    given = _Cut(fps=fps, cropped=cropped, box=box, onset=onset, offset=offset)
    if isinstance(video, np.ndarray):
        footage = _in_memory(video, given.fps)
    else:
        footage = open_footage(Path(video).expanduser())
    ends = {name: number for name, number in given if name in ("onset", "offset") and number is not None}
    cells = {name: str(number) for name, number in ends.items()}
    first, last = footage.numbers[0], footage.numbers[-1]
    for name, number in ends.items():
        if not first <= number <= last and not is_renumbered(cells, footage):
            raise UserError(f"the {name} {number} is not among its frames, which run from {first} to {last}")
    if units is not None:
        cells["units"] = ("+".join(map(str, units)) or "0") if _is_list(units) else str(units)
    unread = Clip("video", "1", "", "", fps=given.fps or 0, cropped=given.cropped, box=given.box)
    clip, _ = resolve(Entry(unread, footage, cells))
    try:
        return as_inspected(clip, inspect_clip(clip))
    except NoCrop as error:
        raise NoCrop(f"{error}; else give --box X,Y,WIDTH,HEIGHT") from None


def _is_list(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str)


def _in_memory(frames: np.ndarray, fps: float | None) -> Footage:
    if (
        frames.dtype != np.uint8
        or frames.ndim < 3
        or frames.shape[3:] not in ((), (3,))
        or not (fps and frames.size)
    ):
        raise UserError(
            f"give fps, and uint8 frames as (T, H, W) or (T, H, W, 3), not {frames.dtype} {frames.shape}"
        )
    return Footage.of(np.ascontiguousarray(frames))


def hint_for(clip: Clip) -> str | None:
    """Return why a model's answer on this clip may mean little, if there is a reason."""
    if clip.faceless:
        return f"The face was lost in {clip.faceless} of its frames, which were left out: check the video."
    size = 96
    frames = clip.frames(size, at=np.linspace(0, clip.length - 1, 7).astype(int))
    flows = (cv2.blur(without_head(flow), (9, 9)) for flow in flows_from_first(frames))
    if max(np.percentile(np.hypot(*flow.T), 99) for flow in flows) < _STILL * size / 2:
        return (
            "Hardly anything in this face moves, so the class may mean nothing: check --onset and --offset."
        )
    if (seconds := clip.length / clip.fps) > _LONGEST:
        return (
            f"It lasts {seconds:.1f} s, far longer than a micro-expression. If it is slow motion, give the "
            "rate at which it was filmed with --fps. Else cut it, or search it with `mer spot`."
        )
    if missing := timing_of(clip.require_footage(), clip.fps).missing:
        return f"It has gaps where {missing} frames are missing or black: check the video."
    return None
