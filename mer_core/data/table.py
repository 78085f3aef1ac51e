"""A table of the user's own clips."""

from pathlib import Path

from mer_core.data.catalogue import SYNTHETIC
from mer_core.data.cells import is_missing
from mer_core.data.clips import Clip
from mer_core.data.dataset import Source
from mer_core.data.entries import Entry, Listing, with_distinct_names
from mer_core.data.findings import Finding
from mer_core.data.names import class_name
from mer_core.data.people import identify
from mer_core.data.sheets import ANNOTATIONS, Sheet, read_sheets, refuse_slips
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
    refuse_slips(path.name, _COLUMNS, sheet.used, sheet.unused)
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
    entries = []
    for row, cells, person in zip(rows, others, people, strict=True):
        file = path.parent / Path(row["path"].replace("\\", "/")).expanduser()
        clip_name = row.get("name") or (file.name if file.is_dir() else file.stem)
        clip = Clip(*person, clip_name, class_name(row["label"]), columns=cells, cropped=False)
        entries.append(Entry(clip, file, row))
    return Listing(Source(name, "a table of clips", sheet=path.name), with_distinct_names(entries), findings)
