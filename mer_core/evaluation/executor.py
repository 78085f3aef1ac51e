"""Where work runs: clips on threads, folds in worker processes of one thread each."""

import os
import shutil
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from functools import cache
from typing import Any, TypeVar

import cv2
import loky
import psutil
from loky.process_executor import TerminatedWorkerError
from pydantic import Field, PositiveInt
from threadpoolctl import threadpool_limits

from mer_core.errors import UserError
from mer_core.evaluation.progress import progress_bar
from mer_core.settings import Settings

Item = TypeVar("Item")
Result = TypeVar("Result")

_BYTES_PER_WORKER = 1.5e9
_IDLE_SECONDS = 300
_WORKER_ENVIRONMENT = {
    **dict.fromkeys(
        ["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"], "1"
    ),
    # glibc would hand each step's activations back to the system and fault them in again: 12% of a step.
    **dict.fromkeys(["MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_"], str(2**30)),
    "LOKY_MAX_MEMORY_LEAK_SIZE": "1e15",  # loky would take importing torch for a leak, and restart the worker
}
_ticks: Any = None  # in a worker, the queue to the progress bar


class Execution(Settings):
    """How work is run. None of it is part of a key."""

    workers: PositiveInt | None = None  # by default, as many as cores and memory allow
    device: str = Field(default="auto", pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$")

    def find_device(self) -> str:
        if self.device == "cpu" or (self.device == "auto" and not shutil.which("nvidia-smi")):
            return "cpu"  # without the seconds that importing torch takes
        import torch

        if self.device == "auto":
            return "cuda" if torch.cuda.is_available() else "cpu"
        gpus = torch.cuda.device_count() if self.device != "mps" else int(torch.backends.mps.is_available())
        if (torch.device(self.device).index or 0) >= gpus:
            raise UserError(f"torch cannot use the device {self.device} here")
        return self.device

    def processors(self, model_bytes: int = 0) -> int:
        affordable = int(psutil.virtual_memory().total // (_BYTES_PER_WORKER + model_bytes))
        return self.workers or max(1, min(loky.cpu_count(only_physical_cores=True), affordable))


def map_on_threads(
    work: Callable[[Item], Result], items: Sequence[Item], description: str, execution: Execution
) -> list[Result]:
    """For decoding and motion analysis, which run outside the interpreter lock and need no start-up."""
    opencv_threads = cv2.getNumThreads()
    cv2.setNumThreads(1)
    pool = ThreadPoolExecutor(execution.processors())
    try:
        with threadpool_limits(1), progress_bar(description, len(items)) as bar:
            results = []
            for result in pool.map(work, items):
                results.append(result)
                bar.update()
            return results
    finally:
        pool.shutdown(cancel_futures=True)
        cv2.setNumThreads(opencv_threads)


def tick(amount: float) -> None:
    """Tell the progress bar, from a worker, that some of the work is done."""
    _ticks.put(amount)


def map_on_workers(
    work: Callable[[Item], Result], waiting: deque[Item], workers: int, count: int = 1, total: float = 1
) -> Iterator[tuple[Item, Result]]:
    """Yield results as they finish. The caller may add to `waiting` meanwhile, to `count` items in all.

    `work` ticks off `total` between them.
    """
    queue = _tick_queue()
    pool = loky.get_reusable_executor(
        workers,
        timeout=_IDLE_SECONDS,
        env=_WORKER_ENVIRONMENT,
        initializer=_start_worker,
        initargs=(queue, os.getpid()),
    )
    pending: dict[Future, Item] = {}
    done = 0
    try:
        with progress_bar("Training", total) as bar:
            while pending or waiting:
                while waiting and len(pending) <= workers:
                    pending[pool.submit(work, waiting[0])] = waiting[0]
                    waiting.popleft()
                finished, _ = wait(pending, timeout=0.5, return_when=FIRST_COMPLETED)
                for future in sorted(finished, key=lambda future: future.exception() is not None):
                    yield pending[future], future.result()
                    del pending[future]
                    done += 1
                bar.set_postfix_str(f"{done} of {count} fits", refresh=False)
                while not queue.empty():
                    bar.update(min(queue.get(), total - bar.n))
    except TerminatedWorkerError:
        raise UserError(
            "a worker was killed, perhaps for lack of memory. "
            "Finished folds are kept: run again, with fewer --workers"
        ) from None
    finally:
        if pending:
            pool.shutdown(kill_workers=True)
            _tick_queue.cache_clear()  # a killed worker may hold its lock


@cache
def _tick_queue() -> Any:
    return loky.backend.get_context().SimpleQueue()


def _start_worker(queue: Any, parent: int) -> None:
    global _ticks
    _ticks = queue
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    threading.Thread(target=_leave_with, args=(psutil.Process(parent),), daemon=True).start()


def _leave_with(parent: psutil.Process) -> None:
    try:
        while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
            threading.Event().wait(0.5)
    finally:
        os._exit(1)
