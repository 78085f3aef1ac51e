"""Where fits run: the one interface, and local processes of one thread each."""

import os
import signal
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Future
from typing import Any

import loky
import psutil

from mer_core.run.garbage import collect_seldom
from mer_core.run.tasks import Task
from mer_core.run.threads import one_thread

_IDLE_SECONDS = 300
_WORKER_ENVIRONMENT = {
    **dict.fromkeys(
        ["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"], "1"
    ),
    # glibc would hand each step's activations back to the system and fault them in again: 12% of a step.
    **dict.fromkeys(["MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_"], str(2**30)),
    "LOKY_MAX_MEMORY_LEAK_SIZE": "1e15",  # loky would take importing torch for a leak, and restart the worker
}


class Workers(ABC):
    """Each slot runs one task at a time."""

    are_elsewhere = True  # in other processes

    @abstractmethod
    def slots(self) -> list[Any]:
        """Return those that exist now, busy or not."""

    @abstractmethod
    def submit(self, slot: Any, work: Callable, task: Task) -> Future:
        """Run `work(task, device, tick)` there."""

    @abstractmethod
    def was_lost(self, slot: Any, future: Future) -> bool:
        """Return whether a finished task was killed or ran out of memory, and so is worth another try."""

    @abstractmethod
    def progress(self) -> float:
        """Return what has been ticked off since the last call."""

    def stop(self, busy: list[Any]) -> None:  # noqa: B027
        """Stop the tasks in these slots."""

    def close(self) -> None:  # noqa: B027
        """Give back what the workers hold."""


class ThisProcess(Workers):
    """Fits run right here, so that `print` and a debugger work."""

    are_elsewhere = False

    def __init__(self, device: str) -> None:
        self._device, self._done = device, 0.0

    def slots(self) -> list[int]:
        return [0]

    def submit(self, slot: int, work: Callable, task: Task) -> Future:
        def tick(flops: float) -> None:
            self._done += flops

        future: Future = Future()
        with one_thread():
            future.set_result(work(task, self._device, tick))
        return future

    def was_lost(self, slot: int, future: Future) -> bool:
        return False

    def progress(self) -> float:
        done, self._done = self._done, 0.0
        return done


class _Process:
    """A pool of its own, so that its death takes no other worker along."""

    def __init__(self) -> None:
        self.ticks = loky.backend.get_context().SimpleQueue()
        self.pool = loky.ProcessPoolExecutor(
            1,
            timeout=_IDLE_SECONDS,
            env=_WORKER_ENVIRONMENT,
            initializer=_start,
            initargs=(self.ticks, os.getpid()),
        )


_PROCESSES: dict[int, _Process] = {}  # by slot. They outlive a run, since importing torch takes seconds.


def _stop(slot: int) -> None:
    if process := _PROCESSES.pop(slot, None):
        process.pool.shutdown(kill_workers=True)


class LocalWorkers(Workers):
    def __init__(self, devices: list[str]) -> None:
        self._devices = dict(enumerate(devices))
        self.stop(list(_PROCESSES.keys() - self._devices.keys()))

    def slots(self) -> list[int]:
        return list(self._devices)

    def submit(self, slot: int, work: Callable, task: Task) -> Future:
        if slot not in _PROCESSES:
            _PROCESSES[slot] = _Process()
        try:
            return _PROCESSES[slot].pool.submit(_run, work, task, self._devices[slot])
        except BrokenExecutor:  # it was killed while idle
            _stop(slot)
            return self.submit(slot, work, task)

    def was_lost(self, slot: int, future: Future) -> bool:
        if not isinstance(future.exception(), BrokenExecutor | MemoryError):
            return False
        _stop(slot)
        if len(self._devices) > 1:  # memory is the likeliest cause, so go on with one fewer
            del self._devices[slot]
        return True

    def progress(self) -> float:
        done = 0.0
        for process in _PROCESSES.values():
            while not process.ticks.empty():
                done += process.ticks.get()
        return done

    def stop(self, busy: list[int]) -> None:
        for slot in busy:
            _stop(slot)

    def close(self) -> None:
        # An idle process would keep its GPU's memory.
        self.stop([slot for slot, device in self._devices.items() if device != "cpu"])


_ticks: Any = None  # in a worker, the queue to the progress bar


def _run(work: Callable, task: Task, device: str) -> Any:
    return work(task, device, _ticks.put)


def _start(ticks: Any, parent: int) -> None:
    global _ticks
    _ticks = ticks
    collect_seldom()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    threading.Thread(target=_leave_with, args=(psutil.Process(parent),), daemon=True).start()


def _leave_with(parent: psutil.Process) -> None:
    try:
        while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
            threading.Event().wait(0.5)
    finally:
        os._exit(1)
