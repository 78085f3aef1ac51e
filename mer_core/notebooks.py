"""Finding notebooks, and what each says about itself in its title, its parameters and its `mer` metadata."""

import ast
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mer_core.bundled import in_use
from mer_core.errors import UserError, unknown


@dataclass(frozen=True)
class Notebook:
    file: Path
    title: str
    summary: str
    parameters: dict[str, Any]  # the names that its parameters cell declares, with their defaults
    paper: str
    protocol: str | None  # that it asks for, so that its clips are checked before any notebook runs
    covers: dict[str, str]  # each table or figure of that paper, and the dataset that it alone needs, if any
    first: bool  # it has a headline, and so runs before the others
    timed: bool  # it measures speed, so nothing else may run beside it
    only_when_named: bool
    shares_kernel: bool  # it changes nothing but its own variables, so it needs no fresh kernel

    @property
    def name(self) -> str:
        return self.file.stem


def assignments_in(source: str) -> dict[str, Any]:
    """Return the names that a cell assigns at its top level, each with its value if that is a literal."""
    found: dict[str, Any] = {}
    with suppress(SyntaxError):
        for statement in ast.parse(source).body:
            match statement:
                case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
                    found[name] = None
                    with suppress(ValueError, TypeError):
                        found[name] = ast.literal_eval(statement.value or "None")
    return found


def read_notebook(file: Path) -> Notebook:
    """A file that is no notebook gets a bare entry, and fails in its turn."""
    try:
        content = json.loads(file.read_bytes())
        cells = [
            (each["cell_type"], "".join(each["source"]), each["metadata"].get("tags", []))
            for each in content["cells"]
        ]
        own = content["metadata"].get("mer", {})
    except ValueError, KeyError, TypeError:
        cells, own = [], {}
    heading = next(
        (text[2:] for kind, text, _ in cells if kind == "markdown" and text.startswith("# ")), file.stem
    )
    title, _, rest = heading.partition("\n")
    return Notebook(
        file,
        title,
        summary=rest.strip().partition("\n\n")[0],
        parameters=assignments_in(next((text for _, text, tags in cells if "parameters" in tags), "")),
        paper=own.get("paper", ""),
        protocol=own.get("protocol"),
        covers=dict(own.get("covers", {})),
        first=own.get("first", False),
        timed=own.get("timed", False),
        only_when_named=own.get("only_when_named", False),
        shares_kernel=own.get("shares_kernel", False),
    )


def all_notebooks() -> list[Notebook]:
    return [read_notebook(file) for file in sorted(in_use("notebooks").glob("*.ipynb"))]


def find_notebooks(choices: Sequence[str] = ()) -> list[Notebook]:
    """Return files, or notebooks by name with or without their number. By default, all the usual ones."""
    known = {name: each for each in all_notebooks() for name in (each.name, re.sub(r"^\d+-", "", each.name))}
    chosen = {}
    for choice in choices:
        if (file := Path(choice)).suffix == ".ipynb" and file.is_file():
            notebook = read_notebook(file.absolute())
        elif (name := choice.removesuffix(".ipynb")) in known:
            notebook = known[name]
        else:
            raise UserError(unknown("notebook", choice, [name for name in known if not name[0].isdigit()]))
        chosen[notebook.file] = notebook
    if not choices:
        chosen = {each.file: each for each in known.values() if not each.only_when_named}
    pages = ["index", *(each.name.lower() for each in chosen.values())]
    if twice := [page for page in pages if pages.count(page) > 1]:
        raise UserError(f"two pages would be called {twice[0]}: rename a notebook")
    if not chosen:
        raise UserError(f"there are no notebooks in {in_use('notebooks')}")
    return sorted(chosen.values(), key=lambda each: not each.first)
