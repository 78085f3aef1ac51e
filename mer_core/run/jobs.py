"""What a worker is sent, and what it does. A job holds arrays, and no label of a held-out clip."""

import math
import random
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mer_core.errors import UserError
from mer_core.methods.base import Predictor, Pretraining, TrainingSet, Weights
from mer_core.run import store
from mer_core.run.fits import Fit

CHECKPOINT_SECONDS = 30  # at least so long between two checkpoints
_CHECKPOINT_SHARE = 0.025  # of the time, at most
_DISK_BYTES_A_SECOND = 1e8  # assumed until the first checkpoint has been timed

Tick = Callable[[float], None]  # tells the progress bar of so many FLOPs
Arrays = Mapping[str, np.ndarray]  # inputs by their keys
Result = tuple[dict[str, Any], Weights | None]  # a fit's record, and its weights if they are kept


@dataclass(frozen=True)
class Job:
    """A fit as a worker sees it. Clips are named by the keys of their inputs."""

    key: str
    name: str
    training: list[str]
    targets: list[int]
    subjects: list[int]
    seed: int
    held_out: list[str]
    keep_weights: bool
    every_epoch: bool

    @classmethod
    def of(cls, fit: Fit) -> Job:
        return cls(
            fit.key,
            fit.name,
            [sample.key for sample in fit.training],
            fit.targets,
            fit.subjects,
            fit.random_seed,
            [sample.key for sample in fit.held_out],
            fit.keep_weights,
            fit.every_epoch,
        )

    def training_set(self, inputs: np.ndarray, pretrained: Weights | None) -> TrainingSet:
        targets, subjects = (np.array(each[: len(inputs)]) for each in (self.targets, self.subjects))
        return TrainingSet(inputs, targets, max(self.targets) + 1, self.seed, pretrained, subjects)


def rounds_of(
    stage: Any, jobs: Sequence[Job], arrays: Arrays, pretrained: Weights | None, device: str
) -> Iterator[Sequence[Predictor]]:
    """Yield every job's predictor after each epoch. Several jobs train as a stack."""
    if len(jobs) == 1:
        (job,) = jobs
        random.seed(job.seed)  # a user's own code may draw from these
        np.random.seed(job.seed % 2**32)
        training = job.training_set(np.stack([arrays[key] for key in job.training]), pretrained)
        return ([predictor] for predictor in stage.fit(training, device))
    rows = {key: row for row, key in enumerate({key for job in jobs for key in job.training})}
    trainings = [job.training_set(np.array([rows[key] for key in job.training]), None) for job in jobs]
    return stage.fit_stack(np.stack([arrays[key] for key in rows]), trainings, device)


def do(
    stage: Any, jobs: Sequence[Job], arrays: Arrays, pretrained: Weights | None, device: str, tick: Tick
) -> list[Result]:
    """Fit each job and predict its held-out clips."""
    flops = sum(stage.flops([arrays[key] for key in job.training]) for job in jobs)
    if isinstance(stage, Pretraining):
        return [({}, _pretrain(stage, jobs[0], arrays, device, lambda share: tick(share * flops)))]
    records: list[dict[str, Any]] = [{"by_epoch": [], "history": []} for _ in jobs]
    rounds = rounds_of(stage, jobs, arrays, pretrained, device)
    predictors: Sequence[Any] = []
    for predictors in _ticking(rounds, stage.rounds, lambda share: tick(share * flops)):
        for job, predictor, record in zip(jobs, predictors, records, strict=True):
            if (figures := getattr(predictor, "figures", None)) is not None:
                record["history"].append(figures.tolist())  # the loss and the accuracy
                if not math.isfinite(record["history"][-1][0]):
                    raise _diverged(job, len(record["history"]))
            if job.every_epoch:
                record["by_epoch"].append(_predict(predictor, job, arrays, len(record["by_epoch"]) + 1))
    if not predictors:
        raise UserError("the method's `fit` must yield a predictor")
    results: list[Result] = []
    for job, predictor, record in zip(jobs, predictors, records, strict=True):
        record["probabilities"] = _predict(predictor, job, arrays, stage.rounds)
        record["chosen"] = getattr(predictor, "chosen", "")
        weights = predictor.weights() if job.keep_weights else None
        if weights is not None and stage.is_own:
            _require_all_in_weights(stage, predictor, weights, job, arrays)
        results.append((record, weights))
    return results


def _require_all_in_weights(method: Any, predictor: Any, weights: Weights, job: Job, arrays: Arrays) -> None:
    """A model is made again from its weights, and must then be the one that was trained."""
    inputs = np.stack([arrays[key] for key in job.training[:8]])
    answers = predictor(inputs)
    if not np.array_equal(answers, predictor(inputs)):  # it draws at prediction, so answers tell nothing
        return
    restored = method.restore(weights, max(job.targets) + 1)
    if not np.allclose(answers, restored(inputs), atol=0.005):  # a GPU rounds otherwise than the CPU
        raise UserError(
            f"{method.title} answers differently when it is made again from its weights: "
            "keep each tensor that it learns or draws in a parameter, or with register_buffer"
        )


def _diverged(job: Job, epoch: int) -> UserError:
    return UserError(f"training diverged in epoch {epoch} of {job.name}: lower the learning rate")


def _predict(predictor: Predictor, job: Job, arrays: Arrays, epoch: int) -> list[list[float]]:
    # With no clip held out, a training clip still shows whether the model is sound.
    inputs = np.stack([arrays[key] for key in job.held_out or job.training[:1]])
    probabilities, classes = np.asarray(predictor(inputs)), max(job.targets) + 1
    if probabilities.shape != (len(inputs), classes):
        raise UserError(f"the model gives {probabilities.shape[1:]} outputs for {classes} classes")
    if not np.isfinite(probabilities).all():
        raise _diverged(job, epoch)
    return probabilities[: len(job.held_out)].tolist()


def _pretrain(stage: Pretraining, job: Job, arrays: Arrays, device: str, tick: Tick) -> Weights:
    checkpoint, saved_at = f"{job.key}.checkpoint", time.monotonic()
    seconds_to_save = 3 * stage.weight_bytes / _DISK_BYTES_A_SECOND  # the weights and Adam's two moments
    inputs = [arrays[key] for key in job.training]
    epochs = stage.fit(inputs, job.seed, device, store.load_weights(checkpoint))
    for snapshot in _ticking(epochs, stage.rounds, tick):
        if (start := time.monotonic()) - saved_at >= checkpoint_interval(seconds_to_save):
            store.save_weights(checkpoint, snapshot.checkpoint(), stage.name)
            saved_at = time.monotonic()
            seconds_to_save = saved_at - start
    store.remove_weights(checkpoint)
    return snapshot.weights()


def checkpoint_interval(seconds_to_save: float) -> float:
    return max(CHECKPOINT_SECONDS, seconds_to_save / _CHECKPOINT_SHARE)


def _ticking[Round](rounds: Iterable[Round], count: int, tick: Tick) -> Iterator[Round]:
    """Tick off each round's share of the whole."""
    left = count
    for each in rounds:
        tick(1 / max(1, count))
        left -= 1
        yield each
    tick(max(0, left) / max(1, count))  # the rounds that were done before a resume
