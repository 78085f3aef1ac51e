"""What is known about a dataset before any of its files is read. The known ones are in catalogue.yaml."""

import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, Self

from pydantic import Field, PositiveFloat, field_validator, model_validator

from mer_core.errors import UserError, unknown
from mer_core.lab.data.names import bare, class_name, plain
from mer_core.lab.files import read_yaml
from mer_core.settings import Settings

SYNTHETIC = " (synthetic)"  # follows a dataset's name in exported tables, so that they stay marked
PROTOCOLS = ("megc", "five-class", "all")  # that any dataset may be asked for
_PLACES = ("subject", "clip", "label", "onset", "recording")  # that a path may hold
_COLUMNS = ("subject", "clip", "label", "onset", "apex", "offset", "units", "fps")
_CATALOGUE_ONLY = ("aliases", "people", "cameras", "frames")  # they tell the known datasets apart


class Counts(Settings):
    clips: int
    subjects: int | None = None
    classes: dict[str, int] = Field(default_factory=dict)

    def __str__(self) -> str:
        text = f"{self.clips:,} clip{'s' * (self.clips != 1)}"
        if self.subjects is not None:
            text += f" of {self.subjects} subject{'s' * (self.subjects != 1)}"
        if self.classes:
            text += " (" + ", ".join(f"{count} {label}" for label, count in self.classes.items()) + ")"
        return text

    def matches(self, found: Counts) -> bool:
        """Return whether the found counts agree with all that these published ones state."""
        same_subjects = self.subjects in (None, found.subjects)
        return self.clips == found.clips and same_subjects and self.classes in ({}, found.classes)


class Protocol(Settings):
    """Which clips count, and as which class."""

    labels: dict[str, str] | None = None  # label to class; other labels are left out. None keeps all.
    subjects: tuple[str, ...] = ()  # the only ones that count; by default all
    exclude: tuple[str, ...] = ()

    @field_validator("labels", mode="before")
    @classmethod
    def _as_classes(cls, labels: Any) -> Any:
        if isinstance(labels, list):
            labels = {label: label for label in labels}
        if not isinstance(labels, dict):
            return labels
        return {class_name(str(label)): class_name(str(name)) for label, name in labels.items()}


