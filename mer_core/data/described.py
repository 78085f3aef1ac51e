"""The one reader of described datasets: it joins a coding sheet's rows to the clip folders."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from mer_core.data.catalogue import CATALOGUE, Description, dataset_name
from mer_core.data.cells import Cells
from mer_core.data.clips import Clip
from mer_core.data.dataset import Source
from mer_core.data.entries import Entry, Listing, is_renumbered, with_distinct_names
from mer_core.data.findings import Finding
from mer_core.data.layouts import Copy, Folder, Tree, choose_copy, samples
from mer_core.data.names import bare, class_name, loose, names_clip, plain
from mer_core.data.people import merged_spellings, subject_name
from mer_core.data.sheets import ANNOTATIONS, Columns, Row, Sheet, is_sheet, read_sheets, refuse_slips
from mer_core.errors import UserError

_COLUMNS = {
    **ANNOTATIONS,
    "label": ("estimatedemotion", "emotion", "label", "class"),  # a column `label` is often a user's code
    "clip": ("filename", "clip"),
}


@dataclass(frozen=True)
class CodingSheet:
    path: Path
    rows: dict[int, Row] = field(repr=False)  # by line
    whole: Sheet = field(repr=False)  # with the rows of other datasets, and the other columns

    def content(self) -> set[tuple[str, ...]]:
        """Return something that is equal for a sheet and its re-saved copy."""
        return {tuple(loose(row.get(column, "")) for column in _COLUMNS) for row in self.rows.values()}

    def clips(self) -> set[str]:
        return {loose(row.get("clip", "")) for row in self.rows.values()}


def _names_a_clip(description: Description, row: Row) -> bool:
    return bool(re.fullmatch(description.names.get("clip", ".+"), row.get("clip", ""), re.IGNORECASE))


def _is_own(description: Description) -> bool:
    return description not in CATALOGUE.values()


def _titles(description: Description) -> Columns:
    """A user's titles replace the usual ones. The catalogue's add to them, as copies of a sheet differ."""
    if _is_own(description):
        return _COLUMNS | description.columns
    return {name: (*description.columns.get(name, ()), *titles) for name, titles in _COLUMNS.items()}


def read_coding_sheet(path: Path, description: Description) -> CodingSheet:
    """Read a dataset's rows from a sheet. It is recognised by its columns and clips, whatever its name."""
    required = ["subject", "clip", "label"]
    if _is_own(description):
        required += description.columns
    elif description.has_sheet and description.micro_expressions:
        required += ["onset", "offset"]
    sheet = read_sheets(path, _titles(description), required)[0]
    rows = sheet.rows
    if not any(_names_a_clip(description, row) for row in rows.values()):
        raise UserError(f"{path.name} names no clip of {description.title}")
    # One sheet may list several datasets. A row that belongs to none of them stays, and is reported.
    others = [other for other in CATALOGUE.values() if "clip" in other.names]
    own = {
        line: row
        for line, row in rows.items()
        if _names_a_clip(description, row) or not any(_names_a_clip(other, row) for other in others)
    }
    return CodingSheet(path, own, sheet)


def _further_columns(description: Description, sheets: Sequence[CodingSheet]) -> dict[str, Cells]:
    """Return what the description's further sheets say of each clip, by its name. Any format will do."""
    stems = {plain(Path(name).stem if is_sheet(name) else name) for name in description.further_sheets}
    beside = {file for sheet in sheets for file in sheet.path.parent.iterdir() if is_sheet(file.name)}
    if _is_own(description) and (absent := stems - {plain(file.stem) for file in beside}):
        raise UserError(
            f"further_sheets: no sheet called {' or '.join(sorted(absent))} lies beside the first"
        )
    listed, found = set().union(*(sheet.clips() for sheet in sheets)), defaultdict[str, Cells](Cells)
    for file in sorted(file for file in beside if plain(file.stem) in stems):
        sheet = read_sheets(file, {"clip": _titles(description)["clip"]}, ["clip"])[0]
        names = {line: loose(row["clip"]) for line, row in sheet.rows.items()}
        if listed.isdisjoint(names.values()):
            raise UserError(f"{file.name} names no clip of the coding sheet: correct it, or move it away")
        for line, cells in sheet.other_columns().items():
            known = found[names[line]]
            if any(known.get(title, value) != value for title, value in cells.items()):
                raise UserError(
                    f"{file.name}, line {line}, gives {names[line]} other values than an earlier row"
                )
            known.update(cells)
    return found


def _readable(paths: Iterable[Path], description: Description, refusals: list[str]) -> list[CodingSheet]:
    sheets = []
    for path in paths:
        try:
            sheets.append(read_coding_sheet(path, description))
        except (UserError, OSError) as error:
            refusals.append(str(error))
    return sheets


def places_for_sheets(root: Path, inside: Sequence[Path], given: Sequence[Path]) -> Iterator[Sequence[Path]]:
    """The user's choice, then the sheets under the given folder, then those in the nearest folders above."""
    yield given
    yield inside
    for folder in root.parents[:3]:
        yield sorted(path for path in folder.glob("*") if is_sheet(path.name) and path not in inside)


