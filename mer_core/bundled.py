"""Where the notebooks and params are: the shipped ones, or a project's own copies."""

import shutil
from pathlib import Path

from mer_core.errors import require_empty

_MARKER = "mer-project.txt"  # without it, a stranger's folder called notebooks would be run


def bundled(folder: str) -> Path:
    """Inside the package when installed from a wheel, and beside it in a checkout."""
    package = Path(__file__).parent
    return inside if (inside := package / "shipped" / folder).is_dir() else package.parent / folder


def in_use(folder: str) -> Path:
    """That of the project that the working directory lies in, or else the shipped one."""
    projects = (each for each in (Path.cwd(), *Path.cwd().parents) if (each / _MARKER).is_file())
    return project / folder if (project := next(projects, None)) else bundled(folder)


def start_project(project: Path) -> None:
    patterns = {"notebooks": "*.ipynb", "params": "*.yaml"}
    for folder in patterns:
        require_empty(project / folder)
    for folder, pattern in patterns.items():
        (project / folder).mkdir(parents=True, exist_ok=True)
        for file in bundled(folder).glob(pattern):
            shutil.copyfile(file, project / folder / file.name)
    note = "While this file is here, `mer` takes its notebooks and params from the folders beside it.\n"
    (project / _MARKER).write_text(note, encoding="utf-8")
