"""Training what the store lacks, and saying how long that will take."""

import math
import shutil
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import replace
from typing import Any, NamedTuple

from mer_core.errors import UserError
from mer_core.lab.run import store
from mer_core.lab.run.execution import Execution, progress_bar
from mer_core.lab.run.fits import Fit
from mer_core.lab.run.tasks import Result, Task, can_be_stacked, probe, work
from mer_core.lab.run.workers import Workers, workers_for


class Stopped(KeyboardInterrupt):
    """The user has stopped a run."""

    def _render_traceback_(self) -> list[str]:
        return ["Stopped. Finished folds are kept, so running again goes on from here."]


def unfinished(fits: Iterable[Fit]) -> list[Fit]:
    """Return the distinct fits that the store cannot answer."""
    lacking: dict[str, Fit] = {}
    for fit in fits:
        if fit.is_finished():
            continue
        if twin := lacking.get(fit.key):
            keep, every_epoch = fit.keep_weights or twin.keep_weights, fit.every_epoch or twin.every_epoch
            fit = replace(fit, keep_weights=keep, every_epoch=every_epoch)
        lacking[fit.key] = fit
    return list(lacking.values())


def with_parents(fits: Sequence[Fit]) -> list[Fit]:
    """Return unfinished fits after the unfinished pre-trainings that they start from."""
    parents = {fit.parent.key: fit.parent for fit in fits if fit.parent}
    return list({fit.key: fit for fit in [*unfinished(parents.values()), *fits]}.values())


def stack_of(fit: Fit) -> tuple[str, int] | None:
    """Return something that is equal for fits that can share a stack."""
    return (fit.recipe, len(fit.classes)) if can_be_stacked(fit.stage) else None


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
            timing = workers.submit(slots[0], probe, Task.of([trial], packed=workers.are_elsewhere))
            wait([timing])
            _SPEEDS[kind] = (
                float("nan") if workers.was_lost(slots[0], timing) else timing.result() * len(slots)
            )
    return _SPEEDS[kind]


def estimate_costs(fits: Sequence[Fit], execution: Execution) -> dict[str, Cost]:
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


def costs_in_words(found: Mapping[str, Iterable]) -> str:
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


_LONG_RUN_FLOPS = 3e13  # a few minutes on a laptop
_TRIES = 3  # of a fit whose worker is lost
_POLL_SECONDS = 0.3


def train_missing(fits: Iterable[Fit], execution: Execution) -> int:
    """Train the fits that the store lacks, and return their number.

    Each is stored as it finishes, so a killed run loses only those in flight.
    """
    lacking = unfinished(fits)
    if sum(fit.flops for fit in with_parents(lacking)) > _LONG_RUN_FLOPS:
        print(f"To train: {costs_in_words(estimate_costs(lacking, execution))}", file=sys.stderr)
    # With a GPU, the methods that cannot use it still get every core.
    apart = any(fit.stage.uses_device for fit in lacking) and execution.find_device() != "cpu"
    on_cpus = [fit for fit in lacking if apart and not fit.stage.uses_device]
    for group in filter(None, [on_cpus, [fit for fit in lacking if fit not in on_cpus]]):
        with workers_for(group, execution) as workers:
            _Run(group, workers, execution).finish()
    return len(lacking)


