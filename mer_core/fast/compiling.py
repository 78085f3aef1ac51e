"""Compiling loops with numba."""

from collections.abc import Callable
from typing import Any

import numba


def kernel(**options: Any) -> Callable[[Callable], Any]:
    """Compile a function, and keep the result on disk if there is a folder that may be written to."""

    def compiled(function: Callable) -> Any:
        try:
            return numba.njit(cache=True, nogil=True, **options)(function)
        except RuntimeError:  # as on a cluster's node with a read-only installation and home
            return numba.njit(nogil=True, **options)(function)

    return compiled
