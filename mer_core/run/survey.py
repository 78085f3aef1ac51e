"""Decoding every clip once before any training, and remembering what that showed."""

import os
from dataclasses import replace
from functools import partial
from typing import Any

import psutil

from mer_core.data.clips import Clip
from mer_core.data.dataset import Dataset
from mer_core.data.demo.manifest import is_generated
from mer_core.data.findings import Finding
from mer_core.data.inspection import NoCrop, as_inspected, inspect_clip
from mer_core.errors import UserError
from mer_core.run import store
from mer_core.run.execution import Execution
from mer_core.run.keys import code_key, key_of
from mer_core.run.threads import map_on_threads

_MOST_HELD_BYTES = 10**9  # and at most a sixteenth of the memory


def survey(dataset: Dataset, execution: Execution) -> Dataset:
    """Return the dataset with each clip's digest and crop, and with the findings that need its frames."""
    inspect = _Inspector()
    clips, findings = [], list(dataset.findings)
    for clip, record in map_on_threads(inspect, dataset.clips, "Reading clips", execution):
        if isinstance(record, str):
            findings.append(Finding.bad_clip(clip.id, record))
            continue
        if clip.footage is not None:
            remedy = "Give an onset and offset to cut it yourself"
            if black := record["black"]:
                problem = f"{black} of its frames are black or fading"
                findings.append(Finding(clip.id, problem, "kept without them", remedy))
            if faceless := record["faceless"]:
                problem = (
                    f"the face was lost in {faceless} of its frames, at a jerk, a cut or a change of light"
                )
                findings.append(Finding(clip.id, problem, "kept without them", remedy))
            generated = is_generated(clip.footage.path, partial(record.__getitem__, "digest"))
            apex, clip = (
                clip.apex,
                replace(as_inspected(clip, record), digest=record["digest"], generated=generated),
            )
            if apex != clip.apex:
                problem = f"its apex {apex} lies in or at the edge of the frames that were left out"
                findings.append(Finding(clip.id, problem, "estimated for methods that need one", remedy))
        clips.append(clip)
    return Dataset(tuple(clips), dataset.sources, tuple(findings))


class _Inspector:
    """Cropped frames that it has decoded stay in memory as far as they fit, for the inputs that come next."""

    def __init__(self) -> None:
        self._room = min(_MOST_HELD_BYTES, psutil.virtual_memory().total // 16)
        self._code = code_key(inspect_clip.__module__)

    def __call__(self, clip: Clip) -> tuple[Clip, dict[str, Any] | str]:
        """Return the clip and its record, or why it cannot be used."""
        if (footage := clip.footage) is None:
            return clip, {}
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
