"""From the paths that a user gives to Datasets, without decoding a frame."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pydantic import PositiveFloat

from mer_core.data.catalogue import CATALOGUE
from mer_core.data.clips import Box, Clip
from mer_core.data.dataset import Dataset, Finding
from mer_core.data.entries import Entry, Listing, resolve
from mer_core.data.layouts import explore, is_sheet
from mer_core.data.licensed import CodingSheet, list_licensed, read_coding_sheet
from mer_core.data.names import dataset_name, names_clip, plain
from mer_core.data.precomputed import list_precomputed
from mer_core.data.protocols import apply_protocol
from mer_core.data.table import list_table, read_table
from mer_core.errors import UserError, unknown
from mer_core.settings import Settings


class Reading(Settings):
    """What the files themselves cannot tell."""

    protocol: str | None = None  # megc, five-class, all or a YAML file; each dataset has a default
    sheets: tuple[Path, ...] = ()  # coding sheets to use in place of those found
    cropped: bool | tuple[str, ...] = (
        False  # the frames show the face alone: in all datasets, or in those named
    )
    fps: PositiveFloat | None = None  # of the clips in a table that has no fps for them
    boxes: dict[str, Box] = {}  # noqa: RUF012  (clip to crop, in place of face detection)
    exclude: tuple[str, ...] = ()


def read_datasets(
    paths: Iterable[str | Path], reading: Reading, protocol: str | None = None
) -> list[Dataset]:
    """One Dataset for each found under the paths. Faults of single clips become findings.

    `protocol` takes the place of the three classic datasets' default.
    """
    given = [read_coding_sheet(_existing(path)) for path in reading.sheets]
    listings: list[Listing] = []
    for path in paths:
        listings += _list(
            _existing(path), reading, given, taken={listing.source.name for listing in listings}
        )
    names = [listing.source.name for listing in listings]
    for name in () if isinstance(reading.cropped, bool) else reading.cropped:
        if plain(name) not in {*map(plain, names), *CATALOGUE}:
            raise UserError(unknown("dataset", name, names))
    listed = [entry.clip for listing in listings for entry in listing.entries]
    datasets = []
    for whole in listings:
        listing, exclusions = apply_protocol(
            whole, reading.protocol or (protocol if whole.default_protocol == "megc" else None)
        )
        _check_patterns(exclusions, listed)
        datasets.append(_resolve_all(listing, reading))
    _check_patterns([*reading.exclude, *reading.boxes], listed)
    return datasets


def _existing(path: str | Path) -> Path:
    if not (found := Path(path).expanduser().absolute()).exists():
        raise UserError(f"{path} does not exist")
    return found.resolve() if ".." in found.parts else found


def _list(path: Path, reading: Reading, given: Sequence[CodingSheet], taken: set[str]) -> list[Listing]:
    if path.is_dir():
        tree = explore(path)
        if tree.copies:
            return [
                list_licensed(name, copies, tree.sheets, given, reading.fps)
                for name, copies in sorted(tree.copies.items())
            ]
        path = _only_table(path)
    name = path.stem
    while name in taken:  # two tables called clips.csv are two datasets
        name += "+"
    if path.suffix.lower() == ".npz":
        return [list_precomputed(path, name)]
    if not is_sheet(path.name):
        raise UserError(f"{path.name} is not a dataset folder, a table of clips (csv, xlsx, xls) or an .npz")
    try:
        sheet = read_coding_sheet(path)
    except UserError:
        return [list_table(path, name, reading.fps)]
    if copies := explore(path.parent).copies.get(sheet.dataset):
        return [list_licensed(sheet.dataset, copies, [], [sheet], reading.fps)]
    with suppress(UserError):
        if any((path.parent / row.get("path", "?")).exists() for row in read_table(path).rows.values()):
            return [list_table(path, name, reading.fps)]
    raise UserError(
        f"{path.name} is a coding sheet with no frames beside it: give their folder, and this with --sheet"
    )


def _only_table(folder: Path) -> Path:
    def tables() -> Iterator[Path]:
        for file in sorted(folder.iterdir()):
            with suppress(UserError):
                if is_sheet(file.name) and read_table(file):
                    yield file

    match list(tables()):
        case [table]:
            return table
        case [first, second, *_]:
            raise UserError(f"{first} and {second} both list clips: give the one that you mean")
    raise UserError(
        f"no dataset was found in {folder}. Expected are clip folders such as sub01/EP02_01f (CASME II), "
        "s1/micro/negative/s1_ne_01 (SMIC), 006/006_1_2 (SAMM) or spNO.1_b_166 (CAS(ME)³), unpacked; "
        "or a table with the columns path, subject and label"
    )


def _names(pattern: str, clip: Clip) -> bool:
    return names_clip(pattern, clip.dataset, clip.subject, clip.name)


def _check_patterns(patterns: Iterable[str], clips: Sequence[Clip]) -> None:
    """A pattern must name one clip or subject, unless it is meant for a dataset that was not given."""
    for pattern in patterns:
        people = sorted({clip.person for clip in clips if _names(pattern, clip)})
        elsewhere = dataset_name(pattern.partition("/")[0]) not in {None, *(clip.dataset for clip in clips)}
        if len(people) > 1:
            raise UserError(
                f"'{pattern}' names clips of both {people[0]} and {people[1]}: write dataset/subject/clip"
            )
        if not people and not elsewhere:
            raise UserError(unknown("clip", pattern, [clip.id for clip in clips]))


def _with_options(entry: Entry, reading: Reading) -> Entry:
    clip = entry.clip
    said_cropped = (
        reading.cropped
        if isinstance(reading.cropped, bool)
        else plain(clip.dataset) in map(plain, reading.cropped)
    )
    box = next((box for pattern, box in reading.boxes.items() if _names(pattern, clip)), None)
    return replace(entry, clip=replace(clip, cropped=clip.cropped or said_cropped, box=box))


def _resolve_all(listing: Listing, reading: Reading) -> Dataset:
    clips, findings, excluded = [], list(listing.findings), 0
    seen = Counter[str]()
    for entry in sorted(listing.entries, key=lambda entry: entry.clip.id):
        clip = entry.clip
        seen[clip.id] += 1
        if any(_names(pattern, clip) for pattern in reading.exclude):
            findings.append(
                Finding(
                    clip.id,
                    "you excluded it",
                    "left out; the protocol is incomplete",
                    "Drop it from --exclude",
                )
            )
            excluded += 1
        elif seen[clip.id] > 1:
            findings.append(Finding.bad_clip(clip.id, "it is listed twice", "Remove one of its rows"))
        elif clip.precomputed is not None:
            clips.append(clip)
        else:
            try:
                clip, noticed = resolve(_with_options(entry, reading))
                clips.append(clip)
                findings += noticed
            except (UserError, OSError) as error:
                findings.append(Finding.bad_clip(clip.id, error))
    name = listing.source.name
    if not listing.entries or excluded == len(listing.entries):
        findings.append(Finding.fault(name, "it has no clips", "Check its rows and the protocol"))
    if unknown_apex := sum(
        entry.clip.precomputed is None and "apex" not in entry.cells for entry in listing.entries
    ):
        problem = f"{unknown_apex} of its {len(listing.entries)} clips have no annotated apex"
        findings.append(
            Finding(
                name,
                problem,
                "estimated for methods that need one",
                "A sheet or table can give it in an apex column",
            )
        )
    return Dataset(tuple(clips), (replace(listing.source, excluded=excluded),), tuple(findings))
