"""From one path to the clips that it lists: a dataset's folder, a table, an .npz, or MEGC2019's flow."""

import hashlib
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from mer_core.clips import Clip
from mer_core.errors import UserError, unknown
from mer_core.lab.data.catalogue import (
    CATALOGUE,
    SYNTHETIC,
    Counts,
    Description,
    dataset_name,
    read_description,
)
from mer_core.lab.data.dataset import Source
from mer_core.lab.data.described import (
    DESCRIPTION_FILE,
    FLOW_FOLDER,
    OTHER_SHEETS,
    datasets_in,
    explore,
    list_described,
    places_for_sheets,
    read_coding_sheet,
    recognise,
)
from mer_core.lab.data.entries import ListedClip, Listing, parse_units, with_distinct_names
from mer_core.lab.data.footage import read_image
from mer_core.lab.data.names import Cells, as_values, class_name, is_missing, loose, parse_number, plain
from mer_core.lab.data.people import Finding, identify, subject_name
from mer_core.lab.data.sheets import ANNOTATIONS, NoHeader, Sheet, is_sheet, read_sheets, refuse_slips


def list_path(path: Path, sheets: Sequence[Path], fps: float | None, taken: Collection[str]) -> list[Listing]:
    """Return a listing for each dataset at this path. `taken` holds the names of those listed before."""
    if (path / DESCRIPTION_FILE).is_file():
        path = path / DESCRIPTION_FILE
    if path.suffix.lower() in (".yaml", ".yml"):
        return [_list_own_description(path, sheets, fps, taken)]
    if path.name.lower() == FLOW_FOLDER:
        return [list_flow_folder(path, [], sheets)]
    if path.is_dir():
        found, inside, flow_folders = explore(path)
        listings = [
            list_described(name, CATALOGUE[name], folders, inside, sheets, fps)
            for name, folders in datasets_in(found, inside, sheets).items()
        ]
        listings += [list_flow_folder(folder, inside, sheets) for folder in flow_folders]
        if listings:
            return listings
        path = _only_table(path)
    if path.suffix.lower() == ".npz":
        return [list_precomputed(path, _unused(path.stem, taken))]
    if not is_sheet(path.name):
        raise UserError(f"{path.name} is not a dataset folder, a table of clips (csv, xlsx, xls) or an .npz")
    try:
        return _list_coding_sheet(path, fps) or [list_table(path, _unused(path.stem, taken))]
    except NoHeader as error:
        raise UserError(f"{error}\n{OTHER_SHEETS}") from None


def _unused(name: str, taken: Collection[str]) -> str:
    while name in taken:  # two tables called clips.csv are two datasets
        name += "+"
    return name


def _list_own_description(
    file: Path, sheets: Sequence[Path], fps: float | None, taken: Collection[str]
) -> Listing:
    description = read_description(file)
    name = _unused(description.title.replace("/", "-"), taken)
    root = (file.parent / description.root.expanduser()).resolve() if description.root else file.parent
    if not root.is_dir():
        raise UserError(f"{file}: its root {root} is not a folder")
    found, inside, _ = explore(root, {name: description})
    if description.root:
        beside = [each.resolve() for each in sorted(file.parent.iterdir()) if is_sheet(each.name)]
        inside += [each for each in beside if each not in inside]
    if not found:
        raise UserError(f"no folder or video under {root} matches the paths in {file.name}")
    # A licence comes with the footage, whatever the file calls it. Of lookalikes, the first one wins.
    folders = found[name]
    known = {dataset_name(description.title), dataset_name(root.name)}
    known |= {next(iter(recognise(folder.path)), None) for folder in folders}
    terms = [CATALOGUE[each] for each in CATALOGUE if each in known]
    listing = list_described(name, description.under_terms_of(terms), folders, inside, sheets, fps)
    subjects = {entry.clip.subject for entry in listing.entries}
    for subject in (subject_name(description, text) for text in description.barred):
        if subject not in subjects and not subject.isdigit():  # a licence may list numbers without clips
            raise UserError(f"{file}: barred has an {unknown('subject', subject, subjects)}")
    return listing


