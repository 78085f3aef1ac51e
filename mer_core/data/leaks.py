"""Footage or people that appear twice, and so would be on both sides of a fold."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from mer_core.data.catalogue import dataset_title, people_of
from mer_core.data.clips import Clip
from mer_core.data.findings import Finding
from mer_core.data.names import subject_key


def leaks(clips: Sequence[Clip]) -> list[Finding]:
    """Return a fatal finding for everything in these clips that would leak across folds."""
    return [*_filmed_twice(clips), *_repeated_clips(clips)]


def shares_people(first: Iterable[Clip], second: Iterable[Clip]) -> bool:
    """Return whether two sets of clips have a subject or footage in common."""
    first, second = list(first), list(second)
    if {_identity(clip) for clip in first} & {_identity(clip) for clip in second}:
        return True
    frames = {frame for clip in first for frame in clip.prints}
    return any(clip.prints and 2 * len(clip.prints & frames) >= len(clip.prints) for clip in second) or any(
        _is_copy(a, b) for b in second if b.prints & frames for a in first
    )


def _identity(clip: Clip) -> tuple[str, str]:
    return people_of(clip.dataset), subject_key(clip.subject)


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
