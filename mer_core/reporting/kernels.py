"""Running notebooks through papermill, each in a kernel of its own."""

import logging
import os
import re
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import nbformat
import papermill
import zmq
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import KernelManager

from mer_core.params import Params
from mer_core.reporting import attachments
from mer_core.reporting.notebooks import Notebook

_START_SECONDS = 600  # importing torch from a cold network disk can take minutes
_STARTED_AHEAD = 2  # kernels. With a full store, importing takes most of a notebook's time.


class _Kernel(KernelManager):
    """This very Python, whatever a user has registered under the name python3."""

    def __init__(self, notebook: Notebook) -> None:
        super().__init__(
            kernel_name="python3",
            kernel_spec_manager=KernelSpecManager(kernel_dirs=[]),
            client_class="jupyter_client.asynchronous.AsyncKernelClient",
            transport_encryption="auto" if zmq.has("curve") else "disabled",
        )
        self._clients: list[Any] = []
        modules = re.findall(r"^from (mer_core[\w.]*) import", notebook.code, re.MULTILINE)
        warm_up = f"[__import__(name) for name in {['mer_core.study', *modules]}]"
        self.start_kernel(
            extra_arguments=[f"--IPKernelApp.code_to_run={warm_up};", "--HistoryManager.enabled=False"],
            env=os.environ | {attachments.VARIABLE: "1"},
            # Cells' messages come through papermill. What is left is workers' complaints at being shut down.
            stderr=subprocess.DEVNULL,
        )

    def client(self, **options: Any) -> Any:
        self._clients.append(super().client(**options))
        return self._clients[-1]

    def stop(self) -> None:
        for client in self._clients:
            client.stop_channels()
        self.finish_shutdown(waittime=5 if self.shutting_down else 0)
        self.cleanup_resources()

    def dismiss(self) -> None:
        """Without waiting: unloading torch takes a second."""
        self.shutting_down = True
        self.request_shutdown()


@contextmanager
def executing(
    notebooks: Sequence[Notebook], params: Params
) -> Iterator[Callable[[int], nbformat.NotebookNode]]:
    """A function that runs the notebook at a position, to be called with each in turn."""
    kernels: list[_Kernel] = []
    values = {"name": params.name, **params.model_dump(mode="json", exclude_defaults=True)}

    def execute(at: int) -> nbformat.NotebookNode:
        for notebook in notebooks[len(kernels) : at + 1 + _STARTED_AHEAD]:
            if any(each.timed for each in notebooks[at : len(kernels)]):
                break
            kernels.append(_Kernel(notebook))
            started.callback(kernels[-1].stop)
        try:
            return papermill.execute_notebook(
                str(notebooks[at].file),
                None,  # nothing is written until it has been scrubbed
                parameters=values,
                kernel_name="python3",
                language="python",
                km=kernels[at],
                start_timeout=_START_SECONDS,
                progress_bar=False,
                request_save_on_cell_execute=False,
                stderr_file=sys.stderr,  # the notebook's own progress bars
            )
        except KeyboardInterrupt:
            logging.getLogger("asyncio").disabled = True  # it would report the cell that we now cut off
            kernels[at].signal_kernel(signal.SIGTERM)
            raise
        finally:
            kernels[at].dismiss()

    with ExitStack() as started:
        yield execute
