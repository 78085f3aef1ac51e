"""Searching a long recording for facial movements, and classifying those that are found."""

import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field, fields
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pydantic import PositiveFloat

from mer_core.clips import Box, Clip
from mer_core.errors import UserError
from mer_core.face.detection import find_close_faces, search_size
from mer_core.lab.data.catalogue import SYNTHETIC
from mer_core.lab.data.footage import Footage, open_footage
from mer_core.lab.data.inspection import is_generated, require_inside
from mer_core.lab.run.execution import progress_bar, serial_libraries
from mer_core.lab.video.clips import Filming, Timing, open_clip, timing_of
from mer_core.lab.video.model import Model, in_words, likeliest
from mer_core.lab.video.pulses import THRESHOLD, find_pulses
from mer_core.lab.video.tracking import SkinTracker, TrackedFrame

_SLOWEST, _FASTEST = 10, 2000  # frames a second
_DECODED_AHEAD = 8  # frames
_LONGEST_BLINK = 0.7  # seconds; real ones take a third of that
_LEAST_CROP_SPAN = 0.25  # of a crop's width between the pupils; it is usually twice as much


class SpottingOptions(Filming):
    threshold: PositiveFloat = THRESHOLD


@dataclass
class Event:
    kind: str  # micro or macro
    onset: int  # frame numbers, inclusive: from the file names, or counted from 1 in a video
    apex: int
    offset: int
    onset_seconds: float
    offset_seconds: float
    score: float
    region: str
    predicted: str | None = None
    probabilities: dict[str, float] | None = None
    note: str | None = None  # why the model gave no class

    def __str__(self) -> str:
        text = f"{self.kind}  frames {self.onset}-{self.offset}"
        text += f"  {self.onset_seconds:.2f}-{self.offset_seconds:.2f} s  {self.region}  score {self.score:g}"
        if self.probabilities:
            return f"{text}  {in_words(self.probabilities)}"
        return f"{text}  no class: {self.note}" if self.note else text


@dataclass
class Spotting:
    footage: Footage
    timing: Timing = field(repr=False)
    threshold: float
    synthetic: bool
    crop: dict[str, Any]  # `cropped` and `box`, as the user gave them
    frames: int = 0
    frames_with_face: int = 0
    events: list[Event] = field(default_factory=list)
    hints: list[str] = field(default_factory=list)
    timeline: list[tuple[np.ndarray, np.ndarray]] = field(default_factory=list)  # seconds, and their scores

    @property
    def fps(self) -> float:
        return self.timing.fps

    @property
    def intervals(self) -> list[Event]:
        """The brief events."""
        return [event for event in self.events if event.kind == "micro"]

    @property
    def macro(self) -> list[Event]:
        return [event for event in self.events if event.kind == "macro"]

    def __repr__(self) -> str:
        seen = f"a face in {self.frames_with_face / max(self.frames, 1):.0%} of {self.frames:,} frames"
        text = (
            f"{len(self.intervals)} brief and {len(self.macro)} longer movements; {seen} at {self.fps:g} fps"
        )
        return text + SYNTHETIC if self.synthetic else text

    def seconds(self, numbers: Any) -> np.ndarray:
        """Return when a player shows these frames. Without timestamps, the frame rate tells."""
        return self.timing.seconds[np.searchsorted(self.footage.numbers, numbers)]

    def table(self) -> pd.DataFrame:
        """Return a row for each event, with a column for each class's probability."""
        columns = [each.name for each in fields(Event) if each.name != "probabilities"]
        table = pd.DataFrame(map(asdict, self.events), columns=columns)
        return table.join(pd.DataFrame([event.probabilities or {} for event in self.events]).add_prefix("p_"))

    def clip_of(self, event: Event) -> Clip:
        """Return an event's frames as a cropped clip."""
        if isinstance(clip := next(self._clips([event])), UserError):
            raise clip
        return clip

    def _clips(self, events: Sequence[Event]) -> Iterator[Clip | UserError]:
        """The events must be in order of time, because they take one more pass through the recording."""
        numbers = self.footage.numbers
        spans = [range(numbers.index(each.onset), numbers.index(each.offset) + 1) for each in events]
        frames = self.footage.only([at for span in spans for at in span]).read(colour=True)
        for span in spans:
            try:
                yield open_clip(np.stack(list(islice(frames, len(span)))), self.fps, **self.crop)
            except UserError as error:
                yield error

    def classify(self, model: Model) -> None:
        """Give each event the model's probabilities."""
        for event, clip in zip(self.events, self._clips(self.events), strict=True):
            try:
                if isinstance(clip, UserError):
                    raise clip
                event.probabilities = model.predict(clip)
                event.predicted = likeliest(event.probabilities)
            except UserError as error:
                event.note = re.split(r"[.:] ", str(error))[0]  # its remedy is meant for `mer predict`


