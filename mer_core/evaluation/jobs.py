"""What a worker is sent, and what it does. A task holds arrays, and no label of a held-out clip."""

import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from importlib.metadata import version
from itertools import islice, pairwise
from typing import Any, Self, TypeVar, cast

import numpy as np

from mer_core.errors import UserError
from mer_core.evaluation import store
from mer_core.evaluation.execution import hardware
from mer_core.evaluation.fingerprint import version_key
from mer_core.evaluation.folds import Fit, Fold
from mer_core.methods.base import Method, Predictor, Pretraining, Stage, TrainingSet, Weights

CHECKPOINT_SECONDS = 30  # an epoch that ends sooner after the last checkpoint is not worth writing out
_LIBRARIES = ("mer-core", "torch", "timm", "numpy", "numba", "scikit-learn")
_PROBE_CLIPS = 16

Round = TypeVar("Round")
Tick = Callable[[float], None]  # tells the progress bar of so many FLOPs


@dataclass(frozen=True)
class Job:
    """One fit. Clips are named by the keys of their inputs."""

    key: str
    training: list[str]
    targets: list[int]
    subjects: list[int]
    seed: int
    held_out: list[str]
    keep_weights: bool
    every_epoch: bool


@dataclass(frozen=True)
class Task:
    """One job, or a stack of them that differ only in their clips and seeds."""

    stage: Stage
    jobs: list[Job]
    arrays: Mapping[str, np.ndarray]
    pretrained: Weights | None
    stacked: bool
    store: str | None  # where checkpoints go; None for the worker's own store
    version: str = field(default_factory=version_key)

    @classmethod
    def of(
        cls, work: Sequence[Fold | Fit[Pretraining]], pretrained: Weights | None = None, stacked: bool = False
    ) -> Self:
        jobs, arrays = [], dict[str, np.ndarray]()
        for each in work:
            fit, held_out, keep, every_epoch = (
                (each.fit, each.held_out, each.keep_weights, each.every_epoch)
                if isinstance(each, Fold)
                else (each, [], True, False)
            )
            training, tested = ([sample.key for sample in samples] for samples in (fit.training, held_out))
            jobs.append(
                Job(fit.key, training, fit.targets, fit.subjects, fit.random_seed, tested, keep, every_epoch)
            )
            arrays |= {sample.key: sample.inputs for sample in [*fit.training, *held_out]}
        return cls(fit.stage, jobs, arrays, pretrained, stacked, str(store.store_folder()))

    def inputs(self, keys: Iterable[str]) -> list[np.ndarray]:
        return [self.arrays[key] for key in keys]


@dataclass(frozen=True)
class Outcome:
    record: dict[str, Any]
    weights: Weights | None


