"""From the paths and options that a user gives to Datasets, without decoding a frame."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, PositiveFloat, field_validator

from mer_core.clips import Box, Clip
from mer_core.errors import UserError, unknown
from mer_core.lab.data.catalogue import (
    CATALOGUE,
    PROTOCOLS,
    Description,
    Protocol,
    dataset_name,
    dataset_title,
)
from mer_core.lab.data.dataset import Dataset
from mer_core.lab.data.entries import ListedClip, Listing, resolve
from mer_core.lab.data.listing import list_path
from mer_core.lab.data.names import Cells, is_blank, names_clip, plain
from mer_core.lab.data.people import Finding, identify
from mer_core.lab.data.sheets import grids
from mer_core.lab.files import read_yaml
from mer_core.settings import Settings


class Reading(Settings):
    """What the files themselves cannot tell."""

    protocol: str | None = None  # megc, five-class, all or a YAML file; each dataset has a default
    sheets: tuple[Path, ...] = ()  # coding sheets to use in place of those found
    cropped: bool | tuple[str, ...] = False  # the frames show the face alone: in all datasets, or in these
    fps: PositiveFloat | None = None
    boxes: dict[str, Box] = Field(default_factory=dict)  # a clip's crop, in place of face detection
    exclude: tuple[str, ...] = ()
    subjects: Literal["same", "different"] | None = None  # what equal names in two own datasets mean

    @field_validator("cropped", mode="before")
    @classmethod
    def _a_name_is_a_list_of_one(cls, value: Any) -> Any:
        is_name = isinstance(value, str) and value.lower() not in ("true", "false", "yes", "no", "on", "off")
        return [value] if is_name else value

    @field_validator("subjects", mode="before")
    @classmethod
    def _in_any_letter_case(cls, value: Any) -> Any:
        return plain(value) if isinstance(value, str) else value


def read_datasets(
    paths: Iterable[str | Path], reading: Reading, protocol: str | None = None, fps_is_shared: bool = False
) -> list[Dataset]:
    """Return a Dataset for each one found under the paths. Faults of single clips become findings.

    `protocol` replaces the default of the three classic datasets, unless `reading` names one.
    `fps_is_shared` means that `reading.fps` was given for other data too, and so need not apply here.
    """
    sheets = [_existing(path) for path in reading.sheets]
    for sheet in sheets:
        next(grids(sheet), None)  # one that cannot be read says why, before another is found in its place
    listings: list[Listing] = []
    for path in paths:
        found = list_path(_existing(path), sheets, reading.fps, {each.source.name for each in listings})
        listings += [replace(each, source=replace(each.source, given_as=Path(path))) for each in found]
    if unused := set(sheets).difference(*(listing.sheets for listing in listings)):
        raise UserError(
            f"--sheet {', '.join(sorted(sheet.name for sheet in unused))} lists none of the datasets given. "
            "It needs columns for the subject, the clip and the label"
        )
    listings = _with_fps(_with_people_settled(listings, reading.subjects), reading.fps, fps_is_shared)

    listed = [entry.clip for listing in listings for entry in listing.entries]
    _check_patterns([*reading.exclude, *reading.boxes], listed)
    if own_protocol := read_protocol(reading.protocol):
        _check_protocol(own_protocol, listings)
    for listing in listings:
        if (description := listing.source.description) and description not in CATALOGUE.values():
            for described in description.protocols.values():
                _check_protocol(described, [listing])
    cropped = _cropped_datasets(reading.cropped, listings)
    datasets = []
    for listing in listings:
        default = listing.source.description.default_protocol if listing.source.description else "all"
        choice = protocol if protocol and default == "megc" else default
        if reading.protocol and not is_for_others(reading.protocol, listing, listings):
            choice = reading.protocol
        dataset = _resolve_all(apply_protocol(listing, choice, own_protocol), reading, cropped)
        left_out = {entry.clip.person for entry in listing.entries} - set(dataset.subjects)
        datasets.append(replace(dataset, people_left_out=tuple(sorted(left_out))))
    return datasets


def _existing(path: str | Path) -> Path:
    if not (found := Path(path).expanduser().absolute()).exists():
        raise UserError(f"{path} does not exist")
    return found.resolve() if ".." in found.parts else found


def _with_people_settled(listings: list[Listing], subjects: str | None) -> list[Listing]:
    """Name each person in one way, and apply what the user has said of namesakes. Dataset checks the rest."""
    listings = _with_one_spelling(listings)
    given = Counter(name for each in listings for name in {entry.clip.dataset for entry in each.entries})
    for name in sorted(given.keys() & CATALOGUE.keys()):
        if given[name] > 1 and any(each.source.name == name for each in listings):
            raise UserError(f"{dataset_title(name)}'s subjects are given twice, and would leak across folds")
    if subjects == "different":
        return [replace(each, source=replace(each.source, told_apart=True)) for each in listings]
    if subjects != "same" or len(given) < 2:
        return listings
    own = [each for each in listings if any(entry.clip.dataset not in CATALOGUE for entry in each.entries)]
    if len(given.keys() - CATALOGUE.keys()) < 2:
        raise UserError(
            f"--subjects same joins datasets of your own, and these are {' and '.join(given)}: "
            "to add clips to a published dataset, list all in one table, with its name under `dataset`"
        )
    return _with_one_spelling([_merged(own), *(each for each in listings if each not in own)])


def _merged(listings: Sequence[Listing]) -> Listing:
    """Make one dataset of the user's own, which hold the same people. Every licence term stays."""
    name, entries = "+".join(each.source.name for each in listings), []
    for entry in (entry for listing in listings for entry in listing.entries):
        if (clip := entry.clip).dataset not in CATALOGUE:
            clip = replace(clip, dataset=name, name=f"{clip.dataset}_{clip.name}")
        entries.append(replace(entry, clip=clip))
    descriptions = [each.source.description for each in listings if each.source.description]
    for each in descriptions:
        if each.default_protocol in each.protocols:
            raise UserError(
                f"--subjects same cannot join {each.title}, which has a protocol of its own: "
                "describe all the clips in one dataset.yaml, or move the protocol to a file for --protocol"
            )
    description = Description(title=name).under_terms_of(descriptions) if descriptions else None
    source = replace(listings[0].source, name=name, sheet="", description=description)
    return Listing(source, entries, [finding for each in listings for finding in each.findings])


