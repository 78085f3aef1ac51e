"""An executed notebook as a self-contained page, with its tables and figures as files."""

import re
import sys
from base64 import b64decode
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cache
from typing import Any

import nbformat
from nbconvert import HTMLExporter
from nbformat import NotebookNode
from traitlets.config import Config

from mer_core.notebooks import Notebook
from mer_core.report import attachments
from mer_core.report.formats import csv_bytes
from mer_core.report.templating import TEMPLATES, render

_PRIORITY = [
    "text/html",
    "text/markdown",
    "image/svg+xml",
    "image/png",
    "image/jpeg",
    "image/gif",
    "text/latex",
    "text/plain",
]
_AS_BYTES: dict[str, Any] = {"pdf": b64decode, "csv": csv_bytes, "tex": str.encode}
_NAME_TAG = "name:"  # a cell's tag that names its files


@dataclass(frozen=True)
class Page:
    files: dict[str, bytes]  # by path in the report's folder
    headline: str  # HTML for the index, from the cells tagged `headline`
    summaries: list[dict[str, Any]]  # from a Headline
    ledgers: list[dict[str, Any]]
    made: str
    synthetic: bool


@cache
def _exporter() -> HTMLExporter:
    # A virtual environment may borrow nbconvert from the Python under it, where Jupyter does not look.
    borrowed = f"{sys.base_prefix}/share/jupyter/nbconvert/templates"
    return HTMLExporter(
        template_name="base",
        template_file="cells.html.j2",
        extra_template_paths=[str(TEMPLATES), borrowed],
        extra_template_basedirs=[borrowed],
        exclude_anchor_links=True,
        embed_images=True,
        config=Config({"NbConvertBase": {"display_data_priority": _PRIORITY}}),
    )


def take_notes(executed: NotebookNode) -> dict[str, list[Any]]:
    """Take the notes out of a notebook's outputs, and join them."""
    notes: dict[str, list[Any]] = defaultdict(list)
    for cell in (cell for cell in executed.cells if "outputs" in cell):
        for output in cell.outputs:
            for kind, items in output.get("data", {}).pop(attachments.NOTES, {}).items():
                notes[kind] += items
        cell.outputs = [output for output in cell.outputs if output.get("data", True)]
    return notes


def make_page(executed: NotebookNode, notebook: Notebook, about: dict[str, Any], synthetic: bool) -> Page:
    """`executed` must have been scrubbed. `about` says how the page was made."""
    notes, files = take_notes(executed), _take_files(executed, notebook.name)
    lists = {kind: list(dict.fromkeys(notes[kind])) for kind in ("settings", "trained")}
    synthetic = all(notes["synthetic"]) if notes["synthetic"] else synthetic
    body, _ = _exporter().from_notebook_node(executed, {"metadata": {"path": str(notebook.file.parent)}})
    for link in dict.fromkeys(re.findall(r'<img[^>]* src="(?!data:)([^"]*)"', body)):
        print(
            f"  {notebook.name}: the picture {link} was not found",
            file=sys.stderr,
        )
    page = render("notebook.html", title=notebook.title, body=body, synthetic=synthetic, **about, **lists)
    files[f"{notebook.name}.html"] = page.encode()
    files[f"executed/{notebook.name}.ipynb"] = nbformat.writes(executed).encode()

    headline = ""
    if cells := [cell for cell in executed.cells if "headline" in cell.metadata.tags]:
        html, _ = _exporter().from_notebook_node(nbformat.v4.new_notebook(cells=cells))
        headline = re.sub(r"<details.*?</details>", "", html, flags=re.DOTALL)
    return Page(files, headline, notes["summaries"], notes["ledgers"], about["made"], synthetic)


def _take_files(executed: NotebookNode, page: str) -> dict[str, bytes]:
    """Move each attachment out of its output, which keeps the paths to link to."""
    files, counts = dict[str, bytes](), Counter[str]()
    for cell in executed.cells:
        names = [tag.removeprefix(_NAME_TAG) for tag in cell.metadata.tags if tag.startswith(_NAME_TAG)]
        for output in cell.get("outputs", []):
            if not (contents := output.get("data", {}).pop(attachments.FILES, None)):
                continue
            stem = f"{'figures' if 'pdf' in contents else 'tables'}/{page}"
            if names:
                stem += "-" + re.sub(r"[^\w.-]", "-", names[0])
            counts[stem] += 1
            if not names or counts[stem] > 1:
                stem += f"-{counts[stem]}"
            output.metadata["files"] = {suffix: f"{stem}.{suffix}" for suffix in contents}
            for suffix, text in contents.items():
                files[f"{stem}.{suffix}"] = _AS_BYTES[suffix](text)
    return files