def _list_coding_sheet(path: Path, fps: float | None) -> list[Listing]:
    """Return the datasets beside a coding sheet, or none if it is a table of the user's own clips."""
    with suppress(UserError):
        if any((path.parent / row.get("path", "?")).exists() for row in read_table(path).rows.values()):
            return []
    if read_flow_sheet(path):
        *_, folders = explore(path.parent)
        if not folders:
            raise UserError(f"{path.name} lists flow images, but no folder {FLOW_FOLDER} lies beside it")
        return [list_flow_folder(folder, [], [path]) for folder in folders]
    fitting = []
    for name, description in CATALOGUE.items():
        with suppress(UserError):
            if description.paths and description.has_sheet and read_coding_sheet(path, description):
                fitting.append(name)
    if not fitting:
        return []
    found, inside, _ = explore(path.parent)
    datasets = datasets_in(found, inside, [path])
    if present := [name for name in datasets if name in fitting]:
        return [list_described(name, CATALOGUE[name], datasets[name], [], [path], fps) for name in present]
    if any("clip" in CATALOGUE[name].names for name in fitting):
        raise UserError(
            f"{path.name} is a coding sheet with no frames beside it: give their folder, and this as --sheet"
        )
    return []


def _only_table(folder: Path) -> Path:
    tables, refusals = [], []
    for file in sorted(folder.iterdir()):
        try:
            if is_sheet(file.name) and read_table(file):
                tables.append(file)
        except NoHeader as error:
            refusals.append(str(error))
        except UserError as error:  # it may well be the table, so its cause comes first
            refusals.insert(0, str(error))
    if len(tables) > 1:
        raise UserError(f"{tables[0]} and {tables[1]} both list clips: give the one that you mean")
    if tables:
        return tables[0]
    if refusals:
        raise UserError("\n  ".join([f"no table in {folder} can be used:", *refusals[:5], OTHER_SHEETS]))
    raise UserError(
        f"no dataset was found in {folder}. Expected are clip folders such as sub01/EP02_01f (CASME II), "
        "s1/micro/negative/s1_ne_01 (SMIC) or 006/006_1_2 (SAMM), or videos such as 1_dg_1.avi (PEDFE), "
        "unpacked; CausalNet's folder of flow; a table with the columns path, "
        f"subject and label; or a {DESCRIPTION_FILE} that describes the folders, as docs/datasets.md shows"
    )


_REQUIRED = ("path", "subject", "label")
_TABLE_COLUMNS = {
    **ANNOTATIONS,
    "path": ("path", "filepath", "file", "video", "folder", "filename"),
    "name": ("clip",),
    "dataset": ("dataset",),
    "cropped": ("cropped",),
    "box": ("box",),
}


def read_table(path: Path) -> Sheet:
    sheet, *others = read_sheets(path, _TABLE_COLUMNS, _REQUIRED)
    if others:
        raise UserError(f"{path.name} lists clips in both '{sheet.tab}' and '{others[0].tab}': keep one tab")
    return sheet


def list_table(path: Path, name: str) -> Listing:
    sheet = read_table(path)
    refuse_slips(path.name, _TABLE_COLUMNS, sheet.used, sheet.unused)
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
        entries.append(ListedClip(clip, file, row))
    return Listing(Source(name, "a table of clips", sheet=path.name), with_distinct_names(entries), findings)


_ARRAYS = ("x", "label", "subject", "dataset", "clip", "action_units")


def list_precomputed(path: Path, name: str) -> Listing:
    try:
        with np.load(path) as archive:
            arrays = {plain(key): archive[key] for key in archive}
    except ValueError, TypeError, EOFError, BadZipFile:
        raise UserError(
            f"{path.name} is not an .npz of plain arrays: store text with dtype str, not object"
        ) from None
    if missing := [key for key in ("x", "label", "subject") if key not in arrays]:
        raise UserError(f"{path.name} has no array {', '.join(map(repr, missing))}")
    x = arrays["x"]
    if x.ndim < 2 or x.dtype.kind not in "buif" or not np.isfinite(x).all():
        raise UserError(f"x in {path.name} must hold one array of finite numbers per clip")

    def column(key: str, default: list[str], may_be_empty: bool = False) -> list[str]:
        if key not in arrays:
            return default
        texts = [text.strip() for text in _texts(arrays[key], f"{key} in {path.name}", len(x))]
        gaps = [str(at) for at, text in enumerate(texts) if is_missing(text)]
        if gaps and not may_be_empty:
            raise UserError(f"{key} in {path.name} has missing values, at positions {', '.join(gaps[:10])}")
        return texts

    origins, units = column("dataset", [""] * len(x)), column("action_units", [""] * len(x), True)
    names, labels = column("clip", [str(at + 1) for at in range(len(x))]), column("label", [])
    datasets = [origin.removesuffix(SYNTHETIC) for origin in origins]
    people, findings = identify(name, datasets, column("subject", []))
    others = {
        key: as_values(column(key, [], may_be_empty=True))
        for key, values in arrays.items()
        if key not in _ARRAYS and values.shape == (len(x),)
    }
    refuse_slips(path.name, {key: (key,) for key in _ARRAYS}, arrays, others)
    entries = []
    for at, inputs in enumerate(x):
        try:
            coded = parse_units(units[at])
        except UserError as error:
            raise UserError(f"{path.name}, position {at}: {error}") from None
        clip = Clip(
            *people[at],
            names[at],
            class_name(labels[at]),
            units=coded,
            columns=Cells({key: values[at] for key, values in others.items()}),
            generated=origins[at].endswith(SYNTHETIC),
        )
        entries.append(ListedClip(holding(clip, inputs)))
    return Listing(Source(name, "precomputed inputs"), entries, findings)


