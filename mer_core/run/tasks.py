"""A task is what one worker does at a time: one job, or a stack of jobs of the same method."""

import os
import pickle
import sys
import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from importlib.metadata import version
from itertools import islice, pairwise
from pathlib import Path
from typing import Any

from mer_core import deferred
from mer_core.errors import UserError
from mer_core.methods.base import Method, Stage, Weights
from mer_core.run import jobs, store
from mer_core.run.execution import hardware
from mer_core.run.fits import Fit
from mer_core.run.jobs import Arrays, Job, Result, Tick
from mer_core.run.keys import version_key
from mer_core.run.own_code import OwnCode, copy_of, imported_afresh, is_own_place, pack

_LIBRARIES = ("mer-core", "torch", "timm", "numpy", "numba", "scikit-learn")
_OUT_OF_MEMORY = ("out of memory", "can't allocate memory", "not enough memory")  # in torch's messages


@dataclass(frozen=True)
class Task:
    stage: Stage | bytes  # pickled for another process
    jobs: list[Job]
    arrays: Arrays
    pretrained: Weights | None = None
    late_imports: dict[str, str] = field(default_factory=dict)
    # These two are of this machine, and are not sent to a cluster.
    store: str | None = field(default_factory=lambda: str(store.store_folder()))
    module_folders: list[str] = field(default_factory=lambda: list(sys.path))
    version: str = field(default_factory=version_key)

    @classmethod
    def of(cls, fits: Sequence[Fit], pretrained: Weights | None = None, packed: bool = True) -> Task:
        stage, own_code = fits[0].stage, OwnCode(fits[0].stage)
        arrays = {sample.key: sample.inputs for fit in fits for sample in [*fit.training, *fit.held_out]}
        stage_to_send = pack(stage, own_code) if packed else copy_of(stage, own_code)
        return cls(stage_to_send, list(map(Job.of, fits)), arrays, pretrained, own_code.late_imports)


def work(task: Task, device: str, tick: Tick) -> list[Result]:
    """Return a result for each job. A stack that does not fit in memory is trained in halves."""
    start = time.perf_counter()
    try:
        with _running(task, device) as stage:
            results = jobs.do(stage, task.jobs, task.arrays, task.pretrained, device, tick)
    except MemoryError:
        if not (half := len(task.jobs) // 2):
            raise
    else:
        about = {
            "seconds": round((time.perf_counter() - start) / len(task.jobs), 2),
            "device": device,
            "hardware": hardware(device),
            "stack": len(task.jobs),
            "versions": versions(),
        }
        return [(record | about, weights) for record, weights in results]
    halves = task.jobs[:half], task.jobs[half:]
    return [result for some in halves for result in work(replace(task, jobs=some), device, tick)]


def probe(task: Task, device: str, tick: Tick) -> float:
    """Return the FLOPs a second that this worker reaches, from the quicker of two short epochs."""
    with _running(task, device) as stage:
        few = slice(None if stage.rounds == 1 else 16 if stage.weight_bytes > 1e7 else 64)
        short = [replace(job, training=job.training[few]) for job in task.jobs]
        times = [time.perf_counter()]
        for _ in range(2 if stage.rounds == 1 else 1):  # an estimator's first fit pays for its imports
            for _ in islice(jobs.rounds_of(stage, short, task.arrays, None, device), 2):
                if device != "cpu":
                    deferred.torch.zeros(1, device=device).item()  # wait for the device
                times.append(time.perf_counter())
        flops = sum(stage.flops([task.arrays[key] for key in job.training]) for job in short)
    return flops / stage.rounds / min(end - start for start, end in pairwise(times))


@cache
def versions() -> dict[str, str]:
    return {"python": sys.version.split()[0], **{name: version(name) for name in _LIBRARIES}}


@contextmanager
def _running(task: Task, device: str) -> Iterator[Any]:
    """Set this process up for a task, and give its stage."""
    if task.version != version_key():
        raise UserError("mer_core was edited during this run: start it again")
    if task.store and task.store != str(store.store_folder()):
        os.environ["MER_CACHE"] = task.store
    sys.path += [folder for folder in task.module_folders if folder not in sys.path]
    if device.startswith("cuda"):
        deferred.torch.backends.cudnn.allow_tf32 = False  # float32 in a key means float32
        deferred.torch.cuda.set_device(deferred.torch.device(device).index or 0)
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
        raise UserError(_in_a_few_lines(error, f"{stage.title} failed in {task.jobs[0].name}")) from error


def _in_a_few_lines(error: Exception, what: str) -> str:
    """Name the user's own lines, and leave out those of torch and of the workers."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if is_own_place(frame.filename)]
    places = [f"  in {frame.name}, line {frame.lineno} of {Path(frame.filename).name}" for frame in frames]
    advice = "Finished folds are kept. With workers=0 a debugger works."
    return "\n".join([f"{what}: {type(error).__name__}: {error}", *places[-3:], advice])
