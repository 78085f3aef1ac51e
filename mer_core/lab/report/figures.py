"""Figures in one style: how a notebook shows them, confusion matrices, and galleries of faces."""

import gc
import io
import os
import textwrap
import warnings
from base64 import b64encode
from collections.abc import Sequence
from dataclasses import replace
from math import ceil
from pathlib import Path
from typing import Any

import cv2
import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from mer_core.lab.notebooks import RUNNING_NOTEBOOK
from mer_core.lab.report import attachments
from mer_core.lab.report.faces import Gallery, GalleryRow
from mer_core.lab.report.tables import Table, numbered
from mer_core.lab.results import split_runs
from mer_core.metrics import confusion

_DPI, _SHOWN_DPI = 160, 86  # drawn finer than it is shown, so that it is sharp on any screen
STYLE: Any = {
    "figure.figsize": (4.8, 3.6),  # two fit beside each other on a desktop, and one on a phone
    "figure.constrained_layout.use": True,
    "text.parse_math": False,  # a $ in a label is a dollar
    "pdf.fonttype": 42,  # TrueType, as publishers ask
    "font.size": 10.5,
    "axes.titlesize": 10.5,
    "figure.titlesize": 10.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": "cycler(color=['#0072b2', '#d55e00', '#009e73', '#cc79a7', '#e69f00', '#56b4e9'])",
    "legend.frameon": False,
}


class Figures(list[Figure]):
    """Several matplotlib figures, which a notebook shows one after the other."""

    def _ipython_display_(self) -> None:
        attachments.show(*self)


def wrap(text: str, width: int = 48) -> str:
    """Break a long title into lines.

    Parameters
    ----------
    width : int
        The letters in a line. The default suits a figure of the usual width.
    """
    return textwrap.fill(text, width)


def saved(figure: Figure, kind: str, **options: Any) -> bytes:
    with mpl.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # a user's label in another script
        figure.savefig(content := io.BytesIO(), format=kind, dpi=_DPI, **options)
    return content.getvalue()


def _figure_bundle(figure: Figure) -> tuple[dict, dict]:
    if attachments.mode == "plan":
        return {"text/plain": "a figure"}, {}
    titles = [figure.get_suptitle(), *(axes.get_title() for axes in figure.axes)]
    description = " ".join(str(figure.get_label() or next(filter(None, titles), "A figure")).split())
    bundle: dict[str, Any] = {
        "image/png": b64encode(saved(figure, "png")).decode(),
        "text/plain": description,
    }
    if attachments.files_wanted():
        figure.set_layout_engine("none")  # the layout is settled, and takes half of the time
        pdf = saved(figure, "pdf", metadata={"CreationDate": None})
        bundle |= attachments.attach_files({"pdf": b64encode(pdf).decode()})
    return bundle, {"image/png": {"width": round(figure.get_figwidth() * _SHOWN_DPI)}}


def set_up(shell: Any) -> None:
    """Give a notebook's figures our style."""
    mpl.rcParams.update(STYLE)
    # The inline backend would bring its own style, and draw each figure twice more.
    shell.run_line_magic("config", "InlineBackend.figure_formats = set()")
    shell.run_line_magic("config", "InlineBackend.rc = {}")
    shell.display_formatter.mimebundle_formatter.for_type(Figure, _figure_bundle)


def start_page(shell: Any, mode: str, synthetic: bool, notebook: str) -> None:
    """Prepare a kernel of `mer report` for its next notebook, in which every DataFrame gets its files."""

    def bundle(shown: Any) -> dict[str, Any]:
        frame = shown.to_frame() if isinstance(shown, pd.Series) else getattr(shown, "data", shown)
        frame = shown if isinstance(shown, pd.DataFrame) else frame
        table = Table(frame, "On synthetic data" if synthetic else "")
        return table._repr_mimebundle_()

    shell.reset(new_session=False)
    os.chdir(Path(notebook).parent)  # as JupyterLab does
    os.environ[RUNNING_NOTEBOOK] = notebook
    gc.freeze()  # what is left is libraries and data, which every later collection would search in vain
    attachments.mode = mode
    set_up(shell)
    formatter = shell.display_formatter.mimebundle_formatter
    for kind in (pd.DataFrame, pd.Series, "pandas.io.formats.style.Styler"):
        formatter.for_type(kind, bundle)


