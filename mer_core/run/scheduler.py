"""Training what the store lacks. Each pre-training runs ahead of the folds that start from it."""

import shutil
import sys
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any

from mer_core.errors import Stopped, UserError
from mer_core.run import estimates, store, tasks
from mer_core.run.backlog import Backlog, unfinished, with_parents
from mer_core.run.execution import Execution
from mer_core.run.fits import Fit
from mer_core.run.jobs import Result
from mer_core.run.pools import workers_for
from mer_core.run.progress import progress_bar
from mer_core.run.tasks import Task
from mer_core.run.workers import Workers

_LONG_RUN_FLOPS = 3e13  # a few minutes on a laptop
_TRIES = 3  # of a fit whose worker is lost
_POLL_SECONDS = 0.3


def run(fits: Iterable[Fit], execution: Execution) -> int:
    """Train the fits that the store lacks, and return their number.

    Each is stored as it finishes, so a killed run loses only those in flight.
    """
    lacking = unfinished(fits)
    if sum(fit.flops for fit in with_parents(lacking)) > _LONG_RUN_FLOPS:
        print(f"To train: {estimates.in_words(estimates.costs(lacking, execution))}", file=sys.stderr)
    # With a GPU, the methods that cannot use it still get every core.
    apart = any(fit.stage.uses_device for fit in lacking) and execution.find_device() != "cpu"
    on_cpus = [fit for fit in lacking if apart and not fit.stage.uses_device]
    for group in filter(None, [on_cpus, [fit for fit in lacking if fit not in on_cpus]]):
        with workers_for(group, execution) as workers:
            _Run(group, workers, execution).finish()
    return len(lacking)


class _Run:
    def __init__(self, fits: Sequence[Fit], workers: Workers, execution: Execution) -> None:
        self._workers, self._stack = workers, execution.stack or 1
        self._keep_parents = execution.keep.pretraining or any(fit.is_pretraining for fit in fits)
        self._backlog, self._all = Backlog(fits, self._keep_parents), with_parents(fits)
        self._busy: dict[Any, tuple[Future, list[Fit]]] = {}  # by slot
        self._losses = Counter[str]()

    def finish(self) -> None:
        self._check_disk()
        total, flops = len(self._backlog.left), sum(fit.flops for fit in self._all)
        try:
            with progress_bar("Training", flops) as bar:
                while self._backlog.left:
                    self._fill()
                    self._collect()
                    bar.set_postfix_str(f"{total - len(self._backlog.left)} of {total} done", refresh=False)
                    bar.update(min(self._workers.progress(), flops - bar.n))
        except KeyboardInterrupt:
            raise Stopped from None
        finally:
            self._workers.stop(list(self._busy))
            self._backlog.release()

    def _check_disk(self) -> None:
        needed = estimates.peak_bytes(self._all, self._keep_parents, len(self._workers.slots()))
        if needed > (free := shutil.disk_usage(store.private_folder("weights")).free):
            raise UserError(
                f"this run needs {needed / 1e9:.1f} GB, and the store's disk has {free / 1e9:.1f}: "
                "keep fewer folds, prune with `mer cache`, or set MER_CACHE"
            )

    def _fill(self) -> None:
        for slot in self._workers.slots():
            if slot in self._busy:
                continue
            if not (claimed := self._backlog.claim(self._stack)):
                return
            parent = claimed[0].parent
            pretrained = store.load_weights(parent.key) if parent else None
            if parent and not pretrained:  # it was damaged or has just been removed, so it trains again
                self._backlog.release(claimed)
                continue
            task = Task.of(claimed, pretrained, packed=self._workers.are_elsewhere)
            self._busy[slot] = self._workers.submit(slot, tasks.work, task), claimed

    def _collect(self) -> None:
        if not self._busy and self._backlog.left:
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
                    self._backlog.strike_off(fit)
            self._backlog.release(claimed)
        if failures:
            raise failures[0]
        if max(self._losses.values(), default=0) >= _TRIES:
            raise UserError(
                f"one fit lost its worker {_TRIES} times, probably for lack of memory. "
                "Finished folds are kept: run again with one worker, or a smaller batch or model"
            )


def _save(fit: Fit, result: Result) -> None:
    record, weights = result
    if weights:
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
