"""A run builds millions of objects that live until it ends, and hardly any garbage in cycles."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """Python's search for cycles would take half the time on large inputs."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        # Or the first search, at the latest on the way out, would go through all of it.
        gc.freeze()
        if was_enabled:
            gc.enable()
