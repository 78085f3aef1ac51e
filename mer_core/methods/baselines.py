"""The field's usual baselines, a plain SVM on flow that is hard to beat, and action units alone."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import combinations
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt

from mer_core.loso import subject_groups
from mer_core.methods.base import Inputs, Method, Predictor, TrainingSet, Weights
from mer_core.methods.inputs import (
    Flow,
    FlowHistograms,
    FlowSettings,
    LbpHistograms,
    Units,
    UnitSettings,
)
from mer_core.methods.networks import NetworkMethod


def balanced_svm(c: float) -> Any:
    from sklearn.svm import SVC

    return SVC(C=c, kernel="precomputed", class_weight="balanced")


def radial_kernel(inputs: np.ndarray, examples: np.ndarray) -> np.ndarray:
    """Return a radial kernel that is as wide as scikit-learn's default."""
    from sklearn.metrics import pairwise

    new, known = (each.reshape(len(each), -1).astype(float) for each in (inputs, examples))
    return pairwise.rbf_kernel(new, known, 1 / (known.shape[1] * known.var() or 1))


def inner_uf1(kernel: np.ndarray, training: TrainingSet, c: float, folds: int) -> float:
    """Return the UF1 of an SVM over folds of the training subjects."""
    from sklearn.dummy import DummyClassifier
    from sklearn.metrics import f1_score

    targets, predicted = training.targets, np.zeros_like(training.targets)
    if not (groups := subject_groups(training.subjects, folds)):
        return 0
    for held_out in groups:
        rest = np.setdiff1d(np.arange(len(targets)), held_out)
        svm = balanced_svm(c) if len(set(targets[rest])) > 1 else DummyClassifier()
        svm.fit(kernel[np.ix_(rest, rest)], targets[rest])
        predicted[held_out] = svm.predict(kernel[np.ix_(held_out, rest)])
    return f1_score(targets, predicted, average="macro")


def fit_svm(kernel: np.ndarray, targets: np.ndarray, c: float) -> Weights:
    """Fit to a (clips, clips) kernel. Each pair of classes gets a margin that is linear in it."""
    pairs = list(combinations(range(targets.max() + 1), 2))
    slopes, intercepts = np.zeros((len(targets), len(pairs))), np.zeros(len(pairs))
    if pairs:
        svm = balanced_svm(c).fit(kernel, targets)
        sign = -1 if len(pairs) == 1 else 1  # scikit-learn turns a lone margin towards the second class
        rows = np.split(np.arange(len(svm.support_)), svm.n_support_.cumsum())
        for pair, (first, second) in enumerate(pairs):
            slopes[svm.support_[rows[first]], pair] = sign * svm.dual_coef_[second - 1, rows[first]]
            slopes[svm.support_[rows[second]], pair] = sign * svm.dual_coef_[first, rows[second]]
        intercepts = sign * svm.intercept_
    return {"slopes": slopes, "intercepts": intercepts}


def _scores(margins: np.ndarray, classes: int) -> np.ndarray:
    """(clips, pairs) to (clips, classes), as scikit-learn scores them: votes, with margins for ties."""
    if classes == 2:
        return margins * [0, -1]
    first, second = np.eye(classes)[np.stack(np.triu_indices(classes, 1))]  # (pairs, classes) each
    lead = margins @ (first - second)
    return (margins >= 0) @ first + (margins < 0) @ second + lead / (3 * (abs(lead) + 1))


@dataclass
class SvmPredictor:
    """A fitted SVM as plain arrays. It has no probabilities, so the softmax of its scores stands in."""

    kernel: Callable[[np.ndarray], np.ndarray]  # of new inputs against the training clips
    arrays: Weights  # those of `fit_svm`, and whatever the kernel is made from
    classes: int
    chosen: str = ""  # what inner folds chose

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        from scipy.special import softmax

        margins = self.kernel(inputs) @ self.arrays["slopes"] + self.arrays["intercepts"]
        return softmax(_scores(margins, self.classes), axis=1)

    def weights(self) -> Weights:
        return self.arrays


_C_CANDIDATES = (1.0, 10.0, 100.0)


