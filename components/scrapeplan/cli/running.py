"""Runs the command that the arguments name, and turns its failure into an exit code."""

import os
import pkgutil
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module

import typer

from scrapeplan.cli import commands, source_flags, streams
from scrapeplan.errors import InputError, RemoteError, ScrapeplanError
from scrapeplan.reports.text import printable
from scrapeplan.sources import progress
from scrapeplan.sources.rendering import programs


def run(arguments: list[str]) -> None:
    """Runs the command that the arguments name, with guarded output and a clean exit on signals."""
    with streams.guarded(), _clean_exit_on_signals():
        _run_and_report_errors(arguments)


@contextmanager
def _clean_exit_on_signals() -> Iterator[None]:
    """Turns a signal that ends the process into an exit, which removes the temporary folders."""

    def stop(number: int, _: object) -> None:
        programs.stop_all()
        raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)

    handlers = {
        number: signal.getsignal(number)
        for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM)
    }
    defaults = (signal.SIG_DFL, signal.default_int_handler)
    is_main_thread = threading.current_thread() is threading.main_thread()
    # A signal that is ignored, as under nohup, stays ignored.
    taken = [
        number for number, handler in handlers.items() if is_main_thread and handler in defaults
    ]
    for number in taken:
        signal.signal(number, stop)
    try:
        yield
    finally:
        for number in taken:
            signal.signal(number, handlers[number])


def _run_and_report_errors(arguments: list[str]) -> None:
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
    """Returns the Typer app with the command that the arguments name, or else with all commands."""
    group = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
    group.callback()(_scrapeplan)
    # `import` is a keyword, so its module and function end in an underscore.
    names = {
        module.name.removesuffix("_"): module.name
        for module in pkgutil.iter_modules(commands.__path__)
    }
    # Only the command that is asked for is imported, which keeps the start quick.
    is_command_named = bool(arguments) and arguments[0] in names
    for name in [arguments[0]] if is_command_named else names:
        command = getattr(import_module(f"{commands.__name__}.{names[name]}"), names[name])
        group.command(name, cls=source_flags.OrderedCommand)(source_flags.with_flags(command))
    return group


def _scrapeplan() -> None:
    """Prometheus scrape targets as code."""


def _exit_code(error: ScrapeplanError) -> int:
    if isinstance(error, InputError):
        return 2
    return 4 if isinstance(error, RemoteError) else 1