def _with_one_spelling(listings: list[Listing]) -> list[Listing]:
    """Two tables of one dataset may spell a subject in two ways."""
    clips = [entry.clip for each in listings for entry in each.entries]
    people, findings = identify("", [clip.dataset for clip in clips], [clip.subject for clip in clips])
    renamed = {clip: replace(clip, dataset=a, subject=b) for clip, (a, b) in zip(clips, people, strict=True)}
    return [
        replace(
            listing,
            entries=[replace(entry, clip=renamed[entry.clip]) for entry in listing.entries],
            findings=[*listing.findings, *(findings if listing is listings[0] else [])],
        )
        for listing in listings
    ]


def _with_fps(listings: list[Listing], fps: float | None, is_shared: bool) -> list[Listing]:
    """Give `--fps` to the clips that have no rate. If there are none, it is meant for a known dataset."""

    def lacks_rate(entry: ListedClip) -> bool:
        return entry.frames is not None and not entry.clip.fps and is_blank(entry.cells.get("fps", ""))

    if not fps:
        return listings
    entries = [entry for listing in listings for entry in listing.entries]
    needed = is_shared or any(map(lacks_rate, entries))
    if not needed and not any(entry.clip.fps or entry.cells.get("fps") == f"{fps:g}" for entry in entries):
        raise UserError(f"--fps {fps:g} applies to no clip: each has its own rate, or holds no frames")
    changed = []
    for listing in listings:
        own_rate = listing.source.description and listing.source.description.fps
        overridden = bool(own_rate and own_rate != fps and not needed)
        findings = list(listing.findings)
        if own_rate and own_rate != fps:
            problem = f"it was filmed at {own_rate:g} fps, and --fps gives {fps:g}"
            action = f"read at {fps:g} fps" if overridden else "--fps is used only for clips without a rate"
            findings.append(Finding(listing.source.name, problem, action, "Check that this is meant"))
        entries = [
            replace(entry, clip=replace(entry.clip, fps=fps)) if overridden or lacks_rate(entry) else entry
            for entry in listing.entries
        ]
        source = replace(listing.source, altered=overridden)
        changed.append(replace(listing, source=source, entries=entries, findings=findings))
    return changed


