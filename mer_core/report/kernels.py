"""Running notebooks through papermill."""

import logging
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import nbformat
import papermill
import zmq
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import KernelManager

from mer_core.notebooks import Notebook
from mer_core.run.store import store_folder

_START_SECONDS = 600  # importing torch from a cold network disk can take minutes
_WARM_UP = (
    "import mer_core.run.garbage; mer_core.run.garbage.collect_seldom(); "
    "import mer_core.study, mer_core.report.display; del mer_core"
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
        module = "__import__('mer_core.report.display').report.display"  # which leaves no name behind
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
                executed = _run(content, values, kernel, watch)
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


def _run(content: nbformat.NotebookNode, values: dict[str, Any], kernel: _Kernel, watch: _Watch) -> Any:
    logging.getLogger("papermill").setLevel(
        logging.ERROR
    )  # it warns of params that a notebook does not declare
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
