"""Clips, where they came from, and what was noticed while reading them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from mer_core.data.catalogue import CATALOGUE, Counts
from mer_core.data.clips import Clip
from mer_core.errors import UserError


@dataclass(frozen=True)
class Finding:
    clip: str  # a clip's id, or a dataset's name for what concerns all of it
    problem: str
    action: str  # what was done about it
    remedy: str  # how to have it otherwise
    fatal: bool = False

    @classmethod
    def fault(cls, where: str, problem: object, remedy: str) -> "Finding":
        return cls(where, str(problem), "stops every run", remedy, fatal=True)

    @classmethod
    def bad_clip(cls, clip: str, problem: object, remedy: str = "Put it right") -> "Finding":
        return cls.fault(clip, problem, f'{remedy}, or leave the clip out with --exclude "{clip}"')

    @classmethod
    def bad_line(cls, sheet: str, line: int, empty: Sequence[str]) -> "Finding":
        return cls.fault(
            f"{sheet}, line {line}", f"it has no {' and no '.join(empty)}", "Complete or remove the row"
        )

    def __str__(self) -> str:
        return f"{self.clip}: {self.problem}; {self.action}. {self.remedy}."


@dataclass(frozen=True)
class Source:
    name: str  # a key of the catalogue, or the name of the user's own file
    variant: str
    protocol: str = "all"
    sheet: str = ""
    standard: bool = False  # a catalogued dataset's usual footage, to which published figures apply
    excluded: int = 0  # clips that the user left out

    def __str__(self) -> str:
        return ", ".join(
            filter(None, [self.variant, self.sheet and f"from {self.sheet}", f"protocol {self.protocol}"])
        )

    @property
    def title(self) -> str:
        return CATALOGUE[self.name].title if self.standard else self.name

    @property
    def published(self) -> Counts | None:
        if not self.standard:
            return None
        counts = CATALOGUE[self.name].published
        revised = counts.get(f"{self.protocol}, 2019") if self.sheet.endswith("(2019 version)") else None
        return revised or counts.get(self.protocol)


@dataclass(frozen=True, repr=False)
class Dataset:
    clips: tuple[Clip, ...]
    sources: tuple[Source, ...]
    findings: tuple[Finding, ...] = ()

    def __len__(self) -> int:
        return len(self.clips)

    def __iter__(self) -> Iterator[Clip]:
        return iter(self.clips)

    def __getitem__(self, position: int) -> Clip:
        return self.clips[position]

    def __repr__(self) -> str:
        return f"{self.title}: {self.counts}"

    @property
    def counts(self) -> Counts:
        return Counts(len(self), len(self.subjects), self.classes)

    @property
    def subjects(self) -> list[str]:
        return sorted({clip.person for clip in self})

    @property
    def classes(self) -> dict[str, int]:
        return dict(sorted(Counter(clip.label for clip in self).items()))

    @property
    def synthetic(self) -> bool:
        return any(clip.generated for clip in self)

    @property
    def incomplete(self) -> bool:
        """Whether clips were excluded, or the count is not the published one."""
        published = [source.published.clips for source in self.sources if source.published]
        differs = len(published) == len(self.sources) and sum(published) != len(self) and not self.synthetic
        return differs or any(source.excluded for source in self.sources)

    @property
    def title(self) -> str:
        names = " + ".join(source.title for source in self.sources)
        return (
            f"Synthetic demo in {names} layout" if self.synthetic else names
        ) + " (incomplete protocol)" * self.incomplete

    @property
    def reported_as(self) -> str:
        """The catalogue name under which papers report on this dataset, if they do."""
        if not all(source.standard for source in self.sources):
            return ""
        return self.sources[0].name if len(self.sources) == 1 else "composite"

    def faults(self) -> str:
        """Every fatal finding in one message; empty if there is none."""
        fatal = [str(finding) for finding in self.findings if finding.fatal]
        return "\n  ".join([f"{self.title} cannot be used as it is:", *fatal]) if fatal else ""

    def require_sound(self) -> "Dataset":
        if faults := self.faults():
            raise UserError(faults)
        return self


def combine(datasets: Sequence[Dataset]) -> Dataset:
    """One composite, for a single leave-one-subject-out run over all of them."""
    people = Counter(
        name for dataset in datasets for name in {clip.dataset.partition("-")[0] for clip in dataset}
    )
    if twice := [name for name, count in people.items() if count > 1 and name in CATALOGUE]:
        raise UserError(
            f"{CATALOGUE[twice[0]].title}'s subjects are given twice, and would leak across folds"
        )
    return Dataset(
        tuple(clip for dataset in datasets for clip in dataset),
        tuple(source for dataset in datasets for source in dataset.sources),
        tuple(finding for dataset in datasets for finding in dataset.findings),
    )
