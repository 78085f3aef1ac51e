"""A fitted SVM as plain arrays, so that it can be stored without pickle."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from mer_core import deferred
from mer_core.methods.base import TrainingSet, Weights
from mer_core.methods.inner_folds import subject_groups


def balanced_svm(c: float) -> Any:
    return deferred.svm.SVC(C=c, kernel="precomputed", class_weight="balanced")


def radial_kernel(inputs: np.ndarray, examples: np.ndarray) -> np.ndarray:
    """Return a radial kernel that is as wide as scikit-learn's default."""
    new, known = (each.reshape(len(each), -1).astype(float) for each in (inputs, examples))
    return deferred.sklearn_metrics.pairwise.rbf_kernel(new, known, 1 / (known.shape[1] * known.var() or 1))


def inner_uf1(kernel: np.ndarray, training: TrainingSet, c: float, folds: int) -> float:
    """Return the UF1 of an SVM over folds of the training subjects."""
    targets, predicted = training.targets, np.zeros_like(training.targets)
    if not (groups := subject_groups(training.subjects, folds)):
        return 0
    for held_out in groups:
        rest = np.setdiff1d(np.arange(len(targets)), held_out)
        svm = balanced_svm(c) if len(set(targets[rest])) > 1 else deferred.dummy.DummyClassifier()
        svm.fit(kernel[np.ix_(rest, rest)], targets[rest])
        predicted[held_out] = svm.predict(kernel[np.ix_(held_out, rest)])
    return deferred.sklearn_metrics.f1_score(targets, predicted, average="macro")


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
    """An SVM has no probabilities, so the softmax of its scores stands in for them."""

    kernel: Callable[[np.ndarray], np.ndarray]  # of new inputs against the training clips
    arrays: Weights  # those of `fit_svm`, and whatever the kernel is made from
    classes: int
    chosen: str = ""  # what inner folds chose

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        margins = self.kernel(inputs) @ self.arrays["slopes"] + self.arrays["intercepts"]
        return deferred.special.softmax(_scores(margins, self.classes), axis=1)

    def weights(self) -> Weights:
        return self.arrays
