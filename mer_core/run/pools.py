"""Choosing where fits run: in this process, in local processes, or on a cluster."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from mer_core.run.cluster import ClusterWorkers
from mer_core.run.execution import Execution
from mer_core.run.fits import Fit
from mer_core.run.workers import LocalWorkers, ThisProcess, Workers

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
