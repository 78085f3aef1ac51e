"""Each clip's input to a method, computed once for all folds and variants."""

import hashlib
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from weakref import WeakValueDictionary

import numpy as np

import mer_core.lab.fast  # noqa: F401  (it makes accumulation images quick)
from mer_core.clips import Clip, read_only
from mer_core.errors import UserError
from mer_core.lab.files import CannotWrite, store_folder
from mer_core.lab.run import store
from mer_core.lab.run.custom import Function, Several, is_stored, joined
from mer_core.lab.run.execution import Execution, map_on_threads
from mer_core.lab.run.fingerprints import two_frames
from mer_core.lab.run.keys import input_code_key, key_of
from mer_core.lab.run.own_code import OwnCode, imported_afresh
from mer_core.loso import Sample
from mer_core.methods.base import Inputs


@dataclass(frozen=True, eq=False)
class StoredSample(Sample):
    key: str  # of the array's content
    seconds_to_make: float = 0  # in a dry run, for an input that is not stored and has a stand-in
    extra_targets: np.ndarray | None = None  # for training alone


# Variants planned together share their arrays, which for pre-training are gigabytes.
_LOADED: WeakValueDictionary[object, StoredSample] = WeakValueDictionary()
_RUN = ContextVar[object]("run", default=None)


@contextmanager
def one_run() -> Iterator[None]:
    """Within it, variants also share the inputs that are not stored."""
    with _RUN.set(object()):
        yield


def map_clips[Result](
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


def prepare(
    inputs: Inputs, clips: Sequence[Clip], execution: Execution, doing: str = "Preparing inputs"
) -> list[StoredSample]:
    with_units = inputs.reads_annotated_units
    if not isinstance(inputs, Several):
        return _prepare(inputs, clips, with_units, execution, doing)
    parts = [_prepare(part, clips, with_units, execution, doing) for part in inputs.parts]
    return [
        StoredSample(
            clip,
            joined([each.inputs for each in own]),
            key_of([each.key for each in own]),
            sum(each.seconds_to_make for each in own),
        )
        for clip, *own in zip(clips, *parts, strict=True)
    ]


def _prepare(
    inputs: Inputs, clips: Sequence[Clip], with_units: bool, execution: Execution, doing: str
) -> list[StoredSample]:
    own_code = OwnCode(inputs)
    recipe = key_of(input_code_key(type(inputs)), own_code.key)
    if flow_function := getattr(inputs, "flow_function", None):  # it may read weights from a file
        with imported_afresh(own_code.late_imports):
            recipe = key_of(recipe, _content_key(np.asarray(flow_function(*two_frames()))))
    folder, run = store_folder(), _RUN.get() or object()

    def compute(clip: Clip) -> np.ndarray:
        return inputs(clip.unlabelled(with_units))

    def key_for(clip: Clip) -> str:
        units = clip.units if with_units else None
        person = clip.person if isinstance(inputs, Function) else None  # ours never read it
        return key_of(recipe, clip.content_key(inputs.uses_apex), units, person)

    def sample(clip: Clip) -> StoredSample:
        key, is_kept = key_for(clip), is_stored(inputs) and clip.has_known_content
        place = (folder, key) if is_kept else (run, key, clip)
        if in_memory := _LOADED.get(place):
            return replace(in_memory, clip=clip)
        if not is_kept:
            array = np.array(compute(clip))  # the function may use its array again
        elif (stored := store.load_inputs(key)) is not None:
            array = stored
        else:
            store.save_inputs(key, array := compute(clip))
        return _LOADED.setdefault(place, StoredSample(clip, read_only(array), _content_key(array)))

    with imported_afresh(own_code.late_imports):
        if execution.dry_run and not all(store.has_inputs(key_for(clip)) for clip in clips):
            return _stand_ins(compute, clips, [key_for(clip) for clip in clips], execution)
        samples = map_clips(sample, clips, doing, execution)
    for each in samples:
        first = samples[0].inputs
        if inputs.has_one_shape and (each.inputs.shape, each.inputs.dtype) != (first.shape, first.dtype):
            raise UserError(f"the inputs of {samples[0].clip.id} and {each.clip.id} differ in shape")
    return samples


def _stand_ins(
    compute: Callable[[Clip], np.ndarray], clips: Sequence[Clip], keys: list[str], execution: Execution
) -> list[StoredSample]:
    """A dry run computes the input of one clip of middle length, and takes the others to be like it."""
    by_length = sorted(clips, key=lambda clip: len(clip.footage or ()))
    map_clips(compute, by_length[:1], "Preparing inputs", execution)  # the first call may compile
    start = time.perf_counter()
    (array,) = map_clips(compute, [by_length[len(clips) // 2]], "Preparing inputs", execution)
    seconds = (time.perf_counter() - start) / execution.processors()
    return [StoredSample(clip, array, key, seconds) for clip, key in zip(clips, keys, strict=True)]


def _content_key(array: np.ndarray) -> str:
    return key_of(array.shape, str(array.dtype), hashlib.sha256(np.ascontiguousarray(array).data).hexdigest())
