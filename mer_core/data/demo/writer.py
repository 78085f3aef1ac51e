"""Writing the demo in the layouts of CASME II, SMIC and SAMM, for the real readers to read."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import Field

from mer_core import deferred
from mer_core.data.demo.face import draw_face
from mer_core.data.demo.film import film
from mer_core.data.demo.manifest import write_manifest
from mer_core.data.footage import open_footage
from mer_core.data.images import write_image
from mer_core.files import require_empty
from mer_core.settings import Settings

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
    book = deferred.openpyxl.Workbook()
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
