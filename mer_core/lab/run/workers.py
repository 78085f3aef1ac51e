"""Where fits run: in this process, in local processes of one thread each, or on a Dask cluster."""

import os
import signal
import threading
import uuid
from abc import ABC, abstractmethod
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, CancelledError, Future
from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import loky
import psutil

from mer_core.errors import UserError
from mer_core.lab.run import collect_seldom
from mer_core.lab.run.execution import CONNECT_SECONDS, Execution, client_of, one_thread, vet
from mer_core.lab.run.fits import Fit
from mer_core.lab.run.tasks import Task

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


_ONE_FIT_AT_A_TIME = threading.Lock()  # a process has one stream of random numbers


class ClusterWorkers(Workers):
    """A Dask cluster that shares no disk with this machine.

    We place the tasks, one per worker process, and send each worker its own copy of the inputs. Dask would
    drop a shared copy between folds, and fetch it again.
    """

    def __init__(self, address: str, device: str, most: int | None) -> None:
        self._client, self._device, self._most = client_of(address), device, most
        self._vetted: set[str] = set()
        self._sent: dict[str, list[tuple[set[str], Any]]] = defaultdict(list)  # input keys, and their future
        self._ticks, self._topic = deque[float](), f"mer-{uuid.uuid4().hex}"
        self._client.subscribe_topic(self._topic, lambda event: self._ticks.append(event[1]))

    def slots(self) -> list[str]:
        if self._client.status != "running":
            raise UserError("the Dask scheduler has gone. Finished folds are kept: run again")
        workers = sorted(self._client.nthreads())[: self._most]
        if new := [worker for worker in workers if worker not in self._vetted]:
            vet(self._client, new)
            self._vetted.update(new)
        return workers

    def submit(self, slot: str, work: Callable, task: Task) -> Future:
        def send(**content: Any) -> Any:  # wrapped, or Dask would take each array for a task's result
            parcel = SimpleNamespace(**content)
            return self._client.scatter(parcel, workers=[slot], hash=False, timeout=CONNECT_SECONDS)

        try:
            if missing := set(task.arrays).difference(*(keys for keys, _ in self._sent[slot])):
                self._sent[slot].append((missing, send(arrays={key: task.arrays[key] for key in missing})))
            bare = replace(task, arrays={}, store=None, module_folders=[])
            parcels = [send(task=bare), *(each for _, each in self._sent[slot])]
            executor = self._client.get_executor(workers=[slot], allow_other_workers=True, pure=False)
            return executor.submit(_run_on_cluster, work, self._device, self._topic, *parcels)
        except OSError, CancelledError:  # the worker has just gone
            lost: Future = Future()
            lost.set_exception(CancelledError())
            return lost

    def was_lost(self, slot: str, future: Future) -> bool:
        import distributed

        if future.cancelled() or isinstance(
            future.exception(), distributed.KilledWorker | CancelledError | MemoryError
        ):
            self._sent.pop(slot, None)
            return True
        return False

    def progress(self) -> float:
        return sum(self._ticks.popleft() for _ in range(len(self._ticks)))

    def close(self) -> None:
        if self._client.status == "running":
            self._client.cancel([future for parcels in self._sent.values() for _, future in parcels])
            self._client.unsubscribe_topic(self._topic)


def _run_on_cluster(
    work: Callable, device: str, topic: str, own: SimpleNamespace, *inputs: SimpleNamespace
) -> Any:
    import distributed

    worker = distributed.get_worker()
    key = worker.get_current_task()

    def tick(amount: float) -> None:
        if worker.state.tasks[key].state == "cancelled":  # Dask cannot interrupt a thread
            raise CancelledError
        worker.log_event(topic, amount)

    arrays = {name: array for parcel in inputs for name, array in parcel.arrays.items()}
    task = replace(own.task, arrays=arrays)
    with _ONE_FIT_AT_A_TIME, one_thread():
        return work(task, device, tick)


_TRAINING_COPIES = 6  # of the weights in memory: gradients, Adam's moments, activations and a copy to save


@contextmanager
def workers_for(fits: Sequence[Fit], execution: Execution) -> Iterator[Workers]:
    """Give workers for fits that either all use the chosen device, or all run on CPUs."""
    device = execution.find_device() if fits[0].stage.uses_device else "cpu"
    if execution.scheduler:
        workers: Workers = ClusterWorkers(execution.scheduler, device, execution.workers or None)
    elif execution.workers == 0:
        workers = ThisProcess(device)
    else:
        largest = max(fit.stage.weight_bytes for fit in fits)
        workers = LocalWorkers(execution.local_slots(device, _TRAINING_COPIES * largest))
    try:
        yield workers
    finally:
        workers.close()
