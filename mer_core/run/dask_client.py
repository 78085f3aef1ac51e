"""The connection to a Dask scheduler, whose workers must run the same code as we do."""

import sys
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any

from mer_core import deferred
from mer_core.errors import UserError
from mer_core.run.keys import version_key

CONNECT_SECONDS = 10


@cache
def _connect(address: str) -> Any:
    make_client = deferred.distributed.Client
    try:
        return make_client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except OSError, ValueError:
        raise UserError(f"no Dask scheduler answers at {address}") from None


def client_of(address: str) -> Any:
    if _connect(address).status != "running":
        _connect.cache_clear()
    return _connect(address)


def vet(client: Any, workers: list[str]) -> None:
    """Refuse workers whose mer_core is missing or differs from ours."""

    def their_version() -> str:  # it is sent whole, so it runs where mer_core cannot be imported
        try:
            return import_module("mer_core.run.keys").version_key()
        except ImportError:
            return ""

    for worker, theirs in client.run(their_version, workers=workers, on_error="ignore").items():
        if theirs != version_key():
            raise UserError(
                f"the worker {worker} lacks this version of mer_core: install it, and restart the workers"
            )


@cache
def on_each_worker(address: str, function: Callable[[str], Any], argument: str) -> list[Any]:
    """Return each worker's answer, after waiting for one to join."""
    if not (client := client_of(address)).nthreads():
        print(f"Waiting for a worker to join {address}", file=sys.stderr)
        client.wait_for_workers(1)
    vet(client, list(threads := client.nthreads()))
    if max(threads.values()) > 1:
        print("A worker process trains one fold at a time: use --nworkers N --nthreads 1.", file=sys.stderr)
    return list(client.run(function, argument).values())
