"""Work on clips: decoding and motion analysis run outside the interpreter lock and need no start-up."""

import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import lru_cache

import cv2
from threadpoolctl import ThreadpoolController

from mer_core import deferred
from mer_core.run.execution import Execution
from mer_core.run.progress import progress_bar


@lru_cache(maxsize=1)
def _thread_pools(modules_imported: int) -> ThreadpoolController:
    """Finding the libraries takes tens of milliseconds, and only an import can add one."""
    return ThreadpoolController()


@contextmanager
def serial_libraries() -> Iterator[None]:
    """Keep OpenCV and BLAS on the calling thread, because their own threads only get in the way of ours."""
    opencv_threads = cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        with _thread_pools(len(sys.modules)).limit(limits=1):
            yield
    finally:
        cv2.setNumThreads(opencv_threads)


@contextmanager
def one_thread() -> Iterator[None]:
    """Compute as a local worker does: with gradients, and with sums taken in the same order."""
    threads = deferred.torch.get_num_threads()
    deferred.torch.set_num_threads(1)
    try:
        with serial_libraries(), deferred.torch.inference_mode(False):
            yield
    finally:
        deferred.torch.set_num_threads(threads)


def map_on_threads[Item, Result](
    work: Callable[[Item], Result], items: Sequence[Item], description: str, execution: Execution
) -> list[Result]:
    if execution.workers == 0:
        with serial_libraries():
            return list(map(work, items))
    with serial_libraries(), progress_bar(description, len(items)) as bar:
        pool, results = ThreadPoolExecutor(execution.processors()), []
        try:
            for result in pool.map(work, items):
                results.append(result)
                bar.update()
        finally:
            pool.shutdown(cancel_futures=True)
    return results
