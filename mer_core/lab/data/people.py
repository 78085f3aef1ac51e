"""Who is one person, and which footage appears twice. A wrong answer would leak across folds."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations

from mer_core.clips import Clip
from mer_core.lab.data.catalogue import CATALOGUE, Description, dataset_name, dataset_title, people_of
from mer_core.lab.data.names import bare, plain, subject_key


@dataclass(frozen=True)
class Finding:
    clip: str  # a clip's id, or a dataset's name for what concerns all of it
    problem: str
    action: str  # what was done about it
    remedy: str  # how to have it otherwise
    fatal: bool = False

    @classmethod
    def fault(cls, where: str, problem: object, remedy: str) -> Finding:
        return cls(where, str(problem), "stops every run", remedy, fatal=True)

    @classmethod
    def bad_clip(cls, clip: str, problem: object, remedy: str = "Put it right") -> Finding:
        return cls.fault(clip, problem, f'{remedy}, or leave the clip out with --exclude "{clip}"')

    @classmethod
    def bad_line(cls, sheet: str, line: int, empty: Sequence[str]) -> Finding:
        problem = f"it has no {' and no '.join(empty)}"
        return cls.fault(f"{sheet}, line {line}", problem, "Complete or remove the row")

    def __str__(self) -> str:
        return f"{self.clip}: {self.problem}; {self.action}. {self.remedy}."


def subject_name(description: Description, text: str) -> str:
    """Return a subject's name, padded with zeros as the dataset's authors pad it."""
    key = subject_key(re.sub(f"(?:{description.session})$", "", plain(text), flags=re.IGNORECASE))
    return key.zfill(description.subject_digits) if key.isdigit() else key


def person_key(dataset: str, subject: str) -> tuple[str, str]:
    """Return what is equal for all spellings of a dataset and of its subject, and for all its cameras."""
    if known := dataset_name(dataset):
        return people_of(known), subject_key(subject_name(CATALOGUE[known], subject))
    return plain(dataset), subject_key(subject)


def merged_spellings(dataset: str, subjects: Sequence[str]) -> list[Finding]:
    """Return a finding for each person whom these texts spell in several ways."""
    spellings = defaultdict(set)
    for text in subjects:
        spellings[subject_key(text)].add(text)
    return [
        Finding(
            dataset,
            f"a subject is spelt {' and '.join(map(repr, sorted(texts)))}",
            "taken as one person",
            "If they are two, rename one",
        )
        for texts in spellings.values()
        if len(texts) > 1
    ]


def identify(
    default: str, datasets: Sequence[str], subjects: Sequence[str]
) -> tuple[list[tuple[str, str]], list[Finding]]:
    """Return each row's dataset and subject, from its two cells. `default` is for an empty dataset cell."""
    first_spelling: dict[str, str] = {}
    names = []
    for text in datasets:
        own = first_spelling.setdefault(plain(text), text.strip().replace("/", "-"))
        names.append(dataset_name(text) or own or default)

    counts = Counter(zip(names, subjects, strict=True))
    rarest_first = sorted(counts, key=lambda pair: (counts[pair], pair))
    usual = {(name, subject_key(text)): text for name, text in rarest_first}
    people = [
        (name, subject_name(CATALOGUE[name], text) if name in CATALOGUE else usual[name, subject_key(text)])
        for name, text in zip(names, subjects, strict=True)
    ]
    findings = []
    for name in dict.fromkeys(names):
        findings += merged_spellings(name, [text for dataset, text in counts if dataset == name])
    return people, findings


def leaks(clips: Sequence[Clip]) -> list[Finding]:
    """Return a fatal finding for everything in these clips that would leak across folds."""
    return [*_filmed_twice(clips), *_repeated_clips(clips)]


