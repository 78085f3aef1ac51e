"""A fitted SVM as plain arrays, so that it can be stored without pickle."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from mer_core.methods.base import Weights


def balanced_svm(c: float) -> Any:
    from sklearn.svm import SVC

    return SVC(C=c, kernel="precomputed", class_weight="balanced")


def fit_svm(kernel: np.ndarray, targets: np.ndarray, c: float) -> Weights:
    """On the (clips, clips) kernel. Each pair of classes gets a margin that is linear in it."""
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


@dataclass(frozen=True)
class SvmPredictor:
    """An SVM has no probabilities, so the softmax of its scores stands in for them."""

    kernel: Callable[[np.ndarray], np.ndarray]  # of new inputs against the training clips
    arrays: Weights  # those of `fit_svm`, and whatever the kernel is made from
    classes: int

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        from scipy.special import softmax

        margins = self.kernel(inputs) @ self.arrays["slopes"] + self.arrays["intercepts"]
        return softmax(_scores(margins, self.classes), axis=1)

    def weights(self) -> Weights:
        return self.arrays