def plot_confusion(results: pd.DataFrame, number: str = "") -> Figures:
    """Draw a confusion matrix for each variant on each dataset.

    A cell gives its share of the true class, and its number of predictions over all seeds.

    Parameters
    ----------
    number : str
        What the titles start with, such as "Figure 8".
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


_WIDTH, _LABEL_WIDTH, _LINE = 4.8, 1.15, 0.22  # inches
_MOST_ABREAST = 5  # more would be too small on a phone
_PIXELS = 160


def plot_gallery(
    gallery: Gallery, columns: Sequence[str], colours: str = "gray", number: str = ""
) -> Figures:
    """Draw a figure for each dataset of a gallery, with a row of pictures for each class.

    Parameters
    ----------
    gallery
        From `Study.gallery`. Its images run from 0 to 1.
    columns : list of str
        A title for each image of a row.
    colours : str
        A matplotlib colour map, for images that are not RGB.
    number : str
        What the titles start with, such as "Figure 6".
    """
    return Figures(_grid(rows, columns, colours, numbered(number, title)) for title, rows in gallery.items())


@mpl.rc_context(STYLE)
def _grid(rows: Sequence[GalleryRow], columns: Sequence[str], colours: str, title: str) -> Figure:
    """Everything is placed in inches on one set of axes, which draws far faster than a grid of them."""
    lines = ceil(len(columns) / _MOST_ABREAST)
    abreast = ceil(len(columns) / lines)
    side = min(1.3, (_WIDTH - _LABEL_WIDTH) / abreast)
    title = wrap(title, 46)
    row_height = lines * (side + _LINE) + 0.08 if lines > 1 else side + 0.04
    top = _LINE * (title.count("\n") + 1.5) + (0 if lines > 1 else _LINE)
    height = top + len(rows) * row_height
    figure = Figure((_WIDTH, height), label=f"{title}: {', '.join(columns)}")
    figure.set_layout_engine("none")
    axes = figure.add_axes((0, 0, 1, 1))
    axes.set_axis_off()
    axes.text(_WIDTH / 2, 0.05, title, ha="center", va="top", weight="bold")
    for number, row in enumerate(rows):
        start = top + number * row_height
        label = "\n".join(wrap(text, 15) for text in (row.label, row.who, row.caption) if text)
        axes.text(_LABEL_WIDTH - 0.06, start + row_height / 2, label, ha="right", va="center", size=9)
        for at, name in enumerate(columns):
            left = _LABEL_WIDTH + at % abreast * side
            y = start + (at // abreast * (side + _LINE) + _LINE if lines > 1 else 0)
            if lines > 1 or number == 0:
                axes.text(left + side / 2, y - 0.03, name, ha="center", va="bottom", size=9)
            if row.images is not None:
                place = left + 0.015, left + side - 0.015, y + side - 0.03, y
                axes.imshow(
                    _as_rgb(row.images[at], colours), extent=place, interpolation="none", aspect="auto"
                )
                if row.credit:
                    axes.text(place[1] - 0.02, place[2] - 0.03, row.credit, ha="right", size=7, color="white")
    axes.set(xlim=(0, _WIDTH), ylim=(height, 0))
    return figure


def _as_rgb(image: np.ndarray, colours: str) -> np.ndarray:
    large = cv2.resize(image.astype(np.float32), (_PIXELS, _PIXELS), interpolation=cv2.INTER_LINEAR).clip(
        0, 1
    )
    return (255 * (large if large.ndim == 3 else mpl.colormaps[colours](large)[..., :3])).astype(np.uint8)


def overlaid(images: np.ndarray, masks: int) -> np.ndarray:
    """Turn a grey face, so many masks and then heatmaps, (images, H, W), into the face under each in RGB."""
    face = images[0, :, :, None].repeat(3, axis=2)
    masked = [face * (0.15 + 0.85 * mask[..., None]) for mask in images[1 : 1 + masks]]
    heat = [mpl.colormaps["inferno"](each / max(each.max(), 1e-9))[..., :3] for each in images[1 + masks :]]
    return np.stack([face, *masked, *(0.45 * face + 0.55 * colour for colour in heat)]).clip(0, 1)


def plot_overlays(
    gallery: Gallery, masks: Sequence[str] = (), heatmaps: Sequence[str] = (), number: str = ""
) -> Figures:
    """Draw a gallery whose pictures are a face, then masks, then heatmaps, with each laid over the face.

    They are laid over only now, after any averaging. Else a patch that only one subject's mask keeps would
    show that subject.

    Parameters
    ----------
    gallery
        From `Study.gallery`.
    masks, heatmaps : list of str
        Their titles.
    number : str
        As in `plot_gallery`.
    """

    def laid_over(row: GalleryRow) -> GalleryRow:
        return row if row.images is None else replace(row, images=overlaid(row.images, len(masks)))

    gallery = {title: list(map(laid_over, rows)) for title, rows in gallery.items()}
    return plot_gallery(gallery, ["face", *masks, *heatmaps], number=number)