def namesakes(clips: Iterable[Clip], told_apart: Collection[str]) -> list[Finding]:
    """Return a finding wherever subjects of one name count as two people. It is fatal if they may be one.

    `told_apart` holds the datasets of which the user has said that such namesakes are other people.
    """
    by_name = defaultdict(list)
    for dataset, subject in sorted({(clip.dataset, clip.subject) for clip in clips}):
        by_name[subject_key(subject)].append((dataset, subject))
    shared = defaultdict(list)
    for people in by_name.values():
        for (first, subject), (second, _) in combinations(people, 2):
            shared[first, second].append(subject)

    findings = []
    for (first, second), subjects in shared.items():
        names, known = ", ".join(map(repr, subjects[:3])), {first, second} & CATALOGUE.keys()
        problem = f"{first} and {second} both have subjects called {names}"
        if first == second:
            problem = f"its subjects {names} are spelt in two ways, and would leak across folds"
            findings.append(Finding.fault(first, problem, "Open its parts together, or spell them alike"))
        elif len(known) == 2 or {first, second} <= set(told_apart):
            continue
        elif known and not any(name in bare(first) and name in bare(second) for name in known):
            # A published dataset has its own volunteers, unless the other is named after it: casme2-test.
            remedy = "If they are the same people, give their rows one name in the column `dataset`"
            findings.append(Finding(first, problem, "taken as different people", remedy))
        else:
            remedy = (
                "If they are the same people, open them together with --subjects same; "
                'if not, give --subjects different (in Python, open each with subjects="different")'
            )
            findings.append(Finding.fault(first, f"{problem}, who would leak across folds", remedy))
    return findings


def shares_people(first: Iterable[Clip], second: Iterable[Clip]) -> bool:
    """Return whether two sets of clips have a subject or footage in common."""
    first, second = list(first), list(second)
    people = {person_key(clip.dataset, clip.subject) for clip in first}
    if any(person_key(clip.dataset, clip.subject) in people for clip in second):
        return True
    frames = {frame for clip in first for frame in clip.prints}
    return any(clip.prints and 2 * len(clip.prints & frames) >= len(clip.prints) for clip in second) or any(
        _is_copy(a, b) for b in second if b.prints & frames for a in first
    )


def _filmed_twice(clips: Sequence[Clip]) -> list[Finding]:
    cameras = Counter(map(people_of, {clip.dataset for clip in clips}))
    return [
        Finding.fault(name, f"{dataset_title(name)}'s subjects are given twice", "Give one camera at a time")
        for name, count in cameras.items()
        if count > 1
    ]


def _repeated_clips(clips: Sequence[Clip]) -> list[Finding]:
    """Frames are compared as decoded, so a copy is caught under another name, format or trim."""
    holders: dict[str, list[Clip]] = defaultdict(list)
    findings, ids = [], set()
    for clip in clips:
        others = dict.fromkeys(other for frame in clip.prints for other in holders[frame])
        problem = next(filter(None, (_repetition(clip, other) for other in others)), "")
        if problem or clip.id in ids:
            findings.append(Finding.bad_clip(clip.id, problem or "it is listed twice", "Remove one"))
            continue
        ids.add(clip.id)
        for frame in clip.prints:
            holders[frame].append(clip)
    return findings


def _repetition(clip: Clip, other: Clip) -> str:
    if not _is_copy(clip, other):
        return ""
    if clip.person != other.person:
        return f"it shows the same footage as {other.id}, which would leak across folds"
    return f"it is the same clip as {other.id}, listed twice" if clip.prints == other.prints else ""


def _is_copy(a: Clip, b: Clip) -> bool:
    """Half of the shorter clip's frames are in the other, and they are not two faces of one recording."""
    shared = len(a.prints & b.prints)
    if not shared or 2 * shared < min(len(a.prints), len(b.prints)):
        return False
    if not (a.box and b.box):
        return True
    return all(a.box[i] < b.box[i] + b.box[i + 2] and b.box[i] < a.box[i] + a.box[i + 2] for i in (0, 1))
