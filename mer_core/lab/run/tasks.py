"""What a worker is sent, and what it does with it. A task holds arrays, and no label of a held-out clip."""

import math
import os
import pickle
import random
import sys
import time
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, partial
from importlib.metadata import version
from itertools import islice, pairwise
from pathlib import Path
from typing import Any

import numpy as np

from mer_core.errors import UserError
from mer_core.lab.files import store_folder
from mer_core.lab.run import store
from mer_core.lab.run.execution import hardware
from mer_core.lab.run.fits import Fit
from mer_core.lab.run.keys import version_key
from mer_core.lab.run.own_code import OwnCode, copy_of, imported_afresh, is_own_place, pack
from mer_core.methods.base import Method, Predictor, Pretraining, Stage, TrainingSet, Weights
from mer_core.methods.baselines import Ststnet
from mer_core.methods.dual_branch import Branched

CHECKPOINT_SECONDS = 30  # at least so long between two checkpoints
_CHECKPOINT_SHARE = 0.025  # of the time, at most
_DISK_BYTES_A_SECOND = 1e8  # assumed until the first checkpoint has been timed

Tick = Callable[[float], None]  # tells the progress bar of so many FLOPs
Arrays = Mapping[str, np.ndarray]  # inputs by their keys
Result = tuple[dict[str, Any], Weights | None]  # a fit's record, and its weights if they are kept


_LIBRARIES = ("mer-core", "torch", "timm", "numpy", "numba", "scikit-learn")
_OUT_OF_MEMORY = ("out of memory", "can't allocate memory", "not enough memory")  # in torch's messages


@dataclass(frozen=True)
class Task:
    """One fit, or a stack of fits of one method. Each list has an item for each fit."""

    stage: Stage | bytes  # pickled for another process
    key: str  # of the first fit
    names: list[str]
    trainings: list[TrainingSet]  # with keys of `arrays` in place of the inputs
    held_out: list[list[str]]  # likewise
    arrays: Arrays
    keep_weights: bool
    every_epoch: bool
    late_imports: dict[str, str]
    # These two are of this machine, and are not sent to a cluster.
    store: str | None = field(default_factory=lambda: str(store.store_folder()))
    module_folders: list[str] = field(default_factory=lambda: list(sys.path))
    version: str = field(default_factory=version_key)

    @classmethod
    def of(cls, fits: Sequence[Fit], pretrained: Weights | None = None, packed: bool = True) -> Task:
        stage, own_code = fits[0].stage, OwnCode(fits[0].stage)
        return cls(
            pack(stage, own_code) if packed else copy_of(stage, own_code),
            fits[0].key,
            [fit.name for fit in fits],
            [fit.training_set(np.array([each.key for each in fit.training]), pretrained) for fit in fits],
            [[sample.key for sample in fit.held_out] for fit in fits],
            {sample.key: sample.inputs for fit in fits for sample in [*fit.training, *fit.held_out]},
            any(fit.keep_weights for fit in fits),
            any(fit.every_epoch for fit in fits),
            own_code.late_imports,
        )

    def only(self, fits: slice) -> Task:
        return replace(
            self, names=self.names[fits], trainings=self.trainings[fits], held_out=self.held_out[fits]
        )

    def inputs(self, keys: Iterable[str]) -> list[np.ndarray]:
        return [self.arrays[key] for key in keys]

    def flops(self, stage: Stage) -> float:
        return sum(stage.flops(self.inputs(training.inputs)) for training in self.trainings)


def can_be_stacked(stage: Stage) -> bool:
    """Augmentation rules it out, because its random numbers would depend on the stack's other networks."""
    if isinstance(stage, Branched):
        return not stage.augment and not getattr(stage, "mixup", 0)
    return isinstance(stage, Ststnet)


