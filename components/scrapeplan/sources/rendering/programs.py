"""Finding Helm and Kustomize, and running a program within limits."""

import os
import queue
import re
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from scrapeplan.errors import InputError
from scrapeplan.sources.rendering import session as sessions
from scrapeplan.sources.rendering.records import BrokenError, RenderError, digest
from scrapeplan.sources.rendering.session import Session

MAX_SECONDS = 120
MAX_OUTPUT_BYTES = 64 * 2**20
MAX_MEMORY_BYTES = 4 * 2**30

_LONGEST_MESSAGE = 400
_POLL_SECONDS = 0.1
_TOO_LARGE = re.compile(rf"(?i)file too large|died of signal {signal.SIGXFSZ.value}\b")
_NOISE = re.compile(r"(?i)(# )?warning|level=(info|warn)|Use --debug|\w+\.go:\d+:")
# Both programs quote whole objects and values in errors, and those may be a Secret's.
_QUOTED_DATA = re.compile(r"(?s)(map\[|\{\"|\{\{0|`|\bapiVersion: ).*")

# Each program has a process group of its own, which a signal to ours does not reach.
_RUNNING: set["subprocess.Popen[bytes]"] = set()
_STOPPING = threading.Event()


class TooSlowError(RenderError):
    """A program was stopped at the limit on time."""


def helm(session: Session) -> list[str]:
    """Returns the command that runs Helm. Raises if it is not installed."""
    if path := _which("helm"):
        return [path]
    raise (InputError if session.needs_programs else RenderError)(
        "Rendering a chart needs Helm 3 or 4, which is not on PATH. Install it with "
        "`brew install helm`, or as https://helm.sh/docs/intro/install/ says."
    )


def kustomize(session: Session) -> list[str]:
    """Returns the command that builds a kustomization, with kustomize or else kubectl."""
    if path := _which("kustomize"):
        return [path, "build"]
    if path := _which("kubectl"):
        return [path, "kustomize"]
    raise (InputError if session.needs_programs else RenderError)(
        "Rendering a kustomization needs kustomize or kubectl, and neither is on PATH. Install "
        "one with `brew install kustomize`, or as "
        "https://kubectl.docs.kubernetes.io/installation/kustomize/ says."
    )


def git() -> list[str]:
    if path := _which("git"):
        return [path]
    raise RenderError("git is not on PATH")


def helm_environment(scratch: Path) -> dict[str, str]:
    """Returns the environment for `helm template`: no cluster and no plugins."""
    return os.environ | {"KUBECONFIG": os.devnull, "HELM_PLUGINS": str(scratch / "no-plugins")}


def seconds_left(session: Session) -> float:
    """Returns how long the next program or download may take. Raises if the time is up."""
    seconds = min(MAX_SECONDS, session.deadline - time.monotonic())
    if seconds <= 0:
        raise RenderError(f"rendering has taken more than {sessions.MAX_SECONDS // 60} minutes")
    return seconds


def identity(session: Session, program: str) -> str:
    """Returns a digest of a program's binary, for cache keys. Asking for its version is slower."""

    def read() -> str:
        with suppress(OSError), Path(program).open("rb") as file:
            # A Go program has its build ID near the start.
            return digest(os.fstat(file.fileno()).st_size, file.read(2**16))
        return program

    return session.once(f"identity {program}", read)


