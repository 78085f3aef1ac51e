"""Taking local paths out of an executed notebook."""

import re
import sys
from collections.abc import Callable, Iterable
from pathlib import Path, PurePath
from typing import Any

from nbformat import NotebookNode

from mer_core.run.store import store_folder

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
