"""The one reader of described datasets: it finds the clip folders, and joins a sheet's rows to them."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from mer_core.clips import Clip
from mer_core.errors import UserError
from mer_core.lab.data.catalogue import CATALOGUE, Description, dataset_name
from mer_core.lab.data.dataset import Source
from mer_core.lab.data.entries import ListedClip, Listing, is_renumbered, with_distinct_names
from mer_core.lab.data.footage import VIDEO_SUFFIXES, Footage, image_size, open_footage
from mer_core.lab.data.names import Cells, bare, class_name, loose, names_clip, plain
from mer_core.lab.data.people import Finding, merged_spellings, subject_name
from mer_core.lab.data.sheets import ANNOTATIONS, Columns, Row, Sheet, is_sheet, read_sheets, refuse_slips

DESCRIPTION_FILE = "dataset.yaml"
OTHER_SHEETS = (
    f"For a sheet with other columns, or without paths, describe the dataset in a {DESCRIPTION_FILE}, "
    "as docs/datasets.md shows. With `root`, that file may lie outside the dataset's folder"
)
_MAX_DEPTH = 10
_MAX_FOLDERS = 50_000
FLOW_FOLDER = "stsnet_whole_norm_u_v_os"  # in which CausalNet publishes the flow of MEGC2019's clips
_SKIPPED = ("non_micro", "depth", "__macosx")


@dataclass(frozen=True)
class ClipFolder:
    """One clip's folder or video, or one whole recording, with all that its path tells."""

    path: Path
    root: Path  # of its copy of the dataset
    subject: str
    name: str  # empty for a recording that holds all of a subject's clips
    label: str
    onset: str
    # Of its whole copy, once that has been chosen:
    camera: str = ""
    cropped: bool = False


def explore(
    top: Path, descriptions: Mapping[str, Description] = CATALOGUE
) -> tuple[dict[str, list[ClipFolder]], list[Path], list[Path]]:
    """Return each dataset's clip folders, the sheets, and the folders of flow. It never enters a clip."""
    folders, sheets, flow_folders = defaultdict(list), [], []
    waiting, seen = [(top, 0)], set()
    while waiting:
        folder, depth = waiting.pop()
        if (real := folder.resolve()) in seen or not os.access(folder, os.R_OK):
            continue
        seen.add(real)
        if len(seen) > _MAX_FOLDERS:
            raise UserError(f"{top} holds over {_MAX_FOLDERS:,} folders: give the dataset's own folder")
        for item in sorted(os.scandir(folder), key=lambda item: item.name):
            if item.name.startswith(".") or item.name.lower() in _SKIPPED:
                continue
            if is_sheet(item.name) and item.is_file():
                sheets.append(Path(item.path))
            elif item.name.lower() == FLOW_FOLDER:
                flow_folders.append(Path(item.path))
            elif item.is_dir() or item.name.lower().endswith(VIDEO_SUFFIXES):
                # A user's own description has free names, and must not match the folders above it.
                matches = recognise(Path(item.path), descriptions, None if descriptions is CATALOGUE else top)
                for name, match in matches.items():
                    folders[name].append(match)
                if not matches and item.is_dir() and depth < _MAX_DEPTH:
                    waiting.append((Path(item.path), depth + 1))
    return folders, sheets, flow_folders


def recognise(
    path: Path, descriptions: Mapping[str, Description] = CATALOGUE, within: Path | None = None
) -> dict[str, ClipFolder]:
    """Return what this path would be in each dataset whose clips are named like it."""
    stem = path.with_suffix("") if path.suffix.lower() in VIDEO_SUFFIXES else path
    text = "/" + stem.relative_to(within).as_posix() if within else stem.as_posix()
    found = {}
    for name, description in descriptions.items():
        match = next(filter(None, (pattern.search(text) for pattern in description.patterns())), None)
        if not match or (within and path.is_dir() and any(each.is_dir() for each in os.scandir(path))):
            continue
        parts = match.groupdict()
        found[name] = ClipFolder(
            path,
            root=path.parents[match[0].count("/") - 1],
            subject=subject_name(description, parts["subject"]) if "subject" in parts else "",
            name=parts.get("clip", "" if "recording" in parts else stem.name),
            label=description.label(parts.get("label", "")),
            onset=parts.get("onset", ""),
        )
    return found


