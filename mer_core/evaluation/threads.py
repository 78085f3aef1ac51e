"""Work on clips: decoding and motion analysis run outside the interpreter lock and need no start-up."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

import cv2
from threadpoolctl import threadpool_limits

from mer_core.evaluation.execution import Execution
from mer_core.evaluation.progress import progress_bar

Item = TypeVar("Item")
Result = TypeVar("Result")


@contextmanager
def serial_libraries() -> Iterator[None]:
    """OpenCV and BLAS on the calling thread alone: their own threads only get in the way of ours."""
    opencv_threads = cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        with threadpool_limits(1):
            yield
    finally:
        cv2.setNumThreads(opencv_threads)


def map_on_threads(
    work: Callable[[Item], Result], items: Sequence[Item], description: str, execution: Execution
) -> list[Result]:
    with serial_libraries(), progress_bar(description, len(items)) as bar:
        pool, results = ThreadPoolExecutor(execution.processors()), []
        try:
            for result in pool.map(work, items):
                results.append(result)
                bar.update()
        finally:
            pool.shutdown(cancel_futures=True)
    return results
