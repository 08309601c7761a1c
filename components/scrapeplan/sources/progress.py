"""A spinner for long steps. Only the command line turns it on, and only on a terminal."""

import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar

# Quick steps show nothing, and do not pay for importing rich.
DELAY_SECONDS = 1.0

_is_shown = ContextVar("is_shown", default=False)
# The title of the outermost step, in a list so that the spinner's thread sees it change.
_title = ContextVar[list[str] | None]("title", default=None)


@contextmanager
def shown(is_shown: bool = True) -> Iterator[None]:
    """Turns the spinner on or off inside the block. It needs stderr to be a terminal."""
    token = _is_shown.set(is_shown and sys.stderr.isatty())
    try:
        yield
    finally:
        _is_shown.reset(token)


@contextmanager
def step(title: str) -> Iterator[None]:
    """Shows a spinner with this title if the block is slow. The block must not print or prompt."""
    if not _is_shown.get():
        yield
        return
    current_title = [title]
    token = _title.set(current_title)
    with ExitStack() as spinning, shown(False):
        timer = threading.Timer(
            DELAY_SECONDS, lambda: spinning.enter_context(_spinner(current_title))
        )
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
            timer.join()
            _title.reset(token)


def retitle(title: str) -> None:
    """Changes the title of the running step, to show how far it has got."""
    if current_title := _title.get():
        current_title[0] = title


@contextmanager
def _spinner(title: list[str]) -> Iterator[None]:
    from rich.console import Console
    from rich.progress import Progress, ProgressColumn, SpinnerColumn, TimeElapsedColumn
    from rich.text import Text

    class Title(ProgressColumn):
        def render(self, task: object) -> Text:
            return Text("".join(filter(str.isprintable, title[0])), no_wrap=True)

    with Progress(
        *(SpinnerColumn(), Title(), TimeElapsedColumn()),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    ) as spinner:
        # rich hides the cursor, and a signal that kills the process would leave it hidden.
        spinner.console.show_cursor()
        spinner.add_task(title[0], total=None)
        yield
