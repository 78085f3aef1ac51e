"""What every method is: frozen settings, inputs from one clip, a fit, and probabilities."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, Protocol

import numpy as np

from mer_core.data.clips import Clip
from mer_core.settings import Settings


class Inputs(Settings):
    """Turns one unlabelled clip into an array. Methods with equal Inputs share the stored arrays."""

    @abstractmethod
    def __call__(self, clip: Clip) -> np.ndarray: ...


class Predictor(Protocol):
    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        """(clips, ...) inputs to (clips, classes) probabilities."""

    def weights(self) -> dict[str, np.ndarray]: ...


@dataclass(frozen=True)
class TrainingSet:
    """All that a fit is told. It holds nothing of the held-out subject."""

    inputs: np.ndarray  # (clips, ...)
    targets: np.ndarray  # (clips,) in 0..classes − 1
    classes: int
    seed: int


class Method(Settings):
    name: ClassVar[str]

    @property
    @abstractmethod
    def inputs(self) -> Inputs: ...

    @property
    def rounds(self) -> int:
        """How many predictors `fit` yields."""
        return 1

    @abstractmethod
    def fit(self, training: TrainingSet, device: str) -> Iterator[Predictor]:
        """Yield the predictor after each epoch. The last one is evaluated."""

    @abstractmethod
    def restore(self, weights: dict[str, np.ndarray], classes: int) -> Predictor:
        """The predictor that had these weights."""
