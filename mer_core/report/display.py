"""How a notebook shows figures and DataFrames: in one style, and in a report with their files."""

import gc
import io
import os
import textwrap
import warnings
from base64 import b64encode
from pathlib import Path
from typing import Any

import matplotlib as mpl
import pandas as pd
from matplotlib.figure import Figure

from mer_core.notebooks import RUNNING_NOTEBOOK
from mer_core.report import attachments
from mer_core.report.tables import Table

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
    text : str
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
    if attachments.wanted():
        figure.set_layout_engine("none")  # the layout is settled, and takes half of the time
        pdf = saved(figure, "pdf", metadata={"CreationDate": None})
        bundle |= attachments.files({"pdf": b64encode(pdf).decode()})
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
