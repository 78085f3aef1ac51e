"""How far a score can be trusted. Subjects are the independent units; they are few and very unequal.

Arrays of counts are (subjects, seeds, true, predicted), as `metrics.tally` gives them.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit, logit, stdtrit

from mer_core.evaluation.metrics import METRICS, score_counts

LEVEL = 0.05
_SWAPS = 4096  # every way of swapping up to 12 subjects, and so many random ones for more
_UF1 = list(METRICS).index("uf1")


def _score(counts: np.ndarray) -> np.ndarray:
    """(..., seeds, true, predicted) to (..., METRICS)."""
    return score_counts(counts).mean(axis=-2)


def _margin(left_out: np.ndarray) -> np.ndarray:
    """Half the jackknife interval, from a statistic with each subject left out in turn."""
    subjects = len(left_out)
    return stdtrit(subjects - 1, 1 - LEVEL / 2) * np.sqrt((subjects - 1) * left_out.var(axis=0))


def intervals(counts: np.ndarray) -> np.ndarray:
    """(METRICS, 2): 95% limits by the jackknife over subjects, on the logit scale."""
    if len(counts) < 2:
        return np.tile([0.0, 1.0], (len(METRICS), 1))
    total, clips = counts.sum(axis=0), counts[:, 0].sum()
    score, left_out = (
        np.clip(_score(each), 0.5 / clips, 1 - 0.5 / clips) for each in (total, total - counts)
    )
    # A few subjects can score alike by luck, which would promise more than even the clips allow.
    margin = np.maximum(_margin(logit(left_out)), 1.96 / np.sqrt(clips * score * (1 - score)))
    low, high = expit(logit(score) - margin), expit(logit(score) + margin)
    return np.stack([np.minimum(low, _score(total)), np.maximum(high, _score(total))], axis=1)


def seed_spread(counts: np.ndarray) -> np.ndarray | None:
    """(METRICS,): the standard deviation over seeds, if there are several."""
    return score_counts(counts.sum(axis=0)).std(axis=0, ddof=1) if counts.shape[1] > 1 else None


@dataclass(frozen=True)
class Difference:
    uf1: float  # the first method's minus the second's
    margin: float  # of its 95% interval
    p: float


def paired_test(a: np.ndarray, b: np.ndarray) -> Difference:
    """Two methods on the same clips. If they are alike, swapping them for a subject changes nothing."""
    seeds, subjects = math.lcm(a.shape[1], b.shape[1]), len(a)
    a, b = (np.tile(counts, (1, seeds // counts.shape[1], 1, 1)) for counts in (a, b))
    if 2**subjects <= _SWAPS:
        swaps = np.arange(2**subjects)[:, None] >> np.arange(subjects) & 1
    else:
        swaps = np.random.default_rng(0).integers(2, size=(_SWAPS, subjects))
        swaps[0] = 0
    moved = np.tensordot(swaps, b - a, axes=1)
    gaps = (_score(a.sum(axis=0) + moved) - _score(b.sum(axis=0) - moved))[:, _UF1]
    margin = _margin(_score(a.sum(axis=0) - a) - _score(b.sum(axis=0) - b))[_UF1] if subjects > 1 else 1
    return Difference(float(gaps[0]), float(margin), float(np.mean(abs(gaps) >= abs(gaps[0]) - 1e-12)))


def holm(p_values: Sequence[float]) -> np.ndarray:
    """p-values corrected for their number."""
    order = np.argsort(p_values)
    corrected = np.maximum.accumulate(np.array(p_values)[order] * np.arange(len(order), 0, -1))
    return np.minimum(1, corrected[np.argsort(order)])


def majority_results(results: pd.DataFrame) -> pd.DataFrame:
    """The first seed's clips, each predicted as the commonest class among the other subjects."""
    rows = results[results["seed"] == results["seed"].min()].drop_duplicates(["dataset", "subject", "clip"])
    own = (
        pd.get_dummies(rows["label"], dtype=int)
        .groupby([rows["dataset"].to_numpy(), rows["subject"].to_numpy()])
        .transform("sum")
    )
    return rows.assign(predicted=(rows["label"].value_counts().sort_index() - own).idxmax(axis=1).to_numpy())


def chance_scores(labels: pd.Series) -> np.ndarray:
    """(METRICS,) of naming each class equally often, whatever the clip."""
    sizes = labels.value_counts().to_numpy()
    return score_counts(np.outer(sizes, np.ones(len(sizes))))
