"""An executed notebook as a self-contained page, with its tables and figures as files."""

from base64 import b64decode
from collections import Counter
from dataclasses import dataclass
from typing import Any

import nbformat
from nbconvert import HTMLExporter
from nbformat import NotebookNode

from mer_core.reporting import attachments
from mer_core.reporting.notebooks import Notebook
from mer_core.reporting.provenance import provenance
from mer_core.reporting.scrubbing import scrub
from mer_core.reporting.templating import TEMPLATES, render
from mer_core.study import Study


@dataclass(frozen=True)
class Page:
    files: dict[str, bytes]  # by path in the report's folder
    headline: str  # HTML for the index
    made: str


def make_page(executed: NotebookNode, notebook: Notebook, study: Study) -> Page:
    scrub(executed, study.params.data)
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
