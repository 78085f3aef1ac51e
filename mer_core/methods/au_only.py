"""How far action units alone go, without a single pixel."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from mer_core import deferred
from mer_core.methods.base import Method, TrainingSet, Weights
from mer_core.methods.inputs import Units, UnitSettings


@dataclass(frozen=True)
class LinearPredictor:
    slopes: np.ndarray  # (classes, features)
    intercepts: np.ndarray

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        return deferred.special.softmax(inputs @ self.slopes.T + self.intercepts, axis=1)

    def weights(self) -> Weights:
        return {"slopes": self.slopes, "intercepts": self.intercepts}


class AuOnly(UnitSettings, Method):
    """A class-balanced logistic regression on a clip's action units (AUs).

    Parameters
    ----------
    units : "annotated" or "estimated"
        Annotated units make it an oracle.
    """

    name: ClassVar[str] = "au-only"
    varied_in_paper: ClassVar[frozenset[str]] = frozenset({"units"})

    units: Literal["estimated", "annotated"] = "annotated"

    @property
    def inputs(self) -> Units:
        return self.shared_with(Units)

    def fit(self, training: TrainingSet, device: str) -> Iterator[LinearPredictor]:
        slopes = np.zeros((training.classes, training.inputs.shape[1]))
        intercepts = np.zeros(training.classes)
        if training.classes > 1:
            model = deferred.linear_model.LogisticRegression(class_weight="balanced", max_iter=1000)
            model.fit(training.inputs, training.targets)
            rows = len(model.coef_)  # two classes get one row, that of the second against the first
            slopes[-rows:], intercepts[-rows:] = model.coef_, model.intercept_
        yield LinearPredictor(slopes, intercepts)

    def restore(self, weights: Weights, classes: int) -> LinearPredictor:
        return LinearPredictor(**weights)
