"""The spinner, on a real pseudo-terminal."""

import os
import pty
import select
import threading
from contextlib import nullcontext

import pytest

from scrapeplan.sources import progress
from tests.builders import rows


@pytest.fixture
def screen(monkeypatch):
    """The two ends of a terminal."""
    reader, writer = pty.openpty()
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(progress, "DELAY_SECONDS", 0)
    with os.fdopen(writer, "w", encoding="utf-8") as terminal:
        yield reader, terminal
    os.close(reader)


def test_a_long_step_shows_its_title_and_then_erases_it(screen, monkeypatch):
    reader, terminal = screen
    monkeypatch.setattr("sys.stderr", terminal)
    seen = b""
    with progress.shown(), progress.step("Planning"):
        while b"Planning" not in seen:
            assert select.select([reader], [], [], 60)[0]
            seen += os.read(reader, 4096)
    print("next", file=terminal, flush=True)
    while b"next" not in seen:
        seen += os.read(reader, 4096)
    assert seen.endswith(b"\x1b[2Knext\r\n")


@rows(
    ("is_terminal", "is_command_line"),
    in_a_pipe=(False, True),
    in_a_library_call=(True, False),
)
def test_nothing_is_started(screen, monkeypatch, is_terminal, is_command_line):
    if is_terminal:
        monkeypatch.setattr("sys.stderr", screen[1])
    monkeypatch.setattr(progress, "DELAY_SECONDS", 60)
    before = set(threading.enumerate())
    with progress.shown() if is_command_line else nullcontext(), progress.step("Planning"):
        assert set(threading.enumerate()) - before == set()
