"""Monitors that never reach Prometheus's configuration: not selected, or rejected."""

from collections.abc import Sequence
from dataclasses import replace

from scrapeplan.checks import closest_match
from scrapeplan.checks.faults import Fault, subject_of
from scrapeplan.findings.records import Check, Finding
from scrapeplan.inventory import kinds, selection, selectors
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.monitors import Monitor
from scrapeplan.inventory.resources import Ref
from scrapeplan.inventory.scrapers import OtherServer
from scrapeplan.inventory.servers import Server
from scrapeplan.targets import gaps

NOT_SELECTED = Check("monitor/not-selected", "error")
NO_CONFIGURATION = Check("server/no-configuration", "error")
NO_REPLICAS = Check("server/no-replicas", "warning")


def unconfigured(servers: Sequence[Server]) -> list[Finding]:
    fix = "Correct its spec. Until then no change to any monitor reaches it."
    return [
        NO_CONFIGURATION.finding(server.ref, reason, fix, server.locate("spec"))
        for server in servers
        if (reason := gaps.of_configuration(server))
    ]


def scaled_to_zero(servers: Sequence[Server]) -> dict[Ref, Fault]:
    """Returns a fault for each server that has no replicas."""
    return {
        each.ref: Fault(
            "server",
            NO_REPLICAS,
            f"{each.ref} has no replicas, so it scrapes nothing",
            f"Set spec.{field} to 1 or more.",
            each.locate("spec", field),
        )
        for each in servers
        for field in [each.replicas_field if isinstance(each, OtherServer) else "replicas"]
        if each.spec.get(field) == 0
    }


def not_selected(monitor: Monitor, servers: Sequence[Server], inventory: Inventory) -> Fault:
    """Returns why no server selects the monitor, told of the server that comes closest."""
    servers = [each for each in servers if not isinstance(each, OtherServer)] or servers
    server = min(servers, key=lambda each: _distance(each, monitor, inventory))
    kind, namespace, _ = monitor.ref
    selector = server.selectors.get(kind)
    reasons, location = [], monitor.locate("metadata", "namespace")
    defect = server.defect if isinstance(server, OtherServer) and selector is None else None
    if defect:
        reasons.append((defect.reason, defect.fix))
    elif selector is None:
        field = _selector_field(server, monitor)
        reasons.append((f"has no {field}", f"Set spec.{field} on {server.ref}; {{}} selects all."))
    elif not selectors.matches(selector, monitor.labels):
        reasons.append(_wrong_labels(server, monitor))
        location = monitor.locate("metadata", "labels")
    if not defect and not selection.watches(server, kind, namespace, inventory):
        reasons.append(_wrong_namespace(server, monitor, inventory))
    who = str(server.ref) if len(servers) == 1 else f"the closest, {server.ref},"
    check, what = NOT_SELECTED, "Prometheus"
    if isinstance(server, OtherServer):
        what = "scraper"
        if kind in kinds.MONITORS and "Prometheus" not in inventory.listed:
            # The Prometheus that it is meant for may be deployed from elsewhere.
            check, what = replace(check, severity="warning"), "scraper in the input"
    message = f"no {what} selects the monitor: {who} {'; it also '.join(r for r, _ in reasons)}"
    return Fault("selected", check, message, " ".join(f for _, f in reasons), location)


def _selector_field(server: Server, monitor: Monitor) -> str:
    if isinstance(server, OtherServer):
        return server.selector_fields[monitor.ref.kind]
    return monitor.kind.selector_field


def _distance(server: Server, monitor: Monitor, inventory: Inventory) -> tuple[bool, int]:
    kind, namespace, _ = monitor.ref
    selector = server.selectors.get(kind)
    is_elsewhere = not selection.watches(server, kind, namespace, inventory)
    return selector is None, 2 * is_elsewhere + len(selectors.unmet(selector or {}, monitor.labels))


def _wrong_labels(server: Server, monitor: Monitor) -> tuple[str, str]:
    selector = server.selectors[monitor.ref.kind]
    wants, has = closest_match.difference(selector, monitor.labels)
    where = "the stack setting `monitorLabels`" if subject_of(monitor) else "its metadata.labels"
    return f"wants {wants}, and the monitor has {has}", f"Make {where} satisfy {wants}."


def _wrong_namespace(server: Server, monitor: Monitor, inventory: Inventory) -> tuple[str, str]:
    kind, namespace, _ = monitor.ref
    field = _selector_field(server, monitor).removesuffix("Selector") + "NamespaceSelector"
    selector = server.namespace_selectors.get(kind)
    if selector is None:
        reason = f"has no {field}, so it looks in {server.ref.namespace} only, not in {namespace}"
        return reason, f"Set spec.{field} on {server.ref}; {{}} means every namespace."
    wants, has = closest_match.difference(selector, inventory.namespace_labels(namespace))
    if "prometheusCR" in field:
        field += ", allowNamespaces or denyNamespaces"
    fix = f"Label the namespace {namespace} to fit, or widen spec.{field} on {server.ref}."
    return f"looks in namespaces with {wants}, and {namespace} has {has}", fix
