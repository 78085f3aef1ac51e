"""Accuracy, UAR and UF1, from predictions that are pooled over all folds.

A mean over folds would be wrong: a subject often lacks a class, and has anything from 1 to 40 clips.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from mer_core.errors import UserError

METRICS = {"accuracy": "Accuracy", "uar": "UAR", "uf1": "UF1"}


def classes_of(results: pd.DataFrame) -> list[str]:
    return sorted({*results["label"].unique(), *results["predicted"].unique()})


def people_in(results: pd.DataFrame) -> pd.MultiIndex:
    return results.groupby(["dataset", "subject"]).size().index


def tally(
    results: pd.DataFrame, classes: Sequence[str] = (), people: pd.MultiIndex | None = None
) -> np.ndarray:
    """Count one run's predictions as (subjects, seeds, true class, predicted class), each in sorted order."""
    names, people = pd.Index(classes or classes_of(results)), people_in(results) if people is None else people
    subjects = people.get_indexer(pd.MultiIndex.from_frame(results[["dataset", "subject"]]))
    seeds = results.groupby("seed").ngroup()
    true, predicted = names.get_indexer(results["label"]), names.get_indexer(results["predicted"])
    counts = np.zeros((len(people), seeds.max() + 1, len(names), len(names)))
    np.add.at(counts, (subjects, seeds, true, predicted), 1)
    return counts


def score_counts(counts: np.ndarray) -> np.ndarray:
    """Turn (..., true, predicted) counts into (..., METRICS). A class without clips does not count."""
    hits, actual, predicted = counts.diagonal(0, -2, -1), counts.sum(-1), counts.sum(-2)

    def mean_ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
        return (top / np.where(bottom > 0, bottom, 1)).sum(-1) / np.maximum(1, (actual > 0).sum(-1))

    accuracy = hits.sum(-1) / np.maximum(1, actual.sum(-1))
    uar = mean_ratio(hits, actual)  # the mean of the classes' recalls
    uf1 = mean_ratio(2 * hits, actual + predicted)  # the mean of their F1 scores
    return np.stack([accuracy, uar, uf1], axis=-1)


def mean_scores(counts: np.ndarray) -> np.ndarray:
    """Pool a tally over its subjects, score each seed, and average the seeds."""
    return score_counts(counts.sum(axis=0)).mean(axis=0)


def pooled_scores(predictions: pd.DataFrame) -> dict[str, float]:
    """Return accuracy, UAR and UF1 of one run's `predictions`, as `leave_one_subject_out` gives them."""
    if missing := [
        name for name in ("dataset", "subject", "seed", "label", "predicted") if name not in predictions
    ]:
        raise UserError(f"the predictions lack the columns {', '.join(missing)}")
    if "clip" in predictions and predictions.duplicated(["dataset", "subject", "clip", "seed"]).any():
        raise UserError("these predictions hold a clip twice, and so several runs: use `scores`")
    return dict(zip(METRICS, mean_scores(tally(predictions)).tolist(), strict=True))


def confusion(rows: pd.DataFrame) -> pd.DataFrame:
    """Count one run's predictions over all seeds, with true classes as rows and predicted ones as columns."""
    classes = classes_of(rows)
    return pd.DataFrame(tally(rows).sum(axis=(0, 1)).astype(int), classes, classes)
