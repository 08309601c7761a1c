"""Timing whole processes, and the rows that come of it."""

import statistics
import subprocess
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from sandbox.processes import Command

ROUNDS = 3
HEADING = "| Work | Beside | Ours | Theirs | Ratio | Goal |\n|---|---|---|---|---|---|"

# A process starts with its parent's peak of memory, so a small one stands in between.
_LAUNCHER = """
import ctypes, os, resource, sys, time
ctypes.CDLL(None).prctl(36, 1)  # PR_SET_CHILD_SUBREAPER, so that orphans' time counts too.
started, to_stderr = time.perf_counter(), [(os.POSIX_SPAWN_DUP2, 2, 1)]
child = os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, file_actions=to_stderr)
_, status, usage = os.wait4(child, 0)
seconds = time.perf_counter() - started
try:
    while os.waitpid(-1, os.WNOHANG)[0]:
        pass
except ChildProcessError:
    pass
print(seconds, usage.ru_maxrss / 1024, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]))
sys.exit(os.waitstatus_to_exitcode(status))
"""


class Cost(NamedTuple):
    seconds: float
    peak_megabytes: float
    # Of the command and all that it starts.
    processor_seconds: float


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


def cost(
    command: Command,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    exit_code: int = 0,
) -> Cost:
    """The memory is that of the largest single process. A failed command is no measurement."""
    launch: Command = [sys.executable, "-I", "-S", "-c", _LAUNCHER, *command]
    done = subprocess.run(launch, cwd=cwd, env=env, capture_output=True, text=True)
    if done.returncode != exit_code:
        raise SystemExit(f"{command} failed:\n{done.stderr[-2000:]}")
    return Cost(*map(float, done.stdout.split()))


def in_turns(
    *commands: Command,
    rounds: int = ROUNDS,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    exit_code: int = 0,
) -> list[Cost]:
    """Each command's median. They take turns, so that a slow minute of the machine hits all."""
    runs = [[cost(each, cwd, env, exit_code) for each in commands] for _ in range(rounds)]
    return [Cost(*medians(each)) for each in zip(*runs, strict=True)]


def medians(rounds: Iterable[Iterable[float]]) -> list[float]:
    return [statistics.median(column) for column in zip(*rounds, strict=True)]


def _decimals(figure: float) -> int:
    return 2 if figure < 1 else 1 if figure < 100 else 0
