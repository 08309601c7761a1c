"""Monitors that the operator rejects, or that break the configuration which it writes."""

from collections.abc import Iterator

from scrapeplan.checks.faults import Fault, Route, subject_of, where_to_edit
from scrapeplan.checks.interface import CheckContext, checker
from scrapeplan.checks.skipped import NotChecked
from scrapeplan.findings.records import Check
from scrapeplan.inventory import certificates
from scrapeplan.inventory.resources import Ref
from scrapeplan.inventory.scrapers import OtherServer
from scrapeplan.targets.engine import MonitorOutcome

MISSING_SECRET = Check("monitor/missing-secret", "error")
REJECTED = Check("monitor/rejected", "error")
UNLOADABLE = Check("monitor/unloadable", "error")


@checker(MonitorOutcome)
def rejected_monitor(outcome: MonitorOutcome, _context: CheckContext) -> Iterator[Fault]:
    """Yields a fault if the monitor, or one of its endpoints, is rejected for this server."""
    monitor, server, rejection = outcome.monitor, outcome.server, outcome.rejection
    if not rejection:
        return
    what = "an endpoint" if outcome.pools else "the monitor"
    if rejection.is_unloadable:
        check = UNLOADABLE
        message = f"{what} breaks Prometheus's configuration for every team: {rejection.reason}"
    else:
        check = MISSING_SECRET if rejection.missing_reference else REJECTED
        who = server.ref if isinstance(server, OtherServer) and server.ref.namespace else None
        message = f"{who or 'the operator'} rejects {what}: {rejection.reason}"
    origin = f" The monitor comes from {where_to_edit(monitor)}." if subject_of(monitor) else ""
    yield Fault("monitor", check, message, rejection.fix + origin, monitor.locate(*rejection.path))


@checker(Route)
def unseen_secrets(route: Route, context: CheckContext) -> Iterator[NotChecked]:
    """Yields an entry for each Secret or ConfigMap that the endpoint needs and the input lacks."""
    for kind, name in _key_references(route.pool.job.credentials, "Secret"):
        ref = Ref(kind, route.monitor.ref.namespace, name)
        is_issued = kind == "Secret" and name in certificates.by_secret(
            context.inventory, ref.namespace
        )
        if context.inventory.get(ref) is None and not is_issued:
            reason = f"monitors refer to {kind}s that are not in the input"
            yield NotChecked("Secrets", reason, (ref,))


def _key_references(value: object, kind: str) -> Iterator[tuple[str, str]]:
    """Yields the kind and name of each Secret or ConfigMap whose key a nested value selects."""
    if isinstance(value, dict):
        if "key" in value and value.get("name"):
            yield kind, str(value["name"])
        for field, inner in value.items():
            yield from _key_references(inner, "ConfigMap" if field == "configMap" else "Secret")
