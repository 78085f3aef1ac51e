"""A table of the user's own clips."""

from collections import defaultdict
from pathlib import Path

from mer_core.data.clips import Clip
from mer_core.data.dataset import Finding, Source
from mer_core.data.entries import Entry, Listing, is_blank
from mer_core.data.names import class_name, dataset_name, subject_key, subject_name, usual_spellings
from mer_core.data.sheets import ANNOTATIONS, Row, Sheet, read_sheets
from mer_core.errors import UserError

_REQUIRED = ("path", "subject", "label")
_COLUMNS = {
    **ANNOTATIONS,
    "path": ("path", "filepath", "file", "video", "folder", "filename"),
    "name": ("clip",),
    "dataset": ("dataset",),
    "fps": ("fps", "framerate"),
    "cropped": ("cropped",),
    "box": ("box",),
}


def read_table(path: Path) -> Sheet:
    sheet, *others = read_sheets(path, _COLUMNS, _REQUIRED)
    if others:
        raise UserError(f"{path.name} lists clips in both '{sheet.tab}' and '{others[0].tab}': keep one tab")
    return sheet


def list_table(path: Path, name: str, fps: float | None) -> Listing:
    sheet = read_table(path)
    rows, findings = [], []
    if sheet.unused:
        problem = f"it has the unknown columns {', '.join(map(repr, sheet.unused))}"
        findings.append(
            Finding(name, problem, "ignored", "Check their spelling if they were meant to be read")
        )
    for line, row in sheet.rows.items():
        if empty := [
            column
            for column in _REQUIRED
            if column not in row or (row[column].lower() != "none" and is_blank(row[column]))
        ]:
            findings.append(Finding.bad_line(path.name, line, empty))
        else:
            rows.append(row)
    usual = usual_spellings(row["subject"] for row in rows if not dataset_name(row.get("dataset", "")))
    findings += [
        Finding(
            name,
            f"subject '{subject}' is also spelt '{other}'",
            "taken as one person",
            "If they are two, rename one",
        )
        for other, subject in usual.items()
        if other != subject
    ]
    entries = []
    files = [path.parent / Path(row["path"].replace("\\", "/")).expanduser() for row in rows]
    for row, file, clip_name in zip(rows, files, _clip_names(rows, files), strict=True):
        # Only a catalogued dataset tells people apart: "train" and "test" may well share a subject.
        known = dataset_name(row.get("dataset", ""))
        subject = subject_name(known, row["subject"]) if known else usual[row["subject"]]
        entries.append(
            Entry(
                Clip(known or name, subject, clip_name, class_name(row["label"]), fps or 0, cropped=False),
                file,
                row,
            )
        )
    return Listing(Source(name, "a table of clips", sheet=path.name), entries, findings)


def _clip_names(rows: list[Row], files: list[Path]) -> list[str]:
    """The file's name, with its onset or its folders where needed to tell a subject's clips apart."""
    names, marks = [], []
    for row, file in zip(rows, files, strict=True):
        names.append(row.get("name") or (file.name if file.is_dir() else file.stem))
        marks.append((row.get("onset", ""), file.parent.name, file.parent.parent.name, file.suffix[1:]))
    for mark in zip(*marks, strict=True):
        namesakes = defaultdict(list)
        for at, row in enumerate(rows):
            namesakes[dataset_name(row.get("dataset", "")), subject_key(row["subject"]), names[at]].append(at)
        for group in namesakes.values():
            if len({mark[at] for at in group}) > 1:
                for at in group:
                    names[at] += f"_{mark[at]}"
    return names
