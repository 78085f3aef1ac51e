"""A Fit is the unit of work: a stage, its training clips and a seed, and the clips that it then predicts."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from mer_core.data.clips import Clip
from mer_core.errors import UserError
from mer_core.methods.base import Method, Stage, Weights
from mer_core.run import store
from mer_core.run.execution import Execution
from mer_core.run.inputs import Sample, prepare
from mer_core.run.keys import fit_code_key, key_of
from mer_core.run.own_code import OwnCode, copy_of, imported_afresh, watching_loaded_models
from mer_core.run.rehearsal import behaviour_key


@dataclass(frozen=True, eq=False)
class Fit:
    stage: Stage
    recipe: str  # the key of the stage's settings, code and precision
    training: Sequence[Sample]
    seen: frozenset[str] = frozenset()  # by the trained models that a user's code holds or loads
    seed: int = 0
    parent: Fit | None = None  # the pre-training that it starts from
    held_out: Sequence[Sample] = ()
    keep_weights: bool = False
    every_epoch: bool = False  # record the predictions after each epoch
    epoch: int | None = None  # whose predictions count, from 0, if inner folds chose one; else the last
    chosen: str = ""  # what inner folds chose
    number: int = 0  # among the folds of its run

    @property
    def is_pretraining(self) -> bool:
        return not isinstance(self.stage, Method)

    @property
    def people(self) -> set[str]:
        """Those whom it holds out."""
        return {sample.clip.person for sample in self.held_out}

    @property
    def name(self) -> str:
        people = sorted(self.people)
        if not people:
            return "the fit to all clips"
        others = f" and {len(people) - 1} more" if len(people) > 1 else ""
        return f"the fold that holds out {people[0]}{others}"

    @cached_property
    def classes(self) -> list[str]:
        """Those of the training clips. A class that only the held-out subject has stays unknown."""
        return [] if self.is_pretraining else sorted({sample.clip.label for sample in self.training})

    @cached_property
    def targets(self) -> list[int]:
        return [self.classes.index(sample.clip.label) for sample in self.training if self.classes]

    @cached_property
    def subjects(self) -> list[int]:
        """They are numbered as they appear, so that their names cannot matter."""
        numbers: dict[str, int] = {}
        return [numbers.setdefault(sample.clip.person, len(numbers)) for sample in self.training]

    @cached_property
    def random_seed(self) -> int:
        """It comes from the seed and the training clips alone, so the order of work cannot matter."""
        digests = [sample.clip.digest for sample in self.training]
        return int(key_of(self.seed, self.stage.name, digests)[:15], 16)

    @cached_property
    def flops(self) -> float:
        return self.stage.flops([sample.inputs for sample in self.training])

    @cached_property
    def weights_key(self) -> str:
        inputs, parent = [sample.key for sample in self.training], self.parent and self.parent.key
        return key_of(
            self.recipe, inputs, self.classes, self.targets, self.subjects, self.random_seed, parent
        )

    @cached_property
    def key(self) -> str:
        if self.is_pretraining:
            return self.weights_key
        return key_of(self.weights_key, [sample.key for sample in self.held_out])

    def seeded(self, seed: int) -> Fit:
        return replace(self, seed=seed, parent=self.parent.seeded(seed) if self.parent else None)

    def holding_out(self, people: Collection[str]) -> Fit:
        """Return the fit, and its pre-training, on everybody else. It predicts these people's clips."""
        others = [sample for sample in self.training if sample.clip.person not in people]
        theirs = [sample for sample in self.training if sample.clip.person in people]
        parent = self.parent.holding_out(people) if self.parent else None
        return replace(self, training=others, held_out=() if self.is_pretraining else theirs, parent=parent)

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


def fit_on(stage: Stage, clips: Sequence[Clip], execution: Execution) -> Fit:
    """Return the fit to all these clips. They are ordered by content, so renaming files changes nothing."""
    mixed = stage.mixed_precision and execution.has_bfloat16()
    own_code = OwnCode(stage)
    with watching_loaded_models() as loaded:
        samples = prepare(stage.inputs, clips, execution)
        if (input_code := OwnCode(stage.inputs)).loads_models:
            # The store or the user's own cache may have spared it the loading, which a new copy must do.
            with imported_afresh(input_code.late_imports):
                copy_of(stage.inputs, input_code)(clips[0].unlabelled(stage.inputs.reads_annotated_units))
        samples.sort(key=lambda each: (each.clip.digest, each.key))
        code = [fit_code_key(type(stage)), own_code.key]
        code.append(stage.outside_key(may_download=not execution.dry_run))
        if isinstance(stage, Method) and stage.is_own and (stage.uses_device or own_code.modules):
            classes = len({clip.label for clip in clips})
            code.append(behaviour_key(stage, samples[0].inputs, classes, len(clips), execution.workers != 0))
    recipe = key_of(code, "bfloat16" if mixed else "float32")
    return Fit(stage, recipe, samples, frozenset(own_code.seen | loaded))
