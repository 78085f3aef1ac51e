"""A key for what a user's method does. Its text cannot show a replaced file or a changed library setting."""

import hashlib
import io
import random
import secrets
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from itertools import islice
from typing import Any

import numpy as np

from mer_core import deferred
from mer_core.methods.base import Method, TrainingSet
from mer_core.run.keys import key_of
from mer_core.run.own_code import OwnCode, copy_of, imported_afresh
from mer_core.run.threads import one_thread

_CLIPS_A_CLASS = 4
_SUBJECTS = 5  # enough for inner folds


def noise_like(example: np.ndarray, clips: int) -> np.ndarray:
    """Return a fixed batch of inputs with the shape and kind of `example`: 0..1, or else 0 and 1."""
    batch, rng = np.zeros((clips, *example.shape), example.dtype), np.random.default_rng(0)
    for field in [batch[name] for name in batch.dtype.names] if batch.dtype.names else [batch]:
        values = rng.random(field.shape)
        field[...] = values if field.dtype.kind == "f" else np.round(values)
    return batch


def behaviour_key(method: Method, example: np.ndarray, classes: int, clips: int, quietly: bool) -> str:
    """Fit a copy of the method to noise for two steps, and return a key for what it has then learned.

    It sees no clip, so no test subject has a say. A method that cannot learn from a few inputs, such as a
    wide PCA, gets as many as there are `clips`.
    """
    code = OwnCode(method)
    for count in (_CLIPS_A_CLASS * classes, clips):
        rows = np.arange(count)
        training = TrainingSet(noise_like(example, count), rows % classes, classes, 0, None, rows % _SUBJECTS)
        copy = copy_of(method.without_downloads(), code)
        try:
            with imported_afresh(code.late_imports), _seeded_apart(quietly):
                *_, predictor = islice(copy.fit(training, "cpu"), 2)
                return key_of(_key_of_learning(predictor, noise_like(example, _CLIPS_A_CLASS)), _rates(copy))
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
    states = random.getstate(), np.random.get_state()
    with (
        deferred.torch.random.fork_rng(devices=[]),
        one_thread(),
        warnings.catch_warnings(action="ignore"),
        redirect_stdout(io.StringIO() if quietly else sys.stdout),
    ):
        for seed in (random.seed, np.random.seed, deferred.torch.manual_seed):
            seed(0)
        try:
            yield
        finally:
            random.setstate(states[0])
            np.random.set_state(states[1])
