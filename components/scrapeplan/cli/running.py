"""Runs the command that the arguments name, and turns its failure into an exit code."""

import os
import pkgutil
import sys
from importlib import import_module

import typer

from scrapeplan.cli import commands, source_flags, streams
from scrapeplan.errors import InputError, RemoteError, ScrapeplanError
from scrapeplan.reports.text import printable
from scrapeplan.sources import progress


def run(arguments: list[str]) -> None:
    with streams.guarded():
        _run(arguments)


def _run(arguments: list[str]) -> None:
    try:
        with progress.shown():
            application(arguments)(arguments, prog_name="scrapeplan")
    except ScrapeplanError as error:
        print("error:", "\n".join(map(printable, str(error).split("\n"))), file=sys.stderr)
        sys.exit(_exit_code(error))
    except MemoryError:
        print("error: out of memory. Read less at once, or allow the run more.", file=sys.stderr)
        sys.exit(2)
    except UnicodeEncodeError as error:
        if error.encoding == "utf-8":
            raise
        problem = f"the locale cannot write the path {printable(error.object)}"
        print(f"error: {problem}. Set PYTHONUTF8=1.", file=sys.stderr)
        sys.exit(2)
    except BrokenPipeError:
        # The reader has gone, as `head` does. Python would complain again when it flushes.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def application(arguments: list[str]) -> typer.Typer:
    group = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
    group.callback()(_scrapeplan)
    # `import` is a keyword, so its module and function end in an underscore.
    names = {e.name.removesuffix("_"): e.name for e in pkgutil.iter_modules(commands.__path__)}
    # Only the command that is asked for is imported, which keeps the start quick.
    for name in [each for each in arguments[:1] if each in names] or names:
        command = getattr(import_module(f"{commands.__name__}.{names[name]}"), names[name])
        group.command(name, cls=source_flags.OrderedCommand)(source_flags.with_flags(command))
    return group


def _scrapeplan() -> None:
    """Prometheus scrape targets as code."""


def _exit_code(error: ScrapeplanError) -> int:
    if isinstance(error, InputError):
        return 2
    return 4 if isinstance(error, RemoteError) else 1
