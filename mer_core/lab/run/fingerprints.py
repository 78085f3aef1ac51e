"""What a user's own method does on fixed noise. Its text cannot show a replaced file or a changed setting.

The store keys a fit on this. A model's file holds no code, so it too knows its method by this.
"""

import hashlib
import io
import random
import secrets
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import replace
from itertools import islice
from typing import Any

import cv2
import numpy as np

from mer_core.clips import Clip
from mer_core.lab.data.footage import Footage
from mer_core.lab.run.execution import one_thread
from mer_core.lab.run.keys import key_of
from mer_core.lab.run.own_code import OwnCode, copy_of, imported_afresh, own_key
from mer_core.methods.base import Inputs, Method, Predictor, TrainingSet

_CLIPS_A_CLASS = 4
_SUBJECTS = 5  # enough for inner folds


def noise_like(example: np.ndarray, clips: int) -> np.ndarray:
    """Return a fixed batch of inputs with the shape and kind of `example`: 0..1, or else 0 and 1."""
    batch, rng = np.zeros((clips, *example.shape), example.dtype), np.random.default_rng(0)
    for field in [batch[name] for name in batch.dtype.names] if batch.dtype.names else [batch]:
        values = rng.random(field.shape)
        field[...] = values if field.dtype.kind == "f" else np.round(values)
    return batch


def behaviour_key(method: Method, example: TrainingSet, clips: int, quietly: bool) -> str:
    """Fit a copy of the method to noise for two steps, and return a key for what it has then learned.

    The `example` gives only shapes, so no test subject has a say. A method that cannot learn from a few
    inputs, such as a wide PCA, gets as many as there are `clips`.
    """
    code, classes, extra = OwnCode(method), example.classes, example.extra_targets
    for count in (_CLIPS_A_CLASS * classes, clips):
        rows = np.arange(count)
        inputs = noise_like(example.inputs[0], count)
        training = TrainingSet(inputs, rows % classes, classes, 0, subjects=rows % _SUBJECTS)
        if extra is not None:
            training = replace(training, extra_targets=noise_like(extra[0], count))
        copy = copy_of(method.without_downloads(), code)
        try:
            with imported_afresh(code.late_imports), _seeded_apart(quietly):
                *_, predictor = islice(copy.fit(training, "cpu"), 2)
                return key_of(_key_of_learning(predictor, inputs[:_CLIPS_A_CLASS]), _rates(copy))
        except Exception:  # if it is a fault, the real fit reports it
            continue
    return secrets.token_hex(16)  # we cannot tell what it does, so nothing stored may stand for it


def _rates(method: Method) -> list[float]:
    """Return a network's whole schedule, of which two steps show only the start."""
    if not hasattr(method, "rate_factor"):
        return []
    return [float(method.rate_factor(quarter / 4)) for quarter in range(4 * method.rounds)]


def _key_of_learning(predictor: Any, inputs: np.ndarray) -> str:
    arrays = [predictor(inputs), *(predictor.weights().values() if hasattr(predictor, "weights") else ())]
    return key_of([hashlib.sha256(np.asarray(array).tobytes()).hexdigest() for array in arrays])


@contextmanager
def _seeded_apart(quietly: bool) -> Iterator[None]:
    """Seed every random stream as for a fit, and give the caller's own streams back afterwards."""
    import torch

    states = random.getstate(), np.random.get_state()
    with (
        torch.random.fork_rng(devices=[]),
        one_thread(),
        warnings.catch_warnings(action="ignore"),
        redirect_stdout(io.StringIO() if quietly else sys.stdout),
    ):
        for seed in (random.seed, np.random.seed, torch.manual_seed):
            seed(0)
        try:
            yield
        finally:
            random.setstate(states[0])
            np.random.set_state(states[1])


_TOLERANCE = 0.01  # of a fingerprint's length; machines round differently
_NUMBERS = 16  # in an input's fingerprint


def take_fingerprints(
    inputs: Inputs, predictor: Predictor, clip: Clip, example: np.ndarray
) -> dict[str, Any]:
    """Return fingerprints that JSON can hold. The clip and its input give only their shapes."""
    precomputed = None if clip.precomputed is None else _layout(clip.precomputed)
    first, second = (_of_inputs(inputs, precomputed) for _ in range(2))
    return {
        "precomputed": precomputed,
        "example": _layout(example),
        "inputs": first if first and first == second else own_key(inputs),  # else only its code can tell
        "network": _of_network(predictor, _layout(example)),
    }


def has_same_inputs(saved: dict[str, Any], inputs: Inputs) -> bool:
    if isinstance(saved["inputs"], str):
        return saved["inputs"] == own_key(inputs)
    return _is_close(saved["inputs"], _of_inputs(inputs, saved["precomputed"]))


def has_same_network(saved: dict[str, Any], predictor: Predictor) -> bool:
    return _is_close(saved["network"], _of_network(predictor, saved["example"]))


def _is_close(saved: list[float], found: list[float]) -> bool:
    if len(saved) != len(found):
        return False
    return bool(np.linalg.norm(np.subtract(saved, found)) <= _TOLERANCE * np.linalg.norm(saved))


def _layout(array: np.ndarray) -> list[Any]:
    return [array.shape, np.lib.format.dtype_to_descr(array.dtype)]


def _noise(layout: list[Any], count: int) -> np.ndarray:
    shape, kind = layout
    return noise_like(np.zeros(shape, np.lib.format.descr_to_dtype(kind)), count)


def _of_network(predictor: Predictor, layout: list[Any]) -> list[float]:
    """The logarithms of probabilities, which still differ where a network is sure."""
    import torch

    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)  # some networks draw at prediction too
        probabilities = np.nan_to_num(np.asarray(predictor(_noise(layout, 8)), float))
    logs = np.log(probabilities + 1e-30)
    return (logs - logs.mean(axis=1, keepdims=True)).ravel().tolist()


def _of_inputs(inputs: Inputs, precomputed: list[Any] | None) -> list[float]:
    """Random sums of a made-up clip's input, or none if the code cannot take such a clip."""
    clip = Clip("noise", "1", "", "", units=(4, 12))
    if precomputed:
        clip = replace(clip, precomputed=_noise(precomputed, 1)[0])
    else:
        clip = replace(clip, fps=30, apex=6, footage=Footage.of(np.stack(_moving_blotches())))
    try:
        array = inputs.of(clip)
    except Exception:
        return []
    fields = [array[name] for name in array.dtype.names] if array.dtype.names else [array]
    rng, sums = np.random.default_rng(0), []
    for field in fields:
        sums += [float(np.sum(field * rng.standard_normal(field.shape))) for _ in range(_NUMBERS)]
    return sums


def _moving_blotches() -> list[np.ndarray]:
    """Twelve RGB frames in which each place moves in its own way, and comes back."""
    rng, size = np.random.default_rng(0), (128, 128)
    picture = cv2.resize(rng.integers(0, 256, (24, 24, 3), np.uint8), size, interpolation=cv2.INTER_CUBIC)
    movement = cv2.resize(rng.normal(0, 2, (4, 4, 2)), size, interpolation=cv2.INTER_CUBIC)
    places = np.dstack(np.meshgrid(*map(np.arange, size)))
    maps = [(places + share * movement).astype(np.float32) for share in np.sin(np.linspace(0, 3, 12))]
    return [cv2.remap(picture, each[..., 0], each[..., 1], cv2.INTER_LINEAR) for each in maps]


def two_frames() -> list[np.ndarray]:
    """Return a fixed grey pair, on which a flow function shows what it does."""
    return [cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in _moving_blotches()[0:8:4]]
