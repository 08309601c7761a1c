"""Prometheus scrape targets as code. Only the names here are public."""

from importlib import import_module
from typing import TYPE_CHECKING

from scrapeplan.errors import ScrapeplanError

if TYPE_CHECKING:
    from scrapeplan.components.program import plan_stack
    from scrapeplan.components.stack_monitors import StackMonitors
    from scrapeplan.components.workload_monitor import WorkloadMonitor
    from scrapeplan.policy.pack import serve_policies
    from scrapeplan.resolution.records import Address, Change, Resolution
    from scrapeplan.resolver import Subscription, resolve, subscribe

__all__ = [
    "Address",
    "Change",
    "Resolution",
    "ScrapeplanError",
    "StackMonitors",
    "Subscription",
    "WorkloadMonitor",
    "plan_stack",
    "resolve",
    "serve_policies",
    "subscribe",
]

# Imported on first use, so that the command line starts without loading Pulumi.
_HOMES = {
    "Address": "resolution.records",
    "Change": "resolution.records",
    "Resolution": "resolution.records",
    "StackMonitors": "components.stack_monitors",
    "Subscription": "resolver",
    "WorkloadMonitor": "components.workload_monitor",
    "plan_stack": "components.program",
    "resolve": "resolver",
    "serve_policies": "policy.pack",
    "subscribe": "resolver",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
