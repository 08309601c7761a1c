"""Monitors that the operator rejects."""

from scrapeplan.checks.faults import Fault, editable, subject_of
from scrapeplan.findings.records import Check
from scrapeplan.inventory.monitors import Monitor
from scrapeplan.inventory.scrapers import OtherServer
from scrapeplan.inventory.servers import Server
from scrapeplan.targets.operator.rejections import Rejection

MISSING_SECRET = Check("monitor/missing-secret", "error")
REJECTED = Check("monitor/rejected", "error")
UNLOADABLE = Check("monitor/unloadable", "error")


def rejected(
    monitor: Monitor, rejection: Rejection, server: Server | None, what: str = "the monitor"
) -> Fault:
    check = MISSING_SECRET if rejection.missing_reference else REJECTED
    whence = f" The monitor comes from {editable(monitor)}." if subject_of(monitor) else ""
    who = server.ref if isinstance(server, OtherServer) and server.ref.namespace else "the operator"
    message = f"{who} rejects {what}: {rejection.reason}"
    if rejection.is_unloadable:
        check = UNLOADABLE
        message = f"{what} breaks Prometheus's configuration for every team: {rejection.reason}"
    return Fault("monitor", check, message, rejection.fix + whence, monitor.locate(*rejection.path))
