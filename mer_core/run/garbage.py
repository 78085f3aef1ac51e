"""Python's garbage collector spends a second on torch's objects at import, and another at exit."""

import atexit
import gc


def collect_seldom() -> None:
    """Call it only in a process that is ours alone: the command, a worker, or a report's kernel."""
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
