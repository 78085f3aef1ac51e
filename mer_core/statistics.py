"""How far a score can be trusted. Subjects are the units, and they are few and very unequal in size.

Every interval, p-value, dagger and verdict comes from `estimate`. Arrays of counts are
(subjects, seeds, true, predicted), as `metrics.tally` gives them.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import stdtr, stdtrit

from mer_core.metrics import METRICS, mean_scores, score_counts

LEVEL = 0.05


@dataclass(frozen=True)
class Estimate:
    """A score, or a difference of scores. `tests` is the number that Bonferroni's correction covers."""

    value: float
    standard_error: float
    subjects: int

    def margin(self, tests: int = 1) -> float:
        """Return half the width of the 95% interval."""
        if self.subjects < 2:
            return np.inf
        return float(stdtrit(self.subjects - 1, 1 - LEVEL / tests / 2) * self.standard_error)

    def p(self, tests: int = 1) -> float:
        """Return the p-value against zero. It is under LEVEL just when the interval leaves zero out."""
        if self.subjects < 2:
            return 1.0
        return min(1.0, tests * 2 * float(stdtr(self.subjects - 1, -abs(self.value) / self.standard_error)))


def estimate(terms: Sequence[tuple[float, np.ndarray]], metric: str = "uf1") -> Estimate:
    """Estimate a weighted sum of runs' scores. Each term is a weight and counts over the same subjects."""
    column, subjects = list(METRICS).index(metric), len(terms[0][1])
    value, left_out = 0.0, np.zeros(subjects)
    for weight, counts in terms:
        value += weight * mean_scores(counts)[column]
        left_out += weight * score_counts(counts.sum(axis=0) - counts).mean(axis=1)[:, column]
    jackknife = (subjects - 1) * left_out.var()
    # Each subject also trains the models that predict all the others, which the jackknife does not see.
    # Nadeau and Bengio (2003) add the share of test to training data, once for each subject.
    variance = jackknife * (1 + subjects / max(1, subjects - 1))
    # A few subjects can score alike by luck, which would promise more than even the clips allow.
    clips = min(counts[:, 0].sum() for _, counts in terms)
    share = (min(abs(value), 1) * clips + 2) / (clips + 4)  # as Agresti and Coull do, so that it is never 0
    binomial = share * (1 - share) / clips
    return Estimate(float(value), float(np.sqrt(max(variance, binomial))), subjects)


def gap(first: np.ndarray, second: np.ndarray) -> Estimate:
    """Estimate the first run's UF1 less the second's, on the same clips."""
    return estimate([(1, first), (-1, second)])


def intervals(counts: np.ndarray) -> np.ndarray:
    """Return the 95% limits of one run's scores, (METRICS, 2)."""
    scores = [estimate([(1, counts)], metric) for metric in METRICS]
    return np.clip([[each.value - each.margin(), each.value + each.margin()] for each in scores], 0, 1)


def is_above_chance(counts: np.ndarray) -> bool:
    """Return whether the whole interval of the UF1 lies above what guessing can reach."""
    score, classes = estimate([(1, counts)]), np.count_nonzero(counts.sum(axis=(0, 1, 3)))
    return bool(score.value - score.margin() > 1 / classes)


def seed_spread(counts: np.ndarray) -> np.ndarray | None:
    """Return each metric's standard deviation over seeds, if there are several."""
    return score_counts(counts.sum(axis=0)).std(axis=0, ddof=1) if counts.shape[1] > 1 else None


def majority_class(rows: pd.DataFrame) -> pd.Series:
    """Return for each of a run's rows the commonest class among the clips that were not held out with it."""
    held_out = rows["held_out"].iloc[0] if "held_out" in rows else ""
    columns = {"dataset": ["dataset"], "group": ["fold"]}.get(held_out, ["dataset", "subject"])
    one_hot = pd.get_dummies(rows["label"], dtype=int)
    others = one_hot.sum() - one_hot.groupby([rows[column] for column in columns]).transform("sum")
    return others.idxmax(axis=1)


def majority_results(rows: pd.DataFrame) -> pd.DataFrame:
    """Predict a run's first seed by the majority class. A part of a run brings the whole run's along."""
    rows = rows[rows["seed"] == rows["seed"].min()]
    is_known = "majority" in rows and rows["majority"].notna().all()
    return rows.assign(predicted=rows["majority"] if is_known else majority_class(rows))


def chance_scores(labels: pd.Series) -> np.ndarray:
    """Return the METRICS of naming each class as often as it occurs. No guessing has a higher UF1."""
    sizes = labels.value_counts().to_numpy()
    return score_counts(np.outer(sizes, sizes))
