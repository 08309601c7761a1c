"""A monitor that no Prometheus selects."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from scrapeplan.checks import closest_match
from scrapeplan.checks.faults import Fault, subject_of
from scrapeplan.checks.interface import CheckContext, checker
from scrapeplan.findings.records import Check
from scrapeplan.inventory import kinds
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.kubernetes import selectors
from scrapeplan.inventory.operator import selection
from scrapeplan.inventory.operator.monitors import Monitor
from scrapeplan.inventory.operator.servers import Server
from scrapeplan.inventory.scrapers import OtherServer
from scrapeplan.targets.engine import MonitorOutcome

NOT_SELECTED = Check("monitor/not-selected", "error")


@checker(MonitorOutcome)
def unselected_monitor(outcome: MonitorOutcome, context: CheckContext) -> Iterator[Fault]:
    """Yields a fault if neither this server nor any other selects the monitor."""
    if outcome.status != "not-selected" or outcome.rejection or outcome.excess:
        return
    outcomes = context.prediction.outcomes_of(outcome.monitor.ref)
    if all(other.status == "not-selected" for other in outcomes):
        servers = [other.server for other in outcomes if other.server]
        yield _why_not_selected(outcome.monitor, servers, context.inventory)


def _why_not_selected(monitor: Monitor, servers: Sequence[Server], inventory: Inventory) -> Fault:
    """Returns a fault that says why the server that comes closest does not select the monitor."""
    servers = [server for server in servers if not isinstance(server, OtherServer)] or servers
    server = min(servers, key=lambda server: _distance(server, monitor, inventory))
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
    why = "; it also ".join(reason for reason, _ in reasons)
    message = f"no {what} selects the monitor: {who} {why}"
    return Fault("selected", check, message, " ".join(fix for _, fix in reasons), location)


def _selector_field(server: Server, monitor: Monitor) -> str:
    """Returns the name of the server's field that selects monitors of this kind."""
    if isinstance(server, OtherServer):
        return server.selector_fields[monitor.ref.kind]
    return monitor.kind.selector_field


def _distance(server: Server, monitor: Monitor, inventory: Inventory) -> tuple[bool, int]:
    """Returns how far the server is from selecting the monitor. A namespace weighs two labels."""
    kind, namespace, _ = monitor.ref
    selector = server.selectors.get(kind)
    is_elsewhere = not selection.watches(server, kind, namespace, inventory)
    return selector is None, 2 * is_elsewhere + len(selectors.unmet(selector or {}, monitor.labels))


def _wrong_labels(server: Server, monitor: Monitor) -> tuple[str, str]:
    """Returns the reason and the fix for a monitor whose labels the server's selector misses."""
    selector = server.selectors[monitor.ref.kind]
    wants, has = closest_match.wanted_and_actual(selector, monitor.labels)
    where = "the stack setting `monitorLabels`" if subject_of(monitor) else "its metadata.labels"
    return f"wants {wants}, and the monitor has {has}", f"Make {where} satisfy {wants}."


def _wrong_namespace(server: Server, monitor: Monitor, inventory: Inventory) -> tuple[str, str]:
    """Returns the reason and the fix for a monitor in a namespace that the server ignores."""
    kind, namespace, _ = monitor.ref
    field = _selector_field(server, monitor).removesuffix("Selector") + "NamespaceSelector"
    selector = server.namespace_selectors.get(kind)
    if selector is None:
        reason = f"has no {field}, so it looks in {server.ref.namespace} only, not in {namespace}"
        return reason, f"Set spec.{field} on {server.ref}; {{}} means every namespace."
    wants, has = closest_match.wanted_and_actual(selector, inventory.namespace_labels(namespace))
    if "prometheusCR" in field:
        field += ", allowNamespaces or denyNamespaces"
    fix = f"Label the namespace {namespace} to fit, or widen spec.{field} on {server.ref}."
    return f"looks in namespaces with {wants}, and {namespace} has {has}", fix
