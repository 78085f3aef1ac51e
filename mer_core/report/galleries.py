"""Grids of faces, as far as the face policy has allowed them."""

from collections.abc import Sequence
from dataclasses import replace
from math import ceil

import cv2
import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure

from mer_core.report.display import STYLE, Figures, wrap
from mer_core.report.faces import Gallery, GalleryRow
from mer_core.report.tables import numbered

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

    Returns
    -------
    Figures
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

    Returns
    -------
    Figures
    """

    def laid_over(row: GalleryRow) -> GalleryRow:
        return row if row.images is None else replace(row, images=overlaid(row.images, len(masks)))

    gallery = {title: list(map(laid_over, rows)) for title, rows in gallery.items()}
    return plot_gallery(gallery, ["face", *masks, *heatmaps], number=number)
