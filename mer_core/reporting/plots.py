"""Charts of results, a panel per dataset."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from math import ceil
from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns

from mer_core.evaluation.metrics import METRICS, confusion, score_counts
from mer_core.evaluation.statistics import intervals
from mer_core.reporting.figures import Plot, drawing, wrap
from mer_core.reporting.score_tables import tallies


@contextmanager
def _panels(
    description: str, parts: Mapping[str, Any], height: float
) -> Iterator[tuple[Plot, list[tuple[Any, Any]]]]:
    """Titled axes for each part, two abreast."""
    columns, rows = min(2, len(parts)), ceil(len(parts) / 2)
    with drawing(f"{description}, for {' and '.join(parts)}", 4.8 * columns, height * rows) as plot:
        axes = [
            plot.figure.add_subplot(rows, columns, at, title=wrap(title)) for at, title in enumerate(parts, 1)
        ]
        yield plot, list(zip(axes, parts.values(), strict=True))


def _by_dataset(results: pd.DataFrame) -> dict[str, pd.DataFrame]:
    return {str(title): rows for title, rows in results.groupby("run_on", sort=False)}


def plot_sweep(results: pd.DataFrame, label: str) -> Plot:
    """Each score across the variants, in their order."""
    with _panels(f"Accuracy, UAR and UF1 by {label}", _by_dataset(results), 3.6) as (plot, panels):
        for axes, rows in panels:
            counts = tallies(rows)
            means = 100 * np.array([score_counts(each.sum(axis=0)).mean(axis=0) for each in counts.values()])
            limits = 100 * np.array([intervals(each) for each in counts.values()])  # (variants, metrics, 2)
            for at, (metric, marker) in enumerate(zip(METRICS.values(), "os^", strict=True)):
                reach = abs(limits[:, at].T - means[:, at])
                axes.errorbar(
                    np.arange(len(counts)) + 0.08 * (at - 1),
                    means[:, at],
                    reach,
                    marker=marker,
                    label=metric,
                    elinewidth=0.8,
                )
            axes.set_xticks(range(len(counts)), [wrap(name, 12) for name in counts])
            axes.axhline(100 / rows["label"].nunique(), color="grey", linestyle=":", label="chance (UAR)")
            axes.set(xlabel=label, ylabel="measured score, %, with 95% interval", ylim=(0, 102), xmargin=0.15)
            axes.legend(loc="lower center", ncols=2)
    return plot


def plot_confusion(results: pd.DataFrame) -> Plot:
    """Each row in percent of its true class, with the number of predictions."""
    with _panels("Confusion matrices", _by_dataset(results), 4.2) as (plot, panels):
        for axes, rows in panels:
            counts = confusion(rows)
            shares = 100 * counts.div(counts.sum(axis=1).clip(lower=1), axis=0)
            texts = shares.map("{:.0f}%".format) + counts.map("\n({})".format)
            sns.heatmap(
                shares, annot=texts, fmt="", cmap="Blues", vmin=0, vmax=100, cbar=False, square=True, ax=axes
            )
            axes.set(xlabel="predicted class", ylabel="true class")
    return plot


def plot_subjects(results: pd.DataFrame) -> Plot:
    """Of one variant: each subject's accuracy against their number of clips."""
    with _panels("Accuracy by subject", _by_dataset(results), 3.6) as (plot, panels):
        for axes, rows in panels:
            right = rows["label"] == rows["predicted"]
            subjects = right.groupby([rows["dataset"], rows["subject"]]).agg(["mean", "size"])
            subjects = subjects.assign(clips=subjects["size"] // rows["seed"].nunique()).reset_index()
            for (clips, accuracy), alike in subjects.groupby(["clips", "mean"]):
                axes.plot(clips, 100 * accuracy, "o", color="C0")
                axes.annotate(
                    wrap(", ".join(alike["subject"]), 16),
                    (clips, 100 * accuracy),
                    (5, 0),
                    textcoords="offset points",
                    va="center",
                    size=7,
                )
            axes.axhline(100 * right.mean(), color="grey", linestyle=":")
            axes.set(
                xlabel="the subject's clips",
                ylabel="accuracy, %",
                ylim=(-4, 106),
                xlim=(0, 1.4 * subjects["clips"].max()),
            )
    return plot


def level_correlations(images: np.ndarray) -> np.ndarray:
    """(clips, levels, H, W) to Pearson's r between levels, averaged over the clips that move at all."""
    levels = images.reshape(*images.shape[:2], -1)
    matrices = [np.atleast_2d(np.corrcoef(clip)) for clip in levels if clip.std(axis=1).all()]
    return np.mean(matrices, axis=0) if matrices else np.full((images.shape[1],) * 2, np.nan)


def plot_correlations(inputs: Mapping[str, np.ndarray], alphas: Sequence[float]) -> Plot:
    names = [f"{alpha:g}" for alpha in alphas]
    with _panels("Correlation between magnification levels", inputs, 4.6) as (plot, panels):
        for axes, images in panels:
            matrix = pd.DataFrame(level_correlations(images), names, names)
            sns.heatmap(
                matrix,
                annot=True,
                fmt=".2f",
                annot_kws={"size": 8},
                cmap="Blues",
                vmin=0,
                vmax=1,
                cbar=False,
                square=True,
                ax=axes,
            )
            axes.set(xlabel="α", ylabel="α")
    return plot
