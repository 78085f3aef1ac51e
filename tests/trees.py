"""Small datasets on disk, in the real layouts."""

import ast
import csv
import zlib
from functools import cache

import cv2
import nbformat
import numpy as np
import openpyxl

from mer_core import combine
from mer_core.lab.data.demo import draw_face, film
from mer_core.lab.data.reading import Reading
from mer_core.lab.notebooks import bundled
from mer_core.lab.run.execution import Execution
from mer_core.lab.run.opening import examine

CASME2_HEADER = [
    "Subject",
    "Filename",
    "",
    "OnsetFrame",
    "ApexFrame",
    "OffsetFrame",
    "",
    "Action Units",
    "Estimated Emotion",
]
CASME2_ROWS = [
    ["01", "EP02_01f", "", 95, 100, 106, "", "12", "happiness"],
    ["01", "EP03_02", "", 11, 15, 20, "", "4+L10", "disgust"],
    ["02", "EP02_01f", "", 21, 25, 30, "", "1+2", "surprise"],
    ["02", "EP09f", "", 31, 35, 40, "", "15", "repression"],
    ["03", "EP01_2", "", 41, 45, 50, "", "12", "happiness"],
]


def rng_for(*names):
    return np.random.default_rng(zlib.crc32(repr(names).encode()))


def blotches(name, count, size=(32, 40)):
    """Frames that are unlike any other clip's."""
    return rng_for(name).integers(60, 200, (count, size[1], size[0]), np.uint8)


@cache
def face(subject):
    return draw_face(rng_for(subject))


def uncropped(subject, name, count):
    return film(face(subject), (12,), count, count // 2, (200, 160), rng_for(subject, name), view=5)


def write_frames(folder, frames, first=1, name="{}.png"):
    folder.mkdir(parents=True, exist_ok=True)
    for number, frame in enumerate(frames, first):
        file = folder / name.format(number)
        cv2.imencode(file.suffix, frame)[1].tofile(file)
    return folder


def write_video(file, frames, fps=30, codec="MJPG"):
    file.parent.mkdir(parents=True, exist_ok=True)
    video = cv2.VideoWriter(str(file), cv2.VideoWriter.fourcc(*codec), fps, frames[0].shape[1::-1])
    for frame in frames:
        video.write(frame if frame.ndim == 3 else cv2.cvtColor(frame, cv2.COLOR_GRAY2BGR))
    video.release()
    return file


def write_sheet(file, rows, separator=",", encoding="utf-8"):
    file.parent.mkdir(parents=True, exist_ok=True)
    if file.suffix == ".xlsx":
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
        book.save(file)
    elif file.suffix == ".xls":
        import xlwt

        tab = (book := xlwt.Workbook()).add_sheet("clips")
        for line, row in enumerate(rows):
            for column, cell in enumerate(row):
                tab.write(line, column, cell)
        book.save(file)
    else:
        with file.open("w", newline="", encoding=encoding) as stream:
            csv.writer(stream, delimiter=separator).writerows(rows)
    return file


def casme2(root, rows=CASME2_ROWS, sheet="CASME2-coding.xlsx"):
    for subject, name, _, onset, _, offset, *_ in rows:
        frames = blotches(subject + name, offset - onset + 1)
        write_frames(root / f"Cropped/sub{subject}/{name}", frames, onset, "reg_img{}.jpg")
    write_sheet(root / sheet, [CASME2_HEADER, *rows])
    return root


def smic(root, camera="HS"):
    for subject, label, name in [
        ("s1", "negative", "ne_01"),
        ("s1", "surprise", "sur_01"),
        ("s11", "positive", "po_01"),
    ]:
        folder = root / f"SMIC_all_cropped/{camera}/{subject}/micro/{label}/{subject}_{name}"
        write_frames(folder, blotches(camera + subject + name, 12), 999_995, "reg_image{}.bmp")
    write_frames(
        root / f"SMIC_all_cropped/{camera}/s1/non_micro/s1_n1", blotches("non", 12), 1, "reg_image{}.bmp"
    )
    return root


def table(root, subjects=3, labels=("sad", "happy")):
    """Cropped clips in which the class shows as a flicker at the top or the bottom."""
    rows = [["path", "subject", "label", "fps", "cropped"]]
    for subject in range(1, subjects + 1):
        for at, label in enumerate(labels):
            name = f"take{subject}-{at}"
            frames = blotches(name, 1).repeat(8, axis=0)
            frames[3:5, (at % 2) * 20 : (at % 2) * 20 + 20, 4:28] += 30
            write_frames(root / name, frames)
            rows.append([name, f"{subject:02}", label, 30, "yes"])
    return write_sheet(root / "clips.csv", rows)


def read_rows(file):
    return list(csv.reader(file.read_text(encoding="utf-8-sig").splitlines()))


def look(*paths, **options):
    """The dataset with all its findings, fatal or not."""
    return combine(examine(paths, Reading(**options), Execution()))


def summary(dataset):
    return [(clip.id, clip.label, clip.fps, clip.apex, clip.units, clip.digest) for clip in dataset]


def by_id(dataset):
    return {clip.id: clip for clip in dataset}


def problems(dataset, clip):
    return " | ".join(str(finding) for finding in dataset.all_findings if finding.clip == clip)


def count_parameters(module):
    return sum(parameter.numel() for parameter in module.parameters())


def notebook_functions(name, *wanted, **stand_ins):
    """Return functions that a notebook defines. `stand_ins` replace the names that they use."""
    names = {}
    for cell in nbformat.read(bundled("notebooks") / f"{name}.ipynb", as_version=4).cells:
        for statement in ast.parse(cell.source if cell.cell_type == "code" else "").body:
            if isinstance(statement, ast.Import | ast.ImportFrom | ast.FunctionDef):
                exec(ast.unparse(statement), names)
    names |= stand_ins
    return [names[each] for each in wanted]
