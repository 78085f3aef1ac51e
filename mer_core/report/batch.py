"""From notebooks to a folder of pages. One that fails or lacks its data stops no other."""

import sys
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from papermill import PapermillExecutionError

from mer_core.errors import DryRun, Skipped, UserError
from mer_core.notebooks import Notebook
from mer_core.params import Params, merge
from mer_core.report.contents import Contents
from mer_core.report.kernels import Kernels
from mer_core.report.pages import make_page, take_notes
from mer_core.report.provenance import provenance
from mer_core.report.scrubbing import scrub, scrubber
from mer_core.run.estimates import in_words


def _values(params: Params, notebook: Notebook) -> dict[str, Any]:
    own = {name: value for name, value in params.notebook.items() if name in notebook.parameters}
    # What was given goes over the notebook's own cell, even if it is the default.
    given = params.model_dump(mode="json", exclude_unset=True, exclude={"notebook"})
    anywhere = params.with_absolute_paths()
    changed = anywhere.model_dump(mode="json", exclude_defaults=True, exclude={"notebook"})
    return {**merge(given, changed), "name": params.name, **own}


def write_pages(
    notebooks: Sequence[Notebook],
    params: Params,
    contents: Contents,
    private: Sequence[Path],
    kernels: Kernels,
) -> dict[str, str]:
    """Write each notebook's page, and the index. Return why each notebook that failed did."""
    failures, without_paths = {}, scrubber(private)

    def publish(executed: Any, notebook: Notebook) -> None:
        scrub(executed, without_paths)
        about = provenance(notebook, params)
        about["command"] = without_paths(about["command"])
        contents.publish(notebook.name, make_page(executed, notebook, about, contents.synthetic))

    contents.expect(notebooks)
    with ThreadPoolExecutor(1) as writer:  # a page is written while the next notebook runs
        writing: list[Future] = []
        for at, notebook in enumerate(notebooks, 1):
            for page in (page for page in writing if notebook.timed or page.done()):
                page.result()
            print(f"[{at}/{len(notebooks)}] {notebook.title}", file=sys.stderr)
            try:
                executed = kernels.execute(notebook, _values(params, notebook), "page", contents.synthetic)
            except (PapermillExecutionError, RuntimeError, ValueError) as error:
                kind, reason = _kind_and_reason(error)
                if kind == Skipped.__name__:
                    print(f"  skipped: {reason}", file=sys.stderr)
                    writing.append(writer.submit(contents.mark, notebook.name, skipped=without_paths(reason)))
                else:
                    failures[notebook.name] = f"{kind}: {reason}"
                    writing.append(writer.submit(contents.mark, notebook.name, failed=True))
            else:
                writing.append(writer.submit(publish, executed, notebook))
    for page in writing:
        page.result()
    return failures


def estimate(notebooks: Sequence[Notebook], params: Params, kernels: Kernels, each: bool) -> str:
    """Go through the notebooks without training, and return their total. `each` also prints every one's."""
    total: dict[str, Any] = {}
    for notebook in notebooks:
        try:
            executed = kernels.execute(notebook, _values(params.but(dry_run=True), notebook), "plan", False)
        except (RuntimeError, ValueError) as error:
            raise UserError(f"{notebook.name} would fail: {_kind_and_reason(error)[1]}") from None
        costs = dict(take_notes(executed)["costs"])
        errors = [
            out for cell in executed.cells for out in cell.get("outputs", []) if out.output_type == "error"
        ]
        # After a cell has stopped, later ones may lack its variables. So only the first error counts.
        first = errors[0] if errors else None
        if first and first.ename == Skipped.__name__:
            outcome = f"skipped: {first.evalue}"
        elif first and first.ename != DryRun.__name__ and not costs:
            outcome = f"would fail: {first.evalue}"
        else:
            outcome = in_words({key: cost for key, cost in costs.items() if key not in total})
        if each:
            print(f"{notebook.name}: {outcome}", flush=True)
        total |= costs
    return f"To train in all: {in_words(total)}"


def _kind_and_reason(error: Exception) -> tuple[str, str]:
    if isinstance(error, PapermillExecutionError):
        if error.ename == MemoryError.__name__:
            return UserError.__name__, "it ran out of memory"
        return error.ename, error.evalue
    if isinstance(error, RuntimeError):  # all that nbclient raises
        return "DeadKernel", "its kernel died, perhaps for lack of memory"
    return UserError.__name__, f"it cannot be read as a notebook: {error}"