def run(
    session: Session,
    command: Sequence[str],
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    max_file_bytes: int | None = None,
) -> str:
    """Returns the output. Raises BrokenError, with the program's own words, if it fails."""
    name, seconds = Path(command[0]).name, seconds_left(session)
    with tempfile.TemporaryFile(dir=session.scratch) as errors:
        try:
            process = subprocess.Popen(
                command,
                cwd=cwd or session.scratch,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=errors,
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            problem = getattr(error, "strerror", error)
            raise RenderError(f"{name} cannot be run ({problem})") from error
        started = time.monotonic()
        _limit(process, max_file_bytes)
        output = _output(process, seconds)
        if len(output) > MAX_OUTPUT_BYTES:
            raise RenderError(f"{name} printed more than {MAX_OUTPUT_BYTES >> 20} MiB")
        if time.monotonic() - started >= seconds:
            raise TooSlowError(f"{name} did not finish in {seconds:.0f} s")
        if process.returncode:
            errors.seek(0)
            stderr = errors.read(2**16).decode(errors="replace")
            if max_file_bytes and (
                process.returncode == -signal.SIGXFSZ or _TOO_LARGE.search(stderr)
            ):
                raise RenderError(f"it is larger than {max_file_bytes >> 20} MiB")
            if process.returncode < 0 or "out of memory" in stderr:
                raise RenderError(f"{name} ran out of memory, or was killed")
            raise BrokenError(stderr or f"{name} exited with {process.returncode}")
    return output.decode(errors="replace")


def stop_all() -> None:
    """Kills every running program, and each that starts later. For a process that is ending."""
    _STOPPING.set()
    for process in list(_RUNNING):
        _kill(process)


def run_in_thread(work: Callable[[], bytes], seconds: float) -> bytes:
    """Returns the result of a blocking call. Raises TimeoutError if it takes longer than `seconds`.

    A hung socket cannot be killed as a program can, so its thread is left behind at the time
    limit and on `stop_all`.
    """
    outcome = queue.SimpleQueue[bytes | Exception]()

    def call() -> None:
        try:
            outcome.put(work())
        except Exception as error:
            outcome.put(error)

    threading.Thread(target=call, daemon=True).start()
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline and not _STOPPING.is_set():
        try:
            result = outcome.get(timeout=_POLL_SECONDS)
        except queue.Empty:
            continue
        if isinstance(result, Exception):
            raise result
        return result
    raise TimeoutError


def in_one_line(message: str, session: Session) -> str:
    """Returns what a program said, with no warnings, quoted data or temporary folders."""
    lines = (line.strip() for line in message.splitlines())
    text = " ".join(line for line in lines if line and not _NOISE.match(line))
    text = re.sub(rf"{re.escape(str(session.scratch))}/[^/\s'\"]*/?", "", text)
    text = _QUOTED_DATA.sub("...", re.sub("^[Ee]rror: ", "", text)).rstrip(". ")
    return text if len(text) <= _LONGEST_MESSAGE else f"{text[:100]} ... {text[-295:]}"


def _limit(process: "subprocess.Popen[bytes]", max_file_bytes: int | None) -> None:
    """Limits a process's memory and the size of the files that it writes, on Linux."""
    if sys.platform == "linux":
        with suppress(OSError, ValueError):
            resource.prlimit(process.pid, resource.RLIMIT_DATA, (MAX_MEMORY_BYTES,) * 2)
            if max_file_bytes:
                resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (max_file_bytes,) * 2)


def _output(process: "subprocess.Popen[bytes]", seconds: float) -> bytes:
    """Returns what a program prints, up to one byte past the limit, and leaves it ended."""
    timer = threading.Timer(seconds, _kill, [process])
    timer.daemon = True
    assert process.stdout is not None
    with process:
        try:
            _RUNNING.add(process)
            timer.start()
            if _STOPPING.is_set():
                _kill(process)
            output: bytes = process.stdout.read(MAX_OUTPUT_BYTES + 1)
            if len(output) <= MAX_OUTPUT_BYTES:
                process.wait()
        finally:
            timer.cancel()
            _RUNNING.discard(process)
            if process.returncode is None:
                _kill(process)
    return output


def _kill(process: "subprocess.Popen[bytes]") -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)


def _which(name: str) -> str | None:
    """Finds a program on PATH. Relative entries are skipped: they would search the repository."""
    folders = (folder for folder in os.get_exec_path() if Path(folder).is_absolute())
    return shutil.which(name, path=os.pathsep.join(folders))
