"""Reading finished fits back from the store."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from mer_core.errors import UserError
from mer_core.evaluation import store
from mer_core.evaluation.folds import Fit, Fold
from mer_core.methods.base import Predictor, Weights

ORACLE = " (oracle)"  # follows the name of a variant that reads annotated action units


def _record(fold: Fold) -> dict:
    if not (record := store.load_record("folds", fold.key)):
        raise UserError("a finished fold has vanished from the store: run again")
    return record


def epoch_tallies(fold: Fold, classes: Sequence[str]) -> np.ndarray:
    """(epochs, true, predicted) counts: after every epoch if the fold asks for that, else after the last."""
    record, one_hot = _record(fold), np.eye(len(classes))
    winners = np.argmax(record["by_epoch"] if fold.every_epoch else [record["probabilities"]], axis=2)
    predicted = np.array([classes.index(name) for name in fold.fit.classes])[winners]
    return one_hot[[classes.index(sample.clip.label) for sample in fold.held_out]].T @ one_hot[predicted]


def predictions(folds: Sequence[Fold]) -> pd.DataFrame:
    """The long results of finished folds: a row per clip and seed."""
    classes = sorted({sample.clip.label for fold in folds for sample in fold.held_out})
    rows = []
    for fold in folds:
        record = _record(fold)
        counted = record["probabilities"] if fold.epoch is None else record["by_epoch"][fold.epoch]
        for sample, probabilities in zip(fold.held_out, counted, strict=True):
            clip, by_class = sample.clip, dict(zip(fold.fit.classes, probabilities, strict=True))
            predicted = max(by_class, key=by_class.__getitem__)
            names = [clip.origin, clip.subject, clip.name, fold.fit.seed, clip.label, predicted]
            rows.append(names + [by_class.get(name, 0.0) for name in classes])
    columns = ["dataset", "subject", "clip", "seed", "label", "predicted", *(f"p_{name}" for name in classes)]
    return pd.DataFrame(rows, columns=columns).sort_values(
        ["seed", "dataset", "subject", "clip"], ignore_index=True
    )


def trained_with(folds: Sequence[Fold]) -> list[str]:
    """The hardware and libraries of finished folds, which may have been trained long ago or far away."""
    return sorted(
        {
            f"{record.get('hardware', record['device'])} with torch {record['versions']['torch']}"
            for record in map(_record, folds)
        }
    )


def kept_weights(fit: Fit) -> Weights:
    if not (weights := store.load_weights(fit.key)):
        raise UserError("a finished fit's weights were damaged or removed: run again to remake them")
    return weights


def kept_predictor(fold: Fold) -> Predictor:
    """The model of a finished fold that kept its weights."""
    return fold.fit.stage.restore(kept_weights(fold.fit), len(fold.fit.classes))
