"""Searching a long recording for brief facial movements, and classifying those found."""

import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import numpy as np

from mer_core.data.clips import SYNTHETIC, Clip
from mer_core.data.demo.manifest import is_generated
from mer_core.data.footage import Footage, open_footage
from mer_core.errors import UserError
from mer_core.evaluation.progress import progress_bar
from mer_core.evaluation.threads import serial_libraries
from mer_core.inference.model import Model, in_words, likeliest
from mer_core.inference.videos import open_clip
from mer_core.motion.pulses import THRESHOLD, Stretch, find_pulses
from mer_core.motion.tracking import Reading, SkinTracker

_SLOWEST, _FASTEST = 10, 2000  # frames a second
_DECODED_AHEAD = 8  # frames


@dataclass
class Interval:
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
        when = f"frames {self.onset}-{self.offset}  {self.onset_seconds:.2f}-{self.offset_seconds:.2f} s"
        answer = (
            in_words(self.probabilities) if self.probabilities else self.note and f"no class: {self.note}"
        )
        return f"{when}  {self.region}  score {self.score:g}  {answer or ''}".rstrip()


@dataclass
class Spotting:
    footage: Footage
    fps: float
    synthetic: bool
    frames: int = 0
    frames_with_face: int = 0
    intervals: list[Interval] = field(default_factory=list)
    timeline: list[Stretch] = field(default_factory=list)

    def __repr__(self) -> str:
        share = self.frames_with_face / max(self.frames, 1)
        seen = f"a face in {share:.0%} of {self.frames:,} frames at {self.fps:g} fps"
        return f"{len(self.intervals)} brief movements; {seen}" + SYNTHETIC * self.synthetic

    def seconds(self, number: int) -> float:
        return round((number - self.footage.numbers[0]) / self.fps, 3)

    def clips(self, intervals: list[Interval]) -> Iterator[Clip | UserError]:
        """Of intervals in order of time, from one more pass through the recording."""
        numbers = self.footage.numbers
        spans = [range(numbers.index(each.onset), numbers.index(each.offset) + 1) for each in intervals]
        frames = self.footage.only(at for span in spans for at in span).read(colour=True)
        for span in spans:
            try:
                yield open_clip(np.stack(list(islice(frames, len(span)))), self.fps)
            except UserError as error:
                yield error

    def classify(self, model: Model) -> None:
        for interval, clip in zip(self.intervals, self.clips(self.intervals), strict=True):
            try:
                if isinstance(clip, UserError):
                    raise clip
                interval.probabilities = model.probabilities(model.inputs(clip))
                interval.predicted = likeliest(interval.probabilities)
            except UserError as error:
                interval.note = re.split(r"[.:] ", str(error))[0]  # its remedy is meant for `mer predict`


def spot(
    video: str | Path,
    model: Model | None = None,
    fps: float | None = None,
    threshold: float = THRESHOLD,
    timeline: bool = False,
) -> Spotting:
    """Memory does not grow with the recording's length, unless its `timeline` of scores is kept."""
    found = _opened(Path(video).expanduser(), fps)
    numbers = found.footage.numbers
    with serial_libraries():
        for stretch in find_pulses(_readings(found), found.fps, threshold):
            found.timeline += [stretch] * timeline
            for pulse in stretch.pulses:
                onset, apex, offset = (numbers[at] for at in (pulse.onset, pulse.apex, pulse.offset))
                if not found.intervals or onset > found.intervals[-1].offset:  # two blocks may meet
                    times = found.seconds(onset), found.seconds(offset)
                    found.intervals.append(
                        Interval(onset, apex, offset, *times, round(pulse.score, 1), pulse.region)
                    )
    found.footage.check_whole(found.frames)
    if not found.frames_with_face:
        raise UserError(
            "no face was found: it must look at the camera, and fill a tenth of the picture's height"
        )
    if model:
        found.classify(model)
    return found


def _opened(path: Path, fps: float | None) -> Spotting:
    footage = open_footage(path)
    if len(footage) < 2:
        raise UserError("it has fewer than two frames")
    if (fps := footage.fps if fps is None else fps) is None:
        raise UserError("a folder of frames does not tell its frame rate: give --fps")
    if not _SLOWEST <= fps <= _FASTEST:
        raise UserError(f"spotting needs {_SLOWEST} to {_FASTEST} frames a second, not {fps:g}: check --fps")
    return Spotting(footage, fps, is_generated(path, footage.digest))


def _readings(found: Spotting) -> Iterator[Reading | None]:
    """The next few frames are decoded while these are tracked."""
    frames, tracker = found.footage.read(), SkinTracker(found.fps)
    with ThreadPoolExecutor(1) as decoder, progress_bar("Spotting", len(found.footage)) as bar:
        ahead = decoder.submit(list, islice(frames, _DECODED_AHEAD))
        while batch := ahead.result():
            ahead = decoder.submit(list, islice(frames, _DECODED_AHEAD))
            for reading in map(tracker, batch):
                found.frames += 1
                found.frames_with_face += reading is not None
                yield reading
            bar.update(len(batch))