def holding(clip: Clip, inputs: np.ndarray) -> Clip:
    """Return the clip with these inputs in place of footage."""
    digest = hashlib.sha256(f"{inputs.shape} {inputs.dtype}".encode() + inputs.tobytes()).hexdigest()[:32]
    values = hashlib.sha256(inputs.astype(np.float32).tobytes()).hexdigest()[:16]  # equal in any type
    return replace(clip, precomputed=inputs, digest=digest, prints=frozenset([values]))


def _texts(values: np.ndarray, where: str, clips: int) -> list[str]:
    if values.shape != (clips,):
        raise UserError(f"{where} must hold one value for each of its {clips} clips")
    if values.dtype.kind == "f":  # pandas stores whole numbers so, once a column has had a gap
        return [str(int(value)) if value.is_integer() else str(value) for value in values.tolist()]
    try:
        return (np.char.decode(values, "utf-8") if values.dtype.kind == "S" else values.astype(str)).tolist()
    except UnicodeDecodeError:
        raise UserError(f"{where} holds bytes that are not UTF-8: store text with dtype str") from None


_FLOW_COLUMNS = {"dataset": ("dataset",), "subject": ("sub",), "clip": ("filename_o",), "label": ("label",)}
_FLOW_CLASSES = {0.0: "negative", 1.0: "positive", 2.0: "surprise"}
_FLOW = Description(
    title="MEGC2019 flow",
    default_protocol="megc",
    published=dict.fromkeys(["megc", "five-class", "all"], Counts(clips=442, subjects=68)),
    citation="The flow is CausalNet's (ICCV 2025). It is the motion of real micro-expressions, "
    "which the authors of CASME II, SMIC and SAMM filmed.",
)


def read_flow_sheet(path: Path) -> Sheet | None:
    try:
        return read_sheets(path, _FLOW_COLUMNS, list(_FLOW_COLUMNS))[0]
    except UserError, OSError:
        return None


def _class_of(label: str) -> str:
    return _FLOW_CLASSES.get(parse_number(label), class_name(label))


def _find_flow_sheet(folder: Path, inside: Sequence[Path], given: Sequence[Path]) -> tuple[Path, Sheet]:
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
    path, sheet = _find_flow_sheet(folder, inside, given)
    rows, findings = {}, []
    for line, row in sheet.rows.items():
        if empty := [column for column in _FLOW_COLUMNS if is_missing(row.get(column, ""))]:
            findings.append(Finding.bad_line(path.name, line, empty))
        elif _class_of(row["label"]) not in _FLOW_CLASSES.values():
            problem = f"its label '{row['label']}' is not 0, 1 or 2"
            findings.append(Finding.fault(f"{path.name}, line {line}", problem, "Correct the row"))
        else:
            rows[line] = row
    cells = ([row[column] for row in rows.values()] for column in ("dataset", "subject"))
    people, spellings = identify(_FLOW.title, *cells)
    images = {loose(file.stem): file for file in folder.iterdir() if file.suffix.lower() == ".png"}
    entries, other_columns = [], sheet.other_columns()
    for (line, row), person in zip(rows.items(), people, strict=True):
        clip = Clip(*person, row["clip"], _class_of(row["label"]), columns=other_columns[line])
        file = images.get(loose(f"{row['subject']}_{row['clip']}"))
        if file and (flow := read_image(str(file), colour=True)) is not None:
            entries.append(ListedClip(holding(clip, flow)))
        else:
            problem = f"{file.name} is damaged" if file else "the sheet lists it, but it has no image"
            entries.append(ListedClip(clip, fault=problem))
    source = Source(_FLOW.title, "precomputed inputs", sheet=path.name, description=_FLOW)
    return Listing(source, entries, [*findings, *spellings], [path])
