"""A `scrapeplan watch` process in a sandbox, for the benchmark, the soak and the tests."""

import os
import re
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import urllib3

from sandbox import processes

_AUTHOR = ("-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=no")
_PREFIX = "scrapeplan_watch_"


def commit(folder: Path) -> str:
    """Commits the project as it is, and returns the commit."""
    for command in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "Edit", "--allow-empty"]):
        processes.run(["git", *_AUTHOR, *command], os.environ, cwd=folder)
    return processes.run(["git", "rev-parse", "HEAD"], os.environ, cwd=folder).strip()


class Watcher:
    def __init__(self, folder: Path, env: Mapping[str, str], own: Path, *flags: str) -> None:
        self._log = own / "log"
        self._folder, self._env = folder, {**env, "XDG_STATE_HOME": str(own)}
        self._command = ["scrapeplan", "watch", "-s", "dev", "--listen", "0", *flags]
        self.start()

    def start(self) -> None:
        with self._log.open("a") as log:
            self._read_from = log.tell()
            self.process = subprocess.Popen(
                self._command,
                cwd=self._folder,
                env=self._env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    @property
    def log(self) -> str:
        return self._log.read_text()

    def get(self, path: str) -> urllib3.BaseHTTPResponse:
        def url() -> list[str]:
            return re.findall(r"Listening at (\S+)\n", self.log[self._read_from :])

        self.wait_until(url)
        return urllib3.request("GET", url()[0] + path)

    def metrics(self) -> dict[str, float]:
        """Returns each series' value, by its name less the prefix, with its labels."""
        lines = self.get("/metrics").data.decode().splitlines()
        series = (line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
        return {name.removeprefix(_PREFIX): float(value) for name, value in series}

    def wait_until(self, condition: Callable[[], object], timeout: float = 300) -> None:
        deadline = time.monotonic() + timeout
        while not condition():
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"The watcher has ended, or took too long:\n{self.log}")
            time.sleep(0.1)

    def settle(self, timeout: float = 300) -> None:
        """Waits for a round, begun after what was done before this call, that finds no work."""
        time.sleep(1.5)

        def is_idle() -> bool:
            found = self.metrics()
            return found["changes_pending"] == 0 < found["last_success_timestamp_seconds"]

        self.wait_until(is_idle, timeout)

    def terminate(self) -> int:
        self.process.terminate()
        return self.process.wait(120)

    def kill(self, spare_watcher: bool = False) -> None:
        """Kills the processes of the watcher's own session, as the end of a container does."""
        leader = self.process.pid
        others = (int(each.name) for each in Path("/proc").glob("[0-9]*"))
        for member in [*([] if spare_watcher else [leader]), *(e for e in others if e != leader)]:
            with suppress(ProcessLookupError):
                if os.getsid(member) == leader:
                    os.kill(member, signal.SIGKILL)
        if not spare_watcher:
            self.process.wait()


@contextmanager
def running(folder: Path, env: Mapping[str, str], *flags: str) -> Iterator[Watcher]:
    with tempfile.TemporaryDirectory() as own:
        watcher = Watcher(folder, env, Path(own), *flags)
        try:
            yield watcher
        finally:
            watcher.kill()
