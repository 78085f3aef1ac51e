"""Training what the store lacks, each pre-training ahead of the folds that start from it."""

import shutil
import sys
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from mer_core.errors import UserError
from mer_core.evaluation import jobs, store
from mer_core.evaluation.backlog import Backlog, Work, is_finished, kind_of, parent_of, unfinished
from mer_core.evaluation.execution import Execution
from mer_core.evaluation.folds import Fit, Fold
from mer_core.evaluation.jobs import Outcome, Task
from mer_core.evaluation.progress import progress_bar
from mer_core.evaluation.workers import LocalWorkers, Workers
from mer_core.methods.base import Pretraining

_LONG_RUN_FLOPS = 3e13  # a few minutes on a laptop
_TRAINING_COPIES = 6  # of the weights in memory: gradients, Adam's moments, activations and a copy to save
_CUDA_STACK = 64
_PROBE_STACK = 8
_TRIES = 3  # of a fit whose worker is lost
_POLL_SECONDS = 0.3


class Run:
    """The work that these folds, and these pre-trainings wanted for their own sake, still need."""

    def __init__(
        self,
        folds: Iterable[Fold],
        execution: Execution,
        keep_parents: bool = False,
        wanted: Sequence[Fit[Pretraining]] = (),
    ) -> None:
        self.folds, self._execution = unfinished(folds), execution
        self._wanted = [fit for fit in wanted if not is_finished(fit)]
        self._keep_parents = keep_parents or bool(wanted)
        parents = {parent.key: parent for parent in [*wanted, *map(parent_of, self.folds)] if parent}
        self.parents = [parent for parent in parents.values() if not is_finished(parent)]
        self.fits = [*self.parents, *(fold.fit for fold in self.folds)]
        self._flops = sum(fit.flops for fit in self.fits)
        self._largest = max((fit.stage.weight_bytes for fit in self.fits), default=0)
        self._busy: dict[Any, tuple[Future, list[Work]]] = {}  # by slot

    @cached_property
    def _stack(self) -> int:
        return self._execution.stack or (
            _CUDA_STACK if self._execution.find_device().startswith("cuda") else 1
        )

    @contextmanager
    def _workers(self) -> Iterator[Workers]:
        execution = self._execution
        if execution.scheduler:
            from mer_core.evaluation.cluster import ClusterWorkers

            workers: Workers = ClusterWorkers(execution.scheduler, execution.find_device(), execution.workers)
        else:
            workers = LocalWorkers(execution.local_slots(_TRAINING_COPIES * self._largest))
        try:
            yield workers
        finally:
            workers.close(list(self._busy))
            self._busy.clear()

    def disk_bytes(self, workers: int) -> int:
        """At its peak: the kept weights, and the pre-trainings in flight with their checkpoints."""
        kept = [fold.fit for fold in self.folds if fold.keep_weights] + self.parents * self._keep_parents
        in_flight = min(len(self.parents), workers + 1)
        return sum(fit.stage.weight_bytes for fit in kept) + 4 * self._largest * in_flight

    def estimate(self) -> str:
        """The time is scaled from a few real steps of the costliest fold."""
        text = f"To train: {len(self.folds)} folds"
        text += f" and {len(self.parents)} pre-trainings" if self.parents else ""
        if not self.folds:
            return text
        costliest = max(self.folds, key=lambda fold: fold.fit.flops)
        stacked = self._is_stacked(costliest)
        task = Task.of([costliest] * (min(self._stack, _PROBE_STACK) if stacked else 1), stacked=stacked)
        with self._workers() as workers:
            if not (slots := workers.slots()):
                return text
            probe, _ = self._busy[slots[0]] = workers.submit(slots[0], jobs.probe, task), []
            wait([probe])
            self._busy.clear()
            if workers.was_lost(slots[0], probe):
                return f"{text}. A trial step was killed, perhaps for lack of memory"
        minutes = self._flops / probe.result() / min(len(slots), len(self.fits)) / 60
        duration = f"{minutes / 60:.1f} hours" if minutes > 90 else f"{max(1, minutes):.0f} min"
        where = f"{len(slots)} at a time on {self._execution.find_device()}"
        gigabytes = self.disk_bytes(len(slots)) / 1e9
        return f"{text}, in about {duration} ({where}), needing {gigabytes:.1f} GB of disk"

    def start(self) -> None:
        """Each fit is stored as it finishes, so a killed run loses only those in flight."""
        if not self.fits:
            return
        if self._flops > _LONG_RUN_FLOPS:
            print(self.estimate(), file=sys.stderr)
        backlog, losses = Backlog([*self.folds, *self._wanted], self._keep_parents), Counter[str]()
        total = len(backlog.left)
        try:
            with self._workers() as workers, progress_bar("Training", self._flops) as bar:
                self._check_disk(len(workers.slots()))
                while backlog.left:
                    self._fill(workers, backlog)
                    self._collect(workers, backlog, losses)
                    bar.set_postfix_str(f"{total - len(backlog.left)} of {total} done", refresh=False)
                    bar.update(min(workers.progress(), self._flops - bar.n))
        finally:
            backlog.release()

    def _check_disk(self, workers: int) -> None:
        if (needed := self.disk_bytes(workers)) > (free := shutil.disk_usage(store.store_folder()).free):
            raise UserError(
                f"this run needs {needed / 1e9:.1f} GB, and the store's disk has {free / 1e9:.1f}: "
                "keep fewer folds, prune with `mer cache`, or set MER_CACHE"
            )

    def _is_stacked(self, work: Work) -> bool:
        return self._stack > 1 and kind_of(work) is not None

    def _fill(self, workers: Workers, backlog: Backlog) -> None:
        for slot in (slots := workers.slots()):
            if slot in self._busy:
                continue
            if not (claimed := backlog.claim(self._stack, len(slots))):
                return
            parent = parent_of(claimed[0])
            pretrained = store.load_weights(parent.key) if parent else None
            if parent and not pretrained:  # damaged or just removed, so it will be trained again
                backlog.release(claimed)
                continue
            task = Task.of(claimed, pretrained, self._is_stacked(claimed[0]))
            self._busy[slot] = workers.submit(slot, jobs.work, task), claimed

    def _collect(self, workers: Workers, backlog: Backlog, losses: Counter[str]) -> None:
        if not self._busy:
            time.sleep(_POLL_SECONDS)  # other runs hold all that is left, or a cluster is empty
        done, _ = wait([future for future, _ in self._busy.values()], _POLL_SECONDS, FIRST_COMPLETED)
        failures = []
        for slot in [slot for slot, (future, _) in self._busy.items() if future in done]:
            future, claimed = self._busy.pop(slot)
            if workers.was_lost(slot, future):
                losses[claimed[0].key] += 1
                print("\nA worker was killed or ran out of memory. Its work starts again.", file=sys.stderr)
            elif failure := future.exception():
                failures.append(failure)
            else:
                for work, outcome in zip(claimed, future.result(), strict=True):
                    _save(work, outcome)
                    backlog.strike_off(work)
            backlog.release(claimed)
        if failures:
            raise failures[0]
        if max(losses.values(), default=0) >= _TRIES:
            raise UserError(
                f"one fit lost its worker {_TRIES} times, probably for lack of memory. "
                "Finished folds are kept: run again with one worker, or a smaller batch or model"
            )


def _save(work: Work, outcome: Outcome) -> None:
    fit = work.fit if isinstance(work, Fold) else work
    if outcome.weights:
        store.save_weights(fit.key, outcome.weights, fit.stage.name)
    if isinstance(work, Fold):
        about = {"method": fit.stage.name, "settings": fit.stage.model_dump(mode="json"), "seed": fit.seed}
        clips = [[sample.clip.origin, sample.clip.subject, sample.clip.name] for sample in work.held_out]
        if not (record := outcome.record)["by_epoch"]:  # another run may be about to read them
            record = record | {"by_epoch": (store.load_record("folds", work.key) or {}).get("by_epoch", [])}
        store.save_record("folds", work.key, {**about, "classes": fit.classes, "clips": clips, **record})
