"""Hand-written Endpoints and EndpointSlices that their Service does not use."""

from collections.abc import Iterator
from difflib import get_close_matches

from scrapeplan.checks.faults import Route, routes
from scrapeplan.checks.interface import CheckContext, WholeInput, checker
from scrapeplan.findings.records import Check, Finding
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.resources import Ref, Resource
from scrapeplan.targets.kubernetes.backends import SERVICE_NAME_LABEL
from scrapeplan.targets.kubernetes.cluster import Service, service_of
from scrapeplan.targets.prometheus.jobs import KubernetesDiscovery

UNUSED_ENDPOINTS = Check("monitor/unused-endpoints", "warning")


@checker(WholeInput)
def unused_endpoints(_whole: WholeInput, context: CheckContext) -> Iterator[Finding]:
    """Yields a finding for each such object that seems meant for a Service without endpoints."""
    for outcome in context.prediction.outcomes:
        for route in routes(outcome):
            yield from _unused_on_route(route)


def _unused_on_route(route: Route) -> Iterator[Finding]:
    pool, inventory = route.pool, route.pool.cluster.inventory
    roles = {sd.role for sd in pool.job.discoveries if isinstance(sd, KubernetesDiscovery)}
    for service in pool.sources:
        if not isinstance(service, Service) or service.selector or not service.resource:
            continue
        if any(pool.cluster.groups(service, role) for role in roles):
            continue
        ref = service.ref
        for written in inventory.of_kind("Endpoints", "EndpointSlice", namespace=ref.namespace):
            # Only objects from files count. In a live cluster, `monitor/no-pods` reports this.
            if written.origin and (mistake := _why_unused(written, ref, inventory)):
                reason, fix = mistake
                message = f"the Service {ref.qualified} has no endpoints: {written.ref} {reason}"
                location = written.locate("metadata")
                yield UNUSED_ENDPOINTS.finding(route.monitor.ref, message, fix, location)


def _why_unused(written: Resource, service: Ref, inventory: Inventory) -> tuple[str, str] | None:
    """Returns why the Service does not use `written`, and the fix. None if it is for another."""
    owner, is_slice = service_of(written), written.ref.kind == "EndpointSlice"
    label_fix = f"Give it the label `{SERVICE_NAME_LABEL}: {service.name}`."
    if is_slice and owner == service:
        fix = "Set `serviceDiscoveryRole: EndpointSlice` on the monitor, or write Endpoints."
        return "is a slice, and Prometheus reads Endpoints", fix
    if is_slice and owner == written.ref:
        is_for_another = written.ref.name != service.name and inventory.get(
            service._replace(name=written.ref.name)
        )
        return None if is_for_another else (f"has no label {SERVICE_NAME_LABEL}", label_fix)
    names = [owner.name, written.ref.name]
    is_close = get_close_matches(service.name, names) or owner.name.startswith(service.name)
    if inventory.get(owner) or not is_close:
        return None
    fix = label_fix if is_slice else f'Name it "{service.name}".'
    return f'belongs to a Service named "{owner.name}"', fix
