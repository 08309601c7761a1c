"""Prometheus scrape targets as code. Only the names here are public."""

from importlib import import_module
from typing import TYPE_CHECKING

from scrapeplan.errors import ScrapeplanError

if TYPE_CHECKING:
    from scrapeplan.components.policy_pack import serve_policies
    from scrapeplan.components.program import plan_stack
    from scrapeplan.components.stack_monitors import StackMonitors
    from scrapeplan.components.workload_monitor import WorkloadMonitor
    from scrapeplan.features.resolve.api import Subscription, resolve, subscribe
    from scrapeplan.features.resolve.records import Address, Change, Resolution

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
_MODULE_OF = {
    "Address": "features.resolve.records",
    "Change": "features.resolve.records",
    "Resolution": "features.resolve.records",
    "StackMonitors": "components.stack_monitors",
    "Subscription": "features.resolve.api",
    "WorkloadMonitor": "components.workload_monitor",
    "plan_stack": "components.program",
    "resolve": "features.resolve.api",
    "serve_policies": "components.policy_pack",
    "subscribe": "features.resolve.api",
}


def __getattr__(name: str) -> object:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_OF[name]}"), name)
