"""Compiling loops with numba."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba

# numba notices an edit of a kernel's own file, but not one of the vector code that is compiled into it.
_VECTOR_CODE = zlib.crc32(b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.glob("*_vectors.py")))))


def kernel(shape: tuple[int, ...] = (), **options: Any) -> Callable[[Callable], Any]:
    """Compile a function, and keep the result on disk if there is a folder that may be written to.

    `shape` holds the constants for which a nested function is compiled.
    """

    def compiled(function: Callable) -> Any:
        # numba's cache goes by name. Under one name, two workers could store each other's shapes.
        function.__qualname__ += "".join(f"_{constant}" for constant in (*shape, _VECTOR_CODE))
        try:
            return numba.njit(cache=True, nogil=True, **options)(function)
        except RuntimeError:  # as on a cluster's node with a read-only installation and home
            return numba.njit(nogil=True, **options)(function)

    return compiled
