"""Leave-one-subject-out (LOSO): who is held out, and the loop over the folds.

A fold trains on everybody but one subject, and then predicts that subject's clips. The fit never receives
them, so nothing about a test subject can steer training, an epoch or a threshold. Where the subjects are
too many for that, a fold holds out a group of them.
"""

import hashlib
import json
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd

from mer_core.clips import Clip
from mer_core.errors import UserError, unknown
from mer_core.methods.base import Method, Stage, TrainingSet, Weights


def leave_one_subject_out(
    method: Method, clips: Sequence[Clip], seed: int = 0, folds: int | None = None, device: str = "cpu"
) -> pd.DataFrame:
    """Predict every clip with a model that never saw its subject, and return a row for each clip.

    This is the plain loop: one fold after another, with nothing stored. `evaluate` runs the same folds in
    parallel, and first checks the data for copies of a clip.

    Parameters
    ----------
    seed : int
        Each fold's random numbers come from it.
    folds : int
        Hold the subjects out in so many groups, in place of one at a time.
    device : str
        Where a network trains, as torch names it.
    """
    if not isinstance(method, Method) or method.is_own:
        raise UserError("the plain loop takes a built-in method, such as DualBranch(): else use `evaluate`")
    clips = sorted(clips, key=lambda clip: clip.digest)  # so that names and their order cannot matter
    if method.oracle and all(clip.units is None for clip in clips):
        raise UserError(f"{method.title} needs annotated action units, and these clips have none")
    if method.class_of_label:
        if strangers := sorted({clip.label for clip in clips} - method.class_of_label.keys()):
            raise UserError(f"{method.title} has no class for {', '.join(strangers)}")
        clips = [replace(clip, label=method.class_of_label[clip.label]) for clip in clips]
    classes, groups = sorted({clip.label for clip in clips}), held_out_people(clips, folds=folds)
    if len(groups) < 2 or len(classes) < 2:
        raise UserError("leaving one subject out needs two subjects and two classes")

    def on_all_clips(stage: Stage, parent: Fold | None = None) -> Fold:
        return Fold(stage, [Sample(clip, stage.inputs.of(clip)) for clip in clips], seed, parent)

    whole = on_all_clips(method, on_all_clips(method.pretraining) if method.pretraining else None)
    rows = []
    for people in groups:
        fold, pretrained = whole.holding_out(people), None
        if method.pretraining and fold.parent:
            frames = [sample.inputs for sample in fold.parent.training]
            *_, last_epoch = method.pretraining.fit(frames, fold.parent.random_seed, device)
            pretrained = last_epoch.weights()
        training = fold.training_set(np.stack([sample.inputs for sample in fold.training]), pretrained)
        *_, predictor = method.fit(training, device)
        probabilities = predictor(np.stack([sample.inputs for sample in fold.held_out]))
        rows += fold.predictions(probabilities.tolist(), classes)
    return pd.DataFrame(rows).sort_values(["dataset", "subject", "clip"], ignore_index=True)


def held_out_people(
    clips: Iterable[Clip], hold_out: str = "subject", folds: int | None = None
) -> list[set[str]]:
    """Return the people whom each fold holds out: one subject, one of so many groups, or one dataset."""
    if hold_out not in ("subject", "dataset"):
        raise UserError(unknown("unit to hold out", hold_out, ["subject", "dataset"]))
    if folds is not None:
        if hold_out == "dataset":
            raise UserError("folds are groups of subjects, so they cannot go with holding out datasets")
        return _in_groups(list(clips), folds)
    people = defaultdict(set)
    for clip in clips:
        people[clip.person if hold_out == "subject" else clip.dataset].add(clip.person)
    return [people[name] for name in sorted(people)]


def _in_groups(clips: Sequence[Clip], folds: int) -> list[set[str]]:
    """Neither labels nor names have a say: subjects with equally many clips go by their clips' content."""
    sizes = Counter(clip.person for clip in sorted(clips, key=lambda clip: clip.digest))
    if not isinstance(folds, Integral) or not 2 <= folds <= len(sizes):
        data = " + ".join(sorted({clip.dataset for clip in clips}))
        raise UserError(
            f"{data} has {len(sizes)} subjects, so folds must be a whole number from 2 to that, not {folds!r}"
        )
    groups: list[set[str]] = [set() for _ in range(folds)]
    for person, group in zip(sizes, even_groups(list(sizes.values()), folds), strict=True):
        groups[group].add(person)
    return groups


