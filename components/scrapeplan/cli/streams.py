"""Standard output and error, guarded so that nothing written to them is a command to CI."""

import codecs
import io
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO, cast

from scrapeplan.reports.text import without_commands


class _Guarded:
    """A text stream that escapes CI log commands in whatever is written to it."""

    def __init__(self, stream: TextIO) -> None:
        self.unguarded = stream

    def write(self, text: str) -> int:
        self.unguarded.write(without_commands(text))
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        self.write("".join(lines))

    def __getattr__(self, name: str) -> Any:
        return getattr(self.unguarded, name)


@contextmanager
def guarded() -> Iterator[None]:
    """Makes stdout and stderr UTF-8, and escapes CI log commands in all that is written there."""
    for stream in (sys.stdout, sys.stderr):
        # A bare container's locale, or a pipe on Windows, has no way to write most names.
        if isinstance(stream, io.TextIOWrapper) and codecs.lookup(stream.encoding).name != "utf-8":
            stream.reconfigure(encoding="utf-8", errors=stream.errors)
    with redirect_stdout(_guarded(sys.stdout)), redirect_stderr(_guarded(sys.stderr)):
        yield


def write_annotations(annotations: str) -> None:
    """Writes the workflow commands of `reports.github` to standard output, as commands."""
    getattr(sys.stdout, "unguarded", sys.stdout).write(annotations)


def _guarded(stream: TextIO | None) -> TextIO | None:
    # Python gives None for a stream that was closed before the start.
    return stream and cast(TextIO, _Guarded(stream))
