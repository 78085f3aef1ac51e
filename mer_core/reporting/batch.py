"""From notebooks to a folder of pages. One that fails or lacks its data stops no other."""

import sys
from collections.abc import Sequence
from pathlib import Path

from papermill import PapermillExecutionError

from mer_core.errors import DryRun, Skipped, UserError
from mer_core.evaluation.execution import Execution
from mer_core.evaluation.fingerprint import key_of
from mer_core.params import Params
from mer_core.reporting.contents import Contents, Entry
from mer_core.reporting.kernels import executing
from mer_core.reporting.notebooks import Notebook
from mer_core.reporting.pages import make_page
from mer_core.study import Study


def write_reports(
    study: Study, notebooks: Sequence[Notebook], folder: Path
) -> tuple[Contents, dict[str, str]]:
    """Write each notebook's page, and the index. Also returns why each notebook that failed did."""
    # Pages of other params or data would pass for new, and may show faces that these params withhold.
    clips = [[clip.id, clip.label, clip.digest] for dataset in study.datasets for clip in dataset]
    key = key_of(study.params.model_dump(mode="json", exclude={*Execution.model_fields, "data"}), clips)
    contents, failures = Contents(folder, key, study), {}
    contents.expect({notebook.name: Entry.of(notebook, study) for notebook in notebooks})
    with executing(notebooks, study.params) as execute:
        for at, notebook in enumerate(notebooks):
            print(f"[{at + 1}/{len(notebooks)}] {notebook.title}", file=sys.stderr)
            try:
                executed = execute(at)
            except (PapermillExecutionError, RuntimeError, ValueError) as error:
                kind, reason = _kind_and_reason(error)
                if kind == Skipped.__name__:
                    print(f"  skipped: {reason}", file=sys.stderr)
                    contents.mark(notebook.name, skipped=reason)
                else:
                    failures[notebook.name] = f"{kind}: {reason}"
                    contents.mark(notebook.name, failed=True)
            else:
                contents.publish(notebook.name, make_page(executed, notebook, study))
    return contents, failures


def estimate_reports(params: Params, notebooks: Sequence[Notebook]) -> None:
    """Run each notebook up to its first training, where it prints its estimate and stops."""
    with executing(notebooks, params) as execute:
        for at, notebook in enumerate(notebooks):
            print(notebook.name, file=sys.stderr)
            try:
                execute(at)
            except (PapermillExecutionError, RuntimeError, ValueError) as error:
                kind, reason = _kind_and_reason(error)
                if kind == Skipped.__name__:
                    print(f"  skipped: {reason}", file=sys.stderr)
                elif kind != DryRun.__name__:
                    raise UserError(f"{notebook.name} would fail: {reason}") from None


def _kind_and_reason(error: Exception) -> tuple[str, str]:
    if isinstance(error, PapermillExecutionError):
        return error.ename, error.evalue
    if isinstance(error, RuntimeError):  # all that nbclient raises
        return "DeadKernel", "its kernel died, perhaps for lack of memory"
    return UserError.__name__, f"it cannot be read as a notebook: {error}"