def _cropped_datasets(cropped: bool | Sequence[str], listings: Sequence[Listing]) -> set[str]:
    """Return the datasets that the user calls cropped. A table's name stands for all of its rows."""
    names = {each.source.name: {entry.clip.dataset for entry in each.entries} for each in listings}
    names |= {name: {name} for own in list(names.values()) for name in own if name not in names}
    if isinstance(cropped, bool):
        return set(names) if cropped else set()
    by_spelling, chosen = {plain(name): own for name, own in names.items()}, set()
    for text in cropped:
        if plain(text) not in by_spelling and not dataset_name(text):
            raise UserError(f"cropped: {unknown('dataset', text, names)}")
        chosen |= by_spelling.get(plain(text)) or {str(dataset_name(text))}
    return chosen


def _names(pattern: str, clip: Clip) -> bool:
    return names_clip(pattern, clip.dataset, clip.subject, clip.name)


def _check_protocol(protocol: Protocol, listings: Sequence[Listing]) -> None:
    """A misspelt name in a protocol of the user's would drop a class, or keep a clip."""
    check_labels(protocol, listings)
    clips = [entry.clip for listing in listings for entry in listing.entries]
    _check_patterns([*protocol.exclude, *(f"{subject}/*" for subject in protocol.subjects)], clips)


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


def _resolve_all(listing: Listing, reading: Reading, cropped: set[str]) -> Dataset:
    clips, findings, excluded, seen = [], list(listing.findings), 0, set()
    for entry in sorted(listing.entries, key=lambda entry: entry.clip.id):
        clip = replace(entry.clip, columns=Cells(entry.clip.columns))
        box = next((box for pattern, box in reading.boxes.items() if _names(pattern, clip)), None)
        if any(_names(pattern, clip) for pattern in reading.exclude):
            action = "left out; the protocol is incomplete"
            findings.append(Finding(clip.id, "you excluded it", action, "Drop it from --exclude"))
            excluded += 1
        elif clip.id in seen:
            findings.append(Finding.bad_clip(clip.id, "it is listed twice", "Remove one of its rows"))
        elif clip.precomputed is not None:
            if box:
                raise UserError(f"--box cannot crop {clip.id}, which holds precomputed inputs")
            clips.append(clip)
        else:
            clip = replace(clip, cropped=clip.cropped or clip.dataset in cropped, box=box)
            try:
                clip, noticed = resolve(replace(entry, clip=clip))
                clips.append(clip)
                findings += noticed
            except (UserError, OSError) as error:
                findings.append(Finding.bad_clip(clip.id, error))
        seen.add(clip.id)

    name, total = listing.source.name, len(listing.entries)
    if total > 1 and not any(entry.frames or entry.clip.precomputed is not None for entry in listing.entries):
        problem = f"none of the {total} clips of the protocol {listing.source.protocol} is there"
        findings = [Finding.fault(name, problem, "Give a copy that has them, or choose another --protocol")]
    if excluded == total:
        findings.append(Finding.fault(name, "it has no clips", "Check its rows and the protocol"))
    if without := sum(each.frames is not None and "apex" not in each.cells for each in listing.entries):
        problem = f"{without} of its {total} clips have no annotated apex"
        remedy = "A sheet or table can give it, in a column apex beside subject, clip and label"
        findings.append(Finding(name, problem, "estimated for methods that need one", remedy))
    source = replace(listing.source, excluded=excluded, datasets=frozenset(clip.dataset for clip in clips))
    return Dataset(tuple(clips), (source,), tuple(findings))


_THREE_CLASSES = {"negative", "positive", "surprise"}


