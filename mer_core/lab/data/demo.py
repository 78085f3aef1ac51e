"""A small synthetic study: drawn faces in the layouts of CASME II, SMIC and SAMM, and a long recording.

Coordinates are in pupil distances from the point between the pupils, x to the right and y down.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from pydantic import Field

from mer_core.lab.data.footage import open_footage, write_image
from mer_core.lab.data.inspection import write_manifest
from mer_core.lab.files import require_empty
from mer_core.settings import Settings

EXTENT = 2.0  # the portrait covers −EXTENT..EXTENT both ways
_PIXELS = 384

# Action unit: (landmark, outward, downward, reach) of each pull on the skin.
_PULLS = {
    1: [("inner brow", 0.0, -1.0, 0.17)],
    2: [("outer brow", 0.1, -1.0, 0.19)],
    4: [("inner brow", -0.8, 0.6, 0.18)],
    5: [("lid", 0.0, -0.6, 0.09)],
    6: [("cheek", 0.1, -0.8, 0.2)],
    7: [("under eye", 0.0, -0.6, 0.11)],
    9: [("nostril", 0.0, -1.0, 0.16)],
    12: [("mouth corner", 0.7, -0.9, 0.19)],
    14: [("mouth corner", 0.8, 0.0, 0.13)],
    15: [("mouth corner", 0.0, 0.8, 0.13)],
    17: [("chin", 0.0, -0.8, 0.2)],
    45: [("lid", 0.0, 1.0, 0.08)],  # a blink
}


@dataclass(frozen=True)
class Face:
    portrait: np.ndarray  # (H, W, 3) float32 BGR
    landmarks: dict[str, tuple[float, float]]  # on the right half; the left mirrors it

    def movement(self, units: tuple[int, ...], x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """(2, H, W): how far the skin at each point moves, at most about 1."""
        field = np.zeros((2, *x.shape), np.float32)
        for landmark, outward, downward, reach in (pull for unit in units for pull in _PULLS[unit]):
            at_x, at_y = self.landmarks[landmark]
            for side in (-1, 1):
                weight = _glow(x - side * at_x, y - at_y, reach, reach)
                field += np.stack([side * outward * weight, downward * weight])
        return field

    def sample(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        columns, rows = (
            ((axis + EXTENT) / (2 * EXTENT) * (_PIXELS - 1)).astype(np.float32) for axis in (x, y)
        )
        return cv2.remap(self.portrait, columns, rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def _glow(x: np.ndarray, y: np.ndarray, width: float, height: float) -> np.ndarray:
    return np.exp(-0.5 * ((x / width) ** 2 + (y / height) ** 2))


def _oval(x: np.ndarray, y: np.ndarray, width: float, height: float, soft: float = 0.012) -> np.ndarray:
    return np.clip(0.5 + (1 - np.hypot(x / width, y / height)) * min(width, height) / soft, 0, 1)


def draw_face(rng: np.random.Generator) -> Face:
    across, y = np.meshgrid(*[np.linspace(-EXTENT, EXTENT, _PIXELS, dtype=np.float32)] * 2)
    x = abs(across)
    image = np.full((_PIXELS, _PIXELS, 3), rng.uniform(170, 215), np.float32)

    def paint(colour: np.ndarray | float, cover: np.ndarray) -> None:
        image[...] += (np.float32(colour) - image) * cover[..., None]

    def grain(width: float, height: float) -> np.ndarray:
        noise = cv2.GaussianBlur(
            rng.standard_normal(x.shape, np.float32), (0, 0), sigmaX=width, sigmaY=height
        )
        return noise / noise.std()

    vary = rng.uniform
    skin = np.array([95, 125, 175]) + vary(-0.5, 1) * np.array([75, 70, 62])
    hair = np.array([22, 30, 42]) * vary(0.7, 2.0)
    cheeks, chin, brow, nose, mouth = (
        vary(1.05, 1.17),
        vary(1.68, 1.82),
        vary(-0.36, -0.27),
        vary(0.62, 0.72),
        vary(1.04, 1.14),
    )
    nose_width, mouth_width, lips, eye = vary(0.2, 0.27), vary(0.36, 0.45), vary(0.08, 0.12), vary(0.07, 0.09)

    # Hair, neck and head, shaded darker towards the edges.
    paint(hair, _oval(x, y + 0.15, cheeks + 0.2, 1.6, 0.05))
    paint(skin * 0.6, _oval(x, y - 2, 0.72, 1.5))
    jaw = x * (1 + 0.07 * np.clip(y - 0.3, 0, None) ** 2)
    head = _oval(jaw, y - 0.15, cheeks, chin - 0.15)
    paint(skin, head)
    paint(skin * 0.55, head * np.clip(np.hypot(jaw / cheeks, (y - 0.15) / (chin - 0.15)), 0, 1) ** 5 * 0.8)
    paint(hair, head * np.clip((-y - vary(0.85, 1.05) + 0.35 * x**2 + 0.03 * grain(1, 8)) / 0.06, 0, 1))
    paint(skin * 1.15, 0.6 * _glow(x - 0.55, y - 0.45, 0.2, 0.16) + 0.5 * _glow(x, y + 0.6, 0.4, 0.17))

    # Sockets, brows and eyes.
    paint(skin * 0.55, 0.75 * _glow(x - 0.46, y + 0.04, 0.24, 0.13))
    arch = y - brow - vary(0.3, 0.9) * (x - 0.56) ** 2
    paint(
        hair,
        _oval(x - 0.52, arch, 0.33, vary(0.04, 0.065), 0.04) * np.clip(0.8 + 0.15 * grain(1.6, 0.6), 0, 1),
    )
    paint(skin * 0.45, 0.6 * _glow(x - 0.5, y + eye + 0.05 - 1.6 * (x - 0.5) ** 2, 0.15, 0.012))
    paint(hair * 0.7, _oval(x - 0.51, y + 0.014, 0.235, eye + 0.014, 0.02))
    opening = _oval(x - 0.5, y - 0.006, 0.205, eye - 0.008)
    paint(skin * 0.35 + 115, opening)
    paint(
        np.array([25, 42, 68]) + vary(0, 1) ** 2 * np.array([80, 48, 2]),
        opening * _oval(x - 0.5, y, 0.095, 0.095),
    )
    paint(12, _oval(x - 0.5, y, 0.04, 0.04))
    paint(235, _oval(abs(across - 0.025) - 0.5, y + 0.03, 0.014, 0.014))

    # Nose and the folds beside it.
    paint(skin * 0.7, 0.55 * _glow(x - 0.11 - 0.13 * y, y - nose / 2, 0.045, 0.22))
    paint(skin * 1.2, 0.7 * _glow(x, y - nose / 2 + 0.05, 0.06, 0.28))
    paint(
        skin * 0.5,
        0.6 * _glow(x, y - nose - 0.07, 0.17, 0.04)
        + 0.5 * _glow(x - nose_width - 0.02, y - nose + 0.03, 0.025, 0.06),
    )
    paint(skin * 0.25, 0.9 * _oval(x - nose_width / 2, y - nose - 0.02, 0.065, 0.03, 0.025))
    paint(
        skin * 0.7,
        vary(0.2, 0.5) * _glow(x - nose_width - 0.1 - 0.55 * (y - nose), y - nose - 0.2, 0.035, 0.16),
    )

    # Lips and chin.
    smile = y - mouth + vary(-0.1, 0.2) * x**2
    taper = np.clip(1 - (x / mouth_width) ** 2, 0.01, 1) ** 0.35
    paint(skin * [0.72, 0.64, 0.82], _oval(x, (smile - 0.015) / taper, mouth_width, lips + 0.015, 0.025))
    paint(skin * 0.25, 0.9 * _oval(x, smile, mouth_width + 0.02, 0.016, 0.02))
    paint(skin * 0.6, 0.6 * _glow(x, y - mouth - lips - 0.1, 0.18, 0.04))

    # Pores, blotches and uneven light give motion something to show on.
    image *= (1 + 0.022 * grain(0.9, 0.9) + 0.015 * grain(4, 4) + vary(-0.08, 0.08) * across)[..., None]
    landmarks = {
        "inner brow": (0.26, brow),
        "outer brow": (0.72, brow),
        "lid": (0.5, -eye),
        "under eye": (0.5, eye + 0.03),
        "cheek": (0.58, 0.42),
        "nostril": (nose_width, nose - 0.08),
        "mouth corner": (mouth_width, mouth),
        "chin": (0.1, mouth + 0.3),
    }
    return Face(cv2.GaussianBlur(image, (0, 0), 0.7), landmarks)


_STRENGTH = 0.012  # pupil distances at the apex, on median: about a pixel at CASME II's resolution
_DRIFT = 0.003  # pupil distances over a clip
_BLINK_CHANCE, _BLINK_STRENGTH = 0.2, 0.03
_NOISE = 1.5  # grey levels


def film(
    face: Face,
    units: tuple[int, ...],
    length: int,
    apex: int,
    size: tuple[int, int],
    rng: np.random.Generator,
    view: float = 2.0,
) -> np.ndarray:
    """(length, height, width, 3) uint8 BGR, `view` pupil distances wide and framed like a CASME II crop."""
    width, height = size
    x, y = np.meshgrid(np.arange(width) - width / 2, np.arange(height) - height / 2)
    x, y = x * view / width + rng.normal(0, 0.02), y * view / width + rng.normal(0.42, 0.02)
    time = np.arange(length)
    rise = np.interp(time, [0, apex, length - 1], [0, 1, rng.uniform(0, 0.4)])
    expression = face.movement(units, x, y) * _STRENGTH * rng.lognormal(0, 0.4)
    lids = face.movement((45,), x, y) * _BLINK_STRENGTH * (rng.random() < _BLINK_CHANCE)
    closed = np.exp(-(((time - rng.uniform(0, length)) / (0.1 * length)) ** 2))
    drift = np.outer(time / length, rng.normal(0, _DRIFT, 2))
    frames = np.float32(_NOISE) * rng.standard_normal((length, height, width, 1), np.float32).repeat(
        3, axis=3
    )
    for t, eased in enumerate(rise**2 * (3 - 2 * rise)):
        moved = expression * eased + lids * closed[t] + drift[t, :, None, None]
        frames[t] += face.sample(x - moved[0], y - moved[1])
    return frames.round().clip(0, 255).astype(np.uint8)


# Classes share some units, as they do in real faces, so no score is a formality.
_UNITS = {
    "disgust": [(4,), (4, 7), (4, 9), (9,), (1, 4)],
    "happiness": [(12,), (6, 12), (12, 14), (12,), (14,)],
    "surprise": [(1, 2), (2,), (1, 2, 5), (1, 2), (1, 4)],
    "repression": [(15, 17), (14, 17), (17,), (14,), (12, 15)],
    "others": [(7,), (6,), (4, 14)],
}
_EMOTIONS = ("disgust", "happiness", "surprise", "repression", "happiness", "surprise", "disgust", "others")
_SMIC_CLASSES = {"happiness": ("positive", "po"), "surprise": ("surprise", "sur")}
_SAMM_LABELS = {"disgust": "Anger", "repression": "Contempt", "others": "Other"}
_SHEET_HEADER = (
    "Subject",
    "Filename",
    None,
    "OnsetFrame",
    "ApexFrame",
    "OffsetFrame",
    None,
    "Action Units",
    "Estimated Emotion",
)


class Demo(Settings):
    subjects: int = Field(default=6, ge=2, le=99)  # in each dataset
    clips: int = Field(default=8, ge=3, le=99)  # of each subject
    seed: int = Field(default=0, ge=0)


@dataclass(frozen=True)
class _Take:
    subject: int
    number: int
    emotion: str
    units: tuple[int, ...]
    apex: int
    frames: np.ndarray

    @property
    def onset(self) -> int:
        return 15 * self.number


def write_demo(folder: Path, demo: Demo) -> None:
    """Write `casme2`, `smic` and `samm` into a new or empty folder."""
    require_empty(folder)
    _write_casme2(folder / "casme2", demo)
    _write_smic(folder / "smic", demo)
    _write_samm(folder / "samm", demo)


def _takes(
    demo: Demo, dataset: int, lengths: tuple[int, int], size: tuple[int, int], view: float = 2
) -> Iterator[_Take]:
    for subject in range(1, demo.subjects + 1):
        rng = np.random.default_rng([demo.seed, dataset, subject])
        face = draw_face(rng)
        for number in range(1, demo.clips + 1):
            emotion = _EMOTIONS[(number - 1) % len(_EMOTIONS)]
            units = _UNITS[emotion][rng.integers(len(_UNITS[emotion]))]
            length = int(rng.integers(*lengths))
            apex = int(length * rng.uniform(0.35, 0.65))
            yield _Take(
                subject, number, emotion, units, apex, film(face, units, length, apex, size, rng, view)
            )


def _save(folder: Path, name: str, first: int, frames: np.ndarray) -> str:
    folder.mkdir(parents=True)
    for number, frame in enumerate(frames, first):
        write_image(folder / name.format(number), frame)
    return open_footage(folder).digest()


def _sheet_row(take: _Take, subject: str, name: str, label: str) -> list[object]:
    frames = (take.onset, take.onset + take.apex, take.onset + len(take.frames) - 1)
    return [subject, name, None, *frames, None, "+".join(map(str, take.units)), label]


def _write_sheet(file: Path, rows: list[list[object]]) -> None:
    import openpyxl

    book = openpyxl.Workbook()
    for row in [_SHEET_HEADER, *rows]:
        book.worksheets[0].append(row)
    book.save(file)


def _write_casme2(folder: Path, demo: Demo) -> None:
    rows, digests = [], []
    for take in _takes(demo, 0, lengths=(32, 56), size=(116, 141)):
        subject, name = f"{take.subject:02}", f"EP{take.number:02}_01"
        digests.append(
            _save(folder / f"Cropped/sub{subject}/{name}", "reg_img{}.jpg", take.onset, take.frames)
        )
        rows.append(_sheet_row(take, subject, name, take.emotion))
    _write_sheet(folder / "CASME2-coding-demo.xlsx", rows)
    write_manifest(folder, digests)


def _write_smic(folder: Path, demo: Demo) -> None:
    digests = []
    for take in _takes(demo, 1, lengths=(18, 32), size=(92, 112)):
        if take.emotion != "others":  # SMIC has no such class
            label, short = _SMIC_CLASSES.get(take.emotion, ("negative", "ne"))
            place = (
                f"SMIC_all_cropped/HS/s{take.subject}/micro/{label}/s{take.subject}_{short}_{take.number:02}"
            )
            digests.append(_save(folder / place, "reg_image{}.bmp", 100_000 * take.number, take.frames))
    write_manifest(folder, digests)


def _write_samm(folder: Path, demo: Demo) -> None:
    """Grey and uncropped, as SAMM is."""
    rows, digests = [], []
    for take in _takes(demo, 2, lengths=(24, 40), size=(168, 184), view=3.4):
        subject, name = f"{take.subject:03}", f"{take.subject:03}_{take.number}_1"
        digests.append(
            _save(folder / f"SAMM/{subject}/{name}", subject + "_{:05}.jpg", take.onset, take.frames[..., 1])
        )
        rows.append(_sheet_row(take, subject, name, _SAMM_LABELS.get(take.emotion, take.emotion.title())))
    _write_sheet(folder / "SAMM-codes-demo.xlsx", rows)
    write_manifest(folder, digests)


_RECORDING_UNITS = [(12,), (1, 2), (4,), (6, 12), (15, 17), (9,), (2,), (14,)]
_RECORDING_STRENGTH = 0.01  # pupil distances at the apex, on median
_BLINKS_A_SECOND, _RECORDING_BLINK = 0.25, 0.05
_SWAY = 0.02  # pupil distances, and radians
_RECORDING_NOISE = 2  # grey levels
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
            _RECORDING_UNITS[at % len(_RECORDING_UNITS)],
            _RECORDING_STRENGTH * rng.lognormal(0, 0.25),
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
        Movement(onset, onset + round(rng.uniform(0.15, 0.35) * fps), (45,), _RECORDING_BLINK)
        for onset in rng.integers(round(seconds * fps), size=round(_BLINKS_A_SECOND * seconds)).tolist()
    ]
    fields = {units: face.movement(units, x, y) for units in {each.units for each in [*movements, *blinks]}}
    hertz, phases = rng.uniform(0.03, 0.3, (3, 3)), rng.uniform(0, 2 * np.pi, (3, 3))
    noise = rng.normal(0, _RECORDING_NOISE, (height + 64, width + 64, 3)).astype(np.float32)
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