class _Run:
    """Each fit is locked while it trains, so runs at the same time share the work."""

    def __init__(self, fits: Sequence[Fit], workers: Workers, execution: Execution) -> None:
        self._workers, self._stack = workers, execution.stack or 1
        self._keep_parents = execution.keep.pretraining or any(fit.is_pretraining for fit in fits)
        self._all = with_parents(fits)
        self._children: dict[str, list[Fit]] = defaultdict(list)  # those that are left, by their parent
        for fit in fits:
            self._children[fit.parent.key if fit.parent else ""].append(fit)
        # A parent's children come together, so that few parents lie on disk at once.
        self._left = dict.fromkeys(fit for children in self._children.values() for fit in children)
        self._unlock: dict[Fit, Callable[[], None]] = {}
        self._busy: dict[Any, tuple[Future, list[Fit]]] = {}  # by slot
        self._losses = Counter[str]()

    def finish(self) -> None:
        self._check_disk()
        total, flops = len(self._left), sum(fit.flops for fit in self._all)
        try:
            with progress_bar("Training", flops) as bar:
                while self._left:
                    self._fill()
                    self._collect()
                    state = f"{total - len(self._left)} of {total} done"
                    bar.set_postfix_str(state if bar.n else "starting workers and compiling", refresh=False)
                    bar.update(min(self._workers.progress(), flops - bar.n))
        except KeyboardInterrupt:
            raise Stopped from None
        finally:
            self._workers.stop(list(self._busy))
            self._release()

    def _check_disk(self) -> None:
        needed = peak_bytes(self._all, self._keep_parents, len(self._workers.slots()))
        if needed > (free := shutil.disk_usage(store.private_folder("weights")).free):
            raise UserError(
                f"this run needs {needed / 1e9:.1f} GB, and the store's disk has {free / 1e9:.1f}: "
                "keep fewer folds, prune with `mer cache`, or set MER_CACHE"
            )

    def _fill(self) -> None:
        for slot in self._workers.slots():
            if slot in self._busy:
                continue
            if not (claimed := self._claim()):
                return
            parent = claimed[0].parent
            pretrained = store.load_weights(parent.key) if parent else None
            if parent and not pretrained:  # it was damaged or has just been removed, so it trains again
                self._release(claimed)
                continue
            task = Task.of(claimed, pretrained, packed=self._workers.are_elsewhere)
            self._busy[slot] = self._workers.submit(slot, work, task), claimed

    def _collect(self) -> None:
        if not self._busy and self._left:
            time.sleep(_POLL_SECONDS)  # other runs hold all that is left, or a cluster is empty
        done, _ = wait([future for future, _ in self._busy.values()], _POLL_SECONDS, FIRST_COMPLETED)
        failures = []
        for slot in [slot for slot, (future, _) in self._busy.items() if future in done]:
            future, claimed = self._busy.pop(slot)
            if self._workers.was_lost(slot, future):
                self._losses[claimed[0].key] += 1
                print("\nA worker was killed or ran out of memory. Its work starts again.", file=sys.stderr)
            elif failure := future.exception():
                failures.append(failure)
            else:
                for fit, result in zip(claimed, future.result(), strict=True):
                    _save(fit, result)
                    self._strike_off(fit)
            self._release(claimed)
        if failures:
            raise failures[0]
        if max(self._losses.values(), default=0) >= _TRIES:
            raise UserError(
                f"one fit lost its worker {_TRIES} times, probably for lack of memory. "
                "Finished folds are kept: run again with one worker, or a smaller batch or model"
            )

    def _claim(self) -> list[Fit]:
        """Return the next fit that nobody is training, and those that share its stack. There may be none."""
        claimed: list[Fit] = []
        for fit in list(self._left):
            if fit in self._unlock or (claimed and stack_of(fit) != stack_of(claimed[0])):
                continue
            needed = fit.parent if fit.parent and not fit.parent.is_finished() else fit
            if any(each.key == needed.key for each in self._unlock):
                continue
            if not (unlock := store.try_lock(needed.key)):
                continue
            if fit.is_finished():  # by another run
                unlock()
                self._strike_off(fit)
            elif needed is not fit and needed.is_finished():
                unlock()
            else:
                self._unlock[needed] = unlock
                claimed.append(needed)
                if not stack_of(needed) or len(claimed) == self._stack:
                    break
        return claimed

    def _release(self, claimed: Iterable[Fit] | None = None) -> None:
        for fit in list(self._unlock if claimed is None else claimed):
            self._unlock.pop(fit)()

    def _strike_off(self, fit: Fit) -> None:
        self._left.pop(fit, None)
        if fit.parent:
            siblings = self._children[fit.parent.key]
            siblings.remove(fit)
            if not siblings and not self._keep_parents:
                store.remove_weights(fit.parent.key)


def _save(fit: Fit, result: Result) -> None:
    record, weights = result
    if weights and (fit.keep_weights or fit.is_pretraining):
        store.save_weights(fit.weights_key, weights, fit.stage.name)
    if fit.is_pretraining:
        return
    if not record["by_epoch"]:  # another run may have stored them, and be about to read them
        record["by_epoch"] = (store.load_record("folds", fit.key) or {}).get("by_epoch", [])
    about = {
        "method": fit.stage.name,
        "settings": fit.stage.model_dump(mode="json", fallback=repr),
        "seed": fit.seed,
        "classes": fit.classes,
        "clips": [[sample.clip.dataset, sample.clip.subject, sample.clip.name] for sample in fit.held_out],
        "synthetic": any(sample.clip.generated for sample in fit.training),
    }
    store.save_record("folds", fit.key, about | record)
