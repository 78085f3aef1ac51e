"""Fits on a Dask cluster that shares no disk with this machine.

Tasks are placed by us, one per worker process, and each worker is sent its own copy of the inputs:
Dask would drop a shared copy between folds and fetch it again.
"""

import threading
import uuid
from collections import defaultdict, deque
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

from mer_core import deferred
from mer_core.errors import UserError
from mer_core.run.dask_client import CONNECT_SECONDS, client_of, vet
from mer_core.run.tasks import Task
from mer_core.run.workers import Workers, one_thread

_ONE_FIT_AT_A_TIME = threading.Lock()  # a process has one stream of random numbers


class ClusterWorkers(Workers):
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
            return executor.submit(_run, work, self._device, self._topic, *parcels)
        except OSError, CancelledError:  # the worker has just gone
            lost: Future = Future()
            lost.set_exception(CancelledError())
            return lost

    def was_lost(self, slot: str, future: Future) -> bool:
        if future.cancelled() or isinstance(
            future.exception(), deferred.distributed.KilledWorker | CancelledError | MemoryError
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


def _run(work: Callable, device: str, topic: str, own: SimpleNamespace, *inputs: SimpleNamespace) -> Any:
    worker = deferred.distributed.get_worker()
    key = worker.get_current_task()

    def tick(amount: float) -> None:
        if worker.state.tasks[key].state == "cancelled":  # Dask cannot interrupt a thread
            raise CancelledError
        worker.log_event(topic, amount)

    arrays = {name: array for parcel in inputs for name, array in parcel.arrays.items()}
    task = replace(own.task, arrays=arrays)
    with _ONE_FIT_AT_A_TIME, one_thread():
        return work(task, device, tick)
