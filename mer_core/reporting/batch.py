"""Running notebooks through papermill into a folder of pages."""

import re
import sys
from collections.abc import Sequence
from pathlib import Path

import nbformat
import papermill
import zmq
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient.exceptions import DeadKernelError
from traitlets import default

from mer_core.bundled import bundled
from mer_core.errors import DryRun, UserError, unknown
from mer_core.evaluation.execution import Execution
from mer_core.evaluation.fingerprint import key_of
from mer_core.evaluation.store import write_atomically
from mer_core.reporting import pages
from mer_core.study import Study


class _OwnKernel(AsyncKernelManager):
    """This very Python, whatever a user has registered under the name python3."""

    @default("kernel_spec_manager")
    def _no_registered_kernels(self) -> KernelSpecManager:
        return KernelSpecManager(kernel_dirs=[])

    @default("transport_encryption")
    def _encrypted_where_possible(self) -> str:
        return "auto" if zmq.has("curve") else "disabled"


def shipped_notebooks() -> list[Path]:
    return sorted(bundled("notebooks").glob("*.ipynb"))


def find_notebooks(choices: Sequence[str]) -> list[Path]:
    """Files, or shipped notebooks by name, with or without their number. None means all."""
    shipped = {
        name: file for file in shipped_notebooks() for name in (file.stem, file.stem.partition("-")[2])
    }
    found = []
    for choice in choices:
        if (file := Path(choice)).suffix != ".ipynb" or not file.is_file():
            if (name := choice.removesuffix(".ipynb")) not in shipped:
                raise UserError(
                    unknown("notebook", choice, [name for name in shipped if not name[0].isdigit()])
                )
            file = shipped[name]
        found.append(file)
    return found or shipped_notebooks()


def write_reports(study: Study, notebooks: Sequence[Path], folder: Path) -> dict[str, str]:
    """Write each notebook's page, and the index. Returns why each notebook that failed did."""
    # Pages of other params or data would pass for new, and may show faces that these params withhold.
    clips = [[clip.id, clip.label, clip.digest] for dataset in study.datasets for clip in dataset]
    key = key_of(study.params.model_dump(mode="json", exclude={*Execution.model_fields, "data"}), clips)
    contents = pages.Contents.open(folder, key)
    for notebook in notebooks:
        contents.withdraw(notebook.stem)
    failures = {}
    for number, notebook in enumerate(notebooks, 1):
        title, summary = pages.heading(nbformat.read(notebook, as_version=4), notebook.stem)
        print(f"[{number}/{len(notebooks)}] {title}", file=sys.stderr)
        try:
            executed = pages.scrubbed(_execute(notebook, study))
            write_atomically(contents.notebook(notebook.stem), nbformat.writes(executed).encode())
            write_atomically(contents.page(notebook.stem), pages.to_html(executed, title, study).encode())
        except papermill.PapermillExecutionError as error:
            failures[notebook.stem] = f"{error.ename}: {error.evalue}"
        except DeadKernelError:
            failures[notebook.stem] = "its kernel died, perhaps for lack of memory"
        contents.add(notebook.stem, title, summary, notebook.stem in failures, study)
    return failures


def protocols_of(notebooks: Sequence[Path]) -> set[str]:
    """Those that the notebooks ask for by name."""
    cells = [cell for file in notebooks for cell in nbformat.read(file, as_version=4).cells]
    return {
        name for cell in cells for name in re.findall(r'from_notebook\(.*protocol="([^"]+)"', cell.source)
    }


def estimate_reports(study: Study, notebooks: Sequence[Path]) -> None:
    """Run each notebook up to its first training, where it prints its estimate and stops."""
    for notebook in notebooks:
        print(notebook.stem, file=sys.stderr)
        try:
            _execute(notebook, study)
        except papermill.PapermillExecutionError as error:
            if error.ename != DryRun.__name__:
                raise UserError(f"{notebook.stem} would fail: {error.evalue}") from None


def _execute(notebook: Path, study: Study) -> nbformat.NotebookNode:
    return papermill.execute_notebook(
        str(notebook),
        None,  # nothing is written until it has been scrubbed
        parameters={"name": study.params.name, **study.params.model_dump(mode="json", exclude_defaults=True)},
        kernel_name="python3",
        kernel_manager_class=_OwnKernel,
        progress_bar=False,
        request_save_on_cell_execute=False,
        stderr_file=sys.stderr,  # the notebook's own progress bars
    )