def even_groups(sizes: Sequence[int], count: int) -> list[int]:
    """Return a group for each subject: from the largest down, each joins the one with the fewest clips."""
    clips, groups = [0] * count, [0] * len(sizes)
    for subject in sorted(range(len(sizes)), key=lambda subject: -sizes[subject]):
        groups[subject] = clips.index(min(clips))
        clips[groups[subject]] += sizes[subject]
    return groups


def subject_groups(subjects: np.ndarray, count: int) -> list[np.ndarray]:
    """Return inner folds: the clip positions of up to `count` even groups of whole subjects."""
    from sklearn.model_selection import GroupKFold

    if (count := min(count, len(set(subjects)))) < 2:
        return []
    return [held_out for _, held_out in GroupKFold(count).split(subjects, groups=subjects)]


@dataclass(frozen=True, eq=False)
class Sample:
    clip: Clip
    inputs: np.ndarray


@dataclass(frozen=True, eq=False)
class Fold[Each: Sample]:
    """A method or its pre-training, the clips that it learns from, and those that it then predicts."""

    stage: Stage
    training: Sequence[Each]
    seed: int = 0
    parent: Self | None = None  # the pre-training that it starts from
    held_out: Sequence[Each] = ()

    def holding_out(self, people: Collection[str]) -> Self:
        """Return the fold, and its pre-training, on everybody else. It predicts these people's clips."""
        others = [sample for sample in self.training if sample.clip.person not in people]
        theirs = [sample for sample in self.training if sample.clip.person in people]
        parent = self.parent.holding_out(people) if self.parent else None
        return replace(self, training=others, held_out=() if self.is_pretraining else theirs, parent=parent)

    def seeded(self, seed: int) -> Self:
        return replace(self, seed=seed, parent=self.parent.seeded(seed) if self.parent else None)

    @property
    def is_pretraining(self) -> bool:
        return not isinstance(self.stage, Method)

    @property
    def people(self) -> set[str]:
        """Those whom it holds out."""
        return {sample.clip.person for sample in self.held_out}

    @cached_property
    def classes(self) -> list[str]:
        """Those of the training clips. A class that only the held-out subject has stays unknown."""
        return [] if self.is_pretraining else sorted({sample.clip.label for sample in self.training})

    @cached_property
    def targets(self) -> list[int]:
        return [self.classes.index(sample.clip.label) for sample in self.training] if self.classes else []

    @cached_property
    def subjects(self) -> list[int]:
        """They are numbered as they appear, so that their names cannot matter."""
        numbers: dict[str, int] = {}
        return [numbers.setdefault(sample.clip.person, len(numbers)) for sample in self.training]

    @cached_property
    def random_seed(self) -> int:
        """It comes from the seed and the training clips alone, so the order of work cannot matter."""
        origin = [self.seed, self.stage.name, [sample.clip.digest for sample in self.training]]
        return int(hashlib.sha256(json.dumps(origin).encode()).hexdigest()[:15], 16)

    def training_set(self, inputs: np.ndarray, pretrained: Weights | None = None) -> TrainingSet:
        """Return all that the fit is told. `inputs` has a row for each training clip."""
        targets, subjects = np.array(self.targets, int), np.array(self.subjects)
        return TrainingSet(inputs, targets, len(self.classes), self.random_seed, pretrained, subjects)

    def predictions(
        self, probabilities: Sequence[Sequence[float]], classes: Sequence[str]
    ) -> list[dict[str, Any]]:
        """Return a row for each held-out clip, with a probability for each of the whole run's `classes`."""
        rows = []
        for sample, shares in zip(self.held_out, probabilities, strict=True):
            clip, by_class = sample.clip, dict(zip(self.classes, shares, strict=True))
            row = {"dataset": clip.dataset, "subject": clip.subject, "clip": clip.name, "seed": self.seed}
            row |= {"label": clip.label, "predicted": self.classes[int(np.argmax(shares))]}
            rows.append(row | {f"p_{name}": by_class.get(name, 0.0) for name in classes})
        return rows
