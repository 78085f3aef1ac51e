"""Figures in one style: how a notebook shows them, confusion matrices, and galleries of faces."""

import gc
import io
import os
import textwrap
import warnings
from base64 import b64encode
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import pairwise, product
from math import ceil
from pathlib import Path
from typing import Any

import cv2
import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from mer_core.errors import UserError
from mer_core.lab.notebooks import RUNNING_NOTEBOOK
from mer_core.lab.report import attachments
from mer_core.lab.report.attachments import render
from mer_core.lab.report.faces import Gallery, GalleryRow
from mer_core.lab.report.score_tables import gaps_from, runs_with
from mer_core.lab.report.tables import Table, numbered
from mer_core.lab.results import split_runs
from mer_core.metrics import confusion
from mer_core.statistics import LEVEL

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


@contextmanager
def _in_our_style() -> Iterator[None]:
    # pyplot's first figure sets up a notebook's backend, which leaving `rc_context` would undo.
    plt.close(plt.figure())
    with mpl.rc_context(STYLE):
        yield


class Figures(list[Figure]):
    """Several matplotlib figures, which a notebook shows one after the other.

    They are pyplot's, so `plt.savefig` in the same cell saves the last. `figures[0].savefig` saves any.
    """

    def _ipython_display_(self) -> None:
        attachments.show(*self)
        for figure in self:  # or the cell's end would show it again
            plt.close(figure)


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
    # As PNG, pictures of faces would make a report too large to mail.
    if any(len(image.get_shape()) == 3 for axes in figure.axes for image in axes.images):
        kind, picture = "image/jpeg", saved(figure, "jpeg", pil_kwargs={"quality": 85, "subsampling": 0})
    else:
        kind, picture = "image/png", saved(figure, "png")
    bundle: dict[str, Any] = {kind: b64encode(picture).decode(), "text/plain": description}
    if attachments.files_wanted():
        figure.set_layout_engine("none")  # the layout is settled, and takes half of the time
        pdf = saved(figure, "pdf", metadata={"CreationDate": None})
        bundle |= attachments.attach_files({"pdf": b64encode(pdf).decode()})
    return bundle, {kind: {"width": round(figure.get_figwidth() * _SHOWN_DPI)}}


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


@_in_our_style()
def _matrix(counts: pd.DataFrame, title: str) -> Figure:
    shares = 100 * counts.div(counts.sum(axis=1).clip(lower=1), axis=0).to_numpy()
    figure = plt.figure(figsize=(4.8, 4.4))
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
_PIXELS = 128
_LOOP_DPI = 110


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


@_in_our_style()
def _grid(rows: Sequence[GalleryRow], columns: Sequence[str], colours: str, title: str) -> Figure:
    """Everything is placed in inches on one set of axes, which draws far faster than a grid of them."""
    lines = ceil(len(columns) / _MOST_ABREAST)
    abreast = ceil(len(columns) / lines)
    side = min(1.3, (_WIDTH - _LABEL_WIDTH) / abreast)
    title = wrap(title, 46)
    row_height = lines * (side + _LINE) + 0.08 if lines > 1 else side + 0.04
    top = _LINE * (title.count("\n") + 1.5) + (0 if lines > 1 else _LINE)
    height = top + len(rows) * row_height
    figure = plt.figure(figsize=(_WIDTH, height))
    figure.set_label(f"{title}: {', '.join(columns)}")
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


class Loops(list[str]):
    """Looping pictures as HTML, which a notebook shows one after the other. `stills` has their figures."""

    def __init__(self) -> None:
        self.stills = Figures()

    def _ipython_display_(self) -> None:
        attachments.show({"text/html": "".join(self)}, raw=True)
        for figure in self.stills:
            plt.close(figure)


