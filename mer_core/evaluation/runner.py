"""Training what the store lacks, each pre-training ahead of the folds that start from it."""

import shutil
import sys
from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from dataclasses import replace

from mer_core.errors import UserError
from mer_core.evaluation import jobs, store
from mer_core.evaluation.executor import Execution, map_on_workers
from mer_core.evaluation.folds import Fit, Fold
from mer_core.evaluation.jobs import Job
from mer_core.methods.base import Pretraining

_LONG_RUN_FLOPS = 3e13  # a few minutes on a laptop
_TRAINING_COPIES = 6  # of the weights in memory: gradients, Adam's moments, activations and a copy to save


def unfinished(folds: Iterable[Fold]) -> list[Fold]:
    """The distinct folds that the store cannot answer."""
    lacking: dict[str, Fold] = {}
    for fold in folds:
        record = store.load_record("folds", fold.key)
        lacks_weights = fold.keep_weights and not store.has_weights(fold.fit.key)
        if not record or lacks_weights or (fold.every_epoch and not record.get("by_epoch")):
            twin = lacking.get(fold.key, fold)
            lacking[fold.key] = replace(
                fold,
                keep_weights=fold.keep_weights or twin.keep_weights,
                every_epoch=fold.every_epoch or twin.every_epoch,
            )
    return list(lacking.values())


class Run:
    """The work that these folds, and these pre-trainings wanted for their own sake, still need."""

    def __init__(
        self,
        folds: Iterable[Fold],
        execution: Execution,
        keep_parents: bool = False,
        wanted: Sequence[Fit[Pretraining]] = (),
    ) -> None:
        self.folds, self.execution, self.keep_parents = (
            unfinished(folds),
            execution,
            keep_parents or bool(wanted),
        )
        parents = {
            parent.key: parent for parent in [*wanted, *(fold.fit.parent for fold in self.folds)] if parent
        }
        self.parents = [parent for key, parent in parents.items() if not store.has_weights(key)]
        self.fits = [*self.parents, *(fold.fit for fold in self.folds)]
        self.flops = sum(fit.flops for fit in self.fits)
        self.device = execution.find_device() if self.fits else "cpu"
        self.largest = max((fit.stage.weight_bytes for fit in self.fits), default=0)
        on_cpu = execution.processors(_TRAINING_COPIES * self.largest)
        self.workers = on_cpu if self.device == "cpu" else execution.workers or 1

    def disk_bytes(self) -> int:
        """At its peak: the kept weights, and the pre-trainings in flight with their checkpoints."""
        kept = [fold.fit for fold in self.folds if fold.keep_weights] + self.parents * self.keep_parents
        in_flight = min(len(self.parents), self.workers + 1)
        return sum(fit.stage.weight_bytes for fit in kept) + 4 * self.largest * in_flight

    def estimate(self) -> str:
        """The time is scaled from a few real steps of the costliest fold."""
        text = f"To train: {len(self.folds)} folds" + f" and {len(self.parents)} pre-trainings" * bool(
            self.parents
        )
        if not self.folds:
            return text
        costliest = Job.of(max(self.folds, key=lambda fold: fold.fit.flops), self.device)
        ((_, rate),) = map_on_workers(jobs.probe, deque([costliest]), self.workers)
        minutes = self.flops / rate / min(self.workers, len(self.fits)) / 60
        duration = f"{minutes / 60:.1f} hours" if minutes > 90 else f"{max(1, minutes):.0f} min"
        where = f"{self.workers} at a time on {self.device}"
        return f"{text}, in about {duration} ({where}), needing {self.disk_bytes() / 1e9:.1f} GB of disk"

    def start(self) -> None:
        """Each fit is stored as it finishes, so a killed run loses only those in flight."""
        if not self.fits:
            return
        if (needed := self.disk_bytes()) > (free := shutil.disk_usage(store.store_folder()).free):
            raise UserError(
                f"this run needs {needed / 1e9:.1f} GB, and the store's disk has {free / 1e9:.1f}: "
                "keep fewer folds, or set MER_CACHE"
            )
        if self.flops > _LONG_RUN_FLOPS:
            print(self.estimate(), file=sys.stderr)
        folds = {Job.of(fold, self.device): fold for fold in self.folds}
        children: dict[str | None, list[Job]] = defaultdict(list)
        for job in folds:
            children[job.parent].append(job)
        untrained = {parent.key for parent in self.parents}
        queue = deque(
            [
                *(job for job in folds if job.parent not in untrained),
                *(Job.of(parent, self.device) for parent in self.parents),
            ]
        )
        for job, record in map_on_workers(jobs.work, queue, self.workers, len(self.fits), self.flops):
            if job not in folds:
                queue.extendleft(children[job.key])  # ahead of other parents, so that few lie on disk at once
                continue
            _save(folds[job], record)
            children[job.parent].remove(job)
            if job.parent and not children[job.parent] and not self.keep_parents:
                store.remove_weights(job.parent)


def _save(fold: Fold, record: dict) -> None:
    fit = fold.fit
    about = {"method": fit.stage.name, "settings": fit.stage.model_dump(mode="json"), "seed": fit.seed}
    clips = [[sample.clip.origin, sample.clip.subject, sample.clip.name] for sample in fold.held_out]
    store.save_record("folds", fold.key, {**about, "classes": fit.classes, "clips": clips, **record})
