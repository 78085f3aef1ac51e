"""Running fits: the store and its keys, the scheduler, local workers and clusters."""

import atexit
import gc
import os
import sys

KINDS = ("folds", "weights", "inputs", "surveys", "demo")  # of the store's entries


def collect_seldom() -> None:
    """Python's garbage collector spends a second on torch's objects at import, and another at exit.

    Call this only in a process that is ours alone: the command, a worker, or a report's kernel.
    """
    gc.set_threshold(50_000)
    atexit.register(_skip_the_last_collection)


def _skip_the_last_collection() -> None:
    gc.freeze()
    if "triton" in sys.modules:  # torch imports it, and it would list its uncollected objects as leaks
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