def samples(folders: Sequence[ClipFolder]) -> list[Footage]:
    """Return the frames of a few folders. Those that cannot be listed are reported with their clips."""
    found = []
    for folder in [folder for folder in folders if folder.path.is_dir()][:8]:
        with suppress(UserError):
            found.append(open_footage(folder.path))
    return found


def choose_copy(description: Description, folders: Sequence[ClipFolder]) -> list[ClipFolder]:
    """Return the preferred variant among those present: cropped, then raw clips, recordings and videos."""
    by_root = defaultdict(list)
    for folder in folders:
        by_root[folder.root].append(folder)
    copies, ranks = {}, {}
    for root, own in by_root.items():
        own = [folder for folder in own if folder.path.is_dir()] or own  # a video may lie beside its frames
        some = samples(own)
        words = re.findall("[a-z]+", " ".join(root.parts[-2:]).lower())
        camera = next((word for word in reversed(words) if word in description.cameras), "")
        cropped = _is_cropped(description, root, some)
        copies[root] = [replace(folder, camera=camera, cropped=cropped) for folder in own]
        are_recordings = all(sample.numbers[0] <= 1 for sample in some) and not cropped
        cameras = [*description.cameras, ""]
        ranks[root] = cameras.index(camera), not cropped, not some, are_recordings

    roots = sorted(root for root, rank in ranks.items() if rank == min(ranks.values()))
    homes: dict[tuple[str, str, str], Path] = {}
    chosen = [folder for root in roots for folder in copies[root]]
    for folder in chosen:
        home = homes.setdefault((folder.subject, folder.name, folder.onset), folder.root)
        if home != folder.root:
            raise UserError(f"{home} and {folder.root} hold the same dataset: give the folder that you mean")
    return chosen


def _is_cropped(description: Description, root: Path, some: Sequence[Footage]) -> bool:
    """The description or the names must say so, and the frames must not be a camera's whole picture."""
    sizes = [size for sample in some if (size := image_size(sample.path / sample.names[0]))]
    if description.cropped:
        return description.raw_size not in sizes
    folders = " ".join(root.parts[-2:]).lower()
    named = any(sample.names[0].lower().startswith("reg_") for sample in some)
    named = named or bool(re.search(r"(?<!un)(?<!not.)(?<!no.)crop", folders))
    whole_pictures = any(size == description.raw_size or size[0] > 1.2 * size[1] for size in sizes)
    return named and not whole_pictures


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
    description: Description, folders: Sequence[ClipFolder], inside: Sequence[Path], given: Sequence[Path]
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
        elif refusals:
            refusals = [*refusals[:4], OTHER_SHEETS]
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


def datasets_in(
    found: Mapping[str, Sequence[ClipFolder]], inside: Sequence[Path], given: Sequence[Path]
) -> dict[str, list[ClipFolder]]:
    """Return each known dataset's folders. CASME's look like CASME II's, so the evidence decides."""
    claims = defaultdict(list)
    for name in (name for name in CATALOGUE if name in found):
        by_root = defaultdict(list)
        for folder in found[name]:
            by_root[folder.root].append(folder)
        for folders in by_root.values():
            claims[folders[0].path].append((name, folders))
    datasets: dict[str, list[ClipFolder]] = defaultdict(list)
    for rivals in claims.values():
        name, folders = rivals[0]
        if len(rivals) > 1:
            name, folders = max(rivals, key=lambda rival: _evidence(rival[0], rival[1], inside, given))
        datasets[name] += folders
    return dict(sorted(datasets.items()))