def spot(
    video: str | Path,
    model: Model | None = None,
    fps: float | None = None,
    threshold: float = THRESHOLD,
    timeline: bool = False,
    cropped: bool = False,
    box: Any = None,
) -> Spotting:
    """Find facial movements in a long recording. Nothing is trained.

    Parameters
    ----------
    video : path
        A video, or a folder of frames.
    model : Model
        It classifies each event.
    fps : float
        The rate at which it was filmed, if the file does not tell it or is slow motion.
    threshold : float
        The lowest score that counts.
    timeline : bool
        Whether to keep every frame's score.
    cropped : bool
        Whether the frames show the face alone.
    box : (x, y, width, height)
        Where the face is, in place of finding it.

    Returns
    -------
    Spotting
        It has `events`, the brief ones as `intervals`, the longer ones as `macro`, `hints` and `table()`.
    """
    given = SpottingOptions(fps=fps, threshold=threshold, cropped=cropped, box=box)
    footage = open_footage(path := Path(video).expanduser())
    if len(footage) < 2:
        raise UserError("it has fewer than two frames")
    timing = timing_of(footage, given.fps)
    if not _SLOWEST <= timing.fps <= _FASTEST:
        raise UserError(
            f"spotting needs {_SLOWEST} to {_FASTEST} frames a second, not {timing.fps:g}: "
            "check --fps, and whether frames are missing"
        )
    crop = {"cropped": given.cropped, "box": given.box}
    found = Spotting(footage, timing, given.threshold, is_generated(path, footage.digest), crop)
    tracker, blink_seconds = SkinTracker(timing.fps, _face_box(footage, given)), []
    frame_at = np.repeat(np.arange(len(footage)), timing.steps)  # the position in the footage at each step
    with serial_libraries():
        for stretch in find_pulses(timing.evenly(_readings(found, tracker)), timing.fps, given.threshold):
            blink_seconds += stretch.blink_seconds
            if timeline:
                positions = frame_at[stretch.start : stretch.start + len(stretch.scores)]
                found.timeline.append((timing.seconds[positions], stretch.scores))
            for pulse in stretch.pulses:
                positions = frame_at[[pulse.onset, pulse.apex, pulse.offset]]
                onset, apex, offset = (footage.numbers[at] for at in positions)
                if not found.events or onset > found.events[-1].offset:  # two blocks may meet
                    start, _, end = timing.seconds[positions].round(3).tolist()
                    kind = "micro" if pulse.is_brief else "macro"
                    found.events.append(
                        Event(kind, onset, apex, offset, start, end, round(pulse.score, 1), pulse.region)
                    )
    if not found.frames_with_face and (given.cropped or given.box):
        raise UserError("no face could be followed there: the picture is blank, or its frames are all unlike")
    if not found.frames_with_face:
        raise UserError(
            "no face was found: it must look at the camera, and fill a tenth of the picture's height. "
            "If the frames are already cropped give --cropped; else give --box X,Y,WIDTH,HEIGHT"
        )
    found.hints = _hints(found, tracker, blink_seconds)
    if model:
        found.classify(model)
    return found


def _face_box(footage: Footage, given: Filming) -> Box | None:
    if not given.cropped and given.box is None:
        return None
    frame = next(footage.read())
    rows, columns = frame.shape
    if given.cropped:
        small, _ = search_size(frame)
        spans = [abs(right - left) for (left, right), has_eyes in find_close_faces(small) if has_eyes]
        if spans and max(spans) < _LEAST_CROP_SPAN * small.shape[1]:
            raise UserError(
                "it shows far more than a face, so it is not cropped: turn --cropped off, or give --box"
            )
    return require_inside(given.box or (0, 0, columns, rows), rows, columns)


def _hints(found: Spotting, tracker: SkinTracker, blink_seconds: list[float]) -> list[str]:
    hints = []
    if tracker.regions_cut_off:
        hints.append(
            f"Some skin lies at or past the picture's edge ({', '.join(sorted(tracker.regions_cut_off))}). "
            "Movements there are not looked for."
        )
    if found.timing.missing:
        hints.append(f"It has gaps where {found.timing.missing:,} frames are missing, with what they showed.")
    if tracker.faces_seen > 1 and tracker.first_pupils is not None:
        eyes = tracker.first_pupils.mean()
        hints.append(
            f"It shows {tracker.faces_seen} faces. The largest was followed, whose eyes start at "
            f"x = {eyes.real:.0f}, y = {eyes.imag:.0f}. For another, give --box X,Y,WIDTH,HEIGHT."
        )
    has_slow_blinks = len(blink_seconds) > 1 and np.percentile(blink_seconds, 25) > _LONGEST_BLINK
    if has_slow_blinks or (found.macro and not found.intervals):
        hints.append(
            f"Everything in this face moves slowly. If it is slow motion that was saved at "
            f"{found.fps:g} fps, give the rate at which it was filmed with --fps."
        )
    elif not found.events:
        hints.append(
            "No movement stood out from this face's usual motion, so constant speech hides itself and all "
            "that is smaller. A movement needs about a third of a pixel on a face 200 pixels wide. If this "
            "is slow motion, give the rate at which it was filmed with --fps."
        )
    return hints


def _readings(found: Spotting, tracker: SkinTracker) -> Iterator[TrackedFrame | None]:
    """The next few frames are decoded while these are tracked."""
    frames = found.footage.read()
    with ThreadPoolExecutor(1) as decoder, progress_bar("Spotting", len(found.footage)) as bar:
        ahead = decoder.submit(list, islice(frames, _DECODED_AHEAD))
        while batch := ahead.result():
            ahead = decoder.submit(list, islice(frames, _DECODED_AHEAD))
            for frame in batch:
                if found.timing.follows_pause[found.frames]:
                    tracker.lose_face()
                reading = tracker(frame)
                found.frames += 1
                found.frames_with_face += reading is not None
                yield reading
            bar.update(len(batch))
