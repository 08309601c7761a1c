"""Tells a lock that our own killed run left from any other. `pulumi cancel` removes them all.

A lock on a folder or a bucket names a host, a process id and a time. Each of our runs has a
record of those, which outlives the run only if that is killed. The Pulumi process holds an
flock on its record, so a record that can be locked belongs to a run that is over.
"""

import fcntl
import hashlib
import json
import os
import re
import socket
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import IO

from scrapeplan.errors import InputError

# As in checkForLock of Pulumi's DIY backend.
_COUNT = re.compile(r"locked by (\d+) lock")
_LOCK = re.compile(r"created by .*@(\S+) \(pid (\d+)\) at (\S+)")
# Seconds from a run's start to its lock, at most. Later, the process id may be another's.
_LOCKS_WITHIN = 120


class RunRecord:
    """The file that notes one Pulumi run's host, process id and start time."""

    def __init__(self, file: IO[str]) -> None:
        self._file, self._started = file, time.time()
        # To be inherited by the Pulumi process.
        self.descriptor = file.fileno()

    def started(self, pid: int) -> None:
        """Writes the host, process id and start time, by which Pulumi's lock can be recognised."""
        json.dump({"host": socket.gethostname(), "pid": pid, "time": self._started}, self._file)
        self._file.flush()

    def ended(self) -> None:
        """Removes the record: Pulumi has exited by itself, and so has removed its lock."""
        Path(self._file.name).unlink(missing_ok=True)


class OwnRuns:
    """The records of the Pulumi runs that this machine has started for one stack."""

    def __init__(self, root: Path, stack: str) -> None:
        home = os.environ.get("XDG_STATE_HOME") or Path("~/.local/state").expanduser()
        name = hashlib.sha256(os.fsencode(f"{root.resolve()}\0{stack}")).hexdigest()[:16]
        self._folder = Path(home, "scrapeplan", name)
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(
                f"{self._folder}: cannot be made ({error.strerror}). scrapeplan notes its runs "
                "there. Set XDG_STATE_HOME to a folder that it may write to."
            ) from error

    @contextmanager
    def recording(self) -> Iterator[RunRecord]:
        """Opens a new, flocked record for a run that is about to start."""
        with tempfile.NamedTemporaryFile("w", dir=self._folder, delete=False) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield RunRecord(file)

    def owns_every_lock(self, message: str) -> bool:
        """Returns whether every lock that Pulumi's error names was left by a dead run of ours."""
        counted, locks = _COUNT.search(message), _LOCK.findall(message)
        if not counted or not locks or int(counted[1]) != len(locks):
            return False
        records = [text for _, text in self._dead_records()]
        return all(any(_record_matches_lock(record, *lock) for record in records) for lock in locks)

    def forget_dead(self) -> None:
        """Removes the records of killed runs. Call it after a run has got the stack's lock."""
        for path, _ in self._dead_records():
            path.unlink(missing_ok=True)

    def _dead_records(self) -> Iterator[tuple[Path, str]]:
        """Yields the path and text of each record whose process no longer holds its flock."""
        for path in self._folder.iterdir():
            with suppress(OSError), path.open(errors="replace") as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                yield path, file.read()


def _record_matches_lock(record: str, host: str, pid: str, when: str) -> bool:
    """Returns whether a lock with this host, process id and time was made by the recorded run."""
    try:
        run = json.loads(record)
        # Pulumi prints whole seconds.
        delay = datetime.fromisoformat(when).timestamp() - int(run["time"])
        return (run["host"], run["pid"]) == (host, int(pid)) and 0 <= delay <= _LOCKS_WITHIN
    except (ValueError, KeyError, TypeError):
        return False
