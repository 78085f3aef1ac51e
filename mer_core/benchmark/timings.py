"""Timing our way and the plain way, turn and turn about, with nothing taken from the store."""

import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd
import torch

from mer_core.benchmark import plain
from mer_core.errors import DryRun
from mer_core.evaluation.execution import Execution, hardware
from mer_core.evaluation.folds import Fold, leave_one_out
from mer_core.evaluation.inputs import prepare
from mer_core.evaluation.runner import Run
from mer_core.evaluation.survey import survey
from mer_core.evaluation.threads import serial_libraries
from mer_core.methods.accumulation_inputs import Accumulation
from mer_core.methods.learners import NetworkMethod
from mer_core.motion.accumulation import accumulation_images
from mer_core.reporting.tables import Tables
from mer_core.study import Study

_LENGTHS = ((2, 29), (30, 59), (60, 99), (100, 2000))  # frames
_CPU_STACK = 4


def _seconds(work: Callable[..., Any], *arguments: Any) -> float:
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


@contextmanager
def _empty_store() -> Iterator[None]:
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, MER_CACHE=folder):
        yield


def _table(caption: str, unit: str, rows: dict[str, Any]) -> Tables:
    frame = pd.DataFrame.from_dict(rows, orient="index", columns=[f"Plain, {unit}", f"Ours, {unit}"])
    return Tables({caption: frame.assign(Ratio=frame.iloc[:, 0] / frame.iloc[:, 1])})


class Benchmark:
    def __init__(self, study: Study, rival: Any = plain) -> None:
        """`rival` has the functions of the module `plain`."""
        if study.params.dry_run:
            raise DryRun
        self._study, self._rival = study, rival
        self._here = Execution(workers=study.params.workers, device=study.params.device)

    def inputs(self) -> Tables:
        dataset, rival = self._study.filmed[0], self._rival
        on_disk = [replace(clip, footage=replace(clip.require_footage(), held=())) for clip in dataset]
        accumulation_images(on_disk[0].frames(112), on_disk[0].fps)  # compiles it
        rows = {}
        for shortest, longest in _LENGTHS:
            clips = [clip for clip in dataset if shortest <= len(clip.require_footage()) <= longest]
            with serial_libraries():
                times = [
                    [_seconds(way, frames, fps) for way in (rival.accumulation_images, accumulation_images)]
                    for frames, fps in ((clip.frames(112), clip.fps) for clip in clips)
                ]
            if times:
                lengths = [len(clip.require_footage()) for clip in clips]
                name = f"Accumulation images, {min(lengths)} to {max(lengths)} frames, one thread"
                rows[name] = 1000 * np.mean(times, axis=0)

        def from_cold() -> None:
            with _empty_store():
                checked = survey(replace(dataset, clips=tuple(on_disk)), self._here, hold_frames=True)
                prepare(Accumulation(), checked.clips, self._here)

        the_plain_way = _seconds(
            lambda: [rival.accumulation_images(rival.read(clip), clip.fps) for clip in on_disk]
        )
        rows["From files, all cores, ours with every check"] = (
            1000 * np.array([the_plain_way, _seconds(from_cold)]) / len(dataset)
        )
        return _table(f"{dataset.title}, on {hardware()}", "ms a clip", rows)

    def training(self, method: NetworkMethod) -> Tables:
        params, dataset, device = (
            self._study.params,
            max(self._study.usable_by(method), key=len),
            self._here.find_device(),
        )
        ways = {"A fold per worker": self._here.but(stack=1)}
        if params.stack != 1:
            ways["Stacked"] = self._here.but(stack=params.stack or (_CPU_STACK if device == "cpu" else None))
        if params.scheduler:
            ways["On the cluster"] = self._here.but(scheduler=params.scheduler)
        folds = leave_one_out(method, dataset, range(params.seeds), self._here)
        warm_up = leave_one_out(method.but(epochs=1), dataset, [0], self._here)[: 2 * self._here.processors()]

        def plainly(some: list[Fold]) -> None:
            for fit in (fold.fit for fold in some):
                self._rival.train(
                    fit.stage,
                    torch.tensor(np.stack([each.inputs for each in fit.training])).to(device),
                    fit.targets,
                )
            torch.zeros(1, device=device).item()  # wait for the device

        def ours(some: list[Fold], execution: Execution) -> float:
            with _empty_store():
                return _seconds(Run(some, execution).start)

        plainly(warm_up)
        the_plain_way, rows = _seconds(plainly, folds), {}
        for name, execution in ways.items():
            ours(warm_up, execution)
            rows[name] = the_plain_way, ours(folds, execution)
        samples = method.epochs * sum(len(fold.fit.training) for fold in folds)
        job = f"{method.name}, {len(folds)} folds of {method.epochs} epochs, {samples:,} samples"
        return _table(f"{dataset.title}: {job}, on {hardware(device)}", "s", rows)
