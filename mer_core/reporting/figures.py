"""One look for every figure, and its display in a notebook."""

import io
import textwrap
import warnings
from base64 import b64encode
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib as mpl
from matplotlib.figure import Figure

from mer_core.reporting import attachments

_DPI = 160  # shown at 90, so that it is sharp on any screen
_STYLE: Any = {
    "text.parse_math": False,  # a $ in a label is a dollar
    "pdf.fonttype": 42,  # TrueType, as publishers ask
    "font.size": 10,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": "cycler(color=['#0072b2', '#d55e00', '#009e73', '#cc79a7'])",  # Okabe and Ito's
    "legend.frameon": False,
}


@dataclass
class Plot:
    figure: Figure
    description: str  # read out in place of the picture

    def _saved(self, **options: Any) -> bytes:
        with mpl.rc_context(_STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")  # a user's label in another script
            self.figure.savefig(content := io.BytesIO(), dpi=_DPI, **options)
        self.figure.set_layout_engine("none")  # the layout is settled, and takes half of the time
        return content.getvalue()

    def png(self) -> bytes:
        return self._saved(format="png")

    def _repr_mimebundle_(self, **_: Any) -> tuple[dict, dict]:
        bundle: dict[str, Any] = {"image/png": b64encode(self.png()).decode(), "text/plain": self.description}
        if attachments.wanted():
            pdf = self._saved(format="pdf", metadata={"CreationDate": None})
            bundle[attachments.FILES] = {"files": [{"pdf": b64encode(pdf).decode()}]}
        return bundle, {"image/png": {"width": round(self.figure.get_figwidth() * 90)}}


@contextmanager
def drawing(description: str, width: float, height: float) -> Iterator[Plot]:
    """A new plot, sized in inches, with our style in force."""
    with mpl.rc_context(_STYLE):
        yield Plot(Figure((width, height), layout="constrained"), description)


def wrap(text: str, width: int = 44) -> str:
    return textwrap.fill(text, width)
