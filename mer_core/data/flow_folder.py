"""MEGC2019's flow as CausalNet publishes it: a sheet, and for each clip an image of u, v and strain."""

from collections.abc import Sequence
from pathlib import Path

from mer_core.data.catalogue import Counts, Description
from mer_core.data.cells import is_missing, parse_number
from mer_core.data.clips import Clip
from mer_core.data.dataset import Source
from mer_core.data.described import places_for_sheets
from mer_core.data.entries import Entry, Listing
from mer_core.data.findings import Finding
from mer_core.data.images import read_image
from mer_core.data.names import class_name, loose
from mer_core.data.people import identify
from mer_core.data.precomputed import holding
from mer_core.data.sheets import Sheet, read_sheets
from mer_core.errors import UserError

_COLUMNS = {"dataset": ("dataset",), "subject": ("sub",), "clip": ("filename_o",), "label": ("label",)}
_CLASSES = {0.0: "negative", 1.0: "positive", 2.0: "surprise"}
_DESCRIPTION = Description(
    title="MEGC2019 flow",
    default_protocol="megc",
    published=dict.fromkeys(["megc", "five-class", "all"], Counts(clips=442, subjects=68)),
    citation="The flow is CausalNet's (ICCV 2025), of clips by the authors of CASME II, SMIC and SAMM.",
)


def read_flow_sheet(path: Path) -> Sheet | None:
    try:
        return read_sheets(path, _COLUMNS, list(_COLUMNS))[0]
    except UserError, OSError:
        return None


def _class_of(label: str) -> str:
    return _CLASSES.get(parse_number(label), class_name(label))


def _find_sheet(folder: Path, inside: Sequence[Path], given: Sequence[Path]) -> tuple[Path, Sheet]:
    for paths in places_for_sheets(folder, inside, given):
        if sheets := [(path, sheet) for path in paths if (sheet := read_flow_sheet(path))]:
            (path, sheet), *others = sheets
            for other, differing in others:
                if list(differing.rows.values()) != list(sheet.rows.values()):
                    raise UserError(f"{path} and {other} are different sheets: choose one with --sheet FILE")
            return path, sheet
    raise UserError(
        f"{folder} holds flow, but no UTF-8 sheet with the columns dataset, sub, filename_o and label "
        "is near it: give it with --sheet FILE"
    )


def list_flow_folder(folder: Path, inside: Sequence[Path], given: Sequence[Path]) -> Listing:
    """`inside` are the sheets under the folder that the user gave, and `given` those of --sheet."""
    path, sheet = _find_sheet(folder, inside, given)
    rows, findings = {}, []
    for line, row in sheet.rows.items():
        if empty := [column for column in _COLUMNS if is_missing(row.get(column, ""))]:
            findings.append(Finding.bad_line(path.name, line, empty))
        elif _class_of(row["label"]) not in _CLASSES.values():
            problem = f"its label '{row['label']}' is not 0, 1 or 2"
            findings.append(Finding.fault(f"{path.name}, line {line}", problem, "Correct the row"))
        else:
            rows[line] = row
    cells = ([row[column] for row in rows.values()] for column in ("dataset", "subject"))
    people, spellings = identify(_DESCRIPTION.title, *cells)
    images = {loose(file.stem): file for file in folder.iterdir() if file.suffix.lower() == ".png"}
    entries, other_columns = [], sheet.other_columns()
    for (line, row), person in zip(rows.items(), people, strict=True):
        clip = Clip(*person, row["clip"], _class_of(row["label"]), columns=other_columns[line])
        file = images.get(loose(f"{row['subject']}_{row['clip']}"))
        if file and (flow := read_image(str(file), colour=True)) is not None:
            entries.append(Entry(holding(clip, flow)))
        else:
            problem = f"{file.name} is damaged" if file else "the sheet lists it, but it has no image"
            entries.append(Entry(clip, fault=problem))
    source = Source(_DESCRIPTION.title, "precomputed inputs", sheet=path.name, description=_DESCRIPTION)
    return Listing(source, entries, [*findings, *spellings], [path])
