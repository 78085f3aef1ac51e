"""Fits on a Dask cluster that shares no disk with this machine.

Tasks are placed by us, one per worker process, and each worker is sent its own copy of the inputs:
Dask would drop a shared copy between folds and fetch it again.
"""

import sys
import threading
import uuid
from collections import defaultdict, deque
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from dataclasses import replace
from functools import cache
from types import SimpleNamespace
from typing import Any

import cloudpickle

from mer_core.errors import UserError, requiring
from mer_core.evaluation.execution import local_device
from mer_core.evaluation.fingerprint import version_key
from mer_core.evaluation.jobs import Task
from mer_core.evaluation.threads import serial_libraries
from mer_core.evaluation.workers import Workers

with requiring("cluster"):
    import distributed

_CONNECT_SECONDS = 10
_ONE_FIT_AT_A_TIME = threading.Lock()  # a process has one stream of random numbers


@cache
def _connect(address: str) -> Any:
    try:
        return distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError):
        raise UserError(f"no Dask scheduler answers at {address}") from None


def _client(address: str) -> Any:
    if _connect(address).status != "running":
        _connect.cache_clear()
    return _connect(address)


def _vet(client: Any, workers: list[str]) -> None:
    """Refuse workers whose mer_core is missing or differs from ours."""

    def their_version() -> str:  # sent whole, so that it runs where mer_core cannot be imported
        try:
            from mer_core.evaluation.fingerprint import version_key
        except ImportError:
            return ""
        return version_key()

    for worker, theirs in client.run(their_version, workers=workers, on_error="ignore").items():
        if theirs != version_key():
            raise UserError(
                f"the worker {worker} lacks this version of mer_core: install it, and restart the workers"
            )


@cache
def cluster_device(address: str, choice: str) -> str:
    """The kind of device that all workers can use."""
    if not (client := _client(address)).nthreads():
        print(f"Waiting for a worker to join {address}", file=sys.stderr)
        client.wait_for_workers(1)
    _vet(client, list(threads := client.nthreads()))
    if max(threads.values()) > 1:
        print("A worker process trains one fold at a time: use --nworkers N --nthreads 1.", file=sys.stderr)
    devices = set(client.run(local_device, choice).values())
    return devices.pop() if len(devices) == 1 else "cpu"


class ClusterWorkers(Workers):
    def __init__(self, address: str, device: str, most: int | None) -> None:
        self._client, self._device, self._most = _client(address), device, most
        self._vetted: set[str] = set()
        self._sent: dict[str, list[tuple[set[str], Any]]] = defaultdict(list)  # input keys, and their future
        self._ticks, self._topic = deque[float](), f"mer-{uuid.uuid4().hex}"
        self._client.subscribe_topic(self._topic, lambda event: self._ticks.append(event[1]))

    def slots(self) -> list[str]:
        if self._client.status != "running":
            raise UserError("the Dask scheduler has gone. Finished folds are kept: run again")
        workers = sorted(self._client.nthreads())[: self._most]
        if new := [worker for worker in workers if worker not in self._vetted]:
            _vet(self._client, new)
            self._vetted.update(new)
        return workers

    def submit(self, slot: str, work: Callable, task: Task) -> Future:
        def send(**content: Any) -> Any:  # wrapped, or Dask would take each array for a task's result
            parcel = SimpleNamespace(**content)
            return self._client.scatter(parcel, workers=[slot], hash=False, timeout=_CONNECT_SECONDS)

        try:
            if missing := set(task.arrays).difference(*(keys for keys, _ in self._sent[slot])):
                self._sent[slot].append((missing, send(arrays={key: task.arrays[key] for key in missing})))
            bare = cloudpickle.dumps(replace(task, arrays={}, pretrained=None, store=None))
            parcels = [send(task=bare, pretrained=task.pretrained), *(each for _, each in self._sent[slot])]
            executor = self._client.get_executor(workers=[slot], allow_other_workers=True, pure=False)
            return executor.submit(_run, work, self._device, self._topic, *parcels)
        except (OSError, CancelledError):  # the worker has just gone
            lost: Future = Future()
            lost.set_exception(CancelledError())
            return lost

    def was_lost(self, slot: str, future: Future) -> bool:
        if future.cancelled() or isinstance(
            future.exception(), distributed.KilledWorker | CancelledError | MemoryError
        ):
            self._sent.pop(slot, None)
            return True
        return False

    def progress(self) -> float:
        return sum(self._ticks.popleft() for _ in range(len(self._ticks)))

    def close(self, busy: list[str]) -> None:
        if self._client.status == "running":
            self._client.cancel([future for parcels in self._sent.values() for _, future in parcels])
            self._client.unsubscribe_topic(self._topic)


def _run(work: Callable, device: str, topic: str, own: SimpleNamespace, *inputs: SimpleNamespace) -> Any:
    import torch

    worker = distributed.get_worker()
    key = worker.get_current_task()

    def tick(amount: float) -> None:
        if worker.state.tasks[key].state == "cancelled":  # Dask cannot interrupt a thread
            raise CancelledError
        worker.log_event(topic, amount)

    arrays = {name: array for parcel in inputs for name, array in parcel.arrays.items()}
    task = replace(cloudpickle.loads(own.task), arrays=arrays, pretrained=own.pretrained)
    with _ONE_FIT_AT_A_TIME, serial_libraries():
        torch.set_num_threads(1)  # as in a local worker, so that sums are taken in the same order
        return work(task, device, tick)