def _find_sheets(
    description: Description, folders: Sequence[Folder], inside: Sequence[Path], given: Sequence[Path]
) -> list[CodingSheet]:
    """Return one sheet, or one for each part of a dataset that comes in parts."""
    refusals: list[str] = []
    for paths in places_for_sheets(folders[0].root, inside, given):
        if sheets := _readable(paths, description, refusals):
            break
    else:
        problem = f"{folders[0].root} holds {description.title}, but its coding sheet is not there"
        remedy = "no sheet that was given lists it" if given else "give it with --sheet FILE"
        if refusals and _is_own(description):
            problem, remedy = f"no sheet fits the description of {description.title}", "correct one of them"
        raise UserError("\n  ".join([f"{problem}: {remedy}", *refusals[:5]]))
    distinct: list[CodingSheet] = []
    for sheet in sorted(sheets, key=lambda sheet: -len(sheet.rows)):
        twin = next((other for other in distinct if other.clips() & sheet.clips()), None)
        if not twin:
            distinct.append(sheet)
        elif description.public and sheet.content() < twin.content():
            continue  # PEDFE's public copy has an excerpt beside its sheet
        elif sheet.content() != twin.content():
            raise UserError(
                f"{twin.path} and {sheet.path} are different {description.title} sheets: "
                "choose one with --sheet FILE"
            )
    present = {loose(folder.name) for folder in folders}
    return [sheet for sheet in distinct if sheet.clips() & present] or distinct[:1]


def datasets_in(tree: Tree, given: Sequence[Path]) -> dict[str, list[Folder]]:
    """Return each known dataset's folders. CASME's look like CASME II's, so the evidence decides."""
    claims = defaultdict(list)
    for name in filter(tree.folders.__contains__, CATALOGUE):
        by_root = defaultdict(list)
        for folder in tree.folders[name]:
            by_root[folder.root].append(folder)
        for folders in by_root.values():
            claims[folders[0].path].append((name, folders))
    datasets: dict[str, list[Folder]] = defaultdict(list)
    for rivals in claims.values():
        name, folders = rivals[0]
        if len(rivals) > 1:
            name, folders = max(rivals, key=lambda rival: _evidence(rival[0], rival[1], tree.sheets, given))
        datasets[name] += folders
    return dict(sorted(datasets.items()))


def _evidence(name: str, folders: Sequence[Folder], inside: Sequence[Path], given: Sequence[Path]) -> int:
    """Count the signs that folders are this dataset's: its frames' names, its folder's name, its sheet."""
    description, root = CATALOGUE[name], folders[0].root
    stems = [Path(sample.names[0]).stem for sample in samples(folders)]
    by_frames = any(re.fullmatch(description.frames or "", stem, re.IGNORECASE) for stem in stems)
    # A folder that is called just "casme" may be either.
    by_folder = any(dataset_name(part) == name and bare(part) != "casme" for part in root.parts[-3:])
    found = (_readable(paths, description, []) for paths in places_for_sheets(root, inside, given))
    sheets = next(filter(None, found), [])
    labels = {description.label(row.get("label", "")) for sheet in sheets for row in sheet.rows.values()} - {
        ""
    }
    lookalikes = [
        each for each in CATALOGUE.values() if each.names == description.names and each != description
    ]
    only_ours = set(description.labels).difference(*(each.labels for each in lookalikes))
    return by_frames + by_folder + 2 * bool(sheets) + 2 * bool(labels & only_ours)


def list_described(
    name: str,
    description: Description,
    folders: Sequence[Folder],
    inside: Sequence[Path],
    given: Sequence[Path],
    fps: float | None,
) -> Listing:
    """List the clips of the preferred copy among these folders."""
    copy = choose_copy(description, folders)
    if description.has_sheet:
        sheets = _find_sheets(description, copy.folders, inside, given)
    else:  # it needs none, but the user may give one with apexes or action units
        present = {loose(folder.name) for folder in copy.folders}
        sheets = [sheet for sheet in _readable(given, description, []) if sheet.clips() & present]
    if _is_own(description) or not description.has_sheet:
        for sheet in sheets:
            refuse_slips(sheet.path.name, _COLUMNS, sheet.whole.used, sheet.whole.unused)
    filmed = description
    if description.cameras:
        name = _camera(description, copy, fps)
        filmed = CATALOGUE[name]
    entries, findings = _join(name, description, filmed.fps or 0, sheets, copy)
    if _is_own(description):
        entries = with_distinct_names(entries)
    return _listing(name, filmed, copy, sheets, entries, findings)


def _camera(description: Description, copy: Copy, fps: float | None) -> str:
    if copy.camera:
        return description.cameras[copy.camera]
    for name in description.cameras.values():
        if CATALOGUE[name].fps == fps:
            return name
    rates = ", ".join(
        f"{CATALOGUE[n].fps:g} for {camera.upper()}" for camera, n in description.cameras.items()
    )
    raise UserError(
        f"{copy.root} holds {description.title}, but no folder names the camera: give --fps {rates}"
    )


