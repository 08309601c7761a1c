"""The folder, outside the checkout, in which each version of a tool is installed once."""

import fcntl
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from sandbox import network, progress
from sandbox.errors import SandboxError


def root() -> Path:
    if chosen := os.environ.get("SCRAPEPLAN_CACHE"):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "scrapeplan"


def installed(name: str, version: str, install: Callable[[Path], None]) -> Path:
    """Give a tool's folder, after having `install` fill it unless that was done before."""
    folder = root() / f"{name}-{version}"
    # A marker, not a rename, makes this atomic: conda packages record where they were installed.
    marker = folder / ".complete"
    if marker.exists():
        return folder
    try:
        with _locked(root() / f"{folder.name}.lock"):
            if not marker.exists():
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                with network.opened():
                    install(folder)
                marker.touch()
    except OSError as error:
        raise SandboxError(f"cannot install {name} {version} in {root()}: {error}") from error
    return folder


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            with progress.step(f"waiting for another process to install {path.stem}"):
                fcntl.flock(lock, fcntl.LOCK_EX)
        yield
