"""`mer report`: from notebooks, through papermill, to a folder of pages. One that fails stops no other."""

import logging
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import nbformat
import papermill
import zmq
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import KernelManager
from papermill import PapermillExecutionError

from mer_core.errors import UserError
from mer_core.lab import DryRun, Skipped
from mer_core.lab.data.footage import footage_of
from mer_core.lab.files import outside_data, store_folder
from mer_core.lab.notebooks import Notebook
from mer_core.lab.params import OTHERS, Params, merge
from mer_core.lab.report.contents import Contents, free_folder
from mer_core.lab.report.pages import make_page, scrub, scrubber, take_notes
from mer_core.lab.report.provenance import provenance
from mer_core.lab.run.execution import Execution
from mer_core.lab.run.keys import key_of
from mer_core.lab.run.scheduler import costs_in_words
from mer_core.lab.study import Study

_START_SECONDS = 600  # importing torch from a cold network disk can take minutes
_WARM_UP = (
    "import mer_core.lab.run; mer_core.lab.run.collect_seldom(); "
    "import mer_core.lab.study, mer_core.lab.report.figures; del mer_core"
)
QUIET_SECONDS = 60  # after which a cell that shows no sign of life is named


class _Kernel(KernelManager):
    """This very Python, whatever a user has registered under the name python3."""

    def __init__(self) -> None:
        encrypted = self.class_traits().get("transport_encryption") and zmq.has("curve")
        super().__init__(
            kernel_name="python3",
            kernel_spec_manager=KernelSpecManager(kernel_dirs=[]),
            client_class="jupyter_client.asynchronous.AsyncKernelClient",
            **({"transport_encryption": "auto"} if encrypted else {}),
        )
        self._clients: list[Any] = []
        self.is_used = False
        self.start_kernel(
            extra_arguments=[f"--IPKernelApp.code_to_run={_WARM_UP}", "--HistoryManager.enabled=False"],
            # Cells' messages come through papermill. What is left is workers' complaints at being shut down.
            stderr=subprocess.DEVNULL,
            env=os.environ | {"MER_CACHE": str(store_folder())},  # a notebook runs in its own folder
        )

    def client(self, **options: Any) -> Any:
        self._clients.append(super().client(**options))
        return self._clients[-1]

    def close_clients(self) -> None:
        while self._clients:
            self._clients.pop().stop_channels()

    def stop(self) -> None:
        self.close_clients()
        self.shutdown_kernel(now=True)  # it holds nothing that is not stored, and its workers follow it


class _Watch:
    """Passes a notebook's progress bars on, and names a cell that has gone quiet."""

    def __init__(self, notebook: Notebook) -> None:
        self._notebook, self._cell, self._done = notebook, "", threading.Event()
        self._started = self._heard = time.monotonic()
        self.cells: list[Any] = []  # that have started

    def cell_starts(self, cell: Any, cell_index: int) -> None:
        self.cells.append(cell)
        self._cell = cell.source.strip().partition("\n")[0][:60]
        self._started = self._heard = time.monotonic()

    def write(self, text: str) -> None:
        self._heard = time.monotonic()
        sys.stderr.write(text)

    def flush(self) -> None:
        sys.stderr.flush()

    @contextmanager
    def watching(self) -> Iterator[None]:
        threading.Thread(target=self._watch, daemon=True).start()
        try:
            yield
        finally:
            self._done.set()

    def _watch(self) -> None:
        while not self._done.wait(QUIET_SECONDS / 10):
            if time.monotonic() - self._heard >= QUIET_SECONDS:
                seconds = time.monotonic() - self._started
                self.write(
                    f"  {self._notebook.name}: still in the cell “{self._cell}” after {seconds:.0f} s\n"
                )


class Kernels:
    """Notebooks that allow it share one kernel, so that torch and the workers start only once."""

    def __init__(self) -> None:
        self._shared: _Kernel | None = _Kernel()  # it starts while the data is being checked

    def __enter__(self) -> Kernels:
        return self

    def __exit__(self, *_: object) -> None:
        if self._shared:
            self._shared.stop()

    def execute(
        self, notebook: Notebook, values: dict[str, Any], mode: str, synthetic: bool
    ) -> nbformat.NotebookNode:
        """Run a notebook. In the mode "plan", an error in one cell does not stop the next."""
        content = nbformat.read(notebook.file, as_version=4)
        if mode == "plan":
            for cell in content.cells:
                cell.metadata["tags"] = [*cell.metadata.get("tags", []), "raises-exception"]
        module = "__import__('mer_core.lab.report.figures').lab.report.figures"  # which leaves no name behind
        start = (
            f"{module}.start_page(get_ipython(), {mode!r}, {synthetic}, {str(notebook.file.absolute())!r})"
        )
        content.cells.insert(0, nbformat.v4.new_code_cell(start))
        if not any("parameters" in cell.metadata.get("tags", []) for cell in content.cells):
            content.cells.insert(
                1, nbformat.v4.new_code_cell("params = None", metadata={"tags": ["parameters"]})
            )
        if content.nbformat_minor < 5:
            for cell in content.cells:
                cell.pop("id", None)

        if self._shared and (notebook.shares_kernel or not self._shared.is_used):
            kernel, self._shared = self._shared, None
        else:
            kernel = _Kernel()
        kernel.is_used = True
        watch, is_sound = _Watch(notebook), False
        try:
            with watch.watching():
                executed = _run_papermill(content, values, kernel, watch)
            is_sound = True
        except papermill.PapermillExecutionError:
            is_sound = True
            if mode != "plan":
                raise
            executed = nbformat.NotebookNode(cells=watch.cells)  # papermill raises once all have run
        except KeyboardInterrupt:
            logging.getLogger("asyncio").disabled = True  # it would report the cell that we now cut off
            kernel.signal_kernel(signal.SIGTERM)
            raise
        finally:
            kernel.close_clients()
            if is_sound and notebook.shares_kernel:
                self._shared = kernel
            else:
                kernel.stop()
        executed.cells.pop(0)
        return executed


