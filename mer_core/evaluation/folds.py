"""A Fit is the unit of work. A Fold applies one to clips that it has never seen."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Generic, TypeVar

from mer_core.data.clips import Clip
from mer_core.data.dataset import Dataset
from mer_core.errors import UserError, unknown
from mer_core.evaluation.execution import Execution
from mer_core.evaluation.fingerprint import class_key, key_of
from mer_core.evaluation.inputs import Sample, prepare
from mer_core.methods.base import Method, Pretraining, Stage

AnyStage = TypeVar("AnyStage", bound=Stage, covariant=True)


@dataclass(frozen=True, eq=False)
class Fit(Generic[AnyStage]):
    stage: AnyStage
    recipe: str  # the key of the stage's settings, code and precision
    training: Sequence[Sample]
    seed: int
    parent: "Fit[Pretraining] | None" = None

    @cached_property
    def classes(self) -> list[str]:
        """Those of the training clips: a class that only the held-out subject has stays unknown."""
        return (
            sorted({sample.clip.label for sample in self.training}) if isinstance(self.stage, Method) else []
        )

    @cached_property
    def targets(self) -> list[int]:
        return [self.classes.index(sample.clip.label) for sample in self.training if self.classes]

    @cached_property
    def subjects(self) -> list[int]:
        """Numbered as they appear, so that their names cannot matter."""
        numbers: dict[str, int] = {}
        return [numbers.setdefault(sample.clip.person, len(numbers)) for sample in self.training]

    @cached_property
    def random_seed(self) -> int:
        """From the seed and the training clips alone, so neither workers nor order of work can matter."""
        return int(
            key_of(self.seed, self.stage.name, [sample.clip.digest for sample in self.training])[:15], 16
        )

    @cached_property
    def flops(self) -> float:
        return self.stage.flops([sample.inputs for sample in self.training])

    @cached_property
    def key(self) -> str:
        inputs, parent = [sample.key for sample in self.training], self.parent and self.parent.key
        return key_of(
            self.recipe, inputs, self.classes, self.targets, self.subjects, self.random_seed, parent
        )


@dataclass(frozen=True, eq=False)
class Fold:
    fit: Fit[Method]
    held_out: Sequence[Sample]
    keep_weights: bool = False
    every_epoch: bool = False  # record the predictions after each
    epoch: int | None = None  # whose predictions count, if inner folds have chosen one; else the last

    @cached_property
    def key(self) -> str:
        return key_of(self.fit.key, [sample.key for sample in self.held_out])


def fit_on(stage: AnyStage, clips: Sequence[Clip], execution: Execution) -> Fit[AnyStage]:  # type: ignore[misc]
    """The fit to all these clips, in order of content: renaming files or sorting a table changes nothing."""
    samples = sorted(
        prepare(stage.inputs, clips, execution), key=lambda sample: (sample.clip.digest, sample.key)
    )
    mixed = stage.mixed_precision and execution.find_device().startswith("cuda")
    identity = [type(stage).__qualname__, class_key(type(stage)), stage.outside_key()]
    recipe = key_of(identity, stage.model_dump(mode="json"), "bfloat16" if mixed else "float32")
    return Fit(stage, recipe, samples, seed=0)


def shares_people(a: Iterable[Clip], b: Iterable[Clip]) -> bool:
    """By subject, counting SMIC's cameras as one dataset, or by footage."""

    def marks(clips: Iterable[Clip]) -> set[object]:
        return {
            mark for clip in clips for mark in [clip.digest, (clip.dataset.partition("-")[0], clip.subject)]
        }

    return not marks(a).isdisjoint(marks(b))


def without(people: Collection[str], fit: Fit[AnyStage]) -> Fit[AnyStage]:
    """The same fit, and its pre-training, on everybody else."""
    others = [sample for sample in fit.training if sample.clip.person not in people]
    return replace(fit, training=others, parent=without(people, fit.parent) if fit.parent else None)


def _with_parent(
    method: Method, dataset: Dataset, execution: Execution, pretrain_on: Sequence[Clip]
) -> Fit[Method]:
    fit, stage = fit_on(method, dataset.clips, execution), method.pretraining
    return replace(fit, parent=fit_on(stage, pretrain_on or dataset.clips, execution) if stage else None)


def _seeded(fit: Fit[AnyStage], seed: int) -> Fit[AnyStage]:
    return replace(fit, seed=seed, parent=_seeded(fit.parent, seed) if fit.parent else None)


def whole_fold(
    method: Method, dataset: Dataset, seed: int, execution: Execution, pretrain_on: Sequence[Clip] = ()
) -> Fold:
    """One that holds nobody out, and keeps its weights."""
    if not method.storable:
        raise UserError("only built-in methods can be saved: a model's file holds no code")
    if len(dataset.require_sound().classes) < 2:
        raise UserError(f"training needs two classes, unlike {dataset!r}")
    return Fold(_seeded(_with_parent(method, dataset, execution, pretrain_on), seed), [], keep_weights=True)


def leave_one_out(
    method: Method,
    dataset: Dataset,
    seeds: Iterable[int],
    execution: Execution,
    keep_weights: Collection[str] = (),
    pretrain_on: Sequence[Clip] = (),
    hold_out: str = "subject",
) -> list[Fold]:
    """One fold per seed and subject, or dataset. The first seed's folds of `keep_weights` keep theirs.

    Pre-training sees each fold's training subjects or, once for all folds, the clips of other people.
    """
    if hold_out not in ("subject", "dataset"):
        raise UserError(unknown("unit to hold out", hold_out, ["subject", "dataset"]))
    groups: dict[str, set[str]] = defaultdict(set)
    for clip in dataset.require_sound():
        groups[clip.person if hold_out == "subject" else clip.dataset].add(clip.person)
    if len(groups) < 2 or len(dataset.classes) < 2:
        raise UserError(
            f"leaving one {hold_out} out needs two {hold_out}s and two classes, unlike {dataset!r}"
        )
    if shares_people(pretrain_on, dataset):
        raise UserError(
            f"pretrain_on holds subjects of {dataset.title}, which would leak into their own folds"
        )
    whole = _with_parent(method, dataset, execution, pretrain_on)
    return [
        Fold(
            without(people, _seeded(whole, seed)),
            [sample for sample in whole.training if sample.clip.person in people],
            name in keep_weights and turn == 0 and method.storable,
        )
        for turn, seed in enumerate(seeds)
        for name, people in sorted(groups.items())
    ]
