"""Keeps git, Helm and HTTP clients on loopback, except while packages or tools are installed."""

import json
import os
import socket
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from sandbox.environment import LOOPBACK

# Holds the real values of the replaced variables, so that a child process can install tools too.
_SAVED = "SANDBOX_REAL_NETWORK"

_lock = threading.Lock()
# The confining values, once for each `opened` block that is running in any thread.
_openings: list[dict[str, str | None]] = []


@contextmanager
def loopback_only() -> Iterator[None]:
    """Sends every request for another host to a proxy port that refuses connections."""
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        proxy = f"http://127.0.0.1:{refusing.getsockname()[1]}"
        variables = {"http_proxy": proxy, "https_proxy": proxy, "no_proxy": ",".join(LOOPBACK)}
        variables |= {name.upper(): value for name, value in variables.items()}
        # ssh:// and git:// do not go through an HTTP proxy.
        variables |= {"GIT_SSH_COMMAND": "false", "GIT_PROXY_COMMAND": "false"}
        real = json.dumps({name: os.environ.get(name) for name in variables})
        before = _swap(variables | {_SAVED: os.environ.get(_SAVED, real)})
        try:
            yield
        finally:
            _swap(before)


@contextmanager
def opened() -> Iterator[None]:
    """Undoes `loopback_only` for the whole process, until the last such block ends."""
    with _lock:
        real = json.loads(os.environ.get(_SAVED, "{}"))
        _openings.append(_openings[0] if _openings else _swap(real))
    try:
        yield
    finally:
        with _lock:
            confining = _openings.pop()
            if not _openings:
                _swap(confining)


def _swap(variables: Mapping[str, str | None]) -> dict[str, str | None]:
    """Sets environment variables, unsets those that are None, and returns their old values."""
    before = {name: os.environ.get(name) for name in variables}
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    return before
