"""Taking local paths out of an executed notebook."""

import re
import sys
from collections.abc import Iterable
from pathlib import Path

from nbformat import NotebookNode


def scrub(notebook: NotebookNode, data: Iterable[Path]) -> None:
    """They end up in passed parameters, metadata and stderr, and in what a user's own cells say or print."""
    local = _any_of(
        [Path.home(), Path.cwd(), Path(sys.prefix), *(each.expanduser().absolute().parent for each in data)]
    )
    kept = notebook.metadata.keys() & {"kernelspec", "language_info"}
    notebook.metadata = NotebookNode({key: notebook.metadata[key] for key in kept})
    notebook.cells = [
        cell for cell in notebook.cells if "injected-parameters" not in cell.metadata.get("tags", [])
    ]
    for cell in notebook.cells:
        cell.metadata = NotebookNode(tags=cell.metadata.get("tags", []))
        cell.source = local.sub("…", cell.source)
        if cell.cell_type == "code":
            cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
            for holder in (output.get("data", output) for output in cell.outputs):
                for kind in holder.keys() & {"text", "text/plain", "text/markdown", "text/html"}:
                    holder[kind] = local.sub("…", holder[kind])


def _any_of(folders: Iterable[Path]) -> re.Pattern:
    """Matches them as whole paths, and so never inside an embedded picture or a closing tag."""
    texts = {text for folder in folders if folder.name for text in (str(folder), folder.as_posix())}
    longest_first = "|".join(map(re.escape, sorted(texts, reverse=True)))
    return re.compile(rf"(?<![\w+/<~])(?:{longest_first})(?![\w+])")
