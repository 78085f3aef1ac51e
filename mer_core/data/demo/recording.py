"""A long take of a drawn face: a few brief movements at known times, among sway, blinks and noise."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from mer_core.data.demo.face import Face, draw_face
from mer_core.data.demo.manifest import write_manifest
from mer_core.data.footage import open_footage

_UNITS = [(12,), (1, 2), (4,), (6, 12), (15, 17), (9,), (2,), (14,)]
_STRENGTH = 0.01  # pupil distances at the apex, on median
_BLINKS_A_SECOND, _BLINK_STRENGTH = 0.25, 0.05
_SWAY = 0.02  # pupil distances, and radians
_NOISE = 2  # grey levels
_VIEW = 4.8  # pupil distances from the top of a frame to its bottom


@dataclass(frozen=True)
class Movement:
    onset: int  # frames, counted from 1
    offset: int
    units: tuple[int, ...]
    strength: float

    def level(self, number: int) -> float:
        phase = np.interp(
            number, [self.onset, 0.55 * self.onset + 0.45 * self.offset, self.offset], [0, 1, 0]
        )
        return self.strength * np.sin(np.pi / 2 * phase) ** 2


def scatter_movements(count: int, seconds: float, fps: float, rng: np.random.Generator) -> list[Movement]:
    """One in each equal share of the time, lasting a fifth to a half of a second."""
    onsets = (np.arange(count) + rng.uniform(0.2, 0.7, count)) * seconds / max(count, 1)
    return [
        Movement(
            round(onset * fps),
            round((onset + rng.uniform(0.2, 0.5)) * fps),
            _UNITS[at % len(_UNITS)],
            _STRENGTH * rng.lognormal(0, 0.25),
        )
        for at, onset in enumerate(onsets)
    ]


def film_recording(
    face: Face,
    movements: Sequence[Movement],
    seconds: float,
    fps: float,
    size: tuple[int, int],
    rng: np.random.Generator,
) -> Iterator[np.ndarray]:
    """(height, width, 3) uint8 BGR frames."""
    width, height = size
    x, y = np.meshgrid(*(np.arange(side, dtype=np.float32) - side / 2 for side in size))
    x, y = x * _VIEW / height, y * _VIEW / height + 0.3
    blinks = [
        Movement(onset, onset + round(rng.uniform(0.15, 0.35) * fps), (45,), _BLINK_STRENGTH)
        for onset in rng.integers(round(seconds * fps), size=round(_BLINKS_A_SECOND * seconds)).tolist()
    ]
    fields = {units: face.movement(units, x, y) for units in {each.units for each in [*movements, *blinks]}}
    hertz, phases = rng.uniform(0.03, 0.3, (3, 3)), rng.uniform(0, 2 * np.pi, (3, 3))
    noise = rng.normal(0, _NOISE, (height + 64, width + 64, 3)).astype(np.float32)
    for number in range(1, round(seconds * fps) + 1):
        right, down, turn = (
            _SWAY * np.sin(2 * np.pi * hertz * number / fps + phases).sum(axis=1) * [1, 1, 0.3]
        ).tolist()
        at_x, at_y = x + right - turn * y, y + down + turn * x
        for each in [*movements, *blinks]:
            if each.onset < number < each.offset:
                at_x, at_y = np.stack([at_x, at_y]) - np.float32(each.level(number)) * fields[each.units]
        top, left = rng.integers(64, size=2)
        yield cv2.convertScaleAbs(face.sample(at_x, at_y) + noise[top : top + height, left : left + width])


def write_video(file: Path, frames: Iterable[np.ndarray], fps: float, size: tuple[int, int]) -> None:
    codec = "mp4v" if file.suffix == ".mp4" else "MJPG"
    video = cv2.VideoWriter(str(file), cv2.VideoWriter.fourcc(*codec), fps, size)
    for frame in frames:
        video.write(frame)
    video.release()


def write_recording(folder: Path, seed: int) -> None:
    """recording.avi, of a face that is in none of the datasets, and its true intervals in truth.csv."""
    rng, seconds, fps, size = np.random.default_rng([seed, 3]), 12, 60, (400, 400)
    movements = scatter_movements(4, seconds, fps, rng)
    folder.mkdir(parents=True)
    write_video(
        file := folder / "recording.avi",
        film_recording(draw_face(rng), movements, seconds, fps, size, rng),
        fps,
        size,
    )
    rows = [f"{file.name},{each.onset},{each.offset}\n" for each in movements]
    (folder / "truth.csv").write_text("".join(["video,onset,offset\n", *rows]), encoding="utf-8")
    write_manifest(folder, [open_footage(file).digest()])
