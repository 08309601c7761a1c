"""Timing whole processes, and the rows that come of it."""

import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from sandbox.processes import Command

ROUNDS = 3
HEADING = "| Work | Beside | Ours | Theirs | Ratio | Goal |\n|---|---|---|---|---|---|"


class Cost(NamedTuple):
    seconds: float
    peak_megabytes: float


class Row(NamedTuple):
    work: str
    peer: str
    ours: float
    theirs: float
    # The highest ratio that will do.
    goal: float | None = None
    unit: str = "s"

    def __str__(self) -> str:
        ratio = self.ours / self.theirs
        goal = f"{self.goal:g}{'' if ratio <= self.goal else ', missed'}" if self.goal else ""
        figures = (f"{each:.{_decimals(each)}f} {self.unit}" for each in (self.ours, self.theirs))
        return f"| {' | '.join((self.work, self.peer, *figures, f'{ratio:.2f}', goal))} |"


def cost(command: Command, cwd: Path | None = None, env: Mapping[str, str] | None = None) -> Cost:
    """The memory is that of the largest single process. A failed command is no measurement."""
    with tempfile.TemporaryFile() as said:
        started = time.perf_counter()
        child = subprocess.Popen(command, cwd=cwd, env=env, stdout=said, stderr=said)
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - started
        child.returncode = os.waitstatus_to_exitcode(status)
        if child.returncode:
            said.seek(0)
            raise SystemExit(f"{command} failed:\n{said.read()[-2000:].decode(errors='replace')}")
    return Cost(seconds, usage.ru_maxrss / 1024)


def in_turns(
    *commands: Command,
    rounds: int = ROUNDS,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
) -> list[Cost]:
    """Each command's median. They take turns, so that a slow minute of the machine hits all."""
    runs = [[cost(each, cwd, env) for each in commands] for _ in range(rounds)]
    return [Cost(*medians(each)) for each in zip(*runs, strict=True)]


def medians(rounds: Iterable[Iterable[float]]) -> list[float]:
    return [statistics.median(column) for column in zip(*rounds, strict=True)]


def _decimals(figure: float) -> int:
    return 2 if figure < 1 else 1 if figure < 100 else 0
