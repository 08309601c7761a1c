"""What an IP belongs to, whether that is ready or not."""

from collections.abc import Iterable, Iterator

from scrapeplan.features.resolve import records
from scrapeplan.features.resolve.lookup import AddressLookup
from scrapeplan.features.resolve.queries import Query
from scrapeplan.features.resolve.records import Address, Resolution
from scrapeplan.inventory.istio import service_entries
from scrapeplan.inventory.kubernetes import workloads
from scrapeplan.inventory.resources import Resource, dig
from scrapeplan.targets.kubernetes.pods import Pod


def resolved(query: Query, lookup: AddressLookup) -> Resolution:
    """Returns the pods and other objects that have the query's IP."""
    port = query.port if isinstance(query.port, int) else None
    pods = [pod for pod in lookup.cluster.pods.values() if _has_ip(pod, query)]
    # A node's IP is also that of every pod on its network. The port may tell them apart.
    if listening := [pod for pod in pods if _declares_port(pod, port)]:
        return records.resolution_of(
            (lookup.of_pod(query.name, port, pod) for pod in listening), ""
        )
    owners = [lookup.of_pod(query.name, port, pod) for pod in pods]
    owners += _objects_with_ip(query, port, lookup)
    owners = owners or list(_objects_with_endpoint(query, port, lookup))
    if owners:
        return records.resolution_of(owners, "")
    where = f" in {query.namespace}" if query.namespace else ""
    return Resolution(status="not-found", message=f"Nothing{where} has the IP {query.name}.")


def _has_ip(pod: Pod, query: Query) -> bool:
    status = dig(pod.resource.body, "status")
    # A finished pod still shows the IP, which another may have by now.
    if pod.is_stand_in or status.get("phase") in ("Succeeded", "Failed"):
        return False
    ips = [pod.ip, *(pod_ip["ip"] for pod_ip in status.get("podIPs", ()))]
    return query.namespace in (None, pod.ref.namespace) and _is_among(query, ips)


def _declares_port(pod: Pod, port: int | None) -> bool:
    return any(declared.number == port for declared in workloads.tcp_ports(pod.resource))


def _objects_with_ip(query: Query, port: int | None, lookup: AddressLookup) -> Iterator[Address]:
    """Yields the Nodes, Services and Istio entries whose own address is the IP."""
    kinds = ("Node", "Service", "ServiceEntry", "WorkloadEntry")
    for resource in lookup.inventory.of_kind(*kinds, namespace=query.namespace):
        if _is_among(query, _own_ips(resource)):
            identity = lookup.identity(resource.ref.namespace, resource.spec.get("serviceAccount"))
            yield lookup.of_object(query.name, port, resource.ref, identity)


def _objects_with_endpoint(
    query: Query, port: int | None, lookup: AddressLookup
) -> Iterator[Address]:
    """Yields the ServiceEntries and selectorless Services that have the IP as an endpoint."""
    for service in lookup.inventory.of_kind("Service", namespace=query.namespace):
        backends = () if service.spec.get("selector") else lookup.backends(service.ref)
        if _is_among(query, (backend.address for backend in backends)):
            yield lookup.of_object(query.name, port, service.ref)
    for entry in lookup.inventory.of_kind("ServiceEntry", namespace=query.namespace):
        for backend in service_entries.backends(entry, lookup.inventory).found:
            if backend.address == query.name:
                yield lookup.of_entry(backend, port, entry)


def _own_ips(resource: Resource) -> list[object]:
    spec, status = resource.spec, dig(resource.body, "status")
    match resource.ref.kind:
        case "Node":
            addresses = _as_list(status.get("addresses"))
            return [address.get("address") for address in addresses if isinstance(address, dict)]
        case "Service":
            balancers = [
                ingress.get("ip") for ingress in dig(status, "loadBalancer").get("ingress", ())
            ]
            others = [*_as_list(spec.get("clusterIPs")), *_as_list(spec.get("externalIPs"))]
            return [spec.get("clusterIP"), *others, *balancers]
        case "ServiceEntry":
            return _as_list(spec.get("addresses"))
        case _:
            return [spec.get("address")]


def _as_list(value: object) -> list[object]:
    """Returns the value if it is a list, else []. For fields that the inventory does not check."""
    return value if isinstance(value, list) else []


def _is_among(query: Query, addresses: Iterable[object]) -> bool:
    """Returns whether the query's IP is one of the addresses."""
    # Only IPv6 has several spellings, and parsing every address of a cluster is slow.
    texts = map(str, addresses)
    return query.name in (
        service_entries.canonical(text) if ":" in text else text for text in texts
    )