def work(task: Task, device: str, tick: Tick) -> list[Outcome]:
    """An outcome per job. A stack that does not fit in memory is trained in halves."""
    _set_up(task, device)
    try:
        if isinstance(task.stage, Pretraining):
            return [Outcome({}, _pretrain(task, task.stage, device, tick))]
        return _fit_and_predict(task, device, tick)
    except (MemoryError, RuntimeError) as error:
        if not isinstance(error, MemoryError) and "out of memory" not in str(error):
            raise
    if not (half := len(task.jobs) // 2):
        raise MemoryError
    halves = task.jobs[:half], task.jobs[half:]
    return [outcome for jobs in halves for outcome in work(replace(task, jobs=jobs), device, tick)]


def probe(task: Task, device: str, tick: Tick) -> float:
    """The FLOPs a second that this worker reaches, from a second short epoch of the task."""
    _set_up(task, device)
    few = slice(_PROBE_CLIPS if task.stage.rounds > 1 else None)  # an estimator is fitted whole
    jobs = [replace(job, training=job.training[few], subjects=job.subjects[few]) for job in task.jobs]
    times = [time.perf_counter()]
    for _ in islice(_fit(short := replace(task, jobs=jobs), device), 2):
        if device != "cpu":
            sys.modules["torch"].zeros(1, device=device).item()  # wait for the device
        times.append(time.perf_counter())
    return _flops_a_round(short) / min(end - start for start, end in pairwise(times))


@cache
def versions() -> dict[str, str]:
    return {"python": sys.version.split()[0], **{name: version(name) for name in _LIBRARIES}}


def _set_up(task: Task, device: str) -> None:
    if task.store:
        os.environ["MER_CACHE"] = task.store
    if task.version != version_key():
        raise UserError("mer_core was edited during this run: start it again")
    if device != "cpu":
        import torch

        torch.backends.cudnn.allow_tf32 = False  # float32 in a key means float32
        if device.startswith("cuda:"):
            torch.cuda.set_device(device)


def _fit(task: Task, device: str) -> Iterator[Sequence[Predictor]]:
    """Every job's predictor, after each round."""

    def training_set(job: Job, inputs: np.ndarray) -> TrainingSet:
        targets, classes = np.array(job.targets[: len(inputs)]), max(job.targets) + 1
        return TrainingSet(inputs, targets, classes, job.seed, task.pretrained, np.array(job.subjects))

    method = cast(Method, task.stage)
    if not task.stacked:
        (job,) = task.jobs
        return ([each] for each in method.fit(training_set(job, np.stack(task.inputs(job.training))), device))
    rows = {key: row for row, key in enumerate({key for job in task.jobs for key in job.training})}
    trainings = [training_set(job, np.array([rows[key] for key in job.training])) for job in task.jobs]
    return method.fit_stack(np.stack(task.inputs(rows)), trainings, device)


def _fit_and_predict(task: Task, device: str, tick: Tick) -> list[Outcome]:
    start, by_epoch = time.perf_counter(), [list[list]() for _ in task.jobs]
    for predictors in _ticking(task, _fit(task, device), tick):
        for job, predictor, history in zip(task.jobs, predictors, by_epoch, strict=True):
            if job.every_epoch:
                history.append(_predict(predictor, task, job))
    about = {
        "seconds": round((time.perf_counter() - start) / len(task.jobs), 2),
        "device": device,
        "hardware": hardware(device),
        "stack": len(task.jobs),
        "versions": versions(),
    }
    return [
        Outcome(
            {"probabilities": _predict(predictor, task, job), "by_epoch": history, **about},
            cast(Any, predictor).weights() if job.keep_weights else None,
        )
        for job, predictor, history in zip(task.jobs, predictors, by_epoch, strict=True)
    ]


def _predict(predictor: Predictor, task: Task, job: Job) -> list[list[float]]:
    """With no clip held out, a training clip still shows whether the model is sound."""
    inputs, classes = np.stack(task.inputs(job.held_out or job.training[:1])), max(job.targets) + 1
    probabilities = predictor(inputs)
    if probabilities.shape != (len(inputs), classes):
        raise UserError(f"the model gives {probabilities.shape[1:]} outputs for {classes} classes")
    if not np.isfinite(probabilities).all():
        raise UserError("training diverged: lower the learning rate")
    return probabilities[: len(job.held_out)].tolist()


def _pretrain(task: Task, stage: Pretraining, device: str, tick: Tick) -> Weights:
    (job,) = task.jobs
    checkpoint, saved = f"{job.key}.checkpoint", time.monotonic()
    epochs = stage.fit(task.inputs(job.training), job.seed, device, store.load_weights(checkpoint))
    for snapshot in _ticking(task, epochs, tick):
        if time.monotonic() - saved >= CHECKPOINT_SECONDS:
            store.save_weights(checkpoint, snapshot.checkpoint(), stage.name)
            saved = time.monotonic()
    store.remove_weights(checkpoint)
    return snapshot.weights()


def _flops_a_round(task: Task) -> float:
    return sum(task.stage.flops(task.inputs(job.training)) for job in task.jobs) / max(1, task.stage.rounds)


def _ticking(task: Task, rounds: Iterable[Round], tick: Tick) -> Iterator[Round]:
    share, left = _flops_a_round(task), task.stage.rounds
    for each in rounds:
        tick(share)
        left -= 1
        yield each
    tick(share * left)  # the rounds done before a resume
