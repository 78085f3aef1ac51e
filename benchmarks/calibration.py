"""Check the intervals and the test by simulation, with an SVM that is refitted in every fold.

    python benchmarks/calibration.py SIMULATIONS PATH...

The datasets give only their real subjects and labels. Methods see independent sets of simulated features.
Two of them are equally good, so every rejection between those is false. A third is about 15 points worse.
Without signal the labels are shuffled. An interval covers if it holds the mean score of all simulations.
"""

import sys

import numpy as np
import pandas as pd
from sklearn import config_context
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC

from mer_core import open_dataset
from mer_core.loso import even_groups
from mer_core.metrics import METRICS, mean_scores
from mer_core.statistics import LEVEL, gap, intervals

FEATURES = 10
STRONG, WEAK = 2.0, 1.31  # distances of the class means, which give UF1s about 15 points apart
ROWS = 8  # of the table that is corrected for
FIRST_SEED = 10_000


def counts_of(
    subjects: np.ndarray, folds: np.ndarray, labels: np.ndarray, signal: np.ndarray, seed: list[int]
) -> np.ndarray:
    """Return one method's tally. Each subject has a look of their own, and their own strength of `signal`."""
    rng, classes = np.random.default_rng(seed), labels.max() + 1
    looks = rng.normal(0, 0.4, (subjects.max() + 1, FEATURES))
    features = rng.normal(size=(len(labels), FEATURES)) + looks[subjects]
    features[np.arange(len(labels)), labels] += signal[subjects]
    kernel, counts = rbf_kernel(features), np.zeros((len(looks), 1, classes, classes))
    for fold in range(folds.max() + 1):
        held_out, training = folds == fold, np.flatnonzero(folds != fold)
        weights = len(training) / classes / np.bincount(labels[training]).clip(min=1)
        columns = kernel[:, training]
        svm = SVC(kernel="precomputed").fit(columns[training], labels[training], weights[labels[training]])
        np.add.at(counts[:, 0], (subjects[held_out], labels[held_out], svm.predict(columns[held_out])), 1)
    return counts


def simulate(clips: pd.DataFrame, signals: list[float], simulations: int, folds: int = 0) -> np.ndarray:
    """Return tallies, (simulations, methods, subjects, 1, true, predicted). With no `folds`, by LOSO."""
    subjects, labels = (clips.groupby(by).ngroup().to_numpy() for by in (["dataset", "subject"], "label"))
    fold_of = np.array(even_groups(np.bincount(subjects), folds))[subjects] if folds else subjects
    runs = []
    with config_context(assume_finite=True, skip_parameter_validation=True):
        for number in range(FIRST_SEED, FIRST_SEED + simulations):
            rng = np.random.default_rng(number)
            own = labels if any(signals) else rng.permutation(labels)
            ease = rng.lognormal(0, 0.25, subjects.max() + 1)
            runs.append(
                [
                    counts_of(subjects, fold_of, own, signal * ease, [number, method])
                    for method, signal in enumerate(signals, 1)
                ]
            )
    return np.array(runs)


def summary(runs: np.ndarray) -> dict[str, float]:
    """Return percentages. A third method, if there is one, is truly worse than the first."""
    means = np.array([[mean_scores(counts) for counts in run] for run in runs]).mean(axis=0)
    truth = means[:2].mean(axis=0)
    low, high = np.array([intervals(run[0]) for run in runs]).T.swapaxes(1, 2)
    covered = ((low <= truth) & (truth <= high)).mean(axis=0)
    figures = {"UF1": truth[-1], **dict(zip([f"covers {name}" for name in METRICS], covered, strict=True))}
    figures["false rejections"] = np.mean([gap(run[0], run[1]).p() < LEVEL for run in runs])
    if runs.shape[1] > 2:
        gaps = [gap(run[0], run[2]) for run in runs]
        figures["true gap"] = truth[-1] - means[2, -1]
        figures["power"] = np.mean([each.p() < LEVEL for each in gaps])
        figures["power, corrected"] = np.mean([each.p(ROWS - 1) < LEVEL for each in gaps])
    return {name: round(100 * float(value), 1) for name, value in figures.items()}


def main(simulations: str, *paths: str) -> None:
    for dataset in map(open_dataset, paths):
        clips = pd.DataFrame([(c.dataset, c.subject, c.label) for c in dataset])
        clips.columns = ["dataset", "subject", "label"]
        for name, own in dict([*clips.groupby("dataset"), (dataset.title, clips)]).items():
            if len(own) == len(clips) and name != dataset.title:
                continue
            for folds in (0, 5) if len(own) < 1000 else (5,):
                for signals in ([0, 0], [STRONG, STRONG, WEAK]):
                    found = summary(simulate(own, signals, int(simulations), folds))
                    print(name, f"{folds} folds" if folds else "LOSO", signals, found, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
