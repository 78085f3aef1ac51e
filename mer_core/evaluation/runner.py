"""Training the folds that the store lacks, and reading their predictions back."""

import sys
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd

from mer_core.errors import UserError
from mer_core.evaluation import store
from mer_core.evaluation.executor import Execution, map_on_workers, tick
from mer_core.evaluation.fingerprint import code_key
from mer_core.evaluation.folds import Fold
from mer_core.methods.base import Method, Predictor, TrainingSet

_LIBRARIES = ("mer-core", "torch", "numpy", "numba")


@dataclass(frozen=True, eq=False)
class _Job:
    """What a worker is sent: arrays, and no label of a held-out clip."""

    method: Method
    code: str | None
    inputs: list[np.ndarray]
    targets: list[int]
    seed: int
    held_out: list[np.ndarray]
    keep_weights: bool
    device: str


def unfinished(folds: Iterable[Fold]) -> list[Fold]:
    """The distinct folds that the store cannot answer."""
    lacking: dict[str, Fold] = {}
    for fold in folds:
        if not store.load_record("folds", fold.key) or (
            fold.keep_weights and not store.load_weights(fold.fit.key)
        ):
            lacking[fold.key] = fold if fold.keep_weights else lacking.get(fold.key, fold)
    return list(lacking.values())


def run(folds: Iterable[Fold], execution: Execution) -> None:
    """Each fold is stored as it finishes, so a killed run loses only those in flight."""
    if not (waiting := unfinished(folds)):
        return
    device = execution.find_device()
    jobs = {_job(fold, device): fold for fold in waiting}
    workers = execution.processors() if device == "cpu" else execution.workers or 1
    total = sum(len(job.targets) * job.method.rounds for job in jobs)
    for job, (record, weights) in map_on_workers(_fit_and_predict, list(jobs), workers, "Training", total):
        fit = jobs[job].fit
        if weights:
            store.save_weights(fit.key, weights)
        about = {"method": fit.method.name, "settings": fit.method.model_dump(mode="json"), "seed": fit.seed}
        clips = [[sample.clip.origin, sample.clip.subject, sample.clip.name] for sample in jobs[job].held_out]
        store.save_record("folds", jobs[job].key, {**about, "classes": fit.classes, "clips": clips, **record})


def _job(fold: Fold, device: str) -> _Job:
    fit, home = fold.fit, type(fold.fit.method).__module__
    code = _code_on_disk(home) if home.startswith("mer_core.") else None
    training, held_out = ([sample.inputs for sample in samples] for samples in (fit.training, fold.held_out))
    return _Job(fit.method, code, training, fit.targets, fit.random_seed, held_out, fold.keep_weights, device)


_code_on_disk = cache(code_key)  # as this process first found it


def _fit_and_predict(job: _Job) -> tuple[dict[str, Any], dict[str, np.ndarray] | None]:
    if job.code and job.code != _code_on_disk(type(job.method).__module__):
        raise UserError("mer_core was edited during this run: start it again")
    if job.device != "cpu":
        import torch

        torch.backends.cudnn.allow_tf32 = False  # keys promise float32
    start = time.perf_counter()
    training = TrainingSet(np.stack(job.inputs), np.array(job.targets), max(job.targets) + 1, job.seed)
    for predictor in job.method.fit(training, job.device):  # noqa: B007  (the last one is used)
        tick(len(job.targets))
    probabilities = predictor(np.stack(job.held_out))
    if not np.isfinite(probabilities).all():
        raise UserError("training diverged: lower the learning rate")
    record = {
        "probabilities": probabilities.tolist(),
        "seconds": round(time.perf_counter() - start, 2),
        "device": job.device,
        "versions": _versions(),
    }
    return record, predictor.weights() if job.keep_weights else None


@cache
def _versions() -> dict[str, str]:
    return {"python": sys.version.split()[0], **{name: version(name) for name in _LIBRARIES}}


def predictions(folds: Sequence[Fold]) -> pd.DataFrame:
    """The long results of finished folds: a row per clip and seed."""
    classes = sorted({sample.clip.label for fold in folds for sample in fold.held_out})
    rows = []
    for fold in folds:
        if not (record := store.load_record("folds", fold.key)):
            raise UserError("a finished fold has vanished from the store: run again")
        for sample, probabilities in zip(fold.held_out, record["probabilities"], strict=True):
            clip, by_class = sample.clip, dict(zip(fold.fit.classes, probabilities, strict=True))
            predicted = max(by_class, key=by_class.__getitem__)
            rows.append(
                [
                    clip.origin,
                    clip.subject,
                    clip.name,
                    fold.fit.seed,
                    clip.label,
                    predicted,
                    *(by_class.get(name, 0.0) for name in classes),
                ]
            )
    columns = ["dataset", "subject", "clip", "seed", "label", "predicted", *(f"p_{name}" for name in classes)]
    return pd.DataFrame(rows, columns=columns).sort_values(
        ["seed", "dataset", "subject", "clip"], ignore_index=True
    )


def kept_predictor(fold: Fold) -> Predictor:
    """The model of a finished fold that kept its weights."""
    if not (weights := store.load_weights(fold.fit.key)):
        raise UserError("a finished fold's weights have vanished from the store: run again")
    return fold.fit.method.restore(weights, len(fold.fit.classes))