def _listing(
    name: str,
    description: Description,
    copy: Copy,
    sheets: Sequence[CodingSheet],
    entries: Sequence[Entry],
    findings: list[Finding],
) -> Listing:
    """Tell from a few clips' frame numbers whether the folders hold clips or whole recordings."""
    by_path = {entry.frames: entry for entry in entries}
    some = samples([folder for folder in copy.folders if folder.path in by_path])
    renumbered = 2 * sum(is_renumbered(by_path[each.path].cells, each) for each in some) > len(some)
    has_onsets = any("onset" in entry.cells for entry in entries)
    recordings = has_onsets and not renumbered and all(each.numbers[0] <= 1 for each in some)
    if not some:
        variant = "compressed videos"
    elif copy.cropped:
        variant = "cropped"
    elif recordings:
        variant = "whole recordings"
    else:
        variant = "raw, onset to offset" if has_onsets else "raw"
    if renumbered:
        variant += ", renumbered"
    holds = "renumbered clip" if renumbered else "recording" if recordings else "clip"
    source = Source(
        name,
        f"{copy.camera.upper()} {variant}".strip(),
        sheet=" and ".join(_sheet_title(sheet, description) for sheet in sheets),
        description=description,
    )
    entries = [entry.within(holds, copy.cropped) for entry in entries]
    return Listing(source, entries, findings, [sheet.path for sheet in sheets])


def _sheet_title(sheet: CodingSheet, description: Description) -> str:
    """Its name, and its version if a relabelled clip tells it."""
    for clip, years in description.versions.items():
        for row in sheet.rows.values():
            is_that_clip = names_clip(clip, "", row.get("subject", ""), row.get("clip", ""))
            if is_that_clip and (year := years.get(class_name(row.get("label", "")))):
                return f"{sheet.path.name} ({year} version)"
    return sheet.path.name


def _join(
    dataset: str, description: Description, fps: float, sheets: Sequence[CodingSheet], copy: Copy
) -> tuple[list[Entry], list[Finding]]:
    """Join by subject and name, never by position, so that a missing row cannot shift the labels."""
    by_name = defaultdict(list)
    for folder in copy.folders:
        by_name[folder.subject, loose(folder.name), loose(folder.onset)].append(folder)
    further = _further_columns(description, sheets)
    other_columns = {sheet.path: sheet.whole.other_columns() for sheet in sheets}
    empty_cells = dict.fromkeys(title for cells in further.values() for title in cells)
    rows = [(sheet, line, row) for sheet in sheets for line, row in sheet.rows.items()]
    findings = merged_spellings(dataset, [row["subject"] for *_, row in rows if "subject" in row])
    entries, listed = [], set()
    for sheet, line, row in rows:
        if empty := [column for column in ("subject", "clip", "label") if column not in row]:
            if len(empty) < 3:
                findings.append(Finding.bad_line(sheet.path.name, line, empty))
            continue
        subject, name, onset = subject_name(description, row["subject"]), row["clip"], row.get("onset", "")
        # A path need not tell all three.
        places = [(subject, loose(name), loose(onset)), (subject, loose(name), ""), ("", loose(name), "")]
        near = next(filter(None, map(by_name.get, [*places, (subject, "", "")])), [])
        near = [folder for folder in near if plain(folder.name) == plain(name)] or near
        label = description.label(row["label"])
        near = [folder for folder in near if folder.label == label] or near
        listed.update(near)
        if description.several_per_recording:
            name = f"{name.lower()}_{onset}"
        if description.ignored_units and "units" in row:
            row = row | {"units": re.sub(description.ignored_units, "0", row["units"], flags=re.IGNORECASE)}
        cells = Cells(empty_cells | further.get(loose(row["clip"]), {}) | other_columns[sheet.path][line])
        clip = Clip(dataset, subject, name, label, fps, columns=cells)
        if len(near) > 1:
            problem = f"both {near[0].path} and {near[1].path} match its row"
            findings.append(Finding.fault(clip.id, problem, "Remove one"))
        if near and near[0].label in description.labels and near[0].label != label:
            problem = f"the sheet calls it {label}, and its path says {near[0].label}"
            entries.append(Entry(clip, None, row, fault=problem))
        else:
            entries.append(Entry(clip, near[0].path if near else None, row))
    for folder in (folder for folder in copy.folders if folder not in listed):
        if not description.has_sheet:
            entries.append(Entry(Clip(dataset, folder.subject, folder.name, folder.label, fps), folder.path))
        elif folder.path.name.lower() != "color":  # a recording may hold no clip
            where = "/".join(filter(None, [dataset, folder.subject, folder.name]))
            findings.append(Finding(where, "it has no row in the sheet", "left out", "Add a row to use it"))
    return entries, findings
