"""What an IP belongs to, whether that is ready or not."""

from collections.abc import Iterable, Iterator

from scrapeplan.features.resolve import records
from scrapeplan.features.resolve.lookup import AddressLookup
from scrapeplan.features.resolve.queries import Query
from scrapeplan.features.resolve.records import Address, Resolution
from scrapeplan.inventory import service_entries, workloads
from scrapeplan.inventory.resources import Resource, dig
from scrapeplan.targets.kubernetes.pods import Pod


def resolved(query: Query, lookup: AddressLookup) -> Resolution:
    port = query.port if isinstance(query.port, int) else None
    pods = [pod for pod in lookup.cluster.pods.values() if _holds(pod, query)]
    # A node's IP is also that of every pod on its network. The port may tell them apart.
    if listening := [pod for pod in pods if _declares(pod, port)]:
        return records.found((lookup.of_pod(query.name, port, pod) for pod in listening), "")
    owners = [lookup.of_pod(query.name, port, pod) for pod in pods]
    owners += _assigned(query, port, lookup)
    if owners := owners or list(_listed(query, port, lookup)):
        return records.found(owners, "")
    where = f" in {query.namespace}" if query.namespace else ""
    return Resolution(status="not-found", message=f"Nothing{where} has the IP {query.name}.")


def _holds(pod: Pod, query: Query) -> bool:
    status = dig(pod.resource.body, "status")
    # A finished pod still shows the IP, which another may have by now.
    if pod.is_stand_in or status.get("phase") in ("Succeeded", "Failed"):
        return False
    ips = [pod.ip, *(each["ip"] for each in status.get("podIPs", ()))]
    return query.namespace in (None, pod.ref.namespace) and _is_among(query, ips)


def _declares(pod: Pod, port: int | None) -> bool:
    return any(each.number == port for each in workloads.tcp_ports(pod.resource))


def _assigned(query: Query, port: int | None, lookup: AddressLookup) -> Iterator[Address]:
    """Yields the Nodes, Services and Istio entries whose own address is the IP."""
    kinds = ("Node", "Service", "ServiceEntry", "WorkloadEntry")
    for each in lookup.inventory.of_kind(*kinds, namespace=query.namespace):
        if _is_among(query, _own_ips(each)):
            identity = lookup.identity(each.ref.namespace, each.spec.get("serviceAccount"))
            yield lookup.of_object(query.name, port, each.ref, identity)


def _listed(query: Query, port: int | None, lookup: AddressLookup) -> Iterator[Address]:
    """Yields the ServiceEntries and selectorless Services that have the IP as an endpoint."""
    for service in lookup.inventory.of_kind("Service", namespace=query.namespace):
        backends = () if service.spec.get("selector") else lookup.backends(service.ref)
        if _is_among(query, (each.address for each in backends)):
            yield lookup.of_object(query.name, port, service.ref)
    for entry in lookup.inventory.of_kind("ServiceEntry", namespace=query.namespace):
        for each in service_entries.backends(entry, lookup.inventory).found:
            if each.address == query.name:
                yield lookup.of_entry(each, port, entry)


def _own_ips(resource: Resource) -> list[object]:
    spec, status = resource.spec, dig(resource.body, "status")
    match resource.ref.kind:
        case "Node":
            return [e.get("address") for e in _list(status.get("addresses")) if isinstance(e, dict)]
        case "Service":
            balancers = [each.get("ip") for each in dig(status, "loadBalancer").get("ingress", ())]
            others = [*_list(spec.get("clusterIPs")), *_list(spec.get("externalIPs"))]
            return [spec.get("clusterIP"), *others, *balancers]
        case "ServiceEntry":
            return _list(spec.get("addresses"))
        case _:
            return [spec.get("address")]


def _list(value: object) -> list[object]:
    """Returns the value if it is a list, else []. For fields that the inventory does not check."""
    return value if isinstance(value, list) else []


def _is_among(query: Query, addresses: Iterable[object]) -> bool:
    # Only IPv6 has several spellings, and parsing every address of a cluster is slow.
    texts = map(str, addresses)
    return query.name in (service_entries.canonical(t) if ":" in t else t for t in texts)
