"""A spinner for long steps. Only the command line turns it on, and only on a terminal."""

import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar

# Quick steps show nothing, and do not pay for importing rich.
DELAY_SECONDS = 1.0

_is_shown = ContextVar("is_shown", default=False)


@contextmanager
def shown(is_shown: bool = True) -> Iterator[None]:
    token = _is_shown.set(is_shown and sys.stderr.isatty())
    try:
        yield
    finally:
        _is_shown.reset(token)


@contextmanager
def step(title: str) -> Iterator[None]:
    """Nothing may be printed or asked inside. The spinner leaves no trace."""
    if not _is_shown.get():
        yield
        return
    with ExitStack() as spinning, shown(False):
        timer = threading.Timer(DELAY_SECONDS, lambda: spinning.enter_context(_spinner(title)))
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
            timer.join()


@contextmanager
def _spinner(title: str) -> Iterator[None]:
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TimeElapsedColumn

    with Progress(
        *(SpinnerColumn(), "{task.description}", TimeElapsedColumn()),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    ) as spinner:
        # A signal that kills us would leave it hidden.
        spinner.console.show_cursor()
        spinner.add_task(title, total=None)
        yield
