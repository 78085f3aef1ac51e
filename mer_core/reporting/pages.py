"""An executed notebook as a self-contained page, with its tables and figures as files."""

import re
import sys
from base64 import b64decode
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import nbformat
from nbconvert import HTMLExporter
from nbformat import NotebookNode

from mer_core.reporting import attachments
from mer_core.reporting.notebooks import Notebook
from mer_core.reporting.provenance import provenance
from mer_core.reporting.templating import TEMPLATES, render
from mer_core.study import Study


@dataclass(frozen=True)
class Page:
    files: dict[str, bytes]  # by path in the report's folder
    headline: str  # HTML for the index
    made: str


def make_page(executed: NotebookNode, notebook: Notebook, study: Study) -> Page:
    _scrub(executed, study)
    outputs = [output for cell in executed.cells for output in cell.get("outputs", []) if "data" in output]
    trained = {
        each for output in outputs for each in output.data.pop(attachments.TRAINING, {}).get("with", [])
    }
    files = _take_files(outputs, notebook.name)
    for cell in executed.cells:
        if "outputs" in cell:
            cell.outputs = [output for output in cell.outputs if output.get("data", True)]
    about: dict[str, Any] = {**provenance(notebook, study), "trained": sorted(trained)}
    exporter = HTMLExporter(
        template_name="base",
        template_file="cells.html.j2",
        extra_template_paths=[str(TEMPLATES)],
        exclude_anchor_links=True,
    )
    body, _ = exporter.from_notebook_node(executed)
    synthetic = any(dataset.synthetic for dataset in study.datasets)
    files[f"executed/{notebook.name}.ipynb"] = nbformat.writes(executed).encode()
    files[f"{notebook.name}.html"] = render(
        "notebook.html", title=notebook.title, body=body, synthetic=synthetic, **about
    ).encode()
    headlines = [cell for cell in executed.cells if "headline" in cell.metadata.tags]
    html = [
        output.get("data", {}).get("text/html", "")
        for cell in headlines
        for output in cell.get("outputs", [])
    ]
    return Page(files, "".join(html), about["made"])


def _scrub(notebook: NotebookNode, study: Study) -> None:
    """Clear the places where local paths end up: passed parameters, metadata, stderr and printed text."""
    kept = {
        key: notebook.metadata[key] for key in ("kernelspec", "language_info") if key in notebook.metadata
    }
    notebook.metadata = NotebookNode(kept)
    notebook.cells = [
        cell for cell in notebook.cells if "injected-parameters" not in cell.metadata.get("tags", [])
    ]
    places = [
        Path.home(),
        Path.cwd(),
        Path(sys.prefix),
        *(each.expanduser().absolute().parent for each in study.params.data),
    ]
    texts = {text for place in places if place.name for text in (str(place), place.as_posix())}
    local = re.compile(
        rf"(?<![\w+/])(?:{'|'.join(map(re.escape, sorted(texts, reverse=True))) or '(?!)'})(?![\w+])"
    )
    for cell in notebook.cells:
        cell.metadata = NotebookNode(tags=cell.metadata.get("tags", []))
        cell.source = local.sub("…", cell.source)
        if cell.cell_type == "code":
            cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
            for holder in (output.get("data", output) for output in cell.outputs):
                for kind in holder.keys() & {"text", "text/plain", "text/markdown"}:
                    holder[kind] = local.sub("…", holder[kind])


def _take_files(outputs: list[Any], name: str) -> dict[str, bytes]:
    """Move each attachment out of its output, which keeps the paths to link to."""
    files, numbers = dict[str, bytes](), Counter[str]()
    for output in outputs:
        for contents in output.data.pop(attachments.FILES, {}).get("files", []):
            numbers[folder := "figures" if "pdf" in contents else "tables"] += 1
            paths = {suffix: f"{folder}/{name}-{numbers[folder]}.{suffix}" for suffix in contents}
            files |= {
                paths[suffix]: b64decode(text) if suffix == "pdf" else text.encode()
                for suffix, text in contents.items()
            }
            output.metadata.setdefault("files", []).append(paths)
    return files
