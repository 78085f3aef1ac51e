"""What a user's own inputs and network give on fixed noise. A model's file holds no code, so this is how it
knows, on any machine, whether the method that it is loaded with is the one that it was trained with.
"""

from dataclasses import replace
from typing import Any

import cv2
import numpy as np

from mer_core import deferred
from mer_core.data.clips import Clip
from mer_core.data.footage import Footage
from mer_core.methods.base import Inputs, Predictor
from mer_core.run.own_code import own_key
from mer_core.run.rehearsal import noise_like

_TOLERANCE = 0.01  # of a fingerprint's length; machines round differently
_NUMBERS = 16  # in an input's fingerprint


def take(inputs: Inputs, predictor: Predictor, clip: Clip, example: np.ndarray) -> dict[str, Any]:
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
    with deferred.torch.random.fork_rng(devices=[]):
        deferred.torch.manual_seed(0)  # some networks draw at prediction too
        probabilities = np.nan_to_num(np.asarray(predictor(_noise(layout, 8)), float))
    logs = np.log(probabilities + 1e-30)
    return (logs - logs.mean(axis=1, keepdims=True)).ravel().tolist()


def _of_inputs(inputs: Inputs, precomputed: list[Any] | None) -> list[float]:
    """Random sums of a made-up clip's input, or none if the code cannot take such a clip."""
    clip = Clip("noise", "1", "", "", units=(4, 12))
    if precomputed:
        clip = replace(clip, precomputed=_noise(precomputed, 1)[0])
    else:
        clip = replace(clip, fps=30, apex=6, footage=Footage.of(_moving_blotches()))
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
