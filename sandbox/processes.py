"""Child processes and a temporary folder that never outlive their owner."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NoReturn

import urllib3

from sandbox.errors import SandboxError, with_log

# Generous, because a start that takes seconds can take ten times as long beside a Go build.
START_SECONDS = 180
POLL_SECONDS = 0.1

Command = Sequence[str | Path]


@dataclass(frozen=True)
class Process:
    name: str
    log: Path
    handle: subprocess.Popen[bytes]

    def require_running(self) -> None:
        if (code := self.handle.poll()) is not None:
            raise with_log(f"{self.name} ended with exit code {code}", self.log)

    def wait_until(self, is_ready: Callable[[], object]) -> None:
        def is_up() -> object:
            self.require_running()
            return is_ready()

        if not eventually(is_up):
            raise with_log(f"{self.name} was not ready within {START_SECONDS} s", self.log)


class Supervisor:
    def __init__(self, folder: Path, janitor: IO[bytes], cleanup: ExitStack) -> None:
        self.folder = folder
        self._janitor = janitor
        self._cleanup = cleanup
        self._running: list[Process] = []
        cleanup.callback(self._stop_all)

    def start(
        self, name: str, command: Command, env: Mapping[str, str], cwd: Path | None = None
    ) -> Process:
        """Start a program in a session of its own, where a terminal's Ctrl-C cannot reach it."""
        log = self.folder / f"{name}.log"
        with log.open("ab") as output:
            try:
                handle = subprocess.Popen(
                    command,
                    env=env,
                    cwd=cwd or self.folder,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=subprocess.STDOUT,
                    start_new_session=True,
                )
            except OSError as error:
                raise SandboxError(f"cannot start {name}: {error}") from error
        self._tell_janitor("+", -handle.pid)
        process = Process(name, log, handle)
        self._running.append(process)
        return process

    def stop(self, process: Process) -> None:
        # Nothing here holds data worth a graceful shutdown, which takes the API server a minute.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.handle.pid, signal.SIGKILL)
        process.handle.wait()
        self._tell_janitor("-", -process.handle.pid)
        self._running.remove(process)

    def require_running(self) -> None:
        for process in self._running:
            process.require_running()

    @contextmanager
    def guarding(self, process_id: int) -> Iterator[None]:
        """Have a process that was started elsewhere killed if we die before the block ends."""
        self._tell_janitor("+", process_id)
        yield
        self._tell_janitor("-", process_id)

    def free_port(self) -> int:
        holder = self._cleanup.enter_context(socket.socket())
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        port: int = holder.getsockname()[1]
        # Linux lets a server listen on a port that is merely bound, and gives that port to nobody
        # who asks for a free one. So parallel sandboxes cannot collide, even across a restart.
        if sys.platform != "linux":
            holder.close()
        return port

    def _stop_all(self) -> None:
        while self._running:
            self.stop(self._running[-1])

    def _tell_janitor(self, sign: str, process_id: int) -> None:
        self._janitor.write(f"{sign}{process_id}\n".encode())


@contextmanager
def supervised() -> Iterator[Supervisor]:
    with _signals_as_exceptions(), ExitStack() as cleanup:
        folder = Path(tempfile.mkdtemp(prefix="scrapeplan-sandbox-")).resolve()
        janitor = subprocess.Popen(
            [sys.executable, "-I", "-S", Path(__file__).with_name("janitor.py"), folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
        )
        assert janitor.stdin is not None
        cleanup.callback(janitor.wait)
        cleanup.callback(janitor.stdin.close)
        yield Supervisor(folder, janitor.stdin, cleanup)


def run(
    command: Command, env: Mapping[str, str], stdin: str | None = None, cwd: Path | None = None
) -> str:
    """Run a short command to its end, and give its output."""
    result = subprocess.run(
        command, env=env, cwd=cwd, input=stdin or "", capture_output=True, text=True, check=False
    )
    if result.returncode != 0:
        words = " ".join([Path(command[0]).name, *map(str, command[1:])])
        raise SandboxError(f"`{words}` failed:\n{(result.stderr or result.stdout).strip()}")
    return result.stdout


def eventually(holds: Callable[[], object]) -> bool:
    deadline = time.monotonic() + START_SECONDS
    while not holds():
        if time.monotonic() > deadline:
            return False
        time.sleep(POLL_SECONDS)
    return True


def answers(url: str) -> bool:
    try:
        return urllib3.request("GET", url, retries=False, timeout=5).status == 200
    except urllib3.exceptions.HTTPError:
        return False


@contextmanager
def _signals_as_exceptions() -> Iterator[None]:
    def terminate(number: int, _frame: object) -> NoReturn:
        # pytest would take SystemExit for one failed test, and go on.
        raise KeyboardInterrupt if "pytest" in sys.modules else SystemExit(128 + number)

    with ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGTERM, signal.SIGHUP):
                if signal.getsignal(number) == signal.SIG_DFL:
                    signal.signal(number, terminate)
                    restore.callback(signal.signal, number, signal.SIG_DFL)
        yield
