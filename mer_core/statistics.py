"""How far a score can be trusted. Subjects are the units, and they are few and very unequal in size.

Arrays of counts are (subjects, seeds, true, predicted), as `metrics.tally` gives them.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit, logit, stdtrit

from mer_core.metrics import METRICS, mean_scores, score_counts

LEVEL = 0.05
# Subjects' results are not independent: each subject trains the models that predict all the others. With a
# model refitted in every fold, scores vary more than the spread between subjects shows. This factor on that
# spread makes up for it; benchmarks/calibration.py checks it.
SHARED_TRAINING = 1.35
_SWAPS = 4096  # every way of swapping up to 12 subjects, and so many random ones for more


def _left_out(counts: np.ndarray) -> np.ndarray:
    """Return the scores with each subject left out in turn, (subjects, METRICS)."""
    return score_counts(counts.sum(axis=0) - counts).mean(axis=1)


def _margin(left_out: np.ndarray) -> np.ndarray:
    """Return half the width of the jackknife interval."""
    subjects = len(left_out)
    standard_error = SHARED_TRAINING * np.sqrt((subjects - 1) * left_out.var(axis=0))
    return stdtrit(subjects - 1, 1 - LEVEL / 2) * standard_error


def intervals(counts: np.ndarray) -> np.ndarray:
    """Return 95% limits, (METRICS, 2), by the jackknife over subjects on the logit scale."""
    if len(counts) < 2:
        return np.tile([0.0, 1.0], (len(METRICS), 1))
    found, clips = mean_scores(counts), counts[:, 0].sum()
    score, left_out = (np.clip(each, 0.5 / clips, 1 - 0.5 / clips) for each in (found, _left_out(counts)))
    # A few subjects can score alike by luck, which would promise more than even the clips allow.
    margin = np.maximum(_margin(logit(left_out)), 1.96 / np.sqrt(clips * score * (1 - score)))
    low, high = expit(logit(score) - margin), expit(logit(score) + margin)
    return np.stack([np.minimum(low, found), np.maximum(high, found)], axis=1)


def is_above_chance(counts: np.ndarray) -> bool:
    """Return whether the UAR exceeds what guessing gives by more than its margin.

    The margin is taken on the plain scale. On the logit scale it is very wide for few subjects' high score.
    """
    if len(counts) < 2:
        return False
    uar, chance = list(METRICS).index("uar"), 1 / np.count_nonzero(counts.sum(axis=(0, 1, 3)))
    by_clips = 1.96 * np.sqrt(chance * (1 - chance) / counts[:, 0].sum())
    return bool(mean_scores(counts)[uar] - chance > max(_margin(_left_out(counts))[uar], by_clips))


def seed_spread(counts: np.ndarray) -> np.ndarray | None:
    """Return each metric's standard deviation over seeds, if there are several."""
    return score_counts(counts.sum(axis=0)).std(axis=0, ddof=1) if counts.shape[1] > 1 else None


@dataclass(frozen=True)
class Difference:
    uf1: float  # the first method's minus the second's
    margin: float  # of its 95% interval
    p: float


def paired_test(a: np.ndarray, b: np.ndarray) -> Difference:
    """Compare two methods on the same clips. If they are alike, a swap for one subject is harmless."""
    subjects = len(a)
    if 2**subjects <= _SWAPS:
        swaps = np.arange(2**subjects)[:, None] >> np.arange(subjects) & 1
    else:
        swaps = np.random.default_rng(0).integers(2, size=(_SWAPS, subjects))
        swaps[0] = 0
    first, second = a.mean(axis=1), b.mean(axis=1)  # over seeds, of which the two may have any numbers
    moved = np.tensordot(swaps, second - first, axes=1)
    gaps = (score_counts(first.sum(axis=0) + moved) - score_counts(second.sum(axis=0) - moved))[:, -1]
    p = np.mean(SHARED_TRAINING * abs(gaps) >= abs(gaps[0]) - 1e-12)
    margin = _margin(_left_out(a) - _left_out(b))[-1] if subjects > 1 else 1
    return Difference(float((mean_scores(a) - mean_scores(b))[-1]), float(margin), float(p))


def holm(p_values: Sequence[float]) -> np.ndarray:
    """Correct p-values for their number."""
    order = np.argsort(p_values)
    corrected = np.maximum.accumulate(np.array(p_values)[order] * np.arange(len(order), 0, -1))
    return np.minimum(1, corrected[np.argsort(order)])


def majority_results(rows: pd.DataFrame) -> pd.DataFrame:
    """Predict each clip of a run's first seed as the commonest class among those not held out with it."""
    rows = rows[rows["seed"] == rows["seed"].min()]
    by_dataset = "held_out" in rows and (rows["held_out"] == "dataset").all()
    folds = [rows[column] for column in (["dataset"] if by_dataset else ["dataset", "subject"])]
    one_hot = pd.get_dummies(rows["label"], dtype=int)
    others = one_hot.sum() - one_hot.groupby(folds).transform("sum")
    return rows.assign(predicted=others.idxmax(axis=1))


def chance_scores(labels: pd.Series) -> np.ndarray:
    """Return the METRICS of naming each class equally often, whatever the clip."""
    sizes = labels.value_counts().to_numpy()
    return score_counts(np.outer(sizes, np.ones(len(sizes))))
