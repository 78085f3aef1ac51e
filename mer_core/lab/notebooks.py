"""Finding notebooks, shipped or a project's own, and what each says about itself."""

import ast
import filecmp
import json
import re
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any

from mer_core.errors import UserError, unknown
from mer_core.lab.files import require_empty

_MARKER = "mer-project.txt"  # without it, a stranger's folder called notebooks would be run


def bundled(folder: str) -> Path:
    """Return a shipped folder. It is inside the package in a wheel, and beside it in a checkout."""
    inside = Path(__file__).parent / "shipped" / folder
    return inside if inside.is_dir() else Path(__file__).parents[2] / folder


def project_folder() -> Path | None:
    """Return the folder from `mer init` that the working directory lies in, if there is one."""
    return next((each for each in (Path.cwd(), *Path.cwd().parents) if (each / _MARKER).is_file()), None)


def in_use(folder: str) -> Path:
    """Return the project's own folder of this name, or else the shipped one."""
    return project / folder if (project := project_folder()) else bundled(folder)


def start_project(project: Path) -> None:
    patterns = {"notebooks": "*.ipynb", "params": "*.yaml"}
    starters = Path(__file__).parent / "starters"
    for taken in (project / "my_method.py", project / _MARKER):
        if taken.exists():
            raise UserError(f"{project} is not empty: {taken.name} is there already")
    for folder in patterns:
        require_empty(project / folder)
    for folder, pattern in patterns.items():
        (project / folder).mkdir(parents=True, exist_ok=True)
        for file in bundled(folder).glob(pattern):
            shutil.copyfile(file, project / folder / file.name)
    shutil.copyfile(starters / "my_method.py", project / "my_method.py")
    shutil.copyfile(starters / "40-my-study.ipynb", project / "notebooks/40-my-study.ipynb")
    note = "While this file is here, `mer` takes its notebooks and params from the folders beside it.\n"
    (project / _MARKER).write_text(note, encoding="utf-8")


RUNNING_NOTEBOOK = "JPY_SESSION_NAME"  # the variable by which Jupyter tells a kernel its file


@dataclass(frozen=True)
class Notebook:
    file: Path
    title: str
    summary: str
    parameters: dict[str, Any]  # the names that its parameters cell declares, with their defaults
    names_read: set[str]  # by its code
    later_cells: set[str]  # the code below the start of its study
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


def statements_in(source: str) -> list[ast.stmt]:
    """Return a cell's Python up to the start of its study, without IPython's own lines."""
    statements = takewhile(lambda each: "from_notebook" not in ast.dump(each), _parse(source).body)
    return [each for each in statements if not ast.unparse(each).startswith("get_ipython()")]


def _parse(source: str) -> ast.Module:
    if source.startswith("get_ipython().run_cell_magic('time'"):  # as a kernel notes a cell under %%time
        *_, source = ast.literal_eval(source.removeprefix("get_ipython().run_cell_magic"))
    for text in (source, re.sub(r"^([ \t]*)[%!].*", r"\1pass", source, flags=re.MULTILINE)):
        with suppress(SyntaxError, ValueError):
            return ast.parse(text)
    return ast.Module([], [])


def assignments_in(source: str) -> dict[str, Any]:
    """Return the names that a cell assigns, each with its value if that is a literal, and else `...`."""
    found: dict[str, Any] = {}
    waiting: list[ast.AST] = list(statements_in(source))
    while waiting:
        match statement := waiting.pop(0):
            case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
                found[name] = ...
                with suppress(ValueError, TypeError):
                    found[name] = ast.literal_eval(statement.value or "None")
            case ast.Assign():  # a, b = 1, 2
                names = [node for node in ast.walk(statement) if isinstance(node, ast.Name)]
                found |= {name.id: ... for name in names if isinstance(name.ctx, ast.Store)}
            case ast.If() | ast.With() | ast.Try():
                waiting[:0] = ast.iter_child_nodes(statement)
    return found


def names_read(source: str) -> set[str]:
    """Return the names that a cell may read. A query's @name and the words of IPython's own lines count."""
    words = re.findall(r"@(\w+)", source)
    nodes = [node for node in ast.walk(_parse(source)) if isinstance(node, ast.Name)]
    magics = re.findall(r"\w+", " ".join(re.findall(r"^\s*[%!].*", source, flags=re.MULTILINE)))
    return {*words, *magics, *(node.id for node in nodes if isinstance(node.ctx, ast.Load))}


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
    code = [text.strip() for kind, text, _ in cells if kind == "code"]
    start = max((at for at, text in enumerate(code) if "from_notebook" in text), default=len(code))
    return Notebook(
        file,
        title,
        summary=rest.strip().partition("\n\n")[0],
        parameters=assignments_in(next((text for _, text, tags in cells if "parameters" in tags), "")),
        names_read={name for text in code for name in names_read(text)},
        later_cells=set(code[start + 1 :]) - set(code[: start + 1]),
        paper=own.get("paper", ""),
        protocol=own.get("protocol"),
        covers=dict(own.get("covers", {})),
        first=own.get("first", False),
        timed=own.get("timed", False),
        only_when_named=own.get("only_when_named", False),
        shares_kernel=own.get("shares_kernel", False) and _is_shipped(file),
    )


def _is_shipped(file: Path) -> bool:
    """A copy inherits a shipped notebook's metadata, and may then be changed in any way."""
    original = bundled("notebooks") / file.name
    return original.is_file() and filecmp.cmp(file, original, shallow=False)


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
