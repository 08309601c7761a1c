"""Scrapes that go to a Service by its DNS name, as those through a prober do."""

import re
from typing import NamedTuple

from scrapeplan.inventory.resources import Ref, Resource
from scrapeplan.targets.kubernetes.cluster import Cluster
from scrapeplan.targets.kubernetes.pods import Pod
from scrapeplan.targets.prometheus.scraping import Target

# A name under `clusterset` may lead to another cluster.
_URL = re.compile(
    r"\w+://(?P<name>[a-z][^./:]*)(\.(?P<namespace>[^./:]+)(\.svc(?!\.clusterset\.)(\.[^/:]*)?)?)?"
    r"(:\d+)?(/|$)"
)


class Listener(NamedTuple):
    pod: Pod
    port: int


def service_of(target: Target) -> Ref | None:
    """Returns the Service that the target's host may name. The server looks up a bare name."""
    if not (found := _URL.match(target.whole.url)):
        return None
    own = (target.server and target.server.namespace) or target.monitor.namespace
    return Ref("Service", found["namespace"] or own, found["name"])


def forwards(service: Resource, port: int) -> bool:
    """Returns whether the port is reached."""
    return _passes_any_port(service) or _port_name(service, port) is not None


def listeners(ref: Ref, port: int, cluster: Cluster) -> list[Listener]:
    """Returns the pods that a connection to this port of the Service may reach."""
    service = cluster.services.get(ref)
    if service is None or service.resource is None:
        return []
    name, is_direct = _port_name(service.resource, port), _passes_any_port(service.resource)
    return [
        Listener(pod, number)
        for group in cluster.groups(service, "endpoints")
        for backend in group.backends
        if backend.target and (pod := cluster.pods.get(backend.target))
        for number in ([port] if is_direct else [e.number for e in backend.ports if e.name == name])
        if number
    ]


def _passes_any_port(service: Resource) -> bool:
    """A Service with no address of its own resolves to those behind it."""
    return service.spec.get("clusterIP") == "None" or service.spec.get("type") == "ExternalName"


def _port_name(service: Resource, port: int) -> str | None:
    tcp = (each for each in service.spec.get("ports", ()) if each.get("protocol", "TCP") == "TCP")
    return next((each.get("name", "") for each in tcp if each["port"] == port), None)