def plot_motion(gallery: Gallery, columns: Sequence[str], colours: str = "gray", number: str = "") -> Loops:
    """Draw a gallery as small looping videos, with a still for print.

    Each clip's pictures are (columns, moments, H, W) or (columns, moments, H, W, 3) in 0..1, with as many
    moments for every clip. The still is the moment that differs most from the first. The other parameters
    are those of `plot_gallery`.
    """
    loops = Loops()
    for title, rows in gallery.items():
        tiles = [tile for row in rows if row.images is not None for tile in row.images]
        if len({len(tile) for tile in tiles}) > 1 or any(tile.ndim < 3 for tile in tiles):
            raise UserError("each clip needs (columns, moments, H, W), with as many moments as the others")
        firsts = [row if row.images is None else replace(row, images=row.images[:, 0]) for row in rows]
        figure = _grid(firsts, columns, colours, numbered(number, title))
        figure.set_dpi(_LOOP_DPI)
        frames = [_at_moment(figure, tiles, at, colours) for at in range(len(tiles[0]) if tiles else 1)]
        peak = int(np.argmax([cv2.norm(frame, frames[0], cv2.NORM_L1) for frame in frames]))
        still = _at_moment(figure, tiles, peak, colours)
        width, alt = round(_WIDTH * _SHOWN_DPI), f"A looping video. {figure.get_label()}"
        loops.append(render("loop.html", video=_webp(frames), still=_webp([still]), width=width, alt=alt))
        loops.stills.append(figure)
    return loops


def _at_moment(figure: Figure, tiles: Sequence[np.ndarray], moment: int, colours: str) -> np.ndarray:
    """Put one moment of each tile into a gallery's figure, and return its RGB pixels."""
    for drawn, tile in zip(figure.axes[0].images, tiles, strict=True):
        drawn.set_data(_as_rgb(tile[moment], colours))
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # a label in another script
        (canvas := FigureCanvasAgg(figure)).draw()
    return np.array(canvas.buffer_rgba())[..., :3]


def _webp(frames: Sequence[np.ndarray]) -> str:
    first, *others = map(Image.fromarray, frames)
    first.save(content := io.BytesIO(), "WEBP", save_all=True, append_images=others, duration=120, quality=75)
    return b64encode(content.getvalue()).decode()


@_in_our_style()
def plot_effects(results: pd.DataFrame, against: str, number: str = "") -> Figures:
    """Draw for each dataset how far each variant's UF1 lies from one variant's, with 95% intervals.

    They are the gaps and intervals of `score_table`. A filled dot is a detectable gap.
    """
    figures = Figures()
    for data, variants, name in runs_with(results, against):
        gaps = gaps_from(variants, name)
        figure, axes = plt.subplots(figsize=(4.8, 1.7 + 0.42 * len(gaps)))
        for row, gap in enumerate(gaps.itertuples()):
            margin = gap.uf1_gap_margin if np.isfinite(gap.uf1_gap_margin) else None
            fill = "C0" if gap.p < LEVEL else "white"
            axes.errorbar(gap.uf1_gap, row, xerr=margin, fmt="o", color="C0", markerfacecolor=fill, capsize=3)
        axes.axvline(0, color="grey", linestyle=":")
        axes.set_yticks(range(len(gaps)), [wrap(other, 20) for other in gaps.index])
        axes.set(
            ylim=(len(gaps) - 0.4, -0.6), xlabel=wrap(f"UF1 less that of “{name}”, with its 95% interval", 36)
        )
        figure.suptitle(wrap(numbered(number, data)))
        figures.append(figure)
    return figures


@_in_our_style()
def plot_diagram(title: str, *rows: Sequence[str] | str) -> Figures:
    """Draw boxes from top to bottom. Each row is the text of one box, or a list for boxes side by side.

    Arrows join each box to the one below it, or to all of them where two rows differ in length.
    """

    def fitted(row: Sequence[str]) -> list[str]:
        return ["\n".join(wrap(line, 56 // len(row)) for line in text.splitlines()) for text in row]

    texts = [fitted([row] if isinstance(row, str) else row) for row in rows]
    figure = plt.figure(figsize=(4.8, 0.6 + 0.78 * len(texts)))
    figure.suptitle(wrap(title))
    axes = figure.add_subplot(
        xlim=(0, 1), ylim=(len(texts) - 0.55, -0.45), xticks=[], yticks=[], frame_on=False
    )
    style = {"boxstyle": "round,pad=0.4", "facecolor": "#eef6fb", "edgecolor": "#0072b2"}
    boxes = [
        [
            axes.text((at + 0.5) / len(row), level, text, ha="center", va="center", size=9, bbox=style)
            for at, text in enumerate(row)
        ]
        for level, row in enumerate(texts)
    ]
    for above, below in pairwise(boxes):
        pairs = zip(above, below, strict=True) if len(above) == len(below) else product(above, below)
        for start, end in pairs:
            arrow = {"arrowstyle": "->", "color": "#5d6873", "shrinkA": 4, "shrinkB": 4}
            axes.annotate("", (0.5, 1), (0.5, 0), xycoords=end, textcoords=start, arrowprops=arrow)
    return Figures([figure])