def _evidence(name: str, folders: Sequence[ClipFolder], inside: Sequence[Path], given: Sequence[Path]) -> int:
    """Count the signs that folders are this dataset's: its frames' names, its folder's name, its sheet."""
    description, root = CATALOGUE[name], folders[0].root
    stems = [Path(sample.names[0]).stem for sample in samples(folders)]
    by_frames = any(re.fullmatch(description.frames or "", stem, re.IGNORECASE) for stem in stems)
    # A folder that is called just "casme" may be either.
    by_folder = any(dataset_name(part) == name and bare(part) != "casme" for part in root.parts[-3:])
    found = (_readable(paths, description, []) for paths in places_for_sheets(root, inside, given))
    sheets = next(filter(None, found), [])
    labels = {description.label(row.get("label", "")) for sheet in sheets for row in sheet.rows.values()}
    lookalikes = [
        each for each in CATALOGUE.values() if each.names == description.names and each != description
    ]
    only_ours = set(description.labels).difference(*(each.labels for each in lookalikes))
    return by_frames + by_folder + 2 * bool(sheets) + 2 * bool(labels & only_ours)


def list_described(
    name: str,
    description: Description,
    folders: Sequence[ClipFolder],
    inside: Sequence[Path],
    given: Sequence[Path],
    fps: float | None,
) -> Listing:
    """List the clips of the preferred copy among these folders."""
    copy = choose_copy(description, folders)
    if description.has_sheet:
        sheets = _find_sheets(description, copy, inside, given)
    else:  # it needs none, but the user may give one with apexes or action units
        present = {loose(folder.name) for folder in copy}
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


def _camera(description: Description, copy: Sequence[ClipFolder], fps: float | None) -> str:
    if copy[0].camera:
        return description.cameras[copy[0].camera]
    for name in description.cameras.values():
        if CATALOGUE[name].fps == fps:
            return name
    rates = ", ".join(
        f"{CATALOGUE[n].fps:g} for {camera.upper()}" for camera, n in description.cameras.items()
    )
    raise UserError(
        f"{copy[0].root} holds {description.title}, but no folder names the camera: give --fps {rates}"
    )


def _listing(
    name: str,
    description: Description,
    copy: Sequence[ClipFolder],
    sheets: Sequence[CodingSheet],
    entries: Sequence[ListedClip],
    findings: list[Finding],
) -> Listing:
    """Tell from a few clips' frame numbers whether the folders hold clips or whole recordings."""
    by_path = {entry.frames: entry for entry in entries}
    some = samples([folder for folder in copy if folder.path in by_path])
    renumbered = 2 * sum(is_renumbered(by_path[each.path].cells, each) for each in some) > len(some)
    has_onsets = any("onset" in entry.cells for entry in entries)
    recordings = has_onsets and not renumbered and all(each.numbers[0] <= 1 for each in some)
    if not some:
        variant = "compressed videos"
    elif copy[0].cropped:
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
        f"{copy[0].camera.upper()} {variant}".strip(),
        sheet=" and ".join(_sheet_title(sheet, description) for sheet in sheets),
        description=description,
    )
    entries = [entry.within(holds, copy[0].cropped) for entry in entries]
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
    dataset: str,
    description: Description,
    fps: float,
    sheets: Sequence[CodingSheet],
    copy: Sequence[ClipFolder],
) -> tuple[list[ListedClip], list[Finding]]:
    """Join by subject and name, never by position, so that a missing row cannot shift the labels."""
    by_name = defaultdict(list)
    for folder in copy:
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
            entries.append(ListedClip(clip, None, row, fault=problem))
        else:
            entries.append(ListedClip(clip, near[0].path if near else None, row))
    for folder in (folder for folder in copy if folder not in listed):
        if not description.has_sheet:
            entries.append(
                ListedClip(Clip(dataset, folder.subject, folder.name, folder.label, fps), folder.path)
            )
        elif folder.path.name.lower() != "color":  # a recording may hold no clip
            where = "/".join(filter(None, [dataset, folder.subject, folder.name]))
            findings.append(Finding(where, "it has no row in the sheet", "left out", "Add a row to use it"))
    return entries, findings
