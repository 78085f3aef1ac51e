"""A table of the user's own clips."""

from collections import defaultdict
from pathlib import Path

from mer_core.data.catalogue import SYNTHETIC
from mer_core.data.cells import is_missing
from mer_core.data.clips import Clip
from mer_core.data.dataset import Source
from mer_core.data.entries import Entry, Listing
from mer_core.data.findings import Finding
from mer_core.data.names import class_name
from mer_core.data.people import identify
from mer_core.data.sheets import ANNOTATIONS, Row, Sheet, read_sheets
from mer_core.errors import UserError

_REQUIRED = ("path", "subject", "label")
_COLUMNS = {
    **ANNOTATIONS,
    "path": ("path", "filepath", "file", "video", "folder", "filename"),
    "name": ("clip",),
    "dataset": ("dataset",),
    "cropped": ("cropped",),
    "box": ("box",),
}


def read_table(path: Path) -> Sheet:
    sheet, *others = read_sheets(path, _COLUMNS, _REQUIRED)
    if others:
        raise UserError(f"{path.name} lists clips in both '{sheet.tab}' and '{others[0].tab}': keep one tab")
    return sheet


def list_table(path: Path, name: str) -> Listing:
    sheet = read_table(path)
    rows, others, findings, other_columns = [], [], [], sheet.other_columns()
    if sheet.unused:
        problem = f"it has the unknown columns {', '.join(map(repr, sheet.unused))}"
        findings.append(
            Finding(
                name,
                problem,
                "kept on each clip, and not used",
                "Check their spelling if they were meant to be read",
            )
        )
    # A row without a dataset, among rows with one, could be any of those datasets' people.
    has_datasets = any("dataset" in row for row in sheet.rows.values())
    required = [*_REQUIRED, "dataset"] if has_datasets else _REQUIRED
    for line, row in sheet.rows.items():
        if empty := [column for column in required if is_missing(row.get(column, ""))]:
            findings.append(Finding.bad_line(path.name, line, empty))
        else:
            rows.append(row)
            others.append(other_columns[line])
    datasets = [row.get("dataset", "").removesuffix(SYNTHETIC) for row in rows]
    people, spellings = identify(name, datasets, [row["subject"] for row in rows])
    findings += spellings
    files = [path.parent / Path(row["path"].replace("\\", "/")).expanduser() for row in rows]
    entries = [
        Entry(Clip(*person, clip_name, class_name(row["label"]), columns=cells, cropped=False), file, row)
        for row, cells, file, person, clip_name in zip(
            rows, others, files, people, _clip_names(rows, files, people), strict=True
        )
    ]
    return Listing(Source(name, "a table of clips", sheet=path.name), entries, findings)


def _clip_names(rows: list[Row], files: list[Path], people: list[tuple[str, str]]) -> list[str]:
    """Name each clip after its file. Its onset or its folders tell a subject's namesakes apart."""
    names, marks = [], []
    for row, file in zip(rows, files, strict=True):
        names.append(row.get("name") or (file.name if file.is_dir() else file.stem))
        marks.append((row.get("onset", ""), file.parent.name, file.parent.parent.name, file.suffix[1:]))
    for mark in zip(*marks, strict=True):
        namesakes = defaultdict(list)
        for at, person in enumerate(people):
            namesakes[person, names[at]].append(at)
        for group in namesakes.values():
            if len({mark[at] for at in group}) > 1:
                for at in group:
                    names[at] += f"_{mark[at]}"
    return names
