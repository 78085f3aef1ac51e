"""Each clip's input to a method, computed once for all folds and variants."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar
from weakref import WeakValueDictionary

import numpy as np

from mer_core.data.clips import Clip
from mer_core.errors import CannotWrite, UserError
from mer_core.evaluation import store
from mer_core.evaluation.execution import Execution
from mer_core.evaluation.fingerprint import class_key, key_of
from mer_core.evaluation.threads import map_on_threads
from mer_core.methods.base import Inputs

Result = TypeVar("Result")


@dataclass(frozen=True, eq=False)
class Sample:
    clip: Clip
    inputs: np.ndarray
    key: str  # of the array's content


# Variants planned together share their arrays, which for pre-training are gigabytes.
_LOADED: WeakValueDictionary[object, Sample] = WeakValueDictionary()


def map_clips(
    work: Callable[[Clip], Result], clips: Sequence[Clip], description: str, execution: Execution
) -> list[Result]:
    """Apply `work` to every clip. Those that it refuses are named together."""

    def attempt(clip: Clip) -> tuple[Result] | str:
        try:
            return (work(clip),)
        except CannotWrite:
            raise
        except UserError as error:
            return str(error)

    outcomes = map_on_threads(attempt, clips, description, execution)
    refused: dict[str, list[str]] = {}
    for clip, outcome in zip(clips, outcomes, strict=True):
        if isinstance(outcome, str):
            refused.setdefault(outcome, []).append(clip.id)
    if refused:
        lines = [
            f"{'every clip' if len(ids) == len(clips) else ', '.join(ids)}: {why}"
            for why, ids in refused.items()
        ]
        raise UserError("\n  ".join(["some clips cannot be used:", *lines]))
    return [outcome[0] for outcome in outcomes if isinstance(outcome, tuple)]


def prepare(inputs: Inputs, clips: Sequence[Clip], execution: Execution) -> list[Sample]:
    recipe = key_of(class_key(type(inputs)), type(inputs).__qualname__, inputs.model_dump(mode="json"))

    def sample(clip: Clip) -> Sample:
        windows = None if clip.windows is None else _content_key(clip.windows)
        key = key_of(
            recipe, clip.digest, len(clip.footage or ()), clip.fps, windows, clip.annotated_apex(), clip.units
        )
        if in_memory := _LOADED.get(place := (store.store_folder(), key)):
            return replace(in_memory, clip=clip)
        if (array := store.load_inputs(key)) is None:
            store.save_inputs(key, array := inputs(clip.unlabelled()))
        return _LOADED.setdefault(place, Sample(clip, array, _content_key(array)))

    return map_clips(sample, clips, "Preparing inputs", execution)


def _content_key(array: np.ndarray) -> str:
    return key_of(array.shape, str(array.dtype), hashlib.sha256(np.ascontiguousarray(array).data).hexdigest())
