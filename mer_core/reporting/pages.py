"""Executed notebooks as self-contained pages, and the index that lists them."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from nbconvert import HTMLExporter
from nbformat import NotebookNode

from mer_core.evaluation.store import FORMAT, write_atomically
from mer_core.reporting.templating import TEMPLATES, render
from mer_core.study import Study


def heading(notebook: NotebookNode, fallback: str) -> tuple[str, str]:
    """A notebook's title, and the paragraph under it."""
    for cell in notebook.cells:
        if cell.cell_type == "markdown" and cell.source.startswith("# "):
            title, _, rest = cell.source.removeprefix("# ").partition("\n")
            return title, rest.strip().partition("\n\n")[0]
    return fallback, ""


def scrubbed(notebook: NotebookNode) -> NotebookNode:
    """Without the places where local paths end up: passed parameters, metadata and stderr."""
    notebook.metadata = NotebookNode(
        {key: notebook.metadata[key] for key in ("kernelspec", "language_info") if key in notebook.metadata}
    )
    notebook.cells = [
        cell for cell in notebook.cells if "injected-parameters" not in cell.metadata.get("tags", [])
    ]
    for cell in notebook.cells:
        cell.metadata = NotebookNode(tags=cell.metadata.get("tags", []))
        if cell.cell_type == "code":
            cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
    return notebook


def to_html(notebook: NotebookNode, title: str, study: Study) -> str:
    exporter = HTMLExporter(
        template_name="base",
        template_file="cells.html.j2",
        extra_template_paths=[str(TEMPLATES)],
        exclude_anchor_links=True,
    )
    body, _ = exporter.from_notebook_node(notebook)
    return render(
        "page.html", title=title, body=body, synthetic=any(dataset.synthetic for dataset in study.datasets)
    )


@dataclass
class Contents:
    """The pages in a report folder. Only files listed here are ever removed."""

    folder: Path
    key: str  # of the params and data that every listed page was made from
    entries: dict[str, dict]

    @classmethod
    def open(cls, folder: Path, key: str) -> Self:
        listing = folder / "contents.json"
        saved = json.loads(listing.read_bytes()) if listing.exists() else {}
        contents = cls(folder, key, saved.get("pages", {}))
        if saved.get("key") != key:
            for name in list(contents.entries):
                contents.withdraw(name)
        return contents

    def page(self, name: str) -> Path:
        return self.folder / f"{Path(name).name}.html"

    def notebook(self, name: str) -> Path:
        return self.folder / "executed" / f"{Path(name).name}.ipynb"

    def withdraw(self, name: str) -> None:
        if self.entries.pop(name, None):
            for file in (self.page(name), self.notebook(name), self.page("index")):
                file.unlink(missing_ok=True)

    def add(self, name: str, title: str, summary: str, failed: bool, study: Study) -> None:
        self.entries[name] = {"title": title, "summary": summary, "failed": failed}
        listing = {"format": FORMAT, "key": self.key, "pages": self.entries}
        write_atomically(self.folder / "contents.json", json.dumps(listing, indent=1).encode())
        synthetic = any(dataset.synthetic for dataset in study.datasets)
        index = render(
            "index.html", entries=sorted(self.entries.items()), about=study._repr_html_(), synthetic=synthetic
        )
        write_atomically(self.page("index"), index.encode())
