"""How a recording was filmed: what the user says of it, and when each frame was taken."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import repeat
from typing import Any, Self

import numpy as np
from pydantic import Field, field_validator, model_validator

from mer_core.data.clips import Box
from mer_core.data.entries import parse_box
from mer_core.data.footage import Footage
from mer_core.errors import UserError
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
