"""Messages for the person who waits. They go to stderr, since stdout is the command's."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TimeElapsedColumn

HEARTBEAT_SECONDS = 30


def say(message: str) -> None:
    print(f"sandbox: {message}", file=sys.stderr, flush=True)


@contextmanager
def step(title: str) -> Iterator[None]:
    """Show that a slow step is still going, and how long it took."""
    started = time.monotonic()
    with _spinner(title) if sys.stderr.isatty() else _heartbeat(title, started):
        yield
    say(f"{title}: done in {time.monotonic() - started:.0f} s")


@contextmanager
def _spinner(title: str) -> Iterator[None]:
    columns = SpinnerColumn(), "{task.description}", TimeElapsedColumn()
    console = Console(stderr=True)
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as progress:
        progress.add_task(title, total=None)
        yield


@contextmanager
def _heartbeat(title: str, started: float) -> Iterator[None]:
    finished = threading.Event()

    def beat() -> None:
        while not finished.wait(HEARTBEAT_SECONDS):
            say(f"{title}: {time.monotonic() - started:.0f} s so far")

    say(title)
    threading.Thread(target=beat, daemon=True).start()
    try:
        yield
    finally:
        finished.set()
