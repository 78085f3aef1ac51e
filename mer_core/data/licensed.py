"""CASME II, SMIC, SAMM and CAS(ME)³: joining a coding sheet's rows to the clip folders."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from mer_core.data.catalogue import CATALOGUE
from mer_core.data.clips import Clip
from mer_core.data.dataset import Finding, Source
from mer_core.data.entries import Entry, Listing
from mer_core.data.layouts import Folder, Variant, choose_copy, is_sheet
from mer_core.data.names import class_name, loose, plain, subject_name
from mer_core.data.sheets import ANNOTATIONS, Row, read_sheets
from mer_core.errors import UserError

_COLUMNS = {**ANNOTATIONS, "filename": ("filename",)}
_CLIP_NAMES = {"casme2": r"ep\d\w*", "samm": r"\d+_\d+_\d+", "casme3": r"[a-z]"}
_SMIC_SLOW_FPS = 25


@dataclass(frozen=True)
class CodingSheet:
    dataset: str
    path: Path
    rows: dict[int, Row] = field(repr=False)

    def content(self) -> list[tuple]:
        """Equal for a sheet and its re-saved copy."""
        return sorted(tuple(loose(row.get(column, "")) for column in _COLUMNS) for row in self.rows.values())

    def describe(self) -> str:
        """Its name and, for CASME II, its version: three of subject 24's clips were relabelled in 2019."""
        labels = {
            (loose(row.get("subject", "")), loose(row.get("filename", ""))): plain(row.get("label", ""))
            for row in self.rows.values()
        }
        year = {"sadness": 2014, "surprise": 2019}.get(labels.get(("24", "ep7_1"), ""))
        return f"{self.path.name} ({year} version)" if year else self.path.name


def read_coding_sheet(path: Path) -> CodingSheet:
    """Recognised by its columns and its clip names, whatever the file is called."""
    rows = read_sheets(path, _COLUMNS, required=("subject", "filename", "onset", "offset", "label"))[0].rows
    for dataset, pattern in _CLIP_NAMES.items():
        if (
            sum(bool(re.fullmatch(pattern, plain(row.get("filename", "")))) for row in rows.values())
            > len(rows) / 2
        ):
            return CodingSheet(dataset, path, rows)
    raise UserError(f"{path.name} is not the coding sheet of CASME II, SAMM or CAS(ME)³")


def find_coding_sheet(
    dataset: str, root: Path, inside: Sequence[Path], given: Sequence[CodingSheet]
) -> CodingSheet:
    """The user's choice, else the one under the given folder, else the one in the nearest folder above."""
    refusals: list[str] = []

    def read(paths: Iterable[Path]) -> Iterable[CodingSheet]:
        for path in paths:
            try:
                yield read_coding_sheet(path)
            except (UserError, OSError) as error:
                refusals.append(str(error))

    above = [
        read(sorted(path for path in folder.glob("*") if is_sheet(path.name) and path not in inside))
        for folder in root.parents[:3]
    ]
    title = CATALOGUE[dataset].title
    for candidates in (given, read(inside), *above):
        if sheets := [sheet for sheet in candidates if sheet.dataset == dataset]:
            if other := next((sheet for sheet in sheets if sheet.content() != sheets[0].content()), None):
                raise UserError(
                    f"{sheets[0].path} and {other.path} are different {title} sheets: "
                    "choose one with --sheet FILE"
                )
            return sheets[0]
    raise UserError(
        "\n  ".join(
            [
                f"{root} holds {title}, but its coding sheet is not there: give it with --sheet FILE",
                *refusals[:5],
            ]
        )
    )


def list_licensed(
    dataset: str,
    copies: dict[Path, list[Folder]],
    sheets: Sequence[Path],
    given: Sequence[CodingSheet],
    fps: float | None,
) -> Listing:
    root, variant, folders = choose_copy(dataset, copies)
    if dataset == "smic":
        return _list_smic(root, variant, folders, fps)
    return _join(find_coding_sheet(dataset, root, sheets, given), variant, folders)


def _list_smic(root: Path, variant: Variant, folders: list[Folder], fps: float | None) -> Listing:
    """SMIC has no sheet: a clip's class is the folder that it lies in."""
    high_speed = CATALOGUE["smic"].fps
    if not (fps := {"HS": high_speed, "VIS": _SMIC_SLOW_FPS, "NIR": _SMIC_SLOW_FPS}.get(variant.camera, fps)):
        raise UserError(
            f"{root} holds SMIC, but no folder names the camera: give --fps 100 for HS, or 25 for VIS and NIR"
        )
    name = "smic" if fps == high_speed else f"smic-{variant.camera.lower() or 'slow'}"
    entries = [
        Entry(
            Clip(name, folder.subject, folder.name, folder.label, fps, cropped=variant.cropped),
            folder.path,
            holds="clip",
        )
        for folder in folders
    ]
    return Listing(Source(name, variant.name, standard=name == "smic"), entries, default_protocol="megc")


def _join(sheet: CodingSheet, variant: Variant, folders: list[Folder]) -> Listing:
    """By subject and name, never by position, so that a missing row cannot shift the labels."""
    dataset, facts = sheet.dataset, CATALOGUE[sheet.dataset]
    by_name = defaultdict(list)
    for folder in folders:
        by_name[folder.subject, loose(folder.name)].append(folder)
    entries, findings, listed = [], [], set()
    for line, row in sheet.rows.items():
        if empty := [column for column in ("subject", "filename", "label") if column not in row]:
            if len(empty) < 3:
                findings.append(Finding.bad_line(sheet.path.name, line, empty))
            continue
        subject, name = subject_name(dataset, row["subject"]), row["filename"]
        if dataset == "casme3":  # one recording holds several clips
            name = f"{name.lower()}_{row.get('onset', '')}"
        near = by_name.get((subject, loose(name))) or by_name.get((subject, loose(row["filename"])), [])
        near = [folder for folder in near if plain(folder.name) == plain(name)] or near
        listed.update(near)
        clip = Clip(dataset, subject, name, class_name(row["label"]), facts.fps, cropped=variant.cropped)
        if len(near) > 1:
            findings.append(
                Finding.fault(clip.id, f"both {near[0].path} and {near[1].path} match its row", "Remove one")
            )
        entries.append(Entry(clip, near[0].path if near else None, row, variant.holds))
    unlisted = [folder for folder in folders if folder not in listed and folder.path.name.lower() != "color"]
    findings += [
        Finding(
            f"{dataset}/{folder.subject}/{folder.name}",
            "it has no row in the sheet",
            "left out",
            "Add a row to use it",
        )
        for folder in unlisted
    ]
    return Listing(
        Source(dataset, variant.name, sheet=sheet.describe(), standard=True),
        entries,
        findings,
        facts.default_protocol,
    )
