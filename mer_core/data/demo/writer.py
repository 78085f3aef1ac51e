"""Writing the demo in the layouts of CASME II and SMIC, for the real readers to read."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import openpyxl
from pydantic import Field

from mer_core.data.demo.face import draw_face
from mer_core.data.demo.film import film
from mer_core.data.demo.manifest import write_manifest
from mer_core.data.footage import open_footage
from mer_core.errors import UserError
from mer_core.settings import Settings

# Classes share some units, as they do in real faces, so no score is a formality.
_UNITS = {
    "disgust": [(4,), (4, 7), (4, 9), (9,)],
    "happiness": [(12,), (6, 12), (12, 14)],
    "surprise": [(1, 2), (2,), (1, 2, 5)],
    "repression": [(15, 17), (14, 17), (17,)],
}
_EMOTIONS = ("disgust", "happiness", "surprise", "repression", "happiness", "surprise", "disgust")
_SMIC_CLASSES = {"happiness": ("positive", "po"), "surprise": ("surprise", "sur")}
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
    clips: int = Field(default=7, ge=3, le=99)  # of each subject
    seed: int = Field(default=0, ge=0)


@dataclass(frozen=True)
class _Take:
    subject: int
    number: int
    emotion: str
    units: tuple[int, ...]
    apex: int
    frames: np.ndarray


def write_demo(folder: Path, demo: Demo) -> None:
    """Write `casme2` and `smic` into a new or empty folder."""
    if folder.exists() and any(folder.iterdir()):
        raise UserError(f"{folder} is not empty: give a new folder")
    _write_casme2(folder / "casme2", demo)
    _write_smic(folder / "smic", demo)


def _takes(demo: Demo, dataset: int, lengths: tuple[int, int], size: tuple[int, int]) -> Iterator[_Take]:
    for subject in range(1, demo.subjects + 1):
        rng = np.random.default_rng([demo.seed, dataset, subject])
        face = draw_face(rng)
        for number in range(1, demo.clips + 1):
            emotion = _EMOTIONS[(number - 1) % len(_EMOTIONS)]
            units = _UNITS[emotion][rng.integers(len(_UNITS[emotion]))]
            length = int(rng.integers(*lengths))
            apex = int(length * rng.uniform(0.35, 0.65))
            yield _Take(subject, number, emotion, units, apex, film(face, units, length, apex, size, rng))


def _save(folder: Path, name: str, first: int, frames: np.ndarray) -> str:
    folder.mkdir(parents=True)
    for number, frame in enumerate(frames, first):
        cv2.imencode(Path(name).suffix, frame)[1].tofile(folder / name.format(number))
    return open_footage(folder).digest()


def _write_casme2(folder: Path, demo: Demo) -> None:
    book, digests = openpyxl.Workbook(), []
    sheet = book.worksheets[0]
    sheet.append(_SHEET_HEADER)
    for take in _takes(demo, 0, lengths=(32, 56), size=(116, 141)):
        subject, name, onset = f"{take.subject:02}", f"EP{take.number:02}_01", 15 * take.number
        digests.append(
            _save(folder / "Cropped" / f"sub{subject}" / name, "reg_img{}.jpg", onset, take.frames)
        )
        frames = (onset, onset + take.apex, onset + len(take.frames) - 1)
        sheet.append([subject, name, None, *frames, None, "+".join(map(str, take.units)), take.emotion])
    book.save(folder / "CASME2-coding-demo.xlsx")
    write_manifest(folder, digests)


def _write_smic(folder: Path, demo: Demo) -> None:
    digests = []
    for take in _takes(demo, 1, lengths=(18, 32), size=(92, 112)):
        label, short = _SMIC_CLASSES.get(take.emotion, ("negative", "ne"))
        place = f"SMIC_all_cropped/HS/s{take.subject}/micro/{label}/s{take.subject}_{short}_{take.number:02}"
        digests.append(_save(folder / place, "reg_image{}.bmp", 100_000 * take.number, take.frames))
    write_manifest(folder, digests)
