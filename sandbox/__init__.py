"""A throw-away Kubernetes control plane, with Pulumi and optionally Prometheus, on loopback."""

from importlib import import_module
from typing import TYPE_CHECKING

from sandbox.errors import SandboxError

if TYPE_CHECKING:
    from sandbox.box import Sandbox, start

__all__ = ["Sandbox", "SandboxError", "start"]


def __getattr__(name: str) -> object:
    # Loaded late, because `python -m sandbox` has to start before the dependencies are installed.
    if name in __all__:
        return getattr(import_module("sandbox.box"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
