"""What every method is: frozen settings, inputs from one clip, a fit, and probabilities."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Protocol

import numpy as np

from mer_core.data.clips import Clip
from mer_core.settings import Settings

Weights = dict[str, np.ndarray]


class Inputs(Settings):
    """Turns one unlabelled clip into an array. Methods with equal Inputs share the stored arrays."""

    needs_frames: ClassVar[bool] = True  # else it takes precomputed inputs too

    @abstractmethod
    def __call__(self, clip: Clip) -> np.ndarray: ...


Predictor = Callable[[np.ndarray], np.ndarray]  # (clips, ...) inputs to (clips, classes) probabilities


class Snapshot(Protocol):
    def weights(self) -> Weights: ...

    def checkpoint(self) -> Weights:
        """All that is needed to go on from here."""


@dataclass(frozen=True)
class TrainingSet:
    """All that a fit is told. It holds nothing of the held-out subject."""

    inputs: np.ndarray  # (clips, ...)
    targets: np.ndarray  # (clips,) in 0..classes − 1
    classes: int
    seed: int
    pretrained: Weights | None = None  # of the method's pre-training
    subjects: np.ndarray = field(default_factory=lambda: np.zeros(0, int))  # (clips,), for inner folds


class Stage(Settings):
    """Anything that is fitted to clips."""

    name: ClassVar[str]
    mixed_precision: ClassVar[bool] = False  # on a CUDA device

    @property
    @abstractmethod
    def inputs(self) -> Inputs: ...

    @property
    def rounds(self) -> int:
        """How many times `fit` yields."""
        return 1

    @property
    def weight_bytes(self) -> int:
        """Roughly, for the estimate of disk space."""
        return 0

    def flops(self, inputs: Sequence[np.ndarray]) -> float:
        """Roughly what a whole fit takes, for the estimate of time."""
        return 1e7 * len(inputs)

    def outside_key(self) -> str:
        """Names whatever a fit reads besides its settings and inputs, such as downloaded weights."""
        return ""


class Pretraining(Stage):
    """A label-free parent of fits. Variants whose pre-training is equal share it."""

    @abstractmethod
    def fit(
        self, inputs: Sequence[np.ndarray], seed: int, device: str, checkpoint: Weights | None = None
    ) -> Iterator[Snapshot]:
        """Yield after each epoch, going on from the checkpoint if there is one."""


class Method(Stage):
    storable: ClassVar[bool] = False
    stackable: ClassVar[bool] = False

    @property
    def pretraining(self) -> Pretraining | None:
        return None

    @property
    def oracle(self) -> bool:
        """Whether it reads annotated action units, which all but give the label away."""
        return False

    @property
    def control(self) -> "Method | None":
        """What must be shown beside an oracle."""
        return None

    @abstractmethod
    def fit(self, training: TrainingSet, device: str) -> Iterator[Predictor]:
        """Yield the predictor after each epoch. The last one is evaluated."""

    def fit_stack(
        self, pool: np.ndarray, trainings: Sequence[TrainingSet], device: str
    ) -> Iterator[Sequence[Predictor]]:
        """If `stackable`: `fit` for several at once. Their `inputs` are row numbers in the pool."""
        raise NotImplementedError

    def restore(self, weights: Weights, classes: int) -> Predictor:
        """If `storable`: the predictor whose `weights()` these were."""
        raise NotImplementedError
