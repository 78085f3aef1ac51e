"""A notebook as a self-contained page without local paths, with its tables and figures as files."""

import re
import sys
from base64 import b64decode
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePath
from typing import Any
from urllib.parse import unquote

import jinja2
import nbformat
from latex2mathml.converter import convert as to_mathml
from nbconvert import HTMLExporter
from nbconvert.filters.markdown_mistune import IPythonRenderer, MarkdownWithMath
from nbformat import NotebookNode
from traitlets.config import Config

from mer_core.lab.files import store_folder
from mer_core.lab.notebooks import Notebook
from mer_core.lab.report import attachments
from mer_core.lab.report.attachments import TEMPLATES, render
from mer_core.lab.report.tables import csv_bytes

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
_ANSWER = r'(?s)<section class="answer.*?</section>'
_ATTACHED = r"""(?<=[("'<])attachment:([^)"'>]*[^)"'> ])"""
_NAME_TAG = "name:"  # a cell's tag that names its files


@dataclass(frozen=True)
class Page:
    files: dict[str, bytes]  # by path in the report's folder
    headline: str  # HTML for the index, from the cells tagged `headline`
    summaries: list[dict[str, Any]]  # from a Headline
    ledgers: list[dict[str, Any]]
    answer: str  # HTML, from an Answer
    made: str
    synthetic: bool


def _in_mathml(tex: str, display: str) -> str:
    """The converter knows `aligned` only by another name, and puts a tag right against its formula."""
    tex = tex.replace("{aligned}", "{align*}").replace("{gathered}", "{matrix}")
    return to_mathml(tex.replace(r"\tag", r"\qquad\tag"), display=display)


class _WithMathml(IPythonRenderer):
    """A browser draws MathML by itself, with no script."""

    def block_math(self, body: str) -> str:
        return f'<div class="scrolls">{_in_mathml(body, "block")}</div>'

    def inline_math(self, body: str) -> str:
        return _in_mathml(body, "inline")

    def latex_environment(self, name: str, body: str) -> str:
        return self.block_math(
            body if name.startswith("equation") else rf"\begin{{{name}}}{body}\end{{{name}}}"
        )


@jinja2.pass_context
def _markdown(context: Any, source: str) -> str:
    def attached(link: re.Match) -> str:
        """A picture that is not attached keeps its name, and so counts as not found."""
        by_kind = context["cell"].get("attachments", {}).get(unquote(link[1]), {})
        return next((f"data:{kind};base64,{data}" for kind, data in by_kind.items()), link[1])

    folder = context["resources"]["metadata"].get("path", "")
    renderer = _WithMathml(escape=False, embed_images=True, path=folder, exclude_anchor_links=True)
    return MarkdownWithMath(renderer=renderer).render(re.sub(_ATTACHED, attached, source))


@cache
def _exporter() -> HTMLExporter:
    # A virtual environment may borrow nbconvert from the Python under it, where Jupyter does not look.
    borrowed = f"{sys.base_prefix}/share/jupyter/nbconvert/templates"
    return HTMLExporter(
        template_name="base",
        template_file="cells.html.j2",
        extra_template_paths=[str(TEMPLATES), borrowed],
        extra_template_basedirs=[borrowed],
        filters={"markdown": _markdown},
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
    answer = "".join(re.findall(_ANSWER, body))
    body = re.sub(_ANSWER, "", body)
    body = re.sub(
        r"(?s)(?:\s*<h1.*?</h1>\s*(?:<p>.*?</p>)?)?", lambda opening: opening[0] + answer, body, count=1
    )
    lists["predictions"] = []
    for number, text in enumerate(dict.fromkeys(notes["predictions"]), 1):
        files[path := f"predictions/{notebook.name}-{number}.csv"] = csv_bytes(text)
        lists["predictions"].append(path)
    page = render("notebook.html", title=notebook.title, body=body, synthetic=synthetic, **about, **lists)
    files[f"{notebook.name}.html"] = page.encode()
    files[f"executed/{notebook.name}.ipynb"] = nbformat.writes(executed).encode()

    headline = ""
    if cells := [cell for cell in executed.cells if "headline" in cell.metadata.tags]:
        html, _ = _exporter().from_notebook_node(nbformat.v4.new_notebook(cells=cells))
        headline = re.sub(r"<details.*?</details>", "", html, flags=re.DOTALL)
    return Page(files, headline, notes["summaries"], notes["ledgers"], answer, about["made"], synthetic)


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


_SLASH = r"(?:/|\\+)"  # Windows has its own, which Python's repr and JSON double
_BINARY = ("image/png", "image/jpeg", "image/gif", "application/pdf", "pdf")


def scrubber(private: Iterable[PurePath]) -> Callable[[str], str]:
    """Return a function that replaces every path under these, or under any folder above them, with "…"."""
    paths = {Path.home(), Path.cwd(), Path(sys.prefix), store_folder(), *private}
    tree: dict[str, Any] = {}
    for path in (path for path in paths if len(path.parts) > 1):
        branch = tree.setdefault(path.parts[0].rstrip("/\\"), {})
        for part in path.parts[1:]:
            branch = branch.setdefault(part, {})

    def known(branches: dict[str, Any]) -> str:
        """Known parts are matched as they are, because they may hold spaces."""
        longest_first = sorted(branches, key=len, reverse=True)
        options = (
            re.escape(part) + (f"(?:{known(branches[part])})?" if branches[part] else "")
            for part in longest_first
        )
        return rf"{_SLASH}(?:{'|'.join(options)})(?![\w+])"

    starts = "|".join(re.escape(drive) + known(branches) for drive, branches in tree.items())
    # It matches whole paths only, and so never inside an embedded picture or a closing tag.
    pattern = re.compile(rf"(?<![\w+/<~])(?:{starts})(?:{_SLASH}[^\s/\\'\"<>,;)&]+)*(?![\w+])", re.IGNORECASE)
    return lambda text: pattern.sub("…", text)


def scrub(notebook: NotebookNode, without_paths: Callable[[str], str]) -> None:
    """Paths end up in passed parameters, metadata and stderr, and in what a user's own cells say or print."""

    def cleaned(value: Any) -> Any:
        if isinstance(value, dict):
            return NotebookNode(
                {key: each if key in _BINARY else cleaned(each) for key, each in value.items()}
            )
        if isinstance(value, list):
            return list(map(cleaned, value))
        return without_paths(value) if isinstance(value, str) else value

    kept = notebook.metadata.keys() & {"kernelspec", "language_info"}
    notebook.metadata = NotebookNode({key: notebook.metadata[key] for key in kept})
    notebook.cells = [
        cell for cell in notebook.cells if "injected-parameters" not in cell.metadata.get("tags", [])
    ]
    for cell in notebook.cells:
        cell.metadata = NotebookNode(tags=cell.metadata.get("tags", []))
        cell.source = without_paths(cell.source)
        if cell.cell_type == "code":
            cell.outputs = [cleaned(output) for output in cell.outputs if output.get("name") != "stderr"]
