"""Finding notebooks, and what each says about itself in its title and its `mer` metadata."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import nbformat

from mer_core.bundled import in_use
from mer_core.errors import UserError, unknown


@dataclass(frozen=True)
class Notebook:
    file: Path
    title: str
    summary: str
    code: str
    paper: str
    covers: dict[str, str]  # each table or figure of that paper, to the dataset that it alone needs, if any
    timed: bool  # it measures speed, so nothing else may run beside it
    only_when_named: bool

    @property
    def name(self) -> str:
        return self.file.stem

    @property
    def protocol(self) -> str | None:
        found = re.search(r'from_notebook\(.*protocol="([^"]+)"', self.code)
        return found[1] if found else None


def read_notebook(file: Path) -> Notebook:
    """A file that is no notebook gets a bare entry, and fails in its turn."""
    try:
        content = nbformat.read(file, as_version=4)
    except (ValueError, nbformat.ValidationError):
        content = nbformat.v4.new_notebook()
    texts = (cell.source for cell in content.cells if cell.cell_type == "markdown")
    heading = next((text[2:] for text in texts if text.startswith("# ")), file.stem)
    title, _, rest = heading.partition("\n")
    own = content.metadata.get("mer", {})
    return Notebook(
        file,
        title,
        summary=rest.strip().partition("\n\n")[0],
        code="\n".join(cell.source for cell in content.cells if cell.cell_type == "code"),
        paper=own.get("paper", ""),
        covers=dict(own.get("covers", {})),
        timed=own.get("timed", False),
        only_when_named=own.get("only_when_named", False),
    )


def find_notebooks(choices: Sequence[str] = ()) -> list[Notebook]:
    """Files, or notebooks by name with or without their number. None means all that run unasked."""
    files = sorted(in_use("notebooks").glob("*.ipynb"))
    known = {name: file for file in files for name in (file.stem, re.sub(r"^\d+-", "", file.stem))}
    chosen = []
    for choice in choices:
        if (file := Path(choice)).suffix != ".ipynb" or not file.is_file():
            if (name := choice.removesuffix(".ipynb")) not in known:
                raise UserError(
                    unknown("notebook", choice, [name for name in known if not name[0].isdigit()])
                )
            file = known[name]
        chosen.append(file.absolute())
    notebooks = [
        each
        for each in map(read_notebook, dict.fromkeys(chosen or files))
        if chosen or not each.only_when_named
    ]
    pages = ["index", *(each.name.lower() for each in notebooks)]
    if twice := [page for page in pages if pages.count(page) > 1]:
        raise UserError(f"two pages would be called {twice[0]}: rename a notebook")
    if not notebooks:
        raise UserError(f"there are no notebooks in {in_use('notebooks')}")
    return notebooks
