"""Scores from predictions pooled over all folds. A mean over folds would inflate or deflate F1."""

import numpy as np
import pandas as pd

METRICS = {"accuracy": "Accuracy", "uar": "UAR", "uf1": "UF1"}


def confusion(results: pd.DataFrame) -> pd.DataFrame:
    """Counts with true classes as rows and predicted classes as columns."""
    classes = sorted({*results["label"], *results["predicted"]})
    counts = results.groupby(["label", "predicted"]).size().unstack(fill_value=0)
    return counts.reindex(index=classes, columns=classes, fill_value=0)


def _pooled(results: pd.DataFrame) -> dict[str, float]:
    counts = confusion(results).to_numpy()
    hits, actual, predicted = counts.diagonal(), counts.sum(axis=1), counts.sum(axis=0)
    return {
        "accuracy": hits.sum() / actual.sum(),
        "uar": np.mean(hits[actual > 0] / actual[actual > 0]),
        "uf1": np.mean(2 * hits / (actual + predicted)),
    }


def scores(results: pd.DataFrame) -> dict[str, float]:
    """Accuracy, UAR and UF1 as fractions: pooled within each seed, then averaged over seeds."""
    per_seed = [_pooled(rows) for _, rows in results.groupby("seed")]
    return {metric: float(np.mean([seed[metric] for seed in per_seed])) for metric in METRICS}
