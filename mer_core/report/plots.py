"""The confusion matrix, which several notebooks draw."""

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from mer_core.grouping import split_runs
from mer_core.metrics import confusion
from mer_core.report.display import STYLE, Figures, wrap
from mer_core.report.tables import numbered


def plot_confusion(results: pd.DataFrame, number: str = "") -> Figures:
    """Draw a confusion matrix for each variant on each dataset.

    A cell gives its share of the true class, and its number of predictions over all seeds.

    Parameters
    ----------
    results : DataFrame
    number : str
        What the titles start with, such as "Figure 8".

    Returns
    -------
    Figures
    """
    return Figures(
        _matrix(confusion(rows), numbered(number, f"{data}: {name}"))
        for data, variants in split_runs(results).items()
        for name, rows in variants.items()
    )


@mpl.rc_context(STYLE)
def _matrix(counts: pd.DataFrame, title: str) -> Figure:
    shares = 100 * counts.div(counts.sum(axis=1).clip(lower=1), axis=0).to_numpy()
    figure = Figure((4.8, 4.4))
    figure.suptitle(wrap(title))
    axes = figure.add_subplot(xlabel="predicted class", ylabel="true class", frame_on=False)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=100)
    for (row, column), share in np.ndenumerate(shares):
        text = f"{share:.0f}%\n({counts.iloc[row, column]})"
        axes.text(column, row, text, ha="center", va="center", color="white" if share > 55 else "black")
    axes.set_xticks(range(len(counts)), counts.columns, rotation=0 if len(counts) < 4 else 35)
    axes.set_yticks(range(len(counts)), counts.index)
    return figure
