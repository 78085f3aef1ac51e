"""Decoding every clip once before any training, and remembering what that showed."""

import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import psutil

from mer_core.data.clips import Clip
from mer_core.data.dataset import Dataset, Finding
from mer_core.data.demo.manifest import is_generated
from mer_core.data.inspection import NoCrop, as_inspected, inspect_clip
from mer_core.errors import UserError
from mer_core.evaluation import store
from mer_core.evaluation.execution import Execution
from mer_core.evaluation.fingerprint import code_key, key_of
from mer_core.evaluation.threads import map_on_threads

_MOST_HELD_BYTES = 10**9  # and at most a sixteenth of the memory


def survey(dataset: Dataset, execution: Execution, hold_frames: bool = False) -> Dataset:
    """The dataset with each clip's digest and crop, and with the findings that need its frames.

    `hold_frames` keeps cropped frames in memory as far as they fit, for inputs that are made next.
    """
    inspector = _Inspector(hold_frames * min(_MOST_HELD_BYTES, psutil.virtual_memory().total // 16))
    outcomes = map_on_threads(inspector, dataset.clips, "Reading clips", execution)
    clips, prints, findings = [], [], list(dataset.findings)
    for clip, record in outcomes:
        if isinstance(record, str):
            findings.append(Finding.bad_clip(clip.id, record))
            continue
        if clip.footage is not None:
            if black := record["decoded"] - len(record["lit"]):
                problem, remedy = (
                    f"{black} of its frames are black or fading",
                    "Give an onset and offset to cut it yourself",
                )
                findings.append(Finding(clip.id, problem, "kept without them", remedy))
            generated = is_generated(clip.footage.path, partial(record.__getitem__, "digest"))
            clip = replace(as_inspected(clip, record), digest=record["digest"], generated=generated)
        clips.append(clip)
        prints.append(record["prints"])
    return Dataset(tuple(clips), dataset.sources, (*findings, *_repeated_footage(clips, prints)))


class _Inspector:
    def __init__(self, room: int) -> None:
        self._room = room  # bytes left for holding frames
        self._code = code_key(inspect_clip.__module__)

    def __call__(self, clip: Clip) -> tuple[Clip, dict[str, Any] | str]:
        """The clip and its record, or why it cannot be used."""
        if (footage := clip.footage) is None:
            return clip, {"prints": [clip.digest]}
        try:
            files = footage.files()
            states = [(state.st_size, state.st_mtime_ns, state.st_ctime_ns) for state in map(os.stat, files)]
            key = key_of(self._code, files, states, list(footage.numbers), clip.cropped, clip.box)
            if (record := store.load_record("surveys", key)) and "digest" in record:
                return clip, record
            if clip.cropped and self._room > 0:
                clip = replace(clip, footage=(footage := footage.holding(self._room)))
                self._room -= sum(frame.nbytes for frame in footage.held)
            record = inspect_clip(clip) | {"digest": footage.digest()}
        except NoCrop as error:
            return clip, f'{error}; else give --box "{clip.id}=X,Y,WIDTH,HEIGHT"'
        except (UserError, OSError) as error:
            return clip, str(error)
        store.save_record("surveys", key, record)
        return clip, record


def _repeated_footage(clips: Sequence[Clip], prints: Sequence[list[str]]) -> list[Finding]:
    """Frames are compared as decoded, so a copy is caught under another name, format or trim."""
    holders: dict[str, list[int]] = defaultdict(list)
    findings = []
    for at, (clip, own) in enumerate(zip(clips, prints, strict=True)):
        for other, shared in Counter(other for frame in own for other in holders[frame]).items():
            if _side_by_side(clip, clips[other]):
                continue
            if clip.person != clips[other].person and 2 * shared >= min(len(own), len(prints[other])):
                problem = f"it shows the same footage as {clips[other].id}, which would leak across folds"
            elif own == prints[other]:
                problem = f"it is the same clip as {clips[other].id}, listed twice"
            else:
                continue
            findings.append(Finding.bad_clip(clip.id, problem, "Remove one"))
            break
        else:
            for frame in own:
                holders[frame].append(at)
    return findings


def _side_by_side(a: Clip, b: Clip) -> bool:
    """Two people in one recording, each given a box of their own."""
    if not (a.box and b.box):
        return False
    return any(a.box[i] + a.box[i + 2] <= b.box[i] or b.box[i] + b.box[i + 2] <= a.box[i] for i in (0, 1))
