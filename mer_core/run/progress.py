"""Progress and time left, in a terminal or in Jupyter."""

import sys
from typing import Any

from tqdm import std

from mer_core import deferred

_LAYOUT = "{desc} {percentage:3.0f}%|{bar}| {elapsed} so far, {remaining} left{postfix}"


def is_live() -> bool:
    """Return whether a person is at this notebook, as in JupyterLab and unlike under papermill."""
    if "IPython" not in sys.modules:
        return False
    kernel = getattr(sys.modules["IPython"].get_ipython(), "kernel", None)
    # A batch runner says that it cannot answer `input()`.
    return bool(kernel and kernel.get_parent().get("content", {}).get("allow_stdin"))


def progress_bar(description: str, total: float) -> Any:
    """Return a bar that stays silent for work that ends within a second."""
    if is_live():
        return deferred.notebook_bars.tqdm(
            desc=description, total=total, bar_format=_LAYOUT, delay=1, smoothing=0
        )
    return std.tqdm(desc=description, total=total, bar_format=_LAYOUT, delay=1, smoothing=0, mininterval=1)
