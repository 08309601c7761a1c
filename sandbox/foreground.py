"""Runs the user's command on the user's terminal, the way a shell does."""

import os
import signal
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from sandbox import processes, progress

NOT_EXECUTABLE = 126
NOT_FOUND = 127
GRACE_SECONDS = 10


def run(
    command: processes.Command, env: Mapping[str, str], supervisor: processes.Supervisor
) -> int:
    try:
        child = subprocess.Popen(command, env=env)
    except FileNotFoundError:
        progress.say(f"{command[0]}: command not found")
        return NOT_FOUND
    except OSError as error:
        progress.say(f"{command[0]}: {error.strerror}")
        return NOT_EXECUTABLE

    with supervisor.guarding(child.pid):
        while child.returncode is None:
            try:
                child.wait()
            except SystemExit:  # The supervisor raises it for SIGTERM and SIGHUP.
                child.terminate()
                with suppress(subprocess.TimeoutExpired):
                    child.wait(GRACE_SECONDS)
                child.kill()
                child.wait()
            except KeyboardInterrupt:
                # The command decides what Ctrl-C means, and may need the cluster to wind down.
                # A terminal has told it already, and Pulumi takes a second signal as an abort.
                if not _owns_terminal():
                    child.send_signal(signal.SIGINT)
    return child.returncode if child.returncode >= 0 else 128 - child.returncode


def _owns_terminal() -> bool:
    try:
        with Path(os.ctermid()).open("rb") as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
