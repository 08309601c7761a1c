import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from sandbox import SandboxError, environment, foreground, processes

OWNER = """
import time
from sandbox import processes
with processes.supervised() as supervisor:
    child = supervisor.start("sleeper", ["sleep", "600"], {"PATH": "/bin:/usr/bin"})
    print(supervisor.folder, child.handle.pid, flush=True)
    time.sleep(600)
"""


def is_alive(process_id):
    state = subprocess.run(["ps", "-o", "stat=", "-p", process_id], capture_output=True, text=True)
    return state.stdout.strip()[:1] not in ("", "Z")


ENDINGS = {
    "SIGTERM": (signal.SIGTERM, 143),
    "SIGKILL": (signal.SIGKILL, -signal.SIGKILL),
}


@pytest.mark.parametrize(("number", "exit_code"), ENDINGS.values(), ids=ENDINGS)
def test_nothing_outlives_the_owner(number, exit_code):
    command = [sys.executable, "-c", OWNER]
    with subprocess.Popen(
        command, cwd=environment.CHECKOUT, stdout=subprocess.PIPE, text=True
    ) as owner:
        folder, child = owner.stdout.readline().split()
        assert is_alive(child)
        owner.send_signal(number)
    assert owner.returncode == exit_code
    assert processes.eventually(lambda: not is_alive(child) and not Path(folder).exists())


def test_ctrl_c_cleans_up_before_it_goes_on():
    with suppress(KeyboardInterrupt), processes.supervised() as supervisor:
        child = supervisor.start("sleeper", ["sleep", "600"], os.environ)
        raise KeyboardInterrupt
    assert (child.handle.returncode, supervisor.folder.exists()) == (-signal.SIGKILL, False)


def test_a_server_that_dies_is_reported_with_its_log():
    with processes.supervised() as supervisor:
        server = supervisor.start("server", ["sh", "-c", "echo no disk; exit 3"], os.environ)
        with pytest.raises(SandboxError) as failure:
            server.wait_until(lambda: False)
    assert str(failure.value) == "server ended with exit code 3. Its log ends with:\n  no disk"


COMMANDS = {
    "success": (["true"], 0, ""),
    "failure": (["sh", "-c", "exit 7"], 7, ""),
    "signal": (["sh", "-c", "kill -TERM $$"], 143, ""),
    "missing": (["no-such-command"], 127, "sandbox: no-such-command: command not found\n"),
    "not executable": (["/"], 126, "sandbox: /: Permission denied\n"),
}


@pytest.mark.parametrize(("command", "exit_code", "message"), COMMANDS.values(), ids=COMMANDS)
def test_exit_codes_are_a_shell_s(capsys, command, exit_code, message):
    with processes.supervised() as supervisor:
        result = foreground.run(command, {"PATH": os.defpath}, supervisor)
    assert (result, capsys.readouterr().err) == (exit_code, message)
