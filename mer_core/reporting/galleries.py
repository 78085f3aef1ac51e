"""Grids of faces, as the face policy has allowed them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import matplotlib as mpl
import numpy as np

from mer_core.evaluation.progress import is_live
from mer_core.reporting.faces import Gallery
from mer_core.reporting.figures import Plot, drawing, wrap

_PAGE_WIDTH, _LABEL_WIDTH = 9.6, 1.1  # inches
_CREDIT: dict[str, Any] = {"ha": "right", "size": 7, "color": "white"}


def plot_gallery(gallery: Gallery, columns: Sequence[str], colours: str = "gray") -> Plot:
    """A row per portrait, under each dataset's title. Images run from 0 to 1."""
    abreast = 2 if len(gallery) > 1 and len(columns) <= 3 else 1
    side = min(1.35, (_PAGE_WIDTH / abreast - _LABEL_WIDTH) / len(columns))
    rows = [len(portraits) for portraits in gallery.values()]
    heights = [0.6 + side * max(rows[at : at + abreast]) for at in range(0, len(rows), abreast)]
    description = f"{', '.join(columns)}, for each class of {' and '.join(gallery)}"
    with drawing(description, abreast * (_LABEL_WIDTH + side * len(columns)), sum(heights)) as plot:
        panels = plot.figure.subfigures(len(heights), abreast, False, height_ratios=heights).ravel()[
            : len(rows)
        ]
        for panel, (title, portraits) in zip(panels, gallery.items(), strict=True):
            panel.suptitle(wrap(title), fontweight="bold", fontsize=10)
            grid = panel.subplots(len(portraits), len(columns), squeeze=False)
            for axes, name in zip(grid[0], columns, strict=True):
                axes.set_title(name)
            for row, portrait in zip(grid, portraits, strict=True):
                row[0].set_ylabel(
                    f"{wrap(portrait.label, 16)}\n{wrap(portrait.who, 16)}",
                    rotation=0,
                    ha="right",
                    va="center",
                )
                for at, axes in enumerate(row):
                    axes.set(xticks=[], yticks=[], frame_on=False, box_aspect=1)
                    if portrait.images is not None:
                        axes.imshow(portrait.images[at], cmap=colours, vmin=0, vmax=1)
                        axes.annotate(portrait.credit, (0.97, 0.03), xycoords="axes fraction", **_CREDIT)
    return plot


def _changed(gallery: Gallery, change: Callable[[np.ndarray], np.ndarray]) -> Gallery:
    return {
        title: [
            each if each.images is None else replace(each, images=change(each.images)) for each in portraits
        ]
        for title, portraits in gallery.items()
    }


def overlaid(images: np.ndarray, masks: int) -> np.ndarray:
    """A grey face, so many masks and then heatmaps, (images, H, W), to the face under each in RGB."""
    face = images[0, :, :, None].repeat(3, axis=2)
    masked = [face * (0.15 + 0.85 * mask[..., None]) for mask in images[1 : 1 + masks]]
    heat = [
        mpl.colormaps["inferno"](image / max(image.max(), 1e-9))[..., :3] for image in images[1 + masks :]
    ]
    return np.stack([face, *masked, *(0.45 * face + 0.55 * colour for colour in heat)]).clip(0, 1)


def plot_overlays(gallery: Gallery, masks: Sequence[str] = (), heatmaps: Sequence[str] = ()) -> Plot:
    """For pictures that are a face followed by masks and then heatmaps: the face, and each laid over it.

    They are laid over only now, after any averaging: a patch that one subject's mask alone keeps would
    otherwise show that subject.
    """
    return plot_gallery(
        _changed(gallery, lambda images: overlaid(images, len(masks))), ["face", *masks, *heatmaps]
    )


def alpha_slider(
    portray: Callable[[Sequence[float]], Gallery], alphas: Sequence[float], columns: Sequence[str]
) -> None:
    """In a live notebook, a slider through pictures that hold `columns` for each α. A report gets none."""
    if not is_live():
        return
    import ipywidgets

    gallery = portray(alphas)

    def show(alpha: float) -> Plot:
        start = alphas.index(alpha) * len(columns)
        return plot_gallery(_changed(gallery, lambda images: images[start : start + len(columns)]), columns)

    ipywidgets.interact(
        show, alpha=ipywidgets.SelectionSlider(options=alphas, description="α", continuous_update=False)
    )
