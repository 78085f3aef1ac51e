"""Opening datasets: reading them, decoding every clip once, and checking them against each other."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import psutil

from mer_core.clips import Clip
from mer_core.errors import UserError
from mer_core.lab.data.dataset import Dataset, combine
from mer_core.lab.data.footage import footage_of
from mer_core.lab.data.inspection import NoCrop, as_inspected, inspect_clip, is_generated
from mer_core.lab.data.people import Finding
from mer_core.lab.data.reading import Reading, read_datasets
from mer_core.lab.run import store
from mer_core.lab.run.execution import Execution, map_on_threads
from mer_core.lab.run.inputs import prepare
from mer_core.lab.run.keys import code_key, key_of
from mer_core.methods.inputs import MovementStart


def examine(
    paths: Iterable[str | Path], reading: Reading, execution: Execution, **options: Any
) -> list[Dataset]:
    """Return the datasets under the paths with all of their findings, fatal ones included."""

    def find_starts(clips: Sequence[Clip]) -> list[int]:
        samples = prepare(MovementStart(), clips, execution.but(dry_run=False), "Cutting brief clips")
        return [sample.inputs.item() for sample in samples]

    surveyed = (survey(dataset, execution) for dataset in read_datasets(paths, reading, **options))
    return [replace(dataset, find_starts=find_starts) for dataset in surveyed]


def open_dataset(
    path: str | Path | Iterable[str | Path], protocol: str | Path | None = None, **options: Any
) -> Dataset:
    """Open a dataset's folder, a table of clips or an .npz. Several paths make a composite.

    Parameters
    ----------
    protocol : str or path
        "megc", "five-class", "all", PEDFE's "design" or "confirm", or a file. Each dataset has a default.
    **options
        sheets, cropped, fps, boxes, exclude and subjects, as in docs/datasets.md.

    Raises
    ------
    UserError
        It names every clip that cannot be used, and anything that would leak across folds.
    """
    paths = [path] if isinstance(path, str | Path) else path
    reading = Reading(protocol=str(protocol) if protocol else None, **options)
    return combine(examine(paths, reading, Execution())).require_sound()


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
            generated = is_generated(footage_of(clip).path, partial(record.__getitem__, "digest"))
            apex = clip.apex
            clip = replace(as_inspected(clip, record), digest=record["digest"], generated=generated)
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
        if clip.footage is None:
            return clip, {}
        footage = footage_of(clip)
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
