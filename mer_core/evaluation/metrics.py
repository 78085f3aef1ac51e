"""Scores from predictions pooled over all folds. A mean over folds would inflate or deflate F1."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

METRICS = {"accuracy": "Accuracy", "uar": "UAR", "uf1": "UF1"}


def classes_of(*results: pd.DataFrame) -> list[str]:
    return sorted(
        {name for rows in results for column in ("label", "predicted") for name in rows[column].unique()}
    )


def tally(results: pd.DataFrame, classes: Sequence[str] = ()) -> np.ndarray:
    """Counts of predictions as (subjects, seeds, true class, predicted class), each in sorted order."""
    names = pd.Index(classes or classes_of(results))
    subjects = results.groupby(
        [column for column in ("dataset", "subject") if column in results] or "seed"
    ).ngroup()
    seeds = results.groupby("seed").ngroup()
    counts = np.zeros((subjects.max() + 1, seeds.max() + 1, len(names), len(names)))
    np.add.at(
        counts,
        (subjects, seeds, names.get_indexer(results["label"]), names.get_indexer(results["predicted"])),
        1,
    )
    return counts


def confusion(results: pd.DataFrame) -> pd.DataFrame:
    """Counts with true classes as rows and predicted classes as columns."""
    classes = classes_of(results)
    return pd.DataFrame(tally(results).sum(axis=(0, 1)).astype(int), classes, classes)


def score_counts(counts: np.ndarray) -> np.ndarray:
    """(..., true, predicted) counts to (..., METRICS). As in scikit-learn, absent classes do not count."""
    hits, actual, predicted = counts.diagonal(0, -2, -1), counts.sum(-1), counts.sum(-2)

    def mean_ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
        return (top / np.where(bottom > 0, bottom, 1)).sum(-1) / (bottom > 0).sum(-1)

    return np.stack(
        [hits.sum(-1) / actual.sum(-1), mean_ratio(hits, actual), mean_ratio(2 * hits, actual + predicted)],
        axis=-1,
    )


def scores(results: pd.DataFrame) -> dict[str, float]:
    """Accuracy, UAR and UF1 as fractions: pooled within each seed, then averaged over seeds."""
    return dict(zip(METRICS, score_counts(tally(results).sum(axis=0)).mean(axis=0).tolist(), strict=True))
