"""Objects that the API server would refuse, and the monitors that are left without them."""

from collections.abc import Iterator

from scrapeplan.checks.faults import Fault, Route, Stage
from scrapeplan.checks.interface import CheckContext, WholeInput, checker
from scrapeplan.findings.records import Check, Finding
from scrapeplan.inventory import kinds
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.kubernetes import selectors, workloads
from scrapeplan.inventory.resources import Resource
from scrapeplan.targets.kubernetes.cluster import service_of

REFUSED = Check("input/refused", "error")


@checker(WholeInput, runs_in_up=True)
def refused_objects(_whole: WholeInput, context: CheckContext) -> Iterator[Finding]:
    return findings(context.inventory)


def findings(inventory: Inventory) -> Iterator[Finding]:
    """Yields a finding for each object that the API server would refuse."""
    for refusal in inventory.refusals:
        resource, message = refusal.resource, f"the API server refuses it: {refusal.reason}"
        yield REFUSED.finding(resource.ref, message, refusal.fix, resource.locate(*refusal.path))


def refused_dependency(route: Route) -> Fault | None:
    """Returns a fault if the endpoint has no targets because an object that it needs is refused.

    The fault has no check, since the refused object has a finding of its own.
    """
    for refusal in route.pool.cluster.inventory.refusals:
        resource = refusal.resource
        if route.monitor.looks_in(resource.ref.namespace) and _would_reach(route, resource):
            stage: Stage = "service" if resource.ref.kind == "Service" else "pods"
            message = f"the API server refuses {resource.ref}: {refusal.reason}"
            return Fault(stage, None, message, refusal.fix, resource.locate(*refusal.path))
    return None


def _would_reach(route: Route, refused: Resource) -> bool:
    """Returns whether the endpoint would discover the refused object or its pods."""
    kind, monitor = refused.ref.kind, route.monitor
    services = [
        service for service in route.pool.services if service.ref.namespace == refused.ref.namespace
    ]
    if kind == "Service":
        return monitor.kind.selects == kind and selectors.matches(monitor.selector, refused.labels)
    if kind in ("Endpoints", "EndpointSlice"):
        return any(service.ref == service_of(refused) for service in services)
    if kind not in kinds.WORKLOADS:
        return False
    labels = workloads.pod_labels(refused)
    if monitor.kind.selects == "Pod":
        return selectors.matches(monitor.selector, labels)
    wanted = filter(None, (service.spec.get("selector") for service in services))
    return any(selector.items() <= labels.items() for selector in wanted)
