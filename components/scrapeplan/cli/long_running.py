"""What the commands that can run for ever share."""

import gc
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from scrapeplan.cli import options
from scrapeplan.reports.text import printable
from scrapeplan.sources.rendering import programs


def reads_cluster(stack: str | None, paths: options.Files, cluster: bool) -> bool:
    """Returns whether to read the cluster: with --cluster, or with a stack and no source flag.

    A stack's own sources say what to scrape, but only its cluster has the addresses.
    """
    return cluster or bool(stack and not paths)


def say(message: str) -> None:
    """Prints a message to stderr, with its control characters escaped."""
    options.say("\n".join(map(printable, message.split("\n"))))


@contextmanager
def until_terminated() -> Iterator[None]:
    """Makes SIGTERM exit with 0 during the block, and turns the garbage collector back on.

    SIGTERM is the usual end of a service, but a container's first process ignores it by default.
    """
    gc.enable()  # The commands that end soon run without it.

    def stop(*_: object) -> None:
        programs.stop_all()
        sys.exit(0)

    before = signal.signal(signal.SIGTERM, stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
