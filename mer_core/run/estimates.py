"""How long a run will take, and how much disk space it needs."""

import math
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import wait
from dataclasses import replace
from typing import NamedTuple

from mer_core.run import tasks
from mer_core.run.backlog import with_parents
from mer_core.run.execution import Execution
from mer_core.run.fits import Fit
from mer_core.run.pools import workers_for
from mer_core.run.tasks import Task


class Cost(NamedTuple):
    kind: str  # "fold", "pre-training" or "input"
    seconds: float  # of waiting, with all workers at work; NaN if it could not be timed
    bytes: int


_SPEEDS: dict[object, float] = {}  # FLOPs a second, of all workers together


def _speed(fit: Fit, execution: Execution) -> float:
    """Time a few real steps, once for each kind of method."""
    kind = type(fit.stage), getattr(fit.stage, "size", 0), fit.stage.weight_bytes > 1e7, execution
    if kind not in _SPEEDS:
        with workers_for([fit], execution) as workers:
            if not (slots := workers.slots()):
                return float("nan")
            trial = replace(fit, stage=fit.stage.without_downloads())
            probe = workers.submit(slots[0], tasks.probe, Task.of([trial], packed=workers.are_elsewhere))
            wait([probe])
            _SPEEDS[kind] = float("nan") if workers.was_lost(slots[0], probe) else probe.result() * len(slots)
    return _SPEEDS[kind]


def costs(fits: Sequence[Fit], execution: Execution) -> dict[str, Cost]:
    """Return the cost of these unfinished fits and of all that they need, each under its key."""
    found = {}
    children = {fit.parent.key: fit for fit in fits if fit.parent}
    for fit in with_parents(fits):
        timed = children.get(fit.key) if fit.is_pretraining else fit  # a parent runs as fast as its child
        seconds = fit.flops / _speed(timed, execution) if timed else 0
        kept = fit.keep_weights or (fit.is_pretraining and execution.keep.pretraining)
        kind = "pre-training" if fit.is_pretraining else "fold"
        found[fit.key] = Cost(kind, seconds, fit.stage.weight_bytes if kept else 0)
        for sample in [*fit.training, *fit.held_out]:
            if sample.seconds_to_make:
                found[sample.key] = Cost("input", sample.seconds_to_make, sample.inputs.nbytes)
    return found


def peak_bytes(fits: Sequence[Fit], keep_parents: bool, workers: int) -> int:
    """Return the size of the kept weights, and of the pre-trainings in flight with their checkpoints."""
    parents = [fit.stage.weight_bytes for fit in fits if fit.is_pretraining]
    kept = sum(fit.stage.weight_bytes for fit in fits if fit.keep_weights)
    return kept + (sum(parents) if keep_parents else 0) + 4 * sum(sorted(parents)[-workers - 1 :])


def in_words(found: Mapping[str, Iterable]) -> str:
    each = [Cost(*cost) for cost in found.values()]
    text = f"{sum(cost.kind == 'fold' for cost in each)} folds"
    if pretrainings := sum(cost.kind == "pre-training" for cost in each):
        text += f" and {pretrainings} pre-trainings"
    if not each:
        return text
    minutes, gigabytes = sum(cost.seconds for cost in each) / 60, sum(cost.bytes for cost in each) / 1e9
    if math.isnan(minutes):
        return f"{text}. A trial step could not be timed, perhaps for lack of memory"
    duration = f"{minutes / 60:.1f} hours" if minutes > 90 else f"{max(1, minutes):.0f} min"
    return f"{text}, in about {duration}, keeping {gigabytes:.1f} GB of disk"
