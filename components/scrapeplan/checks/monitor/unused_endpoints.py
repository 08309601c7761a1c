"""Endpoints and slices that somebody wrote for a Service, and that do not reach it."""

from collections.abc import Iterator
from difflib import get_close_matches

from scrapeplan.checks.faults import Fault, Route, routes
from scrapeplan.findings.records import Check, Finding
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.resources import Ref, Resource
from scrapeplan.targets.engine import Prediction
from scrapeplan.targets.kubernetes.backends import SERVICE_NAME_LABEL
from scrapeplan.targets.kubernetes.cluster import Service, service_of
from scrapeplan.targets.prometheus.jobs import KubernetesDiscovery

UNUSED_ENDPOINTS = Check("monitor/unused-endpoints", "warning")


def findings(prediction: Prediction) -> Iterator[Finding]:
    for route in (route for outcome in prediction.outcomes for route in routes(outcome)):
        for fault in _faults(route):
            yield from fault.findings(route.monitor.ref)


def _faults(route: Route) -> Iterator[Fault]:
    """Yields a fault for each that was most likely meant for a Service that has no endpoints."""
    pool, inventory = route.pool, route.pool.cluster.inventory
    roles = {each.role for each in pool.job.discoveries if isinstance(each, KubernetesDiscovery)}
    for service in pool.sources:
        if not isinstance(service, Service) or service.selector or not service.resource:
            continue
        if any(pool.cluster.groups(service, role) for role in roles):
            continue
        ref = service.ref
        for each in inventory.of_kind("Endpoints", "EndpointSlice", namespace=ref.namespace):
            # Where the cluster has none, `monitor/no-pods` is certain of it.
            if each.origin and (found := _why_unused(each, ref, inventory)):
                message = f"the Service {ref.qualified} has no endpoints: {each.ref} {found[0]}"
                location = each.locate("metadata")
                yield Fault("pods", UNUSED_ENDPOINTS, message, found[1], location)


def _why_unused(written: Resource, service: Ref, inventory: Inventory) -> tuple[str, str] | None:
    """Returns the reason and the fix, or None if it seems to be meant for another Service."""
    owner, is_slice = service_of(written), written.ref.kind == "EndpointSlice"
    label = f"Give it the label `{SERVICE_NAME_LABEL}: {service.name}`."
    if is_slice and owner == service:
        fix = "Set `serviceDiscoveryRole: EndpointSlice` on the monitor, or write Endpoints."
        return "is a slice, and Prometheus reads Endpoints", fix
    if is_slice and owner == written.ref:
        is_for_another = written.ref.name != service.name and inventory.get(
            service._replace(name=written.ref.name)
        )
        return None if is_for_another else (f"has no label {SERVICE_NAME_LABEL}", label)
    names = [owner.name, written.ref.name]
    is_close = get_close_matches(service.name, names) or owner.name.startswith(service.name)
    if inventory.get(owner) or not is_close:
        return None
    return f'belongs to a Service named "{owner.name}"', (
        label if is_slice else f'Name it "{service.name}".'
    )
