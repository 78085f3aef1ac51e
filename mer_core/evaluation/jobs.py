"""What a worker is sent, and what it does. A job holds arrays, and no label of a held-out clip."""

import os
import sys
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from itertools import islice, pairwise
from typing import Any, Self, TypeVar, cast

import numpy as np

from mer_core.errors import UserError
from mer_core.evaluation import store
from mer_core.evaluation.executor import tick
from mer_core.evaluation.fingerprint import code_key
from mer_core.evaluation.folds import Fit, Fold
from mer_core.methods.base import Method, Predictor, Pretraining, Stage, TrainingSet, Weights

CHECKPOINT_SECONDS = 30  # an epoch that ends sooner after the last checkpoint is not worth writing out
_LIBRARIES = ("mer-core", "torch", "timm", "numpy", "numba", "scikit-learn")
_PROBE_CLIPS = 16

Round = TypeVar("Round")

_code_on_disk = cache(code_key)  # as this process first found it


@dataclass(frozen=True, eq=False)
class Job:
    stage: Stage
    code: str | None
    key: str
    parent: str | None
    inputs: list[np.ndarray]
    targets: list[int]
    subjects: list[int]
    seed: int
    held_out: list[np.ndarray]
    keep_weights: bool
    every_epoch: bool
    device: str
    store: str

    @classmethod
    def of(cls, work: Fold | Fit[Pretraining], device: str) -> Self:
        fit, held_out, keep = (
            (work.fit, work.held_out, work.keep_weights) if isinstance(work, Fold) else (work, [], True)
        )
        home = type(fit.stage).__module__
        return cls(
            stage=fit.stage,
            code=_code_on_disk(home) if home.startswith("mer_core.") else None,
            key=fit.key,
            parent=fit.parent.key if fit.parent else None,
            inputs=[sample.inputs for sample in fit.training],
            targets=fit.targets,
            subjects=fit.subjects,
            seed=fit.random_seed,
            held_out=[sample.inputs for sample in held_out],
            keep_weights=keep,
            every_epoch=isinstance(work, Fold) and work.every_epoch,
            device=device,
            store=str(store.store_folder()),
        )


def work(job: Job) -> dict[str, Any]:
    """Fit, store the weights if they are to be kept, and return the record of a fold."""
    _set_up(job)
    start = time.perf_counter()
    if isinstance(job.stage, Pretraining):
        _pretrain(job, job.stage)
        return {}
    held_out, by_epoch = np.stack(job.held_out), []
    for predictor in _ticking(job, _fit(job)):
        if job.every_epoch:
            by_epoch.append(predictor(held_out).tolist())
    probabilities = predictor(held_out)
    if probabilities.shape != (len(held_out), max(job.targets) + 1):
        raise UserError(
            f"the model gives {probabilities.shape[1:]} outputs for {max(job.targets) + 1} classes"
        )
    if not np.isfinite(probabilities).all():
        raise UserError("training diverged: lower the learning rate")
    if job.keep_weights:
        store.save_weights(job.key, cast(Any, predictor).weights())
    return {
        "probabilities": probabilities.tolist(),
        "by_epoch": by_epoch,
        "seconds": round(time.perf_counter() - start, 2),
        "device": job.device,
        "versions": _versions(),
    }


def probe(job: Job) -> float:
    """The FLOPs a second that this worker reaches, from a second short epoch of the fit."""
    _set_up(job)
    count = _PROBE_CLIPS if job.stage.rounds > 1 else len(job.inputs)  # an estimator is fitted whole
    inputs, training = job.inputs[:count], _training_set(job, count)
    times = [time.perf_counter()]
    for _ in islice(cast(Method, job.stage).fit(training, job.device), 2):
        if job.device != "cpu":
            sys.modules["torch"].zeros(1, device=job.device).item()  # wait for the device
        times.append(time.perf_counter())
    return job.stage.flops(inputs) / job.stage.rounds / min(end - start for start, end in pairwise(times))


def _set_up(job: Job) -> None:
    os.environ["MER_CACHE"] = job.store
    if job.code and job.code != _code_on_disk(type(job.stage).__module__):
        raise UserError("mer_core was edited during this run: start it again")
    if job.device != "cpu":
        import torch

        torch.backends.cudnn.allow_tf32 = False  # float32 in a key means float32


def _training_set(job: Job, count: int | None = None, pretrained: Weights | None = None) -> TrainingSet:
    inputs, targets, subjects = (
        np.stack(each[:count]) for each in cast(Any, (job.inputs, job.targets, job.subjects))
    )
    return TrainingSet(inputs, targets, max(job.targets) + 1, job.seed, pretrained, subjects)


def _fit(job: Job) -> Iterator[Predictor]:
    pretrained = store.load_weights(job.parent) if job.parent else None
    if job.parent and not pretrained:
        raise UserError("pre-trained weights have vanished from the store: run again")
    return cast(Method, job.stage).fit(_training_set(job, pretrained=pretrained), job.device)


def _pretrain(job: Job, stage: Pretraining) -> None:
    checkpoint, saved = f"{job.key}.checkpoint", time.monotonic()
    for snapshot in _ticking(
        job, stage.fit(job.inputs, job.seed, job.device, store.load_weights(checkpoint))
    ):
        if time.monotonic() - saved >= CHECKPOINT_SECONDS:
            store.save_weights(checkpoint, snapshot.checkpoint())
            saved = time.monotonic()
    store.save_weights(job.key, snapshot.weights())
    store.remove_weights(checkpoint)


def _ticking(job: Job, rounds: Iterable[Round]) -> Iterator[Round]:
    share, left = job.stage.flops(job.inputs) / max(1, job.stage.rounds), job.stage.rounds
    for each in rounds:
        tick(share)
        left -= 1
        yield each
    tick(share * left)  # the rounds done before a resume


@cache
def _versions() -> dict[str, str]:
    return {"python": sys.version.split()[0], **{name: version(name) for name in _LIBRARIES}}
