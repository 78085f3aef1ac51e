"""What a notebook hands to `mer report` beside what it shows: files for a manuscript, and notes."""

import sys
from typing import Any

FILES = "application/vnd.mer.files+json"  # a table's or a figure's content, by suffix
NOTES = "application/vnd.mer.notes+json"  # lists of things for the page's footer and for the index

# `mer report` sets it in its kernels: "page", or "plan" while it only counts the work.
mode = ""


def wanted() -> bool:
    """Return whether a page is being made. Elsewhere the files are not worth making."""
    return mode == "page"


def files(contents: dict[str, str]) -> dict[str, Any]:
    return {FILES: contents}


def show(*things: Any, raw: bool = False) -> None:
    sys.modules["IPython.display"].display(*things, raw=raw)


def note(**lists: list[Any]) -> None:
    if mode:
        show({NOTES: lists}, raw=True)