class OnFlow(FlowSettings, Method):
    """A method on optical flow, which may come from a function of the user's."""

    @property
    def inputs(self) -> Inputs:
        return self.shared_with(Flow)

    @property
    def is_own(self) -> bool:
        return super().is_own or self.flow_function is not None

    @property
    def as_published(self) -> bool:
        return super().as_published and not self.flow_function

    @property
    def title(self) -> str:
        return super().title + (f" on {self._by_name(self.flow_function)}" if self.flow_function else "")


class _Svm(Method):
    """A class-balanced SVM with a radial kernel."""

    c: PositiveFloat | Literal["inner"] = 1  # "inner" lets folds of the training subjects choose it

    def fit(self, training: TrainingSet, device: str) -> Iterator[Predictor]:
        kernel, c = radial_kernel(training.inputs, training.inputs), self.c
        if c == "inner":
            c = max(_C_CANDIDATES, key=lambda candidate: inner_uf1(kernel, training, candidate, folds=5))
        svm = fit_svm(kernel, training.targets, c)
        predictor = self.restore(svm | {"examples": training.inputs}, training.classes)
        predictor.chosen = f"c={c:g}" if self.c == "inner" else ""
        yield predictor

    def restore(self, weights: Weights, classes: int) -> SvmPredictor:
        return SvmPredictor(lambda inputs: radial_kernel(inputs, weights["examples"]), weights, classes)


class LbpTop(_Svm):
    """Local binary patterns on three planes of a clip, and an SVM.

    Parameters
    ----------
    blocks : int
        The face is split into blocks × blocks histograms.
    c : float or "inner"
    """

    name: ClassVar[str] = "lbp-top"

    c: PositiveFloat | Literal["inner"] = "inner"
    blocks: int = Field(default=5, ge=1, le=28)

    @property
    def inputs(self) -> Inputs:
        return LbpHistograms(blocks=self.blocks)


class BiWoof(OnFlow, _Svm):
    """Histograms of flow directions, weighted by magnitude and strain, and an SVM.

    Parameters
    ----------
    c : float or "inner"
    """

    name: ClassVar[str] = "bi-woof"

    blocks: int = Field(default=5, ge=1, le=28)

    @property
    def inputs(self) -> Inputs:
        return self.shared_with(FlowHistograms)


class FlowSvm(OnFlow, _Svm):
    """A class-balanced SVM on 28 × 28 optical flow.

    Parameters
    ----------
    c : float or "inner"
    """

    name: ClassVar[str] = "flow-svm"


class Ststnet(OnFlow, NetworkMethod):
    """STSTNet: sixteen filters on 28 × 28 flow and strain.

    Parameters
    ----------
    epochs, batch_size, learning_rate, balanced
        As in `NetworkMethod`.
    """

    name: ClassVar[str] = "ststnet"

    def network(self, classes: int) -> Any:
        from mer_core.models.flow_networks import StstNet

        return StstNet(classes)


class OffApexnet(Ststnet):
    """OFF-ApexNet: a convolutional stream each for horizontal and vertical flow.

    Parameters
    ----------
    epochs, batch_size, learning_rate, balanced
        As in `NetworkMethod`.
    """

    name: ClassVar[str] = "off-apexnet"

    epochs: PositiveInt = 20
    learning_rate: PositiveFloat = 3e-4

    def network(self, classes: int) -> Any:
        from mer_core.models.flow_networks import OffApexNet

        return OffApexNet(classes)

    def flops(self, inputs: Any) -> float:
        return 4 * super().flops(inputs)


@dataclass(frozen=True)
class LinearPredictor:
    slopes: np.ndarray  # (classes, features)
    intercepts: np.ndarray

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        from scipy.special import softmax

        return softmax(inputs @ self.slopes.T + self.intercepts, axis=1)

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
        from sklearn.linear_model import LogisticRegression

        slopes = np.zeros((training.classes, training.inputs.shape[1]))
        intercepts = np.zeros(training.classes)
        if training.classes > 1:
            model = LogisticRegression(class_weight="balanced", max_iter=1000)
            model.fit(training.inputs, training.targets)
            rows = len(model.coef_)  # two classes get one row, that of the second against the first
            slopes[-rows:], intercepts[-rows:] = model.coef_, model.intercept_
        yield LinearPredictor(slopes, intercepts)

    def restore(self, weights: Weights, classes: int) -> LinearPredictor:
        return LinearPredictor(**weights)
