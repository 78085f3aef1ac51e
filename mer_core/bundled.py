"""Where the notebooks and params are: the shipped ones, or a project's own copies."""

import shutil
from pathlib import Path

from mer_core.errors import UserError
from mer_core.files import require_empty

_MARKER = "mer-project.txt"  # without it, a stranger's folder called notebooks would be run


def bundled(folder: str) -> Path:
    """Return a shipped folder. It is inside the package in a wheel, and beside it in a checkout."""
    package = Path(__file__).parent
    return inside if (inside := package / "shipped" / folder).is_dir() else package.parent / folder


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
