"""What a notebook shows as HTML, and what it hands to `mer report` beside that: files and notes."""

import sys
from pathlib import Path
from typing import Any

import jinja2

TEMPLATES = Path(__file__).parent / "templates"

_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.FileSystemLoader(TEMPLATES),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
)


def render(template: str, **values: Any) -> str:
    return _ENVIRONMENT.get_template(template).render(**values)


FILES = "application/vnd.mer.files+json"  # a table's or a figure's content, by suffix
NOTES = "application/vnd.mer.notes+json"  # lists of things for the page's footer and for the index

# `mer report` sets it in its kernels: "page", or "plan" while it only counts the work.
mode = ""


def files_wanted() -> bool:
    """Return whether a page is being made. Elsewhere the files are not worth making."""
    return mode == "page"


def attach_files(contents: dict[str, str]) -> dict[str, Any]:
    return {FILES: contents}


def show(*things: Any, raw: bool = False) -> None:
    sys.modules["IPython.display"].display(*things, raw=raw)


def note(**lists: list[Any]) -> None:
    if mode:
        show({NOTES: lists}, raw=True)
