"""Decoding every clip once before any training, and remembering what that showed."""

import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from mer_core.data.clips import Clip
from mer_core.data.dataset import Dataset, Finding
from mer_core.data.demo.manifest import is_generated
from mer_core.data.inspection import inspect_clip
from mer_core.errors import UserError
from mer_core.evaluation import store
from mer_core.evaluation.executor import Execution, map_on_threads
from mer_core.evaluation.fingerprint import code_key, key_of


def survey(dataset: Dataset, execution: Execution) -> Dataset:
    """The dataset with each clip's digest and crop, and with the findings that need its frames."""
    inspect = partial(_inspect, code=code_key(inspect_clip.__module__))
    records = map_on_threads(inspect, dataset.clips, "Reading clips", execution)
    clips, prints, findings = [], [], list(dataset.findings)
    for clip, record in zip(dataset, records, strict=True):
        if isinstance(record, str):
            findings.append(Finding.bad_clip(clip.id, record))
            continue
        if clip.footage is not None:
            if black := record["decoded"] - len(record["lit"]):
                problem = f"{black} of its frames are black or fading"
                findings.append(
                    Finding(
                        clip.id, problem, "kept without them", "Give an onset and offset to cut it yourself"
                    )
                )
            clip = _surveyed(clip, record)
        clips.append(clip)
        prints.append(record["prints"])
    return Dataset(tuple(clips), dataset.sources, (*findings, *_repeated_footage(clips, prints)))


def _inspect(clip: Clip, code: str) -> dict[str, Any] | str:
    """The clip's record, or why it cannot be used."""
    if (footage := clip.footage) is None:
        return {"prints": [clip.digest]}
    try:
        files = [f"{footage.path}{os.sep}{name}" for name in footage.names] or [str(footage.path)]
        states = [(state.st_size, state.st_mtime_ns, state.st_ctime_ns) for state in map(os.stat, files)]
        key = key_of(code, files, states, list(footage.numbers), clip.cropped, clip.box)
        if record := store.load_record("surveys", key):
            return record
        record = inspect_clip(clip)
    except (UserError, OSError) as error:
        return str(error)
    store.save_record("surveys", key, record)
    return record


def _surveyed(clip: Clip, record: dict[str, Any]) -> Clip:
    footage = clip.require_footage().only(record["lit"])
    return replace(
        clip,
        footage=footage,
        digest=record["digest"],
        apex=clip.apex if clip.apex and footage.numbers[0] < clip.apex <= footage.numbers[-1] else None,
        windows=None if record["windows"] is None else np.array(record["windows"]).view(complex),
        generated=is_generated(footage.path, record["digest"]),
    )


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
