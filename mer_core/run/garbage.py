"""Python's garbage collector spends a second on torch's objects at import, and another at exit."""

import atexit
import gc
import os
import sys


def collect_seldom() -> None:
    """Call it only in a process that is ours alone: the command, a worker, or a report's kernel."""
    gc.set_threshold(50_000)
    atexit.register(_skip_the_last_collection)


def _skip_the_last_collection() -> None:
    gc.freeze()
    if "triton" in sys.modules:  # torch imports it, and it would list its uncollected objects as leaks
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
