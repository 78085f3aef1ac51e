"""A user's video: how it was filmed, and how it becomes a clip by the steps that a dataset's clips take."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import repeat
from pathlib import Path
from typing import Any, Self

import cv2
import numpy as np
from pydantic import Field, field_validator, model_validator

from mer_core.clips import Box, Clip
from mer_core.errors import UserError
from mer_core.face.alignment import without_head
from mer_core.face.flow import flows_from_first
from mer_core.lab.data.entries import ListedClip, is_renumbered, parse_box, resolve
from mer_core.lab.data.footage import Footage, footage_of, open_footage
from mer_core.lab.data.inspection import NoCrop, as_inspected, inspect_clip
from mer_core.settings import Settings

_LONGEST_BRIDGE = 0.25  # seconds of missing frames; a longer gap is a pause, which could hide a movement


class Filming(Settings):
    """The options that all video functions share. Like all settings, they refuse NaN and infinity."""

    fps: float | None = Field(default=None, ge=0.01, le=1e6)
    cropped: bool = False
    box: Box | None = None

    @field_validator("box", mode="before")
    @classmethod
    def _from_text(cls, box: Any) -> Any:
        if not isinstance(box, str):
            return box
        return parse_box(box) or box  # a table's word for an empty cell is refused here

    @model_validator(mode="after")
    def _one_place_for_the_face(self) -> Self:
        if self.cropped and self.box:
            raise ValueError("give --cropped or --box, not both")
        return self


@dataclass(frozen=True, eq=False)
class Timing:
    """Filters in time need even steps, and cameras drop frames. So a frame is held until the next is due.

    Each array has a value for each frame.
    """

    fps: float  # steps a second, as filmed
    seconds: np.ndarray  # when a player shows the frame
    steps: np.ndarray  # for how many steps it is held; 1 unless frames are missing after it
    follows_pause: np.ndarray  # whether the gap before it is too long to bridge
    missing: int  # frames, in all gaps

    def evenly[Item](self, items: Iterable[Item]) -> Iterator[Item]:
        """Take an item for each frame, and yield one for each step."""
        for item, steps in zip(items, self.steps, strict=True):
            yield from repeat(item, steps)

    def is_filmed(self) -> np.ndarray:
        """Return for each step whether a new frame starts there."""
        return np.isin(np.arange(self.steps.sum()), self.steps.cumsum() - self.steps)


def timing_of(footage: Footage, fps: float | None) -> Timing:
    """A video's timestamps tell the time, and a folder's frame numbers do. `fps` is the rate as filmed."""
    if not (rate := fps or footage.fps):
        raise UserError("a folder of frames does not tell its frame rate: give --fps")
    numbers = np.asarray(footage.numbers)
    seconds = (numbers - numbers[0]) / rate if footage.times is None else footage.times[numbers - 1]
    if seconds[-1] == seconds[0]:  # one frame, or a clock that stands still
        seconds = seconds[0] + np.arange(len(seconds)) / (footage.fps or rate)

    gaps = np.diff(seconds)
    usual = np.quantile(gaps[gaps > 0], 0.5, method="lower") if gaps.size else 1
    # A video's clock may count whole milliseconds, and so show a fast camera's even gaps as 1 and 2 of them.
    is_usual = abs(gaps - usual) < (0 if footage.times is None else 0.0011)
    frames_due = np.where(is_usual, 1, np.rint(gaps / usual)).astype(int)
    missing = max(0, int(frames_due.sum()) - len(gaps))  # a frame that is only late is not missing
    is_pause = gaps - usual > _LONGEST_BRIDGE
    steps = np.where(is_pause, 1, frames_due.clip(min=1))

    if footage.times is None and gaps.size:
        rate = round(1 / usual, 6)
    elif not fps and ((steps > 1) | is_pause).any():
        rate = round(steps[~is_pause].sum() / gaps[~is_pause].sum(), 3)
    return Timing(float(rate), seconds, np.append(steps, 1), np.insert(is_pause, 0, False), missing)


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
        if not given.fps:
            raise UserError("give fps for frames in memory")
        footage = Footage.of(video)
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
    clip, _ = resolve(ListedClip(unread, footage, cells))
    try:
        return as_inspected(clip, inspect_clip(clip))
    except NoCrop as error:
        raise NoCrop(f"{error}; else give --box X,Y,WIDTH,HEIGHT") from None


def _is_list(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str)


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
    if missing := timing_of(footage_of(clip), clip.fps).missing:
        return f"It has gaps where {missing} frames are missing or black: check the video."
    return None
