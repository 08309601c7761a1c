"""A monitor that no Prometheus selects."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from scrapeplan.checks import closest_match
from scrapeplan.checks.faults import Fault, Route, subject_of
from scrapeplan.checks.interface import CheckContext, checker
from scrapeplan.checks.skipped import NotChecked
from scrapeplan.findings.records import Check
from scrapeplan.inventory import kinds
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.kubernetes import selectors, workloads
from scrapeplan.inventory.operated.making import Operated
from scrapeplan.inventory.operator import selection
from scrapeplan.inventory.operator.monitors import Monitor
from scrapeplan.inventory.operator.servers import Server
from scrapeplan.inventory.scrapers import OtherServer
from scrapeplan.targets.engine import MonitorOutcome, Prediction
from scrapeplan.targets.kubernetes import custom_resources
from scrapeplan.targets.kubernetes.cluster import ClusterView

NOT_SELECTED = Check("monitor/not-selected", "error")


@checker(MonitorOutcome)
def unselected_monitor(outcome: MonitorOutcome, context: CheckContext) -> Iterator[Fault]:
    """Yields a fault if neither this server nor any other selects the monitor."""
    if outcome.status != "not-selected" or outcome.rejection or outcome.excess:
        return
    outcomes = context.prediction.outcomes_of(outcome.monitor.ref)
    if all(other.status == "not-selected" for other in outcomes):
        servers = [other.server for other in outcomes if other.server]
        fault = _why_not_selected(outcome.monitor, servers, context.cluster)
        operated = _maker_of(outcome.monitor, context.cluster)
        if operated and _may_be_scraped(operated, context.prediction):
            # No error if another job scrapes the pods. People often write a monitor of their own,
            # and leave on a setting such as `enablePodMonitor`.
            fault = fault._replace(check=None)
        yield fault


@checker(Route)
def selected_by_a_copied_label(route: Route, context: CheckContext) -> Iterator[NotChecked]:
    """Yields a doubt if an operator's monitor needs a label that it may not be set to copy."""
    operated = _maker_of(route.monitor, context.cluster)
    if operated is None or route.server is None:
        return
    on_pods = (workloads.pod_labels(workload) for _, workload in operated.workloads)
    certain = {f"{key}={value}" for labels in on_pods for key, value in labels.items()}
    wanted = custom_resources.terms_of(route.server.selectors.get(route.monitor.ref.kind) or {})
    for label in sorted(wanted & operated.possible_labels - certain):
        reason = f"{route.monitor.ref} has {label} only if its operator is set to copy that label"
        yield NotChecked("selection", reason)


def _maker_of(monitor: Monitor, cluster: ClusterView) -> Operated | None:
    """Returns the custom resource whose operator makes the monitor, unless a file has it."""
    operated = cluster.operated_by_ref.get(monitor.ref)
    return operated if operated and cluster.inventory.get(monitor.ref) in operated.objects else None


def _may_be_scraped(operated: Operated, prediction: Prediction) -> bool:
    """Returns whether some job has a target among a custom resource's pods, or may have."""
    owners = {owner for owner, _ in operated.workloads}
    gaps = (gap for outcome in prediction.distinct for gap in outcome.gaps)
    return any(target.object in owners for target in prediction.targets) or any(
        gap.startswith(f"{operated.ref} ") for gap in gaps
    )


def _why_not_selected(monitor: Monitor, servers: Sequence[Server], cluster: ClusterView) -> Fault:
    """Returns a fault that says why the server that comes closest does not select the monitor."""
    inventory = cluster.inventory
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
        reasons.append(_wrong_labels(server, monitor, _maker_of(monitor, cluster)))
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


def _wrong_labels(server: Server, monitor: Monitor, operated: Operated | None) -> tuple[str, str]:
    """Returns the reason and the fix for a monitor whose labels the server's selector misses."""
    selector = server.selectors[monitor.ref.kind]
    wants, has = closest_match.wanted_and_actual(selector, monitor.labels)
    where = "the stack setting `monitorLabels`" if subject_of(monitor) else "its metadata.labels"
    if operated:
        made = next(made for made in operated.row.made if made.kind == monitor.ref.kind)
        where = f"{' or '.join(made.labels_from.split()) or 'a monitor'} of {operated.ref}"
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
