"""Check the intervals and the paired test by simulation, with an SVM that is refitted in every fold.

    python benchmarks/calibration.py FLOW.npz [SIMULATIONS]

The file gives only the real subjects and their labels. Two methods see two independent sets of simulated
features, so they are equally good, and every rejection is false. Without signal the labels are shuffled.
An interval covers if it holds the mean score of all simulations.
"""

import sys

import numpy as np
import pandas as pd
from sklearn import config_context
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC

from mer_core.metrics import METRICS, mean_scores
from mer_core.statistics import LEVEL, intervals, paired_test

FEATURES = 10
STRONG, WEAK = 2.0, 1.31  # distances of the class means, which give UF1s about 15 points apart


def loso_counts(subjects: np.ndarray, labels: np.ndarray, signal: np.ndarray, seed: list[int]) -> np.ndarray:
    """Return one method's tally. Each subject has a look of their own, and their own strength of `signal`."""
    rng = np.random.default_rng(seed)
    looks = rng.normal(0, 0.4, (subjects.max() + 1, FEATURES))
    features = rng.normal(size=(len(labels), FEATURES)) + looks[subjects]
    features[np.arange(len(labels)), labels] += signal[subjects]
    kernel, counts = rbf_kernel(features), np.zeros((len(looks), 1, 3, 3))
    for subject in range(len(looks)):
        held_out, training = subjects == subject, np.flatnonzero(subjects != subject)
        weights = len(training) / 3 / np.bincount(labels[training]).clip(min=1)
        columns = kernel[:, training]
        svm = SVC(kernel="precomputed").fit(columns[training], labels[training], weights[labels[training]])
        np.add.at(counts[subject, 0], (labels[held_out], svm.predict(columns[held_out])), 1)
    return counts


def simulate(clips: pd.DataFrame, signals: list[float], simulations: int) -> np.ndarray:
    """Return tallies, (simulations, methods, subjects, 1, 3, 3), of a method for each strength of signal."""
    subjects, labels = (clips.groupby(by).ngroup().to_numpy() for by in (["dataset", "subject"], "label"))
    runs = []
    with config_context(assume_finite=True, skip_parameter_validation=True):
        for number in range(simulations):
            rng = np.random.default_rng(number)
            own = labels if any(signals) else rng.permutation(labels)
            ease = rng.lognormal(0, 0.25, subjects.max() + 1)
            seeds = [[number, method + 1] for method in range(len(signals))]
            runs.append(
                [loso_counts(subjects, own, a * ease, b) for a, b in zip(signals, seeds, strict=True)]
            )
    return np.array(runs)


def summary(runs: np.ndarray) -> dict[str, float]:
    """Return percentages. A third method, if there is one, is truly worse than the first."""
    means = np.array([[mean_scores(counts) for counts in run] for run in runs]).mean(axis=0)
    truth = means[:2].mean(axis=0)
    low, high = np.array([intervals(run[0]) for run in runs]).T.swapaxes(1, 2)
    covered = ((low <= truth) & (truth <= high)).mean(axis=0)
    figures = {"UF1": truth[-1], **dict(zip([f"covers {name}" for name in METRICS], covered, strict=True))}
    figures["false rejections"] = np.mean([paired_test(run[0], run[1]).p < LEVEL for run in runs])
    if runs.shape[1] > 2:
        figures["true gap"] = truth[-1] - means[2, -1]
        figures["gap found"] = np.mean([paired_test(run[0], run[2]).p < LEVEL for run in runs])
    return {name: round(100 * float(value), 1) for name, value in figures.items()}


def main(flow_file: str, simulations: str = "1000") -> None:
    arrays = np.load(flow_file)
    clips = pd.DataFrame({name: arrays[name] for name in ("dataset", "subject", "label")})
    for name, own in [*clips.groupby("dataset"), ("composite", clips)]:
        for signals in ([0, 0], [STRONG, STRONG, WEAK] if own is clips else [STRONG, STRONG]):
            found = summary(simulate(own, signals, int(simulations)))
            print(name, "with signal" if any(signals) else "without signal", found, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
