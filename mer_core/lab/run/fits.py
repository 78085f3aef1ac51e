"""A Fit is the unit of work: a fold with the key under which it is stored."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mer_core.clips import Clip
from mer_core.errors import UserError
from mer_core.lab.run import store
from mer_core.lab.run.custom import Custom
from mer_core.lab.run.execution import Execution
from mer_core.lab.run.fingerprints import behaviour_key
from mer_core.lab.run.inputs import StoredSample, prepare
from mer_core.lab.run.keys import fit_code_key, key_of
from mer_core.lab.run.own_code import OwnCode, copy_of, imported_afresh, watching_loaded_models
from mer_core.loso import Fold
from mer_core.methods.base import Method, Stage, TrainingSet, Weights
from mer_core.methods.madfn import ImagePath, download, downloaded


@dataclass(frozen=True, eq=False, kw_only=True)
class Fit(Fold[StoredSample]):
    recipe: str  # the key of the stage's settings, code and precision
    seen: frozenset[str] = frozenset()  # by the trained models that a user's code holds or loads
    keep_weights: bool = False
    every_epoch: bool = False  # record the predictions after each epoch
    epoch: int | None = None  # whose predictions count, from 0, if inner folds chose one; else the last
    chosen: str = ""  # what inner folds chose
    number: int = 0  # among the folds of its run

    @property
    def name(self) -> str:
        people = sorted(self.people)
        if not people:
            return "the fit to all clips"
        others = f" and {len(people) - 1} more" if len(people) > 1 else ""
        return f"the fold that holds out {people[0]}{others}"

    @cached_property
    def flops(self) -> float:
        return self.stage.flops([sample.inputs for sample in self.training])

    @cached_property
    def weights_key(self) -> str:
        inputs, parent = [sample.key for sample in self.training], self.parent and self.parent.key
        extra = [each.extra_targets.tolist() for each in self.training if each.extra_targets is not None]
        return key_of(
            self.recipe, inputs, extra, self.classes, self.targets, self.subjects, self.random_seed, parent
        )

    @cached_property
    def key(self) -> str:
        if self.is_pretraining:
            return self.weights_key
        return key_of(self.weights_key, [sample.key for sample in self.held_out])

    def training_set(self, inputs: np.ndarray, pretrained: Weights | None = None) -> TrainingSet:
        extra = [each.extra_targets for each in self.training if each.extra_targets is not None]
        return replace(
            super().training_set(inputs, pretrained), extra_targets=np.stack(extra) if extra else None
        )

    def is_finished(self) -> bool:
        if self.is_pretraining:
            return store.has_weights(self.key)
        record = store.load_record("folds", self.key) or {}
        has_weights = not self.keep_weights or store.has_weights(self.weights_key, verify=True)
        return (
            "probabilities" in record and has_weights and (not self.every_epoch or bool(record["by_epoch"]))
        )

    def record(self) -> dict[str, Any]:
        if not (record := store.load_record("folds", self.key)):
            raise UserError("a finished fold has vanished from the store: run again")
        return record

    def weights(self) -> Weights:
        if not (weights := store.load_weights(self.weights_key)):
            raise UserError("a finished fit's weights were damaged or removed: run again to remake them")
        return weights


def samples_of(stage: Stage, clips: Sequence[Clip], execution: Execution) -> list[StoredSample]:
    """They are ordered by content, so renaming files changes nothing."""
    return sorted(prepare(stage.inputs, clips, execution), key=lambda each: (each.clip.digest, each.key))


def fit_on(stage: Stage, clips: Sequence[Clip], execution: Execution) -> Fit:
    """Return the fit to all these clips."""
    mixed = stage.mixed_precision and execution.has_bfloat16()
    own_code = OwnCode(stage)
    with watching_loaded_models() as loaded:
        samples = samples_of(stage, clips, execution)
        if (input_code := OwnCode(stage.inputs)).loads_models:
            # The store or the user's own cache may have spared it the loading, which a new copy must do.
            with imported_afresh(input_code.late_imports):
                copy_of(stage.inputs, input_code)(clips[0].unlabelled(stage.inputs.reads_annotated_units))
        if isinstance(stage, Custom) and stage.extra_targets:
            with imported_afresh(own_code.late_imports):
                extra = stage.extra_targets_of([each.clip for each in samples])
            samples = [replace(each, extra_targets=own) for each, own in zip(samples, extra, strict=True)]
        code = [fit_code_key(type(stage)), own_code.key]
        code.append(imagenet_key(stage, may_download=not execution.dry_run))
        if isinstance(stage, Method) and stage.is_own and (stage.uses_device or own_code.modules):
            example = Fit(stage, samples, recipe="").training_set(samples[0].inputs[None])
            code.append(behaviour_key(stage, example, len(clips), quietly=execution.workers != 0))
    recipe = key_of(code, "bfloat16" if mixed else "float32")
    return Fit(stage, samples, recipe=recipe, seen=frozenset(own_code.seen | loaded))


def imagenet_key(stage: Stage, may_download: bool) -> str:
    """Return a key for the downloaded weights that a stage starts from."""
    if not isinstance(stage, ImagePath) or stage.from_scratch:
        return ""
    if not (may_download or downloaded(stage.vit.weights)):
        return f"{stage.vit.weights}, not yet downloaded"
    return _file_key(download(stage.vit.weights))


@cache
def _file_key(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _fold_name(fold: Fit) -> str:
    if len(fold.people) < 2:
        return "".join(fold.people)
    datasets = {sample.clip.dataset for sample in fold.held_out}
    is_whole_dataset = datasets.isdisjoint(sample.clip.dataset for sample in fold.training)
    return " + ".join(sorted(datasets)) if is_whole_dataset else f"group {fold.number}"


def curves_of(folds: Sequence[Fit], records: Sequence[dict[str, Any]]) -> pd.DataFrame:
    """Return the loss and the accuracy on the training clips, for each fold and epoch."""
    rows = []
    for fold, record in zip(folds, records, strict=True):
        held_out = _fold_name(fold)
        for epoch, (loss, accuracy) in enumerate(record.get("history", []), 1):
            rows.append((held_out, fold.seed, epoch, loss, accuracy))
    return pd.DataFrame(rows, columns=["fold", "seed", "epoch", "loss", "accuracy"])
