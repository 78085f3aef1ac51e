"""Progress and time left, in a terminal or in Jupyter."""

import sys
from typing import Any

from tqdm import std

_LAYOUT = "{desc} {percentage:3.0f}%|{bar}| {elapsed} so far, {remaining} left{postfix}"


def is_live() -> bool:
    """Whether a person is at this kernel. A batch runner such as papermill cannot answer `input()`."""
    kernel = (
        getattr(sys.modules["IPython"].get_ipython(), "kernel", None) if "IPython" in sys.modules else None
    )
    return bool(kernel and kernel.get_parent().get("content", {}).get("allow_stdin"))


def progress_bar(description: str, total: float) -> Any:
    """Silent for work that ends within a second."""
    if is_live():
        from tqdm import notebook

        return notebook.tqdm(desc=description, total=total, bar_format=_LAYOUT, delay=1, smoothing=0)
    return std.tqdm(desc=description, total=total, bar_format=_LAYOUT, delay=1, smoothing=0, mininterval=1)
