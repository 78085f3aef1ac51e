"""The control for fusion: how far action units alone go, without a single pixel."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from mer_core.methods.base import Method, TrainingSet, Weights
from mer_core.methods.units import UnitInputs, UnitSource


@dataclass(frozen=True)
class LinearPredictor:
    slopes: np.ndarray  # (classes, features)
    intercepts: np.ndarray

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        from scipy.special import softmax

        return softmax(inputs @ self.slopes.T + self.intercepts, axis=1)

    def weights(self) -> Weights:
        return {"slopes": self.slopes, "intercepts": self.intercepts}


class AuOnly(Method):
    """A class-balanced logistic regression."""

    name: ClassVar[str] = "au-only"
    storable: ClassVar[bool] = True

    units: UnitSource = "annotated"

    @property
    def inputs(self) -> UnitInputs:
        return UnitInputs(units=self.units)

    @property
    def oracle(self) -> bool:
        return self.units == "annotated"

    def fit(self, training: TrainingSet, device: str) -> Iterator[LinearPredictor]:
        from sklearn.linear_model import LogisticRegression

        slopes, intercepts = (
            np.zeros((training.classes, training.inputs.shape[1])),
            np.zeros(training.classes),
        )
        if training.classes > 1:
            model = LogisticRegression(class_weight="balanced", max_iter=1000).fit(
                training.inputs, training.targets
            )
            rows = len(model.coef_)  # two classes get one row, that of the second against the first
            slopes[-rows:], intercepts[-rows:] = model.coef_, model.intercept_
        yield LinearPredictor(slopes, intercepts)

    def restore(self, weights: Weights, classes: int) -> LinearPredictor:
        return LinearPredictor(**weights)