def _run_papermill(
    content: nbformat.NotebookNode, values: dict[str, Any], kernel: _Kernel, watch: _Watch
) -> Any:
    logging.getLogger("papermill").setLevel(logging.ERROR)  # it warns of params that are not declared
    return papermill.execute_notebook(
        content,
        None,  # nothing is written until it has been scrubbed
        parameters=values,
        kernel_name="python3",
        language="python",
        km=kernel,
        start_timeout=_START_SECONDS,
        progress_bar=False,
        request_save_on_cell_execute=False,
        stderr_file=watch,
        on_cell_execute=watch.cell_starts,
    )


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


def estimate_notebooks(notebooks: Sequence[Notebook], params: Params, kernels: Kernels, each: bool) -> str:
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
            outcome = costs_in_words({key: cost for key, cost in costs.items() if key not in total})
        if each:
            print(f"{notebook.name}: {outcome}", flush=True)
        total |= costs
    return f"To train in all: {costs_in_words(total)}"


def _kind_and_reason(error: Exception) -> tuple[str, str]:
    if isinstance(error, PapermillExecutionError):
        if error.ename == MemoryError.__name__:
            return UserError.__name__, "it ran out of memory"
        return error.ename, error.evalue
    if isinstance(error, RuntimeError):  # all that nbclient raises
        return "DeadKernel", "its kernel died, perhaps for lack of memory"
    return UserError.__name__, f"it cannot be read as a notebook: {error}"


def make_report(
    notebooks: Sequence[Notebook], params: Params, out: Path | None, as_zip: bool
) -> dict[str, str]:
    """Return why each notebook that failed did."""
    usual = outside_data(out or Path("reports", params.name), params.data)
    params.find_device()
    with Kernels() as kernels:
        study = Study(params, neutral_ids=not params.show_names)
        for protocol in {notebook.protocol for notebook in notebooks} - {None}:
            Study(params, protocol=protocol)  # its further clips may have faults of their own
        print(study, flush=True)
        if params.dry_run:
            print(estimate_notebooks(notebooks, params, kernels, each=True))
            return {}

        # Pages of other params or data would pass for these, and may show faces that these params withhold.
        clips = [[clip.id, clip.label, clip.digest] for dataset in study.datasets for clip in dataset]
        key = key_of(params.model_dump(mode="json", exclude={*Execution.model_fields, "data"}), clips)
        synthetic = any(dataset.synthetic for dataset in study.datasets)
        folder = out or free_folder(usual, key)
        contents = Contents(
            folder, key, study._repr_html_(), synthetic, study.corpus.lacks, study.without_micro_expressions
        )
        if as_zip:
            contents.zip_file()
        shipped = [each for each in notebooks if each.shares_kernel]  # others may have side effects
        if params.data and len(shipped) > 1 and not contents.has_pages_of(notebooks):
            print(estimate_notebooks(shipped, params, kernels, each=False), file=sys.stderr)
        print(f"Pages appear in {folder / 'index.html'} as they are finished.", file=sys.stderr)
        failures = write_pages(notebooks, params, contents, _private_paths(study), kernels)
    print(f"Wrote {folder / 'index.html'}" + (f" and {contents.write_zip()}" if as_zip else ""))
    return failures


def _private_paths(study: Study) -> list[Path]:
    params, recording = study.params, study.params.recording
    given = [*params.data, *params.reading.sheets, recording.path, recording.model, recording.truth]
    given += [Path(path) for path in params.pretrain_on if path != OTHERS]
    clips = [*(clip for dataset in study.datasets for clip in dataset), *study.corpus.outside]
    paths = [path.expanduser().absolute() for path in given if path]
    return [
        *paths,
        *(path.resolve() for path in paths),
        *(footage_of(clip).path for clip in clips if clip.footage),
    ]
