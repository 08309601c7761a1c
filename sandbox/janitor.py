"""Cleans up after a sandbox, however its owner ends. Run as a script, with a folder to remove.

The owner writes `+ID` for each process that it starts and `-ID` for each that has ended; a negative
ID is a process group. The kernel closes the pipe even after a SIGKILL, so this one path serves
every kind of exit.
"""

import os
import shutil
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

REMOVAL_ATTEMPTS = 20


def main(folder: Path) -> None:
    running: set[int] = set()
    for line in sys.stdin:
        (running.add if line[0] == "+" else running.discard)(int(line[1:]))
    for process_id in running:
        with suppress(ProcessLookupError):
            os.kill(process_id, signal.SIGKILL)
    # A dying process can still add a file while the folder is being emptied.
    for _ in range(REMOVAL_ATTEMPTS):
        shutil.rmtree(folder, ignore_errors=True)
        if not folder.exists():
            break
        time.sleep(0.1)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
