"""Charts of results, a panel per dataset."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from math import ceil
from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns

from mer_core.evaluation.metrics import confusion
from mer_core.reporting.figures import Plot, drawing, wrap
from mer_core.reporting.tables import percent_scores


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
            for (metric, values), marker in zip(percent_scores(rows).items(), "os^", strict=True):
                axes.plot(values.index, values, marker=marker, label=metric)
            axes.axhline(100 / rows["label"].nunique(), color="grey", linestyle=":", label="chance (UAR)")
            axes.set(xlabel=label, ylabel="measured score, %", ylim=(0, 102), xmargin=0.15)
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
