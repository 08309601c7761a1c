"""Objects that the API server would refuse, and the monitors that are left without them."""

from collections.abc import Iterator

from scrapeplan.checks.faults import Fault, Route
from scrapeplan.findings.records import Check, Finding
from scrapeplan.inventory import kinds, selectors, workloads
from scrapeplan.inventory.index import Inventory, Refusal
from scrapeplan.inventory.resources import Resource
from scrapeplan.targets.kubernetes.cluster import service_of

REFUSED = Check("input/refused", "error")


def findings(inventory: Inventory) -> Iterator[Finding]:
    for each in inventory.refusals:
        message, at = f"the API server refuses it: {each.reason}", each.resource.locate(*each.path)
        yield REFUSED.finding(each.resource.ref, message, each.fix, at)


def cause(route: Route) -> Fault | None:
    """Returns the refusal that leaves an endpoint without targets. It has its own finding."""
    for each in route.pool.cluster.inventory.refusals:
        if route.monitor.looks_in(each.resource.ref.namespace) and _would_reach(
            route, each.resource
        ):
            return _fault(each)
    return None


def _would_reach(route: Route, refused: Resource) -> bool:
    kind, monitor = refused.ref.kind, route.monitor
    services = [each for each in route.pool.services if each.ref.namespace == refused.ref.namespace]
    if kind == "Service":
        return monitor.kind.selects == kind and selectors.matches(monitor.selector, refused.labels)
    if kind in ("Endpoints", "EndpointSlice"):
        return any(each.ref == service_of(refused) for each in services)
    if kind not in kinds.WORKLOADS:
        return False
    labels = workloads.pod_labels(refused)
    if monitor.kind.selects == "Pod":
        return selectors.matches(monitor.selector, labels)
    wanted = filter(None, (each.spec.get("selector") for each in services))
    return any(each.items() <= labels.items() for each in wanted)


def _fault(refusal: Refusal) -> Fault:
    resource = refusal.resource
    message = f"the API server refuses {resource.ref}: {refusal.reason}"
    location = resource.locate(*refusal.path)
    return Fault(
        "service" if resource.ref.kind == "Service" else "pods",
        None,
        message,
        refusal.fix,
        location,
    )