def work(task: Task, device: str, tick: Tick) -> list[Result]:
    """Return a result for each fit. A stack that does not fit in memory is trained in halves."""
    start, count = time.perf_counter(), len(task.trainings)
    try:
        with _running(task, device) as stage:
            flops = task.flops(stage)
            run = _pretrain if isinstance(stage, Pretraining) else _fit_and_predict
            results = run(stage, task, device, lambda share: tick(share * flops))
    except MemoryError:
        if count == 1:
            raise
    else:
        about = {
            "seconds": round((time.perf_counter() - start) / count, 2),
            "device": device,
            "hardware": hardware(device),
            "stack": count,
            "versions": versions(),
        }
        return [(record | about, weights) for record, weights in results]
    halves = task.only(slice(count // 2)), task.only(slice(count // 2, None))
    return [result for half in halves for result in work(half, device, tick)]


def probe(task: Task, device: str, tick: Tick) -> float:
    """Return the FLOPs a second that this worker reaches, from the quicker of two short epochs."""
    with _running(task, device) as stage:
        (whole,), few = (
            task.trainings,
            slice(None if stage.rounds == 1 else 16 if stage.weight_bytes > 1e7 else 64),
        )
        short = replace(
            whole, inputs=whole.inputs[few], targets=whole.targets[few], subjects=whole.subjects[few]
        )
        task, times = replace(task, trainings=[short]), [time.perf_counter()]
        for _ in range(2 if stage.rounds == 1 else 1):  # an estimator's first fit pays for its imports
            for _ in islice(_epochs(stage, task, device), 2):
                if device != "cpu":
                    import torch

                    torch.zeros(1, device=device).item()  # wait for the device
                times.append(time.perf_counter())
    return task.flops(stage) / stage.rounds / min(end - start for start, end in pairwise(times))


def _epochs(method: Method, task: Task, device: str) -> Iterator[Sequence[Predictor]]:
    """Yield every fit's predictor after each epoch."""
    if len(task.trainings) > 1:
        from mer_core.lab.fast.stacking import fit_stack

        rows = {key: row for row, key in enumerate({key for each in task.trainings for key in each.inputs})}
        trainings = [
            replace(each, inputs=np.array([rows[key] for key in each.inputs])) for each in task.trainings
        ]
        return fit_stack(method, np.stack(task.inputs(rows)), trainings, device)
    (training,) = task.trainings
    training = replace(training, inputs=np.stack(task.inputs(training.inputs)))
    if isinstance(method, Branched | Ststnet):
        from mer_core.lab.fast.layers import sped_up

        training = replace(training, speed_up=sped_up)
    random.seed(training.seed)  # a user's own code may draw from these
    np.random.seed(training.seed % 2**32)
    return ([predictor] for predictor in method.fit(training, device))


def _fit_and_predict(method: Any, task: Task, device: str, tick: Tick) -> list[Result]:
    records: list[dict[str, Any]] = [{"by_epoch": [], "history": []} for _ in task.trainings]
    predictors: Sequence[Any] = []
    for epoch, predictors in enumerate(_ticking(_epochs(method, task, device), method.rounds, tick), 1):
        for fit, (predictor, record) in enumerate(zip(predictors, records, strict=True)):
            if (figures := getattr(predictor, "figures", None)) is not None:
                record["history"].append(figures.tolist())  # the loss and the accuracy
                if not math.isfinite(record["history"][-1][0]):
                    raise _diverged(task.names[fit], epoch)
            if task.every_epoch:
                record["by_epoch"].append(_predict(predictor, task, fit, epoch))
    if not predictors:
        raise UserError("the method's `fit` must yield a predictor")
    results: list[Result] = []
    for fit, (predictor, record) in enumerate(zip(predictors, records, strict=True)):
        record["probabilities"] = _predict(predictor, task, fit, method.rounds)
        record["chosen"] = getattr(predictor, "chosen", "")
        weights = predictor.weights() if task.keep_weights else None
        if weights is not None and method.is_own:
            training = task.trainings[fit]
            restored = partial(method.restore, weights, training.classes)
            _require_same_answers(method, predictor, restored, np.stack(task.inputs(training.inputs[:8])))
        results.append((record, weights))
    return results


def _require_same_answers(
    method: Method, predictor: Predictor, restore: Callable[[], Predictor], inputs: np.ndarray
) -> None:
    """A model is made again from its weights, and must then be the one that was trained."""
    answers = predictor(inputs)
    if not np.array_equal(answers, predictor(inputs)):  # it draws at prediction, so answers tell nothing
        return
    if not np.allclose(answers, restore()(inputs), atol=0.005):  # a GPU rounds otherwise than the CPU
        raise UserError(
            f"{method.title} answers differently when it is made again from its weights: "
            "keep each tensor that it learns or draws in a parameter, or with register_buffer"
        )


def _diverged(fit: str, epoch: int) -> UserError:
    return UserError(f"training diverged in epoch {epoch} of {fit}: lower the learning rate")


def _predict(predictor: Predictor, task: Task, fit: int, epoch: int) -> list[list[float]]:
    training, held_out = task.trainings[fit], task.held_out[fit]
    # With no clip held out, a training clip still shows whether the model is sound.
    inputs = np.stack(task.inputs(held_out or training.inputs[:1]))
    probabilities = np.asarray(predictor(inputs))
    if probabilities.shape != (len(inputs), training.classes):
        raise UserError(f"the model gives {probabilities.shape[1:]} outputs for {training.classes} classes")
    if not np.isfinite(probabilities).all():
        raise _diverged(task.names[fit], epoch)
    return probabilities[: len(held_out)].tolist()


def _pretrain(stage: Any, task: Task, device: str, tick: Tick) -> list[Result]:
    (training,), checkpoint, saved_at = task.trainings, f"{task.key}.checkpoint", time.monotonic()
    seconds_to_save = 3 * stage.weight_bytes / _DISK_BYTES_A_SECOND  # the weights and Adam's two moments
    epochs = stage.fit(task.inputs(training.inputs), training.seed, device, store.load_weights(checkpoint))
    for snapshot in _ticking(epochs, stage.rounds, tick):
        if (start := time.monotonic()) - saved_at >= checkpoint_interval(seconds_to_save):
            store.save_weights(checkpoint, snapshot.checkpoint(), stage.name)
            saved_at = time.monotonic()
            seconds_to_save = saved_at - start
    store.remove_weights(checkpoint)
    return [({}, snapshot.weights())]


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


@cache
def versions() -> dict[str, str]:
    return {"python": sys.version.split()[0], **{name: version(name) for name in _LIBRARIES}}


@contextmanager
def _running(task: Task, device: str) -> Iterator[Any]:
    """Set this process up for a task, and give its stage."""
    if task.version != version_key():
        raise UserError("mer_core was edited during this run: start it again")
    if task.store and task.store != str(store_folder()):
        os.environ["MER_CACHE"] = task.store
    sys.path += [folder for folder in task.module_folders if folder not in sys.path]
    if device.startswith("cuda"):
        import torch

        torch.backends.cudnn.allow_tf32 = False  # float32 in a key means float32
        torch.cuda.set_device(torch.device(device).index or 0)
    stage = None
    try:
        with imported_afresh(task.late_imports):
            yield (stage := pickle.loads(task.stage) if isinstance(task.stage, bytes) else task.stage)
    except UserError, MemoryError:
        raise
    except Exception as error:
        if any(words in str(error) for words in _OUT_OF_MEMORY):
            raise MemoryError(str(error)) from None
        if not (isinstance(stage, Method) and stage.is_own):
            raise
        raise UserError(_in_a_few_lines(error, f"{stage.title} failed in {task.names[0]}")) from error


def _in_a_few_lines(error: Exception, what: str) -> str:
    """Name the user's own lines, and leave out those of torch and of the workers."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if is_own_place(frame.filename)]
    places = [f"  in {frame.name}, line {frame.lineno} of {Path(frame.filename).name}" for frame in frames]
    advice = "Finished folds are kept. With workers=0 a debugger works."
    return "\n".join([f"{what}: {type(error).__name__}: {error}", *places[-3:], advice])
