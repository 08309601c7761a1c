"""Scrapes that go to a Service by its DNS name, as those through a prober do."""

import re
from typing import NamedTuple

from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.kubernetes import workloads
from scrapeplan.inventory.resources import Ref, Resource
from scrapeplan.targets.kubernetes.cluster import ClusterView
from scrapeplan.targets.kubernetes.pods import Pod
from scrapeplan.targets.prometheus.scraping import Target

_LABEL = "[a-z0-9-]+"
_FULL = re.compile(rf"(?:({_LABEL})\.)?({_LABEL})\.({_LABEL})\.svc(?:\.(.*))?")
_SHORT = re.compile(rf"({_LABEL})(?:\.({_LABEL}))?")
_HOST = re.compile(r"[a-z][^:]*")


class ServiceAddress(NamedTuple):
    service: Ref
    port: int
    # The one pod that the name asks for, as in `db-0.db.shop.svc`.
    hostname: str = ""
    # False under a domain other than `cluster.local`, which may be another cluster's.
    is_local: bool = True


class Listener(NamedTuple):
    pod: Pod
    port: int
    # Copied from the address that leads to this pod.
    is_local: bool = True

    @property
    def is_declared(self) -> bool:
        return any(port.number == self.port for port in workloads.tcp_ports(self.pod.resource))


def address_of(target: Target, inventory: Inventory) -> ServiceAddress | None:
    """Returns the Service that the target's host may name, following an ExternalName alias."""
    if not (host := _HOST.match(target.whole.authority)):
        return None
    # A bare name is looked up in the server's namespace.
    default_namespace = (target.server and target.server.namespace) or target.monitor.namespace
    address = parse_service_host(host[0], target.port, default_namespace)
    alias = inventory.get(address.service) if address and address.is_local else None
    if alias and alias.spec.get("type") == "ExternalName":
        meant = str(alias.spec.get("externalName"))
        return (
            parse_service_host(meant, target.port, default_namespace)
            if _FULL.fullmatch(meant)
            else address
        )
    return address


def forwards(service: Resource, port: int) -> bool:
    """Returns whether a connection to this port of the Service is passed on to a backend."""
    return _passes_any_port(service) or _port_name(service, port) is not None


def listeners(address: ServiceAddress, cluster: ClusterView) -> list[Listener]:
    """Returns the pods behind the address that seem to be meant to answer.

    Those are the ones that declare the port. If none does, they are all but the pods of Jobs.
    """
    service = cluster.services.get(address.service)
    if service is None or service.resource is None:
        return []
    name = _port_name(service.resource, address.port)
    direct: list[int | None] = [address.port] if _passes_any_port(service.resource) else []
    reached = [
        Listener(pod, number, address.is_local)
        for group in cluster.groups(service, "endpoints")
        for backend in group.backends
        if backend.target and (pod := cluster.pods.get(backend.target))
        if not address.hostname or _has_hostname(pod, address.hostname)
        for number in direct or [port.number for port in backend.ports if port.name == name]
        if number
    ]
    declared = [listener for listener in reached if listener.is_declared]
    return declared or [
        listener for listener in reached if listener.pod.owner.kind not in ("CronJob", "Job")
    ]


def parse_service_host(host: str, port: int, default_namespace: str) -> ServiceAddress | None:
    """Returns the Service that a DNS name stands for, or None if it is no Service's name."""
    if full := _FULL.fullmatch(host):
        hostname, name, namespace, domain = full.groups("")
        is_local = domain.rstrip(".") in ("", "cluster.local")
        return ServiceAddress(Ref("Service", namespace, name), port, hostname, is_local)
    short = _SHORT.fullmatch(host)
    return (
        ServiceAddress(Ref("Service", short[2] or default_namespace, short[1]), port)
        if short
        else None
    )


def _has_hostname(pod: Pod, hostname: str) -> bool:
    own = str(pod.resource.spec.get("hostname", ""))
    # One stand-in is there for all the pods of a StatefulSet.
    is_sibling = pod.is_stand_in and pod.owner.name == hostname.rpartition("-")[0]
    return own == hostname or is_sibling


def _passes_any_port(service: Resource) -> bool:
    """Returns whether the Service has no IP of its own, so its name resolves to its backends."""
    return service.spec.get("clusterIP") == "None" or service.spec.get("type") == "ExternalName"


def _port_name(service: Resource, port: int) -> str | None:
    tcp = (
        declared
        for declared in service.spec.get("ports", ())
        if declared.get("protocol", "TCP") == "TCP"
    )
    return next((declared.get("name", "") for declared in tcp if declared["port"] == port), None)