class Description(Settings):
    """A dataset's layout, sheet, protocols and licence terms. docs/datasets.md explains the fields."""

    title: str
    aliases: tuple[str, ...] = ()
    fps: PositiveFloat | None = None
    people: str | None = None  # the dataset that filmed the same subjects
    subject_digits: int = 2
    session: str = ""  # a regular expression for the end of a subject's name that only tells the recording

    root: Path | None = None  # of the paths, from the description's own folder; by default that folder
    paths: tuple[str, ...] = ()
    names: dict[str, str] = Field(default_factory=dict)
    frames: str | None = None
    cameras: dict[str, str] = Field(default_factory=dict)
    cropped: bool = False
    raw_size: tuple[int, int] | None = None
    several_per_recording: bool = False

    has_sheet: bool = True
    further_sheets: tuple[str, ...] = ()  # beside the coding sheet, with further columns for its clips
    columns: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    labels: tuple[str, ...] = ()
    spellings: dict[str, str] = Field(default_factory=dict)  # a label as a sheet or path has it, and as meant
    ignored_units: str | None = None
    versions: dict[str, dict[str, str]] = Field(default_factory=dict)  # a clip, its label, the sheet's year

    default_protocol: str = "all"
    protocols: dict[str, Protocol] = Field(default_factory=dict)
    published: dict[str, Counts] = Field(default_factory=dict)  # by protocol

    barred: tuple[str, ...] = ()  # subjects who may never be shown
    barred_in_licence: bool = False  # only the licence holder knows who is barred
    credit: str = ""  # the mark that a shown face must carry
    citation: str = ""  # for every page that uses the data
    public: bool = False  # it needs no licence
    micro_expressions: bool = True  # else pages say so, and the sheet needs no onset or offset

    @field_validator("columns", mode="before")
    @classmethod
    def _titles_are_lists(cls, columns: Any) -> Any:
        if not isinstance(columns, dict):
            return columns
        return {name: [titles] if isinstance(titles, str) else titles for name, titles in columns.items()}

    @field_validator("labels")
    @classmethod
    def _labels_are_classes(cls, labels: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(map(class_name, labels))

    @field_validator("default_protocol")
    @classmethod
    def _name_in_any_letter_case(cls, name: str) -> str:
        return plain(name)

    @field_validator("protocols", "published", "spellings")
    @classmethod
    def _names_in_any_letter_case(cls, by_name: dict[str, Any]) -> dict[str, Any]:
        return {plain(name): value for name, value in by_name.items()}

    @model_validator(mode="after")
    def _names_exist(self) -> Self:
        for place in [*self.names, *re.findall(r"\{(.*?)\}", " ".join(self.paths))]:
            if place not in _PLACES:
                raise ValueError(unknown("part of a path", place, _PLACES))
        if typos := [unknown("column", name, _COLUMNS) for name in self.columns if name not in _COLUMNS]:
            raise ValueError("; ".join(typos))
        if not self.has_sheet and not all("{subject}" in path and "{label}" in path for path in self.paths):
            raise ValueError("without a sheet, each of the paths needs {subject} and {label}")
        try:
            self.patterns()
            re.compile(self.session)
            re.compile(self.ignored_units or "")
        except re.error as error:
            raise ValueError(f"'{error.pattern!s}' is not a regular expression: {error}") from None
        return self

    def label(self, text: str) -> str:
        """Return the label that a cell or a part of a path stands for."""
        return class_name(self.spellings.get(class_name(text), text))

    def under_terms_of(self, others: Sequence[Description]) -> Description:
        """Return the description with the others' licence terms added to its own."""
        terms = [self, *others]
        marks = [mark for each in terms for mark in each.credit.split(", ") if mark]
        return self.but(
            barred=tuple(subject for each in terms for subject in each.barred),
            barred_in_licence=any(each.barred_in_licence for each in terms),
            credit=", ".join(dict.fromkeys(marks)),
            citation=" ".join(dict.fromkeys(each.citation for each in terms if each.citation)),
            micro_expressions=all(each.micro_expressions for each in terms),
        )

    def patterns(self) -> list[re.Pattern]:
        """Return each of `paths` as a regular expression for the end of a clip's path."""
        return [_compile(path, tuple(self.names.items())) for path in self.paths]


@cache
def _compile(path: str, names: tuple[tuple[str, str], ...]) -> re.Pattern:
    pattern = ""
    for part in re.split(r"(\{\w+\}|\*)", path.strip("/")):
        if part == "*":
            pattern += "[^/]*"
        elif part.startswith("{"):
            pattern += f"(?P<{part[1:-1]}>{dict(names).get(part[1:-1], '[^/]+?')})"
        else:
            pattern += re.escape(part)
    return re.compile(f"/{pattern}$", re.IGNORECASE)


def read_description(file: Path) -> Description:
    """Read a user's own dataset.yaml."""
    values = {"title": file.parent.name, **read_yaml(file)}
    try:
        description = Description(**values)
    except UserError as error:
        raise UserError(f"{file}: {error}") from None
    if reserved := [name for name in _CATALOGUE_ONLY if name in values]:
        raise UserError(f"{file}: only a built-in dataset can have {' and '.join(reserved)}")
    if not description.has_sheet and (description.columns or description.further_sheets):
        raise UserError(f"{file}: columns and further_sheets need a sheet, and has_sheet is false")
    protocols = {*PROTOCOLS, *description.protocols}
    if strangers := [name for name in description.published if name not in protocols]:
        raise UserError(f"{file}: published has an {unknown('protocol', strangers[0], protocols)}")
    if not description.paths:
        raise UserError(f"{file} needs paths, such as: paths: ['{{subject}}/{{clip}}']")
    return description


CATALOGUE = {
    name: Description(**values) for name, values in read_yaml(Path(__file__).with_suffix(".yaml")).items()
}


@cache
def dataset_name(text: str) -> str | None:
    """Return the catalogue's name for 'CASME II', 'casme2' and the like, if it has one."""
    text = text.removesuffix(SYNTHETIC).strip()
    # CAS(ME)² and CASME2 are two datasets, and differ only in their punctuation.
    if re.fullmatch(r"cas\s*\(me\)\W*2", plain(text)) or re.fullmatch(r"(?i)casme\s*(²|\^2)", text):
        return "casme-sq"
    for name, description in CATALOGUE.items():
        if bare(text) in map(bare, [name, description.title, *description.aliases]):
            return name
    return None


def dataset_title(name: str) -> str:
    return CATALOGUE[name].title if name in CATALOGUE else name


def people_of(name: str) -> str:
    """Return the name under which a dataset's subjects are known. SMIC's cameras filmed the same people."""
    return (CATALOGUE[name].people or name) if name in CATALOGUE else name