def read_protocol(choice: str | None) -> Protocol | None:
    """Return the user's own protocol, if `choice` names a file."""
    if not choice or not choice.lower().endswith((".yaml", ".yml")):
        return None
    return Protocol(**read_yaml(Path(choice).expanduser()))


def check_labels(protocol: Protocol, listings: Sequence[Listing]) -> None:
    """Refuse a label of the protocol that none of these datasets has."""
    present = {entry.clip.label for listing in listings for entry in listing.entries}
    present |= {
        label for each in listings if each.source.description for label in each.source.description.labels
    }
    unmapped = present - set(protocol.labels or ())
    # One file may serve several licensed datasets, of which only some are given now.
    licensed = any(listing.source.name in CATALOGUE for listing in listings)
    elsewhere = {label for each in CATALOGUE.values() for label in each.labels if licensed}
    for label in sorted(set(protocol.labels or ()) - present):
        if (
            label not in elsewhere | _THREE_CLASSES
            or not licensed
            or get_close_matches(label, unmapped, 1, 0.8)
        ):
            raise UserError(f"the protocol has an {unknown('label', label, unmapped or present)}")


def _defined(listing: Listing) -> dict[str, Protocol]:
    return listing.source.description.protocols if listing.source.description else {}


def is_for_others(choice: str, listing: Listing, given: Sequence[Listing]) -> bool:
    """Return whether a protocol is another given dataset's very own, as `confirm` is PEDFE's."""
    name = plain(choice)
    return name not in (*PROTOCOLS, *_defined(listing)) and any(name in _defined(other) for other in given)


def _built_in(choice: str, listing: Listing) -> Protocol:
    defined = _defined(listing)
    if choice in defined:
        return defined[choice]
    if choice not in PROTOCOLS:
        raise UserError(unknown("protocol", choice, {*PROTOCOLS, *defined}))
    if choice == "all" or {entry.clip.label for entry in listing.entries} <= _THREE_CLASSES:
        return Protocol()
    raise UserError(
        f"the {choice} protocol is not defined for {listing.source.title}: map its labels in a protocol file"
    )


def apply_protocol(listing: Listing, choice: str, own: Protocol | None) -> Listing:
    """Return the listing under the user's `own` protocol, or else under the built-in one of this name."""
    name = Path(choice).name if own else plain(choice)
    protocol = own or _built_in(name, listing)
    known_labels = listing.source.description.labels if listing.source.description and not own else ()
    entries, findings, left_out = [], list(listing.findings), Counter[str]()
    remedy = "Choose another --protocol"
    outsiders = set()
    for entry in listing.entries:
        clip = entry.clip
        if protocol.subjects and not any(
            names_clip(f"{subject}/*", clip.dataset, clip.subject, clip.name) for subject in protocol.subjects
        ):
            outsiders.add(clip.person)
        elif known_labels and clip.label not in known_labels:  # a slip must not cost a clip, or make a class
            problem = f"its emotion column has an {unknown('label', clip.label, known_labels)}"
            findings.append(Finding.fault(clip.id, problem, "Correct the sheet, or write a protocol file"))
        elif protocol.labels is not None and clip.label not in protocol.labels:
            left_out[clip.label] += 1
        elif any(names_clip(pattern, clip.dataset, clip.subject, clip.name) for pattern in protocol.exclude):
            findings.append(Finding(clip.id, f"the protocol {name} excludes it", "left out", remedy))
        else:
            label = protocol.labels[clip.label] if protocol.labels else clip.label
            entries.append(replace(entry, clip=replace(clip, label=label)))
    if outsiders:
        problem = f"the protocol {name} does not take {len(outsiders)} of its people"
        findings.append(Finding(listing.source.name, problem, "left out", remedy))
    if left_out:
        counts = ", ".join(f"{count} {label}" for label, count in left_out.most_common())
        problem = f"the protocol {name} has no class for {counts}"
        findings.append(Finding(listing.source.name, problem, "left out", remedy))
    return replace(listing, source=replace(listing.source, protocol=name), entries=entries, findings=findings)
