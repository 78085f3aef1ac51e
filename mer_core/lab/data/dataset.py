"""A set of clips, with where they came from and what was noticed while reading them."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Real
from pathlib import Path

from mer_core.clips import Clip
from mer_core.errors import UserError
from mer_core.lab.data.catalogue import CATALOGUE, Counts, Description, dataset_name
from mer_core.lab.data.footage import footage_of
from mer_core.lab.data.names import plain
from mer_core.lab.data.people import Finding, leaks, namesakes, shares_people

COMPOSITE = ("smic", "casme2", "samm")  # the datasets of the MEGC2019 challenge


def brief_mark(seconds: float) -> str:
    return f"brief clips of {seconds:g} s" if seconds else "whole clips"


@dataclass(frozen=True)
class Source:
    name: str  # a key of the catalogue, or the name of the user's own file
    variant: str
    protocol: str = "all"
    sheet: str = ""
    description: Description | None = field(default=None, repr=False)  # none for a table or an .npz
    excluded: int = 0  # clips that the user left out
    altered: bool = False  # read at another frame rate than its own
    datasets: frozenset[str] = frozenset()  # to which its clips belong; a table or a file may name several
    told_apart: bool = False  # its subjects are other people than their namesakes in other datasets
    given_as: Path | None = field(default=None, repr=False)  # the path under which it was found

    def __str__(self) -> str:
        sheet = [f"from {self.sheet}"] if self.sheet else []
        return ", ".join([self.variant, *sheet, f"protocol {self.protocol}"])

    @property
    def title(self) -> str:
        return self.description.title if self.description else self.name

    @property
    def published(self) -> Counts | None:
        counts = self.description.published if self.description else {}
        for protocol, revised in counts.items():
            name, _, year = protocol.partition(", ")
            if name == self.protocol and year and self.sheet.endswith(f"({year} version)"):
                return revised
        return counts.get(self.protocol)


def _starts_of(clips: Sequence[Clip]) -> list[int]:
    return [clip.movement_start() for clip in clips]


@dataclass(frozen=True, repr=False)
class Dataset:
    """Clips that are evaluated together. Get one from `open_dataset`; iterate over it for its clips.

    Attributes
    ----------
    clips : tuple of Clip
    subjects : list of str
        Each as "dataset/subject".
    classes : dict
        The number of clips in each class.
    title : str
        Its name in tables. It says if the data is synthetic or incomplete.
    findings : tuple
        The flaws that `mer check` lists.
    """

    clips: tuple[Clip, ...]
    sources: tuple[Source, ...]
    findings: tuple[Finding, ...] = ()
    pretraining: tuple[Clip, ...] = ()  # other people's clips; with none, each fold pre-trains on its own
    changes: tuple[str, ...] = ()  # the names of what `select` and `relabel` have done
    people_left_out: tuple[str, ...] = ()  # by the protocol or by the user
    pretrains_across_sources: bool = False  # a fold pre-trains only on the sources without its test subject
    # `open_dataset` gives one that works on all cores, and stores its answers.
    find_starts: Callable[[Sequence[Clip]], list[int]] = _starts_of

    @classmethod
    def of(cls, clips: Iterable[Clip]) -> Dataset:
        """Make a dataset of clips from `Clip.of`. Equal frames under two subjects are refused as a leak."""
        clips = list(clips)
        if not clips or not all(isinstance(clip, Clip) and clip.dataset == "arrays" for clip in clips):
            raise UserError("Dataset.of needs clips from Clip.of. For part of a dataset, use select")
        clips = [replace(clip, prints=frozenset([clip.digest])) for clip in clips]
        return cls(tuple(clips), (Source("arrays", "frames in memory", datasets=frozenset(["arrays"])),))

    def __len__(self) -> int:
        return len(self.clips)

    def __iter__(self) -> Iterator[Clip]:
        return iter(self.clips)

    def __getitem__(self, position: int) -> Clip:
        return self.clips[position]

    def __repr__(self) -> str:
        return f"{self.title}: {self.counts}"

    def select(self, predicate: Callable[[Clip], object], name: str = "") -> Dataset:
        """Return a dataset of the clips for which `predicate(clip)` is true. `name` goes in its title."""
        clips = [clip for clip in self if predicate(clip)]
        return self._changed(clips, name or f"{len(clips)} clips selected")

    def relabel(self, function: Callable[[Clip], object], name: str = "") -> Dataset:
        """Return a dataset in which `function(clip)` is each clip's class. None leaves a clip out."""
        labels = {clip: function(clip) for clip in self}
        clips = [replace(clip, label=str(label)) for clip, label in labels.items() if label is not None]
        return self._changed(clips, name or "relabelled as " + ", ".join(sorted({c.label for c in clips})))

    def transform(self, function: Callable[[Clip], Clip], name: str) -> Dataset:
        """Return a dataset of `function(clip)` for each clip. `name` goes in its title."""
        clips = list(map(function, self))
        if not all(isinstance(clip, Clip) for clip in clips):
            raise UserError("transform needs a function that returns a clip. To leave clips out, use select")
        # A clip's digest and crop belong to its files, so other frames would be served the old inputs.
        files = {(clip.digest, footage_of(clip).path) for clip in self if clip.footage}
        if any(clip.footage and (clip.digest, footage_of(clip).path) not in files for clip in clips):
            raise UserError("transform cannot replace a clip's footage: change frames in a method's input")
        return self._changed(clips, name)

    def brief(self, seconds: float) -> Dataset:
        """Return a dataset in which each clip is cut to the first `seconds` of its movement.

        The start is found from the pixels alone. A clip that is no longer than this stays whole.
        """
        if isinstance(seconds, bool) or not isinstance(seconds, Real) or not 0 < seconds < math.inf:
            raise UserError(f"brief needs a positive number of seconds, not {seconds!r}")
        if not self.has_frames:
            raise UserError(f"brief cuts frames, and {self.title} holds precomputed inputs")
        if self.brief_seconds:
            raise UserError(f"{self.title} is cut already: cut the whole clips")
        slowest = min(self, key=lambda clip: clip.fps)
        if round(seconds * slowest.fps) < 2:
            raise UserError(f"brief: {seconds:g} s are fewer than two frames at {slowest.fps:g} fps")
        starts = self.find_starts(self.require_sound().clips)
        clips = [clip.cut_at(start, float(seconds)) for clip, start in zip(self, starts, strict=True)]
        return replace(self, clips=tuple(clips))

    @property
    def brief_seconds(self) -> float:
        """The length to which `brief` has cut its clips, or 0."""
        return max((clip.brief for clip in self), default=0)

    def _changed(self, clips: Sequence[Clip], change: str) -> Dataset:
        if not clips:
            raise UserError(f"no clip of {self.title} is left")
        return replace(self, clips=tuple(clips), changes=(*self.changes, change))

    def pretrained_on(self, clips: Iterable[Clip]) -> Dataset:
        """Return this dataset with other people's clips, on which MADFN pre-trains once for all folds."""
        return replace(self, pretraining=tuple(clips)).require_sound()

    @property
    def counts(self) -> Counts:
        return _count([(clip.dataset, clip.subject, clip.label) for clip in self])

    @property
    def subjects(self) -> list[str]:
        return sorted({clip.person for clip in self})

    @property
    def listed_people(self) -> list[str]:
        return [*self.subjects, *self.people_left_out]

    @property
    def classes(self) -> dict[str, int]:
        return self.counts.classes

    @property
    def synthetic(self) -> bool:
        return any(clip.generated for clip in self)

    @property
    def has_frames(self) -> bool:
        return all(clip.footage for clip in self)

    @property
    def protocol(self) -> str:
        return " + ".join(dict.fromkeys(source.protocol for source in self.sources))

    @property
    def incomplete(self) -> bool:
        """Whether clips were excluded, or a dataset's count is not the published one."""
        if any(source.excluded for source in self.sources):
            return True
        if self.synthetic or self.changes:
            return False
        return any(each.published and each.published.clips != len(self.part(each)) for each in self.sources)

    def is_called(self, name: str) -> bool:
        """Return whether this names one of its sources, or the dataset of some of its clips."""
        own = {each for source in self.sources for each in (source.name, *source.datasets)}
        return dataset_name(name) in own or plain(name) in map(plain, own)

    def part(self, source: Source) -> Dataset:
        """Return the clips that one of its sources gave."""
        return Dataset(tuple(clip for clip in self if clip.dataset in source.datasets), (source,))

    @property
    def title(self) -> str:
        title = " + ".join(source.title for source in self.sources)
        if self.synthetic:
            is_all = all(clip.generated for clip in self)
            title = f"Synthetic demo in {title} layout" if is_all else f"{title} (partly synthetic)"
        cuts = sorted({clip.brief for clip in self}, reverse=True)
        brief = [" or ".join(map(brief_mark, cuts))] if any(cuts) else []
        title = ", ".join([title, *brief, *self.changes])
        return f"{title} (incomplete protocol)" if self.incomplete else title

    @cached_property
    def benchmark(self) -> str:
        """The published benchmark that has exactly these clips, such as "casme2/megc". Else empty."""
        altered = self.changes or self.brief_seconds or any(each.altered for each in self.sources)
        if self.synthetic or self.incomplete or altered:
            return ""
        return benchmark_of([(clip.dataset, clip.subject, clip.label) for clip in self])

    @cached_property
    def all_findings(self) -> tuple[Finding, ...]:
        """The findings of reading, and whatever would leak. Every way into a fit passes through here."""
        told_apart = {name for source in self.sources if source.told_apart for name in source.datasets}
        told_apart |= {clip.dataset for clip in self.pretraining}  # they were given as other people
        findings = [*self.findings, *namesakes([*self, *self.pretraining], told_apart), *leaks(self.clips)]
        if self.pretraining and shares_people(self.clips, self.pretraining):
            problem = "it holds subjects or footage of this dataset, which would leak into their own folds"
            findings.append(Finding.fault("pretrain_on", problem, "Give other people's clips"))
        return tuple(findings)

    def faults(self) -> str:
        """Return every fatal finding in one message, or nothing if there is none."""
        fatal = [str(finding) for finding in self.all_findings if finding.fatal]
        return "\n  ".join([f"{self.title} cannot be used as it is:", *fatal]) if fatal else ""

    def require_sound(self) -> Dataset:
        if faults := self.faults():
            raise UserError(faults)
        return self


