"""What common shortcuts would have claimed. The leaked figures are made here, and stored nowhere."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from mer_core.data.catalogue import CATALOGUE
from mer_core.data.dataset import Dataset
from mer_core.evaluation.metrics import METRICS, score_counts
from mer_core.evaluation.results import epoch_tallies
from mer_core.evaluation.statistics import intervals
from mer_core.methods.base import Method
from mer_core.reporting.tables import Tables
from mer_core.study import Study

_GUESSING_TRIALS = 50


def shuffled(dataset: Dataset, seed: int) -> Dataset:
    labels = np.random.default_rng(seed).permutation([clip.label for clip in dataset]).tolist()
    return replace(
        dataset, clips=tuple(replace(clip, label=label) for clip, label in zip(dataset, labels, strict=True))
    )


def best_epochs(counts: np.ndarray) -> np.ndarray:
    """(folds, epochs, true, predicted) to the pooled counts of each fold's most accurate epoch."""
    return counts[np.arange(len(counts)), counts.trace(axis1=2, axis2=3).argmax(axis=1)].sum(axis=0)


def best_guesses(class_sizes: np.ndarray, guesses: int) -> np.ndarray:
    """The mean scores of keeping each fold's best of so many uniform guesses. Sizes are (folds, classes)."""
    rng, (folds, classes) = np.random.default_rng(0), class_sizes.shape
    draws = np.broadcast_to(class_sizes[:, None].astype(int), (folds, guesses, classes))
    return np.mean(
        [
            score_counts(best_epochs(rng.multinomial(draws, [1 / classes] * classes)))
            for _ in range(_GUESSING_TRIALS)
        ],
        axis=0,
    )


def audit_table(study: Study, method: Method, shuffles: int = 3, guesses: int = 800) -> Tables:
    frames, notes = {}, {}
    for dataset in study.usable_by(method):
        honest = [
            replace(fold, every_epoch=True) for fold in study.plan(method, dataset) if fold.fit.seed == 0
        ]
        controls = [
            [fold for fold in study.plan(method, shuffled(dataset, seed)) if fold.fit.seed == 0]
            for seed in range(shuffles)
        ]
        study.train([*honest, *(fold for folds in controls for fold in folds)])
        counts, *control_counts = (
            np.array([epoch_tallies(fold, list(dataset.classes)) for fold in folds])
            for folds in [honest, *controls]
        )
        last, epochs = counts[:, -1], counts.shape[1]
        rows = {
            "Honest: the last epoch, pooled": score_counts(last.sum(axis=0)),
            "The same predictions, averaged over folds": score_counts(last).mean(axis=0),
            f"Leaked: each fold's best of {epochs} epochs": score_counts(best_epochs(counts)),
            f"Leaked: each fold's best of {epochs} random guesses": best_guesses(last.sum(axis=2), epochs),
            f"Leaked: each fold's best of {guesses} random guesses": best_guesses(last.sum(axis=2), guesses),
            f"Control: labels shuffled, mean of {shuffles}": np.mean(
                [score_counts(each.sum(axis=(0, 1))) for each in control_counts], axis=0
            ),
        }
        caption = f"{dataset.title}: {method.name}, percent. Only the first row is a result."
        frames[caption] = 100 * pd.DataFrame.from_dict(rows, orient="index", columns=list(METRICS.values()))
        low, high = 100 * intervals(last[:, None])[-1]
        notes[caption] = f"The honest UF1's 95% interval over subjects is {low:.0f} to {high:.0f}."
    return Tables(frames, notes=notes)


def whole_clips(accuracy: float, clips: int) -> int | None:
    """The number of right answers that prints as this percentage, rounded or cut to two decimals."""
    right = round(accuracy * clips / 100)
    return right if -0.005 - 1e-9 <= 100 * right / clips - accuracy < 0.01 else None


def whole_clip_table(
    tables: Mapping[str, Mapping[str, Mapping[str, Sequence[float | None]]]],
    sizes: Mapping[str, Sequence[int]],
) -> Tables:
    """For each reported accuracy, the counts of clips that give it, out of each usual size of its dataset."""
    rows: dict[tuple[str, str], dict[str, str]] = {}
    for table, reported in tables.items():
        for dataset, figures in reported.items():
            for name, (accuracy, *_) in figures.items():
                if accuracy is not None:
                    fits = [
                        f"{right} of {clips}"
                        for clips in sizes[dataset]
                        if (right := whole_clips(accuracy, clips))
                    ]
                    rows.setdefault((table, name), {})[CATALOGUE[dataset].title] = (
                        f"{accuracy:.2f}: {' or '.join(fits) or 'no exact count'}"
                    )
    return Tables({"Reported accuracies as numbers of clips": pd.DataFrame.from_dict(rows, orient="index")})
