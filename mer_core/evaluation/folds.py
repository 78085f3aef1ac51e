"""A Fit is the unit of work. A Fold applies one to clips that it has never seen."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from mer_core.data.dataset import Dataset
from mer_core.errors import UserError
from mer_core.evaluation.executor import Execution
from mer_core.evaluation.fingerprint import class_key, key_of
from mer_core.evaluation.inputs import Sample, prepare
from mer_core.methods.base import Method

PRECISION = "float32"


@dataclass(frozen=True, eq=False)
class Fit:
    method: Method
    code: str  # the key of the method's code
    training: Sequence[Sample]
    seed: int

    @cached_property
    def classes(self) -> list[str]:
        """Those of the training clips: a class that only the held-out subject has stays unknown."""
        return sorted({sample.clip.label for sample in self.training})

    @cached_property
    def targets(self) -> list[int]:
        return [self.classes.index(sample.clip.label) for sample in self.training]

    @property
    def random_seed(self) -> int:
        """From the seed and the training clips alone, so neither workers nor order of work can matter."""
        return int(
            key_of(self.seed, self.method.name, [sample.clip.digest for sample in self.training])[:15], 16
        )

    @cached_property
    def key(self) -> str:
        method = [type(self.method).__qualname__, self.method.model_dump(mode="json"), self.code, PRECISION]
        return key_of(
            method, [sample.key for sample in self.training], self.classes, self.targets, self.random_seed
        )


@dataclass(frozen=True, eq=False)
class Fold:
    fit: Fit
    held_out: Sequence[Sample]
    keep_weights: bool = False

    @cached_property
    def key(self) -> str:
        return key_of(self.fit.key, [sample.key for sample in self.held_out])


def leave_one_subject_out(
    method: Method, dataset: Dataset, seeds: Iterable[int], execution: Execution, keep_weights: bool = False
) -> list[Fold]:
    """One fold per subject and seed. Weights, if kept, are those of the first seed."""
    if len(dataset.require_sound().subjects) < 2 or len(dataset.classes) < 2:
        raise UserError(f"leaving one subject out needs two subjects and two classes, unlike {dataset!r}")
    # In order of content, so that renaming files or sorting a table changes no number.
    samples = sorted(
        prepare(method.inputs, dataset.clips, execution), key=lambda sample: (sample.clip.digest, sample.key)
    )
    code = class_key(type(method))
    return [
        Fold(
            Fit(method, code, [sample for sample in samples if sample.clip.person != person], seed),
            [sample for sample in samples if sample.clip.person == person],
            keep_weights and turn == 0,
        )
        for turn, seed in enumerate(seeds)
        for person in dataset.subjects
    ]
