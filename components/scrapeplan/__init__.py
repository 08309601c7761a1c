"""Prometheus scrape targets as code. Only the names here are public."""

from importlib import import_module
from typing import TYPE_CHECKING

from scrapeplan.errors import ScrapeplanError

if TYPE_CHECKING:
    from scrapeplan.components.program import plan_stack
    from scrapeplan.components.stack_monitors import StackMonitors
    from scrapeplan.components.workload_monitor import WorkloadMonitor
    from scrapeplan.policy.pack import serve_policies

__all__ = ["ScrapeplanError", "StackMonitors", "WorkloadMonitor", "plan_stack", "serve_policies"]

# Imported on first use, so that the command line starts without loading Pulumi.
_HOMES = {
    "StackMonitors": "components.stack_monitors",
    "WorkloadMonitor": "components.workload_monitor",
    "plan_stack": "components.program",
    "serve_policies": "policy.pack",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