def _count(clips: Sequence[tuple[str, str, str]]) -> Counts:
    classes = dict(sorted(Counter(label for *_, label in clips).items()))
    return Counts(clips=len(clips), subjects=len({clip[:2] for clip in clips}), classes=classes)


def benchmark_of(clips: Sequence[tuple[str, str, str]]) -> str:
    """Return the published benchmark that has these counts. Each clip is its dataset, subject and class."""
    protocols = {}
    for name in {dataset for dataset, *_ in clips}:
        found = _count([clip for clip in clips if clip[0] == name])
        published = CATALOGUE[name].published if name in CATALOGUE else {}
        protocols[name] = next(
            (protocol for protocol, counts in published.items() if counts.matches(found)), ""
        )
    if protocols == dict.fromkeys(COMPOSITE, "megc"):
        return "composite/megc"
    return "/".join(protocols.popitem()) if len(protocols) == 1 and all(protocols.values()) else ""


def combine(datasets: Iterable[Dataset]) -> Dataset:
    """Join datasets into one composite, for a single run over all of them.

    If two of your own have subjects of the same name, a run stops. Open each with `subjects="different"`,
    or open them together with `subjects="same"`.
    """
    datasets = list(datasets)
    if not datasets:
        raise UserError("combine needs at least one dataset")
    pools = [set(dataset.pretraining) for dataset in datasets]
    return Dataset(
        tuple(clip for dataset in datasets for clip in dataset),
        tuple(source for dataset in datasets for source in dataset.sources),
        tuple(finding for dataset in datasets for finding in dataset.findings),
        tuple(clip for clip in datasets[0].pretraining if all(clip in pool for pool in pools)),
        tuple(dict.fromkeys(change for dataset in datasets for change in dataset.changes)),
        tuple(person for dataset in datasets for person in dataset.people_left_out),
        find_starts=datasets[0].find_starts,
    )
